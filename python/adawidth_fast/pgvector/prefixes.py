"""The table of prefixes: how it is made, who may read it, and how it is filled.

A prefix gives its vector away, so it must be visible only with its row. But pg_dump fails on a
table that has row-level security, or that it may not read. Hence two tables in one:

- `prefixes` is partitioned. It has the policy, and pg_dump reads no rows from such a table.
- `storage`, its only partition, can be read in just one column, `kind`. The others are generated,
  from a setting that `put` fills, and pg_dump leaves generated columns out.

A "prefix" has its row's key as `content`. The other kinds are notes, which vanish along with them:
the "adapter", the "centre", the "seal" that ends the backfill, and a "gap" for a missed write.
"""

import numpy as np
from tqdm.auto import tqdm

from ..adapter import Adapter
from .record import Layout, Record, function, handover
from .session import Session
from .survey import Survey
from .table import Table, literal, oid_of

_BATCH_ROWS = 1000
_OWN_PATH = "SET search_path = pg_catalog, pg_temp"


def put(table: Table, rows: str) -> str:
    """Insert `rows`, a query of text arrays: kind, content, prefix, basis and copy."""
    return f"""INSERT INTO {table.names.storage}
        SELECT (set_config('adawidth.row', fields::text, true)::text[])[1]
        FROM ({rows}) staged(fields) RETURNING set_config('adawidth.row', '', true)"""


def fields(record: Record, key: str, vector: str) -> str:
    copy = halved(record.table, vector) if record.layout and record.layout.copies else "NULL"
    prefix = f"{record.table.names.schema}.prefix({vector}::{record.table.names.pgv}.vector)"
    return f"ARRAY['prefix', {key}::text, {prefix}::text, NULL, {copy}::text]"


def halved(table: Table, x: str) -> str:
    """`x` as a halfvec that ranks alike. No value, of either type, fails a write."""
    pgv, dim = table.names.pgv, table.dim
    if table.metric == "cosine":
        return f"({pgv}.l2_normalize({pgv}.subvector({x}, 1, {dim}))::{pgv}.halfvec({dim}))"
    longest = f"pg_catalog.array_fill(65000, ARRAY[{dim}])::{pgv}.halfvec"
    return f"""(CASE WHEN {pgv}.inner_product({x}, {x}) < 4.2e9 THEN {x}
        ELSE {pgv}.l2_normalize({x}) OPERATOR({pgv}.*) {longest} END::{pgv}.halfvec({dim}))"""


def note(table: Table, kind: str, value: str = "content") -> str:
    """Restored rows have no content, and do not count."""
    return f"SELECT {value} FROM {table.names.prefixes} WHERE kind = '{kind}' AND content <> ''"


def is_ours(record: Record) -> str:
    """False if the table is missing or restored, or another's. Test this before touching it."""
    now = oid_of(record.table.names.prefixes)
    return f"{now} IS NOT DISTINCT FROM {record.layout.oid:d}::oid" if record.layout else "true"


def must_be_unlogged(record: Record) -> str:
    """A publication of all tables would otherwise stall any subscriber that lacks ours."""
    return f"""SELECT EXISTS (SELECT FROM pg_publication WHERE puballtables)
        OR current_setting('wal_level') = 'logical' AND NOT {record.options.logged}"""


