"""The user's table. Statements are f-strings of its `names`, which are all quoted here."""

from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from psycopg import sql

from .._util.arrays import Floats, as_vectors
from .._util.checks import Metric
from .session import Session

TableName = str | tuple[str, str]
_LONGEST_STEM = 63 - len("_prefix_hnsw")
_LARGEST = {"halfvec": 65504.0, "vector": float(np.finfo(np.float32).max)}
literal = sql.quote


class Relation(NamedTuple):
    oid: int  # 0 if there is no such table
    schema: str
    name: str


@dataclass(frozen=True)
class Table:
    schema: str
    name: str
    column: str
    key: str
    metric: Metric
    type: str  # "vector" or "halfvec"
    dim: int
    dim_declared: bool
    extension_schema: str
    key_type_schema: str
    key_type: str
    key_operator_schema: str
    # These stay the same through a rename, but not through a restore.
    oid: int = field(default=0, compare=False)
    column_number: int = field(default=0, compare=False)
    key_number: int = field(default=0, compare=False)

    def part(self, role: str) -> str:
        """The quoted name of an object that install adds."""
        if role != "schema":
            return quoted(self.schema, part_name(self.name, self.column, role))
        # The same in every copy of the database, so that one's data restores into another.
        return quoted("adawidth_" + sha256(self.part("search").encode()).hexdigest()[:12])

    def checked(self, queries: ArrayLike, name: str) -> Floats:
        """One query or a matrix of them, as float32 that the column's type can hold."""
        array = as_vectors(queries.to_numpy() if hasattr(queries, "to_numpy") else queries, name)
        if array.shape[-1] != self.dim:
            sizes = f"{name} has {array.shape[-1]} dimensions but {self.column!r} has {self.dim}"
            raise ValueError(f"{sizes}; embed both with the same model")
        largest = _LARGEST[self.type]
        if not float(abs(array).max(initial=0)) <= largest:
            position = np.argwhere(~(abs(array.astype(np.float64)) <= largest))[0]
            fault = f"{name}{position.tolist()} is {array[tuple(position)]}"
            raise ValueError(f"{fault}; a {self.type} holds finite values up to {largest:g}")
        return array.astype(np.float32, copy=False)

    @cached_property
    def names(self) -> "Names":
        return Names(self)


class Names:
    def __init__(self, table: Table) -> None:
        self.table, self.schema = quoted(table.schema, table.name), table.part("schema")
        self.column, self.key = quoted(table.column), quoted(table.key)
        self.row_vector = quoted(table.name, table.column)
        self.row_key = quoted(table.name, table.key)
        self.prefixes, self.storage = f"{self.schema}.prefixes", f"{self.schema}.storage"
        self.pgv, self.operators = quoted(table.extension_schema), quoted(table.key_operator_schema)
        self.key_type = quoted(table.key_type_schema, table.key_type)
        self.type = quoted(table.extension_schema, table.type)
        self.equals = f"OPERATOR({self.operators}.=)"
        self.oid, self.oid_now = f"{table.oid:d}::oid", oid_of(self.table)
        self.has_dim = f"{self.pgv}.vector_dims({self.row_vector}) = {table.dim:d}"
        self.usable = f"{self.row_vector} IS NOT NULL" if table.dim_declared else self.has_dim
        self.has_integer_key = table.key_type in ("int2", "int4", "int8")


def quoted(*names: str) -> str:
    for name in names:
        if not isinstance(name, str) or not name or "\0" in name:
            raise ValueError(f"{name!r} cannot name a table or a column; pass its exact name")
    return sql.Identifier(*names).as_string()


def oid_of(name: str) -> str:
    """NULL if there is no such relation. A regclass constant would stand in the way of its DDL."""
    return f"pg_catalog.to_regclass({literal(name)})::oid"


def part_name(table: str, column: str, role: str) -> str:
    stem = f"{table}_{column}".encode()
    if len(stem) > _LONGEST_STEM:
        stem = stem[: _LONGEST_STEM - 9] + f"_{sha256(stem).hexdigest()[:8]}".encode()
    return f"{stem.decode(errors='ignore')}_{role}"


