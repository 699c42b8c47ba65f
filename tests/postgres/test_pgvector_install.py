"""Connections, writes, interruptions, uninstall and the shell commands."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import chunks
import numpy as np
import psycopg
import pytest
from chunks import DOCS, PREFIX_INDEX, UNSEEN, exact, one, stale_prefixes, text
from pgvector.psycopg import register_vector
from psycopg import errors
from psycopg.pq import TransactionStatus
from psycopg.rows import dict_row

import adawidth_fast as aw
from adawidth_fast.cli import main
from adawidth_fast.pgvector import TwoPass, prefixes
from adawidth_fast.pgvector.session import Session

FEW = DOCS[:300]


@pytest.mark.parametrize("passes", [0, 1, 2, 3])
def test_the_users_rows_are_untouched_and_uninstall_leaves_nothing(conn, passes):
    chunks.create(conn, FEW)
    rows = "SELECT ctid, xmin, * FROM chunks"
    before, content = chunks.catalog(conn), conn.execute(rows).fetchall()
    index = chunks.install(conn, passes=passes)
    assert conn.execute(rows).fetchall() == content
    added = """SELECT (SELECT count(*) FROM pg_trigger WHERE tgrelid = 'chunks'::regclass),
        array_agg(schemaname::text) FROM pg_stat_user_tables WHERE relname <> 'chunks'"""
    expected = (2, [chunks.schema(conn)] * 2) if passes > 1 else (0, None)
    assert conn.execute(added).fetchone() == expected
    index.uninstall()
    assert chunks.catalog(conn) == before
    with pytest.raises(ValueError, match="nothing is installed"):
        TwoPass.open(conn, "chunks")
    with pytest.raises(ValueError, match="has been uninstalled"):
        index.tune()


@pytest.mark.parametrize(
    "options",
    [
        {"autocommit": False},
        {"autocommit": False, "row_factory": dict_row, "cursor_factory": psycopg.ClientCursor},
        {"prepare_threshold": None, "options": "-c search_path=pg_catalog"},
    ],
    ids=["transactions", "factories", "no search path"],
)
def test_any_connection_will_do_and_is_left_as_it_was(conn, connect, options):
    chunks.create(conn, FEW)
    other = connect(**options)
    if "row_factory" in options:
        register_vector(other)
    autocommit = other.autocommit
    index = chunks.install(other, "app.chunks", memory="80MB")
    assert index.search(DOCS[3]).ids[0] == index.search(DOCS[3], 1, {"tenant": 3}).ids[0] == 3
    assert (other.autocommit, other.info.transaction_status) == (autocommit, TransactionStatus.IDLE)
    assert TwoPass.open(conn, ("app", "chunks")).plan == index.plan  # so it was committed
    assert not other.execute("SELECT FROM pg_settings WHERE setting = '81920'").fetchall()
    assert not one(
        conn,
        "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = %s",
        other.info.backend_pid,
    )


def test_an_open_transaction_is_joined_and_not_committed(conn, connect):
    other = connect(autocommit=False)
    chunks.create(other, FEW)
    path = one(other, "SHOW search_path")
    with pytest.raises(ValueError, match="key='tenant'"):
        chunks.install(other, key="tenant")
    index = chunks.install(other)
    with pytest.raises(errors.UndefinedColumn):
        index.search(DOCS[3], where={"missing": 1})
    assert index.search(DOCS[3]).ids[0] == 3 and one(other, "SHOW search_path") == path
    other.rollback()
    assert chunks.catalog(conn) == []


def test_threads_and_read_only_transactions_can_search(conn, connect):
    chunks.create(conn, FEW)
    chunks.install(conn)
    other = connect(autocommit=False, options="-c default_transaction_read_only=on")
    index = TwoPass.open(other, "app.chunks")
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda i: index.search(DOCS[i], 1, {} if i % 2 else None), range(40))
    assert [result.ids[0] for result in found] == list(range(40))


def test_every_kind_of_write_keeps_the_prefixes(conn):
    chunks.create(conn, FEW)
    index = chunks.install(conn)
    conn.execute(
        """CREATE FUNCTION embed() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN NEW.embedding := (SELECT embedding FROM chunks WHERE id = 50); RETURN NEW; END';
        CREATE TRIGGER embed BEFORE UPDATE ON chunks FOR EACH ROW WHEN (NEW.tenant < 0)
            EXECUTE FUNCTION embed()"""
    )
    new = f"'{text(UNSEEN[0])}'"
    for statement in [
        f"INSERT INTO chunks VALUES (1000, 0, {new}), (1001, 0, NULL)",
        f"UPDATE chunks SET embedding = {new} WHERE id IN (1, 1001)",
        "UPDATE chunks SET embedding = NULL WHERE id = 2",
        "UPDATE chunks SET id = id + 5000 WHERE id IN (2, 3)",
        "UPDATE chunks SET tenant = -1 WHERE id = 4",
        f"INSERT INTO chunks VALUES (5, 0, {new}) ON CONFLICT (id) DO UPDATE SET embedding = {new}",
        "DELETE FROM chunks WHERE id = 6",
        f"SET LOCAL session_replication_role = replica; INSERT INTO chunks VALUES (6, 0, {new})",
    ]:
        conn.execute(statement)
        assert stale_prefixes(conn) == 0, statement
    assert list(index.search(UNSEEN[0], 5).ids) == [1, 5, 6, 1000, 1001]
    conn.execute("TRUNCATE chunks")
    assert stale_prefixes(conn) == 0
    chunks.add(conn, FEW)
    chunks.assert_right(conn, indexed=True)


def test_a_bulk_load_takes_one_transaction_id(conn):
    chunks.create(conn, FEW)
    chunks.install(conn)
    before = one(conn, "SELECT txid_current()")
    chunks.add(conn, UNSEEN, start=1000)
    assert one(conn, "SELECT txid_current()") == before + 2 and stale_prefixes(conn) == 0


def test_serializable_inserts_do_not_conflict(conn, connect):
    chunks.create(conn, FEW)
    chunks.install(conn)
    writers = [connect(), connect()]
    for key, writer in enumerate(writers * 2, 1000):
        if key < 1002:
            writer.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
        chunks.add(writer, UNSEEN[:1], start=key)
    for writer in writers:
        writer.execute("COMMIT")
    assert stale_prefixes(conn) == 0 and not chunks.scans(conn)


def test_a_key_is_found_again_under_any_time_zone(conn, connect):
    chunks.create(conn, FEW)
    conn.execute("ALTER TABLE chunks ALTER id TYPE timestamptz USING to_timestamp(id * 90000)")
    index = chunks.install(conn)
    other = connect(options="-c TimeZone=Asia/Tokyo -c DateStyle=German")
    other.execute("DELETE FROM chunks WHERE tenant = 7")
    conn.execute("SET TimeZone = UTC")
    assert stale_prefixes(conn) == 0 and index.search(DOCS[3]).ids[0].timestamp() == 270000


def test_writes_go_on_during_the_backfill(conn, connect, monkeypatch):
    chunks.create(conn)
    monkeypatch.setattr(prefixes, "_BATCH_ROWS", 50)
    writer, done, rng = connect(), threading.Event(), np.random.default_rng(0)

    def write():
        upsert = """INSERT INTO chunks VALUES (%s, 0, %s)
            ON CONFLICT (id) DO UPDATE SET embedding = excluded.embedding"""
        count = 0
        while not done.wait(0.002):
            with writer.transaction():
                for key in rng.integers(2100, size=3).tolist():
                    writer.execute(upsert, (key, text(rng.standard_normal(48))))
                writer.execute("DELETE FROM chunks WHERE id = %s", [int(rng.integers(2100))])
            count += 1
        return count

    seal = prefixes.seal
    monkeypatch.setattr(prefixes, "seal", lambda table: done.set() or seal(table))
    with ThreadPoolExecutor(1) as pool:
        writes = pool.submit(write)
        try:
            chunks.install(conn, recall=0.5)
        finally:
            done.set()
    assert writes.result() > 0 and stale_prefixes(conn) == 0


def test_a_writer_that_races_the_backfill_loses_no_write(conn, connect, monkeypatch):
    chunks.create(conn, FEW)
    writer, backfill = connect(autocommit=False), prefixes.backfill

    def race(*given):
        writer.execute("UPDATE chunks SET embedding = %s WHERE id = 200", [text(UNSEEN[0])])
        writer.execute("DELETE FROM chunks WHERE id = 250")
        backfill(*given)  # which sees neither change, and does not wait
        writer.commit()

    monkeypatch.setattr(prefixes, "backfill", race)
    assert chunks.install(conn).search(UNSEEN[0]).ids[0] == 200 and stale_prefixes(conn) == 0


def test_a_dropped_connection_resumes(conn, connect, monkeypatch, capsys):
    chunks.create(conn)
    doomed = connect(autocommit=False)
    with monkeypatch.context() as patch, pytest.raises(psycopg.OperationalError):
        end = "SELECT pg_terminate_backend(%s, 600000)", [doomed.info.backend_pid]
        patch.setattr(prefixes.tqdm, "update", lambda *_: conn.execute(*end))
        chunks.install(doomed)
    written = (
        f"SELECT ctid, xmin FROM {chunks.schema(conn)}.prefixes WHERE content ~ '^[0-9]{{1,3}}$'"
    )
    first_batch = conn.execute(written).fetchall()
    assert len(first_batch) == stale_prefixes(conn) == 1000

    meanwhile = TwoPass.open(conn, "chunks")
    assert "has not finished" in str(meanwhile.plan)
    np.testing.assert_array_equal(meanwhile.search(UNSEEN[:5]).ids, exact(UNSEEN[:5])[1])

    assert chunks.install(conn, progress=True).plan.passes == 2
    assert "2000/2000" in capsys.readouterr().err
    assert conn.execute(written).fetchall() == first_batch and stale_prefixes(conn) == 0
    with chunks.explained(conn) as used:
        meanwhile.search(UNSEEN[0])
    assert PREFIX_INDEX in used


@pytest.mark.parametrize("passes", [1, 2])
def test_an_interrupted_index_build_is_done_again(conn, connect, monkeypatch, passes):
    chunks.create(conn, FEW)
    reader, concurrently = connect(), Session.concurrently

    def give_up(session, verb, rest):
        if "USING hnsw" not in rest:
            return concurrently(session, verb, rest)
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")  # the build waits for it
        conn.execute("SET lock_timeout = '50ms'")
        conn.execute(f"{verb} CONCURRENTLY {rest}")

    with monkeypatch.context() as patch, pytest.raises(errors.LockNotAvailable):
        patch.setattr(Session, "concurrently", give_up)
        chunks.install(conn, passes=passes)
    reader.close()
    invalid = "SELECT count(*) FROM pg_index WHERE NOT indisvalid"
    assert one(conn, invalid) == 1
    chunks.install(conn, passes=passes)
    assert one(conn, invalid) == 0
    chunks.assert_right(conn, indexed=True)


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("joined", [False, True])
def test_no_timeout_stops_an_install(conn, connect, monkeypatch, passes, joined):
    chunks.create(conn, FEW)
    names = ["transaction", "statement", "lock", "idle_in_transaction_session"]
    limited = connect(options=" ".join(f"-c {name}_timeout=5s" for name in names))
    shown, run = (
        "SELECT array_agg(current_setting(n || '_timeout')) FROM unnest(%s::text[]) n",
        Session.run,
    )
    seen = set()

    def watch(session, statement, *parameters):
        if any(word in statement for word in ("CREATE INDEX", "count(*)", "trial")):
            seen.update(one(limited, shown, names))
        run(session, statement, *parameters)

    monkeypatch.setattr(Session, "run", watch)
    with limited.transaction() if joined else nullcontext():
        chunks.install(limited, passes=passes)
        assert seen == {"0", "200ms"} and set(one(limited, shown, names)) == {"5s"}


def test_a_new_adapter_reaches_sessions_that_cached_the_old(conn, connect):
    chunks.create(conn, FEW)
    chunks.install(conn, adapter=aw.Adapter.fit(UNSEEN), width=24)
    other = connect()
    chunks.add(other, UNSEEN[:1], start=1000)
    assert chunks.call(other, UNSEEN[0], 1) == [1000]
    chunks.install(conn, width=24).tune(refit=True, queries=chunks.TUNING)
    chunks.add(other, UNSEEN[1:2], start=1001)
    assert chunks.call(other, UNSEEN[1], 1) == [1001] and stale_prefixes(conn) == 0


@pytest.mark.parametrize("kind", ["uuid", 'varchar(40) COLLATE "C"', "citext"])
def test_keys_that_are_not_integers(conn, monkeypatch, kind):
    monkeypatch.setattr(prefixes, "_BATCH_ROWS", 7)
    chunks.create(conn, DOCS[:50])
    conn.execute("CREATE EXTENSION IF NOT EXISTS citext SCHEMA extensions")
    conn.execute(f"ALTER TABLE chunks ALTER id TYPE {kind} USING lpad(id::text, 32, '0')::uuid")
    ids = chunks.install(conn).search(DOCS[3], 51).ids
    assert str(ids[0]) == str(uuid.UUID(int=3)) and ids[-1] is None
    assert stale_prefixes(conn) == 0


def test_two_columns_of_one_table(conn):
    chunks.create(conn, FEW)
    conn.execute("ALTER TABLE chunks ADD other vector(48)")
    conn.execute("UPDATE chunks c SET other = (SELECT embedding FROM chunks WHERE id = c.id + 1)")
    first, second = chunks.install(conn), chunks.install(conn, column="other")
    with pytest.raises(ValueError, match=r"pass a column of \['embedding', 'other'\]"):
        TwoPass.open(conn, "chunks")
    first.uninstall()
    assert second.search(DOCS[5]).ids[0] == TwoPass.open(conn, "chunks").search(DOCS[5]).ids[0] == 4


def test_bad_arguments_add_nothing(conn):
    chunks.create(conn, DOCS[:5])
    conn.execute("CREATE VIEW seen AS SELECT * FROM chunks")
    conn.execute("CREATE TABLE parts (LIKE chunks) PARTITION BY HASH (id)")
    conn.execute("CREATE TABLE mine (LIKE chunks INCLUDING ALL)")
    conn.execute("CREATE TABLE mine_embedding_full_hnsw ()")
    before = chunks.catalog(conn)
    for options, message in [
        ({"table": "absent"}, "table='absent' does not exist"),
        ({"table": "seen"}, "pass an ordinary table"),
        ({"table": "parts"}, "pass an ordinary table or one partition"),
        ({"table": "mine"}, 'mine_embedding_full_hnsw", which is taken'),
        ({"column": "tenant"}, r"pass one of \['embedding'\]"),
        ({"key": "tenant"}, r"pass one of \['id'\]"),
        ({"metric": "l1"}, "metric='l1' is unknown"),
        ({"recall": 95}, "recall=95"),
        ({"recall": 1}, "takes an exact scan"),
        ({"passes": 4}, "passes=4"),
        ({"width": 49}, "width from 1 to 48"),
        ({"memory": "lots"}, "memory='lots'"),
        ({"adapter": aw.Adapter.identity(3)}, "adapter has 3 dimensions"),
        ({"queries": np.ones((2, 3))}, "queries has 3 dimensions"),
    ]:
        with pytest.raises(ValueError, match=message):
            chunks.install(conn, **options)
        assert chunks.catalog(conn) == before
    chunks.install(conn, passes=0)
    with pytest.raises(ValueError, match=r"metric='cosine'.*uninstall first"):
        chunks.install(conn, metric="ip")


def test_the_shell_commands(conn, dsn, tmp_path, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(["pgvector", *map(str, arguments), "--dsn", dsn])
        return exit.value.code, "".join(capsys.readouterr())

    chunks.create(conn, FEW)
    before, queries = chunks.catalog(conn), tmp_path / "queries.npy"
    np.save(queries, chunks.TUNING)
    code, said = run("install", "chunks", "--passes", 2, "--queries", queries, "--width", 24)
    assert code == 0 and "two passes (prefix of 24" in said and "chunks_embedding_search" in said
    code, said = run("tune", "chunks", "--passes", "auto")
    assert code == 0 and "exact scan: 300 rows need no index" in said
    assert run("uninstall", "chunks")[0] == 0 and chunks.catalog(conn) == before
    code, said = run("tune", "chunks")
    assert code == 1 and "error: nothing is installed" in said
