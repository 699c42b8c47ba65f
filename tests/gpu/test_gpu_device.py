"""What only a real device can show."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import torch

import adawidth_fast as aw
from adawidth_fast.evaluation import recall
from adawidth_fast.gpu import unchecked
from backends import NEEDS_DEVICE
from vectors import embeddings, shortlists

pytestmark = NEEDS_DEVICE
PLANS = pytest.mark.parametrize("plan", ["exact", "prefix", "cascade", "router"])


@cache
def case(metric="ip"):
    rows, queries = embeddings(5000, 6000, 768)
    store, candidates = aw.Store.build(rows, metric=metric), shortlists(queries, rows, 500)
    sample = store, queries[:1000], candidates[:1000]
    store.plans.update(
        exact=aw.Exact(),
        prefix=aw.Prefix(64),
        cascade=aw.Cascade.fit(*sample),
        router=aw.Router.fit(*sample),
    )
    return store, store.to("cuda"), *(torch.tensor(x[1000:]).cuda() for x in (queries, candidates))


def same(found, expected):
    return all(map(torch.equal, found, expected))


@PLANS
@pytest.mark.parametrize("metric", ["ip", "cosine"])
def test_the_batch_and_the_candidates_order_do_not_matter(metric, plan):
    _, placed, queries, candidates = case(metric)
    whole = aw.rerank(queries, placed, candidates, plan=plan)
    for size in (1, 64, 1000):
        found = aw.rerank(queries[-size:], placed, candidates[-size:].flip(1), plan=plan)
        assert same(found, (part[-size:] for part in whole))


def test_large_batches_are_exact_and_a_cascade_keeps_its_recall():
    _, placed, queries, candidates = case()
    exact = aw.rerank(queries, placed, candidates)
    assert same(exact, (part[:, :10] for part in aw.rerank(queries, placed, candidates, 500)))
    found = aw.rerank(queries, placed, candidates, plan="cascade")
    assert 0.986 < np.mean(recall(found.ids.cpu().numpy(), exact.ids.cpu().numpy())) < 1


@PLANS
@pytest.mark.parametrize("depth", [2000, 4096])
def test_long_lists_match_the_cpu(plan, depth):
    store, placed, queries, _ = case()
    candidates = np.random.default_rng(0).integers(-1, 5000, (200, depth))
    found = aw.rerank(queries[:200], placed, torch.tensor(candidates).cuda(), plan=plan)
    expected = aw.rerank(queries[:200].cpu().numpy(), store, candidates, plan=plan)
    assert np.isclose(found.scores.cpu(), expected.scores, atol=2e-6).mean() > 0.98


@PLANS
def test_an_unchecked_call_can_be_captured_and_replayed(plan):
    _, placed, queries, candidates = case()
    asked, lists = queries[:64].clone(), candidates[:64].clone()
    expected = aw.rerank(queries[64:128], placed, candidates[64:128], plan=plan)
    graph = torch.cuda.CUDAGraph()
    with unchecked(), torch.cuda.graph(graph):
        found = aw.rerank(asked, placed, lists, plan=plan)
    asked.copy_(queries[64:128])
    lists.copy_(candidates[64:128])
    graph.replay()
    assert same(found, expected)


def test_a_stores_own_ids_can_be_captured_too():
    store, placed, queries, candidates = case()
    named = aw.Store.build(store.vectors(), adapter=aw.Adapter.identity(768), ids=7 * store.ids)
    call = placed.prepare(queries).values, named.to("cuda"), 7 * candidates
    aw.rerank(*call)
    graph = torch.cuda.CUDAGraph()
    with unchecked(), torch.cuda.graph(graph):
        found = aw.rerank(*call)
    graph.replay()
    assert torch.equal(found.ids, 7 * aw.rerank(queries, placed, candidates).ids)


def test_capturing_a_checked_call_says_what_to_do():
    _, placed, queries, candidates = case()
    aw.rerank(queries[:1], placed, candidates[:1])
    with pytest.raises(RuntimeError, match="unchecked"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        aw.rerank(queries[:1], placed, candidates[:1])


def test_plans_can_be_fitted_on_the_device():
    _, placed, queries, candidates = case()
    cascade = aw.Cascade.fit(placed, queries[:1000], candidates[:1000])
    found, exact = (aw.rerank(queries, placed, candidates, plan=p).ids for p in (cascade, None))
    assert np.mean(recall(found.cpu(), exact.cpu())) > 0.986
    router = aw.Router.fit(placed, queries[:1000], candidates[:1000], mean_width=96)
    assert 88 < aw.explain(queries, placed, candidates, plan=router).mean_width.mean() < 104


def test_calls_run_on_the_callers_stream():
    _, placed, queries, candidates = case()
    expected, late = aw.rerank(queries, placed, candidates), torch.zeros_like(queries)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        late.copy_(queries)
        assert same(aw.rerank(late, placed, candidates), expected)


def test_one_threads_bad_id_does_not_reach_another():
    _, placed, queries, candidates = case()
    expected = aw.rerank(queries[:8], placed, candidates[:8])

    def call(turn):
        try:
            return same(aw.rerank(queries[:8], placed, candidates[:8] + turn % 2 * 5000), expected)
        except IndexError:
            return None

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, range(40))) == [True, None] * 20


def test_rows_past_32_bit_offsets():
    docs = torch.empty(2**31 // 768 + 9, 768, dtype=torch.float16, device="cuda")
    docs[-2:] = torch.tensor([[1], [2]])
    last = len(docs) - 1
    found = aw.rerank(torch.ones(768, device="cuda"), docs, [last - 1, last], 2)
    assert (found.scores.tolist(), found.ids.tolist()) == ([1536, 768], [last, last - 1])


def test_scratch_space_is_bounded():
    _, placed, queries, candidates = case()
    queries, candidates = queries[:1].expand(400_000, -1), candidates[:1].expand(400_000, -1)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    found = aw.rerank(queries, placed, candidates)
    assert torch.cuda.max_memory_allocated() - before < 2**29
    assert (found.ids == found.ids[0]).all()


def test_the_stores_device_is_used_and_the_callers_restored():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    store, placed, queries, candidates = case()
    found = aw.rerank(queries.to("cuda:1"), store.to("cuda:1"), candidates.to("cuda:1"))
    assert (found.ids.device.index, torch.cuda.current_device()) == (1, 0)
    assert torch.equal(found.ids.cpu(), aw.rerank(queries, placed, candidates).ids.cpu())
