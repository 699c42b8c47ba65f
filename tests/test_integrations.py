import asyncio
import json

import numpy as np
import pandas as pd
import pyterrier as pt
import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import InMemoryVectorStore
from llama_index.core import VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import MockLLM
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode
from sentence_transformers import SentenceTransformer

import adawidth_fast as aw
from adawidth_fast.demo.search import MODEL
from adawidth_fast.integrations import langchain, llamaindex, pyterrier
from adawidth_fast.integrations.sentence_transformers import append_adapter
from vectors import embeddings

DOCS, QUERIES = embeddings(docs=60, queries=3, dim=32)
IDS = [f"d{row}" for row in range(len(DOCS))]
QIDS = ["q0", "q1", "q2"]
VECTORS = dict(zip(IDS + QIDS, [*DOCS.tolist(), *QUERIES.tolist()], strict=True))
STORE = aw.Store.build(DOCS, ids=IDS)


def assert_best(hits, query, among, k):
    """`hits`, as (id, score), are the top k in float64."""
    true = sorted(((np.dot(VECTORS[doc], VECTORS[query]), doc) for doc in set(among)), reverse=True)
    assert [doc for doc, _ in hits] == [doc for _, doc in true[:k]]
    np.testing.assert_allclose([s for _, s in hits], [s for s, _ in true[:k]], atol=5e-4)


class ChainEmbeddings(Embeddings):
    def __init__(self, width=None):
        self.width = width

    def embed_query(self, text):
        return VECTORS[text][: self.width]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


class LlamaEmbedding(BaseEmbedding):
    def _get_text_embedding(self, text):
        return VECTORS[text]

    _get_query_embedding = _get_text_embedding

    async def _aget_query_embedding(self, query):
        return VECTORS[query]


def test_langchain_reranks_a_retrievers_documents():
    rough = InMemoryVectorStore.from_texts(IDS, ChainEmbeddings(8), [{"a": 1}] * 60, ids=IDS)
    found = rough.as_retriever(search_kwargs={"k": 30}).invoke("q1")
    reranker = langchain.AdaWidthReranker(store=STORE, embeddings=ChainEmbeddings(), k=4)
    best = reranker.compress_documents([*found, *found], "q1")
    hits = [(doc.id, doc.metadata["relevance_score"]) for doc in best]
    assert_best(hits, "q1", [doc.id for doc in found], 4)
    assert best[0].metadata["a"] == 1
    assert all(doc.metadata == {"a": 1} for doc in found)
    assert asyncio.run(reranker.acompress_documents(found, "q1")) == best
    assert reranker.compress_documents([], "q1") == []


def test_langchain_ids_may_name_rows_but_must_be_known():
    options = {"store": aw.Store.build(DOCS), "embeddings": ChainEmbeddings()}
    reranker = langchain.AdaWidthReranker(**options)
    documents = [Document("", id=name) for name in ("5", "0", "-1", "60")]
    with pytest.raises(IndexError, match="'-1' is unknown"):
        reranker.compress_documents(documents, "q0")
    with pytest.raises(ValueError, match=r"documents\[0\] has no id"):
        reranker.compress_documents([Document("")], "q0")
    lenient = langchain.AdaWidthReranker(**options, missing="skip")
    assert [doc.id for doc in lenient.compress_documents(documents, "q0")] == ["0", "5"]
    with pytest.raises(ValueError, match="top_n"):
        langchain.AdaWidthReranker(**options, top_n=3)


def test_llamaindex_reuses_the_retrievers_embedding():
    index = VectorStoreIndex([TextNode(id_=i, text=i) for i in IDS], embed_model=LlamaEmbedding())
    reranker = llamaindex.AdaWidthReranker(store=STORE, k=4)
    engine = index.as_query_engine(MockLLM(), similarity_top_k=20, node_postprocessors=[reranker])
    best = engine.retrieve(QueryBundle("q2"))
    assert_best([(hit.node_id, hit.score) for hit in best], "q2", IDS, 4)
    assert reranker.to_dict()["class_name"] == "AdaWidthReranker"


def test_llamaindex_embeds_the_query_with_its_own_model():
    nodes = [NodeWithScore(node=TextNode(id_=name), score=7.0) for name in IDS[:9]]
    reranker = llamaindex.AdaWidthReranker(store=STORE, embed_model=LlamaEmbedding(), k=20)
    best = reranker.postprocess_nodes(nodes, QueryBundle("q0", embedding=[1.0, 2.0]))
    assert_best([(hit.node_id, hit.score) for hit in best], "q0", IDS[:9], 20)
    assert all(hit.score == 7 for hit in nodes)
    with pytest.raises(ValueError, match="the query has no embedding"):
        llamaindex.AdaWidthReranker(store=STORE).postprocess_nodes(nodes, query_str="q0")


@pytest.mark.parametrize("k", [None, 3])
def test_pyterrier_rescores_in_a_pipeline(k):
    among = {"q2": IDS[:20], "q0": IDS[::7], "q1": IDS[:1]}
    rows = [(qid, doc, float(doc[1:])) for qid, docs in among.items() for doc in docs]
    first = pd.DataFrame(rows, columns=["qid", "docno", "score"]).sample(frac=1, random_state=0)
    topics = pd.DataFrame({"qid": QIDS, "query": QIDS})
    reranker = pyterrier.AdaWidthReranker(STORE, ChainEmbeddings().embed_documents, k=k)
    out = (pt.Transformer.from_df(first) >> reranker)(topics)
    for qid, docs in among.items():
        part = out[out["qid"] == qid]
        assert_best(list(zip(part["docno"], part["score"], strict=True)), qid, docs, k)
        assert part["rank"].tolist() == list(range(len(part)))
        assert part["score_0"].tolist() == [float(doc[1:]) for doc in part["docno"]]

    embedded = first.assign(query_vec=[np.array(VECTORS[qid]) for qid in first["qid"]])
    by_vector = pyterrier.AdaWidthReranker(STORE, k=k)
    assert sorted(by_vector(embedded)["score"]) == sorted(out["score"])
    assert {"score", "rank"} <= set(by_vector(embedded[:0]).columns)
    with pytest.raises(pt.validate.InputValidationError, match="query_vec"):
        by_vector(first)


def test_an_appended_adapter_truncates_and_loads_without_this_package(tmp_path):
    texts = ["a cat sat", "stock prices fell", "rain in Spain", "a dog stood"]
    model = SentenceTransformer(MODEL)
    plain = model.encode(texts)
    with pytest.raises(ValueError, match="gives 384 dimensions but the adapter has 32"):
        append_adapter(model, STORE.adapter)
    adapter = aw.Adapter.fit(plain)
    append_adapter(model, adapter).save(str(tmp_path), create_model_card=False)

    saved = json.loads((tmp_path / "modules.json").read_text())
    assert all(module["type"].startswith("sentence_transformers.") for module in saved)
    short = SentenceTransformer(str(tmp_path), truncate_dim=8).encode(texts)
    np.testing.assert_allclose(short, adapter.transform(plain, 8), atol=1e-5)
    np.testing.assert_allclose(short @ short.T, plain @ plain.T, atol=1e-3)
