"""A Faiss index shortlists and a store reranks, in place of `IndexRefineFlat`."""

import math
from typing import Any

import numpy as np

from .._util.arrays import Array, as_matrix
from .._util.checks import MAX_RESULTS, Metric, Missing, checked_number, require, whole_number
from ..adapter import Adapter
from ..api import rerank
from ..contract import Result
from ..plans import Plan
from ..store import Store

faiss = require("faiss", "faiss")


class RefinedIndex:
    """Searches `base_index` for `k * k_factor` candidates, and reranks them in `store`.

    Args:
        base_index: any Faiss index. A binary one is given the vectors' sign bits.
        store: the same documents under the same ids. Without one, it is copied from the index
            or, if that is empty, filled by `add`.
        metric: the new store's; needed only if the index does not rank by inner product.
        plan, missing: as for `rerank`.
    """

    # So that setting `nprobe` or the like here is an error: it belongs on `base_index`.
    __slots__ = (
        "_adapter",
        "_checked",
        "base_index",
        "k_factor",
        "metric",
        "missing",
        "plan",
        "store",
    )

    def __init__(
        self,
        base_index: Any,
        store: Store | None = None,
        *,
        k_factor: float = 10,
        metric: Metric | None = None,
        plan: Plan | str | None = None,
        missing: Missing = "raise",
    ) -> None:
        self.base_index, self.k_factor = base_index, k_factor
        self.metric, self.plan, self.missing = metric, plan, missing
        if store is None:
            self.metric = _metric_of(base_index, metric)
            if base_index.ntotal:
                store = store_from_index(base_index, metric=self.metric)
        elif getattr(store, "id_kind", None) == "strings":
            raise TypeError(
                "the store has string ids but Faiss gives integers; build it with those"
            )
        self.store = store
        self._adapter: Adapter | None = None
        self._checked = -1  # the index's size when it was last found in step with the store

    @property
    def d(self) -> int:
        return int(self.base_index.d)

    @property
    def ntotal(self) -> int:
        return int(self.base_index.ntotal)

    @property
    def is_trained(self) -> bool:
        return bool(self.base_index.is_trained)

    def train(self, x: Any) -> None:
        if self.store is None:
            self._adapter = Adapter.fit(x)
        self.base_index.train(self._for_base(x))

    def add(self, x: Any) -> None:
        self.add_with_ids(x, None)

    def add_with_ids(self, x: Any, ids: Any) -> None:
        """Add to the index and the store, or on bad input to neither."""
        store = self.store
        adapter = self._adapter if store is None else store.adapter
        metric = (self.metric or "ip") if store is None else store.metric
        # Faiss takes NaN and the like in silence, so the rows are tried on a store first.
        batch = Store.build(x, metric=metric, adapter=adapter, ids=ids, sketch=store is None)
        numbered = ids is None
        if numbered:
            ids = np.arange(self.ntotal, self.ntotal + len(batch))
        if store is not None and (held := store.rows(ids, missing="skip") >= 0).any():
            raise ValueError(
                f"the store already has the id {np.asarray(ids)[held][0]}, and Faiss would keep "
                "both vectors; use add_with_ids with new ids, or remove that one from both first"
            )
        if numbered:
            self.base_index.add(self._for_base(x))
        else:
            self.base_index.add_with_ids(self._for_base(x), np.asarray(ids, np.int64))
        if store is None:
            self.store = batch
        else:
            store.add(x, ids)

    def search(self, x: Any, k: int, *, params: Any = None) -> Result:
        """Faiss's `(D, I)`. `params` go to the base index; Faiss's thread count applies."""
        k = whole_number("k", k, 1, MAX_RESULTS)
        self._check_in_step()
        factor = self.k_factor
        if isinstance(params, faiss.IndexRefineSearchParameters):
            factor, params = params.k_factor, params.base_index_params
        wanted = math.ceil(k * checked_number("k_factor", factor, 1, MAX_RESULTS))
        depth, options = max(1, min(wanted, self.ntotal)), {"params": params} if params else {}
        _, candidates = self.base_index.search(self._for_base(x), depth, **options)
        return rerank(
            x,
            np.empty((0, self.d), np.float32) if self.store is None else self.store,
            candidates,
            k,
            plan=self.plan,
            metric=self.metric,
            missing=self.missing,
            threads=faiss.omp_get_max_threads(),
        )

    def _check_in_step(self) -> None:
        """A flat index renumbers its vectors when some are removed, and a store never does."""
        if (size := self.ntotal) == self._checked or self.store is None:
            return
        index = self.base_index
        while isinstance(index, faiss.IndexPreTransform):
            index = faiss.downcast_index(index.index)
        renumbers = faiss.IndexFlatCodes, faiss.IndexFastScan, faiss.IndexBinaryFlat
        if isinstance(index, renumbers) and isinstance(self.store, Store) and size in self.store:
            raise ValueError(
                f"the index numbers its vectors 0 to {size - 1} but the store has the id {size}; "
                "rebuild the store, and use an IndexIDMap if vectors are to be removed"
            )
        self._checked = size

    def _for_base(self, x: Any) -> Array:
        vectors = as_matrix(x, "x")
        if vectors.shape[1] != self.d:
            raise ValueError(
                f"x has {vectors.shape[1]} dimensions but the index has {self.d}; "
                "pass vectors of the model that the index was made for"
            )
        if isinstance(self.base_index, faiss.IndexBinary):
            return np.packbits(vectors > 0, axis=1)
        return np.ascontiguousarray(vectors, np.float32)


