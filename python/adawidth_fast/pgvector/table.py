"""The user's table, and the quoted names that every statement is composed from."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from psycopg import sql
from psycopg.sql import Composable, Composed

from .._util.checks import Metric
from .session import Session

# What may be added beside the table, each named <table>_<column>_<part>.
_PARTS = ("adawidth", "search", "prefixes", "prefix", "basis", "sync", "prefix_hnsw", "full_hnsw")
_LONGEST_STEM = 63 - len("_prefix_hnsw")


class Relation(NamedTuple):
    oid: int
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

    def part(self, part: str) -> str:
        stem = f"{self.name}_{self.column}".encode()
        if len(stem) > _LONGEST_STEM:
            digest = hashlib.sha256(stem).hexdigest()[:8]
            stem = stem[: _LONGEST_STEM - 9] + f"_{digest}".encode()
        return f"{stem.decode(errors='ignore')}_{part}"

    @property
    def parts(self) -> list[str]:
        return [self.part(part) for part in _PARTS]

    def sql(self, template: str, **more: Any) -> Composed:
        """Fill in {table}, {column} and the like. Anything in `more` but SQL becomes a literal."""
        return sql.SQL(template).format(**{**self._names, **more})

    def quoted(self, name: str) -> str:
        return self._names[name].as_string()

    def halved(self, vector: Composable) -> Composed:
        """`vector` as a halfvec that ranks by inner product. No value makes it fail a write."""
        if self.metric == "cosine":
            template = "({pgv}.l2_normalize({x})::{pgv}.halfvec({dim}))"
        elif self.type == "halfvec":
            template = "({x}::{pgv}.halfvec({dim}))"
        else:
            template = """((CASE WHEN {pgv}.vector_norm({x}) < 65000 THEN {x}
                ELSE {pgv}.l2_normalize({x}) OPERATOR({pgv}.*)
                    pg_catalog.array_fill(65000, ARRAY[{dim}])::{pgv}.vector
                END)::{pgv}.halfvec({dim}))"""
        return self.sql(template, x=vector)

    def usable(self, vector: Composable) -> Composed:
        """True where `vector` can be searched."""
        test = "{x} IS NOT NULL" if self.dim_declared else "{pgv}.vector_dims({x}) = {dim}"
        return self.sql(test, x=vector)

    @cached_property
    def _names(self) -> dict[str, Composable]:
        table = sql.Identifier(self.schema, self.name)
        operators = sql.Identifier(self.key_operator_schema)
        return {
            **{part: sql.Identifier(self.schema, self.part(part)) for part in _PARTS},
            "table": table,
            "regclass": sql.SQL("{}::pg_catalog.regclass").format(table.as_string()),
            "column": sql.Identifier(self.column),
            "key": sql.Identifier(self.key),
            "row_vector": sql.Identifier(self.name, self.column),
            "row_key": sql.Identifier(self.name, self.key),
            "dim": sql.Literal(self.dim),
            "pgv": sql.Identifier(self.extension_schema),
            "type": sql.Identifier(self.extension_schema, self.type),
            "key_type": sql.Identifier(self.key_type_schema, self.key_type),
            "equals": sql.SQL("OPERATOR({}.=)").format(operators),
            "after": sql.SQL("OPERATOR({}.>)").format(operators),
        }


def find_relation(session: Session, table: str | tuple[str, str]) -> Relation:
    """The table of exactly that name on the search path, or else `schema.name`."""
    spellings = [(table,), tuple(table.split(".", 1))] if isinstance(table, str) else [table]
    for parts in spellings:
        if not isinstance(parts, tuple) or len(parts) not in (1, 2):
            raise TypeError(f"table={table!r} is not a name; pass 'name' or ('schema', 'name')")
        for part in parts:
            check_name("table", part)
        found = session.rows(
            """SELECT c.oid, n.nspname, c.relname FROM pg_catalog.pg_class c
            JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
            WHERE c.oid = pg_catalog.to_regclass($1)::oid""",
            sql.Identifier(*parts).as_string(),
        )
        if found:
            return Relation(*found[0])
    raise ValueError(
        f"table={table!r} does not exist; pass its exact name, unquoted, or ('schema', 'name')"
    )


def check_name(argument: str, name: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(f"{argument}={name!r} is not a string; pass a name")
    if not name or "\0" in name:
        raise ValueError(f"{argument}={name!r} cannot be a name in PostgreSQL; pass an exact name")


def check_maintainable(session: Session, relation: Relation) -> None:
    """Refuse what would leave rows without a prefix."""
    ordinary, owned, filtered = session.rows(
        """SELECT relkind = 'r' AND relpersistence <> 't'
            AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
            pg_has_role(relowner, 'USAGE'), row_security_active(c.oid)
        FROM pg_class c WHERE c.oid = $1""",
        relation.oid,
    )[0]
    if not ordinary:
        raise ValueError(
            f"table={relation.name!r} is a view, or temporary, or has partitions or children; "
            "pass an ordinary table or one partition"
        )
    if not owned:
        raise PermissionError(f"this role does not own {relation.name!r}; connect as its owner")
    if filtered:
        raise PermissionError(
            f"row-level security hides rows of {relation.name!r} from this role, and every row "
            "needs a prefix; connect as a superuser, or as an owner with BYPASSRLS"
        )


def describe(
    session: Session, relation: Relation, column: str, key: str, metric: Metric, dim: int | None
) -> Table:
    """`dim` serves a column declared without a dimension; by default the rows decide."""
    vectors = {
        name: (kind, declared)
        for name, kind, declared in session.rows(
            """SELECT attname, typname, atttypmod
            FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
            WHERE attrelid = $1 AND NOT attisdropped AND typname IN ('vector', 'halfvec')""",
            relation.oid,
        )
    }
    if column not in vectors:
        raise ValueError(
            f"column={column!r} is not a vector or halfvec column of {relation.name!r}; "
            f"pass one of {sorted(vectors)}"
        )
    kind, declared = vectors[column]
    keys = _unique_keys(session, relation)
    if key not in keys:
        raise ValueError(
            f"key={key!r} is not a NOT NULL column of {relation.name!r} with a unique, "
            f"non-deferrable index of its own; add those, or pass one of {sorted(keys)}"
        )
    dim = declared if declared > 0 else dim or _only_dimension(session, relation, column)
    extension = session.extension_schema
    return Table(*relation[1:], column, key, metric, kind, dim, declared > 0, extension, *keys[key])


def _unique_keys(session: Session, relation: Relation) -> dict[str, tuple[str, str, str]]:
    """Each possible key's type, and the schema of the operators that its index answers."""
    found = session.rows(
        """SELECT attname, tn.nspname, typname, opn.nspname FROM pg_index
        JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
        JOIN pg_type t ON t.oid = atttypid
        JOIN pg_namespace tn ON tn.oid = typnamespace
        JOIN pg_opclass c ON c.oid = indclass[0]
        JOIN pg_amop ON amopfamily = opcfamily AND amopstrategy = 3
            AND amoplefttype = opcintype AND amoprighttype = opcintype
        JOIN pg_operator o ON o.oid = amopopr AND oprname = '='
        JOIN pg_namespace opn ON opn.oid = oprnamespace
        WHERE indrelid = $1 AND indisunique AND indimmediate AND indisvalid AND attnotnull
            AND indnkeyatts = 1 AND indpred IS NULL AND indcollation[0] = attcollation""",
        relation.oid,
    )
    return {row[0]: row[1:] for row in found}


def _only_dimension(session: Session, relation: Relation, column: str) -> int:
    statement = sql.SQL("SELECT DISTINCT {0}.vector_dims({1}) FROM {2} WHERE {1} IS NOT NULL")
    names = (session.extension_schema,), (column,), relation[1:]
    found = session.rows(statement.format(*(sql.Identifier(*name) for name in names)))
    if len(found) != 1:
        raise ValueError(
            f"column={column!r} declares no dimension, and its rows have "
            f"{sorted(dim for (dim,) in found) or 'none'}; pass an adapter of the one to search"
        )
    return int(found[0][0])
