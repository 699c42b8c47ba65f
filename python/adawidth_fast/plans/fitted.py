"""What the plans that are fitted to a sample share."""

from dataclasses import dataclass

from ..contract import BaseStore, HostBackend, HostQueries, Plan, Prepared, Queries, Space, on_host


@dataclass(frozen=True, eq=False)
class FittedPlan(Plan):
    space: Space

    def misfit(self, space: Space) -> str | None:
        name = type(self).__name__
        if self.space == space:
            return None
        if space.adapter is None:
            return f"a {name} needs the store that it was fitted on, not a plain matrix"
        differences = " and ".join(
            f"{field} {ours!r} but the store has {theirs!r}"
            for field, ours, theirs in zip(Space._fields, self.space, space, strict=True)
            if ours != theirs
        )
        return f"this {name} was fitted with {differences}; call {name}.fit on this store"


def sample_for(store: BaseStore, queries: Queries) -> tuple[HostBackend, HostQueries]:
    """The store as it is now, and the queries, rotated once for the many passes of a fit."""
    if not isinstance(store, BaseStore):
        raise TypeError(f"store is a {type(store).__name__}; pass Store.build(docs)")
    host, queries = store.backend.host, on_host(queries)
    prepared = queries if isinstance(queries, Prepared) else host.prepare(queries, 0)
    sample, _ = host.host_queries(prepared, 0)
    if sample.vectors.ndim != 2:
        raise ValueError("queries is one vector; fit on a matrix of sample queries")
    return host, sample
