"""Knows which of a store's documents each Faiss id names, and notices when that is lost."""

from functools import partial
from typing import Any

import numpy as np

from ... import _core
from ..._util.arrays import Floats, Rows
from ..._util.checks import Metric, Missing, skips
from ...api import backend_of, rerank
from ...contract import BaseStore, Plan, Program, exact_program
from ...cpu import CpuBackend
from .indexes import check_index, faiss, is_binary, own_metric, removal_breaks_ids, renumbers
from .removals import removals_of


class Pairing:
    """An index and a store that hold the same documents.

    They have the same ids, except that a store never renumbers. Once an index has, `store_ids`
    holds the store's id for each of its positions, ascending.
    """

    def __init__(self, index: Any, store: BaseStore, metric: Metric | None) -> None:
        check_index(index)
        self.index, self.store, self.dim = index, store, index.d
        self.is_binary, self.renumbers = is_binary(index), renumbers(index)
        self._check_store(metric)
        # Given the object and not its `this`, SWIG takes a microsecond over these two calls.
        self.search_index = partial(type(index).search_c, index.this)
        self.size_now = partial(type(index).ntotal.fget, index.this)
        self.removals = removals_of(index)
        self._first_count = self.removals.count
        self._most_lead = self._lead() + max(0, len(store) - index.ntotal)
        self.accept(self._inferred_store_ids())

    def accept(self, store_ids: Rows | None) -> None:
        """Take the two to be in step as they are now."""
        backend, direct = self.store.backend, None
        if isinstance(backend, CpuBackend) and backend.own_ids is None and store_ids is None:
            gated = exact_program(backend.traits, searching=False)
            short = gated if backend.traits.rows_on_disk else Program(gated.stages[-1:])
            direct = backend.documents, short.native, gated.native
        self.store_ids, self._direct = store_ids, direct
        self.by_distance = backend.traits.space.metric == "l2"
        # Last, since another thread's search goes ahead once it finds these current.
        self.backend, self.size, self.removed = backend, self.index.ntotal, self.removals.count

    def follow(self, metric: Metric | None, skip_missing: bool) -> None:
        """Take in what was done to either one directly, or raise if ids would be wrong."""
        self._check_store(metric)
        has_lost, resized = self.removals.count != self.removed, self.index.ntotal != self.size
        if has_lost and (self.renumbers or removal_breaks_ids(self.index)):
            raise _out_of_step("vectors were removed from base_index, which renumbered the rest")
        # Until a vector is removed, a new one has a new id, which is merely missing from the store.
        only_missing = skip_missing and self.removals.count == self._first_count
        if (has_lost or resized) and self._lead() > self._most_lead and not only_missing:
            raise _out_of_step("base_index was given vectors that the store was not")
        self.accept(self._inferred_store_ids() if resized else self.store_ids)

    def rerank(
        self, queries: Floats, candidates: Rows, k: int, plan: Plan | str | None, missing: Missing
    ) -> tuple[Floats, Rows]:
        """From Faiss's ids to Faiss's ids. Where those are the store's rows, by the core alone."""
        threads, direct = faiss.omp_get_max_threads(), self._direct
        if plan is None and direct:
            documents, short, gated = direct
            # Measured at 128 to 1,536 dimensions: fewer rows in memory are read sooner than gated.
            program = gated if candidates.shape[-1] > 100 + 8 * k else short
            skip = missing != "raise" and skips(missing)
            return _core.rerank(documents, queries, False, threads, program, candidates, k, skip)
        listed = self.to_store(candidates)
        found = rerank(
            queries, self.backend, listed, k, plan=plan, missing=missing, threads=threads
        )
        return found.scores, self.to_index(found.ids)

    def to_store(self, ids: Rows) -> Rows:
        if self.store_ids is None:
            return ids
        return np.where(ids < 0, -1, self.store_ids[ids])

    def to_index(self, ids: Rows) -> Rows:
        if self.store_ids is None:
            return ids
        return np.where(ids < 0, -1, np.searchsorted(self.store_ids, ids))

    def _check_store(self, metric: Metric | None) -> None:
        store, own = self.store, own_metric(self.index)
        if store.id_kind not in ("rows", "integers"):
            raise TypeError(
                f"the store's ids are {store.id_kind} but Faiss gives integers; build it with those"
            )
        if store.dim != self.dim:
            raise ValueError(
                f"the store has {store.dim} dimensions but the index has {self.dim}; "
                "build both from the same vectors"
            )
        backend_of(store, metric)  # refuses a metric that is not the store's
        if metric is None and not self.is_binary and own != store.metric:
            raise ValueError(
                f"the index ranks by {own or 'another metric'} but the store by {store.metric}; "
                f"build the store with the index's metric, or pass metric={store.metric!r} to "
                "rerank by the store's"
            )

    def _lead(self) -> int:
        """How many more vectors the index has ever been given than the store."""
        given: int = self.index.ntotal + self.removals.count
        return given - self.store.backend.traits.rows_written

    def _inferred_store_ids(self) -> Rows | None:
        catalog, size = self.store.backend.catalog, self.index.ntotal
        if not self.renumbers or (catalog.kind == "rows" and catalog.next_number <= size):
            return None
        ids = catalog.live_ids
        end = max(catalog.next_number, int(ids.max(initial=-1)) + 1)
        if end <= size:
            return None
        if len(ids) == size and (catalog.kind == "rows" or (np.diff(ids) > 0).all()):
            return np.sort(ids)
        raise _out_of_step(
            f"base_index numbers its vectors 0 to {size - 1}, but the store has {len(ids)} with "
            f"ids up to {end - 1}"
        )


def _out_of_step(fault: str) -> ValueError:
    return ValueError(
        f"{fault}; make a new RefinedIndex from an index and a store of the same vectors, and "
        "change them with its add, add_with_ids and remove_ids"
    )
