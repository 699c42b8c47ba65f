"""What users can ask of any store: on the CPU, on a GPU or in shards."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType

import numpy as np

from .._util.arrays import Array, Ids, Vectors
from .._util.checks import Metric, thread_count
from ..adapter import Adapter
from ..ids import IdKind, Subset
from .backend import Backend
from .results import Prepared, on_host
from .stages import Plan


class BaseStore:
    # Replaced whole by every change, and read once by each call, which so sees one snapshot.
    backend: Backend

    def __len__(self) -> int:
        return self.backend.catalog.live

    def __contains__(self, doc: object) -> bool:
        try:
            rows = self.backend.catalog.to_rows([doc], True)
        except (IndexError, TypeError, ValueError):
            return False
        return bool(np.shape(rows) == (1,) and rows[0] >= 0)

    @property
    def adapter(self) -> Adapter:
        adapter = self.backend.adapter
        assert adapter is not None
        return adapter

    @property
    def dim(self) -> int:
        """The dimension of queries, and of documents before they are stored."""
        return self.adapter.dim

    @property
    def width(self) -> int:
        """How many coordinates each document has here."""
        return self.backend.traits.space.width

    @property
    def metric(self) -> Metric:
        return self.backend.traits.space.metric

    @property
    def ids(self) -> Array:
        """The ids of the documents, in the order of their rows."""
        return self.backend.catalog.live_ids

    @property
    def id_kind(self) -> IdKind:
        """What the ids are: "rows" (row numbers), "integers", "strings" or "uuids"."""
        return self.backend.catalog.kind

    @property
    def plans(self) -> Mapping[str, Plan]:
        return MappingProxyType(self.backend.plans)

    def prepare(self, queries: Vectors, *, threads: int | None = None) -> Prepared:
        """Rotate queries once, for several calls."""
        return self.backend.prepare(queries, thread_count(threads))

    def subset(self, ids: Ids) -> Subset:
        """A filter for `search` that allows these ids, whatever is added or removed later."""
        return Subset(on_host(ids), self.backend.catalog)