def store_from_index(index: Any, *, metric: Metric | None = None, **options: Any) -> Store:
    """A store of the vectors that `index` holds, under its ids. Options go to `Store.build`."""
    metric = _metric_of(index, metric)
    vectors, ids = _contents(index)
    if ids is not None and np.array_equal(ids, np.arange(len(ids))):
        ids = None
    return Store.build(vectors, metric=metric, ids=ids, **options)


def _metric_of(index: Any, metric: Metric | None) -> Metric:
    by_product = isinstance(index, faiss.Index) and index.metric_type == faiss.METRIC_INNER_PRODUCT
    if metric is None and not by_product:
        raise ValueError(
            f"this {type(index).__name__} ranks by a distance, but a store ranks by inner product "
            "or cosine; pass metric='ip' or 'cosine' (on unit vectors both rank as L2 does)"
        )
    return metric or "ip"


def _contents(owner: Any) -> tuple[Array, Array | None]:
    """The vectors, and their ids unless those are row numbers."""
    index = faiss.downcast_index(owner) if isinstance(owner, faiss.Index) else owner
    if isinstance(index, faiss.IndexIDMap):
        vectors, rows = _contents(index.index)
        ids = faiss.vector_to_array(index.id_map)
        return vectors, ids if rows is None else ids[rows]
    if isinstance(index, faiss.IndexRefine):
        return _contents(index.refine_index)
    if isinstance(index, faiss.IndexHNSW):
        return _contents(index.storage)
    if type(index) is faiss.IndexIVFFlat:
        return _inverted_lists(index)
    if type(index) in (faiss.IndexFlat, faiss.IndexFlatIP, faiss.IndexFlatL2) and index.ntotal:
        values = faiss.rev_swig_ptr(index.get_xb(), index.ntotal * index.d)  # a view, not a copy
        return values.reshape(-1, index.d), None
    if isinstance(index, faiss.IndexFlat) or (
        isinstance(index, faiss.IndexScalarQuantizer)
        and index.sq.qtype == faiss.ScalarQuantizer.QT_fp16
    ):
        return index.reconstruct_n(0, index.ntotal), None
    raise ValueError(
        f"a {type(index).__name__} does not hold its vectors as they were given; "
        "build the store from the original vectors with Store.build"
    )


def _inverted_lists(index: Any) -> tuple[Array, Array]:
    tools = require("faiss.contrib.inspect_tools", "faiss")
    lists = [tools.get_invlist(index.invlists, number) for number in range(index.nlist)]
    ids = np.concatenate([ids for ids, _ in lists])
    vectors = np.concatenate([codes for _, codes in lists]).view(np.float32)
    order = np.argsort(ids)
    return vectors[order], ids[order]
