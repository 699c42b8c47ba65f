"""Uses the caller's connection, however it is set up, and leaves it as it was."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, TypeAlias, TypeVar

import psycopg
from pgvector.psycopg.vector import register_vector_info
from psycopg import sql
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row
from psycopg.types import TypeInfo

Connection: TypeAlias = psycopg.Connection[Any]
T = TypeVar("T")

_AS_IT_IS = nullcontext()
_LOCK_CLASS = 0x61647766  # "adwf": keeps our advisory locks apart from the application's
_PATIENCE_SECONDS = 600
_MAINTENANCE = {
    "search_path": "pg_catalog, pg_temp",
    "statement_timeout": "0",  # an application's limit is not meant for index builds
    "default_transaction_isolation": "read committed",
}


class Session:
    """Runs statements with $1 parameters and tuple rows, and sends arrays as binary vectors."""

    def __init__(self, conn: Connection) -> None:
        if not isinstance(conn, psycopg.Connection):
            raise TypeError(f"conn is a {type(conn).__name__}; pass psycopg.connect(...)")
        self.conn = conn
        self.cursor = psycopg.RawCursor(conn, row_factory=tuple_row)
        with self.borrowed():
            found = self.rows(
                """SELECT n.nspname, t.oid, t.typarray, e.extversion FROM pg_catalog.pg_extension e
                JOIN pg_catalog.pg_namespace n ON n.oid = e.extnamespace
                JOIN pg_catalog.pg_type t ON t.typnamespace = n.oid AND t.typname = 'vector'
                WHERE e.extname = 'vector'"""
            )
        if not found:
            raise ValueError("this database has no pgvector; run CREATE EXTENSION vector")
        self.extension_schema, oid, array_oid, version = found[0]
        if tuple(map(int, version.split(".")[:2])) < (0, 8):
            raise ValueError(
                f"pgvector is {version}, but filters need the iterative scans of 0.8; "
                "upgrade it and run ALTER EXTENSION vector UPDATE"
            )
        context: Any = self.cursor  # not the connection, whose adapters are the caller's
        register_vector_info(context, TypeInfo("vector", oid, array_oid))

    def run(self, statement: Any, *parameters: Any) -> None:
        self.cursor.execute(statement, parameters or None, prepare=False)

    def rows(self, statement: Any, *parameters: Any) -> list[tuple[Any, ...]]:
        self.run(statement, *parameters)
        return self.cursor.fetchall()

    def value(self, statement: Any, *parameters: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(statement, *parameters)
        return rows[0][0] if rows else None

    @property
    def in_transaction(self) -> bool:
        return self.conn.pgconn.transaction_status != TransactionStatus.IDLE

    def borrowed(self) -> AbstractContextManager[None]:
        """Join the caller's transaction if one is open, and otherwise leave none open."""
        return _AS_IT_IS if self.conn.autocommit or self.in_transaction else self._autocommit()

    @contextmanager
    def _autocommit(self) -> Iterator[None]:
        self.conn.autocommit = True
        try:
            yield
        finally:
            if not self.in_transaction:  # a lost connection is not idle
                self.conn.autocommit = False

    @contextmanager
    def rolled_back(self) -> Iterator[None]:
        """A transaction, or a savepoint, that takes its settings and changes with it."""
        with self.conn.transaction(force_rollback=True):
            yield

    def set_locally(self, settings: Mapping[str, Any]) -> None:
        self._set(settings, local=True)

    @contextmanager
    def using(self, settings: Mapping[str, Any]) -> Iterator[None]:
        """Settings that last across commits until the block ends."""
        local = self.in_transaction
        before = {name: self.value("SELECT current_setting($1)", name) for name in settings}
        self._set(settings, local)
        try:
            yield
        finally:
            if self._usable:
                self._set(before, local)

    @contextmanager
    def maintaining(self, table: int, memory: str | None = None) -> Iterator[None]:
        """Be the only one to change what is installed on the table with this oid."""
        with self.borrowed(), ExitStack() as stack:
            joined = self.in_transaction
            if joined:
                stack.enter_context(self.conn.transaction())
            lock = "pg_catalog.pg_try_advisory" + ("_xact_lock" if joined else "_lock")
            # Polled, since a waiting statement would deadlock with CREATE INDEX CONCURRENTLY.
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not self.value(f"SELECT {lock}({_LOCK_CLASS}, $1::oid::int)", table):
                if time.monotonic() > deadline:
                    raise TimeoutError("another install or tune of this table is running; retry")
                time.sleep(0.2)
            try:
                # Only a superuser may name hnsw.* in a function before the library is loaded.
                self.run(
                    sql.SQL("SELECT '[0]'::{}.vector").format(sql.Identifier(self.extension_schema))
                )
                with self.using(_MAINTENANCE | self._memory_setting(memory)):
                    yield
            finally:
                if not joined and self._usable:
                    self.run(f"SELECT pg_advisory_unlock({_LOCK_CLASS}, $1::oid::int)", table)

    def politely(self, work: Callable[[], T]) -> T:
        """Do `work` in a transaction that backs off from locks rather than hold others up.

        It gives way well within the default deadlock_timeout, so no writer is made the victim.
        """
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                with self.conn.transaction(), self.using({"lock_timeout": "200ms"}):
                    return work()
            except psycopg.errors.LockNotAvailable as error:
                if time.monotonic() > deadline:
                    raise TimeoutError(
                        f"another transaction has held the table for {_PATIENCE_SECONDS} s; "
                        "end it (see pg_stat_activity) and run this again"
                    ) from error
                time.sleep(0.3)

    def _memory_setting(self, memory: str | None) -> dict[str, str]:
        setting = {} if memory is None else {"maintenance_work_mem": memory}
        try:
            with self.rolled_back():
                self.set_locally(setting)
        except psycopg.errors.InvalidParameterValue as error:
            raise ValueError(f"memory={memory!r} is not a size; pass one like '2GB'") from error
        return setting

    @property
    def _usable(self) -> bool:
        healthy = TransactionStatus.IDLE, TransactionStatus.INTRANS
        return self.conn.pgconn.transaction_status in healthy

    def _set(self, settings: Mapping[str, Any], local: bool) -> None:
        self.run(
            "SELECT pg_catalog.set_config(name, value, $3) FROM ROWS FROM "
            "(pg_catalog.unnest($1::text[]), pg_catalog.unnest($2::text[])) s(name, value)",
            list(settings),
            [str(value) for value in settings.values()],
            local,
        )
