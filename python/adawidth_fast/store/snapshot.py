"""A store's contents at one moment. Nothing in a snapshot ever changes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _core
from .._util.arrays import Array, Floats, Rows
from ..cpu import IdMap, View, check_mask_size
from ..plans import Plan
from .catalog import Catalog
from .column import Column, Runs
from .encoder import Chunk, Encoder, rows_at_once


@dataclass(frozen=True, eq=False)
class Snapshot(View):
    documents: _core.Documents
    ids: IdMap | None
    rows: Runs  # fp16, (n, width)
    norms: Runs  # fp32, (n,), rounded up
    sketch: tuple[Floats, Runs, Runs] | None  # scales; int8 first band; int8 other bands
    removed: Array | None  # uint8, a bit for each row, lowest first
    encoder: Encoder
    columns: Mapping[str, Column]
    catalog: Catalog
    plans: Mapping[str, Plan]

    @classmethod
    def of(
        cls,
        encoder: Encoder,
        columns: Mapping[str, Column],
        catalog: Catalog,
        plans: Mapping[str, Plan],
    ) -> Snapshot:
        rows, norms, removed = columns["rows"].runs, columns["norms"].runs, catalog.removed
        sketch = None
        if encoder.scales is not None:
            sketch = encoder.scales, columns["sketch-head"].runs, columns["sketch-rest"].runs
        cosine = encoder.metric == "cosine"
        documents = _core.Documents(
            encoder.adapter.native, encoder.width, cosine, rows, norms, sketch, removed
        )
        ids = None if catalog.ids_are_rows else catalog
        return cls(documents, ids, rows, norms, sketch, removed, encoder, columns, catalog, plans)

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        return Snapshot.of, (self.encoder, self.columns, self.catalog, self.plans)

    def changed(self, **changes: Any) -> Snapshot:
        parts = {name: getattr(self, name) for name in ("encoder", "columns", "catalog", "plans")}
        return Snapshot.of(**{**parts, **changes})

    def masked_rows(self, mask: Array) -> Rows:
        """A mask runs over row numbers, or over `store.ids` if the ids are the user's own."""
        catalog = self.catalog
        if catalog.kind != "rows":
            check_mask_size(mask, catalog.live)
            return catalog.live_rows[np.flatnonzero(mask)]
        check_mask_size(mask, catalog.next_number)
        numbers = np.flatnonzero(mask)
        return numbers if catalog.ids_are_rows else np.sort(catalog.to_rows(numbers, True))

    def chunks(self, rows: Rows) -> Iterator[Chunk]:
        step = rows_at_once(self.encoder.width)
        for first in range(0, len(rows), step):
            wanted = rows[first : first + step]
            yield {name: column.take(wanted) for name, column in self.columns.items()}

    def compacted(self) -> Snapshot:
        if self.removed is None:
            return self
        columns = filled(self.encoder, self.chunks(self.catalog.live_rows), self.catalog.live)
        return self.changed(columns=columns, catalog=self.catalog.compacted())


def extended(
    columns: Mapping[str, Column], chunks: Iterable[Chunk], expected: int | None
) -> dict[str, Column]:
    grown = {name: column.reserved(expected or 0) for name, column in columns.items()}
    for chunk in chunks:
        grown = {name: column.extended(chunk[name]) for name, column in grown.items()}
    return grown


def filled(encoder: Encoder, chunks: Iterable[Chunk], expected: int | None) -> dict[str, Column]:
    """New columns in memory, whose rows a later `extended` will not have to move."""
    empty = {name: Column.of(values) for name, values in encoder.blank(0).items()}
    columns = extended(empty, chunks, expected)
    return {name: Column.of(column.whole()) for name, column in columns.items()}
