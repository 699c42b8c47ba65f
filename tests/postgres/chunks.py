"""The table that the pgvector tests search, and ways to look at what the server did."""

import json
from contextlib import contextmanager

import numpy as np
from pgvector import Vector

from adawidth_fast.pgvector import TwoPass
from vectors import embeddings, unit

DOCS, QUERIES = embeddings(docs=2000, queries=700, dim=48)
TUNING, UNSEEN = QUERIES[:100], QUERIES[400:]
PREFIX_INDEX, FULL_INDEX = "chunks_embedding_prefix_hnsw", "chunks_embedding_full_hnsw"


def text(vector):
    return None if vector is None else Vector(np.asarray(vector)).to_text()


def create(conn, docs=DOCS, kind=None):
    """Row i has id i and tenant i % 100."""
    kind = kind or f"vector({len(docs[0])})"
    conn.execute(f"CREATE TABLE chunks (id int PRIMARY KEY, tenant int, embedding {kind})")
    add(conn, docs)
    conn.execute("ANALYZE chunks")


def add(conn, docs, start=0):
    with conn.cursor().copy("COPY chunks (id, tenant, embedding) FROM STDIN") as copy:
        for row, vector in enumerate(docs, start):
            copy.write_row((row, row % 100, text(vector)))


def install(conn, table="chunks", **options):
    quick = {"passes": 2, "queries": TUNING, "recall": 0.9, "ef_construction": 32}
    return TwoPass.install(conn, table, **quick | options)


def exact(queries, docs=DOCS, k=10, metric="cosine", among=None):
    """float64 (scores, ids)."""
    queries, docs = np.asarray(queries, np.float64), np.asarray(docs, np.float64)
    scores = unit(queries) @ unit(docs).T if metric == "cosine" else queries @ docs.T
    rows = np.arange(len(docs)) if among is None else np.asarray(among)
    ids = rows[np.argsort(-scores[..., rows], axis=-1, kind="stable")[..., :k]]
    return np.take_along_axis(scores, ids, -1), ids


def recall(found, expected):
    return np.mean([len(set(a) & set(b)) / len(b) for a, b in zip(found, expected, strict=True)])


def one(conn, statement, *parameters):
    return conn.execute(statement, parameters or None).fetchone()[0]


def call(conn, query, k=10, filter=None):
    """Search as any other client would, and return the ids."""
    statement = "SELECT id FROM chunks_embedding_search(%s, %s, %s)"
    parameters = text(query), k, filter and json.dumps(filter)
    return [key for (key,) in conn.execute(statement, parameters)]


def catalog(conn):
    """Everything in the test's schema."""
    return conn.execute(
        """WITH app AS (SELECT * FROM pg_class WHERE relnamespace = 'app'::regnamespace)
        SELECT relname FROM app
        UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = 'app'::regnamespace
        UNION ALL SELECT typname FROM pg_type WHERE typnamespace = 'app'::regnamespace
        UNION ALL SELECT tgname FROM pg_trigger JOIN app ON app.oid = tgrelid
        UNION ALL SELECT attname FROM pg_attribute JOIN app ON app.oid = attrelid ORDER BY 1"""
    ).fetchall()


def stale_prefixes(conn):
    """Rows whose prefix is missing or out of date, and prefixes without a row."""
    return one(
        conn,
        """SELECT count(*) FROM chunks FULL JOIN chunks_embedding_prefixes ON id = adawidth_key
        WHERE chunks_embedding_prefix(embedding::vector) IS DISTINCT FROM adawidth_prefix""",
    )


@contextmanager
def explained(conn):
    """Collects the indexes that ran, from EXPLAIN ANALYZE of each statement, nested ones too."""
    used = set()

    def walk(node):
        if "Index Name" in node and node["Actual Loops"]:
            used.add(node["Index Name"])
        for child in node.get("Plans", []):
            walk(child)

    def note(notice):
        walk(json.loads(notice.message_primary.partition("plan:")[2])["Plan"])

    conn.execute(
        """LOAD 'auto_explain'; SET auto_explain.log_format = json;
        SET auto_explain.log_level = notice; SET auto_explain.log_analyze = on;
        SET auto_explain.log_nested_statements = on; SET auto_explain.log_min_duration = 0"""
    )
    conn.add_notice_handler(note)
    yield used
    conn.remove_notice_handler(note)
    conn.execute("SET auto_explain.log_min_duration = -1")
