"""Row-level security, privileges, and names and values that look like SQL."""

import datetime
import json

import chunks
import numpy as np
import pytest
from chunks import DOCS, FULL_INDEX, PREFIX_INDEX, UNSEEN, exact, one, recall, text
from pgvector import Vector
from psycopg import errors, sql

from adawidth_fast.pgvector import TwoPass

FEW, ROWS = DOCS[:300], np.arange(len(DOCS))


@pytest.mark.parametrize("passes", [1, 2, 3])
def test_row_level_security_acts_in_the_first_pass(conn, new_role, passes):
    chunks.create(conn)
    chunks.install(conn, passes=passes).search(UNSEEN[0])  # caches plans made for the owner
    reader = new_role()
    # Added after the install, and with a function that relies on the caller's search_path.
    conn.execute(
        f"""CREATE TABLE allowed AS SELECT 0 AS below;
        CREATE FUNCTION cutoff() RETURNS int STABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN (SELECT below FROM allowed); END';
        ALTER TABLE chunks ENABLE ROW LEVEL SECURITY;
        CREATE POLICY tenants ON chunks USING (tenant < (SELECT cutoff()));
        GRANT SELECT ON chunks, allowed TO {reader}"""
    )
    for below in 0, 1, 95:
        conn.execute(f"UPDATE allowed SET below = {below}")
        visible = ROWS[below > ROWS % 100]
        with chunks.explained(conn) as used:
            conn.execute(f"SET ROLE {reader}")
            index = TwoPass.open(conn, "chunks")
            found = index.search(UNSEEN[:20]).ids
            assert set(found.flat) <= (set(visible) or {-1})
            assert chunks.call(conn, UNSEEN[0]) == [key for key in found[0] if key >= 0]
            assert (index.search(UNSEEN[0], where={"tenant": 99}).ids == -1).all()
            if passes > 1:
                assert one(conn, "SELECT count(*) FROM chunks_embedding_prefixes") == len(visible)
            conn.execute("RESET ROLE")
        assert bool(used & {PREFIX_INDEX, FULL_INDEX}) == (below == 95)
        if below:
            expected = exact(UNSEEN[:20], among=visible)[1]
            assert recall(found, expected) >= (1 if below == 1 else 0.85)


def test_other_roles_need_only_their_rights_on_the_table(conn, connect, new_role):
    owner, writer, reader, outsider = (new_role() for _ in range(4))
    conn.execute(f"GRANT CREATE ON SCHEMA app TO {owner}, {outsider}")
    owning = connect(owner)
    chunks.create(owning, FEW)
    owning.execute(
        f"""GRANT INSERT ON chunks TO {writer};
        GRANT SELECT (id, embedding) ON chunks TO {reader};
        GRANT SELECT (id, tenant) ON chunks TO {outsider};
        ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {outsider};
        ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO {outsider}"""
    )
    chunks.install(owning)

    writing = connect(writer, options="-c search_path=")
    writing.execute("INSERT INTO app.chunks VALUES (1000, 0, %s)", [text(UNSEEN[0])])
    assert TwoPass.open(connect(reader), "chunks").search(UNSEEN[0]).ids[0] == 1000

    outside = connect(outsider)
    outside.execute("CREATE TABLE own (id int, embedding vector)")
    for statement in [
        f"SELECT * FROM chunks_embedding_search('{text(DOCS[0])}')",
        "SELECT * FROM chunks_embedding_prefixes",
        "SELECT chunks_embedding_basis()",
        "TRUNCATE chunks_embedding_prefixes",
        "UPDATE chunks_embedding_adawidth SET settings = ''",
        "CREATE TRIGGER t AFTER INSERT ON own EXECUTE FUNCTION chunks_embedding_sync()",
    ]:
        with pytest.raises(errors.InsufficientPrivilege):
            outside.execute(statement)
    assert one(outside, "SELECT count(*) FROM chunks_embedding_adawidth") == 0
    with pytest.raises(PermissionError, match="connect as its owner"):
        chunks.install(outside)


def test_forced_row_level_security_needs_a_role_that_sees_every_row(conn, connect, new_role):
    owner = new_role()
    chunks.create(conn, FEW)
    conn.execute(
        f"""GRANT CREATE ON SCHEMA app TO {owner};
        ALTER TABLE chunks OWNER TO {owner}, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE POLICY even ON chunks USING (tenant % 2 = 0) WITH CHECK (true)"""
    )
    owning = connect(owner)
    with pytest.raises(PermissionError, match="BYPASSRLS"):
        chunks.install(owning)
    chunks.install(conn)
    definer = "SELECT proowner::regrole::text FROM pg_proc WHERE proname = 'chunks_embedding_sync'"
    assert one(conn, definer) == owner  # not the superuser who installed it
    owning.execute("INSERT INTO chunks VALUES (1001, 1, %s)", [text(UNSEEN[0])])
    assert chunks.stale_prefixes(conn) == 0
    assert not (TwoPass.open(owning, "chunks").search(UNSEEN[0]).ids % 2).any()
    assert (
        one(owning, "SELECT count(*) FROM chunks_embedding_prefixes WHERE adawidth_key % 2 = 1")
        == 0
    )


