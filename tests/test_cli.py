import json
import os
import re
import subprocess
import sys
import tracemalloc
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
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


def test_ids_still_name_the_rows_of_a_store_that_lost_some(adawidth):
    store = aw.Store.build(DOCS)
    store.remove([1, 399])
    store.compact()
    store.save("docs.aw")
    Path("run.txt").write_text("".join(f"q0 Q0 d{row} 1 1 t\n" for row in (1, 2, 399)))
    command = f"rerank docs.aw {NAMED} --ids ids.txt"
    assert "2 unknown documents, such as 'd1'" in adawidth(command, 1).err
    assert adawidth(f"{command} --missing skip").out.split()[2::6] == ["d2"]


def test_stale_plans_and_misplaced_stores_are_explained(adawidth):
    store = aw.Store.build(DOCS, adapter=aw.Adapter.identity(96), path="docs.aw")
    store.plans["fast"] = aw.Cascade.fit(store, QUERIES, CANDIDATES, recall=0.9)
    store.save()
    rerank = f"{NAMED} --ids ids.txt --plan fast"
    assert not adawidth(f"rerank docs.aw {rerank}").err
    assert "fast\nTo fit them again, call Cascade.fit" in adawidth("refit docs.aw new.aw").out
    assert "--plan fast runs as exact: this Cascade" in adawidth(f"rerank new.aw {rerank}").err
    Path("run.txt").write_text("".join(f"q0 Q0 d{row} 1 1 t\n" for row in range(400)))
    assert "runs as exact for some queries" in adawidth(f"rerank docs.aw {rerank}").err
    assert "with --overwrite" in adawidth("refit docs.aw new.aw", 1).err
    assert "would overwrite an input" in adawidth("refit docs.aw docs.aw/sub", 1).err
    assert "is a store" in adawidth("tune docs.aw queries.npy -o out.aw", 1).err


def test_alpha_says_when_it_has_only_ranks_to_mix(adawidth):
    Path("run.txt").write_text("qid,docno,rank,similarity\nq0,d1,1,0.9\nq0,d2,2,0.1\n")
    command = f"rerank docs.npy {NAMED} --ids ids.txt"
    assert "minus the ranks" in adawidth(f"{command} --alpha 0.5").err
    assert not adawidth(command).err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("build absent.npy out.aw", "absent.npy: No such file"),
        ("build run.txt out.aw", "run.txt is not a NumPy file"),
        ("build docs.npy out.aw --ids query-ids.txt", "120 ids but there are 400 vectors"),
        ("build docs.npy out.aw --width 97", "width=97 exceeds"),
        ("build docs.npy .", "would overwrite an input"),
        ("build docs.npy out.aw --id-column id", "are for a .parquet file"),
        (f"rerank docs.npy {NAMED} --alpha nan", "--alpha=nan is out of range"),
        ("tune docs.npy queries.npy -o out.aw --query-prompt q", "pass --model too"),
        ("tune docs.npy queries.npy -o x.png --plot x.png", "would overwrite the store"),
        ("tune docs.npy queries.npy -o ..", "would overwrite an input"),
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
        ("tune docs.npy queries.npy -o run.txt/x", "run.txt is a file"),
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
    assert not imported & {"pyarrow", "sentence_transformers", "simsimd"}


def test_a_data_sets_own_ids_name_its_documents(adawidth):
    np.savez("set.npz", docs=DOCS, doc_ids=Path("ids.txt").read_text().split())
    expected = adawidth(f"rerank docs.npy {NAMED} --ids ids.txt").out
    assert adawidth(f"rerank set.npz {NAMED}").out == expected
    adawidth("build set.npz docs.aw")
    assert aw.Store.open("docs.aw").ids[7] == "d7"


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


