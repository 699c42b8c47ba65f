"""Turns a store's own integer ids into rows, and back."""

# mypy: allow-untyped-decorators
import triton
import triton.language as tl

from .inputs import load_ids

MIXER = tl.constexpr(0x2545F4914F6CDD1D)
UNKNOWN = tl.constexpr(-2)  # a row that the other kernels record as a fault


@triton.jit
def find_rows_kernel(
    table: tl.tensor,
    ids: tl.tensor,
    rows: tl.tensor,
    list_stride: tl.tensor,
    seed: tl.tensor,
    homes: tl.tensor,
    depth: tl.tensor,
    overrides: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Probes a table of (id, row) pairs, linearly from each id's home, as `gpu.ids` lays it out.

    An empty entry is (-1, -1), and the last entry is empty. With `overrides`, the ids that are
    not found keep the rows that they have.
    """
    tiles = (depth - 1) // TILE + 1
    index = (tl.program_id(0) // tiles).to(tl.int64)
    slots = tl.program_id(0) % tiles * TILE + tl.arange(0, TILE)
    wanted = load_ids(ids + index * list_stride + slots, slots < depth).to(tl.int64)
    mixed = (wanted ^ seed).to(tl.uint64) * MIXER
    mixed = (mixed ^ (mixed >> 32)) * MIXER
    places = 2 * ((mixed >> 33).to(tl.int64) * homes >> 31)
    found = tl.where(wanted == -1, -1, UNKNOWN)
    pending = wanted >= 0
    while tl.max(pending.to(tl.int32)) > 0:
        there = tl.load(table + places, mask=pending, other=-1)
        row = tl.load(table + places + 1, mask=pending, other=-1).to(tl.int32)
        found = tl.where(pending & (there == wanted), row, found)
        pending &= (there != wanted) & (there != -1)
        places += 2
    written = (slots < depth) & (found >= tl.where(overrides == 0, UNKNOWN, 0))
    tl.store(rows + index * depth + slots, found, mask=written)


@triton.jit
def name_rows_kernel(ids: tl.tensor, rows: tl.tensor, count: tl.tensor, TILE: tl.constexpr) -> None:
    """Replaces each row with its id. Padding stays."""
    slots = tl.program_id(0) * TILE + tl.arange(0, TILE)
    found = tl.load(rows + slots, mask=slots < count, other=-1)
    tl.store(rows + slots, tl.load(ids + found, mask=found >= 0), mask=found >= 0)
