"""Logical replication, a streaming standby, a crash and PgBouncer, on servers of their own."""

import os
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import chunks
import psycopg
import pytest
from chunks import DOCS, TUNING, UNSEEN, assert_right, one, text
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from adawidth_fast.pgvector import TwoPass
from postgres_server import running, unprivileged, wait_for

pytestmark = pytest.mark.filterwarnings("ignore:the index is missing")

FEW = DOCS[:300]


@pytest.fixture
def folder(stack):
    return lambda: Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="adawidth-pg-")))


@pytest.fixture
def start(stack, folder, run):
    """Starts a server, and returns a connection to it."""

    def start(home=None, **settings):
        dsn = stack.enter_context(running(home or folder(), fsync="off", **settings))
        conn = stack.enter_context(psycopg.connect(dsn, autocommit=True))
        if not home:
            conn.execute("CREATE EXTENSION vector")
        return conn

    return start


def write_and_wait(conn, follower):
    chunks.add(conn, UNSEEN[:5], start=1000)
    conn.execute("DELETE FROM chunks WHERE tenant = 9")
    conn.execute("UPDATE chunks SET embedding = %s WHERE id = 8", [text(UNSEEN[5])])
    content, deadline = "SELECT array_agg(chunks::text ORDER BY id) FROM chunks", time.time() + 120
    while one(follower, content) != one(conn, content):
        assert time.time() < deadline, "replication has stalled"
        time.sleep(0.05)


@pytest.mark.parametrize("order", ["installed first", "subscribed first", "copied", "logged"])
def test_logical_replication_of_all_tables(start, run, order):
    publisher, subscriber = start(wal_level="logical"), start()
    chunks.create(publisher, FEW)
    if order != "subscribed first":
        chunks.install(publisher, logged=order == "logged")
    if order in ("copied", "logged"):
        schema = run("pg_dump", "--schema-only", publisher.info.dsn)
        run("psql", "-X", "-vON_ERROR_STOP=1", subscriber.info.dsn, stdin=schema)
    else:
        chunks.create(subscriber, [], "vector(48)")
    publisher.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    subscriber.execute(
        f"CREATE SUBSCRIPTION everything CONNECTION '{publisher.info.dsn}' PUBLICATION everything"
    )
    if order == "subscribed first":
        chunks.install(publisher, logged=True)
    write_and_wait(publisher, subscriber)
    assert_right(publisher, indexed=order != "logged")
    if order in ("copied", "logged"):
        assert_right(subscriber, indexed=False)

    TwoPass.open(publisher, "chunks").tune(queries=TUNING)
    chunks.install(subscriber)
    publisher.execute("TRUNCATE chunks")
    chunks.add(publisher, FEW[::-1])
    write_and_wait(publisher, subscriber)
    for conn in publisher, subscriber:
        assert chunks.stale_prefixes(conn) == 0
        assert_right(conn, indexed=True)


@pytest.mark.parametrize(
    "wal_level, options, indexed",
    [
        ("replica", {}, True),
        ("logical", {"passes": 1}, True),
        ("logical", {"logged": True}, True),
        ("logical", {}, False),
    ],
)
def test_a_streaming_standby_searches_and_takes_over(
    start, folder, run, wal_level, options, indexed
):
    primary, home = start(wal_level=wal_level), folder()
    chunks.create(primary, FEW)
    chunks.install(primary, **options)
    run("pg_basebackup", "-R", "-N", "-cfast", "-D", home / "data", "-d", primary.info.dsn)
    standby = start(home, wal_level=wal_level)
    write_and_wait(primary, standby)
    assert_right(standby, indexed=indexed)
    index = TwoPass.open(standby, "chunks")
    assert index.search(UNSEEN[0]).ids[0] == index.search(UNSEEN[0], where={}).ids[0] == 1000

    standby.execute("SELECT pg_promote()")  # which empties unlogged tables, as a crash does
    chunks.add(standby, UNSEEN[10:110], start=2000)
    assert_right(standby, indexed=indexed)
    index.tune(queries=TUNING)
    assert_right(standby, indexed=True)


@pytest.fixture
def pooled(start, folder, stack):
    """A server's connection, and its address through PgBouncer in transaction mode."""
    program = shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if not program:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs pgbouncer")
    conn, home = start(statement_timeout="1min"), folder()
    (home / "pgbouncer.ini").write_text(
        f"""[databases]
postgres = host={conninfo_to_dict(conn.info.dsn)["host"]} user=postgres
[pgbouncer]
unix_socket_dir = {home}
listen_port = 5432
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
"""
    )
    with open(home / "log", "w") as log:
        pooler = subprocess.Popen([program, "pgbouncer.ini"], stderr=log, **unprivileged(home))
    stack.callback(pooler.wait)
    stack.callback(pooler.kill)
    address = make_conninfo(conn.info.dsn, host=str(home))
    wait_for(pooler, address, home / "log")
    return conn, address


def test_pgbouncer_in_transaction_mode(pooled, stack):
    conn, address = pooled
    chunks.create(conn)
    clients = [
        stack.enter_context(psycopg.connect(address, autocommit=True, prepare_threshold=None))
        for _ in range(3)
    ]

    def state_of_each_server_process():
        for client in clients:
            client.execute("BEGIN; SELECT '[1]'::vector; DO 'BEGIN END'")  # loads two libraries
        settings = "SELECT array_agg(name || setting ORDER BY name) FROM pg_settings"
        states = {setting for client in clients for setting in one(client, settings)}
        for client in clients:
            client.execute("COMMIT")
        return states, one(conn, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'")

    def search(client):
        index = TwoPass.open(client, "chunks")
        wheres = None, {"tenant": range(90)}, {"tenant": 3}
        return {index.search(DOCS[3], where=where).ids[0] for where in wheres * 10}

    before = state_of_each_server_process()
    for passes in 1, 2:
        index = chunks.install(clients[0], passes=passes, memory="80MB")
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(search, clients)) == [{3}] * 3
        assert_right(clients[1], indexed=True)
    index.uninstall()
    assert state_of_each_server_process() == before
