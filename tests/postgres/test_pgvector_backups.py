"""pg_dump and pg_restore, in each mode and role."""

import chunks
import psycopg
import pytest
from chunks import DOCS, TUNING, UNSEEN, assert_right, one
from psycopg.conninfo import make_conninfo

from adawidth_fast.pgvector import TwoPass

pytestmark = pytest.mark.filterwarnings("ignore:the index is missing")

FEW = DOCS[:300]
# A superuser has made the extension in the target, as its schema and its comment are not ours.
WITHOUT_PGVECTOR = ["--exclude-schema=extensions", "--exclude-extension=vector"]


@pytest.fixture
def source(dsn, connect, owner):
    """The owner's address of a database with an installation."""
    chunks.create(connect(owner), FEW)
    return make_conninfo(dsn, user=owner)


@pytest.fixture
def target(dsn, conn, owner, stack):
    """The owner's address of an empty database."""
    name = conn.info.dbname + "_restored"
    conn.execute(f"CREATE DATABASE {name} OWNER {owner}")
    stack.callback(conn.execute, f"DROP DATABASE {name} WITH (FORCE)")
    with psycopg.connect(dsn, dbname=name) as admin:
        admin.execute(
            f"""CREATE SCHEMA extensions; CREATE EXTENSION vector SCHEMA extensions;
            GRANT USAGE ON SCHEMA extensions TO PUBLIC;
            ALTER DATABASE {name} SET search_path = app, extensions"""
        )
    yield make_conninfo(dsn, dbname=name, user=owner)
    stack.close()


def assert_restored(address, passes=2):
    with psycopg.connect(address, autocommit=True) as conn:
        assert one(conn, "SELECT count(*) FROM chunks") == len(FEW)
        chunks.add(conn, UNSEEN[:2], start=1000)
        assert_right(conn, indexed=passes < 2)
        assert TwoPass.open(conn, "chunks").tune(queries=TUNING).passes == passes
        assert_right(conn, indexed=True)


@pytest.mark.parametrize("passes", [0, 1, 2])
def test_every_role_that_could_dump_still_can(conn, connect, dsn, source, new_role, run, passes):
    auditor, reader, heir = new_role(), new_role(), new_role()
    chunks.install(conn, passes=passes)
    conn.execute(f"GRANT pg_read_all_data TO {auditor}; GRANT SELECT ON chunks TO {reader}")
    run("pg_dump", source)
    conn.execute(f"ALTER TABLE chunks OWNER TO {heir}")
    for role in auditor, reader, heir, conn.info.user:
        dump = run("pg_dump", make_conninfo(dsn, user=role)).decode()
        assert dump.count("\t[") == len(FEW)  # every vector, and no prefix


@pytest.mark.parametrize("passes", [0, 1, 2, 3])
def test_the_owner_restores_a_dump(conn, source, target, run, passes):
    chunks.install(conn, passes=passes)
    run("pg_restore", "-1", "-d", target, stdin=run("pg_dump", "-Fc", *WITHOUT_PGVECTOR, source))
    assert_restored(target, passes)


@pytest.mark.parametrize(
    "options",
    [[], ["--inserts"], ["--no-owner", "--no-acl", "--no-comments"], ["--schema=app"]],
    ids=["plain", "inserts", "bare", "our schema left out"],
)
def test_scripts_restore(conn, source, target, run, options):
    chunks.install(conn)
    script = run("pg_dump", *WITHOUT_PGVECTOR, *options, source)
    run("psql", "-X", "-vON_ERROR_STOP=1", target, stdin=script)
    assert_restored(target)


@pytest.mark.parametrize(
    "steps",
    [
        [["--jobs=2"]],
        [["--schema-only"], ["--data-only"]],
        [["--schema-only"], ["--data-only", "--jobs=2"]],
        [["--schema-only"], ["--data-only", "--disable-triggers"]],
        [["--schema-only"], ["--data-only", "--table=chunks"]],
        [["--section=pre-data"], ["--section=data"], ["--section=post-data"]],
        [[], ["--clean", "--if-exists"]],
    ],
    ids=lambda steps: " then ".join(map(" ".join, steps)),
)
@pytest.mark.parametrize("superuser", [False, True], ids=["owner", "superuser"])
def test_archives_restore(conn, source, target, run, tmp_path, steps, superuser):
    chunks.install(conn)
    run(
        "pg_dump",
        "-Fd",
        "--jobs=2",
        "--no-sync",
        "-f",
        tmp_path / "dump",
        *WITHOUT_PGVECTOR,
        source,
    )
    address = make_conninfo(target, user=conn.info.user) if superuser else target
    for options in steps:
        run("pg_restore", "--exit-on-error", *options, "-d", address, tmp_path / "dump")
    assert_restored(target)


@pytest.mark.parametrize(
    "dumped, before, options",
    [
        ("--table=chunks", "", ["--clean"]),
        ("--table=chunks", "DROP TABLE chunks", []),
        ("--data-only", "TRUNCATE chunks", ["--data-only"]),
        ("--data-only", "TRUNCATE chunks", ["--data-only", "--disable-triggers"]),
        ("--no-sync", "", ["--clean"]),
    ],
)
def test_an_earlier_state_restores_in_place(conn, source, run, dumped, before, options):
    chunks.install(conn)
    dump = run("pg_dump", "-Fc", dumped, *WITHOUT_PGVECTOR, source)
    conn.execute(f"UPDATE chunks SET id = 999 - id; {before}")
    run("pg_restore", "--exit-on-error", *options, "-d", source, stdin=dump)
    assert one(conn, "SELECT max(id) FROM chunks") == 299
    assert_right(conn, indexed=options == ["--data-only"])
    TwoPass.open(conn, "chunks").tune(queries=TUNING)
    assert chunks.stale_prefixes(conn) == 0
    assert_right(conn, indexed=True)


@pytest.mark.parametrize("passes", [1, 2])
def test_one_table_restores_into_another_database(conn, source, target, run, passes):
    chunks.install(conn, passes=passes)
    # A dump of the table alone would name the triggers' function, and not hold it.
    dump = run("pg_dump", "-Fc", *["--table=chunks"] * (passes == 1), source)
    run("psql", "-Xc", "CREATE SCHEMA app", target)
    run("pg_restore", "-1", *["--table=chunks"] * (passes == 2), "-d", target, stdin=dump)
    with psycopg.connect(target, autocommit=True) as restored:
        restored.execute("CREATE UNIQUE INDEX ON chunks (id)")
        chunks.install(restored, passes=passes)
        assert_right(restored, indexed=True)
