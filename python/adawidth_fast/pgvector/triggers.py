"""Keeps the prefixes in step with the user's table, and tells when they may not be."""

from dataclasses import replace

from .prefixes import fields, is_ours, note, put
from .record import Layout, Record, function
from .session import FIXED_SETTINGS, Session
from .table import Table, literal, oid_of, part_name, quoted


def create(session: Session, record: Record, layout: Layout) -> Layout:
    """From here on, every write keeps its row's prefix."""
    table, n, follow = record.table, record.table.names, record.table.part("follow")
    columns = f"""pg_catalog.pg_attribute WHERE attrelid = {n.oid}
        AND attnum IN ({table.column_number}, {table.key_number})"""
    facts = f"{oid_of(n.prefixes)}, pg_relation_filenode({n.oid}), array_agg(xmin)::text"
    oid, filenode, xmins = session.rows(f"SELECT {facts} FROM {columns}")[0]
    # ALTER TYPE can change values unseen. Only it changes both a column's row and the table's file.
    same_columns = f"""{n.oid_now} = {n.oid} AND 2 = (SELECT pg_catalog.count(*) FROM {columns}
        AND CASE attnum WHEN {table.key_number} THEN attname = {literal(table.key)} AND attnotnull
            ELSE attname = {literal(table.column)} END
        AND (xmin = ANY('{xmins}') OR pg_catalog.pg_relation_filenode({n.oid}) = '{filenode}'))"""
    layout = layout._replace(oid=oid)
    statements = _function(replace(record, layout=layout), same_columns)
    # They name no column, since PostgreSQL would then refuse to retype or drop it. They fire
    # first, by name, as others may rewrite the row; and ALWAYS, so on a subscriber too.
    for level, events in ("ROW", "INSERT OR UPDATE OR DELETE"), ("STATEMENT", "TRUNCATE"):
        name = quoted("0_" + part_name(table.name, table.column, level.lower()))
        statements += f"""CREATE TRIGGER {name} AFTER {events} ON {n.table} FOR EACH {level}
            EXECUTE FUNCTION {follow}(); ALTER TABLE {n.table} ENABLE ALWAYS TRIGGER {name};"""
    session.politely(statements)
    # Disabling a trigger, even for a moment, gives its row a new xmin. So does a restore.
    made = "SELECT min(xmin::text) FROM pg_trigger WHERE tgfoid = $1::regproc AND tgenabled = 'A'"
    xmin = literal(session.value(made, follow))
    triggers = f"pg_catalog.pg_trigger WHERE tgrelid = {n.oid} AND xmin = {xmin}"
    in_step = f"""{same_columns} AND 2 = (SELECT pg_catalog.count(*) FROM {triggers})
        AND NOT EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhparent = {n.oid})"""
    # That is slow, so the planner asks once, and again after any DDL on the table. Its snapshot
    # may be too old to show that DDL, but the rows that were replaced then have an xmax.
    untouched = f"""BEGIN RETURN {in_step} AND NOT EXISTS (SELECT FROM {columns} AND xmax <> 0
        UNION ALL SELECT FROM {triggers} AND xmax <> 0 UNION ALL SELECT FROM pg_catalog.pg_class
        WHERE oid = {n.oid} AND (xmax <> 0 OR relhassubclass)); END"""
    shortcut = f"{n.schema}.untouched({literal(n.table)}::regclass)"
    layout = layout._replace(in_step=f"({shortcut} OR {in_step})")
    statements = function(f"{n.schema}.untouched(regclass) RETURNS bool IMMUTABLE", untouched)
    session.politely(statements + _function(replace(record, layout=layout), same_columns))
    return layout


def is_sound(table: Table, layout: Layout, needed: str = "seal") -> str:
    """True if no write was missed, and that note is there. Test prefixes.is_ours first."""
    notes = f"{table.names.prefixes} WHERE kind IN ('gap', '{needed}') AND content <> ''"
    return f"{layout.in_step} AND (SELECT pg_catalog.every(kind <> 'gap') FROM {notes}) IS TRUE"


