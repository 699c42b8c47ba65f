"""The user's DDL and migrations go through, and searches stay right or name the remedy."""

import chunks
import numpy as np
import pytest
from chunks import DOCS, TUNING, UNSEEN, assert_right, exact, one, text
from psycopg import errors

from adawidth_fast import Adapter
from adawidth_fast.pgvector import TwoPass

pytestmark = pytest.mark.filterwarnings("ignore:the index is missing")

FEW, REMEDY = DOCS[:300], "run `adawidth pgvector tune`"
REVERSED = "(SELECT array_agg(x ORDER BY n DESC) FROM unnest($1::real[]) WITH ORDINALITY u(x, n))"
MIRROR = f"CREATE FUNCTION mirror(vector) RETURNS vector LANGUAGE sql RETURN {REVERSED}::vector;"


def write(conn, table="chunks"):
    """One write of each kind, which changes the answers to the first queries."""
    conn.execute(f"INSERT INTO {table} VALUES ('1000', 0, %s)", [text(UNSEEN[0])])
    conn.execute(f"DELETE FROM {table} WHERE tenant = 3")
    conn.execute(f"UPDATE {table} SET tenant = 5 WHERE tenant = 4")


@pytest.mark.parametrize(
    "change",
    [
        "VACUUM FULL",
        "CLUSTER chunks USING chunks_pkey",
        "REINDEX DATABASE CONCURRENTLY",
        "ALTER TABLE chunks ADD note text, ALTER tenant TYPE bigint",
        "ALTER TABLE chunks ALTER embedding SET STORAGE MAIN, ALTER id SET DEFAULT 0",
        "ALTER TABLE chunks RENAME embedding TO v; ALTER TABLE chunks RENAME v TO embedding",
        "SET session_replication_role = replica",
    ],
)
@pytest.mark.parametrize("passes", [1, 2])
def test_harmless_changes_keep_the_index(conn, change, passes):
    chunks.create(conn, FEW)
    chunks.install(conn, passes=passes)
    conn.execute(change.replace("VACUUM FULL", "VACUUM FULL chunks, pg_trigger, pg_attribute"))
    write(conn)
    assert_right(conn, indexed=True)


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE chunks ALTER id TYPE bigint",
        "ALTER TABLE chunks ALTER id TYPE int USING 999 - id",
        "ALTER TABLE chunks ALTER embedding TYPE halfvec(48)",
        MIRROR + "ALTER TABLE chunks ALTER embedding TYPE vector(48) USING mirror(embedding)",
        MIRROR
        + """ALTER TABLE chunks RENAME embedding TO old;
        ALTER TABLE chunks ADD embedding vector(48); UPDATE chunks SET embedding = mirror(old)""",
        MIRROR
        + """ALTER TABLE chunks DISABLE TRIGGER ALL;
        UPDATE chunks SET embedding = mirror(embedding);
        ALTER TABLE chunks ENABLE ALWAYS TRIGGER "0_chunks_embedding_row",
            ENABLE ALWAYS TRIGGER "0_chunks_embedding_statement" """,
        'DROP TRIGGER "0_chunks_embedding_row" ON chunks',
        """ALTER TABLE chunks RENAME TO old; CREATE TABLE chunks (LIKE old INCLUDING ALL);
        INSERT INTO chunks SELECT 999 - id, tenant, embedding FROM old""",
        """ALTER TABLE chunks RENAME embedding TO v; UPDATE chunks SET id = 999 - id;
        ALTER TABLE chunks RENAME v TO embedding""",
        """ALTER TABLE chunks DROP CONSTRAINT chunks_pkey; INSERT INTO chunks VALUES (7, -1);
        DELETE FROM chunks WHERE tenant = -1; ALTER TABLE chunks ADD PRIMARY KEY (id)""",
    ],
    ids=[
        "widen",
        "rekey",
        "halve",
        "rewrite",
        "new column",
        "disable",
        "no trigger",
        "swap",
        "rename",
        "twin",
    ],
)
def test_changes_that_the_triggers_miss_lead_to_an_exact_scan_until_tune(conn, change):
    chunks.create(conn, FEW)
    index = chunks.install(conn)
    index.search(UNSEEN[0], where={})
    conn.execute(change)
    write(conn)
    assert_right(conn, indexed=False)
    for where in None, {}:
        assert list(index.search(UNSEEN[1], where=where).ids) == chunks.call(conn, UNSEEN[1])
    assert REMEDY in str(TwoPass.open(conn, "chunks").plan)
    assert index.tune(queries=TUNING).passes == 2 and chunks.stale_prefixes(conn) == 0
    assert_right(conn, indexed=True)


