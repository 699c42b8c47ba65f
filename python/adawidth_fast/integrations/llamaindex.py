"""A LlamaIndex node postprocessor."""

import asyncio
from typing import Annotated

from .._util.checks import Missing, require
from ..api import Searchable
from ..plans import Plan
from .names import best_places

require("llama_index.core", "llamaindex")

from llama_index.core import Settings  # noqa: E402
from llama_index.core.base.embeddings.base import BaseEmbedding  # noqa: E402
from llama_index.core.postprocessor.types import BaseNodePostprocessor  # noqa: E402
from llama_index.core.schema import NodeWithScore, QueryBundle  # noqa: E402
from pydantic import ConfigDict, Field, InstanceOf, PlainValidator, PositiveInt  # noqa: E402


class AdaWidthReranker(BaseNodePostprocessor):
    """Keeps the k best nodes, looked up in `store` by `node_id`.

    The query's vector comes from `embed_model`, or else from the retriever, or else from the
    `Settings.embed_model` that you have set. `plan` and `missing` are as for `rerank`.
    """

    model_config = ConfigDict(extra="forbid")

    store: Annotated[Searchable, PlainValidator(lambda store: store)] = Field(exclude=True)
    embed_model: BaseEmbedding | None = None
    k: PositiveInt = 10
    plan: InstanceOf[Plan] | str | None = Field(default=None, exclude=True)
    missing: Missing = "raise"

    @classmethod
    def class_name(cls) -> str:
        return "AdaWidthReranker"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if not nodes:
            return []
        vector, texts = _embedding_and_texts(query_bundle)
        if vector is None or (self.embed_model is not None and texts):
            vector = self._model().get_agg_embedding_from_queries(texts)
        return self._best(nodes, vector)

    async def _apostprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if not nodes:
            return []
        vector, texts = _embedding_and_texts(query_bundle)
        if vector is None or (self.embed_model is not None and texts):
            vector = await self._model().aget_agg_embedding_from_queries(texts)
        return await asyncio.to_thread(self._best, nodes, vector)

    def _best(self, nodes: list[NodeWithScore], vector: list[float]) -> list[NodeWithScore]:
        names = [hit.node.node_id for hit in nodes]
        [best] = best_places([vector], self.store, [names], self.k, self.plan, self.missing)
        return [NodeWithScore(node=nodes[place].node, score=score) for place, score in best]

    def _model(self) -> BaseEmbedding:
        if self.embed_model is not None:
            return self.embed_model
        # Unless one was set, reading `Settings.embed_model` would send the query to OpenAI.
        if getattr(Settings, "_embed_model", None) is None:
            raise ValueError(
                "the query has no embedding, as in async calls and chat engines; give the model "
                "that made the store's vectors as embed_model=, or as Settings.embed_model"
            )
        return Settings.embed_model


def _embedding_and_texts(query: QueryBundle | None) -> tuple[list[float] | None, list[str]]:
    if query is None or (query.embedding is None and not query.embedding_strs):
        raise ValueError("there is no query to rerank by; pass query_str or query_bundle")
    return query.embedding, query.embedding_strs
