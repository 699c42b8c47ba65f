"""The table of prefixes beside the user's, and the triggers and backfill that fill it.

A prefix column would mean updating every row: that fires the user's triggers, bloats the table and
its indexes, and changes what SELECT * and COPY expect.
"""

from functools import partial
from typing import Any

import numpy as np
from pgvector import HalfVector
from psycopg import sql
from tqdm.auto import tqdm

from ..adapter import Adapter
from .plan import Layout
from .record import hand_over
from .session import Session
from .table import Table

_BATCH_ROWS = 1000
_EVENTS = {
    "write": "INSERT OR DELETE ON {table} FOR EACH ROW",
    # Not UPDATE OF, which misses changes made by BEFORE triggers.
    "update": """UPDATE ON {table} FOR EACH ROW WHEN ((OLD.{key} {equals} NEW.{key}
        AND OLD.{column} OPERATOR({pgv}.=) NEW.{column}) IS NOT TRUE)""",
    "truncate": "TRUNCATE ON {table}",
}


def create(session: Session, table: Table, layout: Layout, adapter: Adapter) -> None:
    """From this transaction's commit on, every write keeps its row's prefix."""
    session.run(table.sql("LOCK {table} IN SHARE ROW EXCLUSIVE MODE"))
    session.run(
        table.sql(
            """CREATE TABLE {prefixes} WITH (toast_tuple_target = 8160) AS
                SELECT {key} AS adawidth_key, NULL::{pgv}.halfvec({width}) AS adawidth_prefix,
                    NULL::{pgv}.halfvec AS adawidth_copy
                FROM {table} WITH NO DATA;
            ALTER TABLE {prefixes} ADD PRIMARY KEY (adawidth_key), ENABLE ROW LEVEL SECURITY;
            -- A prefix gives its vector away, so it is visible only with its row. Naming the two
            -- columns has their privileges checked even where the first test settles the matter.
            CREATE POLICY readers ON {prefixes} FOR SELECT USING (
                (SELECT NOT row_security_active({regclass})) OR EXISTS (
                    SELECT FROM {table} WHERE {row_key} {equals} {prefixes}.adawidth_key
                        AND {row_vector} IS NOT NULL OFFSET 0
                )
            )""",
            width=layout.width,
        )
    )
    hand_over(session, table, "TABLE", "prefixes", public="SELECT")
    if layout.rotated:
        _create_basis(session, table, adapter, layout.width)
    _create_prefix_function(session, table, layout)
    _create_triggers(session, table, layout)
    follow_forcing(session, table)


def in_step(table: Table) -> sql.Composed:
    """True unless the triggers were ever disabled, or the table is another by the same name."""
    # A plain ENABLE TRIGGER does not restore our ALWAYS, which shows that writes may be missing.
    return table.sql(
        """({count} = (SELECT pg_catalog.count(*) FROM pg_catalog.pg_trigger
            WHERE tgrelid = {regclass} AND tgenabled = 'A' AND tgname IN ({names})))""",
        count=len(_EVENTS),
        names=sql.SQL(", ").join(sql.Literal(_trigger_name(table, event)) for event in _EVENTS),
    )


def _trigger_name(table: Table, event: str) -> str:
    # Triggers fire in name order. Ours go first, as others may rewrite the row.
    return "0_" + table.part(event)


def follow_forcing(session: Session, table: Table) -> None:
    """If the table's policies bind even its owner, hide the prefixes from the owner too."""
    forced, ours, owner = session.rows(
        """SELECT t.relforcerowsecurity, p.relforcerowsecurity, pg_get_userbyid(p.relowner)
        FROM pg_class t, pg_class p WHERE t.oid = $1::regclass AND p.oid = $2::regclass""",
        table.quoted("table"),
        table.quoted("prefixes"),
    )[0]
    if forced == ours:
        return
    change = (
        "ALTER TABLE {prefixes} NO FORCE ROW LEVEL SECURITY; DROP POLICY triggers ON {prefixes}"
    )
    if forced:
        change = """ALTER TABLE {prefixes} FORCE ROW LEVEL SECURITY;
            CREATE POLICY triggers ON {prefixes} TO {owner} USING (pg_trigger_depth() > 0)"""
    session.run(table.sql(change, owner=sql.Identifier(owner)))


