"""Which rows a store has, and under which ids."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._util.arrays import Array, Rows, as_integer_ids
from .._util.store_column import Column, allocate, read_only
from .keys import (
    IDS_AT_ONCE,
    IdKind,
    as_string_lists,
    as_uuids,
    canonical,
    checked_integers,
    checked_uuids,
    kind_of,
    packed_strings,
)

COLUMN_TYPES = {"keys": np.int64, "text": np.uint8, "removals": np.uint32}
TABLE_LINE_BYTES = 64  # a table has one line for each row
_ROW_NUMBERS = 2**53
_TABLE_RATIO = 8  # each table has over this many times the rows of the next


class IdTable(NamedTuple):
    """A hash table of the ids in rows [start, stop). New rows get a new table."""

    start: int
    stop: int
    lines: Array


@dataclass(frozen=True, eq=False)
class Catalog:
    """Replacing a document removes its row and adds another, so an id has one live row at most."""

    kind: IdKind
    seed: int
    columns: Mapping[str, Column]
    numbered: int = 0  # the first rows, whose ids are their numbers and are not stored
    next_number: int = 0  # the id of the next row added, where the kind is "rows"
    tables: tuple[IdTable, ...] = ()
    removed: Array | None = None  # uint8, a bit for each row, lowest first

    @classmethod
    def empty(cls, kind: IdKind = "rows") -> Catalog:
        columns = {name: Column.of(np.empty(0, dtype)) for name, dtype in COLUMN_TYPES.items()}
        return cls(kind, secrets.randbits(53), columns)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def size(self) -> int:
        """The rows, the removed ones included."""
        return self.numbered + len(self.columns["keys"])

    @property
    def live(self) -> int:
        return self.size - len(self.columns["removals"])

    @property
    def ids_are_rows(self) -> bool:
        return self.kind == "rows" and self.numbered == self.next_number == self.size

    @property
    def holds_text(self) -> bool:
        return self.kind in ("strings", "uuids")

    @cached_property
    def _native(self) -> _core.IdIndex:
        keys, text = self.columns["keys"].runs, self.columns["text"].runs
        return _core.IdIndex(
            self.holds_text, self.seed, self.numbered, keys, text, self.removed, self.tables
        )

    def to_rows(self, candidates: Any, skip: bool, name: str = "candidates") -> Rows:
        """-1 for padding. An unknown id is -1 too if `skip`, else IndexError."""
        if (
            type(candidates) is np.ndarray
            and candidates.ndim == 2
            and len(candidates) > 1
            and not candidates.strides[0]
        ):
            # One list that all queries share stays one.
            return np.broadcast_to(self.to_rows(candidates[:1], skip, name), candidates.shape)
        if not self.holds_text:
            try:
                candidates = as_integer_ids(candidates, name)
            except TypeError:
                if self.size or self.next_number:
                    raise
                return replace(self, kind="strings").to_rows(candidates, skip, name)  # no kind yet
            found = self._native.find_integers(candidates)
        else:
            while (read := self._native.find_strings(candidates)) is None:
                candidates = as_string_lists(candidates, name)
            found = read
            if read[1] >= 0 and self.kind == "uuids":
                found = self._respelled(candidates, read[0])
        rows, unknown = found
        if unknown < 0 or skip:
            return rows
        place = [int(index) for index in np.unravel_index(unknown, rows.shape)]
        value = candidates[place[0]] if len(place) == 1 else candidates[place[0]][place[1]]
        value = value.item() if isinstance(value, np.generic) else value
        raise IndexError(
            f"{name}{place} is {value!r}, which is not in the store or was removed; use ids in "
            "store.ids, or -1 for padding, or pass missing='skip'"
        )

    def _respelled(self, uuids: Any, rows: Rows) -> tuple[Rows, int]:
        """Look again, under their canonical text, for the UUIDs that `rows` lacks."""
        lists, table = ([uuids], rows[None]) if rows.ndim == 1 else (uuids, rows)
        given = np.arange(table.shape[1]) < np.fromiter(map(len, lists), np.int64)[:, None]
        lacking = given & (table < 0)
        texts = [canonical(lists[i][j]) for i, j in np.argwhere(lacking).tolist()]
        found = self._native.find_strings(texts)
        assert found is not None  # they were readable the first time
        table[lacking], unknown = found
        return rows, unknown if unknown < 0 else int(np.flatnonzero(lacking)[unknown])

    def to_ids(self, rows: Rows) -> Array:
        ids = self._native.ids_at(rows)
        return as_uuids(ids) if self.kind == "uuids" else ids

    def is_live(self, rows: Rows) -> Array:
        live: Array = (rows >= 0) & (rows < self.size)
        if self.removed is not None:
            live &= self.removed[np.where(live, rows >> 3, 0)] >> (rows & 7) & 1 == 0
        return live

    @cached_property
    def live_rows(self) -> Rows:
        if self.removed is None:
            return read_only(np.arange(self.size))
        bits = np.unpackbits(self.removed, count=self.size, bitorder="little")
        return read_only(np.flatnonzero(bits == 0))

    @cached_property
    def live_ids(self) -> Array:
        return self.live_rows if self.ids_are_rows else read_only(self.to_ids(self.live_rows))

    def suited_to(self, ids: Any) -> Catalog:
        """A store without rows takes the kind of the first ids that it is given."""
        if self.size or self.next_number or ids is None or (self.kind != "rows" and not len(ids)):
            return self
        return replace(self, kind=kind_of(ids))

    def without(self, rows: Rows) -> Catalog:
        """With these live rows removed; -1 is ignored."""
        rows = np.unique(rows[rows >= 0])
        if not len(rows):
            return self
        columns = {**self.columns, "removals": self.columns["removals"].extended(rows)}
        return replace(self, columns=columns, removed=with_bits(self.removed, self.size, rows))

    def with_numbers(self, count: int) -> Catalog:
        """With `count` more rows, under the next row numbers."""
        check_row_count(self.size + count)
        if not self.ids_are_rows:
            return self.with_ids(np.arange(self.next_number, self.next_number + count))
        return self._grown(numbered=self.size + count, next_number=self.size + count)

    def with_ids(self, ids: Any) -> Catalog:
        """With a new row for each id, in place of any row that has it now."""
        if not len(ids):
            return self
        ids = checked_uuids(ids) if self.kind == "uuids" else ids
        grown = self._with_keys(ids)
        if self.size:
            grown = grown.without(self.to_rows(ids, True, "ids"))
        return grown._indexed(self.size)

    def compacted(self) -> Catalog:
        """The live rows alone, in their order and under their ids."""
        fresh = replace(Catalog.empty(self.kind), next_number=self.next_number)
        for first in range(0, self.live, IDS_AT_ONCE):
            rows = self.live_rows[first : first + IDS_AT_ONCE]
            fresh = fresh._with_keys(self._native.ids_at(rows))
        return fresh._indexed(0)

    def _with_keys(self, ids: Any) -> Catalog:
        keys, text = self.columns["keys"], self.columns["text"]
        numbered, next_number = self.numbered, self.next_number
        if self.holds_text:
            keys = keys.reserved(len(ids))
            for lengths, utf8 in packed_strings(ids):
                keys, text = keys.extended(len(text) + np.cumsum(lengths)), text.extended(utf8)
        else:
            integers = checked_integers(ids)
            if self.kind == "rows":
                next_number = max(next_number, int(integers.max()) + 1)
                if not len(keys):
                    in_step = integers == np.arange(numbered, numbered + len(integers))
                    numbered += len(integers) if in_step.all() else int(in_step.argmin())
            keys = keys.extended(integers[numbered - self.numbered :])
        columns = {**self.columns, "keys": keys, "text": text}
        return self._grown(columns=columns, numbered=numbered, next_number=next_number)

    def _grown(self, **changes: Any) -> Catalog:
        grown = replace(self, **changes)
        check_row_count(grown.size)
        if grown.next_number > _ROW_NUMBERS:
            raise ValueError(
                f"ids holds {grown.next_number - 1}, but this store's ids are row numbers, which "
                f"end at {_ROW_NUMBERS - 1}; build a store with ids= to choose your own"
            )
        if self.removed is None or len(self.removed) * 8 >= grown.size:
            return grown
        return replace(grown, removed=with_bits(self.removed, grown.size, np.empty(0, np.int64)))

    def _indexed(self, first_new: int) -> Catalog:
        """With a table for the rows from `first_new` on, which takes in any of like size."""
        tables, start, stop = list(self.tables), max(first_new, self.numbered), self.size
        if start == stop:
            return self
        while tables and tables[-1].stop - tables[-1].start <= _TABLE_RATIO * (stop - start):
            start = tables.pop().start
        lines = allocate((stop - start, TABLE_LINE_BYTES), np.uint8)
        twins = self._native.fill(start, stop, lines)
        indexed = replace(self, tables=(*tables, IdTable(start, stop, lines)))
        if twins is None and first_new < self.numbered:
            # Ids that were in step with their rows are in no table, but may come again later.
            later = self.columns["keys"].whole()
            places = np.flatnonzero((later >= first_new) & (later < self.numbered))
            if len(places):
                twins = int(later[places[0]]), self.numbered + int(places[0])
        if twins is not None:
            (repeated,) = self.to_ids(np.array(twins[:1])).tolist()
            raise ValueError(
                f"ids[{twins[0] - first_new}] and ids[{twins[1] - first_new}] are both "
                f"{repeated!r}; give each row an id of its own"
            )
        return indexed


def check_row_count(rows: int) -> None:
    if rows > _core.MAX_ROWS:
        raise ValueError(
            f"that makes {rows} rows, above a store's limit of {_core.MAX_ROWS}; "
            "compact it, or split the documents among several stores"
        )


def with_bits(bitmap: Array | None, size: int, rows: Rows) -> Array:
    """A copy of `bitmap` that covers `size` rows and has the bits of `rows` set."""
    bits = np.zeros((size + 7) // 8, np.uint8)
    if bitmap is not None:
        bits[: len(bitmap)] = bitmap
    np.bitwise_or.at(bits, rows >> 3, (1 << (rows & 7)).astype(np.uint8))
    return read_only(bits)
