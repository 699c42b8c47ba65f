"""`search` and `range_search` on the kernels, against float64."""

from functools import cache

import numpy as np
import pytest
import torch
from adawidth_fast.kernels.survivors import KEY_SLACK
from adawidth_fast.kernels.weights import OFFSETS
from numpy.testing import assert_allclose, assert_array_equal

import adawidth_fast as aw
from adawidth_fast.api import backend_of
from adawidth_fast.gpu import scans, search, unchecked
from adawidth_fast.gpu.corpus import Window
from adawidth_fast.gpu.passes import Scoring
from adawidth_fast.gpu.tape import Tape
from adawidth_fast.plans.cascade_fitting import Evidence
from backends import DEVICE, INTERPRETED, KERNELS, Kernels
from vectors import embeddings, top_k, unit

pytestmark = [KERNELS, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
gpu = Kernels("store")
METRICS = "ip", "cosine", "l2"
ROWS, BATCH = (250, 2) if INTERPRETED else (60_001, 200)


@cache
def hard(kind, dim=256):
    rng = np.random.default_rng(0)
    rows, queries = embeddings(ROWS, 300, dim)
    if kind == "flat":
        rows, queries = (unit(rng.standard_normal(part.shape)) for part in (rows, queries))
    elif kind == "common mean":
        mean = unit(rng.standard_normal(dim))
        rows, queries = 0.88 * mean + 0.47 * rows, 0.88 * mean + 0.47 * queries
    elif kind == "unequal norms":
        rows = rows * np.exp(rng.uniform(-6, 6, (ROWS, 1)))
        queries = queries * np.exp(rng.uniform(-6, 6, (300, 1)))
        rows[7] = 0
    elif kind == "duplicates":  # side by side, so that they crowd their groups
        rows = rows[np.arange(ROWS) // 9]
    return rows.astype(np.float32), queries.astype(np.float32)


@cache
def stored(kind, metric="ip", dim=256, sketch=True):
    """A store, and queries in its coordinates."""
    rows, queries = hard(kind, dim)
    store = aw.Store.build(rows, metric=metric, sketch=sketch)
    return store, store.prepare(queries)


def float64_scores(queries, docs, metric):
    """Of every row. A store's are unit rows already, if that matters."""
    is_store = isinstance(docs, aw.Store)
    rows = docs.vectors(dtype=np.float64) if is_store else np.asarray(docs, np.float64)
    queries = np.asarray(getattr(queries, "values", queries), np.float64)
    if metric == "cosine":
        queries, rows = unit(queries), rows if is_store else unit(rows)
    if metric == "l2":
        return 2 * queries @ rows.T - (rows**2).sum(1) - (queries**2).sum(1)[:, None]
    return queries @ rows.T


def assert_best(found, scores, k):
    """Right scores for distinct rows, in the order of the tie rule, and none better left out."""
    expected, _ = top_k(scores, np.broadcast_to(np.arange(scores.shape[1]), scores.shape), k)
    real = expected > -np.inf
    assert_array_equal(found.ids >= 0, real)
    for mine, ids, best, theirs, there in zip(*found, expected, scores, real, strict=True):
        slack = 2e-6 * np.abs(theirs[ids[there]]).max(initial=0) + 1e-6 * np.abs(best[there][:1])
        assert (abs(mine[there] - best[there]) <= slack).all()
        assert (abs(mine[there] - theirs[ids[there]]) <= slack).all()
        assert (np.diff(ids[there])[np.diff(mine[there]) == 0] > 0).all()


def assert_bounds_hold(placed, queries, scores, bands):
    """A group's key covers its best row, and its second covers all but the member that it names."""
    corpus = backend_of(placed, None).corpus
    queries = gpu.argument(getattr(queries, "values", queries)[:64])
    tape = Tape(queries, queries, corpus.rows, torch.zeros(2, dtype=torch.int32, device=DEVICE))
    bounds = scans.Bounds.empty(Window(None, 0, ROWS), 4, 64, max(bands, 1), tape)
    if bands:
        scans.scan_bands(corpus, queries, bands, None, bounds)
    else:
        scans.scan_rows(corpus, queries, Scoring.whole(corpus), bounds)
    terms, keys, seconds = (part.cpu().numpy() for part in bounds.arrays)
    slack = abs(keys) * KEY_SLACK.value + terms[OFFSETS.value]
    named = keys.view(np.int32).repeat(4, 0)[:ROWS] % 4 == np.arange(ROWS)[:, None] % 4
    highest, others = keys + slack, seconds + abs(seconds) * KEY_SLACK.value + slack
    limits = np.where(named, highest.repeat(4, 0)[:ROWS], others.repeat(4, 0)[:ROWS])
    assert (limits >= scores[:64].T).all()
    return np.median((limits - scores[:64].T)[named])


@pytest.mark.parametrize(("metric", "group"), [("ip", 64), ("cosine", 16), ("l2", 4)])
@pytest.mark.parametrize("kind", ["flat", "common mean", "unequal norms", "duplicates"])
def test_hard_data_is_bounded_and_searched_exactly(kind, metric, group, monkeypatch):
    monkeypatch.setattr(search, "group_for", lambda rows, k: group)
    store, queries = stored(kind, metric)
    placed, scores = gpu.place(store), float64_scores(queries, store, metric)
    excess = [assert_bounds_hold(placed, queries, scores, bands) for bands in (1, 2, 0)]
    assert kind == "unequal norms" or (excess[1] < 0.15 and excess[2] < 0.01)
    assert_best(aw.search(queries[:BATCH], placed, 3), scores[:BATCH], 3)


def test_many_bands_are_scanned_in_turn():
    store, queries = stored("flat", dim=500)
    assert_bounds_hold(gpu.place(store), queries, float64_scores(queries, store, "ip"), 4)


@pytest.mark.parametrize(
    ("dtype", "metric", "view"),
    [
        (torch.float16, "ip", np.s_[:, :]),
        (torch.bfloat16, "cosine", np.s_[:, :40]),
        (torch.float32, "l2", np.s_[:, 3:40]),
        (torch.float64, "cosine", np.s_[:, ::7]),
    ],
    ids=str,
)
def test_a_tensor_is_searched_in_place(dtype, metric, view):
    rows, queries = hard("unequal norms")
    docs, queries = torch.tensor(rows, dtype=dtype, device=DEVICE)[view], queries[view].copy()
    placed, scores = gpu.place(docs, metric), float64_scores(queries, docs.double().cpu(), metric)
    assert_bounds_hold(backend_of(placed, metric), queries, scores, 0)
    assert_best(aw.search(queries[:BATCH], placed, 3, metric=metric), scores[:BATCH], 3)


def test_rows_whose_squares_leave_float32_are_found():
    rows = np.array([[0, 0], [1, 1], [3e-30, 0], [0, 1], [4e30, 3e30], [-1, 0]], np.float32)
    found = aw.search([1.0, 0], gpu.place(rows, "cosine"), 2, metric="cosine")
    assert found.ids.tolist() == [2, 4]


@pytest.mark.parametrize("metric", METRICS)
def test_a_prefix_is_searched(metric):
    store, queries = stored("unequal norms", metric)
    found = aw.search(queries[:BATCH], gpu.place(store), 3, aw.Prefix(21))
    prefixes = queries.values[:BATCH, :21], store.vectors()[:, :21]
    assert_best(found, float64_scores(*prefixes, metric), 3)


@pytest.mark.parametrize(("sketch", "rows"), [(False, "device"), (True, "host")])
def test_filters_and_removals_apply_before_ranking(sketch, rows):
    store, queries = stored("duplicates", sketch=sketch)
    store, scores = gpu.place(store).to("cpu"), float64_scores(queries[:2], store, "ip")
    best = np.argsort(-scores, axis=1, kind="stable")
    store.remove(best[:, 0])
    allow, exclude = np.arange(ROWS) % 3 > 0, [best[0, 1:30], best[1, 2:4]]
    scores[:, ~allow] = scores[:, best[:, 0]] = scores[0, exclude[0]] = -np.inf
    scores[1, exclude[1]] = -np.inf
    placed = gpu.place(store, rows=rows)
    filters = {"allow": torch.tensor(allow, device=DEVICE), "exclude": exclude}
    assert_best(aw.search(queries[:2], placed, 4, **filters), scores, 4)


@pytest.fixture
def cramped(monkeypatch):
    """So little room that a small search takes windows, parts and second tries."""
    monkeypatch.setattr(search, "LEAST_ROOM", 8)
    monkeypatch.setattr(search, "WINDOW_ROWS", 100)
    monkeypatch.setattr(search, "SCRATCH_BYTES", 1500)


def test_ties_go_to_the_lower_rows_however_many_there_are(cramped):
    rows = np.random.default_rng(0).integers(-1, 2, (150, 4))
    queries = np.array([[1.0, 3, 9, 27], [0, 0, 0, 0], [1, 0, 0, 0]])
    found = aw.search(queries, gpu.documents(rows), 2, exclude=[[], [0], []])
    everyone = np.tile(np.arange(150), (3, 1))
    everyone[1, 0] = -1
    assert_array_equal(found, top_k(queries @ rows.T, everyone, 2))


def test_a_range_has_every_row_from_its_score_up(cramped, monkeypatch):
    monkeypatch.setattr(search, "_RANGE_K", 1)
    rows = np.random.default_rng(0).integers(-1, 2, (150, 4))
    queries = np.array([[1.0, 0, 0, 1], [0, 0, 0, 0], [1, 0, 0, 0]])
    store = aw.Store.build(rows, adapter=aw.Adapter.identity(4), ids=1000 - np.arange(150))
    placed, exclude = gpu.place(store), [[], [], 1000 - np.arange(20)]
    found = aw.range_search(gpu.argument(queries), placed, 1, exclude=exclude)
    scores = queries @ rows.T
    scores[2, :20] = -np.inf
    owners, places = np.nonzero(scores >= 1)
    order = np.lexsort([-scores[owners, places], owners])
    assert found.offsets.tolist() == np.searchsorted(owners, range(4)).tolist()
    assert found.ids.tolist() == (1000 - places[order]).tolist()
    assert found.scores.tolist() == scores[owners, places][order].tolist()
    with pytest.raises(ValueError, match="more than max_results=9 results"):
        aw.range_search(queries[0], placed, 1, max_results=9)


def test_a_scan_that_leaves_too_many_rows_is_made_tighter(monkeypatch):
    store, queries = stored("flat")
    monkeypatch.setattr(search, "_TIGHT_TAIL", 1)
    monkeypatch.setattr(search.Search, "_patience", lambda *_: 0)
    found = aw.search(queries[:BATCH], gpu.place(store), 3)
    assert_best(found, float64_scores(queries[:BATCH], store, "ip"), 3)


@pytest.mark.parametrize(("size", "batch"), [(0, 2), (3, 0), (3, 2)])
def test_too_few_rows_give_padding(size, batch):
    placed, queries = gpu.documents(np.ones((size, 8))), np.ones((batch, 8), np.float32)
    expected = np.tile(np.where(np.arange(200) < size, np.arange(200), -1), (batch, 1))
    assert_array_equal(aw.search(queries, placed, 200).ids, expected, strict=True)
    assert aw.range_search(queries, placed, 9).offsets.tolist() == [0] * (batch + 1)
    assert (aw.search(queries, placed, 1, allow=[]).ids == -1).all()


def test_a_large_k_is_exact():
    rows, queries = (part[:, :16] for part in hard("duplicates"))
    found = aw.search(queries[:1], gpu.place(rows), 130)
    assert_best(found, float64_scores(queries[:1], rows, "ip"), 130)


@pytest.mark.parametrize("metric", METRICS)
def test_a_cascade_searches_as_it_would_rerank_every_row(metric):
    store, queries = stored("plain", metric)
    traits, placed = store.backend.traits, gpu.place(store)
    seen = Evidence(None, ROWS, ROWS, 1, ROWS)
    searching, reranking = (
        aw.Cascade(traits.space, 3, 0.9, (124,), (0.01,), whole, evidence=seen)
        for whole in (True, False)
    )
    sums = float64_scores(queries.values[:, :124], store.vectors()[:, :124], "ip")
    exact = aw.search(queries, store, 3).ids
    behind = np.sort(sums)[:, -3] - np.take_along_axis(sums, exact, 1).min(1)
    losers, everyone = np.argsort(-behind)[:BATCH], np.tile(np.arange(ROWS), (BATCH, 1))
    found = aw.search(queries[losers], placed, 3, searching)
    assert_array_equal(found, aw.rerank(queries[losers], placed, everyone, 3, plan=reranking))
    assert metric == "l2" or (found.ids != exact[losers]).any()


def test_calls_of_one_shape_each_read_their_own_arguments():
    rows, queries = embeddings(40, 3, 16)
    store = aw.Store.build(rows, ids=[f"doc {row}" for row in range(40)])
    placed = gpu.place(store)
    for turn in range(2):
        allow = store.subset(store.ids[turn::2])
        with unchecked():
            found = aw.search(gpu.argument(queries[turn]), placed, 2, allow=allow)
        expected = aw.search(queries[turn], store, 2, allow=allow)
        assert found.ids.tolist() == expected.ids.tolist()
        assert_allclose(gpu.to_numpy(found.scores), expected.scores, atol=1e-6)
    assert len(placed.backend.replays) == 1
    with pytest.raises(ValueError, match=r"queries\[0\] is nan"):
        aw.search(gpu.argument(queries[0] * np.nan), placed, 2, allow=allow)


def test_bad_values_are_named():
    rows = np.ones((9, 2), np.float32)
    with pytest.raises(ValueError, match="queries have 3 dimensions but the documents have 2"):
        aw.search(np.ones(3), gpu.place(rows))
    rows[6, 1] = -np.inf
    with pytest.raises(ValueError, match=r"docs\[6, 1\] is -inf"):
        aw.search(np.ones(2), gpu.place(rows), 1)
    assert aw.search(np.ones(2), gpu.place(rows), 1, allow=[5, 7]).ids.tolist() == [5]
