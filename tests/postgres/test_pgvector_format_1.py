"""Installations made by release 0.1.0 go on serving, and move to today's form.

format_1.sql.gz is `pg_dump -O -n app` of four tables that it installed on, with recall=0.9:
`scan` (passes=0), `single` (1), `chunks` (2) and `third` (3, metric="ip", an adapter of its own).
"""

import gzip
from pathlib import Path

import chunks
import numpy as np
import pytest
from chunks import exact, one, recall, text
from psycopg import sql

from adawidth_fast.pgvector import TwoPass, indexes

QUERIES = np.random.default_rng(0).standard_normal((100, 8)) * np.linspace(1, 0.3, 8)
TABLES = {"scan": 0, "single": 1, "chunks": 2, "third": 3}


@pytest.fixture(autouse=True)
def restored(conn, dsn, run):
    conn.execute("DROP SCHEMA app")
    script = gzip.decompress(Path(__file__).with_name("format_1.sql.gz").read_bytes())
    run("psql", "-X", "-vON_ERROR_STOP=1", dsn, stdin=script)


def assert_serves(conn, table):
    key = one(conn, f"SELECT count(*) FROM {table}")
    conn.execute(
        f"INSERT INTO {table} VALUES (%s, 3, %s, %s)", [key, '{"t": 3}', text(QUERIES[key % 99])]
    )
    rows = conn.execute(f"SELECT tenant, embedding::real[] FROM {table} ORDER BY id").fetchall()
    docs, third = [row[1] for row in rows], [i for i, row in enumerate(rows) if row[0] == 3]
    index, metric = TwoPass.open(conn, table), "ip" if table == "third" else "cosine"
    assert recall(index.search(QUERIES).ids, exact(QUERIES, docs, metric=metric)[1]) >= 0.8
    for where in {"tenant": 3}, {"meta": {"t": 3}}, sql.SQL("tenant = 3"):
        expected = exact(QUERIES[0], docs, metric=metric, among=third)[1]
        assert list(index.search(QUERIES[0], where=where).ids) == list(expected)


def left_of(conn, table):
    stem = f"{table}_embedding_"
    return {name.split(stem)[1] for (name,) in chunks.catalog(conn) if stem in name}


@pytest.mark.parametrize("how", ["install", "tune"])
@pytest.mark.parametrize("table", TABLES)
def test_it_serves_before_while_and_after_it_is_moved(conn, connect, monkeypatch, table, how):
    passes, other, build = TABLES[table], connect(), indexes.build
    index = TwoPass.open(conn, table)
    adapter = index.adapter
    assert index.plan.passes == passes and (adapter is None) == (passes < 2)
    assert_serves(conn, table)

    def meanwhile(*given):
        assert_serves(other, table)
        with chunks.explained(other) as used:
            TwoPass.open(other, table).search(QUERIES[0])
        assert any(name.endswith("_hnsw") for name in used)
        return build(*given)

    monkeypatch.setattr(indexes, "build", meanwhile)
    if how == "tune":
        index.tune(queries=QUERIES)
        assert table != "third" or index.adapter.fingerprint == adapter.fingerprint
    else:
        metric = "ip" if table == "third" else "cosine"
        chunks.install(conn, table, passes=passes, metric=metric, queries=QUERIES)
    assert TwoPass.open(conn, table).plan.passes == passes
    assert_serves(conn, table)
    added = [set(), {"full_hnsw"}, {"follow", "row", "statement"}][min(passes, 2)]
    assert left_of(conn, table) - {"adapter"} == {"search"} | added
    conn.execute(f"ALTER TABLE {table} ALTER id TYPE bigint; DROP TABLE {table}")


@pytest.mark.filterwarnings("ignore:the index is missing")
@pytest.mark.parametrize("how", ["install", "tune", "uninstall"])
@pytest.mark.parametrize(
    "damage",
    [
        "DROP TABLE chunks_embedding_adawidth, chunks_embedding_prefixes",  # as Alembic did
        "TRUNCATE chunks_embedding_adawidth, chunks_embedding_prefixes",
        "ALTER TABLE chunks RENAME embedding TO v",
        "",
    ],
)
def test_it_is_repaired_or_removed_from_any_state(conn, damage, how):
    conn.execute(damage)
    column = "v" if "RENAME" in damage else "embedding"
    if how == "install":
        chunks.install(conn, column=column, queries=QUERIES)
    else:
        getattr(TwoPass.open(conn, "chunks"), how)()
    conn.execute("INSERT INTO chunks VALUES (200, 0, NULL, %s)", [text(QUERIES[0])])
    if how != "uninstall":
        index = TwoPass.open(conn, "chunks")
        assert index.search(QUERIES[0]).ids[0] == 200
        index.uninstall()
    assert left_of(conn, "chunks") == set()
