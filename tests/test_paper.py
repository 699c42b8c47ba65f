import csv
import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
import pytrec_eval
import torch

from adawidth_fast.formats import Dataset, Split
from vectors import embeddings, unit

DOCS, QUERIES = embeddings(docs=600, queries=200, dim=160)
METHODS = (
    "truncation closed-form matryoshka-adaptor smec dime learning-to-select adapter router "
    "adapter+router cascade full"
)


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield importlib.import_module
    torch.set_num_threads(before)


@pytest.fixture
def run(load, monkeypatch, tmp_path):
    """Runs a script on a small data set, and returns the rows of one of its tables."""
    labels = np.array([(i, i, 1) for i in range(200)])
    np.savez(
        tmp_path / "data.npz",
        docs=DOCS,
        train_queries=QUERIES[:150],
        train_qrels=labels[:150],
        test_queries=QUERIES[150:],
        test_qrels=labels[150:] - [150, 0, 0],
    )

    def run_script(script, table, *options):
        paths = ["--data", str(tmp_path / "data.npz"), "--out", str(tmp_path)]
        monkeypatch.setattr(sys, "argv", [script, *paths, *options])
        load(script).main()
        return list(csv.DictReader((tmp_path / table).read_text().splitlines()))

    return run_script


def trec_ndcg(width, metric):
    queries, docs = QUERIES[150:].astype(np.float64), DOCS.astype(np.float64)
    mined = np.argsort(-(queries[:, :64] @ docs[:, :64].T), axis=1)[:, :500]
    scores = queries[:, :width] @ (unit if metric == "cosine" else np.array)(docs[:, :width]).T
    ranked = {str(i): {str(doc): scores[i, doc] for doc in row} for i, row in enumerate(mined)}
    qrels = {str(i): {str(150 + i): 1} for i in range(50)}
    found = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.10"}).evaluate(ranked)
    return np.mean([measures["ndcg_cut_10"] for measures in found.values()])


def test_every_method_is_run_and_scored_as_trec_eval_would(run, load, monkeypatch, tmp_path):
    ours = load("reproduction.ours")
    monkeypatch.setattr(ours, "ROUTES", {(32, 64, 128): (48,)})
    monkeypatch.setattr(ours, "ABLATIONS", dict(list(ours.ABLATIONS.items())[:3]))
    rows = run("paper", "results.csv", "--steps", "2", "--trials", "1")
    table = {(row["method"], row["metric"], float(row["width"])): row for row in rows}
    for metric in ("ip", "cosine"):
        assert set(METHODS.split()) <= {row["method"] for row in rows if row["metric"] == metric}
        for method, width in (("truncation", 32), ("full", 160)):
            reported = float(table[method, metric, width]["ndcg"])
            assert reported == pytest.approx(trec_ndcg(width, metric), abs=2e-3)
    assert float(table["dime-magnitude", "ip", 32]["bytes"]) > 64
    assert float(table["truncation", "ip", 32]["bytes"]) == 64
    assert {"claims.csv", "ablations.csv", "width.png"} <= {p.name for p in tmp_path.iterdir()}


def test_faiss_pipelines_reach_the_exact_result(run):
    rows = run("paper_faiss", "faiss.csv", "--rounds", "1", "--queries", "20")
    for family in ("HNSW", "IVF"):
        chosen = [r for r in rows if (r["family"], r["system"]) == (family, "prefix 53 + rerank")]
        assert max(float(row["recall"]) for row in chosen) > 0.99


def test_a_test_split_alone_is_halved_and_own_ids_are_dropped(load):
    names = [f"t{i}" for i in range(600)]
    test = Split(DOCS[:220], names[:220], {i: {i + 1: 1} for i in range(220)})
    task = load("reproduction.protocol").make_task(Dataset(DOCS, names, None, test), 999, 999)
    answers = [min(grades) for split in task[1:] for grades in split.qrels.values()]
    assert sorted(answers) == list(range(1, 221))
    for i, shortlist in enumerate(task.test.candidates):
        assert min(task.test.qrels[i]) - 1 not in shortlist


def test_masks_are_scored_and_counted_on_their_own_coordinates(load):
    protocol, masks = load("reproduction.protocol"), load("reproduction.masks")
    kept = np.isin(np.arange(160), [0, 31, 32, 135])[None]
    assert protocol.mask_bytes(kept) == 3 * 64
    queries = protocol.Queries(QUERIES[:1], {}, np.arange(600)[None])
    expected = np.argsort(-(unit(DOCS[:, kept[0]]) @ QUERIES[0, kept[0]]))[:10]
    np.testing.assert_array_equal(masks.rank_masked(queries, DOCS, kept, "cosine")[0], expected)


def test_bootstrap_agrees_with_the_normal_interval(load):
    values = np.random.default_rng(0).normal(0.3, 1, 400)
    found, error = load("reproduction.report").interval("x", values), 1.96 * values.std() / 20
    assert found["x_low"] == pytest.approx(values.mean() - error, abs=0.1 * error)
    assert found["x_high"] == pytest.approx(values.mean() + error, abs=0.1 * error)
