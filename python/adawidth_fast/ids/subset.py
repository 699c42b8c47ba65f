"""The filters that a search takes."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias
from uuid import UUID
from weakref import WeakKeyDictionary

import numpy as np

from .._util.arrays import (
    Array,
    Ids,
    Rows,
    as_integer_ids,
    holds_objects,
    is_array,
    is_row,
    to_numpy,
)
from .._util.store_column import read_only
from .catalog import Catalog
from .keys import as_sequence

Listed: TypeAlias = Array | Sequence[Any]

_BOOLEANS: set[type] = {bool, np.bool_}


class Subset:
    """Some ids, as a filter for `search`. Make one with `store.subset(ids)`.

    It allows whichever documents have those ids at the time of a call, in any store.
    """

    def __init__(self, ids: Ids, catalog: Catalog | None = None) -> None:
        """What is wrong with the ids for `catalog` is refused now, and not in a later search."""
        listed = _flat(_listed(ids, "ids"), "ids")
        if _is_mask(listed, "ids"):
            raise TypeError("ids is a boolean mask; pass the ids themselves, as in store.ids[mask]")
        refuse_numeric_mask(listed, catalog, "ids")
        self._ids = copy.copy(listed)
        self._rows: WeakKeyDictionary[Catalog, Rows] = WeakKeyDictionary()
        if catalog is not None:
            self.rows_in(catalog)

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
            rows = self._rows[catalog] = read_only(
                _distinct(catalog.to_rows(self._ids, True, "ids"))
            )
        return rows


Allow: TypeAlias = Subset | Sequence[Subset] | Ids


def allowed_rows(allow: Any, catalog: Catalog) -> Rows | list[Subset]:
    """The rows that a subset, some ids or a mask allow, ascending; or else each query's subset."""
    if isinstance(allow, Subset):
        return allow.rows_in(catalog)
    listed = _listed(allow, "allow")
    if _holds_only(listed, {Subset}, "allow", "store.subset(ids) for each query"):
        return list(listed)
    if not _is_mask(_flat(listed, "allow"), "allow"):
        refuse_numeric_mask(listed, catalog, "allow")
        return _distinct(catalog.to_rows(listed, True, "allow"))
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


def rows_to_remove(ids: Ids, catalog: Catalog, skip: bool) -> Rows:
    """The rows of some ids, which unlike those of a lookup must not look like a mask."""
    listed = _listed(ids, "ids")
    refuse_numeric_mask(listed, catalog, "ids")
    return catalog.to_rows(listed, skip, "ids")


def refuse_numeric_mask(ids: Any, catalog: Catalog | None, name: str) -> None:
    """Taken as ids, a mask of 0s and 1s would name documents 0 and 1."""
    first = _first(ids, name)
    if type(first) is bool or not isinstance(first, int | np.integer) or first not in (0, 1):
        return
    numbers = as_integer_ids(ids, name)
    length = numbers.shape[-1]
    if length <= 2 or numbers.max() > 1 or numbers.min() < 0:
        return
    sizes = () if catalog is None else (catalog.live, catalog.next_number)
    if length in sizes or (numbers != numbers[..., :1]).any():
        instead = "allow.astype(bool)" if name == "allow" else "store.ids[mask.astype(bool)]"
        raise ValueError(
            f"{name} has {length} values, all 0 or 1, so it may be a mask or ids; "
            f"pass {instead} for a mask, or distinct ids"
        )


def _first(values: Any, name: str) -> Any:
    """The first value in arrays and lists of any depth, found without converting the rest."""
    if isinstance(values, np.ndarray):
        values = [values.item(0)] if values.size else []
    if isinstance(values, list | tuple):
        return _first(values[0], name) if values else None
    return _first(to_numpy(values, name), name) if is_row(values) and is_array(values) else values


def _listed(ids: Ids, name: str) -> Listed:
    if isinstance(ids, Mapping) and _BOOLEANS & set(map(type, ids.values())):
        raise TypeError(f"{name} maps ids to booleans; pass only the ids that map to True")
    listed: Listed = as_sequence(ids, name)
    return listed


def _flat(listed: Listed, name: str) -> Listed:
    if len(listed) and is_row(listed[0]):
        shape = len(listed), len(listed[0])
        raise ValueError(
            f"{name} has shape {shape}; pass one list of ids, or a list with a store.subset(ids) "
            "for each query"
        )
    return listed


def _is_mask(values: Listed, name: str) -> bool:
    if isinstance(values, np.ndarray) and values.dtype == bool:
        return bool(len(values))
    remedy = "True or False in every place of a mask, as mask.fillna(False) does"
    return _holds_only(values, _BOOLEANS, name, remedy)


def _holds_only(values: Listed, kinds: set[type], name: str, remedy: str) -> bool:
    """Whether all the values are of these types. It is an error if only some are."""
    if not (holds_objects(values) and len(values)):
        return False
    if type(values[0]) is not bool and isinstance(values[0], int | np.integer | str | UUID):
        return False  # ids, whose lookup refuses anything else among them
    types = set(map(type, values))
    if types & kinds and types - kinds:
        place = next(place for place, value in enumerate(values) if type(value) not in kinds)
        raise TypeError(f"{name}[{place}] is {values[place]!r:.80}; pass {remedy}")
    return types <= kinds


def _distinct(rows: Rows) -> Rows:
    rows = np.sort(rows[rows >= 0])
    return rows[np.diff(rows, prepend=-1) > 0]
