"""The public class."""

from __future__ import annotations

import logging
import threading
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from psycopg import sql
from psycopg.types.numeric import Int4

from .._util.arrays import Floats, is_tensor, to_tensor
from .._util.checks import Metric, check_metric, whole_number
from ..adapter import Adapter
from ..contract import Result
from . import statements
from .arguments import checked_options, checked_queries, condition
from .installer import Installer
from .plan import MAX_K, Options, SearchPlan
from .record import Record, find_records
from .session import Connection, Session
from .table import Relation, Table, check_maintainable, check_name, describe, find_relation

log = logging.getLogger(__package__)


class TwoPass:
    """Nearest-neighbour search of a pgvector table. Make one with `install` or `open`.

    Calls join the connection's open transaction, if it has one, and otherwise commit their work.
    """

    def __init__(self, session: Session, relation: Relation, record: Record) -> None:
        self._session, self._relation, self._record = session, relation, record
        self._call = statements.call(record.table.sql("{search}"))
        self._turn = threading.Lock()  # threads would otherwise share a cursor and a transaction

    @classmethod
    def install(
        cls,
        conn: Connection,
        table: str | tuple[str, str],
        *,
        column: str = "embedding",
        key: str = "id",
        metric: Metric = "cosine",
        recall: float = 0.95,
        k: int = 10,
        queries: Any = None,
        passes: int | Literal["auto"] | None = "auto",
        adapter: Adapter | Literal["identity"] | None = None,
        width: int | None = None,
        m: int = 16,
        ef_construction: int = 64,
        memory: str | None = None,
        progress: bool | None = None,
    ) -> TwoPass:
        """Set up the fastest search that reaches `recall`. Run it again to resume.

        Args:
            table: an exact name, `schema.name` or `(schema, name)`.
            key: a unique, NOT NULL column, whose values searches return.
            recall: the share of the exact top `k` to find, on average over queries.
            queries: real queries to tune on, best 500 or more. Without them tuning makes some
                up from the rows and leaves a margin.
            passes: force an exact scan (0), a full-width index (1), or prefixes (2 or 3).
            adapter: by default one is fitted. "identity" suits a Matryoshka model.
            width: of the prefix; chosen for the recall by default.
            m, ef_construction: pgvector's HNSW parameters.
            memory: maintenance_work_mem for building indexes, such as "2GB".
            progress: whether to show a bar; by default only on a terminal.
        """
        check_metric(metric)
        check_name("column", column)
        check_name("key", key)
        if adapter not in (None, "identity") and not isinstance(adapter, Adapter):
            raise TypeError(f"adapter={adapter!r} is not an Adapter; pass Adapter.load(path)")
        passes = "auto" if passes is None else passes
        options = Options(recall, k, passes, width, adapter is not None, m, ef_construction)
        session = Session(conn)
        with session.borrowed():
            relation = find_relation(session, table)
        with session.maintaining(relation.oid, memory):
            check_maintainable(session, relation)
            dim = adapter.dim if isinstance(adapter, Adapter) else None
            described = describe(session, relation, column, key, metric, dim)
            if isinstance(adapter, str):
                adapter = Adapter.identity(described.dim)
            record = Record(described, checked_options(options, described, adapter))
            queries = _tuning_queries(queries, described)
            installer = _begin_or_resume(session, relation, record, adapter)
            installer.tune(queries, False, progress)
        return cls(session, relation, installer.record)

    @classmethod
    def open(
        cls, conn: Connection, table: str | tuple[str, str], *, column: str | None = None
    ) -> TwoPass:
        """Use what `install` set up. `column` is needed only if it did so for several."""
        session = Session(conn)
        with session.borrowed():
            relation = find_relation(session, table)
            records = find_records(session, relation)
        records = [record for record in records if column in (None, record.table.column)]
        if not records:
            where = f"table={table!r}" + (f", column={column!r}" if column else "")
            raise ValueError(
                f"nothing is installed on {where}, or this role may not read its vectors; "
                "run TwoPass.install, or grant SELECT. If the table has a new owner, give that "
                "role the tables and functions named <table>_<column>_... too"
            )
        if len(records) > 1:
            columns = sorted(record.table.column for record in records)
            raise ValueError(f"table={table!r} has several searches; pass a column of {columns}")
        return cls(session, relation, records[0])

    @property
    def plan(self) -> SearchPlan:
        """How searches run, as of this object's last call."""
        return self._record.plan

    @property
    def function(self) -> str:
        """The quoted name of the SQL function that any client can search with."""
        return self._record.table.quoted("search")

    @property
    def adapter(self) -> Adapter | None:
        """The rotation of the prefixes; None if none are kept and none was given."""
        with self._turn, self._session.borrowed():
            return self._record.adapter(self._session)

    def search(self, query: Any, k: int = 10, where: Any = None) -> Result:
        """The best k rows that pass `where` and that this role may see, for each query.

        Args:
            query: one vector, or a matrix of them, in the encoder's own space.
            where: `{column: value}`, where a list means any of its values and None means NULL;
                or a condition composed with `psycopg.sql`.

        Returns:
            Full-width scores and keys, best first, padded with -inf and -1 (None for keys that
            are not integers).
        """
        table, session = self._record.table, self._session
        queries = checked_queries(query, "query", table)
        k = whole_number("k", k, 1, MAX_K)
        batch = [queries] if queries.ndim == 1 else list(queries)
        whole = table.key_type in ("int2", "int4", "int8")
        with self._turn, session.borrowed():
            if where is None:
                # Binary rows are quicker, but not every type of key has a binary loader.
                execute = session.cursor.execute
                found = [execute(self._call, (q, k), binary=whole).fetchall() for q in batch]
            else:
                found = self._filtered(batch, k, condition(where, table))
        padding = (-1 if whole else None, -np.inf)
        places = [place for rows in found for place in rows + [padding] * (k - len(rows))]
        scores = np.array([score for _, score in places], np.float32)
        ids = np.fromiter([key for key, _ in places], np.int64 if whole else object)
        if queries.ndim == 2:
            scores, ids = scores.reshape(-1, k), ids.reshape(-1, k)
        return (
            Result(to_tensor(scores), to_tensor(ids)) if is_tensor(query) else Result(scores, ids)
        )

    def tune(
        self,
        recall: float | None = None,
        *,
        k: int | None = None,
        queries: Any = None,
        passes: int | Literal["auto"] | None = None,
        refit: bool = False,
        memory: str | None = None,
        progress: bool | None = None,
    ) -> SearchPlan:
        """Measure and choose again, as after the table has grown. See `install` for the arguments.

        `recall`, `k` and `passes` stay as they were unless given. So do the prefixes, unless
        `refit`; searches scan the table while those are rebuilt.
        """
        session, table = self._session, self._record.table
        given: dict[str, Any] = {"recall": recall, "k": k, "passes": passes}
        changes = {name: value for name, value in given.items() if value is not None}
        queries = _tuning_queries(queries, table)
        with self._turn, session.maintaining(self._relation.oid, memory):
            check_maintainable(session, self._relation)
            if (self._relation.schema, self._relation.name) != (table.schema, table.name):
                raise ValueError(f"{table.name!r} has been renamed; uninstall and install again")
            record = self._record.reload(session)
            record.options = checked_options(replace(record.options, **changes), table, None)
            Installer(session, record).tune(queries, refit, progress)
        self._record = record
        return record.plan

    def uninstall(self) -> None:
        """Remove all that `install` added."""
        with self._turn, self._session.maintaining(self._relation.oid):
            Installer(self._session, self._record.reload(self._session)).uninstall()

    def __repr__(self) -> str:
        table = self._record.table
        return f"TwoPass({table.name}.{table.column}, {table.metric}: {self.plan})"

    def _filtered(self, queries: list[Floats], k: int, where: sql.Composable) -> list[list[Any]]:
        # Not through the function: one that took SQL text would lend it to any REST gateway.
        session = self._session
        # A commit ends local settings, but a savepoint must be rolled back to do so.
        with session.conn.transaction(force_rollback=session.in_transaction):
            self._record = record = self._record.reload(session)  # another client may have tuned
            session.set_locally(statements.settings(record.plan, k))
            statement = statements.filtered(record.table, record.plan, where)
            return [session.rows(statement, query, Int4(k)) for query in queries]


def _tuning_queries(queries: Any, table: Table) -> Floats | None:
    return None if queries is None else np.atleast_2d(checked_queries(queries, "queries", table))


def _begin_or_resume(
    session: Session, relation: Relation, record: Record, adapter: Adapter | None
) -> Installer:
    table = record.table
    if session.in_transaction:
        log.warning("installing inside a transaction: writers wait until you commit it")
    for left in find_records(session, relation, dropped=True):
        if left.table.parts == table.parts:
            Installer(session, left).uninstall()
    earlier = [r for r in find_records(session, relation) if r.table.column == table.column]
    installer = Installer(session, record)
    if earlier and earlier[0].table != table:
        raise ValueError(
            f"{table.column!r} is installed with table={earlier[0].table.name!r}, "
            f"key={earlier[0].table.key!r}, metric={earlier[0].table.metric!r} and "
            f"{earlier[0].table.dim} dimensions; pass those, or uninstall first"
        )
    if earlier:
        installer.resume(earlier[0], adapter)
    else:
        installer.begin(adapter)
    return installer
