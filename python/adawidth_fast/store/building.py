"""Makes a store's first snapshot, in memory or straight into a folder."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from .catalog import Catalog
from .commit import Commit
from .encoder import Chunk, Encoder
from .manifest import Manifest
from .snapshot import Snapshot, filled
from .source import Source
from .writing import write_chunks, write_description


def check_count(rows: int | None, ids: int) -> None:
    if rows is not None and rows != ids:
        raise ValueError(f"docs has {rows} rows but ids has {ids}; pass one id for each row")


class Build:
    """`catalog` holds the documents' ids, or is None to number them."""

    def __init__(
        self, source: Source, encoder: Encoder, catalog: Catalog | None, progress: bool | None
    ) -> None:
        self.source, self.encoder, self.catalog, self.progress = source, encoder, catalog, progress
        self.expected = source.count if catalog is None else catalog.size

    def in_memory(self, plans: Any) -> Snapshot:
        columns = filled(self.encoder, self._chunks(), self.expected)
        return Snapshot.of(self.encoder, columns, self._catalog(len(columns["rows"])), plans)

    def into(self, commit: Commit, plans: Any, lineage: str) -> Manifest:
        count = write_chunks(commit, self.encoder, self._chunks())
        return write_description(commit, self.encoder, self._catalog(count), plans, lineage)

    def _chunks(self) -> Iterator[Chunk]:
        with tqdm(
            desc="Building the store",
            total=self.expected,
            unit=" rows",
            unit_scale=True,
            disable=None if self.progress is None else not self.progress,
            delay=0 if self.progress else 1,
        ) as bar:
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
