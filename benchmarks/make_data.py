"""Makes the benchmarks' data sets from their public sources.

    python benchmarks/make_data.py squad scifact

Each gives NAME/, its texts in BEIR's layout with a note of credit, and NAME-ENCODER.npz, its unit
fp16 vectors as `adawidth_fast.formats.read_npz` takes them. Needs sentence-transformers.
"""

import argparse
import json
import re
import shutil
import tempfile
import urllib.request
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from adawidth_fast.adapter.closed_form import unit
from adawidth_fast.embedding import Encoder
from adawidth_fast.formats import qrels_by_row, read_qrels
from adawidth_fast.formats.beir import read_texts
from adawidth_fast.formats.text import read_lines

MOST_QUERIES = {"train": 3000, "test": 1000}  # embedded; the texts keep them all
TREEBANK_MARKS = {"-lrb-": "(", "-rrb-": ")", "-lsb-": "[", "-rsb-": "]", "-lcb-": "{"}
TREEBANK_MARKS |= {"-rcb-": "}", "``": '"', "''": '"'}


def find(source: Path, name: str) -> Path:
    """The one file of this name, at any depth."""
    found = [file for file in source.rglob(name) if "__MACOSX" not in file.parts]
    if len(found) != 1:
        raise ValueError(f"the source has {len(found)} files named {name}; it should have one")
    return found[0]


def untokenised(line: str) -> str:
    text = " ".join(TREEBANK_MARKS.get(token, token) for token in line.split())
    return re.sub(r" (?=[.,?!;:%)\]]|'s\b|n't\b)|(?<=[(\[$]) ", "", text)


def write_squad(source: Path, folder: Path) -> None:
    """Line i of a `tgt` file is a question, and line i of its `src` file has the answer. Questions
    on SQuAD's dev set are the test split, and those on Du et al.'s test set the training split."""
    docs: dict[str, str] = {}  # the id of each text
    queries: dict[str, str] = {}
    for split, part in (("test", "dev"), ("train", "test")):
        questions, sentences = (
            [untokenised(line) for line in read_lines(find(source, name)) if line.strip()]
            for name in (f"tgt-{part}.txt", f"src-{part}.txt")
        )
        if len(questions) != len(sentences):
            raise ValueError(
                f"tgt-{part}.txt has {len(questions)} lines but src-{part}.txt has "
                f"{len(sentences)}; download them again"
            )
        tested, lines = set(queries), ["query-id\tcorpus-id\tscore\n"]
        for question, sentence in zip(questions, sentences, strict=True):
            doc = docs.setdefault(sentence, f"d{len(docs)}")
            if question not in tested:
                lines.append(f"{queries.setdefault(question, f'q{len(queries)}')}\t{doc}\t1\n")
        (folder / "qrels" / f"{split}.tsv").write_text("".join(dict.fromkeys(lines)), "utf-8")
    for name, ids in (("corpus", docs), ("queries", queries)):
        lines = [json.dumps({"_id": key, "text": text}) + "\n" for text, key in ids.items()]
        (folder / f"{name}.jsonl").write_text("".join(lines), "utf-8")


def copy_beir(source: Path, folder: Path) -> None:
    for name in ("corpus.jsonl", "queries.jsonl", "qrels/train.tsv", "qrels/test.tsv"):
        shutil.copyfile(find(source, name), folder / name)


class Recipe(NamedTuple):
    url: str  # of a zip file
    write_texts: Callable[[Path, Path], None]
    file: str
    model: str
    max_tokens: int
    credit: str


