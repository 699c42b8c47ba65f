"""The store that users hold."""

from __future__ import annotations

from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np

from .._util.arrays import Array, Rows
from .._util.checks import Metric, Missing, skips, thread_count
from .._util.files import PathLike
from ..adapter import Adapter
from ..contract import Prepared
from ..plans import Plan
from ..plans.fitting import prepare_sample
from .building import Build, check_count
from .commit import committing
from .drift import Drift, measure_drift
from .keys import IdKind, as_new_ids, as_sequence
from .manifest import VERSION, new_token
from .plans import Plans
from .saved import SavedStore, as_folder
from .snapshot import Snapshot, extended
from .source import Source, stored_sample


class Store(SavedStore):
    """Documents, rotated and kept as fp16, with an int8 sketch that makes reranking cheap.

    Make one with `build` or `open`. Each call reads one snapshot, whatever other threads add or
    remove meanwhile. Changes reach the disk when you `save`.
    """

    @classmethod
    def build(
        cls,
        docs: Any,
        *,
        metric: Metric = "ip",
        adapter: Adapter | None = None,
        ids: Any = None,
        width: int | None = None,
        sketch: bool = True,
        path: PathLike | None = None,
        progress: bool | None = None,
    ) -> Store:
        """Rotate documents into a new store.

        Args:
            docs: a matrix (NumPy, a memmap or torch), or an iterable of such batches.
            metric: "ip" or "cosine".
            adapter: by default the closed form, fitted on a sample of a matrix or on the first
                batches of a stream.
            ids: a distinct string or non-negative integer for each row. By default, its number.
            width: keep only so many of the rotated coordinates.
            sketch: False saves a byte a coordinate, and makes `Exact` slower.
            path: stream into this folder in bounded memory, in place of a store that is there.
            progress: show a bar. By default, for a long build on a terminal.
        """
        return cls._made(
            lambda: Build.of(docs, metric, adapter, ids, width, sketch, progress), path
        )

    @classmethod
    def _made(cls, start: Callable[[], Build], path: PathLike | None) -> Store:
        if path is None:
            return cls(start().in_memory())
        with committing(as_folder(path)) as commit:
            commit.publish(start().into(commit, new_token()))
            return cls.open(path)

    def __len__(self) -> int:
        return self._view.catalog.live

    def __contains__(self, doc: Any) -> bool:
        try:
            return bool(np.ndim(doc) == 0 and _rows_of(self._view, [doc], "skip")[0] >= 0)
        except (IndexError, TypeError, ValueError):
            return False

    def __repr__(self) -> str:
        place = f", path={str(self.path)!r}" if self.path else ""
        return f"Store({len(self)} x {self.width}, metric={self.metric!r}{place})"

    @property
    def adapter(self) -> Adapter:
        return self._view.encoder.adapter

    @property
    def dim(self) -> int:
        """The dimension of queries, and of documents before they are stored."""
        return self.adapter.dim

    @property
    def plans(self) -> MutableMapping[str, Plan]:
        """Plans by name, saved with the store. One that does not suit it is refused."""
        return Plans(self)

    @property
    def ids(self) -> Array:
        """The ids of the documents, in the order of `vectors()`."""
        return self._view.catalog.live_ids

    @property
    def id_kind(self) -> IdKind:
        """What the ids are: "rows" (row numbers), "integers" or "strings"."""
        return self._view.catalog.kind

    def rows(self, ids: Any, *, missing: Missing = "raise") -> Rows:
        """Where documents stand in `store.ids` and `store.vectors()`; -1 for padding."""
        view = self._view
        rows = _rows_of(view, ids, missing)
        if view.removed is not None:
            rows = np.where(rows < 0, -1, np.searchsorted(view.catalog.live_rows, rows))
        return rows[0] if np.isscalar(ids) else rows

    def vectors(self, ids: Any = None) -> Array:
        """The stored fp16 rows, in the adapter's coordinates: all, or those of `ids`.

        Padding among `ids` gives a row of zeros.
        """
        view = self._view
        column = view.columns["rows"]
        if ids is None:
            return column.whole() if view.removed is None else column.take(view.catalog.live_rows)
        rows = _rows_of(view, ids, "raise")
        vectors = np.zeros((*rows.shape, view.encoder.width), np.float16)
        vectors[rows >= 0] = column.take(rows[rows >= 0])
        return vectors[0] if np.isscalar(ids) else vectors

    def prepare(self, queries: Any, *, threads: int | None = None) -> Prepared:
        """Rotate queries once, for several calls."""
        encoder = self._view.encoder
        rotated = encoder.adapter.rotate(queries, "queries", encoder.width, thread_count(threads))
        return Prepared(rotated, encoder.space)

    def add(self, docs: Any, ids: Any = None) -> Array:
        """Append documents, replacing those whose id is present, and return their ids.

        A store without ids of its own gives them the next row numbers. On an error nothing is
        added. `docs` is one vector, a matrix or an iterable of batches.
        """
        source = Source(docs, one_vector=True)
        ids = None if ids is None else as_new_ids(ids)
        with self._lock:
            view = self._view
            encoder, catalog = view.encoder, view.catalog.suited_to(ids)
            if ids is None and catalog.kind != "rows":
                raise ValueError(
                    f"this store's ids are {catalog.kind}; pass ids=, one for each row"
                )
            if not catalog.size and source.count:
                encoder = encoder.scaled_for(stored_sample(encoder, source.sample()))
            columns = extended(view.columns, source.chunks(encoder, view.norms), source.count)
            count = len(columns["rows"]) - catalog.size
            check_count(count, count if ids is None else len(ids))
            grown = catalog.with_numbers(count) if ids is None else catalog.with_ids(ids)
            added = grown.to_ids(np.arange(catalog.size, grown.size))
            if count:
                self._edit(view.changed(encoder=encoder, columns=columns, catalog=grown), added)
            return added.copy()

    def remove(self, ids: Any, *, missing: Missing = "raise") -> int:
        """Remove documents, and return how many. An unknown id raises, unless missing="skip"."""
        with self._lock:
            view = self._view
            rows = _rows_of(view, ids, missing)
            catalog = view.catalog.without(rows)
            self._edit(view.changed(catalog=catalog), view.catalog.to_ids(rows[rows >= 0]))
            return view.catalog.live - catalog.live

    def compact(self) -> None:
        """Give up the space of removed and replaced rows. Ids and results stay as they are.

        The next `save` rewrites the store's files. An opened store is compacted only then, so
        that its rows never have to fit in memory.
        """
        with self._lock:
            if self._view.removed is not None:
                self._rewrite_due = True
                if not self._is_mapped:
                    self._publish(self._view.compacted())

    def drift(self, queries: Any = None, candidates: Any = None, k: int = 10) -> Drift:
        """Report whether the adapter still suits the rows, and the plans a sample of queries.

        Pass the shortlists that the service would see, since plans promise nothing on others.
        By default each query's true top 500 stand in for them.
        """
        if queries is None and candidates is not None:
            raise ValueError("candidates were given without queries; pass both, or neither")
        if queries is not None and not len(queries := prepare_sample(self, queries)):
            raise ValueError("queries is empty; pass a few hundred recent queries, or None")
        return measure_drift(self._view, queries, candidates, k)

    def refit(
        self,
        queries: Any = None,
        *,
        adapter: Adapter | None = None,
        path: PathLike | None = None,
        progress: bool | None = None,
    ) -> Store:
        """Return a new store of the same documents and ids, under an adapter that suits them now.

        Fitted plans are left behind. The rows are rounded to fp16 a second time.

        Args:
            queries: typical queries, as for `Adapter.fit`.
            adapter: use this one instead of fitting.
            path: stream into this folder. With `store.path`, the store itself is refitted in
                one commit, which other processes pick up with `refresh`.
        """
        if path is None or not self._is_home(as_folder(path)):
            self._verify_mapped()
            return self._made(lambda: Build.refitting(self._view, queries, adapter, progress), path)
        with self._lock, committing(as_folder(path)) as commit:
            home = self._home_to_continue(commit, overwrite=False)
            self._verify_mapped()
            build = Build.refitting(self._view, queries, adapter, progress)
            manifest = build.into(commit, home.manifest.lineage if home else new_token())
            self._finish(commit, manifest, as_folder(path), None)
        return self

    def to(self, device: Any) -> Any:
        """A copy of the store on a CUDA device, or the store itself for "cpu"."""
        if str(device) == "cpu":
            return self
        from ..gpu import CudaStore

        return CudaStore(self, device)

    def info(self) -> dict[str, Any]:
        """What the store holds, as plain values."""
        view = self._view
        encoder, catalog = view.encoder, view.catalog
        size = sum(column.nbytes for column in (*view.columns.values(), *catalog.columns.values()))
        size += sum(table.lines.nbytes for table in catalog.tables)
        return {
            "path": str(self.path) if self.path else None,
            "format_version": VERSION,
            "rows": catalog.live,
            "removed_rows": catalog.size - catalog.live,
            "dim": encoder.adapter.dim,
            "width": encoder.width,
            "metric": encoder.metric,
            "ids": catalog.kind,
            "sketch": view.sketch is not None,
            "private_band": self._private_band,
            "adapter": encoder.adapter.fingerprint,
            "reflections": encoder.adapter.reflections,
            "plans": {name: type(plan).__name__ for name, plan in view.plans.items()},
            "bytes": size,
            "bytes_per_coordinate": size / (catalog.live * encoder.width) if catalog.live else 0.0,
        }


def _rows_of(view: Snapshot, ids: Any, missing: Missing) -> Rows:
    skip = skips(missing)
    return view.catalog.to_rows(as_sequence(ids, "ids"), skip, "ids")