def create(session: Session, record: Record, layout: Layout) -> None:
    """An empty table. It depends on nothing of the user's, whose DDL would then be refused."""
    table, n, follow = record.table, record.table.names, record.table.part("follow")
    # Whoever owns the triggers' function is the table's writer. It gets its body later.
    session.run(function(f"{follow}() RETURNS trigger", f"{record.label}\nBEGIN END"))
    follow_oid = session.value("SELECT $1::regproc::oid", follow)
    writer = f"pg_catalog.has_function_privilege({follow_oid}::oid, 'EXECUTE WITH GRANT OPTION')"
    reader = f"{n.oid_now} = {n.oid}"
    for number in table.column_number, table.key_number:
        reader += f" AND has_column_privilege({n.oid}, {number}::int2, 'SELECT')"
    staged = f"""BEGIN RETURN CASE WHEN {writer} THEN
        (nullif(pg_catalog.current_setting('adawidth.row', true), '')::text[])[field] END; END"""
    visible = f"BEGIN PERFORM FROM {n.table} WHERE {n.row_key} {n.equals} $1::{n.key_type};"
    visible += "RETURN FOUND; END"
    half, field = f"{n.pgv}.halfvec", f"{n.schema}.staged(kind, "
    columns = f"""content text GENERATED ALWAYS AS ({field} 2)) STORED,
        prefix {half}({layout.width}) GENERATED ALWAYS AS ({field} 3)::{half}) STORED,
        basis {half}[] GENERATED ALWAYS AS (string_to_array({field} 4), ';')::{half}[]) STORED,
        copy {half} GENERATED ALWAYS AS ({field} 5)::{half}) STORED"""
    session.run(f"""CREATE SCHEMA {n.schema};
        COMMENT ON SCHEMA {n.schema} IS {literal(record.label)};
        {function(f"{n.schema}.staged(kind text, field int) RETURNS text IMMUTABLE", staged)}
        {function(f"{n.schema}.visible(text) RETURNS bool STABLE", visible)}
        CREATE TABLE {n.prefixes} (kind text, {columns}) PARTITION BY LIST (kind);
        ALTER TABLE {n.prefixes} ALTER content SET STORAGE EXTERNAL,
            ALTER basis SET STORAGE EXTERNAL, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE {"UNLOGGED" if session.value(must_be_unlogged(record)) else ""} TABLE {n.storage}
            PARTITION OF {n.prefixes} DEFAULT WITH (toast_tuple_target = 8160);
        CREATE INDEX ON {n.storage} USING hash (content);
        CREATE POLICY readers ON {n.prefixes} USING (
            (SELECT CASE WHEN pg_trigger_depth() > 0 AND {writer} THEN true
                ELSE {reader} AND NOT row_security_active({n.oid}) END)
            OR (SELECT {reader}) AND (kind <> 'prefix' OR {n.schema}.visible(content)))""")


def rotate_by(session: Session, table: Table, adapter: Adapter, width: int, found: Survey) -> None:
    """Store the adapter, and define prefix(x), which rotates as it does."""
    n, pgv, basis = table.names, table.names.pgv, ""
    coordinate = f"unnest({pgv}.subvector(unit, 1, {width})::real[])"
    if adapter.reflections:
        # In blocks, since adapter.matrix would take a gigabyte at 16,000 dimensions.
        blocks = (np.eye(256, table.dim, start, np.float32) for start in range(0, table.dim, 256))
        columns = np.vstack([adapter.transform(block, width) for block in blocks])[: table.dim].T
        basis = ";".join(map(str, columns.astype(float).round(7).tolist()))
        coordinate = f"{pgv}.inner_product(unnest({n.schema}.basis()), unit)"
    notes = "VALUES (ARRAY['adapter', $1, NULL, $2]), (ARRAY['centre', $3::text])"
    session.run(put(table, notes), adapter.to_bytes().hex(), basis, found.centre)
    # Being IMMUTABLE, these are read once a session and folded into the plan. That holds because a
    # new adapter gets new functions. STRICT makes them fail, rather than fold in a NULL.
    for name, kind, value, result in [
        ("basis", "adapter", "ARRAY(SELECT unnest(basis))", "halfvec[]"),
        ("centre", "centre", "content", "vector"),
    ]:
        read = f"BEGIN {note(table, kind, value)} INTO STRICT value; END"
        signature = f"{n.schema}.{name}(OUT value {pgv}.{result}) IMMUTABLE {_OWN_PATH}"
        session.run(function(signature, read))
    # Working on the unit vector keeps every step within fp16, so no row can overflow.
    length = f"least({pgv}.vector_norm(x) / {found.scale}::float8, 60000)"
    result = {
        "cosine": f"{pgv}.l2_normalize(ARRAY(SELECT {coordinate})::{pgv}.vector)",
        "ip": f"ARRAY(SELECT {coordinate} * (SELECT CASE WHEN is_query THEN 1 ELSE {length} END))",
        "l2": f"ARRAY(SELECT {coordinate} * (SELECT {length}))",
    }[table.metric]
    centred = f"x := x OPERATOR({pgv}.-) {n.schema}.centre();" * (table.metric == "l2")
    body = f"""DECLARE unit {pgv}.halfvec;
        BEGIN {centred} unit := {pgv}.l2_normalize(x); RETURN {result}::{pgv}.halfvec; END"""
    signature = f"""{n.schema}.prefix(x {pgv}.vector, is_query bool DEFAULT false) RETURNS
        {pgv}.halfvec STABLE STRICT SET plan_cache_mode = force_generic_plan {_OWN_PATH}"""
    session.run(function(signature, body))