def test_a_writers_search_path_does_not_reach_the_trigger(conn, connect):
    chunks.create(conn, FEW)
    chunks.install(conn)
    conn.execute(
        """CREATE FUNCTION unnest(halfvec[]) RETURNS SETOF halfvec LANGUAGE plpgsql
        AS 'BEGIN RAISE ''the wrong unnest''; END'"""
    )
    other = connect()
    other.execute("CREATE TEMP TABLE chunks_embedding_prefixes (a int)")
    chunks.add(other, UNSEEN[:1], start=1000)
    assert chunks.call(other, UNSEEN[0], 1) == [1000] and chunks.stale_prefixes(conn) == 0


def test_a_snapshot_older_than_the_adapter_is_told_to_retry(conn, connect, monkeypatch):
    chunks.create(conn, FEW)
    old = connect()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    with conn.transaction():  # so that the index build does not wait for that snapshot
        chunks.install(conn)
    with pytest.raises(errors.SerializationFailure):
        chunks.add(old, UNSEEN[:1], start=1000)
    old.execute("ROLLBACK")
    chunks.add(old, UNSEEN[:1], start=1000)
    assert chunks.stale_prefixes(conn) == 0


@pytest.mark.parametrize("passes", [1, 3])
@pytest.mark.parametrize(
    "table, column, key, label",
    [
        ('My "table"; --', "it's $$ %s {x} \\", "$1 key", "a.b %I"),
        ("é" * 31, "ü" * 31, "select", "ß" * 31),
        ("query", "k", "filter", "score"),
        ("adawidth_prefixes", "vector", "distance", "key"),
    ],
    ids=["punctuation", "long", "variables", "aliases"],
)
def test_odd_names_and_values_stay_data(conn, table, column, key, label, passes):
    chunks.create(conn, FEW)
    value = "x'); DROP TABLE chunks; -- \\ %s $1 {}"
    names = [sql.Identifier(name) for name in (table, column, key, label)]
    conn.execute(
        sql.SQL(
            """ALTER TABLE chunks RENAME TO {0}; ALTER TABLE {0} RENAME embedding TO {1};
            ALTER TABLE {0} RENAME id TO {2}; ALTER TABLE {0} ADD {3} text, ADD day date;
            UPDATE {0} SET {3} = {4}, day = '2020-01-02' WHERE tenant = 7"""
        ).format(*names, value)
    )
    before = chunks.catalog(conn)
    chunks.install(conn, table, column=column, key=key, passes=passes)
    index = TwoPass.open(conn, table)
    conn.execute(sql.SQL("INSERT INTO {} VALUES (900, 0, {})").format(names[0], text(UNSEEN[0])))
    assert index.search(UNSEEN[0]).ids[0] == 900

    def both_ways(where):
        ids = [key for key in index.search(DOCS[7], 5, where).ids if key >= 0]
        statement = sql.SQL("SELECT id FROM {}({}, 5, {})").format(
            sql.SQL(index.function), text(DOCS[7]), json.dumps(where, default=str)
        )
        assert [key for (key,) in conn.execute(statement)] == ids
        return set(ids)

    assert both_ways({label: value}) == both_ways({label: [value, "' OR true"]}) == {7, 107, 207}
    assert both_ways({"day": datetime.date(2020, 1, 2), key: 107}) == {107}
    assert both_ways({label: "' OR true --"}) == both_ways({label: []}) == set()
    assert both_ways({label: None, "tenant": [7, 8]}) == {8, 108, 208}
    with pytest.raises(errors.UndefinedColumn):
        index.search(DOCS[7], where={'tenant" = 1 OR true --': 1})
    index.uninstall()
    assert chunks.catalog(conn) == before


@pytest.mark.parametrize("change", ["recreate", "swap", "disable"])
def test_prefixes_that_missed_writes_are_never_used(conn, change):
    chunks.create(conn)
    index, fresh = chunks.install(conn), DOCS[::-1]
    index.search(UNSEEN[0])
    if change == "disable":
        conn.execute("ALTER TABLE chunks DISABLE TRIGGER ALL; TRUNCATE chunks")
        chunks.add(conn, fresh)
        conn.execute("ALTER TABLE chunks ENABLE TRIGGER ALL")
    else:
        swap = "ALTER TABLE chunks RENAME TO old"
        conn.execute(swap if change == "swap" else "DROP TABLE chunks CASCADE")
        chunks.create(conn, fresh)
    expected = exact(UNSEEN[:20], fresh)[1]
    for where in (None, {"tenant": range(100)}):
        assert recall(index.search(UNSEEN[:20], where=where).ids, expected) == 1
    if change != "swap":
        chunks.install(conn)
        assert chunks.stale_prefixes(conn) == 0


def test_filters_match_reals_and_nulls_in_lists(conn):
    chunks.create(conn, FEW)
    conn.execute("ALTER TABLE chunks ADD price real")
    conn.execute("UPDATE chunks SET price = CASE WHEN id < 2 THEN 0.1 WHEN id > 2 THEN 7 END")
    index = chunks.install(conn, adapter="identity", m=8)
    for price, ids in [(0.1, {0, 1}), ([0.1, 3], {0, 1}), ([0.1, None], {0, 1, 2}), ([None], {2})]:
        where = {"price": price, "tenant": [0, 1, 2]}
        assert set(index.search(Vector(UNSEEN[0]), where=where).ids) == ids | {-1}
        assert set(chunks.call(conn, UNSEEN[0], filter=where)) == ids


def test_installing_again_applies_new_index_settings(conn):
    chunks.create(conn, FEW)
    for m in (8, 12):
        chunks.install(conn, m=m)
        options = one(conn, "SELECT reloptions FROM pg_class WHERE relname = %s", PREFIX_INDEX)
        assert options == [f"m={m}", "ef_construction=32"]
