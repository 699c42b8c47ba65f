"""A copy of a store on a CUDA device."""

from __future__ import annotations

from dataclasses import replace
from typing import NoReturn

import torch

from ..contract import BaseStore
from ..sketch.bands import band_ends
from ..storage.saved import SavedStore
from ..storage.snapshot import Snapshot, prefix_stops
from ..storage.state import State
from .backend import CudaBackend
from .ids import IdTable
from .launch import Device, usable_device
from .rotation import Rotation
from .upload import upload


class CudaSnapshot(CudaBackend):
    def __init__(self, view: Snapshot, device: torch.device) -> None:
        self._view, self.catalog, self.adapter = view, view.catalog, view.adapter
        self.plans, self.retired_plans = view.plans, view.retired_plans
        self.corpus = corpus = upload(view, device)
        stops = tuple(band_ends(corpus.width)) if corpus.bands else prefix_stops(corpus.width)
        self.traits = replace(view.traits, sketch=None, prefix_stops=stops, rows_on_disk=False)
        if view.adapter.reflections:
            self.rotation = Rotation(view.adapter, corpus.width, device)
        if view.catalog.holds_text:
            self.names = view.catalog
        elif view.own_ids is not None:
            self.id_table = IdTable(view.catalog, device)
        self.replays = {}
        if device.type == "cuda":
            torch.cuda.current_stream(device).synchronize()  # calls may come on any stream

    @property
    def host(self) -> Snapshot:
        return self._view


class CudaStore(BaseStore):
    """A store as it was when `Store.to` copied it. Later changes to that do not reach it."""

    backend: CudaSnapshot

    def __init__(self, source: SavedStore, device: Device) -> None:
        self._source = source
        self.backend = CudaSnapshot(source.backend, usable_device(device))

    @property
    def device(self) -> torch.device:
        return self.backend.corpus.device

    def __repr__(self) -> str:
        shape = f"{len(self)} x {self.width}"
        return f"CudaStore({shape}, metric={self.metric!r}, device='{self.device}')"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a CudaStore cannot be pickled; send the Store, and call .to(device) there")

    def to(self, device: Device) -> BaseStore:
        """The same documents on another device, or as a new `Store` for "cpu"."""
        if str(device) != "cpu" and usable_device(device) == self.device:
            return self
        store = type(self._source)(State(self.backend.host))
        return store if str(device) == "cpu" else CudaStore(store, device)
