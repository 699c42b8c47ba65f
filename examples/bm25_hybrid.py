"""BM25 shortlists, the store reranks, and the two scores are fused.

Needs `pip install bm25s sentence-transformers`.
"""

from typing import Any

import bm25s
from beir_task import Task

import adawidth_fast as aw

task = Task(__doc__)
depth = min(100, len(task.docs))
store = aw.Store.build(task.docs, metric="cosine")
index = bm25s.BM25()
index.index(bm25s.tokenize(task.doc_texts, show_progress=False), show_progress=False)


def bm25() -> aw.Result:
    tokens = bm25s.tokenize(task.query_texts, show_progress=False)
    ids, scores = index.retrieve(tokens, k=depth, show_progress=False)
    return aw.Result(scores, ids)


def rerank(k: int) -> Any:
    return aw.rerank(task.queries, store, lexical.ids, k, threads=1)


task.report("dense search alone", lambda: aw.search(task.queries, store, threads=1))
lexical = task.report("BM25", bm25)
task.report("BM25, reranked", lambda: rerank(10))
# Fusion needs every candidate's dense score, not only the best ten.
task.report("fused by scaled scores", lambda: aw.fuse(rerank(depth), lexical))
task.report("fused by ranks", lambda: aw.fuse(rerank(depth), lexical, method="rrf"))
