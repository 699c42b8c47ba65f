"""Embeds texts with a sentence-transformers model, and keeps the vectors for the next run."""

from __future__ import annotations

import hashlib
import io
import json
import os
import sys
import warnings
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import platformdirs

from ._util.arrays import Floats, by_position
from ._util.checks import require
from ._util.files import replace_file

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer


def cache_folder() -> Path:
    """`ADAWIDTH_CACHE`, or `adawidth` in the user's cache folder."""
    return Path(os.environ.get("ADAWIDTH_CACHE") or platformdirs.user_cache_path("adawidth"))


@dataclass
class Encoder:
    """A model by name or path, loaded only when texts are not in the cache.

    A prompt is put before each text. By default it is the one saved with the model, which some
    models lack although they need one: E5 takes "query: " and "passage: ".
    """

    name: str
    max_tokens: int | None = None
    _: KW_ONLY
    query_prompt: str | None = None
    document_prompt: str | None = None

    def queries(self, texts: Iterable[str]) -> Floats:
        return self._cached("query", list(by_position(texts, "texts")))

    def documents(self, texts: Iterable[str]) -> Floats:
        return self._cached("document", list(by_position(texts, "texts")))

    @cached_property
    def model(self) -> SentenceTransformer:
        library = require("sentence_transformers", "sentence-transformers")
        model: SentenceTransformer = library.SentenceTransformer(self.name)
        if self.max_tokens is not None:
            model.max_seq_length = min(self.max_tokens, model.max_seq_length or self.max_tokens)
        return model

    @property
    def prompts(self) -> dict[str, str]:
        """The prompts in use, for "query" and "document"."""
        query, document = self.query_prompt, self.document_prompt
        if query is None:
            query = self._saved_prompt("query")
        if document is None:
            document = self._saved_prompt("document", "passage", "corpus")
        return {"query": query, "document": document}

    def _saved_prompt(self, *names: str) -> str:
        """The first that is not empty, since the library gives every model an empty "document"."""
        return next(filter(None, map(self.model.prompts.get, names)), "")

    def _cached(self, role: str, texts: list[str]) -> Floats:
        path = cache_folder() / f"{self._key(role, texts)}.npy"
        try:
            vectors: Floats = np.load(path)
        except (OSError, ValueError, EOFError):
            encode = getattr(self.model, f"encode_{role}")
            vectors = encode(
                texts, prompt=self.prompts[role], show_progress_bar=sys.stderr.isatty()
            )
            _keep(path, vectors)
        return vectors

    def _key(self, role: str, texts: list[str]) -> str:
        # A local model may be trained further under the same name.
        files = sorted(Path(self.name).rglob("*")) if os.path.isdir(self.name) else []
        stamps = [(str(file.resolve()), file.stat().st_mtime_ns) for file in files]
        prompt = self.query_prompt if role == "query" else self.document_prompt
        settings = [self.name, stamps, self.max_tokens, role, prompt]
        digest = hashlib.sha256(json.dumps(settings).encode())
        for text in texts:
            digest.update(json.dumps(text).encode())
        return digest.hexdigest()[:32]


def _keep(path: Path, vectors: Floats) -> None:
    content = io.BytesIO()
    np.save(content, vectors)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, content.getvalue())
    except OSError as error:
        warnings.warn(f"the embeddings were not cached: {error}", stacklevel=2)