def _function(record: Record, same_columns: str) -> str:
    """It runs as the table's owner, so writers need no grant.

    Whatever can go wrong does so in the first block, which notes a gap and lets the write through.
    That only rehearses the changes, as making them there would cost a transaction id for each row.

    A write made by another trigger can be followed before the write that it came after. So where
    that may be, only the old vector's own prefix goes. One too many costs a search nothing.
    """
    table, n = record.table, record.table.names
    of_old_key = f"{n.prefixes} WHERE content = old_key AND kind = 'prefix'"
    old, new = f"OLD.{n.column}", f"NEW.{n.column}"
    gap = f"SELECT ARRAY['gap', SQLSTATE] WHERE NOT EXISTS ({note(table, 'gap')})"
    body = f"""{record.label}
    DECLARE old_key text; old_prefix text; new_row text[]; notes text[]; unused text;
    BEGIN
        BEGIN
            IF NOT {is_ours(record)} THEN RETURN NULL; END IF;
            IF ({same_columns} AND EXISTS (SELECT FROM pg_index WHERE indrelid = TG_RELID
                AND indkey::text = '{table.key_number}' AND indisunique AND indimmediate
                AND indisvalid AND indpred IS NULL
            )) IS NOT TRUE THEN RAISE 'the table has changed'; END IF;
            old_key := OLD.{n.key}::text;
            IF old_key = NEW.{n.key}::text COLLATE "default" AND coalesce(
                {old} OPERATOR({n.pgv}.=) {new}, {old} IS NULL AND {new} IS NULL
            ) THEN RETURN NULL; END IF;
            IF {n.pgv}.vector_dims({new}) = {table.dim} THEN
                new_row := {fields(record, f"NEW.{n.key}", new)};
            END IF;
            IF old_key IS NOT NULL AND (pg_trigger_depth() > 1
                OR EXISTS (SELECT FROM {of_old_key} AND age(xmin) <= 0)) THEN
                old_prefix := '';
                IF {n.pgv}.vector_dims({old}) = {table.dim} THEN
                    old_prefix := {n.schema}.prefix({old}::{n.pgv}.vector)::text;
                END IF;
            END IF;
            DELETE FROM {n.prefixes} WHERE content = unused;
            {put(table, "SELECT new_row WHERE false")} INTO unused;
        EXCEPTION WHEN OTHERS THEN
            BEGIN
                {put(table, gap)} INTO unused;
            EXCEPTION WHEN syntax_error_or_access_rule_violation OR invalid_schema_name THEN
                NULL;  -- the table is so damaged that no search can use it
            END;
            RETURN NULL;
        END;
        IF TG_OP = 'TRUNCATE' THEN
            BEGIN
                notes := ARRAY(SELECT ARRAY[kind, content, NULL, array_to_string(basis, ';')]::text
                    FROM {n.prefixes} WHERE kind <> 'prefix');
                LOCK {n.storage} NOWAIT;
                TRUNCATE {n.storage};
                FOR unused IN {put(table, "SELECT unnest(notes)::text[]")} LOOP END LOOP;
            EXCEPTION WHEN lock_not_available OR object_in_use THEN
                DELETE FROM {n.prefixes} WHERE kind = 'prefix';
            END;
        ELSIF old_prefix IS NOT NULL THEN
            DELETE FROM {of_old_key}
                AND ctid = (SELECT ctid FROM {of_old_key} AND prefix::text = old_prefix LIMIT 1);
        ELSIF TG_OP <> 'INSERT' THEN
            DELETE FROM {of_old_key};
        END IF;
        {put(table, "SELECT new_row WHERE new_row IS NOT NULL")} INTO unused;
        RETURN NULL;
    END"""
    settings = FIXED_SETTINGS | {"plan_cache_mode": "force_generic_plan", "enable_seqscan": "off"}
    clauses = " ".join(f"SET {name} = {value}" for name, value in settings.items())
    returns = "RETURNS trigger SECURITY DEFINER SET jit = off"
    return function(f"{table.part('follow')}() {returns} {clauses}", body)
