"""Sends each shard its candidates, and merges the answers."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, MutableMapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from .._util.arrays import Array, Rows, as_vectors, is_tensor, to_tensor
from .._util.checks import Metric, check_result_size, checked_number, whole_number
from .._util.files import PathLike
from ..adapter import Adapter
from ..contract import Backend, Cost, Prepared, Result
from ..cpu import as_cost
from ..plans import Plan, Router
from ..store.building import Build
from ..store.saved import as_folder
from .cluster import Actors, connected_ray
from .layout import MAX_SHARDS, Layout
from .shard import open_part

_TIMEOUT = 600.0

Arguments = Callable[[int], tuple[Any, ...]]  # the rest of a shard's call, given its lists' depth


class ShardedStore(Backend):
    """A store whose rows are dealt out to Ray actors. Pass it to `rerank` or `search`.

    Make one with `build` or `open`. Its documents cannot be changed.
    """

    def __init__(self, layout: Layout, timeout: float | None, actors: Actors | None = None) -> None:
        self.path, self.shards = layout.folder, len(layout.shards)
        self._ids = open_part(*layout.id_part)
        self._first = open_part(*layout.parts[0])  # for its adapter and plans; no row is read
        self._space, self._has_sketch = self._first._space, self._first._has_sketch
        self._actors = actors or Actors(layout.parts, timeout)
        self._remove_folder: weakref.finalize[Any, Any] | None = None
        sizes = self._actors.call_all("size")
        expected = [len(range(shard, len(self), self.shards)) for shard in range(self.shards)]
        if sizes != expected:
            raise ValueError(
                f"the shards in {self.path} have {sizes} rows, where {expected} are expected; "
                "restore them from a copy, or build the sharded store again"
            )

    @classmethod
    def build(
        cls,
        docs: Any,
        shards: int,
        *,
        metric: Metric = "ip",
        adapter: Adapter | None = None,
        ids: Any = None,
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
        if path is None and sum(node["Alive"] for node in connected_ray().nodes()) > 1:
            raise ValueError("this cluster has several nodes; pass a path that they all can reach")
        folder = Path(tempfile.mkdtemp(prefix="adawidth-")) if path is None else as_folder(path)
        with ExitStack() as on_failure:
            if path is None:
                on_failure.callback(_remove_own, folder, os.getpid())
            layout = Layout.new(folder.resolve(), shards)
            build = Build.of(docs, metric, adapter, ids, width, sketch, progress)
            actors = Actors(layout.parts, timeout)
            on_failure.callback(actors.close)
            layout.write(actors, build)
            store = cls(layout, timeout, actors)
            on_failure.pop_all()
        if path is None:
            store._remove_folder = weakref.finalize(store, _remove_own, folder, os.getpid())
        return store

    @classmethod
    def open(cls, path: PathLike, *, timeout: float | None = _TIMEOUT) -> ShardedStore:
        """Start an actor for each shard that `build` saved in `path`."""
        _check_timeout(timeout)
        return cls(Layout.read(as_folder(path).resolve()), timeout)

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

    def __len__(self) -> int:
        return len(self._ids)

    def __contains__(self, doc: Any) -> bool:
        return doc in self._ids

    def __repr__(self) -> str:
        return f"ShardedStore({len(self)} x {self.width}, shards={self.shards}, path='{self.path}')"

    @property
    def adapter(self) -> Adapter:
        return self._first.adapter

    @property
    def dim(self) -> int:
        return self._first.dim

    @property
    def ids(self) -> Array:
        return self._ids.ids

    @property
    def id_kind(self) -> str:
        return self._ids.id_kind

    @property
    def actors(self) -> list[Any]:
        """The Ray actors that hold the shards now."""
        return list(self._actors.handles)

    @property
    def plans(self) -> MutableMapping[str, Plan]:
        """Plans by name, which `save` keeps."""
        return self._first.plans

    def save(self) -> None:
        """Commit `plans`. The documents were saved by `build`."""
        self._first.save()

    def verify(self) -> None:
        """Check every part's checksums, in parallel."""
        self._ids.verify()
        self._actors.call_all("verify")

    def prepare(self, queries: Any, *, threads: int | None = None) -> Prepared:
        """Rotate queries once, for several calls."""
        return self._first.prepare(queries, threads=threads)

    def _rotated(self, queries: Any, threads: int) -> tuple[Array, bool]:
        """The rotated queries, and whether they came as a tensor."""
        if not isinstance(queries, Prepared):
            queries = self.prepare(queries, threads=threads or None)
        values = queries.values_for(self._space)
        return as_vectors(values, "queries"), is_tensor(values)

    def _scatter(
        self, method: str, queries: Array, candidates: Any, skip: bool, arguments: Arguments
    ) -> tuple[Rows, dict[int, Any]]:
        """The candidates' rows as a matrix, and the answer of each shard that has any of them."""
        view = self._ids._view
        rows = view.shortlists(candidates, queries, skip)
        # Scoring no coordinates checks the shapes and the rows just as one store would.
        blanks = np.zeros((*queries.shape[:-1], 1), np.float32)
        found = _core.score(view.documents, blanks, True, rows, 0, 0, skip, 1) == 0
        rows = np.atleast_2d(np.where(found, rows, -1))
        local, owners = np.divmod(rows.astype(np.int32), np.int32(self.shards))
        owners[rows < 0] = -1
        calls = {}
        for shard in range(self.shards):
            places = np.flatnonzero(owners == shard)
            if len(places):
                counts = np.bincount(places // rows.shape[1], minlength=len(rows))
                packed = np.full((len(rows), counts.max()), -1, np.int32)
                packed[np.arange(packed.shape[1]) < counts[:, None]] = local.ravel()[places]
                calls[shard] = method, np.atleast_2d(queries), packed, *arguments(packed.shape[1])
        return rows, self._actors.call("answer", calls)

    def _merged(self, answers: dict[int, Result], queries: Array, k: int, torch: bool) -> Result:
        """The best k of the shards' best, with equal scores in row order."""
        count = len(np.atleast_2d(queries))
        scores, rows = [np.full((count, k), -np.inf, np.float32)], [np.full((count, k), -1)]
        for shard, answer in answers.items():
            scores.append(answer.scores)
            rows.append(np.where(answer.ids < 0, -1, answer.ids * self.shards + shard))
        all_scores, all_rows = np.hstack(scores), np.hstack(rows)
        best = np.lexsort((all_rows, -all_scores))[:, :k]
        shape = (*queries.shape[:-1], k)
        top: list[Array] = [
            np.take_along_axis(part, best, 1).reshape(shape) for part in (all_scores, all_rows)
        ]
        return self._ids._view.result(top[0], top[1], torch)

    def _rerank(
        self, queries: Any, candidates: Any, k: int, plan: Plan, skip: bool, threads: int
    ) -> Result:
        _check_shardable(plan)
        vectors, torch = self._rotated(queries, threads)
        check_result_size(len(np.atleast_2d(vectors)), k)
        _, answers = self._scatter(
            "_rerank",
            vectors,
            candidates,
            skip,
            lambda depth: (min(k, depth), plan, False, threads),
        )
        return self._merged(answers, vectors, k, torch)

    def _search(self, queries: Any, k: int, plan: Plan, allow: Any, threads: int) -> Result:
        vectors, torch = self._rotated(queries, threads)
        check_result_size(len(np.atleast_2d(vectors)), k)
        rows = None if allow is None else self._ids._view.allowed_rows(allow)
        deepest, calls = min(k, len(self) // self.shards + 1), {}
        for shard in range(self.shards):
            local = None if rows is None else rows[rows % self.shards == shard] // self.shards
            calls[shard] = "_search", np.atleast_2d(vectors), deepest, plan, local, threads
        return self._merged(self._actors.call("answer", calls), vectors, k, torch)

    def _explain(
        self, queries: Any, candidates: Any, k: int, plan: Plan, skip: bool, threads: int
    ) -> Cost:
        _check_shardable(plan)
        vectors, torch = self._rotated(queries, threads)
        rows, answers = self._scatter(
            "_explain", vectors, candidates, skip, lambda _: (k, plan, False, threads)
        )
        rows = np.sort(rows, axis=1)
        distinct = (rows >= 0) & (np.diff(rows, axis=1, prepend=-1) != 0)
        coordinates, bytes_read = np.zeros(len(rows)), np.zeros(len(rows), np.int64)
        for shard, cost in answers.items():
            coordinates += cost.mean_width * (distinct & (rows % self.shards == shard)).sum(1)
            bytes_read += cost.bytes_read
        costs = coordinates / np.maximum(distinct.sum(1), 1), bytes_read
        return as_cost(costs, vectors, torch)

    def _score(
        self, queries: Any, candidates: Any, start: int, stop: int, skip: bool, threads: int
    ) -> Any:
        vectors, torch = self._rotated(queries, threads)
        rows, answers = self._scatter(
            "_score", vectors, candidates, skip, lambda _: (start, stop, False, threads)
        )
        sums = np.full(rows.shape, -np.inf, np.float32)
        for shard, packed in answers.items():
            own = (rows >= 0) & (rows % self.shards == shard)
            sums[own] = packed[np.arange(packed.shape[1]) < own.sum(1)[:, None]]
        sums = sums[0] if vectors.ndim == 1 else sums
        return to_tensor(sums) if torch else sums


def _check_shardable(plan: Plan) -> None:
    if isinstance(plan, Router):
        raise ValueError(
            "a Router cannot be sharded, since it decides from the whole shortlist's ranking; "
            "pass Exact(), Prefix(width) or a Cascade"
        )


def _check_timeout(timeout: float | None) -> None:
    if timeout is not None:
        checked_number("timeout", timeout, 0.001, 1e9, " seconds, or None")


def _remove_own(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child
        shutil.rmtree(folder, ignore_errors=True)