def drop(session: Session, table: Table) -> None:
    # CASCADE takes the triggers, whatever their table is called by now.
    session.run(
        table.sql(
            """DROP FUNCTION IF EXISTS {sync}() CASCADE;
            DROP FUNCTION IF EXISTS {prefix}({pgv}.vector, boolean), {basis}();
            DROP TABLE IF EXISTS {prefixes};
            UPDATE {adawidth} SET basis = NULL, basis_id = NULL"""
        )
    )


def drop_copies(session: Session, table: Table, layout: Layout) -> None:
    """Stop keeping whole vectors. `layout` is the new one."""
    session.run(
        table.sql(
            """LOCK {table} IN SHARE ROW EXCLUSIVE MODE;
            ALTER TABLE {prefixes} DROP adawidth_copy, ADD adawidth_copy {pgv}.halfvec"""
        )
    )
    _create_trigger_function(session, table, layout)


def backfill(session: Session, table: Table, layout: Layout, progress: bool | None) -> None:
    """Give a prefix to each row that has none, in batches that commit one by one.

    The triggers overwrite and this never does, so a concurrent write wins in either order.
    """
    template = """WITH adawidth_batch AS (
            SELECT {key} AS key, {column} AS vector FROM {table}
            WHERE {start} ORDER BY {key} LIMIT {rows}
        ), added AS (
            INSERT INTO {prefixes} SELECT key, {values} FROM adawidth_batch
            WHERE {usable} AND NOT EXISTS (
                SELECT FROM {prefixes} WHERE adawidth_key {equals} key OFFSET 0
            ) ON CONFLICT DO NOTHING
        )
        SELECT b.key::text, count(*) OVER () FROM adawidth_batch b ORDER BY b.key DESC LIMIT 1"""
    vector = sql.SQL("vector")
    parts = {"values": _values(table, layout, vector), "usable": table.usable(vector)}
    total = session.value(table.sql("SELECT count(*) FROM {table}"))
    hidden = None if progress is None else not progress
    with tqdm(total=total, desc="prefixes", unit=" rows", disable=hidden) as bar:
        start: Any = sql.SQL("true")
        while True:
            statement = table.sql(template, start=start, rows=_BATCH_ROWS, **parts)
            batch = session.politely(partial(session.rows, statement))
            for last, count in batch:
                start = table.sql("{key} {after} {last}::{key_type}", last=last)
                bar.update(count)
            if not batch or batch[0][1] < _BATCH_ROWS:
                return


def sweep(session: Session, table: Table) -> None:
    """Remove the prefixes of rows that went while a batch of the backfill was reading them."""
    # By ctid, which spares a prefix that a writer renews meanwhile.
    statement = table.sql(
        """DELETE FROM {prefixes} WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM {prefixes} WHERE NOT EXISTS (
                SELECT FROM {table} WHERE {row_key} {equals} adawidth_key AND {usable}
            )
        ))""",
        usable=table.usable(table.sql("{row_vector}")),
    )
    session.politely(partial(session.run, statement))
    session.run(table.sql("ANALYZE {prefixes}"))


def _values(table: Table, layout: Layout, vector: sql.Composable) -> sql.Composed:
    copy = table.halved(vector) if layout.copies else sql.SQL("NULL")
    return table.sql("{prefix}({x}::{pgv}.vector), {copy}", x=vector, copy=copy)