@pytest.mark.parametrize("passes", [0, 1, 2])
@pytest.mark.parametrize(
    "change, table",
    [
        ("ALTER TABLE chunks RENAME embedding TO v", "chunks"),
        ("ALTER TABLE chunks RENAME id TO key", "chunks"),
        ("ALTER TABLE chunks ALTER id TYPE text", "chunks"),
        ("ALTER TABLE chunks RENAME TO moved", "moved"),
        ("CREATE SCHEMA app2; ALTER TABLE chunks SET SCHEMA app2", "app2.chunks"),
        ("ALTER SCHEMA app RENAME TO app2; SET search_path = app2, extensions", "chunks"),
    ],
    ids=["column", "key", "key type", "table", "new schema", "schema"],
)
def test_renames_name_the_remedy_and_tune_follows_them(conn, change, table, passes):
    chunks.create(conn, FEW)
    index = chunks.install(conn, passes=passes)
    conn.execute(change)
    write(conn, table)
    with pytest.raises(errors.Error, match=REMEDY):
        chunks.call(conn, UNSEEN[0])
    assert int(TwoPass.open(conn, table).search(UNSEEN[0]).ids[0]) == 1000
    assert index.tune(queries=TUNING).passes == passes
    assert int(one(conn, f"SELECT id FROM {index.function}(%s)", text(UNSEEN[0]))) == 1000
    index.uninstall()
    assert_nothing_is_left(conn)


def assert_nothing_is_left(conn):
    left = """SELECT proname FROM pg_proc WHERE prosrc ~ 'adawidth'
        UNION ALL SELECT nspname FROM pg_namespace WHERE nspname ~ '^adawidth'
        UNION ALL SELECT relname FROM pg_class WHERE relname ~ '_hnsw$'
        UNION ALL SELECT tgname FROM pg_trigger"""
    assert conn.execute(left).fetchall() == []


def test_schemas_that_swap_names_never_search_each_others_table(conn):
    chunks.create(conn, FEW)
    chunks.install(conn)
    conn.execute("CREATE SCHEMA app2; SET search_path = app2, extensions")
    chunks.create(conn, UNSEEN)
    chunks.install(conn)
    conn.execute(
        """ALTER SCHEMA app RENAME TO app3; ALTER SCHEMA app2 RENAME TO app;
        ALTER SCHEMA app3 RENAME TO app2"""
    )
    with pytest.raises(errors.Error, match=REMEDY):
        chunks.call(conn, UNSEEN[0])
    for schema in "app", "app2":
        TwoPass.open(conn, (schema, "chunks")).tune(queries=TUNING)
    for schema in "app", "app2":
        conn.execute(f"SET search_path = {schema}, extensions")
        assert_right(conn, indexed=True)


@pytest.mark.parametrize("metric, passes", [("cosine", 1), ("ip", 1), ("l2", 2)])
def test_the_column_can_take_another_models_vectors(conn, metric, passes):
    chunks.create(conn, FEW)
    index = chunks.install(conn, metric=metric, passes=passes, adapter="identity", width=40)
    conn.execute("ALTER TABLE chunks ALTER embedding TYPE halfvec(32) USING NULL")
    chunks.add(conn, FEW[:, :32], start=1000)
    with pytest.raises(errors.Error, match=REMEDY):
        chunks.call(conn, UNSEEN[0])
    index.tune(queries=TUNING[:, :32])
    assert index.search(DOCS[5, :32]).ids[0] == 1005 and not chunks.scans(conn, DOCS[5, :32])
    conn.execute("ALTER TABLE chunks ALTER embedding TYPE vector(32)")


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("what", ["TABLE chunks", "id", "embedding"])
def test_the_table_and_its_columns_can_be_dropped(conn, what, passes):
    chunks.create(conn, FEW)
    chunks.install(conn, passes=passes)
    if what.startswith("TABLE"):
        conn.execute(f"DROP {what}")
    else:
        conn.execute(f"ALTER TABLE chunks DROP {what}; INSERT INTO chunks VALUES (1000)")
        conn.execute("UPDATE chunks SET tenant = 0; DELETE FROM chunks; TRUNCATE chunks")
    index = TwoPass.open(conn, "chunks")
    for search in index.search, lambda query: chunks.call(conn, query):
        with pytest.raises(errors.Error, match=REMEDY):
            search(UNSEEN[0])
    index.uninstall()
    assert_nothing_is_left(conn)