def privileges(session: Session, table: Table) -> str:
    n, facts = table.names, "SELECT relowner::regrole, relrowsecurity FROM pg_class WHERE oid = $1"
    owner, secured = session.rows(facts, table.oid)[0]
    grants = [("SCHEMA", n.schema, "USAGE"), ("FUNCTION", table.part("follow"), "")]
    functions = "SELECT oid::regproc FROM pg_proc WHERE pronamespace = $1::regnamespace"
    grants += [("FUNCTION", name, "EXECUTE") for (name,) in session.rows(functions, n.schema)]
    # pg_dump needs a privilege on the whole table to lock it. What others insert comes out empty.
    grants += [("TABLE", n.prefixes, "SELECT"), ("TABLE", n.storage, "SELECT (kind), INSERT")]
    # Only row-level security keeps out pg_read_all_data, whose dumps it has then stopped already.
    return f"""{" ".join(handover(session, table, *grant) for grant in grants)}
        REVOKE SELECT ON {n.storage} FROM {owner};
        ALTER TABLE {n.storage} {"ENABLE" if secured else "DISABLE"} ROW LEVEL SECURITY"""


def backfill(session: Session, record: Record, rows: int, progress: bool | None) -> None:
    """Give a prefix to each row that has none. No key is unique here, so no writer is held up."""
    table, n, start, count = record.table, record.table.names, "true", _BATCH_ROWS
    missing = f"""SELECT {fields(record, "key", "vector")} FROM batch WHERE NOT EXISTS (
        SELECT FROM {n.prefixes} WHERE content = key::text COLLATE "default" AND kind = 'prefix'
        OFFSET 0)"""
    hidden = None if progress is None else not progress
    with tqdm(total=rows, desc="prefixes", unit=" rows", disable=hidden) as bar:
        while count == _BATCH_ROWS:
            with session.step(enable_seqscan="off", jit="off"):
                batch = session.rows(f"""WITH batch(key, vector) AS (
                    SELECT {n.row_key}, {n.row_vector} FROM {n.table} WHERE {start} AND {n.usable}
                    ORDER BY 1 LIMIT {_BATCH_ROWS}
                ), added AS ({put(table, missing)})
                SELECT b.key::text, count(*) OVER () FROM batch b ORDER BY b.key DESC LIMIT 1""")
            last, count = batch[0] if batch else (None, 0)
            start = f"{n.row_key} OPERATOR({n.operators}.>) {literal(last)}::{n.key_type}"
            bar.update(count)


def seal(table: Table) -> str:
    """Remove what the backfill added for rows that changed as it read them, and allow searches."""
    n = table.names
    sealed = f"SELECT ARRAY['seal', 'filled'] WHERE NOT EXISTS ({note(table, 'seal')})"
    return f"""DELETE FROM {n.prefixes} WHERE ctid = ANY(ARRAY(SELECT place FROM (
        SELECT place, key, row_number() OVER (PARTITION BY content ORDER BY CASE WHEN twins > 1
            THEN prefix OPERATOR({n.pgv}.<->) {n.schema}.prefix(x::{n.pgv}.vector) END) AS rank
        FROM (SELECT ctid AS place, content, prefix, count(*) OVER (PARTITION BY content) AS twins
            FROM {n.prefixes} WHERE kind = 'prefix') stored
        LEFT JOIN (SELECT {n.key}, {n.column} FROM {n.table} WHERE {n.usable}) present(key, x)
            ON key {n.equals} content::{n.key_type}
    ) ranked WHERE key IS NULL OR rank > 1)); {put(table, sealed)}; ANALYZE {n.prefixes}"""
