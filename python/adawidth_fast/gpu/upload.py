"""Copies a snapshot's rows to a device, and makes their bands there."""

from __future__ import annotations

import math
import weakref
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import _core
from .._util.arrays import Array
from .._util.store_column import HUGE_PAGE, allocate
from ..sketch.bands import BAND_BYTES, BAND_CODES, BandFit, band_ends, encode_bands
from ..storage.encoding import BODY, NORMS, rows_at_once
from ..storage.snapshot import Snapshot
from .changes import has_rows_of
from .corpus import VECTOR, Bands, Corpus

_ROWS_FOR_A_SPARE = 32
_PORTABLE_AND_MAPPED = 3  # cudaHostRegister's flags, for memory that every device can address


class Upload(NamedTuple):
    view: Snapshot
    corpus: Corpus  # in which no row is marked as removed
    fitted_rows: int  # how many there were when the bands were fitted

    @classmethod
    def of(cls, view: Snapshot, device: torch.device, rows_on_host: bool) -> Upload:
        encoding, catalog, width = view.encoding, view.catalog, view.encoding.width
        count = len(band_ends(width)) if encoding.sketch_version else 0
        if rows_on_host and not count:
            raise ValueError(
                "rows='host' keeps only the sketch on the device, but this store has none there; "
                "pass rows='device', or build it with sketch=True and "
                f"{BAND_CODES} or more dimensions"
            )
        bands = None
        if count:
            fit = BandFit.of(view.sample(catalog.live_rows, rows_at_once(width)))
            codes = torch.empty(count, 0, BAND_BYTES, dtype=torch.int8, device=device)
            centre, scales = copied(fit.centre, device), copied(fit.scales, device)
            bands = Bands(codes, centre, scales, fit.tail_shares)
        stride, refined = (-(-size // VECTOR) * VECTOR for size in (width, encoding.residuals))
        rows = torch.empty(0, stride, dtype=torch.float16, device=device)
        residuals = rows.new_empty(0, refined, dtype=torch.int8) if refined else None
        columns = rows.new_empty(0, dtype=torch.float32), residuals, None, bands, rows_on_host
        empty = Corpus(device, rows, 0, width, (stride, 1), VECTOR, encoding.metric, {}, *columns)
        return cls(view, _extended(empty, view), catalog.size)

    def updated(self, view: Snapshot) -> Upload:
        """Only what is new is uploaded, into rows that no reader of this upload looks at."""
        corpus = self.corpus
        outgrown = corpus.bands is not None and view.catalog.size > 2 * self.fitted_rows
        if outgrown or not has_rows_of(view, self.view):
            return Upload.of(view, corpus.device, corpus.rows_on_host)
        return Upload(view, _extended(corpus, view), self.fitted_rows)


def copied(values: Array, device: torch.device) -> Tensor:
    return _shared(values).to(device)


def _shared(values: Array) -> Tensor:
    return torch.from_numpy(np.require(values, requirements=("C", "W")))


def _extended(corpus: Corpus, view: Snapshot) -> Corpus:
    """With the view's later rows. They go in pieces, so a mapped store is never copied whole."""
    size, width, refined = view.catalog.size, corpus.width, view.encoding.residuals
    if size > len(corpus.rows):
        corpus = _moved(corpus, size + size // _ROWS_FOR_A_SPARE)
    assert corpus.norms is not None
    step = rows_at_once(width)
    for first in range(corpus.size, size, step):
        places = slice(first, min(first + step, size))
        rows = np.arange(places.start, places.stop)
        chunk = view.stored(rows, once=True)
        corpus.norms[places] = _shared(view.columns[NORMS].take(rows).view(np.float32)[:, 0])
        values = _placed(view.encoding.halves(chunk), corpus.rows[places], corpus.device).float()
        if corpus.residuals is not None:
            residuals = chunk[BODY][:, -refined:].view(np.int8)
            extra = _placed(residuals, corpus.residuals[places], corpus.device).int()
            values.view(torch.int32)[:, :refined] += extra << _core.RESIDUAL_SHIFT
        if bands := corpus.bands:
            bands.codes[:, places] = encode_bands(values, bands.centre, bands.scales)
    return corpus._replace(size=size)


def _placed(values: Array, target: Tensor, device: torch.device) -> Tensor:
    """Writes the values to the start of each row of `target`, and returns them on the device."""
    target = target[:, : values.shape[1]]
    return target.copy_(_shared(values)).to(device)


def _moved(corpus: Corpus, capacity: int) -> Corpus:
    """The same rows, in columns with room for so many."""

    def column(old: Tensor | None, on_host: bool = False) -> Any:
        if old is None:
            return None
        shape = capacity, *old.shape[1:]
        new = _pinned(shape, old.dtype, corpus.device) if on_host else old.new_zeros(shape)
        new[: corpus.size] = old[: corpus.size]
        return new

    bands = corpus.bands
    if bands is not None:
        codes = bands.codes.new_empty(len(bands.codes), capacity, BAND_BYTES)
        codes[:, : corpus.size] = bands.codes[:, : corpus.size]
        bands = bands._replace(codes=codes)
    rows, residuals = (column(old, corpus.rows_on_host) for old in (corpus.rows, corpus.residuals))
    return corpus._replace(rows=rows, residuals=residuals, norms=column(corpus.norms), bands=bands)


def _pinned(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Zeros in host memory, which kernels can read. torch's own would take up to twice as much."""
    size = math.prod(shape) * dtype.itemsize
    memory = allocate((-(-size // HUGE_PAGE) * HUGE_PAGE,), np.uint8)
    memory.fill(0)
    if device.type == "cuda":
        runtime: Any = torch.cuda.cudart()  # type: ignore[no-untyped-call]
        status = runtime.cudaHostRegister(memory.ctypes.data, memory.nbytes, _PORTABLE_AND_MAPPED)
        if int(status):
            raise MemoryError(
                f"rows='host' could not pin {memory.nbytes} bytes (CUDA error {int(status)}); "
                "free some memory, or pass rows='device'"
            )
        weakref.finalize(memory, _unpin, runtime, memory.ctypes.data, device).atexit = False
    return torch.from_numpy(memory)[:size].view(dtype).view(shape)


def _unpin(runtime: Any, address: int, device: torch.device) -> None:
    torch.cuda.synchronize(device)  # an unchecked call may still be reading
    runtime.cudaHostUnregister(address)
