"""A plan for searching the whole store, measured beside other scans."""

from importlib.util import find_spec

import numpy as np

from .._util.arrays import Array
from .._util.matrices import LazyMatrix
from ..adapter.closed_form import unit
from ..bench import Line, compare_searches
from ..plans import Cascade, Exact, Plan
from ..store import Store

_MOST_VALUES = 2**27  # the peers need the documents in memory as float32
_TIMED_QUERIES = 200


def tune_search(
    store: Store, docs: LazyMatrix, sample: Array, held_out: Array, k: int, recall: float
) -> tuple[list[Line], list[str]]:
    """Sets `store.plans["search"]`. Returns the measurements, and why any was left out."""
    plans: dict[str, Plan] = {"exact": Exact()}
    try:
        plans["search"] = store.plans["search"] = Cascade.fit(store, sample, k=k, recall=recall)
    except ValueError as error:  # too few queries, or a recall of 1
        return [], [f"a plan for search is left out: {error}"]
    comparable = store.metric != "l2" and k <= len(docs) <= _MOST_VALUES // docs.shape[1]
    if not comparable or not find_spec("threadpoolctl"):
        return [], ["search is timed only with the extra `bench`, by ip or cosine, up to 512 MB"]
    rows, queries, others = (
        np.array(part, np.float32, order="C")
        for part in (docs[:], held_out[:_TIMED_QUERIES], sample)
    )
    rows = unit(rows) if store.metric == "cosine" else rows
    return compare_searches(rows, store, plans, queries, others, k, recall=recall, rounds=3), []
