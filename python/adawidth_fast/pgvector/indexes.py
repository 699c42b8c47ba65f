"""Builds, finds and drops the HNSW indexes."""

import logging

from psycopg import sql

from .plan import IndexForm, Options
from .session import Session
from .survey import Survey
from .table import Table

MAX_INDEXED_DIM = 4000  # pgvector's limit for halfvec
_MAX_FP32_DIM = 2000
_BYTES_A_NODE = 700  # of the graph while it is built, besides the vector

log = logging.getLogger(__package__)


def users_index(session: Session, table: Table) -> IndexForm | None:
    """The form of a full-width HNSW index that the user already has for this metric."""
    found: IndexForm | None = session.value(
        table.sql(
            """SELECT CASE WHEN indexprs IS NULL THEN 'column' ELSE 'cast' END FROM pg_index
            JOIN pg_class i ON i.oid = indexrelid
            JOIN pg_opclass c ON c.oid = indclass[0]
            JOIN pg_am m ON m.oid = opcmethod
            JOIN pg_attribute ON attrelid = indrelid AND attname = $1
            WHERE indrelid = {regclass} AND indisvalid AND indpred IS NULL AND amname = 'hnsw'
                AND relname <> $2 AND opcname IN ('vector_' || $3, 'halfvec_' || $3)
                AND (indkey[0] = attnum OR pg_get_expr(indexprs, indrelid)
                    = format('(%I)::%s', attname, format_type(opcintype, {dim})))
            ORDER BY opcname LIMIT 1"""
        ),
        table.column,
        table.part("full_hnsw"),
        f"{table.metric}_ops",
    )
    return found


def build_full(session: Session, table: Table, options: Options, found: Survey) -> IndexForm:
    """Make sure of a full-width index, the user's own if there is one, and return its form."""
    if form := users_index(session, table):
        drop(session, table, "full_hnsw")
        return form
    column = table.sql("{column}")
    # Halving makes the index smaller and faster, but loses lengths that fp16 cannot hold.
    unfit = table.metric == "ip" and not 0.01 < found.scale < 10_000 and table.dim <= _MAX_FP32_DIM
    indexed, operators = table.halved(column), "halfvec_ip_ops"
    if table.dim_declared and (table.type == "halfvec" or unfit):
        indexed, operators = column, f"{table.type}_{table.metric}_ops"
    on = table.sql(
        "{table} USING hnsw ({x} {pgv}.{operators})", x=indexed, operators=sql.Identifier(operators)
    )
    where = sql.SQL("true") if table.dim_declared else table.usable(column)
    size = found.rows * (2 * table.dim + _BYTES_A_NODE)
    _build(session, table, "full_hnsw", on, where, options, size)
    plain = "SELECT indexprs IS NULL FROM pg_index WHERE indexrelid = $1::regclass"
    return "column" if session.value(plain, table.quoted("full_hnsw")) else "halved"


def build_prefix(session: Session, table: Table, options: Options, rows: int, width: int) -> None:
    # Inner product on prefixes that are already unit length: cosine would leave out zero ones.
    on = table.sql("{prefixes} USING hnsw (adawidth_prefix {pgv}.halfvec_ip_ops)")
    size = rows * (2 * width + _BYTES_A_NODE)
    _build(session, table, "prefix_hnsw", on, sql.SQL("true"), options, size)


def drop(session: Session, table: Table, part: str) -> None:
    if _valid(session, table, part) is not None:
        session.run(table.sql(f"DROP INDEX {_concurrently(session)} {{{part}}}"))


def _build(
    session: Session,
    table: Table,
    part: str,
    on: sql.Composable,
    where: sql.Composable,
    options: Options,
    size: int,
) -> None:
    built_with = "SELECT reloptions FROM pg_class WHERE oid = $1::regclass"
    wanted = [f"m={options.m}", f"ef_construction={options.ef_construction}"]
    if _valid(session, table, part) and session.value(built_with, table.quoted(part)) == wanted:
        return
    drop(session, table, part)  # built with other settings, or left by an interrupted build
    if size > session.value("SELECT pg_size_bytes(current_setting('maintenance_work_mem'))"):
        log.warning(
            "the index needs about %d MB to build at full speed, more than maintenance_work_mem; "
            "pass memory= (--memory) if the server can spare it",
            size // 2**20 + 1,
        )
    log.info("building the index %s", table.part(part))
    session.run(
        table.sql(
            f"CREATE INDEX {_concurrently(session)} {{name}} ON {{on}} "
            "WITH (m = {m}, ef_construction = {ef}) WHERE {where}",
            name=sql.Identifier(table.part(part)),
            on=on,
            m=options.m,
            ef=options.ef_construction,
            where=where,
        )
    )


def _valid(session: Session, table: Table, part: str) -> bool | None:
    """None if there is no such index."""
    statement = "SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass($1)"
    valid: bool | None = session.value(statement, table.quoted(part))
    return valid


def _concurrently(session: Session) -> str:
    return "" if session.in_transaction else "CONCURRENTLY"
