"""What a CUDA matrix and a CUDA store share: arguments in, one synchronisation, results out."""

from collections.abc import Callable, Hashable
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from .._util.arrays import as_integer_ids, as_vectors
from .._util.checks import check_result_size
from ..contract import Backend, Cost, Prepared, Result
from ..cpu import CpuBackend, IdMap
from ..plans import Plan, Prefix, Router
from .corpus import Batch, Corpus
from .cost import cost_of
from .faults import lowered_flag
from .ids import IdTable
from .passes import fits_a_program, rank_at, score_band
from .tape import Replay, Tape

# A batch is cut so that its scratch space stays near this many bytes.
SCRATCH_BYTES = 2**28
_BYTES_A_CANDIDATE = 24  # up to two places of three words each
_BYTES_IN_TORCH = 128  # where torch sorts the candidates
_MOST_REPLAYS = 1024

_QUERY_TYPES = (torch.float32, torch.float16)
_ID_TYPES = (torch.int64, torch.int32)

Work = Callable[[Batch], tuple[Tensor, ...]]


def on_host(value: Any) -> Any:
    if type(value) is Prepared:
        return Prepared(on_host(value.values), value.space)
    return value.cpu() if isinstance(value, Tensor) else value


def _dense(values: Tensor) -> Tensor:
    return values if values.stride(-1) == 1 else values.contiguous()


