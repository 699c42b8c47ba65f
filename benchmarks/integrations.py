"""What each integration adds to a bare `rerank` of one query, embedding aside.

python benchmarks/integrations.py DATA.npz    (`docs` and `test_queries`)
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import numpy as np
import pandas as pd
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode
from sentence_transformers import SentenceTransformer

import adawidth_fast as aw
from adawidth_fast.formats import read_vectors
from adawidth_fast.integrations import langchain, llamaindex, pyterrier
from adawidth_fast.integrations.faiss import RefinedIndex
from adawidth_fast.integrations.sentence_transformers import append_adapter
from adawidth_fast.timing import time_calls

K, QUERIES = 10, 50


class ReadyEmbeddings(Embeddings):
    def __init__(self, vectors: list[list[float]]) -> None:
        self.vectors = vectors

    def embed_query(self, text: str) -> list[float]:
        return self.vectors[int(text)]

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return list(map(self.embed_query, texts))


def report(calls: dict[str, Callable[[int], Any]], rounds: int) -> None:
    def every_query(call: Callable[[int], Any]) -> None:
        for query in range(QUERIES):
            call(query)

    loops = {name: partial(every_query, call) for name, call in calls.items()}
    for name, time in time_calls(loops, rounds).items():
        print(f"{name:32}{time.microseconds(QUERIES)} µs")
    print()


def frameworks(docs: np.ndarray, queries: np.ndarray, depth: int) -> None:
    store = aw.Store.build(docs, ids=[f"doc-{row}" for row in range(len(docs))])
    lists, vectors = aw.search(queries, store, depth).ids.tolist(), queries.tolist()
    documents = [[Document("", id=name) for name in names] for names in lists]
    nodes = [[NodeWithScore(node=TextNode(id_=name)) for name in names] for names in lists]
    bundles = [QueryBundle("", embedding=vector) for vector in vectors]
    frames = [
        pd.DataFrame({"qid": str(i), "docno": names, "score": 0.0, "query_vec": [query] * depth})
        for i, (names, query) in enumerate(zip(lists, queries, strict=True))
    ]
    chain = langchain.AdaWidthReranker(store=store, embeddings=ReadyEmbeddings(vectors), k=K)
    llama = llamaindex.AdaWidthReranker(store=store, k=K)
    terrier = pyterrier.AdaWidthReranker(store, k=K)
    calls = {
        "bare rerank, string ids": lambda i: aw.rerank(queries[i], store, lists[i], K),
        "LangChain": lambda i: chain.compress_documents(documents[i], str(i)),
        "LlamaIndex": lambda i: llama.postprocess_nodes(nodes[i], bundles[i]),
        "PyTerrier": lambda i: terrier.transform(frames[i]),
    }
    report(calls, 9)


def faiss_wrapper(docs: np.ndarray, queries: np.ndarray, depth: int) -> None:
    base = faiss.IndexFlatIP(docs.shape[1])
    base.add(docs[: 2 * depth])  # a tiny first stage, whose noise does not hide the wrapper
    index, rows = RefinedIndex(base, k_factor=depth / K), queries[:, None]
    calls = {
        "Faiss search and bare rerank": lambda i: aw.rerank(
            rows[i], index.store, base.search(rows[i], depth)[1], K
        ),
        "RefinedIndex": lambda i: index.search(rows[i], K),
    }
    report(calls, 25)


def appended_adapter(docs: np.ndarray, name: str) -> None:
    plain, text = SentenceTransformer(name), "how long does it take to embed a short query"
    rotating = append_adapter(SentenceTransformer(name), aw.Adapter.fit(docs))
    calls = {
        "encode": lambda _: plain.encode(text),
        "encode, with the adapter": lambda _: rotating.encode(text),
    }
    report(calls, 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--depth", type=int, default=100)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    options = parser.parse_args()
    docs = read_vectors(options.data).astype(np.float32)
    queries = read_vectors(options.data, "test_queries")[:QUERIES].astype(np.float32)
    faiss.omp_set_num_threads(1)
    frameworks(docs, queries, options.depth)
    faiss_wrapper(docs, queries, options.depth)
    appended_adapter(docs, options.model)


if __name__ == "__main__":
    main()
