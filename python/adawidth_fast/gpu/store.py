"""A copy of a store on a CUDA device."""

from __future__ import annotations

import copy
import threading
from dataclasses import replace
from typing import Literal, NamedTuple, NoReturn, get_args

import torch

from .._util.arrays import Rows
from .._util.checks import one_of
from ..contract import BaseStore
from ..sketch.bands import band_ends
from ..storage.saved import SavedStore
from ..storage.snapshot import Snapshot, prefix_stops
from ..storage.state import State
from .backend import CudaBackend
from .changes import rows_gone
from .ids import IdIndex
from .launch import Device, usable_device
from .rotation import Rotation
from .upload import Upload, copied

RowsPlace = Literal["device", "host"]


class CudaSnapshot(CudaBackend):
    """A snapshot on a device. It shares what it can with an `earlier` one, which stays as it is."""

    def __init__(self, upload: Upload, earlier: CudaSnapshot | None = None) -> None:
        self.upload = upload
        view, device, width = upload.view, upload.corpus.device, upload.corpus.width
        self.adapter, self.plans, self.retired_plans = view.adapter, view.plans, view.retired_plans
        if earlier and earlier.traits.space == view.traits.space:
            self.rotation = earlier.rotation
        elif view.adapter.reflections:
            self.rotation = Rotation(view.adapter, width, device)
        if view.own_ids is not None and not view.catalog.holds_text:
            self.id_index = IdIndex(view.catalog, device, earlier.id_index if earlier else None)
        self._show(view)

    def _show(self, view: Snapshot) -> None:
        corpus, catalog = self.upload.corpus, view.catalog
        self._view, self.catalog, self.replays, self.was_captured = view, catalog, {}, False
        self.names = catalog if catalog.holds_text else None
        removed = None if catalog.removed is None else copied(catalog.removed, corpus.device)
        self.corpus = corpus._replace(removed=removed)
        stops = tuple(band_ends(corpus.width)) if corpus.bands else prefix_stops(corpus.width)
        self.traits = replace(
            view.traits,
            sketch=None,
            prefix_stops=stops,
            rows_on_disk=False,
            ranks_newest_apart=False,
        )
        # Calls may come on any stream, and unchecked ones may still be reading an earlier snapshot.
        if corpus.device.type == "cuda":
            torch.cuda.synchronize(corpus.device)

    @property
    def host(self) -> Snapshot:
        return self._view

    def without(self, rows: Rows) -> CudaSnapshot:
        if not len(rows):
            return self
        other = copy.copy(self)
        other._show(self._view.changed(catalog=self.catalog.without(rows)))
        return other


class _Serving(NamedTuple):
    backend: CudaSnapshot
    seen: Snapshot  # the source's, which has every id that the back end has


class CudaStore(BaseStore):
    """A copy of a store on a GPU. Make one with `Store.to`.

    It stops serving a document as soon as that store has removed it. Other changes take `refresh`.
    Each call reads one snapshot, whatever other threads do meanwhile.
    """

    def __init__(self, source: SavedStore, device: Device, rows: RowsPlace = "device") -> None:
        one_of("rows", rows, get_args(RowsPlace))
        self._source, view = source, source.backend
        upload = Upload.of(view, usable_device(device), rows == "host")
        self._serving = _Serving(CudaSnapshot(upload), view)
        self._captured: set[CudaSnapshot] = set()  # CUDA graphs hold their addresses
        self._uploading, self._swapping = threading.Lock(), threading.Lock()

    @property
    def backend(self) -> CudaSnapshot:  # type: ignore[override]
        backend, seen = self._serving
        if seen is self._source.backend:
            return backend
        with self._swapping:
            (backend, seen), view = self._serving, self._source.backend
            backend = backend.without(rows_gone(backend.catalog, seen.catalog, view.catalog))
            self._serve(backend, view)
            return backend

    def _serve(self, backend: CudaSnapshot, seen: Snapshot) -> None:
        if self._serving.backend.was_captured:
            self._captured.add(self._serving.backend)
        self._serving = _Serving(backend, seen)

    def refresh(self) -> bool:
        """Refresh the store that this copies, and take on its changes. True if it had any.

        Only new rows are uploaded, unless it has been compacted or refitted, or has doubled.
        """
        with self._uploading:
            self._source.refresh()
            view, earlier = self._source.backend, self._serving.backend
            if view is earlier.host:
                return False
            backend = CudaSnapshot(earlier.upload.updated(view), earlier)
            with self._swapping:
                self._serve(backend, view)
            return True

    @property
    def device(self) -> torch.device:
        return self._serving.backend.corpus.device

    def __repr__(self) -> str:
        place = f"device='{self.device}'" + ", rows='host'" * self.backend.corpus.rows_on_host
        return f"CudaStore({len(self)} x {self.width}, metric={self.metric!r}, {place})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a CudaStore cannot be pickled; send the Store, and call .to(device) there")

    def to(self, device: Device, *, rows: RowsPlace | None = None) -> BaseStore:
        """For "cpu", a new `Store` of these documents; else the source's copy on that device."""
        if str(device) == "cpu":
            return type(self._source)(State(self.backend.host))
        here: RowsPlace = "host" if self.backend.corpus.rows_on_host else "device"
        if usable_device(device) == self.device and rows in (None, here):
            return self
        return CudaStore(self._source, device, rows or here)
