"""What a CUDA matrix and a CUDA store share: arguments in, one synchronisation, results out."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, NoReturn

import torch
from torch import Tensor

from .._util.arrays import Ids, Vectors
from .._util.checks import check_result_size
from ..contract import (
    Backend,
    Cost,
    HostBackend,
    Prepared,
    Program,
    Queries,
    Result,
    cost_of,
    on_host,
)
from ..ids import Catalog
from .arguments import as_tensor, device_candidates, device_queries
from .corpus import Corpus, Shortlists
from .cost import Trace
from .faults import lowered_flag
from .ids import IdTable
from .passes import Scoring, fits_a_program, live_rows, score_all
from .ranking import check_program, gave_way, rank, scoring_of
from .rotation import Rotation
from .tape import Replay, Tape

# A batch is cut so that its scratch space stays near this many bytes.
SCRATCH_BYTES = 2**28
_BYTES_A_CANDIDATE = 48  # up to two places of three words each, for two kernels
_BYTES_IN_TORCH = 128  # where torch sorts the candidates
_MOST_REPLAYS = 1024
_NOBODY = object()  # as the candidates, for a call that has none

Work = Callable[[Shortlists], tuple[Any, ...]]


class CudaBackend(Backend):
    corpus: Corpus
    rotation: Rotation | None = None
    id_table: IdTable | None = None  # for a store's own integer ids
    names: Catalog | None = None  # for ids that are text, which stays on the host
    replays: dict[Hashable, Replay]
    layout: Hashable = None  # tells apart documents that share `replays`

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
        vectors = as_tensor(self._values(queries))
        given: Any = candidates if type(candidates) is Tensor else as_tensor(candidates)
        call: Hashable = None
        if type(vectors) is Tensor and type(given) is Tensor:
            # Everything that the launches depend on, but for the tensors' addresses.
            call = (
                (
                    self.layout,
                    program,
                    k,
                    skip,
                    isinstance(queries, Prepared),
                    vectors.data_ptr() % 16,
                ),
                (vectors.shape, vectors.stride(), vectors.dtype, vectors.device),
                (given.shape, given.stride(), given.dtype, given.device),
            )
            replay = self.replays.get(call)
            if replay is not None and self._is_current():
                flag = lowered_flag()
                scores, ids = replay(vectors, given, corpus.rows, flag.tensor)
                if not flag.is_raised(replay.device):
                    return Result(scores, ids) if vectors.ndim == 2 else Result(scores[0], ids[0])

        def work(lists: Shortlists) -> tuple[Tensor, Tensor]:
            found = rank(corpus, lists, k, program)
            if self.id_table is not None:
                self.id_table.name(lists.tape, found[1])
            if call and lists.tape.is_complete and lists.tape.began_with(vectors, given):
                self._remember(call, lists.tape.replay(found))
            return found

        check_program(program, corpus.width)
        scores, ids = self._run(queries, given, skip, program.stages[-1].stop, work, k)
        return Result(scores, ids if self.names is None else self._named(self.names, ids))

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
        reach, weight = program.stages[-1].stop, 2 * _BYTES_IN_TORCH * runs
        figures = self._run(queries, candidates, skip, reach, work, 1, weight)
        return cost_of(program, figures, lambda figure: figure, False)

    def score(
        self, queries: Queries, candidates: Ids, start: int, stop: int, skip: bool, threads: int
    ) -> Any:
        def work(lists: Shortlists) -> tuple[Tensor]:
            return (score_all(self.corpus, lists, Scoring.raw(self.corpus, stop), start),)

        return self._run(queries, candidates, skip, max(stop, 1), work, 0, start=start)[0]

    def _values(self, queries: Queries) -> Any:
        return queries.values_for(self.traits.space) if isinstance(queries, Prepared) else queries

    def _is_current(self) -> bool:
        index = self.corpus.device.index
        return index is None or index == torch.cuda.current_device()

    def _remember(self, call: Hashable, replay: Replay) -> None:
        if len(self.replays) >= _MOST_REPLAYS:
            self.replays.clear()
        self.replays[call] = replay

    @staticmethod
    def _named(names: Catalog, rows: Any) -> Any:
        return names.to_ids(rows.cpu().numpy() if isinstance(rows, Tensor) else rows)

    def _dim(self, prepared: bool) -> int:
        return self.corpus.width if prepared or self.adapter is None else self.adapter.dim

    def _rotated(self, tape: Tape, vectors: Tensor, prepared: bool, width: int) -> Tensor:
        if prepared or self.rotation is None:
            return vectors
        return self.rotation.apply(tape, vectors, width)

    def _run(
        self,
        queries: Any,
        candidates: Any,
        skip: bool,
        reach: int,
        work: Work,
        k: int,
        weight: int = _BYTES_A_CANDIDATE,
        start: int = 0,
    ) -> tuple[Any, ...]:
        """Do `work` on each part of the batch, reading coordinates [start, reach).

        It returns k results for each query, or one for each candidate if k is 0.
        """
        device = self.corpus.device
        if not self._is_current():
            with torch.cuda.device(device):
                return self._run(queries, candidates, skip, reach, work, k, weight, start)
        prepared = isinstance(queries, Prepared)
        given, candidates = as_tensor(self._values(queries)), as_tensor(candidates)
        queries = replace(queries, values=given) if prepared else given
        vectors = device_queries(given, device)
        if candidates is _NOBODY:
            ids = vectors.new_empty((*vectors.shape[:-1], 0), dtype=torch.int64)
        else:
            ids = device_candidates(candidates, self.names, skip, device)
        flat = vectors.ndim == 1
        if flat:
            vectors = vectors[None]
        size, length = vectors.shape
        if ids.ndim == 1:
            ids = ids[None] if size or len(ids) else ids.view(0, 0)
        count, depth = ids.shape
        if count != size or length != self._dim(prepared):
            self._refuse(queries, candidates, skip)
        check_result_size(size, k)
        empty = size == 0 or depth == 0
        if empty:  # one padded shortlist gives the kernels something to launch on
            vectors = vectors if size else vectors.new_zeros(1, length)
            ids = ids.new_full((max(size, 1), max(depth, 1)), -1, dtype=torch.int64)

        flag = lowered_flag()

        def part(vectors: Tensor, ids: Tensor) -> Shortlists:
            tape = Tape(vectors, ids, self.corpus.rows, flag.tensor)
            rows = ids if self.id_table is None else self.id_table.to_rows(tape, ids)
            return Shortlists.of(self._rotated(tape, vectors, prepared, reach), rows, skip, tape)

        if k and not fits_a_program(depth, k):
            weight += _BYTES_IN_TORCH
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
            self._refuse(queries, candidates, skip, (vectors, ids, start, reach))

        if empty:
            found = tuple(array[:size] if k else array[:size, :depth] for array in found)
        if not isinstance(given, Tensor):
            found = tuple(array.cpu().numpy() for array in found)
        return tuple(array[0] for array in found) if flat else found

    def _refuse(
        self,
        queries: Any,
        candidates: Any,
        skip: bool,
        scored: tuple[Tensor, Tensor, int, int] | None = None,
    ) -> NoReturn:
        """Say what is wrong with a call. `scored` holds its tensors and its band, if it ran."""
        checker = self.checker
        asked, _ = checker.host_queries(on_host(queries), 0)
        checker.check_queries(asked)
        if candidates is not _NOBODY:
            rows = checker.shortlists(on_host(candidates), asked.vectors, skip)
            checker.check_shortlists(asked, rows, skip)
        if scored is not None:
            self._refuse_rows(*scored)
        raise ValueError("a score overflows float32; scale the queries or the documents down")

    def _refuse_rows(self, queries: Tensor, candidates: Tensor, start: int, stop: int) -> None:
        """Raise if the documents are at fault. A store's rows were checked as it was built."""
