"""`adawidth pgvector install|tune|uninstall`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from .._util.checks import Metric, require
from ..adapter import Adapter
from ..formats import read_vectors

app = typer.Typer(help="Search a pgvector table in two passes.", no_args_is_help=True)

TableName = Annotated[str, typer.Argument(help="The table's exact name, or schema.name.")]
Dsn = Annotated[
    str,
    typer.Option(
        envvar="ADAWIDTH_DSN",
        help="A connection string or URL. PGHOST, PGPASSWORD and the like fill in the rest.",
    ),
]
InstalledColumn = Annotated[
    str | None, typer.Option(help="The vector column, if several have a search installed.")
]
Queries = Annotated[Path | None, typer.Option(help="Real queries to tune on, as .npy.")]
Passes = Annotated[
    str | None,
    typer.Option(help="auto, or force 0 (exact scan), 1 (full-width index), 2 or 3 (prefixes)."),
]
Memory = Annotated[str | None, typer.Option(help="maintenance_work_mem for builds, such as 2GB.")]
_RECALL = typer.Option(help="The share of the exact top k to find.")
_K = typer.Option("-k", "--k", help="The number of results to tune for.")


@app.command()
def install(
    table: TableName,
    dsn: Dsn = "",
    column: Annotated[str, typer.Option(help="The vector or halfvec column.")] = "embedding",
    key: Annotated[str, typer.Option(help="A unique, NOT NULL column to return.")] = "id",
    metric: Annotated[str, typer.Option(help="cosine, ip or l2.")] = "cosine",
    recall: Annotated[float, _RECALL] = 0.95,
    k: Annotated[int, _K] = 10,
    queries: Queries = None,
    passes: Passes = "auto",
    adapter: Annotated[
        str | None, typer.Option(help="A saved adapter, or `identity`. By default one is fitted.")
    ] = None,
    width: Annotated[int | None, typer.Option(help="Of the prefix. By default, measured.")] = None,
    m: Annotated[int, typer.Option(help="HNSW's m.")] = 16,
    ef_construction: Annotated[int, typer.Option(help="HNSW's ef_construction.")] = 64,
    memory: Memory = None,
    logged: Annotated[
        bool, typer.Option("--logged", help="Log the prefixes even under wal_level = logical.")
    ] = False,
) -> None:
    """Set up the fastest search that reaches the recall. Run it again to resume."""
    from ..pgvector import TwoPass

    given = _inputs(queries, passes)
    given["adapter"] = Adapter.load(adapter) if adapter and adapter != "identity" else adapter
    with _connection(dsn) as conn:
        index = TwoPass.install(
            conn,
            table,
            column=column,
            key=key,
            metric=cast(Metric, metric),
            recall=recall,
            k=k,
            width=width,
            m=m,
            ef_construction=ef_construction,
            memory=memory,
            logged=logged,
            **given,
        )
    print(index.plan)
    print(f"search with: SELECT id, score FROM {index.function}(query, k)")


@app.command()
def tune(
    table: TableName,
    dsn: Dsn = "",
    column: InstalledColumn = None,
    recall: Annotated[float | None, _RECALL] = None,
    k: Annotated[int | None, _K] = None,
    queries: Queries = None,
    passes: Passes = None,
    refit: Annotated[bool, typer.Option("--refit", help="Rebuild the prefixes too.")] = False,
    memory: Memory = None,
) -> None:
    """Measure and choose again. Recall, k and passes stay as they were unless given."""
    from ..pgvector import TwoPass

    given = _inputs(queries, passes)
    with _connection(dsn) as conn:
        index = TwoPass.open(conn, table, column=column)
        print(index.tune(recall, k=k, refit=refit, memory=memory, **given))


@app.command()
def uninstall(table: TableName, dsn: Dsn = "", column: InstalledColumn = None) -> None:
    """Remove all that install added."""
    from ..pgvector import TwoPass

    with _connection(dsn) as conn:
        TwoPass.open(conn, table, column=column).uninstall()
    print(f"uninstalled from {table}")


def _inputs(queries: Path | None, passes: str | None) -> dict[str, Any]:
    if passes not in (None, "auto", "0", "1", "2", "3"):
        raise ValueError(f"--passes {passes} is unknown; pass auto, 0, 1, 2 or 3")
    return {
        "queries": queries and read_vectors(queries, "queries"),
        "passes": int(passes) if passes and passes != "auto" else passes,
    }


@contextmanager
def _connection(dsn: str) -> Iterator[Any]:
    """Also shows the steps on standard error, and the server's errors as one line."""
    psycopg = require("psycopg", "pgvector")
    log, handler = logging.getLogger("adawidth_fast.pgvector"), logging.StreamHandler()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        with psycopg.connect(dsn, autocommit=True) as conn:
            yield conn
    except psycopg.Error as error:
        raise OSError(f"PostgreSQL: {error}") from error
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