def _create_basis(session: Session, table: Table, adapter: Adapter, width: int) -> None:
    # In blocks, since adapter.matrix would take a gigabyte at 16,000 dimensions.
    blocks = (np.eye(256, table.dim, start, np.float32) for start in range(0, table.dim, 256))
    columns = np.vstack([adapter.transform(block, width) for block in blocks])[: table.dim].T
    identity = f"{adapter.fingerprint}:{width}"
    session.run(
        table.sql("UPDATE {adawidth} SET basis = $1::text[]::{pgv}.halfvec[], basis_id = $2"),
        [HalfVector(column).to_text() for column in columns],
        identity,
    )
    # Being IMMUTABLE, it is read once a session and folded into the plan. That holds because a new
    # basis gets a new function. It fails rather than fold in NULL, or what an old snapshot sees.
    body = table.sql(
        """DECLARE directions {pgv}.halfvec[] := (
            SELECT ARRAY(SELECT unnest(basis)) FROM {adawidth} WHERE basis_id = {id}
        );
        BEGIN
            IF directions IS NOT NULL THEN RETURN directions; END IF;
            PERFORM {row_vector} FROM {table} LIMIT 0;
            RAISE serialization_failure USING
                MESSAGE = 'the adapter was installed after this transaction began; retry it';
        END""",
        id=identity,
    )
    _create_function(session, table, "basis", "() RETURNS {pgv}.halfvec[] IMMUTABLE", body)


def _create_prefix_function(session: Session, table: Table, layout: Layout) -> None:
    # Working on the unit vector keeps every step within fp16, so no row can fail its write.
    coordinate = "unnest({pgv}.subvector(unit, 1, {width})::real[])"
    if layout.rotated:
        coordinate = "{pgv}.inner_product(unnest({basis}()), unit)"
    if table.metric == "ip":
        length = """(SELECT CASE WHEN is_query THEN 1
            ELSE least({pgv}.vector_norm(x) / {scale}::float8, 60000) END)"""
        result = f"ARRAY(SELECT {coordinate} * {length})::{{pgv}}.halfvec"
    elif layout.rotated:
        result = f"{{pgv}}.l2_normalize(ARRAY(SELECT {coordinate})::{{pgv}}.vector)"
    else:
        result = "{pgv}.l2_normalize({pgv}.subvector(x, 1, {width}))"
    body = table.sql(
        "DECLARE unit {pgv}.halfvec := {pgv}.l2_normalize(x); BEGIN RETURN " + result + "; END",
        width=layout.width,
        scale=layout.scale,
    )
    signature = """(x {pgv}.vector, is_query boolean DEFAULT false) RETURNS {pgv}.halfvec
        STABLE STRICT SET plan_cache_mode = force_generic_plan"""
    _create_function(session, table, "prefix", signature, body)


def _create_trigger_function(session: Session, table: Table, layout: Layout) -> None:
    new = table.sql("NEW.{column}")
    body = table.sql(
        """BEGIN
            IF TG_OP = 'TRUNCATE' THEN
                TRUNCATE {prefixes};
                RETURN NULL;
            END IF;
            IF TG_OP <> 'INSERT' AND (OLD.{key} {equals} NEW.{key} AND {usable}) IS NOT TRUE THEN
                DELETE FROM {prefixes} WHERE adawidth_key {equals} OLD.{key};
            END IF;
            IF {usable} THEN
                INSERT INTO {prefixes} VALUES (NEW.{key}, {values})
                ON CONFLICT (adawidth_key) DO UPDATE SET
                    adawidth_prefix = excluded.adawidth_prefix,
                    adawidth_copy = excluded.adawidth_copy;
            END IF;
            RETURN NULL;
        END""",
        usable=table.usable(new),
        values=_values(table, layout, new),
    )
    # It runs as the owner, so writers need no grant; nobody else may attach it to a table.
    _create_function(session, table, "sync", "() RETURNS trigger SECURITY DEFINER", body, public="")


def _create_triggers(session: Session, table: Table, layout: Layout) -> None:
    _create_trigger_function(session, table, layout)
    for name, event in _EVENTS.items():
        session.run(
            table.sql(
                "CREATE TRIGGER {name} AFTER " + event + " EXECUTE FUNCTION {sync}(); "
                "ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name}",
                name=sql.Identifier(_trigger_name(table, name)),
            )
        )


def _create_function(
    session: Session,
    table: Table,
    part: str,
    signature: str,
    body: sql.Composed,
    public: str = "EXECUTE",
) -> None:
    session.run(
        table.sql(
            f"CREATE OR REPLACE FUNCTION {{{part}}}{signature} "
            "LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS {body}",
            body=body.as_string(),
        )
    )
    hand_over(session, table, "FUNCTION", part, public)
