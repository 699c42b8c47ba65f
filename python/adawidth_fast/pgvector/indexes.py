"""Finds and builds the HNSW indexes, and confirms from the planner that searches use them."""

import json
import logging
from dataclasses import replace

import numpy as np

from . import statements
from .plan import SearchPlan
from .record import FullIndex, Record
from .session import Session, applied
from .survey import Survey
from .table import literal, part_name, quoted

_MAX_FP32_DIM = 2000
_BYTES_A_NODE = 700  # of the graph while it is built, besides the vector
_GRAPH_IN_PLAN = """SELECT nspname, relname, concat(reloptions), pg_class.oid
    FROM jsonb_path_query($1, 'strict $.** ? (exists(@."Order By"))') node, pg_class
    JOIN pg_am m ON m.oid = relam JOIN pg_namespace n ON n.oid = relnamespace
    WHERE (nspname, relname, amname) = (node ->> 'Schema', node ->> 'Index Name', 'hnsw')"""

log = logging.getLogger(__package__)


def full_width(session: Session, record: Record, found: Survey) -> FullIndex:
    """The user's own index if the planner takes it, and otherwise one of ours."""
    table = record.table
    for form in "column", "halfvec", "vector":
        if (index := _planned(session, record, form)) and index.name != table.part("old_hnsw"):
            return index
    # fp16 makes the index smaller and faster, but loses lengths or detail that it cannot hold.
    least = max(0.01, float(np.linalg.norm(found.centre)) / 20)
    halve = table.metric == "cosine" or least < found.scale < 10_000 or table.dim > _MAX_FP32_DIM
    return build(session, record, "fp16" if halve else "fp32", found.rows, table.dim)


def build(session: Session, record: Record, form: str, rows: int, width: int) -> FullIndex:
    """Make sure of a full-width index of this form, or of one on the "prefix"."""
    table, n = record.table, record.table.names
    role, schema, on, values, where = "prefix_hnsw", n.schema, n.storage, "prefix", "true"
    if form != "prefix":  # its condition lets the column change dimension
        role, schema, on, where = "full_hnsw", quoted(table.schema), n.table, n.has_dim
        values = statements.indexed_values(table, form, n.column)
    name = quoted(part_name(table.name, table.column, role))
    options = f"m={record.options.m},ef_construction={record.options.ef_construction}"
    if not (index := _planned(session, record, form)) or index.options != f"{{{options}}}":
        # One may be there with other settings, or be left by an interrupted build.
        session.concurrently("DROP INDEX", f"IF EXISTS {schema}.{name}")
        with session.step():
            memory = session.value("SELECT pg_size_bytes(current_setting('maintenance_work_mem'))")
        if (size := rows * (2 * width + _BYTES_A_NODE)) > memory:
            log.warning("a fast build needs about %d MB; pass memory=", size // 2**20 + 1)
        log.info("building the index %s", name)
        # Inner product on vectors that are already unit length: cosine would leave out zero ones.
        kind = f"{'vector' if form == 'fp32' else 'halfvec'}_{table.metric.replace('cosine', 'ip')}"
        graph = f"USING hnsw ({values} {n.pgv}.{kind}_ops) WITH ({options})"
        session.concurrently("CREATE INDEX", f"{name} ON {on} {graph} WHERE {where}")
        session.politely(f"COMMENT ON INDEX {schema}.{name} IS {literal(record.label)}")
    if not (index := _planned(session, record, form)):
        raise ValueError(f"the planner does not use {name}; turn enable_indexscan on, and retry")
    return index


def _planned(session: Session, record: Record, form: str) -> FullIndex | None:
    """The HNSW index that the planner takes for a first pass of this form."""
    plan = SearchPlan(passes=2 if form == "prefix" else 1, ef_search=40)
    record = replace(record, index=FullIndex(record.table.names.table, form)).following(plan)
    explain = f"EXPLAIN (FORMAT JSON, VERBOSE) SELECT * FROM {statements.first_pass(record, '10')}"
    with session.step(undo=True):
        session.run(f"SELECT {applied(statements.settings(record, plan.k))}")
        explained = session.value(explain, np.ones(record.table.dim, np.float32))
        found = session.rows(_GRAPH_IN_PLAN, json.dumps(explained))
    return FullIndex(quoted(*found[0][:2]), form, *found[0][2:]) if found else None
