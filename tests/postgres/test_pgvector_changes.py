"""The user's DDL and migrations go through, and searches stay right or name the remedy."""

from enum import Enum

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


@pytest.mark.parametrize("last", ["another", "the first"])
def test_a_write_by_another_trigger_keeps_its_prefix(conn, last):
    chunks.create(conn, FEW)
    chunks.install(conn)
    wanted = UNSEEN[0] if last == "another" else FEW[2]
    conn.execute(
        f"""CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
        UPDATE chunks SET embedding = '{text(wanted)}' WHERE id = 2; RETURN NULL; END$$;
        CREATE TRIGGER meddle AFTER UPDATE ON chunks FOR EACH ROW WHEN (NEW.id = 1)
        EXECUTE FUNCTION meddle()"""
    )
    conn.execute("UPDATE chunks SET embedding = %s WHERE id IN (1, 2)", [text(-wanted)])
    assert chunks.call(conn, wanted)[0] == 2 and not chunks.scans(conn)


def test_a_row_written_twice_in_a_transaction_has_one_prefix(conn):
    chunks.create(conn, FEW)
    chunks.install(conn)
    with conn.transaction():
        for vector in UNSEEN[0], None, UNSEEN[1], UNSEEN[2]:
            conn.execute("UPDATE chunks SET embedding = %s WHERE id < 3", [text(vector)])
        conn.execute("DELETE FROM chunks WHERE id = 1")
    assert chunks.stale_prefixes(conn) == 0
    assert_right(conn, indexed=True)


def test_a_key_that_is_unique_only_in_part_loses_no_row(conn):
    chunks.create(conn, FEW)
    chunks.install(conn)
    conn.execute(
        """CREATE UNIQUE INDEX ON chunks (id) WHERE tenant >= 0;
        ALTER TABLE chunks DROP CONSTRAINT chunks_pkey;
        UPDATE chunks SET tenant = -1 WHERE id = 7"""
    )
    conn.execute("INSERT INTO chunks VALUES (7, 0, %s)", [text(UNSEEN[0])])
    conn.execute("DELETE FROM chunks WHERE tenant < 0")
    assert chunks.call(conn, UNSEEN[0])[0] == 7


@pytest.mark.parametrize("base", ["text", "bigint"])
@pytest.mark.parametrize("passes", [0, 1, 2])
def test_a_key_may_be_of_a_domain(conn, base, passes):
    chunks.create(conn, FEW)
    conn.execute(f"CREATE DOMAIN k AS {base}; ALTER TABLE chunks ALTER id TYPE k")
    assert int(chunks.install(conn, passes=passes).search(FEW[5]).ids[0]) == 5
    assert not chunks.scans(conn)


@pytest.mark.parametrize("tuned", [False, True])
def test_a_worker_with_prepared_statements_follows_a_widened_key(conn, connect, tuned):
    chunks.create(conn, FEW)
    index, worker = chunks.install(conn), TwoPass.open(connect(), "chunks")

    def search():
        for where in [None, {"tenant": 5}] * 7:
            assert worker.search(FEW[5], where=where).ids[0] == 5

    search()
    conn.execute("ALTER TABLE chunks ALTER id TYPE bigint")
    if tuned:
        index.tune(queries=TUNING)
    search()


def test_tune_follows_another_model_in_a_column_without_a_dimension(conn):
    chunks.create(conn, FEW, "vector")
    index = chunks.install(conn)
    conn.execute("UPDATE chunks SET embedding = subvector(embedding, 1, 32)")
    index.tune()
    assert index.search(FEW[5, :32]).ids[0] == 5


def test_filters_from_any_collection_match_and_unknown_ones_are_refused(conn):
    chunks.create(conn, FEW)
    conn.execute("ALTER TABLE chunks ALTER tenant TYPE text, ADD meta jsonb")
    index = chunks.install(conn, passes=0)
    for tenants in {"5": 0}.keys(), map(str, [5]), Enum("Tenant", {"acme": "5"}).acme:
        assert set(index.search(FEW[0], 3, where={"tenant": tenants}).ids) == {5, 105, 205}
    with pytest.raises(TypeError, match="which has no text"):
        index.search(FEW[0], where={"tenant": object()})
    with pytest.raises(ValueError, match="cannot be applied"):
        index.search(FEW[0], where={"meta": {"tags": {"$contains": "a"}}})
