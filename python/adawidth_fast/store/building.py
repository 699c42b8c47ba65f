"""Makes a store's first snapshot, in memory or straight into a folder."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from .._util.checks import Metric, check_metric
from ..adapter import Adapter
from ..plans import Plan
from .catalog import Catalog
from .commit import Commit
from .drift import sample_of
from .encoder import Chunk, Encoder
from .keys import as_new_ids
from .manifest import Manifest
from .plans import suits
from .snapshot import Snapshot, filled
from .source import STREAM_SAMPLE_VALUES, Source, encoder_for, fit_adapter
from .writing import write_chunks, write_description


def check_count(rows: int | None, ids: int) -> None:
    if rows is not None and rows != ids:
        raise ValueError(f"docs has {rows} rows but ids has {ids}; pass one id for each row")


@dataclass(frozen=True, eq=False)
class Build:
    source: Source
    encoder: Encoder
    catalog: Catalog | None  # the documents' ids, or None to number them
    plans: Mapping[str, Plan]
    progress: bool | None

    @classmethod
    def of(
        cls,
        docs: Any,
        metric: Metric,
        adapter: Adapter | None,
        ids: Any,
        width: int | None,
        sketch: bool,
        progress: bool | None,
    ) -> Build:
        """Checks the arguments of `Store.build`, and fits what the rows will need."""
        check_metric(metric)
        source, catalog = Source(docs), None
        if ids is not None:
            ids = as_new_ids(ids)
            check_count(source.count, len(ids))
        encoder = encoder_for(source.sample(), adapter, metric, width, sketch)
        if ids is not None:  # after the fit, so that their peaks of memory do not add up
            catalog = Catalog.empty().suited_to(ids).with_ids(ids)
        return cls(source, encoder, catalog, {}, progress)

    @classmethod
    def refitting(
        cls, view: Snapshot, queries: Any, adapter: Adapter | None, progress: bool | None
    ) -> Build:
        """The live rows of `view` under a new adapter."""
        old, live = view.encoder, view.catalog.live_rows
        if old.width < old.adapter.dim:
            raise ValueError(
                f"this store kept {old.width} of {old.adapter.dim} coordinates, and a refit needs "
                "them all; call Store.build on the original documents"
            )
        if adapter is not None and queries is not None:
            raise ValueError("queries would only guide a new adapter; pass adapter or queries")
        sample = old.restored(sample_of(view, live, max(STREAM_SAMPLE_VALUES // old.width, 4096)))
        adapter = fit_adapter(sample, old.metric, queries) if adapter is None else adapter
        encoder = encoder_for(sample, adapter, old.metric, None, old.scales is not None)
        source = Source(old.restored(chunk["rows"]) for chunk in view.chunks(live))
        plans = {name: plan for name, plan in view.plans.items() if suits(plan, encoder.space)}
        return cls(source, encoder, view.catalog.compacted(), plans, progress)

    @property
    def expected(self) -> int | None:
        return self.source.count if self.catalog is None else self.catalog.size

    def in_memory(self) -> Snapshot:
        columns = filled(self.encoder, self._chunks(), self.expected)
        return Snapshot.of(self.encoder, columns, self._catalog(len(columns["rows"])), self.plans)

    def into(self, commit: Commit, lineage: str) -> Manifest:
        count = write_chunks(commit, self.encoder, self._chunks())
        return write_description(commit, self.encoder, self._catalog(count), self.plans, lineage)

    def bar(self) -> Any:
        return tqdm(
            desc="Building the store",
            total=self.expected,
            unit=" rows",
            unit_scale=True,
            disable=None if self.progress is None else not self.progress,
            delay=0 if self.progress else 1,
        )

    def _chunks(self) -> Iterator[Chunk]:
        with self.bar() as bar:
            done = 0
            for chunk in self.source.chunks(self.encoder):
                done += len(chunk["rows"])
                if self.catalog is not None and done > self.catalog.size:
                    check_count(done, self.catalog.size)
                yield chunk
                bar.update(len(chunk["rows"]))

    def _catalog(self, count: int) -> Catalog:
        if self.catalog is None:
            return Catalog.empty().with_numbers(count)
        check_count(count, self.catalog.size)
        return self.catalog
