"""The sharded store that users hold."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, MutableMapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._util.arrays import Ids, Vectors
from .._util.checks import Metric, checked_number, whole_number
from .._util.files import PathLike
from .._util.matrices import Documents
from ..adapter import Adapter
from ..contract import BaseStore, Plan
from ..storage.building import Build
from ..storage.named_plans import NamedPlans
from ..storage.placement import Placement, RowsPlace
from ..storage.reading import open_ids
from ..storage.saved import as_folder
from ..storage.snapshot import Snapshot
from ..store import Store
from .backend import ShardedBackend
from .cluster import Actors, node_count
from .layout import MAX_SHARDS, ShardFolder

_TIMEOUT = 600.0


class ShardedStore(BaseStore):
    """A store whose rows are dealt out to Ray actors. Pass it to `rerank` or `search`.

    Make one with `build` or `open`. Its documents cannot be changed.
    """

    def __init__(self, folder: ShardFolder, actors: Actors) -> None:
        self.path, self.shards, self._folder, self._actors = (
            folder.path,
            actors.count,
            folder,
            actors,
        )
        self._remove_folder: weakref.finalize[Any, Any] | None = None
        manifest, catalog = open_ids(folder.ids.folder)
        folder.ids.check(manifest)
        # For its adapter, sketch and plans; no row is read.
        self._first = Store.of(folder.shards[0].open(Placement("memory", converts=False)))
        sizes, sketches, on_disk = zip(*actors.call_all("describe"), strict=True)
        expected = [len(range(shard, catalog.size, self.shards)) for shard in range(self.shards)]
        if list(sizes) != expected:
            raise ValueError(
                f"the shards in {self.path} have {list(sizes)} rows, and not {expected}; "
                "restore them from a copy, or build the sharded store again"
            )
        first = self._first.backend
        traits = replace(
            first.traits,
            rows=catalog.size,
            rows_written=catalog.size,
            ranks_newest_apart=False,
            sketch=first.traits.sketch if len(set(sketches)) == 1 else None,  # as in mid-upgrade
            rows_on_disk=any(on_disk),
        )
        self.backend = ShardedBackend(actors, catalog, traits, first)

    @classmethod
    def build(
        cls,
        docs: Documents | Iterable[Vectors],
        shards: int,
        *,
        metric: Metric = "ip",
        adapter: Adapter | None = None,
        ids: Ids | None = None,
        width: int | None = None,
        sketch: bool = True,
        path: PathLike | None = None,
        progress: bool | None = None,
        timeout: float | None = _TIMEOUT,
    ) -> ShardedStore:
        """Build the shards in parallel, under one adapter. The rest is as for `Store.build`.

        Args:
            path: a new folder that every node can reach. By default a temporary one, which
                `close` deletes.
            timeout: how many seconds to wait for a shard's answer; None for ever.
        """
        shards = whole_number("shards", shards, 1, MAX_SHARDS)
        _check_timeout(timeout)
        if path is None and node_count() > 1:
            raise ValueError("this cluster has several nodes; pass a path that they all can reach")
        folder = Path(tempfile.mkdtemp(prefix="adawidth-")) if path is None else as_folder(path)
        with ExitStack() as on_failure:
            if path is None:
                on_failure.callback(_remove_own, folder, os.getpid())
            layout = ShardFolder.new(folder.resolve(), shards)
            build = Build.of(docs, metric, adapter, ids, width, sketch, progress)
            actors = Actors(layout.shards, "auto", timeout)
            on_failure.callback(actors.close)
            layout.write(actors, build)
            store = cls(layout, actors)
            on_failure.pop_all()
        if path is None:
            store._remove_folder = weakref.finalize(store, _remove_own, folder, os.getpid())
        return store

    @classmethod
    def open(
        cls, path: PathLike, *, rows: RowsPlace = "auto", timeout: float | None = _TIMEOUT
    ) -> ShardedStore:
        """Start an actor for each shard saved in `path`. `rows` is as for `Store.open`."""
        _check_timeout(timeout)
        folder = ShardFolder.read(as_folder(path).resolve())
        return cls(folder, Actors(folder.shards, Placement.checked(rows, False).rows, timeout))

    def close(self) -> None:
        """End the actors. Ray itself keeps running."""
        self._actors.close()
        if self._remove_folder is not None:
            self._remove_folder()

    def __enter__(self) -> ShardedStore:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a ShardedStore cannot be pickled; call ShardedStore.open in the worker")

    def __repr__(self) -> str:
        return f"ShardedStore({len(self)} x {self.width}, shards={self.shards}, path='{self.path}')"

    @property
    def actors(self) -> list[Any]:
        """The Ray actors that hold the shards now."""
        return list(self._actors.handles)

    @property
    def plans(self) -> MutableMapping[str, Plan]:
        """Plans by name, which `save` keeps."""
        return NamedPlans(lambda: self._first.backend, self._edit_plans)

    def _edit_plans(self, change: Callable[[Snapshot], Snapshot]) -> None:
        self._first.edit(change)
        self.backend.plans = self._first.backend.plans

    def save(self) -> None:
        """Commit `plans`. The documents were saved by `build`."""
        self._first.save()
        self.backend.plans = self._first.backend.plans  # with those of other writers

    def verify(self) -> None:
        """Check every part's checksums, in parallel."""
        open_ids(self._folder.ids.folder, verify=True)
        self._actors.call_all("verify")


def _check_timeout(timeout: float | None) -> None:
    if timeout is not None:
        checked_number("timeout", timeout, 0.001, 1e9, " seconds, or None")


def _remove_own(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child
        shutil.rmtree(folder, ignore_errors=True)
