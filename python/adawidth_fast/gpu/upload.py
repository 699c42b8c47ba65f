"""Copies a snapshot's rows to a device, and makes their bands there."""

import numpy as np
import torch
from torch import Tensor

from .. import _core
from .._util.arrays import Array
from ..sketch.bands import BAND_BYTES, BandFit, band_ends, encode_bands
from ..storage.encoding import BODY, NORMS, rows_at_once
from ..storage.snapshot import Snapshot
from .corpus import VECTOR, Bands, Corpus


def upload(view: Snapshot, device: torch.device) -> Corpus:
    corpus = _allocated(view, device, view.catalog.size)
    _fill(corpus, view, 0)
    removed = view.catalog.removed
    return corpus._replace(removed=None if removed is None else _copied(removed, device))


def _copied(values: Array, device: torch.device) -> Tensor:
    return torch.from_numpy(np.require(values, requirements=("C", "W"))).to(device)


def _allocated(view: Snapshot, device: torch.device, capacity: int) -> Corpus:
    encoding, catalog = view.encoding, view.catalog
    width = encoding.width
    stride, refined = (-(-count // VECTOR) * VECTOR for count in (width, encoding.residuals))
    rows = torch.zeros(capacity, stride, dtype=torch.float16, device=device)
    residuals = torch.zeros(capacity, refined, dtype=torch.int8, device=device) if refined else None
    norms = torch.empty(capacity, dtype=torch.float32, device=device)
    bands = None
    if encoding.sketch_version and (count := len(band_ends(width))):
        fit = BandFit.of(view.sample(catalog.live_rows, rows_at_once(width)))
        codes = torch.empty(count, capacity, BAND_BYTES, dtype=torch.int8, device=device)
        centre, scales = _copied(fit.centre, device), _copied(fit.scales, device)
        bands = Bands(codes, centre, scales, fit.tail_shares)
    layout = catalog.size, width, (stride, 1), VECTOR, encoding.metric
    return Corpus(device, rows, *layout, {}, norms, residuals, None, bands)


def _fill(corpus: Corpus, view: Snapshot, start: int) -> None:
    """The rows from `start` on, in pieces, so that a mapped store is never copied whole."""
    encoding, device, refined = view.encoding, corpus.device, view.encoding.residuals
    assert corpus.norms is not None
    step = rows_at_once(corpus.width)
    for first in range(start, corpus.size, step):
        places = slice(first, min(first + step, corpus.size))
        rows = np.arange(places.start, places.stop)
        chunk = view.stored(rows, once=True)
        halves = _copied(encoding.halves(chunk), device)
        corpus.rows[places, : corpus.width] = halves
        corpus.norms[places] = _copied(view.columns[NORMS].take(rows).view("f4")[:, 0], device)
        values = halves.float()
        if corpus.residuals is not None:
            residuals = _copied(chunk[BODY][:, -refined:].view(np.int8), device)
            corpus.residuals[places, :refined] = residuals
            values.view(torch.int32)[:, :refined] += residuals.int() << _core.RESIDUAL_SHIFT
        if bands := corpus.bands:
            bands.codes[:, places] = encode_bands(values, bands.centre, bands.scales)
