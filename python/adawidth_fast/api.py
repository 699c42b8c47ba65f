"""The public calls: they check their arguments and hand over to the documents' back end."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ._util.arrays import Floats, Ids, Rows, Vectors, is_on_device, is_tensor
from ._util.checks import (
    MAX_RESULTS,
    Metric,
    Missing,
    check_metric,
    check_result_size,
    checked_number,
    skips,
    thread_count,
    whole_number,
)
from ._util.shortlists import Uneven, sets_as_lists, spot_uneven
from .contract import (
    Backend,
    BaseStore,
    Cost,
    Plan,
    Prepared,
    Program,
    Queries,
    RangeResult,
    Result,
    Scope,
    exact_program,
    on_host,
    program_for,
)
from .contract.groups import (
    Join,
    in_groups,
    joined_costs,
    joined_ranges,
    joined_results,
    split_by_subset,
)
from .cpu import CpuMatrix
from .ids import Allow, Subset, allowed_rows, refuse_numeric_mask
from .plans import Exact

Searchable: TypeAlias = BaseStore | Backend | Vectors
T = TypeVar("T")

MAX_RANGE_RESULTS = 2**27  # 1.6 GB of scores and ids
_LARGEST_SCORE = float(np.finfo(np.float32).max)
_EXACT = Exact()


def rerank(
    queries: Queries,
    docs: Searchable,
    candidates: Ids,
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
        metric: "ip", "cosine" or "l2", which scores minus the squared distance. A store has its
            own; a matrix takes "ip" by default.
        missing: "raise" makes an unknown id an IndexError, and "skip" makes it padding.
        threads: at most this many. By default, the CPUs that the process may use.
    """
    backend = backend_of(docs, metric)
    if type(k) is not int or not 0 < k <= MAX_RESULTS:
        k = whole_number("k", k, 1, MAX_RESULTS)
    program = _program(plan, backend, k, False)
    skip = missing != "raise" and skips(missing)
    threads = 0 if threads is None else thread_count(threads)
    if type(candidates) is not np.ndarray or candidates.dtype.hasobject:
        candidates = lists = spot_uneven(candidates, "candidates")
        if type(lists) is Uneven:
            check_result_size(len(lists), k)
            settings = k, program, skip, threads
            return _unevenly(backend.rerank, joined_results, backend, queries, lists, *settings)
    return backend.rerank(queries, candidates, k, program, skip, threads)


def search(
    queries: Queries,
    store: Searchable,
    k: int = 10,
    plan: Plan | str | None = None,
    allow: Allow | None = None,
    threads: int | None = None,
    *,
    exclude: Ids | None = None,
    metric: Metric | None = None,
) -> Result:
    """Return each query's k best documents of the whole store, exactly by default.

    Args:
        queries, store, k, threads, metric: as for `rerank`.
        plan: `Exact()`, `Prefix`, or a `Cascade` that was fitted without candidates.
        allow: the only documents to consider: a `store.subset(ids)`, a list with one for each
            query, some ids, or a boolean mask over row numbers. Ids that the store lacks are
            ignored.
        exclude: for each query, ids not to return: a set, or a list as candidates are.
    """
    backend = backend_of(store, metric)
    k = whole_number("k", k, 1, MAX_RESULTS)
    program, most_threads = _program(plan, backend, k, True), thread_count(threads)

    def run(asked: Queries, scope: Scope) -> Result:
        depth = backend.catalog.live if scope.allowed is None else len(scope.allowed)
        chosen = program.for_depth(depth)
        # Leaving out a query's best rows moves its cutoff to where no sample has been.
        if scope.excluded is not None and chosen.otherwise is not None:
            chosen = chosen.otherwise
        return backend.search(asked, k, chosen, scope, most_threads)

    return _filtered(run, joined_results, backend, queries, allow, exclude)


def range_search(
    queries: Queries,
    store: Searchable,
    min_score: float,
    *,
    allow: Allow | None = None,
    exclude: Ids | None = None,
    metric: Metric | None = None,
    max_results: int = MAX_RANGE_RESULTS,
    threads: int | None = None,
) -> RangeResult:
    """Return every document that scores at least `min_score`, exactly, best first.

    Query i has the places from `offsets[i]` up to `offsets[i + 1]` in the scores and the ids.
    More than `max_results` in all is a ValueError. The other arguments are as for `search`.
    """
    backend = backend_of(store, metric)
    least = checked_number("min_score", min_score, -np.inf, np.inf)
    floor = np.float32(np.clip(least, -_LARGEST_SCORE, _LARGEST_SCORE))  # as scores compare
    left = limit = whole_number("max_results", max_results, 0, MAX_RESULTS)
    most_threads = thread_count(threads)

    def run(asked: Queries, scope: Scope) -> RangeResult:
        nonlocal left
        found = backend.range_search(asked, float(floor), left, scope, most_threads)
        if found is None:
            raise ValueError(
                f"min_score={min_score} gives more than max_results={limit} results; "
                "raise either of them, or split the batch"
            )
        left -= len(found.scores)
        return found

    return _filtered(run, joined_ranges, backend, queries, allow, exclude)


