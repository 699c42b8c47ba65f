"""Loads the tables of pgvector_search.py, and builds the indexes of its two baselines."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import psycopg
from pgvector.psycopg import register_vector

try:
    from pgvector import HalfVector
except ImportError:  # before 0.4, as langchain-postgres requires
    from pgvector.psycopg import HalfVector

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from postgres_server import running

BUILDING = {"maintenance_work_mem": "1GB", "max_parallel_maintenance_workers": 0, "fsync": "off"}


@contextmanager
def connected(folder, **settings):
    with running(folder, **settings) as dsn, psycopg.connect(dsn, autocommit=True) as conn:
        conn.execute("CREATE EXTENSION IF NOT EXISTS vector")
        register_vector(conn)
        yield conn


def server_seconds(conn):
    """The CPU time that this connection's server process has used."""
    fields = Path(f"/proc/{conn.info.backend_pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def load(conn, docs):
    """Make `chunks` with a full-width index, and `truncated` as the two-pass source has it."""
    dim = docs.shape[1]
    conn.execute(
        f"CREATE TABLE chunks (id int PRIMARY KEY, tenant int, topic int, embedding halfvec({dim}))"
    )
    # Tenants take turns. Topics are 100 clusters, so most lie far from any one query.
    centres = docs[:: len(docs) // 100][:100].astype("f4")
    topics = (docs.astype("f4") @ centres.T).argmax(axis=1).tolist()
    with conn.cursor().copy("COPY chunks FROM STDIN (FORMAT BINARY)") as copy:
        copy.set_types(["int4", "int4", "int4", "halfvec"])
        for row, vector in enumerate(docs):
            copy.write_row((row, row % 100, topics[row], HalfVector(vector)))
    conn.execute("CREATE INDEX ON chunks (tenant); CREATE INDEX ON chunks (topic)")
    conn.execute(
        f"CREATE TABLE truncated AS SELECT id, embedding, "
        f"subvector(embedding, 1, {dim // 3})::halfvec({dim // 3}) AS prefix FROM chunks"
    )
    seconds = {}
    for table, column in ("chunks", "embedding"), ("truncated", "prefix"):
        before = server_seconds(conn)
        conn.execute(
            f"CREATE INDEX {table}_hnsw ON {table} USING hnsw ({column} halfvec_cosine_ops)"
        )
        seconds[table] = round(server_seconds(conn) - before, 1)
    conn.execute("VACUUM ANALYZE")
    return seconds
