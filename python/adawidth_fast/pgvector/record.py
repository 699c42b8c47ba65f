"""The one-row table that holds an installation's settings and adapter."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

from psycopg import errors, sql

from ..adapter import Adapter
from .plan import Layout, Options, SearchPlan
from .session import Session
from .table import Relation, Table

_FORMAT = 1
_MARK = "Settings of adawidth_fast.pgvector. Remove with `adawidth pgvector uninstall`."


@dataclass
class Record:
    table: Table
    options: Options
    layout: Layout | None = None
    plan: SearchPlan = field(default_factory=SearchPlan)

    def create(self, session: Session) -> None:
        session.run(
            self.table.sql(
                """CREATE TABLE {adawidth} (
                    source regclass PRIMARY KEY, settings text, adapter bytea,
                    basis {pgv}.halfvec[], basis_id text
                );
                ALTER TABLE {adawidth} ALTER adapter SET STORAGE EXTERNAL,
                    ALTER basis SET STORAGE EXTERNAL, ENABLE ROW LEVEL SECURITY;
                CREATE POLICY readers ON {adawidth} FOR SELECT
                    USING (has_column_privilege(source, {name}, 'SELECT'));
                COMMENT ON TABLE {adawidth} IS {mark};
                INSERT INTO {adawidth} (source) VALUES ({regclass})""",
                name=self.table.column,
                mark=_MARK,
            )
        )
        hand_over(session, self.table, "TABLE", "adawidth", public="SELECT")

    def save(self, session: Session) -> None:
        settings = json.dumps({"format": _FORMAT, **asdict(self)})
        session.run(self.table.sql("UPDATE {adawidth} SET settings = $1"), settings)

    def reload(self, session: Session) -> Record:
        try:
            settings = session.value(self.table.sql("SELECT settings FROM {adawidth}"))
        except errors.UndefinedTable as error:
            raise ValueError("this search has been uninstalled; run TwoPass.install") from error
        if settings is None:
            raise PermissionError(f"this role may not read {self.table.column!r}; grant it SELECT")
        return _parse(settings)

    def save_adapter(self, session: Session, adapter: Adapter | None) -> None:
        content = adapter and adapter.to_bytes()
        session.run(self.table.sql("UPDATE {adawidth} SET adapter = $1"), content)

    def adapter(self, session: Session) -> Adapter | None:
        content = session.value(self.table.sql("SELECT adapter FROM {adawidth}"))
        return None if content is None else Adapter.from_bytes(content, self.table.part("adawidth"))


def find_records(session: Session, relation: Relation, *, dropped: bool = False) -> list[Record]:
    """The installations on a table, even a renamed one; or those that dropped tables left."""
    # Only the table's owner is trusted: anyone else could plant functions for us to call.
    candidates = session.rows(
        """SELECT c.relname FROM pg_catalog.pg_class c
        JOIN pg_catalog.pg_class t ON t.relnamespace = c.relnamespace AND t.relowner = c.relowner
        JOIN pg_catalog.pg_description d ON d.objoid = c.oid
        WHERE t.oid = $1 AND d.description = $2 AND c.relkind = 'r'""",
        relation.oid,
        _MARK,
    )
    statement = sql.SQL(
        """SELECT settings FROM {} LEFT JOIN pg_catalog.pg_class c ON c.oid = source::oid
        WHERE c.oid IS NOT DISTINCT FROM $1::oid"""
    )
    source = None if dropped else relation.oid
    return [
        _parse(settings)
        for (name,) in candidates
        for (settings,) in session.rows(
            statement.format(sql.Identifier(relation.schema, name)), source
        )
    ]


def hand_over(session: Session, table: Table, kind: str, part: str, public: str = "") -> None:
    """Give a new TABLE or FUNCTION to the table's owner, with no grant but `public` to PUBLIC."""
    acl = {
        "TABLE": "SELECT relacl FROM pg_class WHERE oid = $1::regclass",
        "FUNCTION": "SELECT proacl FROM pg_proc WHERE oid = $1::regproc",
    }[kind]
    owner = session.value(
        table.sql("SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = {regclass}")
    )
    target = table.sql(f"{kind} {{{part}}}")
    session.run(sql.SQL("ALTER {} OWNER TO {}").format(target, sql.Identifier(owner)))
    # ALTER DEFAULT PRIVILEGES may have let other roles truncate the table or attach the function.
    grantees = session.rows(
        f"SELECT DISTINCT rolname FROM aclexplode(({acl})) JOIN pg_roles r ON r.oid = grantee",
        table.quoted(part),
    )
    others = [sql.SQL("PUBLIC"), *(sql.Identifier(role) for (role,) in grantees if role != owner)]
    session.run(sql.SQL("REVOKE ALL ON {} FROM {}").format(target, sql.SQL(", ").join(others)))
    if public:
        session.run(sql.SQL("GRANT {} ON {} TO PUBLIC").format(sql.SQL(public), target))


def _parse(settings: str) -> Record:
    found = json.loads(settings)
    if found["format"] != _FORMAT:
        raise ValueError(
            f"this installation has format {found['format']}, and this version reads {_FORMAT}; "
            "upgrade adawidth_fast"
        )
    return Record(
        Table(**found["table"]),
        Options(**found["options"]),
        found["layout"] and Layout(**found["layout"]),
        SearchPlan(**found["plan"]),
    )