def explain(
    queries: Queries,
    docs: Searchable,
    candidates: Ids | None = None,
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
    Without candidates, it gives what `search` would read if it knew its final thresholds at once.
    """
    backend = backend_of(docs, metric)
    k = whole_number("k", k, 1, MAX_RESULTS)
    program, most_threads = _program(plan, backend, k, candidates is None), thread_count(threads)
    if candidates is None:
        queries = _prepared(backend, queries)
        ids = backend.catalog.live_ids
        candidates = np.broadcast_to(ids, (*queries.values.shape[:-1], len(ids)))
    lists = spot_uneven(candidates, "candidates")
    settings = k, program, skips(missing), most_threads
    if type(lists) is Uneven:
        return _unevenly(backend.explain, joined_costs, backend, queries, lists, *settings)
    return backend.explain(queries, lists, *settings)


def score(
    queries: Queries,
    docs: Searchable,
    candidates: Ids,
    *,
    start: int = 0,
    stop: int | None = None,
    add_to: Floats | None = None,
    missing: Missing = "raise",
    threads: int | None = None,
) -> Floats:
    """Return each candidate's raw inner product over coordinates [start, stop), in its place.

    An L2 store gives minus the squared distance over them. Padding scores -inf. With `add_to`, a
    float32 array of the candidates' shape, the sums are added to it and it is returned; on an
    error it is left as it was.
    """
    backend = backend_of(docs, None)
    width = backend.traits.space.width
    limit = f"the documents' {width} dimensions"
    stop = width if stop is None else whole_number("stop", stop, 0, width, limit)
    start = whole_number("start", start, 0, stop, f"stop={stop}")
    sums = backend.score(queries, candidates, start, stop, skips(missing), thread_count(threads))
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


def backend_of(docs: Any, metric: Metric | None) -> Backend:
    if metric is not None:
        check_metric(metric)
    if type(docs) is np.ndarray:
        return CpuMatrix(docs, metric or "ip")
    if isinstance(docs, BaseStore):
        backend = docs.backend
    elif isinstance(docs, Backend):
        backend = docs
    elif docs.is_cuda if is_tensor(docs) else is_on_device(docs):
        from .gpu import CudaMatrix  # loads Triton

        return CudaMatrix(docs, metric or "ip")
    else:
        return CpuMatrix(docs, metric or "ip")
    if metric is not None and metric != backend.traits.space.metric:
        raise ValueError(
            f"metric={metric!r} contradicts the store's {backend.traits.space.metric!r}; "
            f"leave it out, or build the store with metric={metric!r}"
        )
    return backend


def _program(plan: Plan | str | None, backend: Backend, k: int, searching: bool) -> Program:
    if plan is None:
        return program_for(_EXACT, backend.traits, 0, searching)
    if isinstance(plan, str):
        if plan in backend.retired_plans and plan not in backend.plans:
            return exact_program(backend.traits, f"another writer has removed plans[{plan!r}]")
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
    return program_for(plan, backend.traits, k, searching)


def _prepared(backend: Backend, queries: Queries) -> Prepared:
    return queries if isinstance(queries, Prepared) else backend.prepare(queries, 0)


def _count(queries: Prepared) -> int:
    return len(queries) if queries.values.ndim == 2 else 1


def _check_count(name: str, given: int, items: str, queries: Prepared) -> None:
    if given != _count(queries):
        raise ValueError(
            f"{name} has {given} {items} but there are {_count(queries)} queries; "
            "pass one for each query"
        )


def _unevenly(
    call: Callable[..., T],
    join: Join[T],
    backend: Backend,
    queries: Queries,
    lists: Uneven,
    *settings: Any,
) -> T:
    """Take shortlists of like length together, so that memory follows their sum."""
    asked = _prepared(backend, queries)
    _check_count("candidates", len(lists), "shortlists", asked)
    return in_groups(lambda at: call(asked[at], lists[at], *settings), lists.groups(), join)


def _filtered(
    run: Callable[[Queries, Scope], T],
    join: Join[T],
    backend: Backend,
    queries: Queries,
    allow: Any,
    exclude: Ids | None,
) -> T:
    """Call `run` once for each filter, with the queries that have it."""
    allowed = None if allow is None else allowed_rows(on_host(allow), backend.catalog)
    if exclude is None and not isinstance(allowed, list):
        return run(queries, Scope(allowed))
    asked = _prepared(backend, queries)
    if isinstance(allowed, list):
        _check_count("allow", len(allowed), "subsets", asked)
    lists = spot_uneven(on_host(exclude), "exclude")
    if type(lists) is not Uneven:
        if lists is not None:
            lists = sets_as_lists(lists)
            refuse_numeric_mask(lists, backend.catalog, "exclude")
        return _by_subset(run, join, backend, asked, allowed, lists)
    _check_count("exclude", len(lists), "lists", asked)

    def part(places: Rows) -> T:
        own = [allowed[place] for place in places] if isinstance(allowed, list) else allowed
        return _by_subset(run, join, backend, asked[places], own, sets_as_lists(lists[places]))

    return in_groups(part, lists.groups(), join)


def _by_subset(
    run: Callable[[Queries, Scope], T],
    join: Join[T],
    backend: Backend,
    queries: Prepared,
    allowed: Rows | list[Subset] | None,
    exclude: Ids | None,
) -> T:
    excluded = None if exclude is None else _excluded_rows(backend, exclude, _count(queries))
    if not isinstance(allowed, list):
        return run(queries, Scope(allowed, excluded))
    groups = split_by_subset(allowed)
    if len(groups) == 1:
        return run(queries, Scope(allowed[0].rows_in(backend.catalog), excluded))

    def part(places: Rows) -> T:
        rows = allowed[places[0]].rows_in(backend.catalog)
        return run(queries[places], Scope(rows, None if excluded is None else excluded[places]))

    return in_groups(part, groups, join)


def _excluded_rows(backend: Backend, exclude: Ids, count: int) -> Rows:
    rows = backend.catalog.to_rows(exclude, True, "exclude")
    if rows.ndim == 1 and (count == 1 or not len(rows)):
        rows = np.broadcast_to(rows, (count, len(rows)))
    if rows.ndim == 1 or len(rows) != count:
        raise ValueError(
            f"exclude has shape {rows.shape} but there are {count} queries; pass a list of ids for "
            "each query, such as ids[:, None] for one each"
        )
    return rows