LABELLED = "--ids ids.txt --query-ids query-ids.txt --qrels qrels.txt"
INPUTS = ["docs.npy", "queries.npy", "run.txt", "ids.txt", "query-ids.txt", "qrels.txt"]


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(
    ("command", "output", "inputs"),
    [
        (f"rerank docs.npy queries.npy run.txt {LABELLED} -o out", "out", INPUTS),
        (f"rerank docs.aw {NAMED} -o out", "out", ["docs.aw/manifest.json"]),
        (f"tune docs.npy queries.npy --run run.txt {LABELLED} -o out", "out", INPUTS),
        (f"tune docs.npy queries.npy --run run.txt {LABELLED} -o out", "out.png", INPUTS),
        ("tune docs.npy queries.npy -o out --plot p.svg", "p-widths.svg", INPUTS[:2]),
        ("bench docs.npy --queries queries.npy --plot p.png", "p.png", INPUTS[:2]),
        ("build docs.npy out --queries queries.npy", "out", INPUTS[:2]),
    ],
)
def test_no_command_writes_over_an_input(adawidth, command, output, inputs, link):
    aw.Store.build(DOCS, path="docs.aw")
    before = everything()
    for name in inputs:
        link(name, output)
        assert "would overwrite an input" in adawidth(command, 1).err
        os.unlink(output)
    assert everything() == before


def test_an_input_is_protected_under_its_own_name_and_inside_a_store(adawidth):
    aw.Store.build(DOCS, path="docs.aw")
    os.symlink("docs.aw", "alias")
    [adapter] = Path("alias").glob("adapter.*")
    before = everything()
    for command in (
        f"rerank docs.npy {NAMED} --ids ids.txt -o run.txt",
        f"rerank docs.npy {NAMED} --ids ids.txt -o docs.aw/../run.txt",
        f"rerank docs.aw {NAMED} --ids ids.txt -o alias/manifest.json",
        f"build docs.npy docs.aw --adapter {adapter}",
    ):
        assert "would overwrite an input" in adawidth(command, 1).err
    assert everything() == before


@pytest.mark.parametrize("alpha", [0, 0.01, 1])
def test_alpha_mixes_the_runs_scores_with_ours(adawidth, alpha):
    adawidth(f"rerank docs.npy {NAMED} --ids ids.txt --alpha {alpha} -k 5 -o out.txt")
    mixed = alpha * -np.arange(30) + (1 - alpha) * true_scores(QUERIES, DOCS, CANDIDATES)
    scores, rows = top_k(mixed, CANDIDATES, 5)
    run = read_run("out.txt").values()
    assert [list(hits) for hits in run] == [[f"d{row}" for row in best] for best in rows]
    np.testing.assert_allclose([list(hits.values()) for hits in run], scores, atol=1e-6)


def test_tune_fits_an_alpha_whose_ndcg_rerank_repeats(adawidth):
    """The first stage knows the answers about as well as the vectors do, in its own units."""
    rng = np.random.default_rng(0)
    docs, queries = DOCS, QUERIES + 0.15 * rng.standard_normal(QUERIES.shape)
    lists = (np.arange(120)[:, None] + np.arange(100)) % 400
    scores = 30 * rng.standard_normal(lists.shape) + 60 * (np.arange(100) == 0)
    lines = (f"{q} Q0 {d} 0 {scores[q, place]} t\n" for (q, place), d in np.ndenumerate(lists))
    Path("run.txt").write_text("".join(lines))
    Path("qrels.txt").write_text("".join(f"{row} 0 {row} 1\n" for row in range(60, 120)))
    np.save("queries.npy", queries)
    labels = [(row, row, 1) for row in range(60)], [(row, 60 + row, 1) for row in range(60)]
    splits = {"train_queries": queries[:60], "test_queries": queries[60:]}
    np.savez("set.npz", docs=docs, train_qrels=labels[0], test_qrels=labels[1], **splits)

    report = " ".join(adawidth("tune set.npz --run run.txt --recall 0.9 -o docs.aw").out.split())
    pattern = r"alone has NDCG@10 (\S+), against (\S+) .* gives (\S+): rerank with --alpha (\S+)\."
    alone, reranked, mixed, alpha = re.search(pattern, report).groups()
    assert float(mixed) > max(float(alone), float(reranked)) + 0.05
    options = f"--qrels qrels.txt --alpha {alpha} --plan cascade-0.9"
    printed = adawidth(f"rerank docs.aw queries.npy run.txt {options}").err
    assert re.findall(r"NDCG@10 (\S+)", printed) == [alone, mixed]


