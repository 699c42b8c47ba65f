"""A LangChain document compressor."""

import asyncio
from collections.abc import Sequence

from .._util.checks import Missing, require
from ..contract import BaseStore
from ..plans import Plan
from .names import best_places

require("langchain_core", "langchain")

from langchain_core.callbacks import Callbacks  # noqa: E402
from langchain_core.documents import BaseDocumentCompressor, Document  # noqa: E402
from langchain_core.embeddings import Embeddings  # noqa: E402
from pydantic import ConfigDict, InstanceOf, PositiveInt, SkipValidation  # noqa: E402


class AdaWidthReranker(BaseDocumentCompressor):
    """Keeps the k best documents, looked up in `store` by `Document.id` or `metadata[id_key]`.

    They come back as copies, with `metadata["relevance_score"]`. `embeddings` is the model that
    made the store's vectors; `plan` and `missing` are as for `rerank`.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    store: SkipValidation[BaseStore]
    embeddings: Embeddings
    k: PositiveInt = 10
    plan: InstanceOf[Plan] | str | None = None
    missing: Missing = "raise"
    id_key: str | None = None

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> Sequence[Document]:
        return self._best(documents, self.embeddings.embed_query(query)) if documents else []

    async def acompress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> Sequence[Document]:
        if not documents:
            return []
        vector = await self.embeddings.aembed_query(query)
        return await asyncio.to_thread(self._best, documents, vector)

    def _best(self, given: Sequence[Document], vector: list[float]) -> list[Document]:
        documents, key = list(given), self.id_key
        names = [doc.id if key is None else doc.metadata.get(key) for doc in documents]
        if None in names:
            place = names.index(None)
            raise ValueError(
                f"documents[{place}] has no {'id' if key is None else f'metadata[{key!r}]'}; set "
                "Document.id to its id in the store, or pass as id_key the key of the metadata "
                f"that holds it, among {list(documents[place].metadata)}"
            )
        [best] = best_places([vector], self.store, [names], self.k, self.plan, self.missing)
        return [
            documents[place].model_copy(
                update={"metadata": {**documents[place].metadata, "relevance_score": score}}
            )
            for place, score in best
        ]
