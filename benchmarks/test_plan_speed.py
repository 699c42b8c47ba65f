"""Each plan beside the peers, for one query and for a batch."""

from functools import partial

import pytest

from adawidth_fast.bench import peers

BATCHES = pytest.mark.parametrize("batch", [1, 200])
PLANS = pytest.mark.parametrize("plan", ["Exact", "Cascade, 0.99", "Router, 96", "Prefix(64)"])
EXACT = {
    "plain-fp16": lambda work: work.ranker(work.halves),
    "plain-fp32": lambda work: work.ranker(work.floats),
    "faiss-by-index": peers.faiss_by_index,
    "faiss-panorama-4": partial(peers.faiss_panorama, levels=4),
    "faiss-panorama-8": partial(peers.faiss_panorama, levels=8),
    "simsimd": peers.simsimd_gather,
    "numpy": peers.numpy_gather,
    "torch": peers.torch_gather,
}


def recall_of(work, rank):
    candidates = work.candidates()
    return work.recall(rank(work.queries, candidates), candidates)


@BATCHES
@PLANS
def test_plan(work, measure, benchmark, plan, batch):
    rank = work.ranker(work.store, work.plans[plan])
    benchmark.extra_info["recall"] = recall = recall_of(work, rank)
    assert recall >= {"Exact": 1, "Cascade, 0.99": 0.98}.get(plan, 0.1)
    measure(rank, "rerank", batch)


@PLANS
def test_plan_floor(work, measure_floor, plan):
    measure_floor(work.store, work.plans[plan], "rerank")


@BATCHES
@pytest.mark.parametrize("name", EXACT)
def test_without_a_store(work, measure, name, batch):
    rank = EXACT[name](work)
    assert recall_of(work, rank) == 1
    measure(rank, "rerank", batch, shuffled=False)


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_threads(work, measure, threads):
    measure(work.ranker(work.store, threads=threads), "threads", len(work.queries))
