"""The commands and examples that embed texts, on the real model and a few short ones."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import adawidth_fast as aw
from adawidth_fast.cli import main
from adawidth_fast.demo.corpus import documented_functions
from adawidth_fast.demo.search import MODEL
from adawidth_fast.embedding import Encoder


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ADAWIDTH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def run(capsys, *arguments):
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, arguments)))
    return capsys.readouterr()


def test_the_demos_documents_do_not_give_their_queries_away():
    functions = documented_functions(100)
    assert len({function.summary for function in functions}) == 100
    assert not any(function.summary in function.code for function in functions)


def test_the_demo_finds_the_function_and_then_runs_from_its_cache(capsys, monkeypatch):
    first = run(capsys, "demo", "--functions", 100).out
    assert "shutil._unpack_zipfile" in first
    assert float(re.search(r"adawidth, exact +\S+ +(\S+)", first)[1]) >= 0.99
    assert "cascade-0.9" in first
    monkeypatch.delattr(Encoder, "model")
    again = run(capsys, "demo", "--functions", 100).out
    assert again.partition("On 50")[0] == first.partition("On 50")[0]


def test_a_damaged_cache_is_rebuilt_and_other_texts_miss_it(cache):
    encoder = Encoder(MODEL)
    vectors = encoder.documents(["a cat", "a dog"])
    [file] = cache.iterdir()
    file.write_bytes(file.read_bytes()[:200])
    np.testing.assert_array_equal(encoder.documents(["a cat", "a dog"]), vectors)
    np.testing.assert_allclose(encoder.documents(["a dog", "a cat"]), vectors[::-1], atol=1e-6)


def test_prompts_are_the_given_or_the_saved_ones_and_have_their_own_cache():
    plain = Encoder(MODEL)
    expected = plain.documents(["query: cat", "passage: cat", "cat"])
    given = Encoder(MODEL, query_prompt="query: ", document_prompt="passage: ")
    found = [given.queries(["cat"]), given.documents(["cat"]), plain.documents(["cat"])]
    np.testing.assert_allclose(np.concatenate(found), expected, atol=1e-5)
    plain.model.prompts["passage"] = "passage: "
    assert plain.prompts == {"query": "", "document": "passage: "}


@pytest.fixture
def beir(tmp_path):
    things = ["cat", "dog", "horse", "apple", "bread", "piano", "river", "hammer"]
    pairs = [(colour, thing) for colour in ("red", "blue", "old") for thing in things]
    for name, prefix, form in (("corpus", "d", "a {} {}"), ("queries", "q", "{1} that is {0}")):
        records = [{"_id": f"{prefix}{i}", "text": form.format(*p)} for i, p in enumerate(pairs)]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
    (tmp_path / "qrels").mkdir()
    lines = [f"q{i}\td{i}\t1" for i in range(len(pairs))]
    header = "query-id\tcorpus-id\tscore"
    (tmp_path / "qrels/test.tsv").write_text("\n".join([header, *lines, "q0\tgone\t1"]))
    return tmp_path


def test_tune_embeds_a_beir_folder(beir, capsys):
    printed = run(
        capsys, "tune", beir, "--model", MODEL, "--query-prompt", "find: ", "-o", beir / "docs.aw"
    )
    assert "query prompt 'find: ', document prompt ''" in printed.out
    assert "1 judgements of unknown documents (such as 'gone')" in printed.err
    assert "self-matches dropped" in " ".join(printed.out.split())
    assert float(re.search(r"exact \* +1.0000 +(\S+)", printed.out)[1]) > 0.9
    assert aw.Store.open(beir / "docs.aw").ids.tolist() == [f"d{i}" for i in range(24)]


def test_tune_judges_the_bm25_examples_run(beir, capsys, monkeypatch):
    script = Path(__file__).parents[1] / "examples" / "bm25_run.py"
    monkeypatch.setattr("sys.argv", [script.name, str(beir), str(beir / "bm25.run")])
    runpy.run_path(str(script))
    options = "--model", MODEL, "--run", beir / "bm25.run", "-o", beir / "docs.aw"
    assert "first stage alone has NDCG@10 1.0000" in run(capsys, "tune", beir, *options).out


@pytest.mark.parametrize(("example", "stages"), [("bm25_hybrid", 5), ("cross_encoder", 3)])
def test_every_stage_of_an_example_finds_the_answers(beir, capsys, monkeypatch, example, stages):
    script = Path(__file__).parents[1] / "examples" / f"{example}.py"
    monkeypatch.syspath_prepend(script.parent)
    monkeypatch.setattr("sys.argv", [script.name, str(beir), "--queries", "12"])
    runpy.run_path(str(script))
    scores = re.findall(r"NDCG@10 (\S+)", capsys.readouterr().out)
    assert len(scores) == stages
    assert min(map(float, scores)) > 0.85
