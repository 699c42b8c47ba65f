import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import pytrec_eval

import adawidth_fast as aw
from adawidth_fast.cli import main
from adawidth_fast.formats import read_run
from vectors import embeddings, shortlists, top_k, true_scores

DOCS, QUERIES = embeddings(docs=400, queries=120, dim=96)
CANDIDATES = shortlists(QUERIES, DOCS, 30)
NAMED = "queries.npy run.txt --query-ids query-ids.txt"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ADAWIDTH_DEBUG", raising=False)
    np.save("docs.npy", DOCS)
    np.save("queries.npy", QUERIES)
    Path("ids.txt").write_text("".join(f"d{row}\n" for row in range(len(DOCS))))
    Path("query-ids.txt").write_text("".join(f"q{row}\n" for row in range(len(QUERIES))))
    Path("qrels.txt").write_text("".join(f"q{row} 0 d{row} 1\n" for row in range(len(QUERIES))))
    hits = ((query, rank, doc) for (query, rank), doc in np.ndenumerate(CANDIDATES))
    Path("run.txt").write_text("".join(f"q{q} Q0 d{d} {r + 1} {-r} first\n" for q, r, d in hits))


@pytest.fixture
def adawidth(capsys):
    def run(command, status=0):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed

    return run


@pytest.mark.parametrize(
    ("build", "docs"),
    [
        ("build docs.npy docs.aw --ids ids.txt", "docs.aw"),
        ("build docs.npy docs.aw --adapter identity --no-sketch", "docs.aw --ids ids.txt"),
        ("info", "docs.npy --ids ids.txt"),
    ],
)
def test_a_run_is_reranked_as_float64_and_trec_eval_have_it(adawidth, build, docs):
    adawidth(build)
    printed = adawidth(f"rerank {docs} {NAMED} -k 10 --qrels qrels.txt -o out.txt")
    run = read_run("out.txt")
    best, _ = top_k(true_scores(QUERIES, DOCS, CANDIDATES), CANDIDATES, 10)
    assert list(run) == [f"q{row}" for row in range(len(QUERIES))]
    rows = np.array([[int(doc[1:]) for doc in hits] for hits in run.values()])
    np.testing.assert_allclose(true_scores(QUERIES, DOCS, rows), best, atol=5e-4)
    np.testing.assert_allclose([list(hits.values()) for hits in run.values()], best, atol=5e-4)
    qrels = pytrec_eval.parse_qrel(Path("qrels.txt").read_text().splitlines())
    judged = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.10"}).evaluate(run)
    mean = np.mean([query["ndcg_cut_10"] for query in judged.values()])
    assert f"after   NDCG@10 {mean:.4f}" in printed.err


def test_integer_ids_unknown_documents_and_self_matches(adawidth):
    np.save("numbers.npy", np.arange(len(DOCS)) * 10)
    adawidth("build docs.npy docs.aw --ids numbers.npy")
    names = ("0", "10", "11", "010", "-1", "9" * 19, "x")
    Path("run.txt").write_text("".join(f"0 Q0 {name} 1 1 t\n" for name in names))
    command = "rerank docs.aw queries.npy run.txt -k 1000000000"
    assert "5 unknown documents" in adawidth(command, 1).err
    printed = adawidth(f"{command} --missing skip")
    assert [line.split()[2] for line in printed.out.splitlines()] == ["0", "10"]
    assert printed.err.startswith("warning: run.txt names 5 unknown documents")
    printed = adawidth(f"{command} --missing skip --drop-self-matches")
    assert [line.split()[2] for line in printed.out.splitlines()] == ["10"]


def test_qrels_of_unknown_documents_are_counted_and_the_run_is_utf8_in_any_locale():
    Path("ids.txt").write_bytes("".join(f"é{row}\n" for row in range(len(DOCS))).encode())
    Path("run.txt").write_bytes("q0 Q0 é0 1 1 t\n".encode())
    arguments = f"-m adawidth_fast.cli rerank docs.npy {NAMED} --ids ids.txt --qrels qrels.txt"
    ascii_only = {**os.environ, "PYTHONIOENCODING": "ascii"}
    command = [sys.executable, *arguments.split()]
    done = subprocess.run(command, capture_output=True, env=ascii_only, timeout=600, check=True)
    assert done.stdout.startswith("q0 Q0 é0 1 ".encode())
    assert b"qrels.txt names 120 unknown documents" in done.stderr