class CudaBackend(Backend):
    _corpus: Corpus
    _dim: int  # of a raw query
    _table: IdTable | None = None  # for a store's own integer ids
    _names: IdMap | None = None  # for string ids, which stay on the host
    _replays: dict[Hashable, Replay]
    _layout: Hashable = None  # tells apart documents that share `_replays`

    @property
    def device(self) -> torch.device:
        return self._corpus.device

    def _is_current(self) -> bool:
        index = self._corpus.device.index
        return index is None or index == torch.cuda.current_device()

    def _twin(self) -> CpuBackend:
        """Documents on the CPU that refuse the same arguments, in the same words."""
        raise NotImplementedError

    def _rotated(self, tape: Tape, queries: Tensor, width: int) -> Tensor:
        return queries

    def _rank(self, plan: Plan, k: int, batch: Batch) -> tuple[Tensor, Tensor]:
        return rank_at(self._corpus, batch, k, self._reach(plan))

    def _trace(self, plan: Plan, k: int, batch: Batch) -> tuple[Tensor, Tensor, bool]:
        """How far `_rank` reads each candidate's row and its sketch, and whether it reads norms."""
        rank_at(self._corpus, batch, 1, self._reach(plan))
        stops = torch.tensor([self._reach(plan), 0], device=self.device)
        return stops[0], stops[1], False

    def _reach(self, plan: Plan) -> int:
        """The last coordinate that a plan may read."""
        width = self._corpus.width
        if isinstance(plan, Router):
            return min(plan.widths[-1], width)
        return plan.width if isinstance(plan, Prefix) else width

    def _rerank(
        self, queries: Any, candidates: Any, k: int, plan: Plan, skip: bool, threads: int
    ) -> Result:
        vectors = queries.values_for(self._space) if type(queries) is Prepared else queries
        call = None
        if type(vectors) is Tensor and type(candidates) is Tensor:
            # Everything that the launches depend on, but for the tensors' addresses.
            call = (
                (self._layout, plan, k, skip, vectors is queries, vectors.data_ptr() % 16),
                (vectors.shape, vectors.stride(), vectors.dtype, vectors.device),
                (candidates.shape, candidates.stride(), candidates.dtype, candidates.device),
            )
            replay = self._replays.get(call)
            if replay is not None and self._is_current():
                flag = lowered_flag()
                scores, ids = replay(vectors, candidates, self._corpus.rows, flag.tensor)
                if not flag.is_raised(replay.device):
                    return Result(scores, ids) if vectors.ndim == 2 else Result(scores[0], ids[0])

        def work(batch: Batch) -> tuple[Tensor, Tensor]:
            found = self._rank(plan, k, batch)
            if self._table is not None:
                self._table.name(batch.tape, found[1])
            # Where torch sorts, the tape misses part of the work.
            taped = fits_a_program(batch.depth, k)
            if call and taped and batch.tape.began_with(vectors, candidates):
                if len(self._replays) >= _MOST_REPLAYS:
                    self._replays.clear()
                self._replays[call] = batch.tape.replay(found)
            return found

        scores, ids = self._run(queries, candidates, skip, self._reach(plan), work, k)
        if self._names is None:
            return Result(scores, ids)
        return Result(scores, self._names.to_ids(np.asarray(on_host(ids))))

    def _explain(
        self, queries: Any, candidates: Any, k: int, plan: Plan, skip: bool, threads: int
    ) -> Cost:
        corpus = self._corpus

        def work(batch: Batch) -> tuple[Tensor, Tensor]:
            rows = batch.candidates.masked_fill(score_band(corpus, batch, 0, 0) != 0, -1)
            return cost_of(corpus, rows, *self._trace(plan, min(k, batch.depth), batch))

        runs = 1 if corpus.strides[1] == 1 else corpus.width  # of bytes, in a row
        weight = 2 * _BYTES_IN_TORCH * runs
        return Cost(*self._run(queries, candidates, skip, self._reach(plan), work, 1, weight))

    def _score(
        self, queries: Any, candidates: Any, start: int, stop: int, skip: bool, threads: int
    ) -> Any:
        def work(batch: Batch) -> tuple[Tensor]:
            return (score_band(self._corpus, batch, start, stop),)

        return self._run(queries, candidates, skip, max(stop, 1), work, 0, start=start)[0]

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
        device = self._corpus.device
        if not self._is_current():
            with torch.cuda.device(device):
                return self._run(queries, candidates, skip, reach, work, k, weight, start)
        prepared = type(queries) is Prepared
        given = queries.values_for(self._space) if prepared else queries
        vectors = self._vectors(given)
        ids = self._shortlists(candidates, skip)
        flat = vectors.ndim == 1
        if flat:
            vectors = vectors[None]
        size, length = vectors.shape
        if ids.ndim == 1:
            ids = ids[None] if size or len(ids) else ids.view(0, 0)
        lists, depth = ids.shape
        if lists != size or length != (self._corpus.width if prepared else self._dim):
            self._refuse(queries, candidates, skip)
        check_result_size(size, k)
        empty = size == 0 or depth == 0
        if empty:  # one padded shortlist gives the kernels something to launch on
            vectors = vectors if size else vectors.new_zeros(1, length)
            ids = ids.new_full((max(size, 1), max(depth, 1)), -1)

        flag = lowered_flag()

        def part(vectors: Tensor, ids: Tensor) -> Batch:
            tape = Tape(vectors, ids, self._corpus.rows, flag.tensor)
            if not prepared:
                vectors = self._rotated(tape, vectors, reach)
            rows = ids if self._table is None else self._table.to_rows(tape, ids)
            return Batch(vectors, rows, vectors.shape[1], ids.shape[0], ids.shape[1], skip, tape)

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
            found = tuple(on_host(array).numpy() for array in found)
        return tuple(array[0] for array in found) if flat else found

    def _check_device(self, tensor: Tensor, name: str) -> None:
        if tensor.device != self._corpus.device:
            raise ValueError(
                f"{name} is on {tensor.device} but the documents are on {self.device}; "
                f"pass {name}.to('{self.device}')"
            )

    def _vectors(self, queries: Any) -> Tensor:
        if not isinstance(queries, Tensor):
            queries = torch.from_numpy(as_vectors(queries, "queries").copy()).to(self.device)
        self._check_device(queries, "queries")
        if queries.dtype not in _QUERY_TYPES or not 0 < queries.ndim < 3:
            if queries.is_complex() or not 0 < queries.ndim < 3:
                as_vectors(queries.cpu(), "queries")  # raises
            queries = queries.float()
        return _dense(queries)

    def _shortlists(self, candidates: Any, skip: bool) -> Tensor:
        """The candidates on the device: integer ids as they are, and strings as rows."""
        names = self._names
        if isinstance(candidates, Tensor):
            self._check_device(candidates, "candidates")
            if candidates.dtype in _ID_TYPES and 0 < candidates.ndim < 3 and names is None:
                return _dense(candidates)
            candidates = candidates.cpu()
        ids = as_integer_ids(candidates) if names is None else names.to_rows(candidates, skip)
        return torch.from_numpy(np.array(ids, order="C")).to(self.device)

    def _refuse(
        self,
        queries: Any,
        candidates: Any,
        skip: bool,
        scored: tuple[Tensor, Tensor, int, int] | None = None,
    ) -> NoReturn:
        """Say what is wrong with a call. `scored` holds its tensors and its band, if it ran."""
        self._twin()._score(on_host(queries), on_host(candidates), 0, 0, skip, 0)
        if scored is not None:
            self._refuse_rows(*scored)
        raise ValueError("a score overflows float32; scale the queries or the documents down")

    def _refuse_rows(self, queries: Tensor, candidates: Tensor, start: int, stop: int) -> None:
        """Raise if the documents are at fault. A store's rows were checked as it was built."""
