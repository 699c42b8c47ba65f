"""Answers, recall, filters and plans."""

import chunks
import numpy as np
import pytest
from chunks import DOCS, FULL_INDEX, PREFIX_INDEX, QUERIES, UNSEEN, exact, explained, one, recall
from psycopg import errors, sql

import adawidth_fast as aw
from adawidth_fast.pgvector import TwoPass

NEAR_TARGET = 0.85  # for 0.9 on a few queries; pgvector's graphs cannot be seeded
LENGTHS = np.random.default_rng(0).uniform(5, 10, (len(DOCS), 1)).astype(np.float32)


@pytest.mark.parametrize("passes", [1, 2, 3])
@pytest.mark.parametrize("metric", ["cosine", "ip", "l2"])
@pytest.mark.parametrize("kind", ["vector", "halfvec"])
def test_each_method_uses_its_index_and_scores_at_full_width(conn, kind, metric, passes):
    docs = (DOCS * LENGTHS).astype(np.float16)
    queries, tuning = (7 * UNSEEN[:100]).astype(np.float16), 7 * chunks.TUNING
    chunks.create(conn, docs, f"{kind}(48)")
    index = chunks.install(conn, metric=metric, passes=passes, queries=tuning)
    assert index.plan.passes == passes

    scores, ids = index.search(queries)
    every_score, order = exact(queries, docs, len(docs), metric)
    assert recall(ids, order[:, :10]) >= NEAR_TARGET
    by_row = np.take_along_axis(every_score, np.argsort(order), 1)
    np.testing.assert_allclose(scores, np.take_along_axis(by_row, ids, 1), 1e-5, 1e-5)
    assert (np.diff(scores) <= 0).all()

    for where in None, {"tenant": range(1, 100)}:
        with explained(conn) as used:
            index.search(queries[0], where=where)
        assert (PREFIX_INDEX if passes > 1 else FULL_INDEX) in used
    assert chunks.call(conn, queries[0]) == list(ids[0])


@pytest.mark.parametrize("queries", [QUERIES[:400], QUERIES[:3], None], ids=["400", "3", "none"])
def test_recall_holds_on_unseen_queries(conn, queries):
    chunks.create(conn)
    index = chunks.install(conn, queries=queries, recall=0.95)
    assert recall(index.search(UNSEEN).ids, exact(UNSEEN)[1]) >= 0.95
    shallow = index.plan
    assert index.tune(0.99, queries=queries).ef_search > shallow.ef_search
    assert recall(index.search(UNSEEN).ids, exact(UNSEEN)[1]) >= 0.99


def test_the_rotation_shortens_the_shortlist(conn):
    chunks.create(conn)
    rotated = chunks.install(conn, width=16).plan
    truncated = chunks.install(conn, width=16, adapter=aw.Adapter.identity(48)).plan
    assert 2 * rotated.shortlist < truncated.shortlist


def test_auto_takes_the_fastest_says_so_and_drops_the_rest(conn, monkeypatch):
    chunks.create(conn)
    index = chunks.install(conn, passes="auto")
    assert set(index.plan.milliseconds) == {"exact scan", "single pass", "two passes"}
    for winner, name in enumerate(["exact scan", "single pass", "two passes"]):
        monkeypatch.setattr(
            "adawidth_fast.pgvector.tuning.Tuner.milliseconds",
            lambda self, plans, winner=winner: [1 + (plan.passes != winner) for plan in plans],
        )
        plan = index.tune(queries=chunks.TUNING)
        assert plan.passes == winner and str(plan).startswith(name)
        assert TwoPass.open(conn, "chunks").plan == plan
        kept = {name for (name,) in chunks.catalog(conn)}
        ours = any(name.startswith(("adawidth", "0_")) for name in kept)  # a schema, a trigger
        assert (FULL_INDEX in kept, ours) == (winner == 1, winner == 2)
        assert recall(index.search(UNSEEN[:50]).ids, exact(UNSEEN[:50])[1]) >= NEAR_TARGET


