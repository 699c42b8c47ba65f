"""A LangChain document compressor."""

from collections.abc import Sequence
from typing import Any

from .._util.checks import Missing, require
from .names import best_places

require("langchain_core", "langchain")

from langchain_core.callbacks import Callbacks  # noqa: E402
from langchain_core.documents import BaseDocumentCompressor, Document  # noqa: E402
from langchain_core.embeddings import Embeddings  # noqa: E402
from pydantic import ConfigDict, PositiveInt  # noqa: E402


class AdaWidthReranker(BaseDocumentCompressor):
    """Keeps the k best documents, looked up in `store` by `Document.id`.

    They come back as copies, with `metadata["relevance_score"]`. `embeddings` is the model that
    made the store's vectors; `plan` and `missing` are as for `rerank`.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    store: Any
    embeddings: Embeddings
    k: PositiveInt = 10
    plan: Any = None
    missing: Missing = "raise"

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> Sequence[Document]:
        if not documents:
            return []
        names = [document.id for document in documents]
        if None in names:
            raise ValueError(
                f"documents[{names.index(None)}] has no id; set Document.id to its id in the store"
            )
        vector = self.embeddings.embed_query(query)
        [best] = best_places([vector], self.store, [names], self.k, self.plan, self.missing)
        return [
            documents[place].model_copy(
                update={"metadata": {**documents[place].metadata, "relevance_score": score}}
            )
            for place, score in best
        ]
