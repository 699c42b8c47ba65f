"""Alembic, langchain-postgres and LlamaIndex, as their users run them."""

import subprocess
import sys
import uuid
from functools import partial

import chunks
import psycopg
import pytest
from chunks import DOCS, UNSEEN, assert_right, exact, recall
from pgvector.psycopg import register_vector

sa = pytest.importorskip("sqlalchemy")

FEW = DOCS[:300]


@pytest.fixture
def engine(dsn, conn):
    # LlamaIndex puts a parameter in SET, which only the client can fill in.
    connect = partial(psycopg.connect, dsn, cursor_factory=psycopg.ClientCursor)
    engine = sa.create_engine("postgresql+psycopg://", creator=connect)
    yield engine
    engine.dispose()


def test_pgvectors_python_package_is_not_needed_but_its_vectors_are_taken(conn):
    # langchain-postgres pins that package below 0.4, so a minimum of ours would conflict.
    blocked = "import sys; sys.modules['pgvector'] = None; import adawidth_fast.pgvector"
    subprocess.run([sys.executable, "-c", blocked], check=True)
    chunks.create(conn, FEW, "halfvec(48)")
    register_vector(conn)
    stored = chunks.one(conn, "SELECT embedding FROM chunks WHERE id = 7")
    assert chunks.install(conn, passes=0).search(stored).ids[0] == 7


def autogenerate(engine, **options):
    """Applies the migration that Alembic would write for `chunks`, and returns its steps."""
    pytest.importorskip("alembic")
    from alembic.autogenerate import produce_migrations
    from alembic.migration import MigrationContext
    from alembic.operations import Operations
    from pgvector.sqlalchemy import Vector

    columns = sa.Column("id", sa.Integer, primary_key=True), sa.Column("tenant", sa.Integer)
    model = sa.Table("chunks", sa.MetaData(), *columns, sa.Column("embedding", Vector(48)))
    with engine.begin() as connection:
        context = MigrationContext.configure(connection, opts=options)
        upgrade = produce_migrations(context, model.metadata).upgrade_ops
        for group in upgrade.ops:
            for step in getattr(group, "ops", [group]):
                Operations(context).invoke(step)
    return [step[0] for step in upgrade.as_diffs()]


def include_name(name, kind, parents):  # as in docs/pgvector.md
    return not (name and (name.startswith("adawidth_") or name.endswith("_full_hnsw")))


@pytest.mark.parametrize("passes", [0, 2, 3])
def test_alembic_finds_nothing_to_change(conn, engine, passes):
    chunks.create(conn, FEW)
    chunks.install(conn, passes=passes)
    assert autogenerate(engine) == []
    assert autogenerate(engine, include_schemas=True, include_name=include_name) == []


def test_alembic_may_drop_the_index_of_a_single_pass(conn, engine):
    chunks.create(conn, FEW)
    chunks.install(conn, passes=1)
    assert autogenerate(engine, include_name=include_name) == []
    assert autogenerate(engine) == ["remove_index"]
    chunks.add(conn, UNSEEN[:1], start=1000)
    assert_right(conn, indexed=False)


@pytest.mark.parametrize("passes", [1, 2])
def test_a_table_of_langchain_postgres(conn, engine, passes):
    store = pytest.importorskip("langchain_postgres").PGVector(None, connection=engine)
    metadata = [{"tenant": row % 10} for row in range(len(FEW))]
    ids = [str(row) for row in range(len(FEW))]
    store.add_embeddings(ids, FEW.tolist(), metadata, ids)
    index = chunks.install(conn, "langchain_pg_embedding", passes=passes)
    assert recall(index.search(UNSEEN[:20]).ids.astype(int), exact(UNSEEN[:20], FEW)[1]) >= 0.8

    store.add_embeddings(["new"], UNSEEN[:1].tolist(), [{"tenant": 3}], ["7"])  # an upsert
    store.delete(["13"])
    collection = chunks.one(conn, "SELECT uuid FROM langchain_pg_collection")
    found = index.search(UNSEEN[0], 50, {"cmetadata": {"tenant": 3}, "collection_id": collection})
    theirs = store.similarity_search_by_vector(UNSEEN[0].tolist(), 50, {"tenant": 3})
    assert list(found.ids[:30]) == [document.id for document in theirs] and found.ids[30] is None
    assert index.search(UNSEEN[0]).ids[0] == "7"
    assert index.search(UNSEEN[0], 1, {"collection_id": uuid.uuid4()}).ids[0] is None
    store.delete_collection()
    store.drop_tables()


@pytest.mark.parametrize("passes", [1, 2])
def test_a_table_of_llamaindex(conn, engine, passes):
    postgres = pytest.importorskip("llama_index.vector_stores.postgres")
    from llama_index.core.schema import TextNode
    from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, VectorStoreQuery
    from sqlalchemy.ext.asyncio import create_async_engine

    def nodes(vectors, start):
        return [
            TextNode(id_=str(row), text="text", embedding=vector, metadata={"tenant": row % 10})
            for row, vector in enumerate(vectors.tolist(), start)
        ]

    store = postgres.PGVectorStore(
        engine=engine,
        async_engine=create_async_engine("postgresql+psycopg://"),  # required, but never connects
        table_name="nodes",
        schema_name="app",
        embed_dim=48,
        hnsw_kwargs={"hnsw_m": 16, "hnsw_ef_construction": 64, "hnsw_ef_search": 400},
    )
    store.add(nodes(FEW, 1))  # its ids count from 1
    index = chunks.install(conn, "data_nodes", passes=passes)
    assert ("data_nodes_embedding_full_hnsw",) not in chunks.catalog(conn)
    store.add(nodes(UNSEEN[:1], 301))
    store.delete_nodes(["11"])
    assert index.search(UNSEEN[0]).ids[0] == 301
    filters = MetadataFilters(filters=[MetadataFilter(key="tenant", value=1)])
    theirs = store.query(VectorStoreQuery(UNSEEN[0].tolist(), 10, filters=filters))
    found = index.search(UNSEEN[0], where={"metadata_": {"tenant": 1}})
    assert list(map(str, found.ids)) == theirs.ids
