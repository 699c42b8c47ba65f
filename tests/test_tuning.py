from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import pytrec_eval

import adawidth_fast as aw
from adawidth_fast.timing import Timing
from adawidth_fast.tuning import Trial, tune
from adawidth_fast.tuning.splits import split_queries
from adawidth_fast.tuning.trials import recommend
from vectors import embeddings, shortlists

DOCS, QUERIES = embeddings(docs=800, queries=400, dim=192)
IDS = [f"doc-{row}" for row in range(len(DOCS))]
HELD_OUT = list(range(300, 400))


@pytest.fixture(scope="module")
def tuned():
    qrels = {row: {IDS[row]: 1} for row in range(len(QUERIES))}
    lists = shortlists(QUERIES, DOCS, 60)
    candidates = [[IDS[doc] for doc in docs[: 60 - row % 3]] for row, docs in enumerate(lists)]
    options = {"ids": IDS, "candidates": candidates, "held_out": HELD_OUT, "steps": 5}
    return tune(DOCS, QUERIES, qrels, recall=0.95, adapter="trained", **options), candidates[300:]


def test_the_report_is_what_the_saved_plans_give_on_held_out_queries(tuned, tmp_path):
    tuning, candidates = tuned
    tuning.store.save(tmp_path / "docs.aw")
    store, queries = aw.Store.open(tmp_path / "docs.aw"), QUERIES[HELD_OUT]
    assert (store.metric, tuning.recommended.adapter) == ("cosine", "trained")
    assert store.plans["recommended"] == tuning.recommended.plan
    assert {trial.adapter for trial in tuning.trials} == {"closed-form", "trained"}
    judge = pytrec_eval.RelevanceEvaluator({IDS[q]: {IDS[q]: 1} for q in HELD_OUT}, {"ndcg_cut.10"})
    exact = aw.rerank(queries, store, candidates).ids
    saved = [trial for trial in tuning.trials if trial.adapter == tuning.recommended.adapter]
    assert {type(trial.plan) for trial in saved} == {aw.Exact, aw.Cascade, aw.Router, aw.Prefix}
    for trial in saved:
        scores, ids = aw.rerank(queries, store, candidates, plan=trial.name)
        rows = zip(HELD_OUT, ids, scores.tolist(), strict=True)
        judged = judge.evaluate({IDS[q]: dict(zip(i, s, strict=True)) for q, i, s in rows})
        assert trial.ndcg == pytest.approx(np.mean([q["ndcg_cut_10"] for q in judged.values()]))
        shared = (ids[:, :, None] == exact[:, None]).sum()
        assert trial.recall == pytest.approx(shared / exact.size)
        cost = aw.explain(queries, store, candidates, plan=trial.name)
        assert trial.bytes_read == cost.bytes_read.mean()


def test_the_plot_is_drawn_in_the_named_format(tuned, tmp_path):
    tuned[0].plot(tmp_path / "plot.svg")
    assert "NDCG@10" in (tmp_path / "plot.svg").read_text(encoding="utf-8")
    with pytest.raises(ValueError, match=r"\.png, \.svg or \.pdf"):
        tuned[0].plot(tmp_path / "plot.txt")


def test_few_unlabelled_queries_leave_out_what_they_cannot_fit():
    tuning = tune(3 * DOCS, QUERIES[:40], depth=50)
    assert tuning.store.metric == "ip"
    assert all(trial.ndcg is None for trial in tuning.trials)
    notes = "\n".join(tuning.notes)
    assert "cascade-0.99 is left out: recall=0.99 needs at least 99 queries" in notes
    assert "no adapter was trained" in notes
    assert tuning.recommended.name == "exact"


def test_self_matches_leave_the_shortlists():
    qrels, own = {row: {row: 1} for row in range(40)}, pd.Series(range(40), index=range(40)[::-1])
    kept, dropped = (tune(DOCS, DOCS[:40], qrels, depth=20, self_ids=ids) for ids in (None, own))
    assert (kept.recommended.ndcg, dropped.recommended.ndcg) == (1, 0)


