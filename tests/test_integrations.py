import asyncio
import json
import tracemalloc
import uuid

import numpy as np
import pandas as pd
import pyterrier as pt
import pytest
from langchain_classic.retrievers import ContextualCompressionRetriever
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_qdrant import QdrantVectorStore
from llama_index.core import Settings, VectorStoreIndex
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
        return [self.embed_query(text if text in VECTORS else "d0") for text in texts]  # or a probe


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


def test_langchain_reranks_qdrants_documents_inside_a_chain():
    points = {str(uuid.UUID(int=row)): name for row, name in enumerate(IDS)}
    qdrant = QdrantVectorStore.from_texts(
        IDS, ChainEmbeddings(8), ids=list(points), location=":memory:"
    )
    first_stage = qdrant.as_retriever(search_kwargs={"k": 30})
    among = [doc.page_content for doc in first_stage.invoke("q1")]

    def chain(**options):
        store = aw.Store.build(DOCS, ids=list(points))
        reranker = langchain.AdaWidthReranker(store=store, embeddings=ChainEmbeddings(), **options)
        retriever = ContextualCompressionRetriever(
            base_compressor=reranker, base_retriever=first_stage
        )
        return retriever | (
            lambda docs: [(d.page_content, d.metadata["relevance_score"]) for d in docs]
        )

    keyed = chain(k=4, id_key="_id")
    hits = keyed.invoke("q1")
    assert_best(hits, "q1", among, 4)
    assert asyncio.run(keyed.ainvoke("q1")) == keyed.batch(["q0", "q1"])[1] == hits
    with pytest.raises(ValueError, match=r"pass as id_key .* among \['_id'"):
        chain().invoke("q1")


def test_langchain_ids_may_name_rows_but_must_be_known():
    options = {"store": aw.Store.build(DOCS), "embeddings": ChainEmbeddings()}
    reranker = langchain.AdaWidthReranker(**options)
    documents = [
        Document("", id=name) for name in ("5", "0", "-1", "60", "9" * 19, str(2**63), "9" * 5000)
    ]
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


@pytest.mark.parametrize("model_from", ["argument", "settings"])
@pytest.mark.parametrize(
    "ask",
    [
        lambda index, **options: index.as_query_engine(**options).query("q2"),
        lambda index, **options: asyncio.run(index.as_query_engine(**options).aquery("q2")),
        lambda index, **options: index.as_chat_engine("context", **options).chat("q2"),
        lambda index, **options: asyncio.run(
            index.as_chat_engine("condense_plus_context", **options).achat("q2")
        ),
    ],
    ids=["query", "aquery", "chat", "achat"],
)
def test_llamaindex_reranks_inside_every_engine(ask, model_from, monkeypatch):
    model = LlamaEmbedding()
    monkeypatch.setattr(Settings, "_embed_model", model if model_from == "settings" else None)
    monkeypatch.setattr(Settings, "_llm", MockLLM())
    index = VectorStoreIndex([TextNode(id_=i, text=i) for i in IDS], embed_model=model)
    given = model if model_from == "argument" else None
    reranker = llamaindex.AdaWidthReranker(store=STORE, k=4, embed_model=given)
    answer = ask(index, similarity_top_k=20, node_postprocessors=[reranker])
    assert_best([(hit.node_id, hit.score) for hit in answer.source_nodes], "q2", IDS, 4)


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


def test_pyterrier_evaluates_a_pipeline_with_a_cut_and_a_mix():
    rows = [(qid, doc, -float(doc[1:])) for qid in QIDS for doc in IDS[::-1]]
    first = pt.Transformer.from_df(
        pt.model.add_ranks(pd.DataFrame(rows, columns=["qid", "docno", "score"]))
    )
    topics = pd.DataFrame({"qid": QIDS, "query": QIDS}, index=[2, 1, 0])
    answers = [IDS[row] for row in (QUERIES @ DOCS[:30].T).argmax(axis=1)]
    qrels = pd.DataFrame({"qid": QIDS, "docno": answers, "label": 1})

    def encode(texts):
        return pd.Series([VECTORS[text] for text in texts], index=range(len(texts))[::-1])

    reranked = first % 30 >> pyterrier.AdaWidthReranker(STORE, encode)
    mixed = reranked >> pt.apply.doc_score(lambda hit: hit["score"] + 1e-6 * hit["score_0"])
    table = pt.Experiment([reranked % 5, mixed], topics, qrels, ["recip_rank"])
    assert table["recip_rank"].tolist() == [1, 1]


def test_pyterrier_does_not_pad_every_query_to_the_longest():
    docs, queries = embeddings(docs=20_000, queries=1000, dim=4)
    qids = np.r_[:1000, [0] * 19_000]
    frame = pd.DataFrame({"qid": qids, "docno": range(20_000), "query_vec": list(queries[qids])})
    tracemalloc.start()
    out = pyterrier.AdaWidthReranker(docs)(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6
    expected = (queries[out["qid"]] * docs[out["docno"]]).sum(axis=1)
    assert len(out) == 20_000
    np.testing.assert_allclose(out["score"], expected, atol=1e-6)


def test_a_models_outputs_search_as_its_own_library_does():
    texts = ["a cat sat", "stock prices fell", "rain in Spain", "a dog stood"]
    model = SentenceTransformer(MODEL, prompts={"query": "find: "})
    docs, queries = model.encode_document(texts), model.encode_query(["kitten", "markets"])
    expected = model.similarity(queries, docs).topk(4)
    append_adapter(model, aw.Adapter.fit(model.encode(texts, convert_to_numpy=False)))
    rotated = model.encode_document(texts, convert_to_numpy=False)  # a list of tensors
    store = aw.Store.build(rotated, metric="cosine", adapter=aw.Adapter.identity(384))
    asked = model.encode_query(["kitten", "markets"], convert_to_tensor=True)
    scores, rows = aw.search(asked, store, 4)
    assert rows.tolist() == expected.indices.tolist()
    np.testing.assert_allclose(scores, expected.values, atol=1e-3)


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


@pytest.mark.parametrize("missing", ["raise", "skip"])
def test_langchain_finds_uuids_in_any_spelling(missing):
    ids = [uuid.UUID(int=0xABC << 100 | row) for row in range(len(IDS))]
    names = [ids[0].hex, str(ids[1]).upper(), str(ids[2])]
    options = {"store": aw.Store.build(DOCS, ids=ids), "embeddings": ChainEmbeddings()}
    reranker = langchain.AdaWidthReranker(**options, missing=missing)
    best = reranker.compress_documents(
        [Document(IDS[row], id=name) for row, name in enumerate(names)], "q0"
    )
    assert_best([(d.page_content, d.metadata["relevance_score"]) for d in best], "q0", IDS[:3], 3)
