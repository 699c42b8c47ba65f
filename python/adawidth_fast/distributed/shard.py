"""What runs in each actor: one shard, first written and then served."""

from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from .._util.arrays import Array
from ..contract import Prepared
from ..store import Store
from ..store.catalog import Catalog
from ..store.commit import committing
from ..store.encoder import Encoder
from ..store.writing import write_chunks, write_description


def open_part(folder: Path, lineage: str, private_band: bool | None = False) -> Store:
    """The store in `folder`, if it is the one that the sharded store was built with."""
    store = Store.open(folder, private_band=private_band)
    if store._home is None or store._home.manifest.lineage != lineage:
        raise ValueError(
            f"{folder} is not the part that this sharded store was built with; "
            "restore it from a copy, or build the sharded store again"
        )
    return store


class Shard:
    def __init__(self, folder: Path, lineage: str) -> None:
        self._folder, self._lineage = folder, lineage

    @cached_property
    def _store(self) -> Store:
        return open_part(self._folder, self._lineage, None)

    def begin(self, draft: Path, encoder: Encoder) -> None:
        self._encoder, self._rows, self._writing = encoder, 0, ExitStack()
        self._commit = self._writing.enter_context(committing(draft / self._folder.name))

    def append(self, docs: Array) -> float | None:
        """The largest value of `docs` if they all underflow fp16, else None."""
        rows, norms = self._encoder.rotated(docs)
        self._rows += write_chunks(self._commit, self._encoder, [self._encoder.chunk(rows, norms)])
        return None if self._encoder.keeps_precision(norms) else self._encoder.faint_peak(docs)

    def finish(self) -> None:
        with self._writing:
            commit, catalog = self._commit, Catalog.empty().with_numbers(self._rows)
            write_chunks(commit, self._encoder, [])
            commit.publish(write_description(commit, self._encoder, catalog, {}, self._lineage))

    def size(self) -> int:
        return len(self._store)

    def verify(self) -> None:
        self._store.verify()

    def answer(self, method: str, queries: Array, *arguments: Any) -> Any:
        """Call one of the back end's methods with queries that are already rotated."""
        return getattr(self._store, method)(Prepared(queries, self._store._space), *arguments)
