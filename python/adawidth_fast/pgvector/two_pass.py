"""The public class."""

import threading
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from psycopg import errors
from psycopg.pq import TransactionStatus

from .._util.arrays import Floats, is_tensor, to_tensor
from .._util.checks import Metric, check_metric, whole_number
from ..adapter import Adapter
from ..contract import Result
from .installation import Installation, find_installations
from .installer import Installer
from .plan import MAX_K, Options, Passes, SearchPlan
from .record import Record
from .search_function import REMEDY
from .searcher import Searcher, Where
from .session import Connection, Rows, Session
from .table import TableName, check_maintainable, describe, find_relation

# What a migration can cause.
_MISSING = (
    errors.UndefinedTable,
    errors.UndefinedColumn,
    errors.UndefinedFunction,
    errors.FeatureNotSupported,
)


class TwoPass:
    """Nearest-neighbour search of a pgvector table. Make one with `install` or `open`.

    Calls join the connection's open transaction, if it has one, and otherwise commit their work.
    """

    def __init__(self, installation: Installation) -> None:
        self._session, self._searcher = installation.session, Searcher(installation)
        self._turn = threading.Lock()  # threads would otherwise share a cursor and a transaction

    @classmethod
    def install(
        cls,
        conn: Connection,
        table: TableName,
        *,
        column: str = "embedding",
        key: str = "id",
        metric: Metric = "cosine",
        recall: float = 0.95,
        k: int = 10,
        queries: ArrayLike | None = None,
        passes: Passes | None = "auto",
        adapter: Adapter | Literal["identity"] | None = None,
        width: int | None = None,
        m: int = 16,
        ef_construction: int = 64,
        memory: str | None = None,
        progress: bool | None = None,
        logged: bool = False,
    ) -> "TwoPass":
        """Set up, or resume, the fastest search that reaches `recall`. See docs/pgvector.md."""
        check_metric(metric)
        if adapter not in (None, "identity") and not isinstance(adapter, Adapter):
            raise TypeError(f"adapter={adapter!r} is not an Adapter; pass Adapter.load(path)")
        options = Options(recall, k, passes, width, m, ef_construction, logged)
        session = Session(conn)
        with session.borrowed():
            relation = find_relation(session, table)
        with session.maintaining(relation.oid, memory):
            check_maintainable(session, relation)
            dim = adapter.dim if isinstance(adapter, Adapter) else None
            described = describe(session, relation, column, key, metric, dim)
            adapter = Adapter.identity(described.dim) if isinstance(adapter, str) else adapter
            record = Record(described, options.checked(described.dim))
            Installer(session, record, adapter).run(queries, False, progress)
            return cls(find_installations(session, relation)[column])

    @classmethod
    def open(cls, conn: Connection, table: TableName, *, column: str | None = None) -> "TwoPass":
        """Use what `install` set up. `column` is needed only if it did so for several."""
        session = Session(conn)
        with session.borrowed():
            found = find_installations(session, find_relation(session, table))
            columns = sorted(name for name in found if column in (None, name))
            if len(columns) > 1:
                raise ValueError(f"{table=} has several searches; pass a column of {columns}")
            if not columns:
                raise ValueError(f"nothing is installed on {table=}, {column=}; run install")
            return cls(found[columns[0]])

    @property
    def plan(self) -> SearchPlan:
        """How searches ran when this object last looked. A stale index makes it an exact scan."""
        return self._searcher.record.plan

    @property
    def function(self) -> str:
        """The quoted name of the SQL function that any client can search with."""
        return self._searcher.record.table.part("search")

    @property
    def adapter(self) -> Adapter | None:
        """The rotation of the prefixes; None if none are kept and none was given."""
        with self._turn, self._session.borrowed():
            return self._look_again().adapter(only_given=False)

    def search(self, query: ArrayLike, k: int = 10, where: Where | None = None) -> Result:
        """The best k rows that pass `where` and that this role may see, for each query.

        `where` is `{column: value}`, where a list means any of its values, None means NULL, and a
        json column must contain its value; or it is a condition composed with `psycopg.sql`.
        Empty places hold -inf and -1, or None for keys that are not integers.
        """
        k = whole_number("k", k, 1, MAX_K)
        with self._turn, self._session.borrowed():
            if self._searcher.is_expired(where):
                self._look_again()
            queries = self._searcher.record.table.checked(query, "query")
            try:
                batch = queries if queries.ndim == 2 else [queries]
                found = [self._search_one(one, k, where) for one in batch]
            except _MISSING as error:
                problem = (error.diag.message_primary or "").removesuffix(f"; {REMEDY}")
                raise type(error)(f"{problem}; {REMEDY}") from error
        whole = self._searcher.record.table.names.has_integer_key
        padding = (-1 if whole else None, -np.inf)
        places = [place for rows in found for place in rows + [padding] * (k - len(rows))]
        scores = np.array([score for _, score in places], np.float32)
        ids = np.fromiter([key for key, _ in places], np.int64 if whole else object)
        if queries.ndim == 2:
            scores, ids = scores.reshape(-1, k), ids.reshape(-1, k)
        return Result(*map(to_tensor, (scores, ids))) if is_tensor(query) else Result(scores, ids)

    def tune(
        self,
        recall: float | None = None,
        *,
        k: int | None = None,
        queries: ArrayLike | None = None,
        passes: Passes | None = None,
        refit: bool = False,
        memory: str | None = None,
        progress: bool | None = None,
    ) -> SearchPlan:
        """Measure and choose again, and repair what a migration or a restore has left.

        `recall`, `k` and `passes` stay as they were unless given. So do the prefixes, unless
        `refit`; searches scan the table while those are rebuilt.
        """
        given: dict[str, Any] = {"recall": recall, "k": k, "passes": passes}
        changes = {name: value for name, value in given.items() if value is not None}
        with self._turn, self._session.maintaining(self._searcher.record.table.oid, memory):
            found = self._look_again()
            check_maintainable(self._session, found.relation)
            table, adapter = found.describe(by_rows=True), found.adapter(only_given=True)
            if table.dim != found.record.table.dim:  # these were for another model
                adapter, changes["width"] = None, None
            options = found.record.options._replace(**changes).checked(table.dim)
            Installer(self._session, Record(table, options), adapter).run(queries, refit, progress)
            self._look_again()
        return self.plan

    def uninstall(self) -> None:
        """Remove all that `install` added."""
        with self._turn, self._session.maintaining(self._searcher.record.table.oid):
            self._look_again().remove()

    def __repr__(self) -> str:
        table = self._searcher.record.table
        return f"TwoPass({table.name}.{table.column}, {table.metric}: {self.plan})"

    def _search_one(self, query: Floats, k: int, where: Where | None) -> Rows:
        try:
            return self._searcher.search(query, k, where)
        except errors.FeatureNotSupported:  # a prepared statement, whose key has changed its type
            self._searcher.is_outdated = True
            if self._session.conn.info.transaction_status == TransactionStatus.INERROR:
                raise
            self._look_again()
            return self._searcher.search(query, k, where)

    def _look_again(self) -> Installation:
        """Another client may have tuned, or a migration renamed the table or the column."""
        was = self._searcher.record.table
        relation = find_relation(self._session, (was.schema, was.name), was.oid)
        for found in find_installations(self._session, relation).values():
            if was.column in (found.column, found.record.table.column):
                self._searcher = Searcher(found)
                return found
        raise ValueError("this search has been uninstalled; run TwoPass.install")
