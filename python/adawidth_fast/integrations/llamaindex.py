"""A LlamaIndex node postprocessor."""

from typing import Any

from .._util.checks import Missing, require
from .names import best_places

require("llama_index.core", "llamaindex")

from llama_index.core.base.embeddings.base import BaseEmbedding  # noqa: E402
from llama_index.core.postprocessor.types import BaseNodePostprocessor  # noqa: E402
from llama_index.core.schema import NodeWithScore, QueryBundle  # noqa: E402
from pydantic import ConfigDict, Field, PositiveInt  # noqa: E402


class AdaWidthReranker(BaseNodePostprocessor):
    """Keeps the k best nodes, looked up in `store` by `node_id`.

    The query is embedded with `embed_model`; without one, the retriever's embedding is reused.
    `plan` and `missing` are as for `rerank`.
    """

    model_config = ConfigDict(extra="forbid")

    store: Any = Field(exclude=True)
    embed_model: BaseEmbedding | None = None
    k: PositiveInt = 10
    plan: Any = Field(default=None, exclude=True)
    missing: Missing = "raise"

    @classmethod
    def class_name(cls) -> str:
        return "AdaWidthReranker"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if not nodes:
            return []
        vector, names = self._embedding(query_bundle), [hit.node.node_id for hit in nodes]
        [best] = best_places([vector], self.store, [names], self.k, self.plan, self.missing)
        return [NodeWithScore(node=nodes[place].node, score=score) for place, score in best]

    def _embedding(self, query: QueryBundle | None) -> Any:
        if query is None:
            raise ValueError("there is no query to rerank by; pass query_str or query_bundle")
        if self.embed_model is not None and query.embedding_strs:
            return self.embed_model.get_agg_embedding_from_queries(query.embedding_strs)
        if query.embedding is None:
            raise ValueError(
                "the query has no embedding; give AdaWidthReranker the embed_model that made "
                "the store's vectors, or set QueryBundle.embedding"
            )
        return query.embedding
