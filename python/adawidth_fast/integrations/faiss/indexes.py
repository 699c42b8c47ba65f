"""What a Faiss index holds, how it ranks, and how it numbers its vectors."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..._util.arrays import Array, Rows
from ..._util.checks import Metric, require
from ...store import Store

if TYPE_CHECKING:
    from faiss import IDSelector, Index, IndexBinary

faiss = require("faiss", "faiss")

FaissIndex: TypeAlias = "Index | IndexBinary"

_METRICS: dict[int, Metric] = {faiss.METRIC_INNER_PRODUCT: "ip", faiss.METRIC_L2: "l2"}


def store_from_index(index: FaissIndex, *, metric: Metric | None = None, **options: Any) -> Store:
    """A store of the vectors that `index` holds, under its ids. Options go to `Store.build`."""
    check_index(index)
    metric = chosen_metric(index, metric)
    vectors, ids = contents(index)
    return Store.build(vectors, metric=metric, ids=ids, **options)


def check_index(index: object) -> None:
    if not isinstance(index, faiss.Index | faiss.IndexBinary):
        raise TypeError(f"{index!r:.80} is not a Faiss index; make one with faiss.index_factory")


def is_binary(index: FaissIndex) -> bool:
    return isinstance(index, faiss.IndexBinary)


def own_metric(index: Any) -> Metric | None:
    """None if the index ranks by something that no store does, such as Hamming distance."""
    return None if is_binary(index) else _METRICS.get(index.metric_type)


def chosen_metric(index: FaissIndex, metric: Metric | None) -> Metric:
    own = own_metric(index)
    if (chosen := metric or own) is None:
        raise ValueError(
            f"this {type(index).__name__} ranks by a distance that a store does not have; "
            "pass metric='ip', 'cosine' or 'l2' to say how its candidates are to be reranked"
        )
    return chosen


def _innermost(index: Any) -> Any:
    """The index under any transforms. It lives only as long as `index` does."""
    downcast = faiss.downcast_IndexBinary if is_binary(index) else faiss.downcast_index
    inner = downcast(index)
    return _innermost(inner.index) if isinstance(inner, faiss.IndexPreTransform) else inner


def renumbers(index: FaissIndex) -> bool:
    """Whether its ids are positions, so that removing a vector lowers those of all later ones."""
    scans = faiss.IndexFlatCodes | faiss.IndexFastScan | faiss.IndexBinaryFlat
    return isinstance(_innermost(index), scans)


def removal_breaks_ids(index: FaissIndex) -> bool:
    """An id map closes its gaps, and counts on the index inside it to do the same."""
    inner = _innermost(index)
    is_map = isinstance(inner, faiss.IndexIDMap | faiss.IndexBinaryIDMap)
    return is_map and not renumbers(inner.index)


def is_selected(selector: "IDSelector", ids: Rows) -> Array:
    """Faiss goes through the ids itself, far faster than a loop over `is_member`."""
    probe = faiss.IndexIDMap(faiss.IndexFlatL2(1))
    probe.add_with_ids(np.zeros((len(ids), 1), np.float32), ids)
    probe.remove_ids(selector)
    return ~np.isin(ids, faiss.vector_to_array(probe.id_map))


def contents(index: FaissIndex) -> tuple[Array, Rows | None]:
    """The vectors, which may be a view into `index`, and their ids unless those are row numbers."""
    vectors, ids = _contents(index)
    return vectors, None if ids is None or np.array_equal(ids, np.arange(len(ids))) else ids


def _contents(owner: Any) -> tuple[Array, Rows | None]:
    index = owner if is_binary(owner) else faiss.downcast_index(owner)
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
        values = faiss.rev_swig_ptr(index.get_xb(), index.ntotal * index.d)
        return values.reshape(-1, index.d), None
    if isinstance(index, faiss.IndexFlat) or (
        isinstance(index, faiss.IndexScalarQuantizer)
        and index.sq.qtype == faiss.ScalarQuantizer.QT_fp16
    ):
        return index.reconstruct_n(0, index.ntotal), None
    raise ValueError(
        f"a {type(index).__name__} does not hold its vectors as they were given; "
        "pass the original vectors to RefinedIndex or to Store.build"
    )


def _inverted_lists(index: Any) -> tuple[Array, Rows]:
    tools = require("faiss.contrib.inspect_tools", "faiss")
    lists = [tools.get_invlist(index.invlists, number) for number in range(index.nlist)]
    ids = np.concatenate([ids for ids, _ in lists])
    vectors = np.concatenate([codes for _, codes in lists]).view(np.float32)
    order = np.argsort(ids)
    return vectors[order], ids[order]
