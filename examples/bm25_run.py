"""Writes BM25's best 100 for each judged query of a BEIR folder, as a TREC run.

Needs `pip install bm25s PyStemmer`.
"""

import argparse
from pathlib import Path

import bm25s
import Stemmer

from adawidth_fast.evaluation import to_run
from adawidth_fast.formats import read_qrels, write_run
from adawidth_fast.formats.beir import read_texts

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("run", type=Path)
options = parser.parse_args()

corpus = read_texts(options.folder / "corpus.jsonl")
texts = read_texts(options.folder / "queries.jsonl")
judged = sorted(
    {query for path in options.folder.glob("qrels/*.tsv") for query in read_qrels(path)}
)

stemmer, index = Stemmer.Stemmer("english"), bm25s.BM25()
index.index(bm25s.tokenize(list(corpus.values()), stemmer=stemmer))
tokens = bm25s.tokenize([texts[query] for query in judged], stemmer=stemmer)
rows, scores = index.retrieve(tokens, k=min(100, len(corpus)))
write_run(options.run, to_run((scores, rows), judged, list(corpus)), "bm25")
