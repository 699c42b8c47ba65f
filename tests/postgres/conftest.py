"""Gives each test process a database of its own, and each test an empty schema in it."""

import os
import secrets
import tempfile
from contextlib import ExitStack

import pytest

try:
    import pgvector  # noqa: F401
    import psycopg
except ModuleNotFoundError:
    if os.environ.get("CI") == "true":
        raise
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def dsn():
    from postgres_server import programs, running

    with ExitStack() as stack:
        server = os.environ.get("ADAWIDTH_TEST_DSN")
        if not server:
            if programs() is None:
                refuse = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
                refuse("put PostgreSQL with pgvector on PATH, or set ADAWIDTH_TEST_DSN")
            # Not tmp_path, which only its owner can enter and which is long for a socket.
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="adawidth-pg-"))
            server = stack.enter_context(running(folder, fsync="off", autovacuum="off"))
        name = f"adawidth_test_{secrets.token_hex(6)}"
        admin = stack.enter_context(psycopg.connect(server, autocommit=True))
        admin.execute(f"CREATE DATABASE {name}")
        stack.callback(admin.execute, f"DROP DATABASE {name} WITH (FORCE)")
        database = psycopg.conninfo.make_conninfo(server, dbname=name)
        with psycopg.connect(database) as conn:
            conn.execute("CREATE SCHEMA extensions; CREATE EXTENSION vector SCHEMA extensions")
            conn.execute("GRANT USAGE ON SCHEMA extensions TO PUBLIC")
            conn.execute(f"ALTER DATABASE {name} SET search_path = app, extensions")
        yield database


@pytest.fixture
def conn(dsn):
    with psycopg.connect(dsn, autocommit=True) as conn:
        conn.execute("DROP SCHEMA IF EXISTS app CASCADE; CREATE SCHEMA app")
        conn.execute("GRANT USAGE ON SCHEMA app TO PUBLIC")
        yield conn


@pytest.fixture
def connect(dsn, conn):
    """Opens further connections, which close with the test."""
    opened = []

    def connect(role=None, autocommit=True, **options):
        opened.append(psycopg.connect(dsn, autocommit=True, **options))
        if role:
            opened[-1].execute(f"SET ROLE {role}")
        opened[-1].autocommit = autocommit
        return opened[-1]

    yield connect
    for other in opened:
        other.close()


@pytest.fixture
def new_role(dsn, conn):
    names = []

    def new_role():
        names.append(f"adawidth_test_{secrets.token_hex(6)}")
        conn.execute(f"CREATE ROLE {names[-1]}")
        return names[-1]

    yield new_role
    conn.execute("RESET ROLE")
    for name in names:
        conn.execute(f"DROP OWNED BY {name} CASCADE; DROP ROLE {name}")
