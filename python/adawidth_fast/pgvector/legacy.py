"""Finds installations of format 1, which kept their tables beside the user's."""

import json
from dataclasses import replace

from .plan import Options, SearchPlan
from .record import Part, Record
from .session import Session
from .table import Relation, Table, describe, part_name, quoted, unique_keys, vector_columns

UNKNOWN = SearchPlan(reason="its settings are lost")
# In the order of dropping. old_hnsw is full_hnsw, serving on while its successor is built.
_KINDS = dict.fromkeys(["sync", "search", "prefix", "basis"], "FUNCTION")
_KINDS |= {"full_hnsw": "INDEX", "old_hnsw": "INDEX", "prefixes": "TABLE", "adawidth": "TABLE"}
_OWNER = """SELECT pg_get_userbyid(coalesce(
    (SELECT proowner FROM pg_proc WHERE oid = to_regproc($1) AND prosrc !~ '^--' AND $2),
    (SELECT relowner FROM pg_class WHERE oid = to_regclass($1) AND NOT $2)))"""
# Only the owner's tables are read: another role's could run its code through a policy.
_SETTINGS_TABLES = """SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r'
    AND relname ~ '_adawidth$' AND obj_description(oid, 'pg_class') ~ '^Settings of adawidth_fast'
    AND relnamespace = to_regnamespace($1) AND coalesce(relowner =
        (SELECT relowner FROM pg_class WHERE oid = $2), pg_has_role(relowner, 'USAGE'))"""
_SOURCE = """SELECT string_agg(prosrc, ' ') FROM pg_proc
    WHERE pronamespace = to_regnamespace($1) AND proname = ANY($2::name[]) AND prosrc !~ '^--'
    AND prosrc ~ 'adawidth_prefix|dimensions and a k from|^DECLARE (unit|directions) '"""


def find_parts(session: Session, relation: Relation) -> list[Part]:
    records, schema, columns = {}, quoted(relation.schema), vector_columns(session, relation)
    # Format 1 noted no column's number, so only a table's sole vector column can be followed.
    number = next(iter(columns.values()))[0] if len(columns) == 1 else 0
    for (name,) in session.rows(_SETTINGS_TABLES, schema, relation.oid):
        for oid, text in session.rows(f"SELECT source::oid, settings FROM {name}"):
            found = json.loads(text)
            del found["options"]["own_adapter"], found["plan"]["form"]
            table = Table(**found["table"], oid=oid, column_number=number)
            settings = Options(**found["options"]), SearchPlan(**found["plan"])
            if oid == relation.oid or table.name == relation.name:
                records[table.column] = Record(table, *settings, legacy=True)
    # Where a migration has dropped the settings, the functions' source tells the key and metric.
    for column in columns.keys() - records.keys():
        names = [part_name(relation.name, column, role) for role in _KINDS]
        if source := session.value(_SOURCE, schema, names):
            keys = unique_keys(session, relation)
            key = max(keys, key=lambda key: source.count(quoted(key)), default="id")
            table = describe(session, relation, column, key, "cosine", None)
            is_ip = "'-Infinity'" in source or "is_query THEN" in source
            table = replace(table, metric="ip" if is_ip else "cosine")
            records[column] = Record(table, plan=UNKNOWN, legacy=True)
    return [
        Part(role, kind, record.table.part(role), owner, record)
        for record in records.values()
        for role, kind in _KINDS.items()
        if (owner := session.value(_OWNER, record.table.part(role), kind == "FUNCTION"))
    ]
