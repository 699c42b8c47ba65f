"""What the examples share: a BEIR folder's texts, vectors and labels, and a line of results."""

import argparse
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

from adawidth_fast.embedding import Encoder
from adawidth_fast.evaluation import evaluate, to_run
from adawidth_fast.formats import read_qrels
from adawidth_fast.formats.beir import read_texts
from adawidth_fast.timing import time_call


class Task:
    """The folder that the command line names, embedded."""

    def __init__(self, description: str | None) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("folder", type=Path, help="corpus.jsonl, queries.jsonl, qrels/test.tsv")
        parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
        parser.add_argument("--queries", type=int, default=500, help="sample this many")
        options = parser.parse_args()

        corpus = read_texts(options.folder / "corpus.jsonl")
        questions = read_texts(options.folder / "queries.jsonl")
        qrels = read_qrels(options.folder / "qrels" / "test.tsv")
        chosen = random.Random(0).sample(sorted(qrels), min(options.queries, len(qrels)))
        self.qrels = {query: qrels[query] for query in chosen}
        self.doc_ids, self.doc_texts = list(corpus), list(corpus.values())
        self.query_texts = [questions[query] for query in chosen]
        encoder = Encoder(options.model)
        self.docs = encoder.documents(self.doc_texts)
        self.queries = encoder.queries(self.query_texts)

    def report(
        self, name: str, stage: Callable[[], Any], timed: Callable[[], Any] | None = None
    ) -> Any:
        """Print a stage's NDCG@10 and its own time, and return its (scores, ids).

        A slow stage passes the work for one query as `timed`.
        """
        result = stage()
        run = to_run(result, list(self.qrels), self.doc_ids)
        ndcg = evaluate(run, self.qrels, drop_self_matches=True).ndcg
        time = time_call(timed or stage, 25 if timed else 5).microseconds(1 if timed else len(run))
        print(f"{name:28} NDCG@10 {ndcg:.4f}   {time} µs a query")
        return result
