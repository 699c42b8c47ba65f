"""The adapter that users hold."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np
import safetensors.numpy
from typing_extensions import Unpack

from .._util.arrays import Vectors
from .._util.checks import Metric
from .._util.files import PathLike, replace_file
from .._util.matrices import Documents
from .._util.qrels import Qrels
from .rotation import Rotation
from .training import train_rotation
from .training.settings import TrainingOptions


class Adapter(Rotation):
    """An orthogonal rotation for queries and documents alike, which keeps their inner products.

    It is a product of Householder reflections. Make one with `fit`, `train` or `identity`.
    """

    @classmethod
    def train(
        cls,
        docs: Documents,
        queries: Vectors,
        qrels: Qrels | None = None,
        metric: Metric = "ip",
        **options: Unpack[TrainingOptions],
    ) -> Adapter:
        """Train the rotation so that prefixes rank well. Needs torch; serving the result does not.

        `qrels` is {query row: {document row: grade}}; without it, the full-width ranking teaches.
        docs/training.md describes the options.
        """
        return cls(train_rotation(docs, queries, qrels, metric=metric, **options).vectors)

    def to_bytes(self) -> bytes:
        """The adapter in safetensors format."""
        return safetensors.numpy.save({"reflections": self.vectors.astype(np.float16)})

    @classmethod
    def from_bytes(cls, data: bytes, source: str = "data") -> Adapter:
        try:
            return cls(safetensors.numpy.load(data)["reflections"])
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise ValueError(
                f"{source} is not an adapter, or is damaged ({error}); "
                "pass a file written by Adapter.save"
            ) from error

    def save(self, path: PathLike) -> None:
        replace_file(Path(path), self.to_bytes())

    @classmethod
    def load(cls, path: PathLike) -> Adapter:
        return cls.from_bytes(Path(path).read_bytes(), os.fspath(path))
