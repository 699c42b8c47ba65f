"""`adawidth info`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from .. import __version__, _core
from .._util.shortlists import padded_sample
from ..store import Store
from ..store.drift import Drift
from .files import QueriesFile
from .options import K, QueryColumn, QueryIdColumn, QueryIds
from .output import show_facts
from .shortlists import find_in_store, read_shortlists

_DRIFTED = 3  # 1 is an error, and 2 a mistake in the command line


def info(
    store: Annotated[Path | None, typer.Argument(help="A store to describe.")] = None,
    queries: Annotated[
        Path | None, typer.Option(help="Recent queries, to judge the plans on.")
    ] = None,
    run: Annotated[
        Path | None, typer.Option(help="Their shortlists, as a TREC run; by default the true best.")
    ] = None,
    query_ids: QueryIds = None,
    query_column: QueryColumn = None,
    query_id_column: QueryIdColumn = None,
    k: K = 10,
    verify: Annotated[bool, typer.Option("--verify", help="Check the rows' checksums.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help=f"Exit with status {_DRIFTED} if there is drift.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Describe this machine, and a store and its drift.

    The drift report tells whether the adapter still suits the rows, and the plans your queries.
    """
    if store is None and (queries or verify or check):
        raise ValueError("--queries, --verify and --check are about a store; name one")
    if (run or query_ids or query_column or query_id_column) and not queries:
        raise ValueError("--run and the --query- options need the queries' vectors; pass --queries")
    sections: dict[str, dict[str, object]] = {
        "machine": {
            "version": __version__,
            "instruction_set": _core.isa(),
            "available": _core.available_isas(),
            "threads": _core.usable_cpus(),
        }
    }
    drift = None
    if store is not None:
        opened = Store.open(store)
        if verify:
            opened.verify()
        sections["store"] = {**opened.info(), "checksums": "right" if verify else "not checked"}
        del sections["store"]["private_band"]  # a property of this process, not of the store
        file = QueriesFile(queries, query_ids, query_column, query_id_column) if queries else None
        drift = _drift(opened, file, run, k)

    if as_json:
        print(json.dumps({**sections, **({"drift": drift.as_dict()} if drift else {})}, indent=2))
    else:
        show_facts(*sections.values())
        if drift:
            print(f"\n{drift}")
    if check and drift and not drift.ok:
        raise typer.Exit(_DRIFTED)


def _drift(store: Store, queries: QueriesFile | None, run: Path | None, k: int) -> Drift:
    if queries is None:
        return store.drift()
    vectors, names = queries.read()
    if run is None:
        return store.drift(vectors, k=k)
    _, shortlists = read_shortlists(run, names, find_in_store(store), "skip")
    candidates = padded_sample([list(shortlist) for shortlist in shortlists.values()])
    return store.drift(vectors[list(shortlists)], candidates, k)