@pytest.mark.parametrize("count", [20, 150, 700, 50000])
def test_no_query_is_in_two_parts(count):
    parts = split_queries(count, 0.99, None, True, 0)
    assert len(set(np.concatenate(parts))) == sum(map(len, parts)) == count
    assert len(parts.held_out)
    assert len(parts.plans) >= min(300, count - len(parts.held_out))


def test_the_fastest_plan_that_keeps_the_recall_is_recommended():
    def trial(plan, recall, seconds):
        return Trial("a", repr(plan), plan, recall, 0.002, None, 0, 0, Timing(*[seconds] * 3))

    exact, prefix = trial(aw.Exact(), 1, 10), trial(aw.Prefix(64), 0.991, 1)
    cascade = trial(aw.Cascade(None, 10, 0.99, (), ()), 0.988, 5)
    assert recommend([exact, cascade, prefix], 0.99) is cascade
    assert recommend([exact, cascade, prefix], 0.95) is prefix
    assert recommend([exact, cascade, prefix], 1) is exact
    assert recommend([exact, replace(cascade, recall=0.97)], 0.99) is exact
    assert recommend([exact, replace(cascade, time=Timing(9.5, 9, 10))], 0.99) is exact


def test_bytes_decide_where_the_times_overlap():
    light = Trial("closed-form", "exact", aw.Exact(), 1, 0, None, 0, 100, Timing(12, 10, 15))
    heavy = replace(light, adapter="trained", bytes_read=170, time=Timing(9, 8, 11))
    assert recommend([heavy, light], 0.99) is light
    assert recommend([replace(heavy, time=Timing(9, 8, 9.5)), light], 0.99).adapter == "trained"


def test_a_plan_with_a_better_ndcg_is_named_with_the_way_to_keep_it(tuned):
    chosen = replace(tuned[0].recommended, adapter="closed-form", ndcg=0.625)

    def advice(**changes):
        other = replace(chosen, name="prefix-128", **changes)
        return " ".join(replace(tuned[0], recommended=chosen, trials=[chosen, other]).advice())

    assert advice(ndcg=0.626) == ""
    assert "0.6900 against 0.6250" in advice(ndcg=0.69)
    assert "saved too: use --plan prefix-128" in advice(ndcg=0.69)
    assert "again with --adapter trained, and use --plan prefix-128" in advice(
        ndcg=0.69, adapter="trained"
    )


def test_alpha_is_never_fitted_on_held_out_labels():
    lists = shortlists(QUERIES[:40], DOCS, 20)
    scores, qrels = -np.tile(np.arange(20), (40, 1)), {row: {lists[row, 0]: 1} for row in range(10)}
    with pytest.warns(UserWarning, match="no positive grade"):
        tuning = tune(
            DOCS, QUERIES[:40], qrels, candidates=lists, candidate_scores=scores, held_out=range(10)
        )
    assert tuning.interpolation == (1, None, None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"queries": QUERIES[:5]}, "there are 5 queries.*at least 20"),
        ({"docs": DOCS[:0]}, "docs is empty"),
        ({"queries": QUERIES[:, :10]}, "10"),
        ({"qrels": {0: {5000: 1}}}, "names document 5000"),
        ({"qrels": {}}, "no positive grade"),
        ({"candidates": [[1]]}, "candidates has 1 entries but there are 400 queries"),
        ({"candidate_scores": [[1.0]] * 400}, "without candidates"),
        ({"candidates": [[1, 2]] * 400, "candidate_scores": [[1.0]] * 400}, "a score for each id"),
        ({"held_out": [400]}, "from 0 to 399"),
        ({"held_out": range(400)}, "hold out only a part"),
        ({"recall": 99}, "recall=99 is out of range"),
        ({"adapter": "trained"}, "a trained adapter takes 100 queries"),
        ({"depth": 5}, "depth=5 is out of range"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        tune(**{"docs": DOCS, "queries": QUERIES, **changes})