@pytest.mark.parametrize(
    "kind, indexed, metric",
    [
        ("vector(48)", "embedding vector_cosine_ops", "cosine"),
        ("vector(48)", "embedding vector_l2_ops", "l2"),
        ("vector(48)", "(embedding::halfvec(48)) halfvec_cosine_ops", "cosine"),
        ("vector", "(embedding::halfvec(48)) halfvec_l2_ops", "l2"),
        ("vector", "(embedding::vector(48)) vector_cosine_ops", "cosine"),
        ("halfvec", "(embedding::vector(48)) vector_ip_ops", "ip"),
    ],
)
def test_a_single_pass_reuses_the_users_index_and_leaves_it(conn, kind, indexed, metric):
    chunks.create(conn, DOCS[:600], kind)
    conn.execute(f"CREATE INDEX mine ON chunks USING hnsw ({indexed})")
    before = chunks.catalog(conn)
    index = chunks.install(conn, passes=1, metric=metric)
    with explained(conn) as used:
        index.search(UNSEEN[0])
    assert "mine" in used and (FULL_INDEX,) not in chunks.catalog(conn) and not chunks.scans(conn)
    index.uninstall()
    assert chunks.catalog(conn) == before


@pytest.mark.parametrize("mine", [True, False], ids=["the user's", "ours"])
def test_later_indexes_never_take_the_place_of_the_measured_one(conn, mine):
    chunks.create(conn)
    graph = "CREATE INDEX {} ON chunks USING hnsw (embedding vector_cosine_ops) WITH (m = {})"
    if mine:
        conn.execute(graph.format("mine", 16))
    index = chunks.install(conn, passes=1)
    conn.execute("CREATE INDEX lists ON chunks USING ivfflat (embedding vector_cosine_ops)")
    for where in None, {"tenant": range(90)}:
        with explained(conn) as used:
            index.search(UNSEEN[0], where=where)
        assert ("mine" if mine else FULL_INDEX) in used and "lists" not in used

    # No statement tells two graphs of one expression apart, so the weak one's rows are discarded.
    conn.execute(graph.format("weak", 2))
    chunks.assert_right(conn, indexed=not mine)
    assert recall(index.search(UNSEEN[:30], where={}).ids, exact(UNSEEN[:30])[1]) >= NEAR_TARGET
    conn.execute("DROP INDEX weak")
    chunks.assert_right(conn, indexed=True)
    if mine:
        conn.execute("DROP INDEX mine; " + graph.format("mine", 2))
        chunks.assert_right(conn, indexed=False)


def test_install_confirms_its_index_from_the_plan(conn):
    chunks.create(conn, DOCS[:300])
    conn.execute("SET enable_indexscan = off; SET random_page_cost = 1e9")
    with pytest.raises(ValueError, match=f"the planner does not use .{PREFIX_INDEX}"):
        chunks.install(conn)


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("tuning", [True, False], ids=["queries", "none"])
def test_l2_far_from_the_origin(conn, passes, tuning):
    docs, queries = (DOCS * LENGTHS + 3000)[:1100], 7 * QUERIES + 3000
    chunks.create(conn, docs)
    index = chunks.install(
        conn, metric="l2", passes=passes, queries=queries[:100] if tuning else None
    )
    found, expected = index.search(queries[400:450]), exact(queries[400:450], docs, metric="l2")
    assert recall(found.ids, expected[1]) >= NEAR_TARGET and index.plan.ef_search < 200
    np.testing.assert_allclose(found.scores[:, 0], expected[0][:, 0], rtol=0.2)
    assert index.search(docs[5]).scores[0] == 0


def test_the_crossover_follows_the_measured_times(conn, monkeypatch, measured_crossovers):
    chunks.create(conn)
    plans = []
    for scan_ms in 0.5, 10, 1000:
        monkeypatch.setattr(
            "adawidth_fast.pgvector.tuning.Tuner.milliseconds",
            lambda self, plans, ms=scan_ms: [1 if plan.passes else ms for plan in plans],
        )
        plans.append(chunks.install(conn).plan)
    assert len(DOCS) == plans[0].exact_rows > plans[1].exact_rows > plans[2].exact_rows > 0


