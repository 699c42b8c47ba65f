"""The mining example, the data sets' script and the end-to-end benchmarks, on a little data."""

import json
import re
import runpy
import sys
import zipfile
from pathlib import Path

import faiss
import numpy as np
import pytest
import torch

from adawidth_fast.embedding import Encoder
from adawidth_fast.formats import read_npz
from adawidth_fast.formats.beir import read_texts
from vectors import embeddings

ROOT = Path(__file__).parents[1]
SMALL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

FACTS = {
    "what do bees make?": "Bees turn nectar into honey.",
    "which planet is red?": "Mars looks red because of its rusty dust.",
    "who wrote Hamlet?": "Shakespeare is the author of Hamlet.",
    "what is the longest river?": "The Nile runs farther than any other river.",
    "how do plants get energy?": "Leaves capture sunlight by photosynthesis.",
    "what melts ice on roads?": "Salt is spread on icy roads in winter.",
}


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(script, *arguments):
        monkeypatch.syspath_prepend((ROOT / script).parent)
        monkeypatch.setattr("sys.argv", [script, *map(str, arguments)])
        runpy.run_path(str(ROOT / script), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.setenv("ADAWIDTH_CACHE", str(tmp_path / "cache"))
    threads = torch.get_num_threads()
    yield run
    torch.set_num_threads(threads)


@pytest.fixture
def facts(tmp_path):
    """In BEIR's layout. Query 0 has two answers, and query 1 is a passage too."""
    folder, passages = tmp_path / "facts", [*FACTS.values(), "Honey is from bees.", list(FACTS)[1]]
    (folder / "qrels").mkdir(parents=True)
    for name, texts in (("corpus", passages), ("queries", FACTS)):
        lines = [json.dumps({"_id": str(i), "text": text}) for i, text in enumerate(texts)]
        (folder / f"{name}.jsonl").write_text("\n".join(lines))
    for split, pairs in (("train", ("00", "06", "11", "22", "33")), ("test", ("44", "55"))):
        lines = ["query-id\tcorpus-id\tscore", *(f"{query}\t{doc}\t1" for query, doc in pairs)]
        (folder / "qrels" / f"{split}.tsv").write_text("\n".join(lines))
    return folder


@pytest.fixture
def vectors(tmp_path):
    docs, queries = embeddings(docs=500, queries=80, dim=32)
    np.savez(
        tmp_path / "data.npz", docs=docs, train_queries=queries[:60], test_queries=queries[60:]
    )
    return tmp_path / "data.npz"


def zipped(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def test_the_example_mines_what_sentence_transformers_does(run, facts):
    printed = run("examples/mine_negatives.py", facts, "--negatives", 2)
    assert "5 of 5 rows have the same negatives" in printed


def test_scifact_is_made_from_beirs_zip(run, facts, tmp_path):
    files = {f"scifact/{f.relative_to(facts)}": f.read_bytes() for f in facts.rglob("*.*")}
    source = zipped(tmp_path / "scifact.zip", files)
    run("benchmarks/make_data.py", "scifact", "--source", source, "--out", tmp_path / "out")
    data = read_npz(tmp_path / "out/scifact-minilm.npz")
    assert (data.docs.shape, data.docs.dtype) == ((8, 384), np.float16)
    np.testing.assert_allclose(np.linalg.norm(data.docs.astype(float), axis=1), 1, atol=1e-3)
    assert data.train.qrels[list(data.train.ids).index("0")] == {0: 1, 6: 1}
    nearest = (data.test.queries @ data.docs.T).argmax(axis=1)
    assert [{int(row): 1} for row in nearest] == [data.test.qrels[0], data.test.qrels[1]]
    assert "CC BY 4.0" in (tmp_path / "out/scifact/CREDIT.txt").read_text()


def test_squad_is_made_from_its_tokenised_lines(run, tmp_path, monkeypatch):
    monkeypatch.setattr(
        Encoder, "model", Encoder(SMALL_MODEL).model
    )  # mpnet is five times as large
    bees = "bees -lrb- apis -rrb- do n't sell honey for $ 5 , says ann 's `` guide '' . \n"
    mars, salt = "mars is red . \n", "salt melts ice . \n"
    lines = {
        "src-dev": bees + bees + mars + mars,
        "tgt-dev": "what do bees sell ?\nwho makes honey ?\nwhat is red ?\nwhat is red ?\n",
        "src-test": salt + mars + mars,
        "tgt-test": "what melts ice ?\nwhat is red ?\nwhat melts ice ?\n",
    }
    files = {f"nqg-7f8bb00/data/processed/{name}.txt": text for name, text in lines.items()}
    arguments = "benchmarks/make_data.py", "squad", "--out", tmp_path, "--source"
    run(*arguments, zipped(tmp_path / "nqg.zip", files))
    assert read_texts(tmp_path / "squad/corpus.jsonl") == {
        "d0": "bees (apis) don't sell honey for $5, says ann's \" guide \".",
        "d1": "mars is red.",
        "d2": "salt melts ice.",
    }
    data = read_npz(tmp_path / "squad-mpnet.npz")
    judged = {data.test.ids[row]: grades for row, grades in data.test.qrels.items()}
    assert judged == {"q0": {0: 1}, "q1": {0: 1}, "q2": {1: 1}}
    assert (list(data.train.ids), data.train.qrels) == (["q3"], {0: {2: 1, 1: 1}})

    files.popitem()
    with pytest.raises(SystemExit, match=r"0 files named tgt-test\.txt"):
        run(*arguments, zipped(tmp_path / "part.zip", files))
    with pytest.raises(SystemExit, match="is not a whole zip file"):
        run(*arguments, tmp_path / "squad/corpus.jsonl")


def test_every_way_of_mining_agrees(run, vectors):
    printed = run("benchmarks/mining.py", vectors, "--rows", 2500, "--rounds", 1)
    recalls = list(map(float, re.findall(r"recall (\S+)", printed)))
    assert len(recalls) == 13
    assert min(recalls) > 0.99


def test_the_refiners_have_the_same_recall(run, vectors):
    options = "--rows", 1000, "--index", "PQ8x4fs", "--depths", 50, "--rounds", 1, "--levels"
    printed = run("benchmarks/faiss_refine.py", vectors, *options)
    theirs, ours = map(float, re.search(r"\| 50 \| 1 \| (\S+), (\S+)", printed).groups())
    assert ours == pytest.approx(theirs, abs=0.01)
    assert ours > 0.8


@pytest.mark.skipif(
    sys.platform != "linux" or not hasattr(faiss, "IO_FLAG_MMAP_IFC"),
    reason="needs /proc, and a Faiss that maps flat indexes",
)
def test_every_rescorer_from_disk_reaches_the_recall(run, vectors):
    printed = run("benchmarks/disk_pipeline.py", vectors, "--rows", 600, "--recalls", 0.95)
    recalls = list(map(float, re.findall(r"candidates \| (\S+)", printed)))
    assert len(recalls) == 8
    assert min(recalls) > 0.88
