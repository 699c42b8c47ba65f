"""Carries a store's unsaved changes over to a commit that another writer made."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from .._util.arrays import Array
from ..contract import Plan
from ..ids import Catalog, IdKind
from .encoding import Chunk, Encoding, rows_at_once
from .reading import Opened
from .snapshot import Snapshot, extended


class WriteConflict(OSError):
    """Another writer's commit and this store's changes cannot both be kept. Neither was lost."""


@dataclass(frozen=True, eq=False)
class Changes:
    """What was done to a store, in terms of ids, which outlast rows."""

    removed: Array
    added: Array
    rows: Chunk  # those added
    encoding: Encoding
    plans: dict[str, Plan | None]
    kind: IdKind
    numbers: range  # the row numbers that were given out

    @classmethod
    def between(cls, before: Snapshot, after: Snapshot) -> Changes | None:
        """None if nothing was done. A snapshot only ever appends to the one it was made from."""
        catalog, start = after.catalog, before.catalog
        removals = np.concatenate(catalog.columns["removals"].since(len(start.columns["removals"])))
        plans = {
            name: after.plans.get(name)
            for name in {*before.plans, *after.plans}
            if after.plans.get(name) is not before.plans.get(name)
        }
        numbers = range(start.next_number, catalog.next_number)
        if not (len(removals) or catalog.size > start.size or plans or numbers):
            return None
        removed, rows = (
            catalog.to_ids(removals.astype(np.int64)),
            np.arange(start.size, catalog.size),
        )
        rows = rows[catalog.is_live(rows)]
        added = catalog.to_ids(rows), after.stored(rows), after.encoding
        return cls(removed, *added, plans, catalog.kind, numbers)

    def applied_to(self, commit: Opened) -> Snapshot:
        """As if these changes had been made after that commit."""
        view = commit.snapshot
        catalog = view.catalog
        if len(self.removed) or len(self.added) or self.numbers:
            catalog = self._merged_catalog(commit)
        return view.changed(
            columns=extended(view.columns, self._chunks(view.encoding), len(self.added)),
            catalog=catalog,
            plans={name: plan for name, plan in {**view.plans, **self.plans}.items() if plan},
            rows_written=view.rows_written + len(self.added),
        )

    def _merged_catalog(self, commit: Opened) -> Catalog:
        catalog = commit.snapshot.catalog
        if catalog.kind != self.kind:
            if catalog.size or catalog.next_number:
                raise conflict(
                    commit.folder, f"gave it ids that are {catalog.kind}, not {self.kind}"
                )
            catalog = replace(catalog, kind=self.kind)
        if self.numbers and catalog.next_number > self.numbers.start:
            fault = f"added rows from number {self.numbers.start} on, as this store has"
            raise conflict(commit.folder, fault)
        catalog = catalog.without(catalog.to_rows(self.removed, True)).with_ids(self.added)
        return replace(catalog, next_number=max(catalog.next_number, self.numbers.stop))

    def _chunks(self, encoding: Encoding) -> Iterator[Chunk]:
        own, step = self.encoding, rows_at_once(encoding.width)
        for first in range(0, len(self.added), step):
            values = own.values(
                {name: rows[first : first + step] for name, rows in self.rows.items()}
            )
            if encoding.space == own.space:
                yield encoding.encode_stored(values)
            else:
                yield encoding.encode(own.adapter.restore(values))


def conflict(folder: Path, what: str) -> WriteConflict:
    return WriteConflict(
        f"another writer has committed to {folder} and {what}; open it again and repeat the "
        "changes, save this store to another path, or discard theirs with overwrite=True"
    )
