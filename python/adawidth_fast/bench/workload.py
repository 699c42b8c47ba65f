"""Embeddings, tiled so that scores are real while reads miss the caches, and their shortlists."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np

from .. import _core
from .._util.arrays import Array, Floats, Rows
from .._util.files import PathLike
from ..adapter import Adapter
from ..api import rerank, search
from ..cpu import CpuMatrix
from ..formats import read_npz
from ..plans import Cascade, Exact, Plan, Prefix, Router
from ..store import Store

Ranker = Callable[[Floats, Rows], Rows]  # queries, candidates -> ids

MIN_QUERIES = 200  # half calibrate the plans, and a Cascade at 0.99 needs 99
FP16_SLACK = 5e-4  # relative to the norms: this close to the k-th true score counts as right


def default_rows(dim: int) -> int:
    """Far past any cache, and about 3 GB with every peer's copy."""
    return 2**27 // dim


def synthetic(
    docs: int, queries: int, dim: int, decay: float = 0.9, seed: int = 0
) -> tuple[Floats, Floats]:
    """Unit documents and queries whose spectrum decays along hidden directions; 0 makes it flat.

    Query i is a noisy copy of document i % docs.
    """
    rng = np.random.default_rng(seed)
    spectrum = (1 + np.arange(dim) / 8) ** -decay
    basis = np.linalg.qr(rng.standard_normal((dim, dim)))[0]
    rows = rng.standard_normal((docs, dim))
    asked = rows[np.arange(queries) % docs] + 1.5 * rng.standard_normal((queries, dim))
    mixed = (np.concatenate([rows, asked]) * spectrum) @ basis
    units = (mixed / np.linalg.norm(mixed, axis=1, keepdims=True)).astype(np.float32)
    return units[:docs], units[docs:]


class Workload:
    """`docs` repeated to about `rows` rows. Each query's shortlist is its true top `depth`."""

    def __init__(
        self, docs: Array, queries: Array, sample: Array, rows: int, depth: int = 500, k: int = 10
    ) -> None:
        self.docs, self.queries, self.sample = (
            np.ascontiguousarray(part, np.float32) for part in (docs, queries, sample)
        )
        self.tiles = max(1, rows // len(docs))
        self.depth = min(depth, len(docs))
        self.k = min(k, self.depth)
        self._random = np.random.default_rng(0)

    @classmethod
    def of(cls, docs: Array, queries: Array, rows: int, depth: int = 500, k: int = 10) -> Workload:
        """Time up to 1,000 of the queries, and fit the plans on up to 2,000 others."""
        if len(queries) < MIN_QUERIES:
            raise ValueError(f"there are {len(queries)} queries; pass at least {MIN_QUERIES}")
        order = np.random.default_rng(0).permutation(len(queries))
        timed = min(1000, len(queries) // 2)
        return cls(docs, queries[order[:timed]], queries[order[timed:][:2000]], rows, depth, k)

    @classmethod
    def load(
        cls, path: PathLike | None, rows: int | None, depth: int = 500, k: int = 10
    ) -> Workload:
        """From a data set's .npz file, or without one, from synthetic 768-d vectors."""
        if path is None:
            rows = rows or default_rows(768)
            return cls.of(*synthetic(min(rows, 20_000), 3000, 768, decay=0.75), rows, depth, k)
        data = read_npz(path)
        rows = rows or default_rows(data.docs.shape[1])
        if data.train and data.test:
            return cls(
                data.docs, data.test.queries[:1000], data.train.queries[:2000], rows, depth, k
            )
        if split := data.train or data.test:
            return cls.of(data.docs, split.queries, rows, depth, k)
        raise ValueError(f"{path} has no test_queries; add them, or pass queries in a .npy file")

    @property
    def rows(self) -> int:
        return self.tiles * len(self.docs)

    def tiled(self, rows: Array) -> Array:
        return np.tile(rows, (self.tiles, 1))

    @cached_property
    def halves(self) -> Array:
        return self.tiled(self.docs.astype(np.float16))

    @cached_property
    def floats(self) -> Floats:
        return self.tiled(self.docs)

    @cached_property
    def store(self) -> Store:
        return Store.build((self.docs for _ in range(self.tiles)), adapter=Adapter.fit(self.docs))

    @cached_property
    def shortlists(self) -> Rows:
        return self.mine(self.queries)

    def mine(self, queries: Array) -> Rows:
        found: Rows = search(queries, self.docs, self.depth).ids
        return found

    def candidates(self, shuffled: bool = True) -> Rows:
        """The shortlists, scattered over the tiles afresh. Unshuffled, they are best first."""
        offsets = self._random.integers(0, self.tiles, self.shortlists.shape) * len(self.docs)
        scattered = self.shortlists + offsets
        return self._random.permuted(scattered, axis=1) if shuffled else scattered

    @cached_property
    def plans(self) -> dict[str, Plan]:
        """The headline plans, less those that the vectors or the installed packages rule out."""
        fitting, width = (self.store, self.sample, self.mine(self.sample)), self.store.width
        plans: dict[str, Plan] = {"Exact": Exact(), "Cascade, 0.99": Cascade.fit(*fitting, self.k)}
        if width >= 128:
            with suppress(ModuleNotFoundError):
                plans["Router, 96"] = Router.fit(*fitting, mean_width=96)
        if width > 64:
            plans["Prefix(64)"] = Prefix(64)
        return plans

    def ranker(self, docs: Store | Array, plan: Plan | None = None, threads: int = 1) -> Ranker:
        return lambda q, c: rerank(q, docs, c, self.k, plan=plan, threads=threads).ids

    def reads(self, docs: Store | Array, plan: Plan, candidates: Rows) -> _core.Reads:
        """The cache lines that reranking reads, in order. Touching them again is its floor."""
        backend = docs.backend if isinstance(docs, Store) else CpuMatrix(docs, "ip")
        queries, program = (
            self.queries[: len(candidates)],
            plan.program(backend.traits, self.k, False),
        )
        return _core.Reads(backend.documents, queries, program.native, candidates, self.k)

    def recall(self, ids: Rows, candidates: Rows) -> float:
        """The share of results that are in the top k of a float64 pass over the given vectors."""
        right, count = 0, len(self.docs)
        for found, query, shortlist in zip(ids, self.queries, candidates, strict=True):
            rows = self.docs[shortlist % count].astype(np.float64)
            scores = rows @ query.astype(np.float64)
            slack = FP16_SLACK * np.linalg.norm(query) * np.linalg.norm(rows[0])
            right += np.isin(shortlist[scores >= np.sort(scores)[-self.k] - slack], found).sum()
        return float(right / ids.size)
