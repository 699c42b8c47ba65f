"""Sends each shard its candidates, and merges the answers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._util.arrays import Array, Floats, Rows
from ..contract import HostBackend, HostQueries, Program, Scope, Traits
from ..ids import Catalog
from ..storage.snapshot import Snapshot
from .cluster import Actors

Arguments = tuple[Any, ...]


class ShardedBackend(HostBackend):
    """Row r is row r // n of shard r % n."""

    def __init__(self, actors: Actors, catalog: Catalog, traits: Traits, first: Snapshot) -> None:
        self._actors, self._shards = actors, actors.count
        self.catalog, self.traits = catalog, traits
        self.own_ids = None if catalog.ids_are_rows else catalog
        self.adapter, self.plans = first.adapter, first.plans

    def rerank_rows(
        self, queries: HostQueries, program: Program, rows: Rows, k: int, skip: bool
    ) -> tuple[Floats, Rows]:
        asked, known = self._checked(queries, rows, skip)
        answers: list[tuple[int, tuple[Floats, Rows]]] = []
        for chosen, lists in _by_program(program, known):
            settings = min(k, lists.shape[1]), False
            answers += self._scatter("rerank_rows", asked, (chosen,), lists, settings).items()
        return self._best(answers, queries, k)

    def explain_rows(
        self, queries: HostQueries, program: Program, rows: Rows, k: int, skip: bool
    ) -> tuple[Array, Array, Array, Array]:
        asked, known = self._checked(queries, rows, skip)
        coordinates, gave_way = np.zeros(len(known)), np.zeros(len(known), bool)
        bytes_read, pages = np.zeros((2, len(known)), np.int64)
        for chosen, lists in _by_program(program, known):
            gave_way |= (lists >= 0).any(1) & (chosen is not program)
            answers = self._scatter("explain_rows", asked, (chosen,), lists, (k, False))
            for shard, (width, size, shard_pages, _) in answers.items():
                coordinates += width * _distinct_counts(self._own_rows(lists, shard))
                bytes_read += size
                pages += shard_pages
        return coordinates / np.maximum(_distinct_counts(known), 1), bytes_read, pages, gave_way

    def score_rows(
        self, queries: HostQueries, rows: Rows, start: int, stop: int, skip: bool
    ) -> Floats:
        asked, known = self._checked(queries, rows, skip)
        answers = self._scatter("score_rows", asked, (), known, (start, stop, False))
        sums = np.full(known.shape, -np.inf, np.float32)
        return self._gathered(answers, known, sums).reshape(rows.shape)

    def estimate_rows(self, queries: HostQueries, program: Program, rows: Rows) -> Floats:
        answers = self._scatter("estimate_rows", queries, (program,), rows, ())
        estimates = np.zeros((2, len(program.stages) - 1, *rows.shape), np.float32)
        estimates[0] = -np.inf
        return self._gathered(answers, rows, estimates)

    def search_rows(
        self, queries: HostQueries, program: Program, k: int, scope: Scope, by_sums: bool = False
    ) -> tuple[Floats, Rows]:
        deepest = min(k, self.catalog.size // self._shards + 1)
        answers = self._ask_all(
            "search_rows", queries, scope, lambda own: (program, deepest, own, by_sums)
        )
        return self._best(list(answers.items()), queries, k)

    def range_rows(
        self, queries: HostQueries, floor: float, limit: int, scope: Scope
    ) -> tuple[Rows, Floats, Rows] | None:
        answers = self._ask_all("range_rows", queries, scope, lambda own: (floor, limit, own))
        if None in answers.values() or sum(len(found[1]) for found in answers.values()) > limit:
            return None
        offsets, scores, rows = zip(*answers.values(), strict=True)
        owners = np.concatenate(
            [np.repeat(np.arange(len(ends) - 1), np.diff(ends)) for ends in offsets]
        )
        all_scores = np.concatenate(scores)
        all_rows = np.concatenate(list(map(self._whole_rows, rows, answers)))
        order = np.lexsort((all_rows, -all_scores, owners))
        return np.sum(offsets, axis=0), all_scores[order], all_rows[order]

    def _rotated(self, queries: HostQueries) -> HostQueries:
        """As a matrix, rotated once for all the shards."""
        self.check_queries(queries)
        vectors = queries.vectors
        vectors = vectors if queries.prepared else self.prepare(vectors, queries.threads).values
        return HostQueries(np.atleast_2d(vectors), True, queries.threads)

    def _checked(self, queries: HostQueries, rows: Rows, skip: bool) -> tuple[HostQueries, Rows]:
        self.check_shortlists(queries, rows, skip)
        return self._rotated(queries), np.atleast_2d(np.where(self.catalog.is_live(rows), rows, -1))

    def _own_rows(self, rows: Rows, shard: int) -> Rows:
        """A shard's numbers for the rows that it holds, and -1 for the others."""
        return np.where((rows >= 0) & (rows % self._shards == shard), rows // self._shards, -1)

    def _whole_rows(self, own: Rows, shard: int) -> Rows:
        return np.where(own < 0, -1, own * self._shards + shard)

    def _scatter(
        self, method: str, queries: HostQueries, before: Arguments, rows: Rows, after: Arguments
    ) -> dict[int, Any]:
        """The answer of each shard that has any of the rows, to a call with its own lists."""
        local, owners = np.divmod(rows.astype(np.int32), np.int32(self._shards))
        owners[rows < 0] = -1
        calls = {}
        for shard in range(self._shards):
            places = np.flatnonzero(owners == shard)
            if len(places):
                counts = np.bincount(places // rows.shape[1], minlength=len(rows))
                packed = np.full((len(rows), counts.max()), -1)
                packed[np.arange(packed.shape[1]) < counts[:, None]] = local.ravel()[places]
                calls[shard] = method, queries, *before, packed, *after
        return self._actors.call("answer", calls)

    def _gathered(self, answers: dict[int, Floats], rows: Rows, out: Floats) -> Floats:
        """Puts each shard's values, from `_scatter`, in their rows' places along the last axes."""
        for shard, packed in answers.items():
            own = self._own_rows(rows, shard) >= 0
            out[..., own] = packed[..., np.arange(packed.shape[-1]) < own.sum(1)[:, None]]
        return out

    def _ask_all(
        self,
        method: str,
        queries: HostQueries,
        scope: Scope,
        arguments: Callable[[Scope], Arguments],
    ) -> dict[int, Any]:
        asked, calls = self._rotated(queries), {}
        for shard in range(self._shards):
            allowed, excluded = (
                None if rows is None else self._own_rows(rows, shard) for rows in scope
            )
            own = Scope(None if allowed is None else allowed[allowed >= 0], excluded)
            calls[shard] = method, asked, *arguments(own)
        return self._actors.call("answer", calls)

    def _best(
        self, answers: list[tuple[int, tuple[Floats, Rows]]], queries: HostQueries, k: int
    ) -> tuple[Floats, Rows]:
        """The best k of the shards' best, with equal scores in row order."""
        count = len(np.atleast_2d(queries.vectors))
        scores = np.hstack(
            [np.full((count, k), -np.inf, np.float32), *(found[0] for _, found in answers)]
        )
        rows = np.hstack(
            [
                np.full((count, k), -1),
                *(self._whole_rows(found[1], shard) for shard, found in answers),
            ]
        )
        best, shape = np.lexsort((rows, -scores))[:, :k], (*queries.vectors.shape[:-1], k)
        return np.take_along_axis(scores, best, 1).reshape(shape), np.take_along_axis(
            rows, best, 1
        ).reshape(shape)


def _by_program(program: Program, rows: Rows) -> list[tuple[Program, Rows]]:
    """Each program that some queries run, with the other queries' lists emptied."""
    if program.trees is not None:
        raise ValueError(
            "a Router cannot be sharded, since it decides from the whole shortlist's ranking; "
            "pass Exact(), Prefix(width) or a Cascade"
        )
    if program.otherwise is None:
        return [(program, rows)]
    depths = (rows >= 0).sum(1, keepdims=True)
    vouched = (depths >= program.depths[0]) & (depths <= program.depths[1])
    return [
        (program, np.where(vouched, rows, -1)),
        (program.otherwise, np.where(vouched, -1, rows)),
    ]


def _distinct_counts(rows: Rows) -> Rows:
    counts: Rows = (np.diff(np.sort(rows, axis=1), axis=1, prepend=-1) > 0).sum(1)
    return counts
