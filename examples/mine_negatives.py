"""Mines hard negatives for sentence-transformers, beside that library's `mine_hard_negatives`.

A query's hard negatives are the passages nearest to it that do not answer it.
Needs `pip install datasets sentence-transformers`.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from datasets import Dataset
from sentence_transformers import SentenceTransformer
from sentence_transformers.util import mine_hard_negatives

import adawidth_fast as aw
from adawidth_fast.formats import read_qrels
from adawidth_fast.formats.beir import read_texts
from adawidth_fast.timing import time_calls


def mine(
    answers: dict[str, list[str]],
    passages: list[str],
    query_vectors: np.ndarray,
    passage_vectors: np.ndarray,
    count: int,
) -> Dataset:
    """A row of (query, positive, negative_1, ...) for each answer to each query."""
    row_of = {passage: row for row, passage in enumerate(passages)}
    # A passage that repeats the query is no negative either.
    known = [
        [row_of[text] for text in (query, *positives) if text in row_of]
        for query, positives in answers.items()
    ]
    store = aw.Store.build(passage_vectors, metric="cosine")
    nearest = aw.search(query_vectors, store, count, exclude=known).ids.tolist()
    rows = [
        (query, positive, *(passages[row] for row in negatives))
        for (query, positives), negatives in zip(answers.items(), nearest, strict=True)
        for positive in positives
        if -1 not in negatives  # too few passages
    ]
    names = "query", "positive", *(f"negative_{number + 1}" for number in range(count))
    return Dataset.from_dict({name: [row[i] for row in rows] for i, name in enumerate(names)})


def read_task(folder: Path) -> tuple[dict[str, list[str]], list[str]]:
    """Each training query's answers, and all the distinct passages."""
    corpus, queries = read_texts(folder / "corpus.jsonl"), read_texts(folder / "queries.jsonl")
    answers: dict[str, list[str]] = {}
    for query, grades in read_qrels(folder / "qrels" / "train.tsv").items():
        for passage in (corpus[doc] for doc, grade in grades.items() if grade > 0):
            if passage not in answers.setdefault(queries[query], []):
                answers[queries[query]].append(passage)
    return answers, list(dict.fromkeys(corpus.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="corpus.jsonl, queries.jsonl, qrels/train.tsv")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--negatives", type=int, default=5)
    options = parser.parse_args()
    (answers, passages), model = read_task(options.folder), SentenceTransformer(options.model)
    pairs = Dataset.from_list([{"query": q, "positive": p} for q in answers for p in answers[q]])

    with tempfile.TemporaryDirectory() as cache:

        def theirs() -> Dataset:
            """After the first call it finds the vectors in `cache`, and only mines."""
            return mine_hard_negatives(
                pairs,
                model,
                corpus=passages,
                num_negatives=options.negatives,
                output_format="n-tuple",
                cache_folder=cache,
                verbose=False,
            )

        def ours() -> Dataset:
            return mine(answers, passages, *vectors, options.negatives)

        start = time.perf_counter()
        vectors = model.encode_query(list(answers)), model.encode_document(passages)
        mined, middle = ours(), time.perf_counter()
        expected, end = theirs(), time.perf_counter()
        steps = time_calls({"adawidth": ours, "mine_hard_negatives": theirs}, 3)

    print(f"{len(answers)} queries, {len(passages)} passages")
    for (name, step), whole in zip(steps.items(), (middle - start, end - middle), strict=True):
        print(f"{name:20} whole job {whole:7.2f} s   mining alone {step.median:6.2f} s")
    their_rows = {(row["query"], row["positive"]): set(row.values()) for row in expected}
    same = sum(
        their_rows.get((row["query"], row["positive"])) == set(row.values()) for row in mined
    )
    print(f"{same} of {len(expected)} rows have the same negatives; fp16 can swap a near-tie")


if __name__ == "__main__":
    main()