RECIPES = {
    "squad": Recipe(
        "https://github.com/xinyadu/nqg/archive/7f8bb00af7881bb8d8eaedc61e38e4114ff43ac6.zip",
        write_squad,
        "squad-mpnet.npz",
        "sentence-transformers/all-mpnet-base-v2",
        96,
        "SQuAD 1.1 (Rajpurkar et al. 2016), with questions and answers by its crowdworkers, and "
        "the answers' sentences as extracted by Du, Shao and Cardie (2017). The text is "
        "untokenised here, and made into a retrieval task with a split of its own. "
        "Licence: CC BY-SA 4.0, https://creativecommons.org/licenses/by-sa/4.0/",
    ),
    "scifact": Recipe(
        "https://public.ukp.informatik.tu-darmstadt.de/thakur/BEIR/datasets/scifact.zip",
        copy_beir,
        "scifact-minilm.npz",
        "sentence-transformers/all-MiniLM-L6-v2",
        256,
        "SciFact (Wadden et al. 2020), with claims and labels by its annotators, as BEIR (Thakur "
        "et al. 2021) distributes it. Licences: the claims and labels CC BY 4.0, "
        "https://creativecommons.org/licenses/by/4.0/; the abstracts, from S2ORC, ODC-By 1.0, "
        "https://opendatacommons.org/licenses/by/1-0/",
    ),
}


def unpacked(source: Path | None, url: str, scratch: Path) -> Path:
    if source is None:
        source = scratch / "download.zip"
        try:
            with urllib.request.urlopen(url, timeout=60) as reply, source.open("wb") as file:
                shutil.copyfileobj(reply, file)
        except OSError as error:
            raise OSError(f"cannot fetch {url} ({error}); download it and pass --source") from error
    if source.is_dir():
        return source
    try:
        with zipfile.ZipFile(source) as archive:
            archive.extractall(scratch / "files")
    except zipfile.BadZipFile as error:
        raise ValueError(f"{source} is not a whole zip file; download {url} again") from error
    return scratch / "files"


def embedded(folder: Path, encoder: Encoder) -> dict[str, np.ndarray]:
    corpus, queries = read_texts(folder / "corpus.jsonl"), read_texts(folder / "queries.jsonl")
    arrays, rng = {"doc_ids": np.array(list(corpus))}, np.random.default_rng(0)
    for split, most in MOST_QUERIES.items():
        qrels = read_qrels(folder / "qrels" / f"{split}.tsv")
        ids = rng.permutation(list(qrels))[:most].tolist()
        by_row = qrels_by_row({query: qrels[query] for query in ids}, ids, list(corpus))
        table = [(query, *judged) for query, grades in by_row.items() for judged in grades.items()]
        vectors = encoder.queries([queries[query] for query in ids])
        arrays[f"{split}_queries"] = unit(vectors).astype(np.float16)
        arrays[f"{split}_ids"], arrays[f"{split}_qrels"] = np.array(ids), np.array(table, np.int32)
    return arrays | {"docs": unit(encoder.documents(list(corpus.values()))).astype(np.float16)}


def make(name: str, source: Path | None, out: Path) -> None:
    recipe, folder = RECIPES[name], out / name
    with tempfile.TemporaryDirectory() as scratch:
        files, texts = unpacked(source, recipe.url, Path(scratch)), Path(scratch, "texts")
        (texts / "qrels").mkdir(parents=True)
        recipe.write_texts(files, texts)
        (texts / "CREDIT.txt").write_text(f"{recipe.credit}\nSource: {recipe.url}\n", "utf-8")
        shutil.copytree(texts, folder, dirs_exist_ok=True)
    arrays = embedded(folder, Encoder(recipe.model, recipe.max_tokens))
    np.savez(out / recipe.file, **arrays, credit=recipe.credit)
    print(f"Wrote {folder} and {out / recipe.file}: {len(arrays['docs'])} documents.")
    print(recipe.credit)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=RECIPES)
    parser.add_argument("--source", type=Path, help="the downloaded zip, or a folder of its files")
    parser.add_argument("--out", type=Path, default=Path(), help="by default, the current folder")
    options = parser.parse_args()
    if options.source and len(options.names) > 1:
        parser.error("--source is for one data set; name only that one")
    try:
        for name in options.names:
            make(name, options.source, options.out)
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from error


if __name__ == "__main__":
    main()
