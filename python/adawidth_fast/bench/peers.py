"""Other ways to rerank a shortlist, each used as well as we know how."""

from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np

from .._util.arrays import Array, Floats, Rows
from .._util.checks import require
from ..adapter.closed_form import principal_directions, sample_rows
from .workload import Ranker, Workload

Peers = Iterator[tuple[str, Ranker]]  # made one at a time, since each may hold a copy of the rows


def best_columns(scores: Array, k: int) -> Rows:
    top = np.argpartition(-scores, k - 1, axis=1)[:, :k]
    order = np.argsort(-np.take_along_axis(scores, top, 1), axis=1)
    return np.take_along_axis(top, order, 1)


def best_of(scores: Array, candidates: Rows, k: int) -> Rows:
    return np.take_along_axis(candidates, best_columns(scores, k), 1)


def numpy_gather(work: Workload) -> Ranker:
    rows = work.floats

    def rank(queries: Floats, candidates: Rows) -> Rows:
        scores = [rows.take(ids, 0) @ q for q, ids in zip(queries, candidates, strict=True)]
        return best_of(np.array(scores), candidates, work.k)

    return rank


def torch_gather(work: Workload) -> Ranker:
    torch = require("torch", "train")
    rows = torch.from_numpy(work.floats)

    def rank(queries: Floats, candidates: Rows) -> Rows:
        ids = torch.from_numpy(candidates)
        pairs = zip(torch.from_numpy(queries), ids, strict=True)
        scores = torch.stack([rows.index_select(0, shortlist) @ q for q, shortlist in pairs])
        found: Rows = ids.gather(1, scores.topk(work.k).indices).numpy()
        return found

    return rank


def simsimd_gather(work: Workload) -> Ranker:
    simsimd, rows = require("simsimd", "bench"), work.halves

    def rank(queries: Floats, candidates: Rows) -> Rows:
        pairs = zip(queries.astype(np.float16), candidates, strict=True)
        scores = [simsimd.cdist(q[None], rows.take(ids, 0), metric="dot") for q, ids in pairs]
        return best_of(np.concatenate(scores), candidates, work.k)

    return rank


def faiss_by_index(work: Workload) -> Ranker:
    faiss, rows = require("faiss", "bench"), work.floats

    def rank(queries: Floats, candidates: Rows) -> Rows:
        scores = np.empty(candidates.shape, np.float32)
        arrays = map(faiss.swig_ptr, (scores, queries, rows, candidates))
        faiss.fvec_inner_products_by_idx(*arrays, rows.shape[1], *candidates.shape)
        return best_of(scores, candidates, work.k)

    return rank


def faiss_panorama(work: Workload, levels: int) -> Ranker:
    """Exact pruning in the documents' eigenbasis, at its best on shortlists sorted by score."""
    faiss, dim, k = require("faiss", "bench"), work.docs.shape[1], work.k
    basis = np.ascontiguousarray(principal_directions(sample_rows(work.docs, "docs"), dim), "f4")
    index, pointer = faiss.IndexFlatIPPanorama(dim, levels, 1), faiss.swig_ptr
    index.add(work.tiled(work.docs @ basis))

    def rank(queries: Floats, candidates: Rows) -> Rows:
        rotated, (count, depth) = queries @ basis, candidates.shape
        scores, ids = np.empty((count, k), np.float32), np.empty((count, k), np.int64)
        index.search_subset(
            count, pointer(rotated), depth, pointer(candidates), k, pointer(scores), pointer(ids)
        )
        return ids

    return rank


def fast_peers(work: Workload) -> Peers:
    """Faiss and SimSIMD, where they are installed."""
    if find_spec("faiss"):
        yield "Faiss by index", faiss_by_index(work)
        has_panorama = hasattr(require("faiss", "bench"), "IndexFlatIPPanorama")
        for levels in (4, 8):
            if has_panorama and work.docs.shape[1] >= 8 * levels:
                yield f"Faiss Panorama, {levels}", faiss_panorama(work, levels)
    if find_spec("simsimd"):
        yield "SimSIMD, fp16", simsimd_gather(work)


def simple_peers(work: Workload) -> Peers:
    """NumPy, and torch where it is installed."""
    yield "NumPy, fp32", numpy_gather(work)
    if find_spec("torch"):
        yield "torch, fp32", torch_gather(work)