def find_relation(session: Session, table: TableName, oid: int = 0) -> Relation:
    """The table of exactly that name on the search path, or else `schema.name`, or else `oid`."""
    lookup = """SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n
        ON n.oid = relnamespace WHERE c.oid = coalesce(to_regclass($1)::oid, $2::oid)"""
    for parts in [(table,), tuple(table.split(".", 1))] if isinstance(table, str) else [table]:
        if not isinstance(parts, tuple) or len(parts) not in (1, 2):
            raise TypeError(f"table={table!r} is not a name; pass 'name' or ('schema', 'name')")
        if found := session.rows(lookup, quoted(*parts), oid):
            return Relation(*found[0])
    schema = parts[0] if len(parts) == 2 else session.value("SELECT current_schema()")
    return Relation(0, schema or "public", parts[-1])


def check_maintainable(session: Session, relation: Relation) -> None:
    table = f"table={relation.name!r}"
    tests = """SELECT relkind = 'r' AND relpersistence <> 't'
        AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = oid),
        pg_has_role(relowner, 'USAGE'), row_security_active(oid) FROM pg_class WHERE oid = $1"""
    if not relation.oid:
        raise ValueError(f"{table} does not exist; pass its exact name, or ('schema', 'name')")
    ordinary, owned, filtered = session.rows(tests, relation.oid)[0]
    if not ordinary:
        raise ValueError(f"{table} is a view or a parent; pass an ordinary table or one partition")
    if not owned:
        raise PermissionError(f"this role does not own {table}; connect as its owner")
    if filtered:
        raise PermissionError(f"policies hide rows of {table}; connect as a role with BYPASSRLS")


def describe(
    session: Session, relation: Relation, column: str, key: str, metric: Metric, dim: int | None
) -> Table:
    """`dim` serves a column declared without a dimension; by default the rows decide."""
    vectors, keys = vector_columns(session, relation), unique_keys(session, relation)
    if column not in vectors:
        raise ValueError(f"column={column!r} is no vector or halfvec; pass one of {[*vectors]}")
    if key not in keys:
        raise ValueError(f"key={key!r} is not both NOT NULL and unique; pass one of {[*keys]}")
    (number, kind, declared), (key_number, *key_types) = vectors[column], keys[key]
    if declared <= 0 and not dim:
        lengths = f"DISTINCT {quoted(session.extension_schema)}.vector_dims({quoted(column)})"
        found = {row[0] for row in session.rows(f"SELECT {lengths} FROM {quoted(*relation[1:])}")}
        if len(found := found - {None}) != 1:
            raise ValueError(f"{column!r} has dimensions {[*found]}; pass an adapter of just one")
        dim = found.pop()
    facts: list[Any] = [kind, declared if declared > 0 else dim, declared > 0]
    facts += [session.extension_schema, *key_types, relation.oid, number, key_number]
    return Table(relation.schema, relation.name, column, key, metric, *facts)


def vector_columns(session: Session, relation: Relation) -> dict[str, tuple[int, str, int]]:
    """Each one's number, type and declared dimension."""
    columns = """SELECT attname, attnum, typname, atttypmod FROM pg_attribute
        JOIN pg_type t ON t.oid = atttypid WHERE attrelid = $1 AND typname ~ '^(vector|halfvec)$'"""
    return {row[0]: row[1:] for row in session.rows(columns, relation.oid)}


def unique_keys(session: Session, relation: Relation) -> dict[str, tuple[int, str, str, str]]:
    """Each one's number, its base type, and the schema of the operators that its index answers."""
    keys = """SELECT attname, attnum, tn.nspname, t.typname, opn.nspname FROM pg_index
        JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
        JOIN pg_type declared ON declared.oid = atttypid
        JOIN pg_type t ON t.oid = coalesce(nullif(declared.typbasetype, 0), atttypid)
        JOIN pg_namespace tn ON tn.oid = t.typnamespace JOIN pg_opclass c ON c.oid = indclass[0]
        JOIN pg_namespace opn ON opn.oid = opcnamespace
        WHERE indrelid = $1 AND indisunique AND indimmediate AND indisvalid AND attnotnull
            AND indnkeyatts = 1 AND indpred IS NULL AND indcollation[0] = attcollation"""
    return {row[0]: row[1:] for row in session.rows(keys, relation.oid)}
