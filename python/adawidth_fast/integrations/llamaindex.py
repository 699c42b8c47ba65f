"""A LlamaIndex node postprocessor."""

import asyncio

from .._util.checks import Missing, require
from ..contract import BaseStore
from ..plans import Plan
from .names import best_places

require("llama_index.core", "llamaindex")

from llama_index.core import Settings  # noqa: E402
from llama_index.core.base.embeddings.base import BaseEmbedding  # noqa: E402
from llama_index.core.postprocessor.types import BaseNodePostprocessor  # noqa: E402
from llama_index.core.schema import NodeWithScore, QueryBundle  # noqa: E402
from pydantic import ConfigDict, Field, InstanceOf, PositiveInt, SkipValidation  # noqa: E402


class AdaWidthReranker(BaseNodePostprocessor):
    """Keeps the k best nodes, looked up in `store` by `node_id`.

    The query's vector comes from `embed_model`, or else from the retriever, or else from the
    `Settings.embed_model` that you have set. `plan` and `missing` are as for `rerank`.
    """

    model_config = ConfigDict(extra="forbid")

    store: SkipValidation[BaseStore] = Field(exclude=True)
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
        if texts := self._texts_to_embed(query_bundle):
            return self._best(nodes, self._model().get_agg_embedding_from_queries(texts))
        if query_bundle is None or query_bundle.embedding is None:
            raise ValueError("there is no query to rerank by; pass query_str or query_bundle")
        return self._best(nodes, query_bundle.embedding)

    async def _apostprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if nodes and (texts := self._texts_to_embed(query_bundle)):
            vector = await self._model().aget_agg_embedding_from_queries(texts)
            return await asyncio.to_thread(self._best, nodes, vector)
        return await asyncio.to_thread(self._postprocess_nodes, nodes, query_bundle)

    def _texts_to_embed(self, query: QueryBundle | None) -> list[str]:
        """None of them where the retriever's embedding will serve."""
        if query is None or (query.embedding is not None and self.embed_model is None):
            return []
        return query.embedding_strs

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