def test_tune_saves_a_store_whose_plans_rerank_and_info_use(adawidth):
    labelled = "--ids ids.txt --query-ids query-ids.txt --qrels qrels.txt --run run.txt"
    printed = adawidth(f"tune docs.npy queries.npy {labelled} --recall 0.9 -o docs.aw").out
    assert "NDCG@10" in printed
    assert "shortlists are yours, 30 candidates" in printed
    for plot in ("docs.aw.png", "docs.aw-widths.png"):
        assert Path(plot).read_bytes().startswith(b"\x89PNG")
    assert len(adawidth(f"rerank docs.aw {NAMED} --plan recommended").out.splitlines()) == 1200
    asked = "--queries queries.npy --run run.txt --query-ids query-ids.txt"
    facts = json.loads(adawidth(f"info docs.aw {asked} --verify --json").out)
    assert (facts["store"]["rows"], facts["store"]["ids"]) == (400, "strings")
    assert facts["drift"]["plans"]["cascade-0.9"]["recall"] > 0.85


def test_tune_holds_out_the_test_split_of_a_data_set(adawidth, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    splits = {"train_queries": QUERIES[50:], "test_queries": QUERIES[:50]}
    np.savez("set.npz", docs=DOCS, test_qrels=[(row, row, 1) for row in range(50)], **splits)
    printed = adawidth("tune set.npz -o docs.aw --depth 30")
    split = "70 fitted the plans, and 50 were held out, 50 of them with labels"
    assert split in " ".join(printed.out.split())
    assert "no plot will be drawn" in printed.err


def test_info_reports_drift_and_refit_mends_it(adawidth):
    store = aw.Store.build(DOCS, path="docs.aw")
    assert "No drift found" in adawidth("info docs.aw --check").out
    store.add(embeddings(docs=4000, dim=96, seed=1)[0])
    store.save()
    assert "no longer suits" in adawidth("info docs.aw --check", 3).out
    adawidth("refit docs.aw docs.aw")
    assert "4400" in adawidth("info docs.aw --check").out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("build absent.npy out.aw", "absent.npy: No such file"),
        ("build run.txt out.aw", "run.txt is not a NumPy file"),
        ("build docs.npy out.aw --ids query-ids.txt", "120 ids but there are 400 vectors"),
        ("build docs.npy out.aw --width 97", "width=97 exceeds"),
        ("build docs.npy .", "is not a store"),
        ("build docs.npy out.aw --adapter run.txt", "run.txt is not an adapter"),
        ("info .", "is not a store"),
        ("info --verify", "name one"),
        ("rerank docs.npy queries.npy run.txt", "pass --query-ids"),
        (f"rerank docs.npy {NAMED}", "pass the documents' ids with --ids"),
        (f"rerank docs.npy {NAMED} --plan fast", "--plan fast is unknown"),
        (f"rerank docs.npy {NAMED} -o absent/out.txt", "there is no folder absent"),
        ("rerank docs.npy queries.npy qrels.txt", "qrels.txt, line 1: found 4 fields, not 6"),
        ("tune docs.npy -o out.aw", "needs sample queries"),
        ("tune . -o out.aw", "name a model"),
        ("tune docs.npy queries.npy -o run.txt", "run.txt is a file"),
        ("tune docs.npy queries.npy -o out.aw --plot x.gif", ".png, .svg or .pdf"),
        ("tune docs.npy queries.npy -o out.aw --qrels qrels.txt", "unknown queries"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(adawidth, command, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    printed = adawidth(command, 1)
    assert printed.err.startswith("error: ")
    assert printed.err.count("\n") == 1
    assert message in printed.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_starting_imports_no_heavy_package():
    command = [sys.executable, "-X", "importtime", "-m", "adawidth_fast.cli", "info"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=True)
    assert "instruction set" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "sklearn", "matplotlib", "faiss", "psycopg", "ray", "pandas"}


def test_a_data_sets_own_ids_name_its_documents(adawidth):
    np.savez("set.npz", docs=DOCS, doc_ids=Path("ids.txt").read_text().split())
    expected = adawidth(f"rerank docs.npy {NAMED} --ids ids.txt").out
    assert adawidth(f"rerank set.npz {NAMED}").out == expected
    adawidth("build set.npz docs.aw")
    assert aw.Store.open("docs.aw").ids[7] == "d7"


def test_rerank_never_writes_over_its_vectors(adawidth):
    refusal = adawidth(f"rerank docs.npy {NAMED} --ids ids.txt -o queries.npy", status=1).err
    assert "would overwrite an input" in refusal
    assert (np.load("queries.npy") == QUERIES).all()
