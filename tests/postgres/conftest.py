"""Gives each test process a database of its own, and each test an empty schema in it."""

import os
import secrets
import subprocess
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


@pytest.fixture(autouse=True)
def filters_reach_the_index(monkeypatch, request):
    if "measured_crossovers" not in request.fixturenames:
        from chunks import always_use_the_index

        always_use_the_index(monkeypatch)


@pytest.fixture
def measured_crossovers():
    """Asking for this turns the fixture above off."""


@pytest.fixture
def conn(dsn):
    with psycopg.connect(dsn, autocommit=True) as conn:
        left = "SELECT nspname FROM pg_namespace WHERE nspname ~ '^(app|adawidth)'"
        for (name,) in conn.execute(left).fetchall():
            conn.execute(f"DROP SCHEMA {name} CASCADE")
        conn.execute("CREATE SCHEMA app; GRANT USAGE ON SCHEMA app TO PUBLIC")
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
        conn.execute(f"CREATE ROLE {names[-1]} LOGIN")
        return names[-1]

    yield new_role
    conn.execute("RESET ROLE")
    for name in names:
        conn.execute(f"DROP OWNED BY {name} CASCADE; DROP ROLE {name}")


@pytest.fixture
def owner(conn, new_role):
    """A role that may make tables and install, and is no superuser."""
    name = new_role()
    conn.execute(f"GRANT CREATE ON DATABASE {conn.info.dbname} TO {name}")
    conn.execute(f"ALTER SCHEMA app OWNER TO {name}")
    return name


@pytest.fixture
def run(dsn):
    """Runs one of PostgreSQL's programs, which must succeed, and returns what it printed."""
    from postgres_server import programs

    if programs() is None:
        pytest.skip("needs PostgreSQL's programs on PATH")

    def run(program, *arguments, stdin=None):
        command = [programs() / program, *map(str, arguments)]
        done = subprocess.run(command, input=stdin, capture_output=True, timeout=600)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    return run


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack
