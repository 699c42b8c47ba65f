"""The table that the pgvector tests search, and ways to look at what the server did."""

import json
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from adawidth_fast.pgvector import TwoPass
from adawidth_fast.pgvector.tuning import Tuner
from vectors import embeddings, unit

DOCS, QUERIES = embeddings(docs=2000, queries=700, dim=48)
TUNING, UNSEEN = QUERIES[:100], QUERIES[400:]
PREFIX_INDEX, FULL_INDEX = "chunks_embedding_prefix_hnsw", "chunks_embedding_full_hnsw"


def text(vector):
    return None if vector is None else str(np.asarray(vector, np.float32).tolist())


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
    if metric == "l2":
        scores = -((queries[..., None, :] - docs) ** 2).sum(axis=-1)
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
    """Everything in the test's schema, and the names of the schemas that install makes."""
    return conn.execute(
        """WITH app AS (SELECT * FROM pg_class WHERE relnamespace = 'app'::regnamespace)
        SELECT relname FROM app
        UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = 'app'::regnamespace
        UNION ALL SELECT typname FROM pg_type WHERE typnamespace = 'app'::regnamespace
        UNION ALL SELECT tgname FROM pg_trigger JOIN app ON app.oid = tgrelid
        UNION ALL SELECT nspname FROM pg_namespace WHERE nspname ~ '^adawidth'
        UNION ALL SELECT attname FROM pg_attribute JOIN app ON app.oid = attrelid ORDER BY 1"""
    ).fetchall()


def schema(conn):
    return one(conn, "SELECT nspname FROM pg_namespace WHERE nspname ~ '^adawidth'")


def stale_prefixes(conn):
    """Rows whose prefix is missing or out of date, and prefixes without a row."""
    return one(
        conn,
        f"""WITH stored AS (SELECT * FROM {schema(conn)}.prefixes WHERE kind = 'prefix')
        SELECT count(*) + (SELECT count(*) - count(DISTINCT content) FROM stored)
        FROM chunks FULL JOIN stored ON id::text = content
        WHERE {schema(conn)}.prefix(embedding::vector) IS DISTINCT FROM prefix""",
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
        if plan := notice.message_primary.partition("plan:")[2]:
            walk(json.loads(plan)["Plan"])

    conn.execute(
        """LOAD 'auto_explain'; SET auto_explain.log_format = json;
        SET auto_explain.log_level = notice; SET auto_explain.log_analyze = on;
        SET auto_explain.log_nested_statements = on; SET auto_explain.log_min_duration = 0"""
    )
    conn.add_notice_handler(note)
    yield used
    conn.remove_notice_handler(note)
    conn.execute("SET auto_explain.log_min_duration = -1")


def scans(conn, query=UNSEEN[0], **options):
    """Whether the SQL function warns that it has given up its index."""
    warnings = []

    def note(notice):
        warnings.append(notice.message_primary)

    conn.add_notice_handler(note)
    call(conn, query, **options)
    conn.remove_notice_handler(note)
    return any("adawidth pgvector tune" in warning for warning in warnings)


def assert_right(conn, *, indexed, table="chunks"):
    """The SQL function agrees with NumPy on what the table holds now, with its index or without."""
    ids, vectors = zip(
        *conn.execute(f"SELECT id, embedding::real[] FROM {table} WHERE embedding IS NOT NULL"),
        strict=True,
    )
    expected = np.array(ids)[exact(UNSEEN[:30], vectors)[1]]
    found = [call(conn, query) for query in UNSEEN[:30]]
    assert scans(conn) != indexed
    assert recall(found, expected) >= (0.8 if indexed else 1)


def always_use_the_index(monkeypatch):
    """For filters that keep over half of DOCS. On so few rows, timing may favour a scan for all."""
    crossovers = {"exact_rows": 1000, "unindexed_exact_rows": 1000}
    monkeypatch.setattr(Tuner, "with_crossovers", lambda _, plan, *__: replace(plan, **crossovers))
