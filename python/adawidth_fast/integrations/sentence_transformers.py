"""Puts an adapter inside a sentence-transformers model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._util.checks import require
from ..adapter import Adapter

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

torch = require("torch", "sentence-transformers")
modules = require("sentence_transformers.sentence_transformer.modules", "sentence-transformers")


def append_adapter(model: SentenceTransformer, adapter: Adapter) -> SentenceTransformer:
    """End `model` with the rotation, so that `truncate_dim` keeps the signal, and return it.

    The rotation is the library's own `Dense` layer, so the model saves and loads without this
    package. Its embeddings are then rotated already: store them under `Adapter.identity`.
    """
    with model.truncate_embeddings(None):
        dim = model.get_embedding_dimension()
    if dim != adapter.dim:
        raise ValueError(
            f"the model gives {dim} dimensions but the adapter has {adapter.dim}; "
            "fit the adapter on this model's embeddings, untruncated"
        )
    layer = modules.Dense(
        dim,
        dim,
        bias=False,
        activation_function=torch.nn.Identity(),
        init_weight=torch.tensor(adapter.matrix.T).contiguous(),
    )
    model.append(layer.to(device=model.device, dtype=model.dtype))
    return model
