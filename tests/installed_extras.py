"""One job for each extra, on an installed package. scripts/check-install gives it old versions."""

import subprocess
import sys
import tempfile
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode
from sentence_transformers import SentenceTransformer

import adawidth_fast as aw
import postgres_server
from adawidth_fast.integrations import langchain, llamaindex, pyterrier
from adawidth_fast.integrations.faiss import RefinedIndex
from adawidth_fast.integrations.sentence_transformers import append_adapter, modules
from adawidth_fast.pgvector import TwoPass
from vectors import embeddings

docs, queries = embeddings(queries=300)
query, names = queries[0], [f"doc-{row}" for row in range(len(docs))]
best_row = int(np.argmax(docs @ query))
store = aw.Store.build(docs, ids=names)


def check_commands(folder):
    def adawidth(*arguments):
        program = Path(sys.executable).with_name("adawidth")
        return subprocess.check_output([program, *arguments], cwd=folder, text=True)

    pq.write_table(pa.table({"id": names, "vector": list(docs)}), folder / "docs.parquet")
    np.save(folder / "queries.npy", queries)
    assert "rerank" in adawidth("--help")
    adawidth("build", "docs.parquet", "docs.aw", "--id-column", "id")
    assert aw.search(query, aw.Store.open(folder / "docs.aw")).ids[0] == names[best_row]
    assert "router" in adawidth("tune", "docs.parquet", "queries.npy", "-o", "tuned.aw")
    assert "SimSIMD" in adawidth("bench", "docs.parquet", "--queries", "queries.npy", "--rows=2000")


def check_faiss():
    index = RefinedIndex(faiss.IndexFlatIP(docs.shape[1]))
    index.add(docs)
    assert index.search(queries[:1], 1)[1][0, 0] == best_row


def check_frameworks():
    class Model(Embeddings):
        def embed_query(self, text):
            return query.tolist()

        def embed_documents(self, texts):
            raise NotImplementedError

    compressor = langchain.AdaWidthReranker(store=store, embeddings=Model())
    kept = compressor.compress_documents([Document("", id=name) for name in names], "text")
    assert kept[0].id == names[best_row]
    nodes = [NodeWithScore(node=TextNode(id_=name)) for name in names]
    asked = QueryBundle("text", embedding=query.tolist())
    kept = llamaindex.AdaWidthReranker(store=store).postprocess_nodes(nodes, asked)
    assert kept[0].node_id == names[best_row]
    frame = pd.DataFrame({"qid": "1", "query": "text", "docno": names})
    kept = pyterrier.AdaWidthReranker(store, lambda texts: queries[:1], k=3)(frame)
    assert kept["docno"][0] == names[best_row]


def check_sentence_transformers():
    model = SentenceTransformer(modules=[modules.BoW(vocab=["red", "green", "blue"])])
    plain, adapter = model.encode(["red blue"]), aw.Adapter.fit(docs[:, :3])
    rotated = append_adapter(model, adapter).encode(["red blue"])
    np.testing.assert_allclose(rotated, adapter.transform(plain), atol=1e-5)


def check_pgvector(folder):
    with postgres_server.running(folder) as dsn, psycopg.connect(dsn, autocommit=True) as conn:
        conn.execute("CREATE EXTENSION vector")
        conn.execute(f"CREATE TABLE docs (id int PRIMARY KEY, embedding vector({docs.shape[1]}))")
        rows = [(row, str(vector.tolist())) for row, vector in enumerate(docs)]
        conn.cursor().executemany("INSERT INTO docs VALUES (%s, %s)", rows)
        index = TwoPass.install(conn, "docs", metric="ip", queries=queries, passes=2, width=64)
        assert index.search(docs[7], k=1).ids[0] == 7


with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
    check_commands(Path(first))
    check_faiss()
    check_frameworks()
    check_sentence_transformers()
    if postgres_server.programs():
        check_pgvector(second)
print("every extra works")