def test_one_long_shortlist_does_not_pad_the_others(adawidth):
    docs, queries = embeddings(docs=20_000, queries=1000, dim=4)
    aw.Store.build(docs, path="docs.aw")
    np.save("queries.npy", queries)
    hits = [*((query, query) for query in range(1000)), *((500, doc) for doc in range(20_000))]
    Path("run.txt").write_text("".join(f"{query} Q0 {doc} 1 1 t\n" for query, doc in hits))
    tracemalloc.start()
    adawidth("rerank docs.aw queries.npy run.txt -k 1000000 -o out.txt")
    adawidth("rerank docs.aw queries.npy run.txt --alpha 0.5")
    printed = adawidth("info docs.aw --queries queries.npy --run run.txt")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6  # padded ids alone would take 160 MB
    run = read_run("out.txt")
    assert list(map(len, run.values())) == [1] * 500 + [20_000] + [1] * 499
    assert "1 unusually long shortlists are cut" in printed.err


def test_parquet_files_serve_as_npy_files_do(adawidth):
    ids = [uuid.UUID(int=row) for row in range(len(DOCS))]
    uuids = pa.array([id_.bytes for id_ in ids], pa.uuid())
    pq.write_table(pa.table({"id": uuids, "old": list(-DOCS), "new": list(DOCS)}), "docs.parquet")
    names = Path("query-ids.txt").read_text().split()
    pq.write_table(pa.table({"qid": names, "v": list(QUERIES)}), "queries.parquet")
    Path("ids.txt").write_text("\n".join(map(str, ids)))
    run = re.sub(r"d(\d+)", lambda name: str(ids[int(name[1])]), Path("run.txt").read_text())
    Path("run.txt").write_text(run)
    columns, asked = "--column new --id-column id", "queries.parquet --query-id-column qid"

    expected = adawidth(f"rerank docs.npy {NAMED} --ids ids.txt").out
    assert adawidth(f"rerank docs.parquet {asked} run.txt {columns}").out == expected
    adawidth("build docs.npy npy.aw --ids ids.txt --queries queries.npy")
    adawidth(f"build docs.parquet docs.aw {columns} --queries queries.parquet")
    stores = aw.Store.open("docs.aw"), aw.Store.open("npy.aw")
    assert stores[0].ids.tolist() == list(map(str, ids))
    np.testing.assert_array_equal(stores[0].vectors(), stores[1].vectors())
    assert (
        "shortlists are yours"
        in adawidth(f"tune docs.parquet {asked} {columns} --run run.txt -o t.aw").out
    )
    assert "No drift" in adawidth(f"info docs.aw --queries {asked} --run run.txt").out


@pytest.mark.parametrize("queries", ["", "--queries queries.npy"])
def test_under_cosine_long_rows_do_not_steer_the_built_adapter(adawidth, queries):
    np.save("long.npy", DOCS * 2.0 ** (20 * (np.arange(len(DOCS)) < 5))[:, None])
    for name in ("docs", "long"):
        adawidth(f"build {name}.npy {name}.aw --metric cosine {queries}")
    assert (
        aw.Store.open("long.aw").adapter.fingerprint == aw.Store.open("docs.aw").adapter.fingerprint
    )


def test_a_run_keeps_its_own_spelling_of_uuids(adawidth):
    ids = [uuid.UUID(int=row << 70) for row in range(len(DOCS))]
    aw.Store.build(DOCS, ids=ids, path="docs.aw")
    Path("hex.run").write_text(f"0 Q0 {ids[171].hex.upper()} 1 2 t\n0 Q0 {ids[5].hex} 2 1 t\n")
    adawidth("rerank docs.aw queries.npy hex.run -o out.run")
    assert read_run("out.run")["0"].keys() == read_run("hex.run")["0"].keys()
