"""Uses the caller's connection, however it is set up, and leaves it as it was."""

import struct
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
import psycopg
from psycopg import errors, pq

from .._util.arrays import Floats

Connection = psycopg.Connection[Any]
Rows = list[tuple[Any, ...]]
Settings = Mapping[str, str]

# Keys are stored as text, which must not depend on who wrote the row.
FIXED_SETTINGS = {"DateStyle": "ISO", "IntervalStyle": "postgres", "TimeZone": "UTC"}
FIXED_SETTINGS |= {"bytea_output": "hex", "extra_float_digits": "1"}
FIXED_SETTINGS |= {"search_path": "pg_catalog, pg_temp", "row_security": "on"}
_LOCK_CLASS = 0x61647766  # "adwf": keeps our advisory locks apart from the application's
_RESTORE = """SELECT set_config(name, value, true)
    FROM unnest(ARRAY{names}, current_setting('adawidth.saved')::text[]) saved(name, value)"""


class _VectorDumper(psycopg.adapt.Dumper):
    format = pq.Format.BINARY

    def dump(self, vector: Floats) -> bytes:
        return struct.pack(">HH", len(vector), 0) + vector.astype(">f4").tobytes()


class Session:
    """Runs statements with $1 parameters and tuple rows, and sends arrays as binary vectors."""

    def __init__(self, conn: Connection) -> None:
        if not isinstance(conn, psycopg.Connection):
            raise TypeError(f"conn is a {type(conn).__name__}; pass psycopg.connect(...)")
        self.conn, self.cursor = conn, psycopg.RawCursor(conn, row_factory=psycopg.rows.tuple_row)
        extension = """SELECT nspname, t.oid FROM pg_extension
            JOIN pg_namespace n ON n.oid = extnamespace JOIN pg_type t ON typnamespace = n.oid
            WHERE extname = 'vector' AND typname = 'vector' AND extversion !~ '^0[.][0-7][.]'"""
        with self.borrowed():
            found = self.rows(extension)
        if not found:
            raise ValueError("this needs pgvector 0.8 or later; CREATE or ALTER EXTENSION vector")
        self.extension_schema, oid = found[0]
        dumper = type("VectorDumper", (_VectorDumper,), {"oid": oid})
        self.cursor.adapters.register_dumper(np.ndarray, dumper)
        self._other_cursor, self._limits = psycopg.RawCursor(conn), dict[str, str]()

    def run(self, statement: str, *parameters: object) -> None:
        self.cursor.execute(statement, parameters or None, prepare=False)

    def rows(self, statement: str, *parameters: object) -> Rows:
        self.run(statement, *parameters)
        return self.cursor.fetchall()

    def value(self, statement: str, *parameters: object) -> Any:
        """The first column of the first row, or None."""
        return next((row[0] for row in self.rows(statement, *parameters)), None)

    def fetch(self, statement: str, *parameters: object, settings: Settings | None = None) -> Rows:
        """Search in one trip, with a kept plan, and leave the caller's transaction as it was."""
        joined, after = self.in_transaction, []
        if settings and joined:  # the caller's values wait in a setting of our own
            saved = ", ".join(f"current_setting('{name}', true)" for name in settings)
            after = [_RESTORE.format(names=list(settings))]
            settings = {"adawidth.saved": f"ARRAY[{saved}]::text", **settings}
        before = [f"SELECT {applied(settings)}"] if settings else []
        if joined:
            before, after = ["SAVEPOINT adawidth", *before], [*after, "RELEASE adawidth"]
        try:
            with self.conn.pipeline() if before else nullcontext():  # which is one transaction
                for other in before:
                    self._other_cursor.execute(other)
                self.cursor.execute(statement, parameters)
                for other in after:
                    self._other_cursor.execute(other)
        except psycopg.Error as error:
            if joined and not (self.conn.closed or error.sqlstate == "25P02"):  # failed before
                self.run("ROLLBACK TO adawidth; RELEASE adawidth")
            raise
        return self.cursor.fetchall()

    @property
    def in_transaction(self) -> bool:
        return self.conn.pgconn.transaction_status != pq.TransactionStatus.IDLE

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Join the caller's transaction if one is open, and otherwise leave none open."""
        if switched := not (self.conn.autocommit or self.in_transaction):
            self.conn.autocommit = True
        try:
            yield
        finally:
            if switched and not self.in_transaction:  # a lost connection is not idle
                self.conn.autocommit = False

    @contextmanager
    def maintaining(self, table: int, memory: str | None = None) -> Iterator[None]:
        """Be the only one to change what is installed on the table with this oid."""
        # An application's limits are not meant for index builds.
        timeouts = ["statement", "lock", "idle_in_transaction_session"]
        timeouts += ["transaction"] * (self.conn.info.server_version >= 170000)
        self._limits = {f"{name}_timeout": "0" for name in timeouts}
        self._limits |= {"maintenance_work_mem": memory} if memory else {}
        with self.borrowed(), ExitStack() as stack:
            try:
                with self.step():
                    pooled = self.value("SELECT pg_backend_pid()") != self.conn.info.backend_pid
            except errors.InvalidParameterValue as error:
                raise ValueError(f"memory={memory!r} is not a size; pass one like '2GB'") from error
            key = f"({_LOCK_CLASS}, {table}::oid::int)"
            lock, unlock = "pg_try_advisory_lock", f"SELECT pg_advisory_unlock{key}"
            if self.in_transaction:
                if self.value("SHOW transaction_isolation") != "read committed":
                    raise ValueError("this transaction may miss rows; use READ COMMITTED")
                stack.enter_context(self.step())
                lock = "pg_try_advisory_xact_lock"
            elif not pooled:  # a pooler would keep a session's lock after we have gone
                stack.callback(lambda: self.conn.closed or self.value(unlock))
            # Polled, since a waiting statement would deadlock with CREATE INDEX CONCURRENTLY.
            for _ in _attempts("another install or tune of this table is running"):
                if pooled or self.value(f"SELECT {lock}{key}"):
                    break
            yield

    @contextmanager
    def step(self, *, undo: bool = False, **settings: str) -> Iterator[None]:
        """A transaction or savepoint. Its settings end with it, as a pooler requires."""
        joined = self.in_transaction
        with self.conn.transaction(force_rollback=undo):
            if not joined:
                self.run("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            before = self._swap(self._limits | FIXED_SETTINGS | settings)
            yield
            self._swap(before)

    def politely(self, statements: str) -> None:
        """Run them in a step that gives way to other clients before any of them is deadlocked."""
        for _ in _attempts("another transaction holds the table"):
            with suppress(errors.LockNotAvailable), self.step(lock_timeout="200ms"):
                return self.run(statements)

    def concurrently(self, verb: str, rest: str) -> None:
        """CREATE INDEX or DROP INDEX, without blocking writers unless a transaction is open."""
        if self.in_transaction:
            return self.run(f"{verb} {rest}")
        with self.conn.transaction():  # the statement can have none, so the session is changed
            backend = self.value("SELECT pg_backend_pid()")
            before = self._swap(self._limits, local=False)
        try:
            self.run(f"{verb} CONCURRENTLY {rest}")
        finally:
            # Behind a pooler it may take some tries to meet the same server process again.
            for _ in range(0 if self.conn.closed or before == self._limits else 1000):
                with self.conn.transaction():
                    if self.value("SELECT pg_backend_pid()") == backend:
                        self._swap(before, local=False)
                        break

    def _swap(self, settings: Settings, local: bool = True) -> dict[str, str]:
        """Apply `settings`, and return the values that they replace."""
        swap = """SELECT name, current_setting(name), set_config(name, value, $3)
            FROM unnest($1::text[], $2::text[]) s(name, value)"""
        return {row[0]: row[1] for row in self.rows(swap, [*settings], [*settings.values()], local)}


def applied(settings: Settings) -> str:
    """An expression that sets them, from expressions, until the transaction ends."""
    return " || ".join(f"pg_catalog.set_config('{n}', {v}, true)" for n, v in settings.items())


def _attempts(obstacle: str) -> Iterator[None]:
    deadline = time.monotonic() + 600
    while time.monotonic() < deadline:
        yield
        time.sleep(0.2)
    raise TimeoutError(f"{obstacle}, after ten minutes; end it (see pg_stat_activity) and retry")
