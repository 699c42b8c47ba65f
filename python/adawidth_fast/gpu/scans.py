"""Launches the scans, and the kernels that pick rows by their bounds. See `kernels.scan`."""

from typing import NamedTuple

import torch
from torch import Tensor

from .. import _core
from ..kernels.scan import scan_bands_kernel, scan_rows_kernel
from ..kernels.survivors import TALLIES, leaders_kernel, survivors_kernel
from ..kernels.weights import UNITS, weigh_bands_kernel, weigh_rows_kernel
from ..sketch.bands import BAND_BYTES
from .corpus import Corpus, Survivors, Window
from .gates import SEGMENT
from .launch import Launcher, is_roomy, power_of_two
from .passes import Scoring
from .tape import Tape

# How far rounding the operands can move a product, over the product of their norms. The rows are
# exact in the first two, and tensor cores cut float32 to 11 bits.
_OPERAND_ERROR = {torch.float16: 2**-10, torch.bfloat16: 2**-7, torch.float32: 2**-8}
_STEP_BYTES = 128  # of a row, in each product
_LEADERS_TILE = 64
_SURVIVORS_TILE = 512

_weigh_bands = Launcher(weigh_bands_kernel)
_weigh_rows = Launcher(weigh_rows_kernel)
_scan_bands = Launcher(scan_bands_kernel)
_scan_rows = Launcher(scan_rows_kernel)
_leaders = Launcher(leaders_kernel)
_survivors = Launcher(survivors_kernel)


def group_for(rows: int, k: int) -> int:
    """Small groups cost more to write, and large ones are more often crowded."""
    groups = 88 * (rows * k) ** (1 / 3)
    return power_of_two(int(rows / groups / 2) + 1, 4, 64)


class Bounds(NamedTuple):
    """What a scan leaves."""

    window: Window
    group: int
    terms: Tensor
    keys: Tensor
    seconds: Tensor
    tape: Tape

    @classmethod
    def empty(cls, window: Window, group: int, batch: int, bands: int, tape: Tape) -> "Bounds":
        groups, terms = -(-window.size // group), tape.empty(UNITS.value + 2 * bands, batch)
        return cls(window, group, terms, tape.empty(groups, batch), tape.empty(groups, batch), tape)

    @property
    def arrays(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.terms, self.keys, self.seconds

    def leaders(self, count: int) -> Tensor:
        """So many rows for each query, distinct or -1, among which are nearly all of its best."""
        (allowed, *span), (groups, batch) = self.window, self.keys.shape
        count = min(count, groups)
        rows = self.tape.empty(batch, count, dtype=torch.int32)
        programs, integers = -(-batch * count // _LEADERS_TILE), (*span, self.group, batch, count)
        tensors = self.keys, allowed, rows
        self.tape.launch(_leaders, programs, 8, tensors, integers, (_LEADERS_TILE,))
        return rows

    def survivors(self, floors: Tensor) -> Survivors:
        """A floor is the last of its query's row of `floors`."""
        tape, (groups, batch) = self.tape, self.keys.shape
        lists = tape.empty(batch, groups, dtype=torch.int32)
        queue = tape.empty(batch * (groups * self.group // SEGMENT + 2), dtype=torch.int32)
        tallies = tape.full(0, 1 + TALLIES.value * batch, dtype=torch.int32)
        tape.launch(
            _survivors,
            -(-groups * batch // _SURVIVORS_TILE),
            4,
            (self.keys, self.seconds, self.terms, floors, lists, queue, tallies),
            (floors.shape[1], groups, self.group, batch),
            (SEGMENT, _SURVIVORS_TILE),
        )
        return Survivors(self.window, self.group, lists, queue, tallies)


def scan_bands(
    corpus: Corpus, queries: Tensor, count: int, factors: tuple[float, ...] | None, bounds: Bounds
) -> None:
    """Fill `bounds` from the first `count` bands."""
    assert corpus.bands is not None
    tape, (allowed, *span), (batch, length) = bounds.tape, bounds.window, queries.shape
    bands, centre, scales, _ = corpus.bands
    kind = corpus.metric, _core.rounding_at(corpus.width)
    codes = tape.empty(count, batch, BAND_BYTES, dtype=torch.int8)
    table = corpus.table(factors, torch.float32) if factors else None
    tensors = centre, scales, table, queries, codes, bounds.terms, tape.fault
    integers = queries.stride(0), corpus.width, length, count
    tape.launch(_weigh_bands, batch, 1, tensors, integers, kind)

    warps, query_tile, row_tile, tiles, stages = _band_tiles(batch, span[1], count)
    tape.launch(
        _scan_bands,
        -(-batch // query_tile) * -(-span[1] // (row_tile * tiles)),
        warps,
        (bands, corpus.norms, corpus.removed, allowed, codes, *bounds.arrays),
        (bands.stride(0), *span, batch),
        (*kind, count, bounds.group, query_tile, row_tile, tiles, stages),
    )


def _band_tiles(batch: int, rows: int, bands: int) -> tuple[int, int, int, int, int]:
    """A program's warps, its queries, its rows at a time, its tiles, and the loads in flight.

    Keeping the queries halves what comes from L2. Several small programs then share a processor,
    so that one works out bounds while another has the tensor cores.
    """
    query_tile = 64 if batch <= 64 else 128
    if bands > 3:
        return query_tile // 16, query_tile, 128, 1, 3
    tiles = 16 if batch * rows >= 2**29 else 4
    return 4, query_tile, 64, tiles, 3 if bands < 3 else 2


def scan_rows(corpus: Corpus, queries: Tensor, scoring: Scoring, bounds: Bounds) -> None:
    """Fill `bounds` from the rows themselves."""
    tape, (allowed, *span), (batch, length) = bounds.tape, bounds.window, queries.shape
    rows, width, rounding = corpus.rows, scoring.width, _core.rounding_at(corpus.width)
    dtype = rows.dtype if rows.dtype in _OPERAND_ERROR else torch.float32
    step = _STEP_BYTES // rows.element_size()
    padded = -(-width // step) * step
    # Tensor cores may cut each partial sum, where other sums round it.
    share = _OPERAND_ERROR[dtype] + _core.RESIDUAL_SHARE + rounding + width * 2**-22
    vectors = tape.empty(batch, padded, dtype=dtype)
    tensors = queries, vectors, bounds.terms, tape.fault
    integers = queries.stride(0), width, length, padded
    tape.launch(_weigh_rows, batch, 1, tensors, integers, (scoring.metric, rounding, share))

    query_tile = power_of_two(batch, 64, 256 if is_roomy(corpus.device) else 128)
    kind = scoring.metric, scoring.unit_rows, rounding, width, padded, corpus.vector
    tape.launch(
        _scan_rows,
        -(-batch // query_tile) * -(-span[1] // 128),
        4 if query_tile == 64 else 8,
        (rows, corpus.removed, allowed, vectors, *bounds.arrays),
        (*corpus.strides, *span, batch),
        (*kind, bounds.group, query_tile, 128, step),
    )
