"""The store that users hold."""

from __future__ import annotations

from collections.abc import Iterable, MutableMapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from .._util.arrays import Array, Ids, Rows, Vectors
from .._util.checks import Metric, Missing, skips
from .._util.files import PathLike
from .._util.matrices import Documents
from ..adapter import Adapter
from ..contract import Plan, Queries
from ..ids import as_new_ids, as_sequence, rows_to_remove
from ..ids.keys import is_one_id
from ..storage.building import Build, check_count
from ..storage.commit import Commit
from ..storage.encoding import BODY, rows_at_once
from ..storage.manifest import VERSION, Manifest, new_token
from ..storage.named_plans import NamedPlans
from ..storage.saved import SavedStore, as_folder
from ..storage.snapshot import Snapshot, extended, filled
from ..storage.source import Source, stored_sample
from ..storage.state import State
from ..storage.writing import Descent
from .drift import Drift, measure_drift

if TYPE_CHECKING:
    import torch

    from ..gpu import CudaStore


class Store(SavedStore):
    """Documents, rotated and kept as fp16, with a sketch that makes scoring them cheap.

    Make one with `build` or `open`. Each call reads one snapshot, whatever other threads add or
    remove meanwhile. Changes reach the disk when you `save`.
    """

    @classmethod
    def build(
        cls,
        docs: Documents | Iterable[Vectors],
        *,
        metric: Metric = "ip",
        adapter: Adapter | None = None,
        ids: Ids | None = None,
        width: int | None = None,
        sketch: bool = True,
        path: PathLike | None = None,
        progress: bool | None = None,
    ) -> Store:
        """Rotate documents into a new store.

        Args:
            docs: a matrix, a column of vectors, or an iterable of such batches.
            metric: "ip", "cosine" or "l2".
            adapter: by default the closed form, fitted on a sample of a matrix or on the first
                batches of a stream.
            ids: a distinct string, UUID or non-negative integer for each row, or else its number.
            width: keep only so many of the rotated coordinates.
            sketch: False saves a byte a coordinate, and makes `Exact` slower.
            path: stream into this folder in bounded memory, in place of a store that is there.
            progress: show a bar. By default, for a long build on a terminal.
        """

        def start() -> Build:
            return Build.of(docs, metric, adapter, ids, width, sketch, progress)

        if path is None:
            return cls(State(start().in_memory(), only_built=True))
        with Commit(as_folder(path)) as commit:
            commit.publish(start().into(commit, Descent.after(None, new_token())))
            return cls.open(path)

    def __repr__(self) -> str:
        place = f", path={str(self.path)!r}" if self.path else ""
        return f"Store({len(self)} x {self.width}, metric={self.metric!r}{place})"

    @property
    def plans(self) -> MutableMapping[str, Plan]:
        """Plans by name, saved with the store. One that was fitted on another is refused."""
        return NamedPlans(lambda: self.backend, self.edit)

    def rows(self, ids: Ids, *, missing: Missing = "raise") -> Rows:
        """Where documents stand in `store.ids` and `store.vectors()`; -1 for padding."""
        view = self.backend
        rows = _rows_of(view, ids, missing)
        if view.catalog.removed is not None:
            rows = np.where(rows < 0, -1, np.searchsorted(view.catalog.live_rows, rows))
        return rows[0] if is_one_id(ids) else rows

    def vectors(self, ids: Ids | None = None, *, dtype: DTypeLike = np.float16) -> Array:
        """A copy of the stored rows, in the adapter's coordinates: all, or those of `ids`.

        Padding among `ids` gives a row of zeros. The leading coordinates are stored with more bits
        than fp16 has, so pass `dtype=numpy.float32` for exactly the values that are scored.
        """
        view = self.backend
        encoding = view.encoding
        if np.dtype(dtype).kind != "f":
            raise TypeError(f"dtype={dtype!r} is not a float type; pass float16 or float32")
        rows = view.catalog.live_rows if ids is None else _rows_of(view, ids, "raise")
        read = encoding.halves if np.dtype(dtype) == np.float16 else encoding.values
        vectors = np.zeros((rows.size, encoding.width), dtype)
        places, step = np.flatnonzero(rows >= 0), rows_at_once(encoding.width)
        for first in range(0, len(places), step):
            part = places[first : first + step]
            vectors[part] = read(view.stored(rows.ravel()[part], once=ids is None))
        vectors = vectors.reshape(*rows.shape, encoding.width)
        return vectors[0] if is_one_id(ids) else vectors

    def add(self, docs: Documents | Iterable[Vectors], ids: Ids | None = None) -> Array:
        """Append documents, replacing those whose id is present, and return their ids.

        A store without ids of its own gives them the next row numbers. On an error nothing is
        added. `docs` is one vector, a matrix or an iterable of batches.
        """
        source, listed = Source(docs, one_vector=True), None if ids is None else as_new_ids(ids)
        with self._lock:
            size = self._settled().view.catalog.size
            self.edit(lambda view: _with_documents(view, source, listed))
            catalog = self.backend.catalog
            return catalog.to_ids(np.arange(size, catalog.size))

    def remove(self, ids: Ids, *, missing: Missing = "raise") -> int:
        """Remove documents, and return how many. An unknown id raises, unless missing="skip"."""

        def without(view: Snapshot) -> Snapshot:
            catalog = view.catalog.without(rows_to_remove(ids, view.catalog, skips(missing)))
            return view if catalog is view.catalog else view.changed(catalog=catalog)

        with self._lock:
            before = self._settled().view.catalog.live
            self.edit(without)
            return before - len(self)

    def compact(self) -> None:
        """Give up the space of removed and replaced rows. Ids and results stay as they are.

        A saved store is compacted by its next `save`, so that its rows never have to fit in
        memory. That also moves a store of an earlier release to today's format.
        """
        with self._lock:
            state = self._settled()
            if state.view.catalog.removed is None and not state.upgrade_due:
                return
            if state.base is None:
                self._enter(replace(state, view=state.view.rewritten()))
            else:
                self._enter(replace(state, rewrite_due=True))

    def drift(
        self, queries: Queries | None = None, candidates: Ids | None = None, k: int = 10
    ) -> Drift:
        """Report whether the adapter still suits the rows, and the plans a sample of queries.

        Pass the shortlists that the service would see, since plans promise nothing on others.
        By default each query's true top 500 stand in for them.
        """
        if queries is None and candidates is not None:
            raise ValueError("candidates were given without queries; pass both, or neither")
        return measure_drift(self.backend, queries, candidates, k)

    def refit(
        self,
        queries: Vectors | None = None,
        *,
        adapter: Adapter | None = None,
        path: PathLike | None = None,
        progress: bool | None = None,
        overwrite: bool = False,
    ) -> Store:
        """Return a new store of the same documents and ids, under an adapter that suits them now.

        Fitted plans run as `Exact` until they are fitted again. The rows are rounded a second time.

        Args:
            queries: typical queries, as for `Adapter.fit`.
            adapter: use this one instead of fitting.
            path: stream into this folder. With `store.path`, the store itself is refitted in
                one commit, which other processes pick up with `refresh`.
            overwrite: as for `save`.
        """

        def write(commit: Commit, view: Snapshot, descent: Descent) -> Manifest:
            return Build.refitting(view, queries, adapter, progress).into(commit, descent)

        with self._lock:
            state = self._settled()
            if path is not None:
                folder = as_folder(path)
                self._commit(folder, overwrite, True, write)
                return self if self._is_home(folder) else self.open(folder)
        self.verify()
        view = Build.refitting(state.view, queries, adapter, progress).in_memory()
        # Borrowed changes are in the new store too, so it may not take the old one's place.
        replaced = [state.base.manifest.commit] if state.base and not state.borrowed else []
        only_built = state.only_built and state.base is None
        return type(self)(State(view, only_built=only_built, superseded=frozenset(replaced)))

    def to(
        self, device: str | int | torch.device, *, rows: Literal["device", "host"] = "device"
    ) -> Store | CudaStore:
        """A copy of the store on a CUDA device, or the store itself for "cpu".

        With rows="host" only the sketch is on the device, and the rows are in pinned memory.
        """
        if str(device) == "cpu":
            return self
        from ..gpu import CudaStore  # loads torch and Triton

        return CudaStore(self, device, rows)

    def info(self) -> dict[str, Any]:
        """What the store holds, and where, as plain values."""
        state = self._state
        view, base = state.view, state.base
        encoding, catalog = view.encoding, view.catalog
        size = sum(column.nbytes for column in (*view.columns.values(), *catalog.columns.values()))
        size += sum(table.lines.nbytes for table in catalog.tables)
        on_disk = {
            name: column.saved.nbytes for name, column in view.columns.items() if column.file
        }
        return {
            "path": str(self.path) if self.path else None,
            "format_version": base.manifest.version if base else VERSION,
            "upgrade_due": state.upgrade_due,
            "rows": catalog.live,
            "removed_rows": catalog.size - catalog.live,
            "dim": encoding.adapter.dim,
            "width": encoding.width,
            "metric": encoding.metric,
            "ids": catalog.kind,
            "sketch": encoding.sketch is not None,
            "private_band": bool(base and base.private),
            "adapter": encoding.adapter.fingerprint,
            "reflections": encoding.adapter.reflections,
            "plans": {name: type(plan).__name__ for name, plan in view.plans.items()},
            "rows_in": "disk" if on_disk else "memory",
            "on_disk": list(on_disk),
            "bytes": size,
            "bytes_in_memory": size - sum(on_disk.values()),
            "bytes_per_coordinate": size / (catalog.live * encoding.width) if catalog.live else 0.0,
        }


def _with_documents(view: Snapshot, source: Source, ids: Any) -> Snapshot:
    encoding, columns, catalog = view.encoding, view.columns, view.catalog.suited_to(ids)
    if ids is None and catalog.kind != "rows":
        raise ValueError(f"this store's ids are {catalog.kind}; pass ids=, one for each row")
    if not catalog.size:  # the first rows are the first sample that the sketch can be fitted on
        encoding = encoding.renewed()
        encoding = encoding.fitted(stored_sample(encoding, source.sample()))
        columns = filled(encoding, [], 0)
    columns = extended(columns, source.chunks(encoding), source.count)
    count = len(columns[BODY]) - catalog.size
    check_count(count, count if ids is None else len(ids))
    if not count:
        return view
    catalog = catalog.with_numbers(count) if ids is None else catalog.with_ids(ids)
    written = view.rows_written + count
    return view.changed(encoding=encoding, columns=columns, catalog=catalog, rows_written=written)


def _rows_of(view: Snapshot, ids: Ids, missing: Missing) -> Rows:
    skip = skips(missing)
    return view.catalog.to_rows(as_sequence(ids, "ids"), skip, "ids")
