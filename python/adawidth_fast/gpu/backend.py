"""What a CUDA matrix and a CUDA store share: arguments in, one synchronisation, results out."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from .._util.arrays import Ids, Vectors
from .._util.checks import check_result_size
from ..contract import (
    Backend,
    Cost,
    HostBackend,
    HostQueries,
    Prepared,
    Program,
    Queries,
    RangeResult,
    Result,
    Scope,
    cost_of,
    exact_program,
    on_host,
)
from ..ids import Catalog
from .arguments import (
    Given,
    as_tensor,
    device_allowed,
    device_candidates,
    device_excluded,
    device_queries,
)
from .corpus import Corpus, Shortlists
from .cost import Trace
from .faults import Flag, checked, is_capturing, lowered_flag
from .ids import IdIndex
from .passes import BYTES_A_CANDIDATE, Scoring, fits_a_program, live_rows, score_all
from .ranking import check_program, gave_way, rank, scoring_of
from .rotation import Rotation
from .search import Asked, Fault, Search, in_order
from .tape import Replay, Tape

# A batch is cut so that its scratch space stays near this many bytes.
SCRATCH_BYTES = 2**28
_BYTES_IN_A_PROGRAM = 24  # for a candidate: up to two places of three words each
_BYTES_TO_EXPLAIN = 256
_MOST_REPLAYS = 1024
_NOBODY = object()  # as the candidates, for a call that has none

Work = Callable[[Shortlists], tuple[Any, ...]]


class CudaBackend(Backend):
    corpus: Corpus
    rotation: Rotation | None = None
    id_index: IdIndex | None = None  # for a store's own integer ids
    names: Catalog | None = None  # for ids that are text, which stays on the host
    replays: dict[Hashable, Replay]
    layout: Hashable = None  # tells apart documents that share `replays`
    was_captured = False  # in a CUDA graph

    @property
    def checker(self) -> HostBackend:
        """Documents of the same shape and ids on the CPU, whose checks word the errors."""
        return self.host

    def prepare(self, queries: Vectors, threads: int) -> Prepared:
        corpus = self.corpus

        def work(lists: Shortlists) -> tuple[Tensor]:
            score_all(corpus, lists, Scoring.raw(corpus, 0))  # checks the queries
            return (lists.queries[:, : corpus.width].detach().to(torch.float32, copy=True),)

        (values,) = self._run(queries, _NOBODY, False, corpus.width, work, 1)
        return Prepared(values, self.traits.space)

    def rerank(
        self, queries: Queries, candidates: Ids, k: int, program: Program, skip: bool, threads: int
    ) -> Result:
        corpus = self.corpus
        vectors, ids = as_tensor(self._values(queries)), as_tensor(candidates)
        call = None
        if type(vectors) is Tensor and type(ids) is Tensor:
            lists = ids.shape, ids.stride(), ids.dtype, ids.device
            call = self._signature(queries, vectors, program, k), skip, lists
            if found := self._replayed(call, vectors, ids):
                return found

        def work(lists: Shortlists) -> tuple[Tensor, Tensor]:
            found = rank(corpus, lists, k, program)
            self._name(lists.tape, found[1])
            if call and lists.tape.began_with(vectors, ids):
                self._remember(call, lists.tape, found)
            return found

        check_program(program, corpus.width)
        scores, rows = self._run(queries, ids, skip, program.stages[-1].stop, work, k)
        return Result(scores, self._spelled(rows))

    def explain(
        self, queries: Queries, candidates: Ids, k: int, program: Program, skip: bool, threads: int
    ) -> Cost:
        corpus = self.corpus

        def work(lists: Shortlists) -> tuple[Tensor, ...]:
            trace, rows = Trace(corpus, lists), live_rows(corpus, lists)
            rank(corpus, lists, min(k, lists.depth), program, trace)
            width, size = trace.figures(rows, scoring_of(program, corpus).residuals)
            return width, size, torch.zeros_like(size), gave_way(program, rows)

        check_program(program, corpus.width)
        runs = 1 if corpus.strides[1] == 1 else corpus.width  # of bytes, in a row
        reach, weight = program.stages[-1].stop, _BYTES_TO_EXPLAIN * runs
        figures = self._run(queries, candidates, skip, reach, work, 1, weight)
        return cost_of(program, figures, lambda figure: figure, False)

    def score(
        self, queries: Queries, candidates: Ids, start: int, stop: int, skip: bool, threads: int
    ) -> Any:
        def work(lists: Shortlists) -> tuple[Tensor]:
            return (score_all(self.corpus, lists, Scoring.raw(self.corpus, stop), start),)

        return self._run(queries, candidates, skip, max(stop, 1), work, 0, start=start)[0]

    def search(
        self, queries: Queries, k: int, program: Program, scope: Scope, threads: int
    ) -> Result:
        with self._searching(queries, scope) as (given, allowed):
            vectors, call = given.vectors, None
            second = vectors if allowed is None else allowed  # a tape has two inputs
            if type(given.values) is Tensor and scope.excluded is None:
                call = self._signature(queries, given.values, program, k), second.shape
                if found := self._replayed(call, given.values, second):
                    return found
            check_program(program, self.corpus.width)
            check_result_size(len(vectors), k)
            search = Search(self.corpus, program, lowered_flag(), allowed, _most_excluded(scope), k)
            scores = vectors.new_full((len(vectors), k), -torch.inf, dtype=torch.float32)
            ids = torch.full_like(scores, -1, dtype=torch.int64)
            for part, asked in self._parts(given, scope, search):
                best = search.best(asked)
                self._name(asked.tape, best[1])
                if call and search.k == k and asked.tape.began_with(given.values, second):
                    self._remember(call, asked.tape, best)
                scores[part, : search.k], ids[part, : search.k] = best
        if given.flat:
            scores, ids = scores[0], ids[0]
        return Result(given.returned(scores), self._spelled(given.returned(ids)))

    def range_search(
        self, queries: Queries, floor: float, limit: int, scope: Scope, threads: int
    ) -> RangeResult | None:
        with self._searching(queries, scope) as (given, allowed):
            vectors, program, flag = given.vectors, exact_program(self.traits), lowered_flag()
            search = Search(self.corpus, program, flag, allowed, _most_excluded(scope), floor=floor)
            pieces = []
            for part, asked in self._parts(given, scope, search):
                for owners, scores, rows in search.within_range(asked):
                    if (limit := limit - len(scores)) < 0:
                        return None
                    pieces.append((owners + part.start, scores, rows))
            offsets, scores, rows = in_order(pieces, len(vectors), vectors.device)
            if len(rows):
                self._name(Tape(vectors, rows, self.corpus.rows, flag.tensor), rows)
        ids = self._spelled(given.returned(rows))
        return RangeResult(given.returned(offsets), given.returned(scores), ids)

    @contextmanager
    def _searching(self, queries: Queries, scope: Scope) -> Iterator[tuple[Given, Tensor | None]]:
        """Gives the queries and the allowed rows, and turns a `Fault` into the error for it."""
        corpus, given = self.corpus, self._given(queries)
        if given.vectors.shape[1] != self._dim(given):
            self._refuse(given)
        allowed = device_allowed(scope.allowed, corpus.device)
        with checked(), self._on_device():
            try:
                yield given, allowed
            except Fault:
                rows = (
                    torch.arange(corpus.size, device=corpus.device) if allowed is None else allowed
                )
                scored = given.vectors, rows.expand(len(given.vectors), -1), 0, corpus.width
                self._refuse(given, scored=scored)

    def _parts(self, given: Given, scope: Scope, search: Search) -> Iterator[tuple[slice, Asked]]:
        if not search.rows:
            self._check_queries(given)
            return
        corpus, step = self.corpus, search.queries_at_once(search.room)
        for first in range(0, len(given.vectors), step):
            part = slice(first, first + step)
            vectors = given.vectors[part]
            second = vectors if search.allowed is None else search.allowed
            tape = Tape(vectors, second, corpus.rows, search.flag.tensor)
            vectors = self._rotated(tape, vectors, given.prepared, search.scoring.width)
            yield part, Asked(vectors, device_excluded(scope.excluded, part, corpus.device), tape)

    def _values(self, queries: Queries) -> Any:
        return queries.values_for(self.traits.space) if isinstance(queries, Prepared) else queries

    def _given(self, queries: Queries) -> Given:
        values = as_tensor(self._values(queries))
        queries = replace(queries, values=values) if isinstance(queries, Prepared) else values
        vectors = device_queries(values, self.corpus.device)
        flat = vectors.ndim == 1
        return Given(queries, values, vectors[None] if flat else vectors, flat)

    def _lowered_flag(self) -> Flag:
        self.was_captured |= is_capturing(self.corpus.device)
        return lowered_flag()

    def _is_current(self) -> bool:
        index = self.corpus.device.index
        return index is None or index == torch.cuda.current_device()

    def _on_device(self) -> AbstractContextManager[object]:
        return nullcontext() if self._is_current() else torch.cuda.device(self.corpus.device)

    def _signature(self, queries: Queries, vectors: Tensor, program: Program, k: int) -> Hashable:
        """What a call's launches depend on, apart from its candidates and the addresses."""
        kind = self.layout, program, k, isinstance(queries, Prepared), vectors.data_ptr() % 16
        return kind, vectors.shape, vectors.stride(), vectors.dtype, vectors.device

    def _remember(self, call: Hashable, tape: Tape, outputs: tuple[Tensor, Tensor]) -> None:
        if tape.is_complete:
            if len(self.replays) >= _MOST_REPLAYS:
                self.replays.clear()
            self.replays[call] = tape.replay(outputs)

    def _replayed(self, call: Hashable, vectors: Tensor, second: Tensor) -> Result | None:
        """None if the call has to be worked out: it is new, or it has an error or an overflow."""
        replay = self.replays.get(call)
        if replay is None or not self._is_current():
            return None
        flag = self._lowered_flag()
        scores, ids = replay(vectors, second, self.corpus.rows, flag.tensor)
        if flag.is_raised(replay.device) or flag.take_overflow():
            self.replays.pop(call, None)
            return None
        if vectors.ndim == 1:
            scores, ids = scores[0], ids[0]
        return Result(scores, self._spelled(ids))

    def _name(self, tape: Tape, rows: Tensor) -> None:
        """Replace rows with their ids, if those are integers."""
        if self.id_index is not None:
            self.id_index.name(tape, rows)

    def _spelled(self, rows: Any) -> Any:
        """The ids of these rows, if they are text."""
        return rows if self.names is None else self.names.to_ids(np.asarray(on_host(rows)))

    def _dim(self, given: Given) -> int:
        return self.corpus.width if given.prepared or self.adapter is None else self.adapter.dim

    def _rotated(self, tape: Tape, vectors: Tensor, prepared: bool, width: int) -> Tensor:
        if prepared or self.rotation is None:
            return vectors
        return self.rotation.apply(tape, vectors, width)

    def _run(
        self,
        queries: Queries,
        candidates: Any,
        skip: bool,
        reach: int,
        work: Work,
        k: int,
        weight: int = _BYTES_IN_A_PROGRAM,
        start: int = 0,
    ) -> tuple[Any, ...]:
        """Do `work` on each part of the batch, reading coordinates [start, reach).

        It returns k results for each query, or one for each candidate if k is 0.
        """
        device = self.corpus.device
        if not self._is_current():
            with torch.cuda.device(device):
                return self._run(queries, candidates, skip, reach, work, k, weight, start)
        given, candidates = self._given(queries), as_tensor(candidates)
        vectors, prepared = given.vectors, given.prepared
        if candidates is _NOBODY:
            ids = vectors.new_empty((len(vectors), 0), dtype=torch.int64)
        else:
            ids = device_candidates(candidates, self.names, skip, device)
        size, length = vectors.shape
        if ids.ndim == 1:
            ids = ids[None] if size or len(ids) else ids.view(0, 0)
        count, depth = ids.shape
        if count != size or length != self._dim(given):
            self._refuse(given, candidates, skip)
        check_result_size(size, k)
        empty = size == 0 or depth == 0
        if empty:  # one padded shortlist gives the kernels something to launch on
            vectors = vectors if size else vectors.new_zeros(1, length)
            ids = ids.new_full((max(size, 1), max(depth, 1)), -1, dtype=torch.int64)

        flag = self._lowered_flag()

        def part(vectors: Tensor, ids: Tensor) -> Shortlists:
            tape = Tape(vectors, ids, self.corpus.rows, flag.tensor)
            rows = ids if self.id_index is None else self.id_index.to_rows(tape, ids)
            return Shortlists.of(self._rotated(tape, vectors, prepared, reach), rows, skip, tape)

        if k and not fits_a_program(depth, k):
            weight = max(weight, BYTES_A_CANDIDATE)
        step = max(1, SCRATCH_BYTES // (max(depth, 64) * weight + 4 * length + 12 * k + 1))
        if size <= step:
            found = work(part(vectors, ids))
        else:
            for first in range(0, size, step):
                pieces = work(part(vectors[first : first + step], ids[first : first + step]))
                if first == 0:
                    found = tuple(piece.new_empty(size, *piece.shape[1:]) for piece in pieces)
                for whole, piece in zip(found, pieces, strict=True):
                    whole[first : first + step] = piece
        if flag.is_raised(device):
            self._refuse(given, candidates, skip, (vectors, ids, start, reach))

        if empty:
            found = tuple(array[:size] if k else array[:size, :depth] for array in found)
        return tuple(array[0] if given.flat else array for array in map(given.returned, found))

    def _check_queries(self, given: Given) -> HostQueries:
        checker = self.checker
        asked, _ = checker.host_queries(on_host(given.queries), 0)
        checker.check_queries(asked)
        return asked

    def _refuse(
        self,
        given: Given,
        candidates: Any = _NOBODY,
        skip: bool = False,
        scored: tuple[Tensor, Tensor, int, int] | None = None,
    ) -> NoReturn:
        """Say what is wrong with a call. `scored` holds its tensors and its band, if it ran."""
        checker, asked = self.checker, self._check_queries(given)
        if candidates is not _NOBODY:
            rows = checker.shortlists(on_host(candidates), asked.vectors, skip)
            checker.check_shortlists(asked, rows, skip)
        if scored is not None:
            self._refuse_rows(*scored)
        raise ValueError("a score overflows float32; scale the queries or the documents down")

    def _refuse_rows(self, queries: Tensor, candidates: Tensor, start: int, stop: int) -> None:
        """Raise if the documents are at fault. A store's rows were checked as it was built."""


def _most_excluded(scope: Scope) -> int:
    return 0 if scope.excluded is None else scope.excluded.shape[1]