@pytest.mark.parametrize("passes", [1, 2, 3])
def test_filters_and_long_lists(conn, passes):
    chunks.create(conn)
    index = chunks.install(conn, passes=passes)
    query, rows = UNSEEN[0], np.arange(len(DOCS))
    name = PREFIX_INDEX if passes > 1 else FULL_INDEX

    with explained(conn) as used:
        found = index.search(UNSEEN[:20], where={"tenant": np.int64(7)}).ids
    assert name not in used
    np.testing.assert_array_equal(found, exact(UNSEEN[:20], among=rows[7::100])[1])
    assert chunks.call(conn, query, filter={"tenant": 7}) == list(found[0])

    farthest = exact(query, k=len(DOCS))[1][-5:]
    np.testing.assert_array_equal(index.search(query, 5, {"id": farthest}).ids, farthest)
    assert chunks.call(conn, query, 5, {"id": farthest.tolist()}) == list(farthest)

    # Too many rows for the exact scan, and all of them far from the query.
    far = exact(query, k=len(DOCS))[1][900:]
    found = index.search(query, 10, {"id": far}).ids
    assert set(found) <= set(far)

    most = sql.SQL("chunks.tenant % {} <> 0 -- a comment").format(4)
    found = index.search(UNSEEN[:50], where=most).ids
    assert (found % 4).all() and recall(
        found, exact(UNSEEN[:50], among=rows[rows % 4 > 0])[1]
    ) >= NEAR_TARGET

    for k in 100, 1001:
        with explained(conn) as used:
            found = index.search(query, k).ids
        assert name in used and len(set(found) - {-1}) == k
        assert recall([found], [exact(query, k=k)[1]]) >= NEAR_TARGET
    scores, found = index.search(query, 2005)
    assert set(found[:2000]) == set(rows) and (found[2000:] == -1).all()
    assert (scores[2000:] == -np.inf).all()

    conn.execute("DELETE FROM chunks WHERE id % 10 > 0")  # dead entries crowd the index
    found = index.search(UNSEEN[:30]).ids
    assert recall(found, exact(UNSEEN[:30], among=rows[::10])[1]) >= NEAR_TARGET


def test_settings_end_with_the_search(conn):
    chunks.create(conn)
    index = chunks.install(conn)
    changed = "SELECT array_agg(name || setting ORDER BY name) FROM pg_settings"
    with conn.transaction():
        conn.execute("SET LOCAL hnsw.ef_search = 7")
        before = one(conn, changed)
        for where in None, {"tenant": 3}:
            assert (index.search(UNSEEN[0], 15, where).ids >= 0).all()
            assert one(conn, changed) == before
    index.search(UNSEEN[0], 500)
    assert one(conn, "SHOW hnsw.ef_search") == "40"


@pytest.mark.parametrize("metric, scores", [("ip", [0.28, 0.6, 0]), ("cosine", [1, 0.6, 0])])
def test_the_prefix_is_renormalised_under_cosine_only(conn, metric, scores):
    chunks.create(conn, [[0.28, 0, 0.96], [0.6, 0.8, 0], [0, 0, 1]])
    options = {"adapter": aw.Adapter.identity(3), "width": 2, "queries": None}
    index = chunks.install(conn, metric=metric, **options)
    stored = conn.execute(
        f"""SELECT inner_product(prefix, {chunks.schema(conn)}.prefix('[1,0,0]'))
        FROM {chunks.schema(conn)}.prefixes WHERE kind = 'prefix' ORDER BY content"""
    )
    np.testing.assert_allclose([score for (score,) in stored], scores, atol=1e-3)
    assert list(index.search([1, 0, 0], 3).ids) == [1, 0, 2]
    assert list(index.search([0, 0, 1], 1).ids) == [2]  # its prefix is zero


def test_sql_rotates_as_the_adapter_does(conn):
    chunks.create(conn)
    adapter = aw.Adapter.fit(DOCS)
    index = chunks.install(conn, adapter=adapter, width=20)
    assert TwoPass.open(conn, "chunks").adapter.fingerprint == adapter.fingerprint
    stored = one(conn, f"SELECT {chunks.schema(conn)}.prefix(%s)::real[]", chunks.text(UNSEEN[0]))
    expected = UNSEEN[0].astype(np.float64) @ adapter.matrix[:, :20]
    np.testing.assert_allclose(stored, expected / np.linalg.norm(expected), atol=1e-3)
    assert index.plan.width == 20


@pytest.mark.parametrize("passes", [0, 1, 2, 3])
def test_null_zero_and_tied_vectors(conn, passes):
    chunks.create(conn, [[-1, 0], None, [0, 0], [3, 0], [3, 0], [3, 0]], "vector(2)")
    index = chunks.install(conn, passes=passes, queries=None)
    scores, ids = index.search([2, 0], 6)
    assert list(ids) == [3, 4, 5, 2, 0, -1] and list(scores) == [1, 1, 1, 0, -1, -np.inf]
    assert list(index.search([0, 0], 5).scores) == [0] * 5
    assert index.search(np.empty((0, 2))).ids.shape == (0, 10)


@pytest.mark.parametrize("passes", ["auto", 1, 2])
def test_an_empty_table_that_then_grows(conn, passes):
    chunks.create(conn, [], "halfvec(48)")
    index = chunks.install(conn, passes=passes, queries=None)
    assert list(index.search(UNSEEN[0], 2).ids) == [-1, -1]
    chunks.add(conn, DOCS[:1200])
    assert index.search(DOCS[5]).ids[0] == 5
    assert index.tune(passes=2, queries=chunks.TUNING).recall >= 0.9
    assert index.adapter.reflections > 0