@pytest.mark.parametrize("ours_too", [False, True])
def test_tables_can_be_truncated_together_and_while_ours_is_read(conn, connect, ours_too):
    chunks.create(conn, FEW)
    chunks.install(conn)
    everything = "SELECT string_agg(relid::regclass::text, ', ') FROM pg_stat_user_tables"
    if not ours_too:
        connect(autocommit=False).execute(f"SELECT FROM {chunks.schema(conn)}.prefixes")
    conn.execute(f"TRUNCATE {one(conn, everything) if ours_too else 'chunks'}")
    chunks.add(conn, FEW[::-1])
    assert_right(conn, indexed=not ours_too)


@pytest.mark.parametrize("then", ["install", "tune", "uninstall"])
@pytest.mark.parametrize(
    "damage",
    [
        "DROP SCHEMA {} CASCADE",
        "DROP TABLE {}.prefixes",
        "DROP TABLE {}.storage",
        "TRUNCATE {}.storage",
        "DROP FUNCTION {}.prefix",
        "DROP FUNCTION {}.basis",
        "DROP FUNCTION {}.staged CASCADE",
        "DROP FUNCTION chunks_embedding_follow CASCADE",
        "DROP FUNCTION chunks_embedding_search",
    ],
)
def test_any_of_our_objects_may_go_missing(conn, connect, damage, then):
    chunks.create(conn, FEW)
    index = chunks.install(conn)
    conn.execute(damage.format(chunks.schema(conn)))
    write(conn)
    if "search" in damage:
        with pytest.raises(errors.UndefinedFunction, match=REMEDY):
            index.search(UNSEEN[0])
    else:
        assert_right(conn, indexed=False)
    index = TwoPass.open(connect(), "chunks")
    assert index.search(UNSEEN[0]).ids[0] == 1000
    if then == "uninstall":
        index.uninstall()
        assert_nothing_is_left(conn)
    else:
        chunks.install(conn) if then == "install" else index.tune(queries=TUNING)
        assert_right(conn, indexed=True)


def test_the_users_adapter_outlasts_the_prefixes(conn):
    chunks.create(conn, FEW)
    adapter = Adapter.fit(UNSEEN)
    chunks.install(conn, passes="auto", adapter=adapter)
    index = TwoPass.open(conn, "chunks")
    index.tune(passes=2, queries=TUNING)
    stored = f"SELECT content FROM {chunks.schema(conn)}.prefixes WHERE kind = 'adapter'"
    assert one(conn, stored) == adapter.to_bytes().hex() == index.adapter.to_bytes().hex()
    assert chunks.install(conn).adapter.fingerprint != adapter.fingerprint


def test_a_partition_follows_writes_through_its_parent(conn):
    chunks.create(conn, FEW)
    chunks.install(conn)
    conn.execute(
        """CREATE TABLE parent (LIKE chunks) PARTITION BY RANGE (id);
        ALTER TABLE parent ATTACH PARTITION chunks FOR VALUES FROM (0) TO (2000);
        CREATE TABLE rest PARTITION OF parent DEFAULT"""
    )
    write(conn, "parent")
    conn.execute("UPDATE parent SET id = id + 5000 WHERE tenant < 20")
    conn.execute("UPDATE parent SET id = id - 5000 WHERE tenant < 10")
    conn.execute("ALTER TABLE parent DETACH PARTITION chunks")
    assert chunks.stale_prefixes(conn) == 0
    assert_right(conn, indexed=True)


def test_rows_of_a_later_child_table_are_found(conn):
    chunks.create(conn, FEW)
    index = chunks.install(conn)
    conn.execute("CREATE TABLE child () INHERITS (chunks)")
    conn.execute("INSERT INTO child VALUES (300, 0, %s)", [text(UNSEEN[0])])
    expected = exact(UNSEEN[:5], np.vstack([FEW, UNSEEN[:1]]))[1]
    np.testing.assert_array_equal(index.search(UNSEEN[:5]).ids, expected)


def test_an_old_snapshot_leaves_no_trust_in_the_sessions_plans(conn, connect):
    chunks.create(conn, FEW)
    chunks.install(conn)
    reader = connect()
    reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    conn.execute("ALTER TABLE chunks DISABLE TRIGGER ALL; UPDATE chunks SET id = 999 - id")
    assert not chunks.scans(reader)  # planned now, while its snapshot still shows the triggers
    reader.execute("COMMIT")
    assert_right(reader, indexed=False)
