"""Finds what a store's snapshot provably shares with an earlier one."""

import numpy as np

from .._util.arrays import Array, Rows
from .._util.store_column import Column, bytes_of
from ..ids import Catalog
from ..storage.encoding import BODY, HEAD
from ..storage.mapping import MappedFile
from ..storage.snapshot import Snapshot

_BYTES_AT_ONCE = 2**24


def has_rows_of(view: Snapshot, earlier: Snapshot) -> bool:
    """Whether `view` starts with the same rows, removed or not."""
    kinds = [
        (encoding.space, encoding.head, encoding.residuals, bool(encoding.sketch_version))
        for encoding in (view.encoding, earlier.encoding)
    ]
    return kinds[0] == kinds[1] and all(
        _starts_with(view.columns[name], earlier.columns[name]) for name in (HEAD, BODY)
    )


def has_ids_of(catalog: Catalog, earlier: Catalog) -> bool:
    """Whether `catalog` is `earlier`, but for rows added and removed since."""
    numbered_more = catalog.numbered > earlier.numbered == earlier.size
    return (
        catalog.kind == earlier.kind
        and (catalog.numbered == earlier.numbered or numbered_more)
        and all(_starts_with(catalog.columns[name], old) for name, old in earlier.columns.items())
    )


def rows_gone(copy: Catalog, seen: Catalog, source: Catalog) -> Rows:
    """The rows of `copy` whose ids are not in `source`, given that all were in `seen`."""
    if not copy.live or source.kind != copy.kind:
        return copy.live_rows
    if has_ids_of(source, seen):
        removals = np.concatenate(source.columns["removals"].since(len(seen.columns["removals"])))
        rows = copy.to_rows(source.to_ids(removals.astype(np.int64)), True)
        rows = rows[rows >= 0]
    else:
        rows = copy.live_rows
    return rows[source.to_rows(copy.to_ids(rows), True) < 0]


def _starts_with(column: Column, earlier: Column) -> bool:
    if len(column) < len(earlier):
        return False
    done = 0
    while done < len(earlier):
        new, old = (next(run for run in c.since(done) if len(run)) for c in (column, earlier))
        count = min(len(new), len(old))
        if not _are_same(bytes_of(new[:count]), bytes_of(old[:count])):
            return False
        done += count
    return True


def _are_same(new: Array, old: Array) -> bool:
    if new.ctypes.data == old.ctypes.data:  # columns and their mappings only ever grow
        return True
    owner: object = old
    while isinstance(owner, np.ndarray):
        owner = owner.base
    # A file may have been overwritten under its mapping, which then no longer shows what was read.
    return (not old.size or not isinstance(owner, MappedFile)) and all(
        np.array_equal(new[first : first + _BYTES_AT_ONCE], old[first : first + _BYTES_AT_ONCE])
        for first in range(0, len(old), _BYTES_AT_ONCE)
    )
