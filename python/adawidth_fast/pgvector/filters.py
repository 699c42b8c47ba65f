"""Turns a filter into an SQL condition, on the server, so that every client has the same rules."""

import json
from collections.abc import Iterable, Mapping
from enum import Enum
from ipaddress import IPv4Network, IPv6Network
from typing import Any

from .table import Table, literal

# LangChain's and MongoDB's. Taken for keys of a document, they would match nothing.
# The exceptions are keys that JSON Schema and MongoDB's exports put in documents.
_OPERATORS = r'"\$(?!(ref|id|schema|defs|oid|date|number\w+)")[[:alpha:]]\w*": '
RULES = "give each column a value or a list; objects are for json columns, and hold no $operators"


def translation(table: Table, given: str) -> str:
    """A query of the condition, NULL if `given` breaks the RULES, and whether an index may help."""
    return f"""SELECT CASE WHEN pg_catalog.every(test IS NOT NULL) IS NOT FALSE
        THEN coalesce(pg_catalog.string_agg(test, ' AND '), 'true') END, pg_catalog.bool_or(indexed)
    FROM (SELECT '(' || name || CASE WHEN f.value = 'null' THEN ' IS NULL'
            WHEN f.value::text ~ {literal(_OPERATORS)} THEN NULL
            WHEN typoutput IN ('json_out'::regproc, 'jsonb_out'::regproc) THEN pg_catalog.format(
                '::jsonb @> ANY(%L::jsonb[])', ARRAY(SELECT pg_catalog.jsonb_array_elements(items)))
            WHEN NOT items @? 'strict $[*].type() ? (@ == "object" || @ == "array")'
            THEN pg_catalog.format(' = ANY(%L)', ARRAY(SELECT CASE pg_catalog.jsonb_typeof(item)
                WHEN 'number' THEN pg_catalog.trim_scale(item::numeric)::text ELSE item ->> 0 END
                FROM pg_catalog.jsonb_array_elements(items) item))
        END || CASE WHEN f.value @> '[null]' THEN ' OR ' || name || ' IS NULL)' ELSE ')' END,
        EXISTS (SELECT FROM pg_catalog.pg_index WHERE indrelid = attrelid AND indkey[0] = attnum)
        FROM pg_catalog.jsonb_each({given}) f CROSS JOIN LATERAL (
            SELECT pg_catalog.format('%I.%I', {literal(table.name)}::text, f.key),
            CASE WHEN f.value @> '[]' THEN f.value ELSE pg_catalog.jsonb_build_array(f.value) END
        ) parts(name, items) LEFT JOIN LATERAL (SELECT attrelid, attnum, typoutput
            FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_type t ON t.oid = atttypid
            WHERE attrelid = {table.names.oid_now} AND attname = f.key::name OFFSET 0) known ON true
    OFFSET 0) tests(test, indexed)"""


def as_json(where: Mapping[str, object]) -> str:
    if not isinstance(where, Mapping):
        raise TypeError(f"{where=}; pass a dict of column values, or a psycopg.sql condition")
    return json.dumps(dict(where), default=_plain, allow_nan=False)


def _plain(value: Any) -> object:
    """Dates, decimals and the like go as text, which takes the column's type."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, bytes | bytearray | memoryview):
        return "\\x" + value.hex()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, IPv4Network | IPv6Network):
        return dict(value) if isinstance(value, Mapping) else list(value)
    has_text = any("__str__" in vars(kind) for kind in type(value).__mro__[:-1])
    if not (has_text or hasattr(value, "obj")):
        raise TypeError(f"where holds {value!r:.80}, which has no text; {RULES}")
    return getattr(value, "obj", str(value))
