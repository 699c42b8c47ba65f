"""What only a real device can show."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import torch

import adawidth_fast as aw
from adawidth_fast.bench import synthetic
from adawidth_fast.bench.searching import filled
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
@pytest.mark.parametrize("metric", ["ip", "cosine", "l2"])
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
@pytest.mark.parametrize("depth", [2000, 4096, 20_000])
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


@pytest.mark.parametrize(("depth", "k"), [(20_000, 10), (4096, 300)])
def test_deep_lists_and_large_k_are_gated_and_exact(depth, k):
    _, placed, queries, _ = large()
    call = queries[:256], placed, torch.randint(len(placed), (256, depth), device="cuda")
    assert same(aw.rerank(*call, k), (part[:, :k] for part in aw.rerank(*call, depth)))
    assert aw.explain(*call, k).mean_width.mean() < 400


@cache
def large(metric="ip", decay=0.9):
    """Enough rows for the largest tiles and groups."""
    rows, queries = synthetic(20_000, 1100, 768, decay)
    store = aw.Store.build(filled(rows, 1_500_001), metric=metric)
    return store, store.to("cuda"), torch.tensor(queries).cuda(), torch.tensor(store.ids).cuda()


@pytest.mark.parametrize(("metric", "decay"), [("ip", 0.9), ("l2", 0.6), ("cosine", 0)])
@pytest.mark.parametrize("k", [10, 100, 1000])
def test_a_search_is_a_full_pass_in_any_batch(metric, decay, k):
    _, placed, queries, everyone = large(metric, decay)
    whole = aw.search(queries, placed, k)
    for size in (1, 64, 65, 65):  # the last is replayed
        assert same(aw.search(queries[-size:], placed, k), (part[-size:] for part in whole))
    full = aw.rerank(queries[:8], placed, everyone.expand(8, -1), len(everyone))
    assert same((part[:8] for part in whole), (part[:, :k] for part in full))
    offsets, _, ids = aw.range_search(queries, placed, float(whole.scores[:, 0].median()))
    counts = offsets.diff()
    assert torch.equal(ids[offsets[:-1][counts > 0]], whole.ids[counts > 0, 0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_the_tensor_cores_rounding_loses_no_row_of_a_tensor(dtype):
    store, _, queries, everyone = large()
    docs, queries = torch.tensor(store.vectors()).to("cuda", dtype), store.prepare(queries.cpu())
    queries = queries.values.cuda()
    found = aw.search(queries, docs, 50)
    assert same(found, aw.rerank(queries, docs, everyone.expand(len(queries), -1), 50))


def test_a_searchs_scratch_space_is_bounded_even_if_all_rows_tie():
    _, placed, queries, _ = large()
    queries = queries.repeat(20, 1)
    queries[::1000] = 0
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    found = aw.search(queries, placed)
    assert torch.cuda.max_memory_allocated() - before < 2**30
    assert found.ids[1000].tolist() == list(range(10))


def test_a_cascade_keeps_its_recall_in_a_search():
    _, placed, queries, _ = large()
    plan = aw.Cascade.fit(placed, queries[:500], recall=0.97)
    found, exact = (aw.search(queries[500:], placed, plan=p).ids.cpu() for p in (plan, None))
    assert np.mean(recall(found, exact)) >= 0.97


def test_rows_on_the_host_take_a_third_of_the_device_and_give_the_same():
    store, placed, queries, _ = large()
    before = torch.cuda.memory_allocated()
    far = store.to("cuda", rows="host")
    between = torch.cuda.memory_allocated()
    near = far.to("cuda", rows="device")
    assert torch.cuda.memory_allocated() - between > 3 * (between - before)
    expected = aw.search(queries, near, 500)
    assert same(aw.search(queries, far), aw.search(queries, placed))
    assert same(aw.rerank(queries, far, expected.ids), (part[:, :10] for part in expected))


def test_calls_keep_one_snapshot_while_another_thread_refreshes():
    rows, queries = embeddings(3000, 8, 256)
    source = aw.Store.build(rows[:2000], ids=np.arange(2000) * 3)
    placed, asked = source.to("cuda"), torch.tensor(queries).cuda()

    def change():
        for turn in range(1, 200):  # all eight best rows are replaced at once
            source.add((2 + turn) * queries, ids=np.arange(8))
            if turn % 50 == 0:
                source.compact()
            placed.refresh()

    with ThreadPoolExecutor(1) as pool, torch.cuda.stream(torch.cuda.Stream()):
        changing = pool.submit(change)
        while not changing.done():
            assert aw.search(asked, placed, 1).scores.std() < 0.2
        changing.result()


def test_a_graph_outlives_changes_to_the_store():
    rows, queries = embeddings(3000, 8, 256)
    source = aw.Store.build(rows)
    source.remove([0])
    call = torch.tensor(queries).cuda(), source.to("cuda"), torch.arange(1, 801).view(8, -1).cuda()
    expected, graph = aw.rerank(*call), torch.cuda.CUDAGraph()
    with unchecked(), torch.cuda.graph(graph):
        found = aw.rerank(*call)
    source.compact()
    call[1].refresh()
    torch.cuda.empty_cache()
    graph.replay()
    assert same(found, expected)


def test_cupy_arrays_are_read_in_place():
    cupy = pytest.importorskip("cupy")
    store, _, queries, candidates = case()
    docs = torch.tensor(store.vectors()).cuda()
    foreign = [cupy.from_dlpack(array) for array in (queries, docs, candidates)]
    assert same(aw.rerank(*foreign), aw.rerank(queries, docs, candidates.cpu()))
    assert same(aw.search(*foreign[:2]), aw.search(queries, docs))


def test_the_stores_device_is_used_and_the_callers_restored():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    store, placed, queries, candidates = case()
    found = aw.rerank(queries.to("cuda:1"), store.to("cuda:1"), candidates.to("cuda:1"))
    assert (found.ids.device.index, torch.cuda.current_device()) == (1, 0)
    assert torch.equal(found.ids.cpu(), aw.rerank(queries, placed, candidates).ids.cpu())
