"""The stand-in for `IndexRefineFlat`."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._util.arrays import (
    Array,
    Floats,
    Ids,
    Rows,
    Vectors,
    as_integer_ids,
    as_matrix,
    is_tensor,
    to_tensor,
)
from ..._util.checks import (
    MAX_RESULTS,
    Metric,
    Missing,
    check_result_size,
    checked_number,
    skips,
    whole_number,
)
from ...adapter import Adapter
from ...contract import BaseStore, Plan, RangeResult, Result
from ...plans import Exact
from ...store import Store
from .indexes import (
    FaissIndex,
    check_index,
    chosen_metric,
    contents,
    faiss,
    is_binary,
    is_selected,
    removal_breaks_ids,
)
from .pairing import Pairing
from .ranges import within_radius

if TYPE_CHECKING:
    from faiss import IDSelector, SearchParameters

_FLOAT32, _INT32, _INT64 = map(np.dtype, (np.float32, np.int32, np.int64))
_PADDING = np.finfo(np.float32).min  # Faiss's, where a store has -inf


class RefinedIndex:
    """Searches `base_index` for `k * k_factor` candidates, and reranks them in `store`.

    Args:
        base_index: any Faiss index. A binary one is given the vectors' sign bits.
        store: the same documents under the same ids, or a matrix whose row i has the id i.
            By default it is copied from the index or, if that is empty, filled by `add`.
        k_factor: 10 by default, where Faiss's is 1.
        metric: what to rerank by, if not by the index's own metric.
        plan, missing: as for `rerank`.
    """

    # So that setting `nprobe` or the like here is an error: it belongs on `base_index`.
    __slots__ = (
        "_blank_store",
        "_pairing",
        "base_index",
        "k_factor",
        "metric",
        "missing",
        "plan",
        "store",
    )

    def __init__(
        self,
        base_index: FaissIndex,
        store: BaseStore | Vectors | None = None,
        *,
        k_factor: float = 10,
        metric: Metric | None = None,
        plan: Plan | str | None = None,
        missing: Missing = "raise",
    ) -> None:
        self.base_index: Any = base_index
        self.k_factor, self.metric, self.plan, self.missing = k_factor, metric, plan, missing
        self._blank_store: Store | None = None
        check_index(base_index)
        if isinstance(store, BaseStore):
            self.store = store
        elif store is not None:
            vectors = as_matrix(store, "store")
            if vectors.shape != (self.ntotal, self.d):
                raise ValueError(
                    f"store has shape {vectors.shape} but the index holds {self.ntotal} vectors of "
                    f"{self.d} dimensions; pass those, or leave it out and call add"
                )
            self.store = self._new_store(metric, vectors)
        elif base_index.ntotal:
            self.store = self._new_store(metric, *contents(base_index))
        else:
            self.store = self._blank_store = self._new_store(metric, np.empty((0, self.d)))
        self._pairing = Pairing(base_index, self.store, metric)

    def __reduce__(self) -> tuple[Callable[..., RefinedIndex], tuple[FaissIndex, BaseStore | None]]:
        self._paired()
        options = {name: getattr(self, name) for name in ("k_factor", "metric", "plan", "missing")}
        store = None if self._is_blank() else self.store
        return partial(type(self), **options), (self.base_index, store)

    @property
    def d(self) -> int:
        return int(self.base_index.d)

    @property
    def ntotal(self) -> int:
        return int(self.base_index.ntotal)

    @property
    def is_trained(self) -> bool:
        return bool(self.base_index.is_trained)

    @property
    def metric_type(self) -> int:
        """Faiss's name for what the searches return."""
        return int(faiss.METRIC_L2 if self.store.metric == "l2" else faiss.METRIC_INNER_PRODUCT)

    def train(self, x: Vectors) -> None:
        vectors = _checked(x, self.d)
        self._fit_blank_store(vectors)
        self.base_index.train(self._for_base(vectors))

    def add(self, x: Vectors) -> None:
        self.add_with_ids(x, None)

    def add_with_ids(self, x: Vectors, ids: Ids | None) -> None:
        """Add to the index and the store, or on bad input to neither."""
        vectors = _checked(x, self.d)
        self._fit_blank_store(vectors)
        pairing, store = self._paired(), self._whole_store("add")
        before, known = store.backend, pairing.store_ids
        first = pairing.size  # the store's id for the first vector, if they come without ids
        if known is not None:
            first = max(before.catalog.next_number, int(known.max(initial=-1)) + 1)
        new = np.arange(first, first + len(vectors)) if ids is None else _flat_ids(ids, "ids")
        if (held := before.catalog.to_rows(new, True) >= 0).any():
            raise ValueError(
                f"the store already has the id {new[held][0]}, and Faiss would keep both vectors; "
                "use add_with_ids with new ids, or call remove_ids on that one first"
            )
        numbered = ids is None and store.id_kind == "rows" and first == before.catalog.next_number
        store.add(vectors, None if numbered else new)  # first, since Faiss takes NaN in silence
        try:
            if ids is None:
                self.base_index.add(self._for_base(vectors))
            else:
                self.base_index.add_with_ids(self._for_base(vectors), new)
        except Exception:
            store.edit(lambda _: before)
            raise
        pairing.accept(None if known is None else np.concatenate([known, new]))

    def remove_ids(self, x: IDSelector | Ids) -> int:
        """Remove from both, and return how many. As in Faiss, a flat index renumbers the rest."""
        pairing, store = self._paired(), self._whole_store("remove_ids")
        if removal_breaks_ids(self.base_index):
            raise ValueError(
                "Faiss can remove from an IndexIDMap only if the index inside it is flat; "
                "use an IVF index without the map, since it takes add_with_ids itself"
            )
        chosen = x if isinstance(x, faiss.IDSelector) else _flat_ids(x, "x")
        kept = None
        if pairing.renumbers:
            positions = np.arange(pairing.size)
            ids, is_chosen = pairing.to_store(positions), _is_among(positions, chosen)
            gone, kept = ids[is_chosen], ids[~is_chosen]
        else:
            gone = chosen if isinstance(chosen, np.ndarray) else store.ids[_is_among(store.ids, x)]
        count = self.base_index.remove_ids(chosen)
        # Faiss 1.9 counts none in an IVF fast-scan index, although it removes them.
        count = max(count, store.remove(np.unique(gone), missing="skip"))
        pairing.accept(kept if count else pairing.store_ids)
        return int(count)

    def reset(self) -> None:
        """Empty the index, and start a new store."""
        self.base_index.reset()
        self.store = self._blank_store = self._new_store(self.store.metric, np.empty((0, self.d)))

    def reconstruct(self, key: int) -> Floats:
        """The vector as it was added, to fp16's precision. A cosine store's has length 1."""
        vector: Floats = self.reconstruct_batch([key])[0]
        return vector

    def reconstruct_n(self, n0: int = 0, ni: int = -1) -> Floats:
        count = whole_number("ni", ni, -1, self.ntotal)
        return self.reconstruct_batch(np.arange(n0, self.ntotal if count < 0 else n0 + count))

    def reconstruct_batch(self, key: Ids) -> Floats:
        pairing, store = self._paired(), self._whole_store("reconstruct")
        ids = _flat_ids(key, "key")
        if store.width < store.dim:
            raise ValueError(
                f"the store kept {store.width} of {store.dim} coordinates, so it cannot restore "
                "a vector; build it without width="
            )
        if (unknown := (ids < 0) | (pairing.renumbers & (ids >= pairing.size))).any():
            raise IndexError(f"the index has no id {ids[unknown][0]}; pass one that search returns")
        return store.adapter.restore(store.vectors(pairing.to_store(ids), dtype=np.float32))

    def search(self, x: Vectors, k: int, *, params: SearchParameters | None = None) -> Result:
        """Faiss's `(D, I)`. `params` go to the base index; Faiss's thread count applies."""
        # Faiss reranks 20 candidates in a microsecond or two, so each call here counts.
        pairing = self._paired()
        queries = _checked(x, pairing.dim)
        factor, base_params = (self.k_factor, None) if params is None else self._unpacked(params)
        count, depth = len(queries), _depth(k, factor)
        if depth > pairing.size:
            depth = pairing.size
        if count != 1:
            check_result_size(count, int(k))

        asked = self._for_base(queries) if pairing.is_binary else queries
        rough = np.empty((count, depth), _INT32 if pairing.is_binary else _FLOAT32)
        candidates, pointer = np.empty((count, depth), _INT64), faiss.swig_ptr
        if count and depth:
            pairing.search_index(
                count, pointer(asked), depth, pointer(rough), pointer(candidates), base_params
            )

        scores, ids = pairing.rerank(queries, candidates, k, self.plan, self.missing)
        if count != 1 or ids.item(-1) < 0:
            np.maximum(scores, _PADDING, out=scores)
        if pairing.by_distance:
            np.negative(scores, scores)
        if queries is not x and is_tensor(x):
            return Result(to_tensor(scores), to_tensor(ids))
        return tuple.__new__(Result, (scores, ids))

    def range_search(
        self, x: Vectors, thresh: float, *, params: SearchParameters | None = None
    ) -> RangeResult:
        """Faiss's `(lims, D, I)`, best first: those that the index finds and the store confirms.

        The index is asked for a radius that is `k_factor` times as wide.
        Where the index has no range search in the store's metric, the whole store is searched.
        """
        pairing, queries = self._paired(), _checked(x, self.d)
        radius = checked_number("thresh", thresh, -np.inf, np.inf)
        factor, base_params = self._unpacked(params)
        factor = checked_number("k_factor", factor, 1, MAX_RESULTS)
        return within_radius(pairing, queries, radius, factor, base_params, self.missing)

    def _unpacked(self, params: SearchParameters | None) -> tuple[float, SearchParameters | None]:
        """`k_factor`, and the base index's parameters, which live only as long as `params`."""
        if not isinstance(params, faiss.IndexRefineSearchParameters):
            return self.k_factor, params
        if params.sel is not None:
            raise ValueError(
                "params.sel would filter nothing, since only the base index can apply a selector; "
                "set it in params.base_index_params"
            )
        return params.k_factor, params.base_index_params

    def _paired(self) -> Pairing:
        """The pairing, brought up to date with whatever was done to the index or the store."""
        pairing, store = self._pairing, self.store
        if pairing.index is not self.base_index or pairing.store is not store:
            pairing = self._pairing = Pairing(self.base_index, store, self.metric)
        elif (
            pairing.backend is not store.backend
            or pairing.removed != pairing.removals.count
            or pairing.size != pairing.size_now()
        ):
            pairing.follow(self.metric, skips(self.missing))
        return pairing

    def _new_store(self, metric: Metric | None, vectors: Array, ids: Rows | None = None) -> Store:
        adapter = None if self._needs_rotation() else Adapter.identity(self.d)
        metric = chosen_metric(self.base_index, metric)
        return Store.build(vectors, metric=metric, adapter=adapter, ids=ids)

    def _needs_rotation(self) -> bool:
        """Rotating a query takes longer than Faiss does over a short list, and saves little of a
        whole query on a long one. Only the plans that leave coordinates out count on it."""
        return not isinstance(self.plan, Exact | None)

    def _is_blank(self) -> bool:
        return self.store is self._blank_store and not len(self.store)

    def _fit_blank_store(self, sample: Floats) -> None:
        if self._needs_rotation() and self._is_blank() and len(sample):
            metric = self.store.metric
            adapter = Adapter.fit(sample, metric=metric)
            self.store = Store.build(sample[:0], metric=metric, adapter=adapter)

    def _whole_store(self, call: str) -> Store:
        if not isinstance(self.store, Store):
            raise TypeError(
                f"{call} needs a Store, not a {type(self.store).__name__}; "
                "wrap the Store that this one was made from"
            )
        return self.store

    def _for_base(self, vectors: Floats) -> Array:
        return np.packbits(vectors > 0, axis=1) if is_binary(self.base_index) else vectors


def _checked(x: Vectors, dim: int) -> Floats:
    is_ready = type(x) is np.ndarray and x.ndim == 2 and x.dtype is _FLOAT32
    vectors: Any = x if is_ready else as_matrix(x, "x")
    if vectors.shape[1] != dim:
        raise ValueError(
            f"x has {vectors.shape[1]} dimensions but the index has {dim}; "
            "pass vectors of the model that the index was made for"
        )
    return np.ascontiguousarray(vectors, _FLOAT32)


@lru_cache(maxsize=64, typed=True)
def _depth(k: int, k_factor: float) -> int:
    """How many candidates Faiss takes, which multiplies in float32 and rounds down."""
    k = whole_number("k", k, 1, MAX_RESULTS)
    return int(np.float32(k) * np.float32(checked_number("k_factor", k_factor, 1, MAX_RESULTS)))


def _flat_ids(ids: Any, name: str) -> Rows:
    listed = as_integer_ids(ids, name)
    if listed.ndim != 1:
        raise ValueError(f"{name} has shape {listed.shape}; pass one list of ids")
    return listed


def _is_among(ids: Rows, chosen: Any) -> Array:
    return np.isin(ids, chosen) if isinstance(chosen, np.ndarray) else is_selected(chosen, ids)
