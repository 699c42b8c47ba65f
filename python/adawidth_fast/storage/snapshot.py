"""A store's contents at one moment. Nothing in a snapshot ever changes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from .. import _core
from .._util.arrays import Floats, Rows
from .._util.store_column import Column
from ..adapter import Adapter
from ..contract import Plan, Traits
from ..cpu import CpuBackend
from ..ids import Catalog
from .encoding import BODY, HEAD, Chunk, Encoding, rows_at_once

_PARTS = "encoding", "columns", "catalog", "plans", "rows_written", "retired_plans"


class Snapshot(CpuBackend):
    adapter: Adapter

    def __init__(
        self,
        encoding: Encoding,
        columns: Mapping[str, Column],
        catalog: Catalog,
        plans: Mapping[str, Plan],
        rows_written: int,
        retired_plans: frozenset[str] = frozenset(),
    ) -> None:
        self.encoding, self.columns, self.catalog = encoding, columns, catalog
        self.plans, self.rows_written, self.retired_plans = plans, rows_written, retired_plans
        self.adapter = encoding.adapter
        self.own_ids = None if catalog.ids_are_rows else catalog
        self.traits = self._traits()
        ordered = [columns[name] for name in encoding.columns]
        self.documents = _core.Documents(
            encoding.adapter.native,
            encoding.metric,
            encoding.row_format,
            encoding.sketch.native if encoding.sketch else None,
            [(*column.runs, column.file.native if column.file else None) for column in ordered],
            catalog.removed,
        )

    def _traits(self) -> Traits:
        space, sketch = self.encoding.space, self.encoding.sketch
        on_disk = self.columns[BODY].file is not None
        planes = sketch.columns if sketch else ()
        in_memory = sum(self.columns[name].file is None for name in planes)
        stops = () if sketch or on_disk else prefix_stops(space.width)
        counts = self.catalog.live, self.rows_written
        return Traits(space, *counts, sketch, in_memory, stops, on_disk, ranks_newest_apart=True)

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        return Snapshot, tuple(getattr(self, name) for name in _PARTS)

    def changed(self, **changes: Any) -> Snapshot:
        return Snapshot(**{name: changes.get(name, getattr(self, name)) for name in _PARTS})

    def stored(self, rows: Rows, once: bool = False) -> Chunk:
        """The columns that hold these rows' values. `once` is as for `Column.take`."""
        return {name: self.columns[name].take(rows, once) for name in (HEAD, BODY)}

    def batches(self, rows: Rows) -> Iterator[Floats]:
        """These rows' values, a few megabytes at a time."""
        step = rows_at_once(self.encoding.width)
        for first in range(0, len(rows), step):
            yield self.encoding.values(self.stored(rows[first : first + step], once=True))

    def sample(self, rows: Rows, size: int) -> Floats:
        """The values of at most `size` of these rows, in a seeded random order."""
        chosen = np.random.default_rng(0).choice(len(rows), min(size, len(rows)), replace=False)
        return self.encoding.values(self.stored(rows[chosen]))

    def current_encoding(self) -> Encoding:
        """The encoding that a rewrite gives the rows."""
        if self.encoding.is_current:
            return self.encoding
        sample = self.sample(self.catalog.live_rows, rows_at_once(self.encoding.width))
        return self.encoding.renewed().fitted(sample)

    def rewritten(self) -> Snapshot:
        """The live rows alone, in memory and in today's encoding."""
        encoding, catalog = self.current_encoding(), self.catalog
        chunks = map(encoding.encode_stored, self.batches(catalog.live_rows))
        columns = filled(encoding, chunks, catalog.live)
        return self.changed(encoding=encoding, columns=columns, catalog=catalog.compacted())


def prefix_stops(width: int) -> tuple[int, ...]:
    """Where `Exact` gates rows without a sketch: at ever wider steps, up to three quarters."""
    stops, stop = [], 128
    while 4 * stop <= 3 * width:
        stops.append(stop)
        stop += max(128, stop // 128 * 64)
    return tuple(stops)


def extended(
    columns: Mapping[str, Column], chunks: Iterable[Chunk], expected: int | None
) -> dict[str, Column]:
    grown = {name: column.reserved(expected or 0) for name, column in columns.items()}
    for chunk in chunks:
        grown = {name: column.extended(chunk[name]) for name, column in grown.items()}
    return grown


def filled(encoding: Encoding, chunks: Iterable[Chunk], expected: int | None) -> dict[str, Column]:
    """New columns in memory, whose rows a later `extended` will not have to move."""
    empty = {name: Column.of(values) for name, values in encoding.blank(0).items()}
    columns = extended(empty, chunks, expected)
    return {name: Column.of(column.whole()) for name, column in columns.items()}
