"""The files that users bring: vectors, id lists, TREC runs, qrels and whole data sets."""

from .beir import read_beir
from .dataset import Dataset, Split, qrels_by_row, read_npz
from .trec import Judgements, Run, format_run, read_qrels, read_run, write_run
from .vectors import read_ids, read_vectors

__all__ = [
    "Dataset",
    "Judgements",
    "Run",
    "Split",
    "format_run",
    "qrels_by_row",
    "read_beir",
    "read_ids",
    "read_npz",
    "read_qrels",
    "read_run",
    "read_vectors",
    "write_run",
]
