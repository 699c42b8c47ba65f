"""The filters that a search takes."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from .._util.arrays import Array, Ids, Rows, to_numpy
from .._util.store_column import read_only
from .catalog import Catalog
from .keys import as_sequence


class Subset:
    """Some ids, as a filter for `search`. Make one with `store.subset(ids)`.

    It allows whichever documents have those ids at the time of a call, in any store.
    """

    def __init__(self, ids: Ids) -> None:
        listed = _flat(ids, "ids")
        if _is_mask(listed):
            raise TypeError("ids is a boolean mask; pass the ids themselves, as in store.ids[mask]")
        self._ids = copy.copy(listed)
        self._rows: WeakKeyDictionary[Catalog, Rows] = WeakKeyDictionary()

    def __len__(self) -> int:
        return len(self._ids)

    def __repr__(self) -> str:
        return f"Subset({len(self)} ids)"

    def __reduce__(self) -> tuple[type[Subset], tuple[Ids]]:
        return Subset, (self._ids,)

    def rows_in(self, catalog: Catalog) -> Rows:
        """Ascending. The ids are looked up once for each version of a store."""
        rows = self._rows.get(catalog)
        if rows is None:
            rows = self._rows[catalog] = read_only(_rows_of(self._ids, catalog, "ids"))
        return rows


Allow: TypeAlias = Subset | Sequence[Subset] | Ids


def allowed_rows(allow: Subset | Ids, catalog: Catalog) -> Rows:
    """The rows that a subset, some ids or a mask over row numbers allow, ascending."""
    if isinstance(allow, Subset):
        return allow.rows_in(catalog)
    listed = _flat(allow, "allow")
    if not _is_mask(listed):
        return _rows_of(listed, catalog, "allow")
    if catalog.kind != "rows":
        raise ValueError(
            "allow is a boolean mask, but this store has ids of its own, whose places shift as it "
            "changes; pass store.subset(ids), such as store.subset(store.ids[mask])"
        )
    if len(listed) != catalog.next_number:
        raise ValueError(
            f"allow is a mask of {len(listed)} values but there are {catalog.next_number} "
            "documents; pass one value for each, or pass the allowed ids"
        )
    numbers = np.flatnonzero(listed)
    if catalog.ids_are_rows and catalog.removed is None:
        return numbers
    return _distinct(catalog.to_rows(numbers, True))


def _flat(ids: Ids, name: str) -> Array | Sequence[Any]:
    listed: Array | Sequence[Any] = as_sequence(ids, name)
    if len(listed) and np.ndim(listed[0]):
        shape = len(listed), len(listed[0])
        raise ValueError(
            f"{name} has shape {shape}; pass one list of ids, or a list with a store.subset(ids) "
            "for each query"
        )
    return listed


def _is_mask(values: Array | Sequence[Any]) -> bool:
    return bool(len(values)) and isinstance(values[0], bool | np.bool_)


def _rows_of(ids: Array | Sequence[Any], catalog: Catalog, name: str) -> Rows:
    if len(ids) > 2 and isinstance(ids[0], int | np.integer) and int(ids[0]) in (0, 1):
        numbers = to_numpy(ids, name)
        if numbers.dtype.kind in "iu" and numbers.min() >= 0 and numbers.max() <= 1:
            raise ValueError(
                f"{name} has {len(ids)} values, all 0 or 1, so it may be a mask or ids; "
                f"pass {name}.astype(bool) for a mask, or distinct ids"
            )
    return _distinct(catalog.to_rows(ids, True, name))


def _distinct(rows: Rows) -> Rows:
    rows = np.sort(rows[rows >= 0])
    return rows[np.diff(rows, prepend=-1) > 0]
