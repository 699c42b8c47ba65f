"""Reads the `keys` and `seconds` that a scan wrote, and lists the rows that may reach a floor.

A query's list has a place for each group, so it cannot overflow. Groups with one such row put its
slot at the front. Crowded groups, which may have more, put their first slot at the back.

Whenever a list starts another BLOCK of rows, that segment joins a queue, which programs then share
evenly however unequal the queries are. `tallies` has the queue's length, then for each query its
single rows, its crowded groups and its finalists.
"""

# mypy: allow-untyped-decorators
import triton
import triton.language as tl

from .best import NO_SCORE
from .inputs import is_live, rows_at
from .weights import OFFSETS

SINGLES = tl.constexpr(1)  # then the crowded groups
FINALISTS = tl.constexpr(3)
TALLIES = tl.constexpr(3)  # for each query
KEY_SLACK = tl.constexpr(2.0**-16)  # covers the bits of a key that name one of up to 64 members


@triton.jit
def leaders_kernel(
    keys: tl.tensor,
    allowed: tl.tensor,
    leaders: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    group: tl.tensor,
    batch: tl.tensor,
    stripes: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Deals each query's groups out into `stripes`, and gives the row with each one's best key."""
    columns = tl.program_id(0) * TILE + tl.arange(0, TILE)
    span, total = stripes * batch, tl.cdiv(count, group) * batch
    best = tl.full([TILE, TILE], NO_SCORE, tl.float32)
    places = tl.zeros([TILE, TILE], tl.int32)
    rounds = tl.cdiv(total, span)
    done = 0
    while done < rounds:
        dealt = done + tl.arange(0, TILE)[:, None]
        at = tl.minimum(dealt, rounds) * span + columns[None, :]
        found = tl.load(keys + at, mask=(columns < span)[None, :] & (at < total), other=NO_SCORE)
        places = tl.where(found > best, at, places)
        best = tl.where(found > best, found, best)
        done += TILE
    key = tl.max(best, 0)
    slots = tl.max(tl.where(best == key[None, :], places, 0), 0) // batch * group
    slots += key.to(tl.int32, bitcast=True) & (group - 1)
    rows = rows_at(allowed, first, tl.minimum(slots, count - 1))
    rows = tl.where((key > NO_SCORE) & (slots < count), rows, -1)
    tl.store(leaders + columns % batch * stripes + columns // batch, rows, mask=columns < span)


@triton.jit
def survivors_kernel(
    keys: tl.tensor,
    seconds: tl.tensor,
    terms: tl.tensor,
    floors: tl.tensor,
    lists: tl.tensor,
    queue: tl.tensor,
    tallies: tl.tensor,
    floor_stride: tl.tensor,
    groups: tl.tensor,
    group: tl.tensor,
    batch: tl.tensor,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    number, index = at // batch, at % batch
    key = tl.load(keys + at, mask=number < groups, other=0)
    floor = tl.load(floors + (index + 1) * floor_stride - 1)
    slack = tl.abs(key) * KEY_SLACK + tl.load(terms + OFFSETS * batch + index)
    hit = (number < groups) & (key + slack >= floor)
    second = tl.load(seconds + at, mask=hit, other=0)
    crowded = second + tl.abs(second) * KEY_SLACK + slack >= floor

    kind = crowded.to(tl.int32)
    place = tl.atomic_add(tallies + SINGLES + TALLIES * index + kind, 1, mask=hit, sem="relaxed")
    slot = number * group + tl.where(crowded, 0, key.to(tl.int32, bitcast=True) & (group - 1))
    tl.store(lists + index * groups + tl.where(crowded, groups - 1 - place, place), slot, mask=hit)
    opens = hit & (tl.where(crowded, place * group, place) % BLOCK == 0)
    turn = tl.atomic_add(tallies + tl.zeros([TILE], tl.int32), 1, mask=opens, sem="relaxed")
    tl.store(queue + turn, (2 * place + kind) * batch + index, mask=opens)


@triton.jit
def queued_rows(
    entry: tl.tensor,
    lists: tl.tensor,
    tallies: tl.tensor,
    allowed: tl.tensor,
    removed: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    group: tl.tensor,
    batch: tl.tensor,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The query and the rows of the segment that an entry of the queue names."""
    index, kind, place = entry % batch, entry // batch % 2, entry // batch // 2
    groups, lanes = tl.cdiv(count, group), tl.arange(0, BLOCK)
    places = place + tl.where(kind == 1, lanes // group, lanes)
    listed = places < tl.load(tallies + SINGLES + TALLIES * index + kind)
    places = tl.where(kind == 1, groups - 1 - places, places)
    slots = tl.load(lists + index * groups + places, mask=listed, other=0)
    slots += tl.where(kind == 1, lanes % group, 0)
    rows = rows_at(allowed, first, tl.minimum(slots, count - 1))
    return index.to(tl.int64), tl.where(is_live(rows, listed & (slots < count), removed), rows, -1)
