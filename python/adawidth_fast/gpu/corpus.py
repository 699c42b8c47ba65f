"""What the kernels are given: the documents on a device, and a batch of queries."""

from typing import NamedTuple

import torch
from torch import Tensor

from .tape import Tape

VECTOR = 8  # values in the kernels' widest load of a row


class Corpus(NamedTuple):
    """A plain matrix, or a store's columns."""

    device: torch.device
    rows: Tensor
    size: int
    width: int
    strides: tuple[int, ...]
    vector: int  # VECTOR if the rows can be read that way, else 1
    cosine: bool
    removed: Tensor | None = None  # uint8, a bit for each row, lowest first
    norms: Tensor | None = None  # a store's alone
    sketch: Tensor | None = None  # int8, (bands, size, BAND_BYTES)
    scales: Tensor | None = None


class Batch(NamedTuple):
    """Queries in the corpus's coordinates and their candidates' rows, with dense last axes."""

    queries: Tensor
    candidates: Tensor
    length: int  # of a query
    size: int
    depth: int
    skip: bool
    tape: Tape
