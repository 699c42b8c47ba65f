"""Embeds texts with a sentence-transformers model, and keeps the vectors for the next run."""

import hashlib
import io
import json
import os
import sys
import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ._util.arrays import Floats
from ._util.checks import require
from ._util.files import replace_file


def cache_folder() -> Path:
    """`ADAWIDTH_CACHE`, or `adawidth` in the user's cache folder."""
    if chosen := os.environ.get("ADAWIDTH_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "adawidth")


class Encoder:
    """A model by name or path, loaded only when texts are not in the cache."""

    def __init__(self, name: str, max_tokens: int | None = None) -> None:
        self.name, self.max_tokens = name, max_tokens

    def queries(self, texts: Sequence[str]) -> Floats:
        return self._cached("encode_query", texts)

    def documents(self, texts: Sequence[str]) -> Floats:
        return self._cached("encode_document", texts)

    @cached_property
    def model(self) -> Any:
        library = require("sentence_transformers", "sentence-transformers")
        model = library.SentenceTransformer(self.name)
        if self.max_tokens is not None:
            model.max_seq_length = min(self.max_tokens, model.max_seq_length)
        return model

    def _cached(self, method: str, texts: Sequence[str]) -> Floats:
        path = cache_folder() / f"{self._key(method, texts)}.npy"
        try:
            vectors: Floats = np.load(path)
        except (OSError, ValueError, EOFError):
            encode = getattr(self.model, method)
            vectors = encode(list(texts), show_progress_bar=sys.stderr.isatty())
            _keep(path, vectors)
        return vectors

    def _key(self, method: str, texts: Sequence[str]) -> str:
        # A local model may be trained further under the same name.
        files = sorted(Path(self.name).rglob("*")) if os.path.isdir(self.name) else []
        stamps = [(str(file.resolve()), file.stat().st_mtime_ns) for file in files]
        digest = hashlib.sha256(json.dumps([self.name, stamps, self.max_tokens, method]).encode())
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
