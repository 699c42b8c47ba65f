import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import pytrec_eval
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import adawidth_fast as aw
from adawidth_fast.evaluation import evaluate, recall, to_run

SECOND_PLACE = pytest.approx(0.6309, abs=1e-4)
names = st.sampled_from(["a", "b", "B", "9", "10", "q1", "q2", "é", "x1", "x10", "x2"])
SCORES = [-1.0, 0.0, 0.5, 1.0, 1.0 + 1e-12, 1.0 + 1e-6, 7.0, 1e300]
scores = st.sampled_from(SCORES)
queries = st.sampled_from(["q1", "q2", "q3"])


@settings(max_examples=200)
@given(
    run=st.dictionaries(queries, st.dictionaries(names, scores, min_size=1)),
    qrels=st.dictionaries(
        queries, st.dictionaries(names, st.integers(0, 3), min_size=1), min_size=1
    ),
    k=st.sampled_from([1, 3, 10]),
    drop=st.booleans(),
)
def test_ndcg_agrees_with_trec_eval(run, qrels, k, drop):
    # pytrec_eval has trec_eval 9's float32, so it gets scores in the same order that survive it.
    kept = {
        q: {d: SCORES.index(s) for d, s in hits.items() if not drop or d != q}
        for q, hits in run.items()
    }
    theirs = pytrec_eval.RelevanceEvaluator(qrels, {f"ndcg_cut.{k}"}).evaluate(kept)
    expected = {q: theirs.get(q, {}).get(f"ndcg_cut_{k}", 0.0) for q in qrels}
    ours = evaluate(run, qrels, k, drop_self_matches=drop)
    assert ours.per_query == pytest.approx(expected)
    assert ours.ndcg == pytest.approx(np.mean(list(expected.values())))


def test_ties_rank_by_descending_name_compared_as_strings():
    assert evaluate({"q": {"a": 1.0, "b": 1.0}}, {"q": {"a": 1}}).ndcg == SECOND_PLACE
    assert evaluate({"q": {10: 1.0, 9: 1.0}}, {"q": {10: 1}}).ndcg == SECOND_PLACE


def test_scores_that_only_float32_would_tie_keep_their_order():
    assert evaluate({"q": {"a": 1 + 1e-12, "b": 1.0}}, {"q": {"a": 1}}).ndcg == 1


@pytest.mark.parametrize(
    "form",
    [lambda ids: pd.Series(ids, index=[2, 1, 0]), pd.Index, pl.Series, pa.array, torch.tensor],
)
def test_ids_are_taken_by_position(form):
    result = form([3.0, 2.0, 1.0]), form([0, 1, 2])
    assert to_run(result, doc_ids=form([7, 8, 9])) == {"0": {"7": 3, "8": 2, "9": 1}}
    run = to_run(([[1.0], [], [2.0]], [[0], [], [2]]), query_ids=form([4, 5, 6]))
    assert run == {"4": {"0": 1}, "5": {}, "6": {"2": 2}}


def test_a_negative_grade_gains_nothing():
    assert evaluate({"q": {"a": 2.0, "b": 1.0}}, {"q": {"a": -1, "b": 2}}).ndcg == SECOND_PLACE


def test_a_self_match_is_dropped_before_the_cut_and_the_rule_is_stated():
    run, qrels = {"q1": {"q1": 2.0, "d1": 1.0}}, {"q1": {"d1": 1}}
    kept, dropped = evaluate(run, qrels), evaluate(run, qrels, 1, drop_self_matches=True)
    assert (kept.ndcg, dropped.ndcg) == (SECOND_PLACE, 1.0)
    assert "self-matches kept" in str(kept)
    assert "self-matches dropped" in str(dropped)
    assert "q1" in run["q1"]


def test_queries_that_cannot_score_are_counted():
    result = evaluate({"q1": {"d": 1.0}, "q9": {"d": 1.0}}, {"q1": {"d": 1}, "q2": {"d": 1}})
    assert (result.ndcg, result.missing, result.unjudged) == (0.5, 1, 1)
    assert "1 missing from the run" in str(result)
    assert evaluate({"q": {"d": 1.0}}, {"q": {"d": 0}}).without_positive == 1


def test_padding_and_repeats_never_reach_a_run():
    docs = np.array([[1, 0], [0, 1], [9, 9]], np.float32)
    result = aw.rerank([[-1, -1]], docs, [[0, -1, 1]], k=3)
    assert to_run(result, ["q"], ["a", "b", "c"]) == {"q": {"a": -1.0, "b": -1.0}}
    assert to_run(([2.0, -np.inf], np.array(["a", None]))) == {"0": {"a": 2.0}}
    repeated = to_run(([[3.0, 2.0, 1.0]], [[2, 2, 0]]))
    assert repeated == {"0": {"2": 3.0, "0": 1.0}}
    assert evaluate(repeated, {0: {2: 1}}).ndcg == 1.0


def test_recall_ignores_order_and_padding():
    found, expected = [[2, 1, -1], [5, -1, -1], [-1, -1, -1]], [[1, 2, 3], [6, -1, -1], [-1] * 3]
    assert recall(found, expected) == pytest.approx([2 / 3, 0, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: evaluate({"q": {"d": 1.0}}, {}), "qrels is empty"),
        (lambda: evaluate({"q": {"d": np.nan}}, {"q": {"d": 1}}), r"run\['q'\]\['d'\] is nan"),
        (lambda: evaluate({}, {"q": {"d": 1}}, k=0), "k=0 is out of range"),
        (lambda: to_run(([[1.0]], [[0]]), ["a", "b"]), "2 ids but the result has 1"),
        (lambda: to_run(([[1.0], [1.0]], [[0], [0]]), ["a", "a"]), "repeats 'a'"),
        (lambda: to_run(([[1.0]], [[-2]]), None, ["a", "b"]), "holds -2, but doc_ids names rows"),
        (lambda: recall([[1]], [[1], [2]]), "1 queries but expected has 2"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
