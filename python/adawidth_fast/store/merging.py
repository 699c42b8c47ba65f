"""Carries a store's unsaved changes over to a commit that another writer made."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .._util.arrays import Array, Rows
from ..plans import Plan
from .catalog import Catalog
from .encoder import Chunk, Encoder
from .plans import suits
from .reading import Home
from .snapshot import Snapshot, extended, filled


class WriteConflict(OSError):
    """Another writer's commit and this store's changes cannot both be kept. Neither was lost."""


@dataclass(frozen=True, eq=False)
class Changes:
    """What was done to a store since its last commit, in terms of ids, which outlast rows."""

    removed: Array
    ids: Array
    added: Snapshot = field(repr=False)  # only its columns and encoder count
    plans: dict[str, Plan | None]
    kind: str
    numbers: range  # the row numbers that were given out

    @classmethod
    def between(cls, base: Snapshot, view: Snapshot, touched: Sequence[Array]) -> Changes:
        catalog = view.catalog
        ids = np.concatenate([catalog.to_ids(np.empty(0, np.int64)), *touched])
        rows = catalog.to_rows(ids, True)
        live = np.unique(rows[rows >= 0])
        columns = filled(view.encoder, view.chunks(live), len(live))
        added = Snapshot.of(view.encoder, columns, Catalog.empty().with_numbers(len(live)), {})
        plans = {
            name: view.plans.get(name)
            for name in {*base.plans, *view.plans}
            if view.plans.get(name) is not base.plans.get(name)
        }
        numbers = range(base.catalog.next_number, catalog.next_number)
        return cls(ids[rows < 0], catalog.to_ids(live), added, plans, catalog.kind, numbers)

    def __bool__(self) -> bool:
        return bool(len(self.removed) or len(self.ids) or self.plans)

    def applied_to(self, home: Home) -> Snapshot:
        """As if these changes had been made after `home`'s commit."""
        view = home.snapshot
        catalog = view.catalog
        if len(self.removed) or len(self.ids):
            catalog = self._merged_catalog(home)
        chunks = self._chunks(view.encoder, np.arange(len(self.ids)))
        columns = extended(view.columns, chunks, len(self.ids))
        plans = {name: plan for name, plan in {**view.plans, **self.plans}.items() if plan}
        for name, plan in plans.items():
            if not suits(plan, view.encoder.space):
                raise conflict(home, f"refitted it, so that plans[{name!r}] no longer suits")
        return view.changed(columns=columns, catalog=catalog, plans=plans)

    def _merged_catalog(self, home: Home) -> Catalog:
        catalog = home.snapshot.catalog
        if catalog.kind != self.kind:
            if catalog.size or catalog.next_number:
                raise conflict(home, f"gave it ids that are {catalog.kind}, not {self.kind}")
            catalog = catalog.suited_to(None if self.kind == "rows" else [*self.ids, *self.removed])
        if self.numbers and catalog.next_number > self.numbers.start:
            raise conflict(
                home, f"added rows from number {self.numbers.start} on, as this store has"
            )
        catalog = catalog.without(catalog.to_rows(self.removed, True)).with_ids(self.ids)
        return replace(catalog, next_number=max(catalog.next_number, self.numbers.stop))

    def _chunks(self, encoder: Encoder, rows: Rows) -> Iterator[Chunk]:
        for chunk in self.added.chunks(rows):
            if encoder.space == self.added.encoder.space:
                yield encoder.chunk(chunk["rows"], chunk["norms"])
            else:
                yield encoder.chunk(*encoder.rotated(self.added.encoder.restored(chunk["rows"])))


def conflict(home: Home, what: str) -> WriteConflict:
    return WriteConflict(
        f"another writer has committed to {home.folder} and {what}; open it again and repeat the "
        "changes, save this store to another path, or discard theirs with overwrite=True"
    )
