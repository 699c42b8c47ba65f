"""The public calls: they check their arguments and hand over to the documents' back end."""

from typing import Any

import numpy as np

from ._util.arrays import is_tensor
from ._util.checks import (
    MAX_RESULTS,
    Metric,
    Missing,
    check_metric,
    skips,
    thread_count,
    whole_number,
)
from .contract import Backend, Cost, Result
from .cpu import CpuMatrix
from .plans import Cascade, Exact, Plan, Router

_EXACT = Exact()


def rerank(
    queries: Any,
    docs: Any,
    candidates: Any,
    k: int = 10,
    *,
    plan: Plan | str | None = None,
    metric: Metric | None = None,
    missing: Missing = "raise",
    threads: int | None = None,
) -> Result:
    """Return the k best of each query's candidates, best first, with equal scores in row order.

    Args:
        queries: (n, dim) in the encoder's own space, one 1-D query, or `store.prepare(queries)`.
            Torch in gives torch out.
        docs: a `Store`, or a float matrix, which is read in place.
        candidates: a shortlist of document ids for each query. -1 is padding, lists may be
            ragged, and a repeated id is returned once.
        k: results for each query. Shorter lists are filled with id -1 and score -inf.
        plan: `Exact()` by default; `Prefix`, `Cascade`, `Router`, or a name in `store.plans`.
        metric: "ip" or "cosine". A store has its own; a matrix takes "ip" by default.
        missing: "raise" makes an unknown id an IndexError, and "skip" makes it padding.
        threads: at most this many. By default, the CPUs that the process may use.
    """
    backend = _backend(docs, metric)
    if type(k) is not int or not 0 < k <= MAX_RESULTS:
        k = whole_number("k", k, 1, MAX_RESULTS)
    chosen = _EXACT if plan is None else _plan(plan, backend, k)
    skip = missing != "raise" and skips(missing)
    threads = 0 if threads is None else thread_count(threads)
    return backend._rerank(queries, candidates, k, chosen, skip, threads)


def search(
    queries: Any,
    store: Any,
    k: int = 10,
    plan: Plan | str | None = None,
    allow: Any = None,
    threads: int | None = None,
) -> Result:
    """Return each query's k best documents of the whole store, exactly by default.

    Args:
        queries, store, k, threads: as for `rerank`.
        plan: `Exact()`, `Prefix`, or a `Cascade` that was fitted without candidates.
        allow: the only documents to consider: ids, or a boolean mask over row numbers (over
            `store.ids`, if the store was built with ids). Ids that the store lacks are ignored.
    """
    backend = _backend(store, None)
    k = whole_number("k", k, 1, MAX_RESULTS)
    chosen = _EXACT if plan is None else _plan(plan, backend, k)
    if isinstance(chosen, Router) or (isinstance(chosen, Cascade) and not chosen.whole_store):
        raise ValueError(
            f"this {type(chosen).__name__} was fitted on shortlists and promises nothing for the "
            "whole store; pass Cascade.fit(store, queries), fitted without candidates"
        )
    return backend._search(queries, k, chosen, allow, thread_count(threads))


def explain(
    queries: Any,
    docs: Any,
    candidates: Any,
    k: int = 10,
    *,
    plan: Plan | str | None = None,
    metric: Metric | None = None,
    missing: Missing = "raise",
    threads: int | None = None,
) -> Cost:
    """Return what `rerank` reads for each query, given the same arguments.

    `mean_width` counts each coordinate of a candidate once, whether it came from the sketch, the
    row or both. `bytes_read` is 64 times the distinct cache lines of document data touched.
    """
    backend = _backend(docs, metric)
    k = whole_number("k", k, 1, MAX_RESULTS)
    chosen = _EXACT if plan is None else _plan(plan, backend, k)
    return backend._explain(queries, candidates, k, chosen, skips(missing), thread_count(threads))


def score(
    queries: Any,
    docs: Any,
    candidates: Any,
    *,
    start: int = 0,
    stop: int | None = None,
    add_to: Any = None,
    missing: Missing = "raise",
    threads: int | None = None,
) -> Any:
    """Return each candidate's raw inner product over coordinates [start, stop), in its place.

    Padding scores -inf. With `add_to`, a float32 array of the candidates' shape, the sums are
    added to it and it is returned; on an error it is left as it was.
    """
    backend = _backend(docs, None)
    width = backend._space.width
    limit = f"the documents' {width} dimensions"
    stop = width if stop is None else whole_number("stop", stop, 0, width, limit)
    start = whole_number("start", start, 0, stop, f"stop={stop}")
    sums = backend._score(queries, candidates, start, stop, skips(missing), thread_count(threads))
    if add_to is None:
        return sums
    if _kind(add_to) != _kind(sums):
        raise ValueError(
            f"add_to is {_kind(add_to)} but the sums are {_kind(sums)}; "
            "pass what an earlier `score` of these candidates returned"
        )
    add_to += sums
    return add_to


def _kind(sums: Any) -> str:
    if not hasattr(sums, "dtype"):
        return f"a {type(sums).__name__}"
    place = f" on {sums.device}" if is_tensor(sums) else ""
    return f"{sums.dtype} of shape {tuple(sums.shape)}{place}"


def _backend(docs: Any, metric: Metric | None) -> Backend:
    if metric is not None:
        check_metric(metric)
    if not isinstance(docs, Backend):
        if type(docs) is not np.ndarray and is_tensor(docs) and docs.is_cuda:
            from .gpu import CudaMatrix

            return CudaMatrix(docs, metric or "ip")
        return CpuMatrix(docs, metric or "ip")
    if metric is not None and metric != docs._space.metric:
        raise ValueError(
            f"metric={metric!r} contradicts the store's {docs._space.metric!r}; "
            f"leave it out, or build the store with metric={metric!r}"
        )
    return docs


def _plan(plan: Plan | str, backend: Backend, k: int) -> Plan:
    if isinstance(plan, str):
        if plan not in backend.plans:
            raise ValueError(
                f"plan={plan!r} is not among the store's plans, {sorted(backend.plans)}; "
                f"pass a plan such as Prefix(64), or set store.plans[{plan!r}] first"
            )
        plan = backend.plans[plan]
    if not isinstance(plan, Plan):
        raise TypeError(
            f"plan={plan!r} is not a plan; pass Exact(), Prefix(width), a fitted Cascade or "
            "Router, or a name in store.plans"
        )
    return plan._for(backend._space, k)
