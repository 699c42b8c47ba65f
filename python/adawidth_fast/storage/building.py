"""Makes a store's first snapshot, in memory or straight into a folder."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tqdm import tqdm

from .._util.arrays import Floats, Ids, Vectors
from .._util.checks import Metric, check_metric
from .._util.matrices import Documents
from ..adapter import Adapter
from ..contract import Plan
from ..ids import Catalog, as_new_ids
from .commit import Commit
from .encoding import BODY, Chunk, Encoding, packed_share
from .manifest import Manifest
from .snapshot import Snapshot, filled
from .source import STREAM_SAMPLE_VALUES, Source, stored_sample
from .writing import Descent, write_chunks, write_description


def encoding_for(
    sample: Floats | None, adapter: Adapter | None, metric: Metric, width: int | None, sketch: bool
) -> Encoding:
    """For documents like `sample`, with the closed-form adapter unless one is given."""
    if adapter is None:
        if sample is None:
            raise ValueError(
                "docs has no batches, so its dimension is unknown; for an empty store pass "
                "numpy.empty((0, dimensions)), or an adapter"
            )
        adapter = Adapter.fit(sample, metric=metric)
    if not isinstance(adapter, Adapter):
        raise TypeError(
            f"adapter={adapter!r:.80} is not an Adapter; pass Adapter.fit(docs), "
            "Adapter.load(path) or None"
        )
    encoding = Encoding.new(adapter, metric, adapter.checked_width(width), sketch)
    values = stored_sample(encoding, sample)
    return replace(encoding.fitted(values), packed_share=packed_share(values))


def check_count(rows: int | None, ids: int) -> None:
    if rows is not None and rows != ids:
        raise ValueError(f"docs has {rows} rows but ids has {ids}; pass one id for each row")


@dataclass(frozen=True, eq=False)
class Build:
    source: Source
    encoding: Encoding
    catalog: Catalog | None  # the documents' ids, or None to number them
    plans: Mapping[str, Plan]
    progress: bool | None
    rows_gone: int = 0  # that were written to the store before, and then removed or replaced

    @classmethod
    def of(
        cls,
        docs: Documents | Iterable[Vectors],
        metric: Metric,
        adapter: Adapter | None,
        ids: Ids | None,
        width: int | None,
        sketch: bool,
        progress: bool | None,
    ) -> Build:
        """Checks the arguments of `Store.build`, and fits what the rows will need."""
        check_metric(metric)
        source, catalog = Source(docs), None
        listed = None if ids is None else as_new_ids(ids)
        if listed is not None:
            check_count(source.count, len(listed))
        encoding = encoding_for(source.sample(), adapter, metric, width, sketch)
        if listed is not None:  # after the fit, so that their peaks of memory do not add up
            catalog = Catalog.empty().suited_to(listed).with_ids(listed)
        return cls(source, encoding, catalog, {}, progress)

    @classmethod
    def refitting(
        cls, view: Snapshot, queries: Vectors | None, adapter: Adapter | None, progress: bool | None
    ) -> Build:
        """The live rows of `view` under a new adapter."""
        old, live = view.encoding, view.catalog.live_rows
        if old.width < old.adapter.dim:
            raise ValueError(
                f"this store kept {old.width} of {old.adapter.dim} coordinates, and a refit needs "
                "them all; call Store.build on the original documents"
            )
        if adapter is not None and queries is not None:
            raise ValueError("queries would only guide a new adapter; pass adapter or queries")
        restore = old.adapter.restore
        sample = restore(view.sample(live, max(STREAM_SAMPLE_VALUES // old.width, 4096)))
        adapter = Adapter.fit(sample, queries, metric=old.metric) if adapter is None else adapter
        encoding = encoding_for(sample, adapter, old.metric, None, bool(old.sketch_version))
        source = Source(map(restore, view.batches(live)))
        written = view.rows_written - len(live)
        return cls(source, encoding, view.catalog.compacted(), view.plans, progress, written)

    @property
    def expected(self) -> int | None:
        return self.source.count if self.catalog is None else self.catalog.size

    def in_memory(self) -> Snapshot:
        columns = filled(self.encoding, self._chunks(), self.expected)
        count = len(columns[BODY])
        written = self.rows_gone + count
        return Snapshot(self.encoding, columns, self.catalog_for(count), self.plans, written)

    def into(self, commit: Commit, descent: Descent) -> Manifest:
        count = write_chunks(commit, self.encoding, self._chunks())
        parts = self.encoding, self.catalog_for(count), self.plans, self.rows_gone + count
        return write_description(commit, *parts, descent)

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
            for chunk in self.source.chunks(self.encoding):
                done += len(chunk[BODY])
                if self.catalog is not None and done > self.catalog.size:
                    check_count(done, self.catalog.size)
                yield chunk
                bar.update(len(chunk[BODY]))

    def catalog_for(self, count: int) -> Catalog:
        if self.catalog is None:
            return Catalog.empty().with_numbers(count)
        check_count(count, self.catalog.size)
        return self.catalog