@pytest.mark.parametrize("kind, dim", [("vector", 4096), ("halfvec", 6000)])
def test_more_dimensions_than_pgvector_indexes(conn, kind, dim):
    rng = np.random.default_rng(0)
    docs = (rng.standard_normal((150, 12)) @ rng.standard_normal((12, dim))).astype(np.float16)
    chunks.create(conn, docs, f"{kind}({dim})")
    with pytest.raises(ValueError, match="at most 4000; pass passes=2"):
        chunks.install(conn, passes=1, queries=None)
    index = chunks.install(conn, queries=docs[:100], width=32)
    with explained(conn) as used:
        found = index.search(docs[140:]).ids
    assert PREFIX_INDEX in used and recall(found, exact(docs[140:], docs)[1]) >= NEAR_TARGET


@pytest.mark.parametrize("passes", [1, 2, 3])
@pytest.mark.parametrize("metric", ["cosine", "ip", "l2"])
def test_no_magnitude_fails_a_write(conn, metric, passes):
    chunks.create(conn, DOCS[:200])
    index = chunks.install(conn, metric=metric, passes=passes)
    chunks.add(conn, [UNSEEN[0] * 1e15, UNSEEN[1] * 1e-40, np.full(48, -3e38)], start=200)
    assert (200 in index.search(UNSEEN[0], 2).ids) == (metric != "l2") and not chunks.scans(conn)


@pytest.mark.parametrize("scale", [1e-7, 1e7])
@pytest.mark.parametrize("passes", [1, 2])
def test_inner_products_far_outside_fp16(conn, scale, passes):
    docs = (DOCS * LENGTHS * scale)[:1100]
    chunks.create(conn, docs)
    index = chunks.install(conn, metric="ip", passes=passes)
    assert (
        recall(index.search(UNSEEN[:50]).ids, exact(UNSEEN[:50], docs, metric="ip")[1])
        >= NEAR_TARGET
    )
    assert index.plan.ef_search < 200


@pytest.mark.parametrize("passes", [1, 2])
def test_a_column_without_a_declared_dimension(conn, passes):
    chunks.create(conn, DOCS[:300], "vector")
    index = chunks.install(conn, passes=passes)
    chunks.add(conn, [[1, 2, 3]], start=300)
    with explained(conn) as used:
        assert index.search(DOCS[9]).ids[0] == 9
    assert used & {PREFIX_INDEX, FULL_INDEX} and 300 not in index.search(DOCS[9], 400).ids


def test_recall_is_checked_from_end_to_end(conn):
    chunks.create(conn, (DOCS * LENGTHS * 1e7)[:300])  # too long for the third pass's fp16 copies
    with pytest.warns(UserWarning, match="could not be confirmed"):
        index = chunks.install(conn, metric="ip", passes=3, width=8)
    assert index.plan.recall == 1  # so deep a shortlist comes up short, and is scanned instead


def test_an_unreachable_recall_is_reported(conn):
    chunks.create(conn, DOCS[:300])
    with pytest.warns(UserWarning, match="recall=0.9999 could not be confirmed"):
        index = chunks.install(conn, recall=0.9999)
    np.testing.assert_array_equal(index.search(UNSEEN[:9]).ids, exact(UNSEEN[:9], DOCS[:300])[1])


def test_bad_queries(conn):
    chunks.create(conn, DOCS[:20], "halfvec(48)")
    index = chunks.install(conn, passes="auto")
    assert "20 rows need no index" in repr(index)
    bad = np.zeros((2, 48))
    for value in np.nan, np.inf, 1e5:
        bad[1, 3] = value
        with pytest.raises(ValueError, match=rf"query\[1, 3\] is {value}"):
            index.search(bad)
    with pytest.raises(ValueError, match="query has 3 dimensions but 'embedding' has 48"):
        index.search([1, 2, 3])
    with pytest.raises(ValueError, match="k=0"):
        index.search(DOCS[0], 0)
    with pytest.raises(TypeError, match="pass a dict of column values"):
        index.search(DOCS[0], where="tenant = 1")
    for query, k in ([1, 2], 5), (None, 5), (DOCS[0], -1), (DOCS[0], None):
        with pytest.raises(errors.InvalidParameterValue, match="pass 48 dimensions and a k"):
            chunks.call(conn, query, k)
