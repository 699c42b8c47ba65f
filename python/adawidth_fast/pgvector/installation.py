"""All that is left of one column's installation, whatever has happened to it since."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from ..adapter import Adapter
from . import legacy, prefixes
from .record import MARK, Part, Record
from .session import Session
from .table import Relation, Table, describe, oid_of, quoted, unique_keys, vector_columns

_ROLES = {"FUNCTION": "search follow adapter", "INDEX": "full_hnsw", "SCHEMA": "schema"}
_OWNER = "SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = $1"
_CANDIDATES = """SELECT kind, nspname, name, pg_get_userbyid(owner), label FROM (
    SELECT 'FUNCTION', pronamespace, proname, proowner, split_part(prosrc, chr(10), 1)
    FROM pg_proc WHERE starts_with(prosrc, $1)
    UNION ALL SELECT 'INDEX', relnamespace, relname, relowner, obj_description(oid, 'pg_class')
    FROM pg_class WHERE relam = (SELECT oid FROM pg_am WHERE amname = 'hnsw')
    UNION ALL SELECT 'SCHEMA', NULL, nspname, nspowner, obj_description(oid, 'pg_namespace')
    FROM pg_namespace WHERE starts_with(nspname, 'adawidth_')
) parts(kind, schema, name, owner, label) LEFT JOIN pg_namespace n ON n.oid = schema
WHERE label IS NULL OR starts_with(label, $1) AND strpos(label, $2) + strpos(label, $3) > 0
ORDER BY kind"""


@dataclass(frozen=True)
class Installation:
    session: Session
    relation: Relation
    column: str  # as it is called now
    parts: list[Part]

    @property
    def record(self) -> Record:
        return (self.part("search") or self.parts[0]).record

    def part(self, role: str) -> Part | None:
        """After two tables swap names there may be two; the one named after this table wins."""
        parts = [part for part in self.parts if part.role == role]
        return min(parts, key=lambda p: p.record.table.name != self.relation.name, default=None)

    def trusted(self, role: str) -> Part | None:
        """Only if it is the table's owner's: another role's could run anything as us."""
        part, owner = self.part(role), self.session.value(_OWNER, self.relation.oid)
        return part if part and part.owner == owner else None

    def serves(self, table: Table) -> bool:
        """Whether the search function was made for the table as it is now."""
        part = self.trusted("search")
        return bool(part and part.record.table == table and part.record.plan is not legacy.UNKNOWN)

    def describe(self, by_rows: bool = False) -> Table:
        """The table as it is now, which a migration may have changed. With `by_rows`, a column
        that declares no dimension takes that of its rows, if none has the old one any more."""
        was, keys = self.record.table, unique_keys(self.session, self.relation)
        renamed = [name for name in keys if keys[name][0] == was.key_number]
        key = renamed[0] if renamed and was.key not in keys else was.key
        dim = None if was.dim_declared else was.dim
        now = partial(describe, self.session, self.relation, self.column, key, was.metric)
        table = now(dim)
        if by_rows and not table.dim_declared:
            has_old = f"SELECT bool_or({table.names.has_dim}) FROM {table.names.table}"
            if self.session.value(has_old) is False:
                return now(None)
        return table

    def adapter(self, *, only_given: bool) -> Adapter | None:
        """The one that install was given, or else the one that it fitted."""
        if part := self.part("adapter"):
            read = "SELECT split_part(prosrc, '''', -2) FROM pg_proc WHERE oid = $1::regproc"
            return Adapter.from_bytes(bytes.fromhex(self.session.value(read, part.name)))
        if self.record.legacy and (part := self.part("adawidth")):
            given = "settings::json #>> '{options,own_adapter}' = 'true'" if only_given else "true"
            content = self.session.value(f"SELECT adapter FROM {part.name} WHERE {given}")
            return Adapter.from_bytes(content) if content else None
        if only_given or not (self.record.layout and self.trusted("search")):
            return None
        ours = self.session.value(f"SELECT {prefixes.is_ours(self.record)}")
        content = ours and self.session.value(prefixes.note(self.record.table, "adapter"))
        return Adapter.from_bytes(bytes.fromhex(content)) if content else None

    def check_owned(self) -> None:
        for part in self.parts:
            if not self.session.value("SELECT pg_has_role($1, 'USAGE')", part.owner):
                remedy = "connect as a superuser, whose tune hands it to the table's owner"
                raise PermissionError(f"{part.name} belongs to {part.owner!r}; {remedy}")

    def remove(self, keep: Collection[str] = ()) -> None:
        self.check_owned()
        for role, kind, name, _, _ in self.parts:
            if kind == "INDEX" and name not in keep:
                self.session.concurrently("DROP INDEX", f"IF EXISTS {name}")
            elif name not in keep:
                # CASCADE takes our triggers and our schema's contents, but no view of the search.
                cascade = "" if role == "search" else "CASCADE"
                self.session.politely(f"DROP {kind} IF EXISTS {name} {cascade}")


def find_installations(session: Session, relation: Relation) -> dict[str, Installation]:
    """By column, following one that has been renamed."""
    columns, found = vector_columns(session, relation), dict[str, Installation]()
    numbered = {number: name for name, (number, _, _) in columns.items()}
    for part in _find_parts(session, relation) + legacy.find_parts(session, relation):
        column, table = part.record.table.column, part.record.table
        if column not in columns and table.oid == relation.oid:
            column = numbered.get(table.column_number, column)
        found.setdefault(column, Installation(session, relation, column, [])).parts.append(part)
    return found


def _find_parts(session: Session, relation: Relation) -> list[Part]:
    """What was installed on a table of this name, or on this table under a name now unused."""
    parts: list[Part] = []
    clues = f'"name": {json.dumps(relation.name)},', f'"oid": {relation.oid},'
    for kind, schema, name, owner, label in session.rows(_CANDIDATES, MARK, *clues):
        last, full_name = quoted(name), quoted(schema, name) if schema else quoted(name)
        # An interrupted build has no label yet, and a restore may leave comments out.
        for record in [Record.parse(label)] if label else [part.record for part in parts]:
            table, home = record.table, (schema or record.table.schema, record.table.name)
            roles = [role for role in _ROLES[kind].split() if table.part(role).endswith(last)]
            unused = f"SELECT {oid_of(quoted(*home))} IS NULL"
            renamed = table.oid == relation.oid and session.value(unused)
            if roles and (home == relation[1:] or renamed):
                parts.append(Part(roles[0], kind, full_name, owner, record))
                break
    return parts
