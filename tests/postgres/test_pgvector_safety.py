"""Row-level security, privileges, and names and values that look like SQL."""

import datetime
import json
from contextlib import suppress

import chunks
import numpy as np
import pytest
from chunks import DOCS, FULL_INDEX, PREFIX_INDEX, UNSEEN, exact, one, recall, text
from psycopg import errors, sql
from psycopg.types.json import Jsonb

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
                assert readable_secrets(conn) == set(visible)
            conn.execute("RESET ROLE")
        assert bool(used & {PREFIX_INDEX, FULL_INDEX}) == (below == 95)
        if below:
            expected = exact(UNSEEN[:20], among=visible)[1]
            assert recall(found, expected) >= (1 if below == 1 else 0.85)


def readable_secrets(conn):
    """The keys and prefixes of rows that this role can read in any table that install added."""
    found = set()
    for table in "prefixes", "storage":
        with suppress(errors.InsufficientPrivilege):
            rows = (
                f"SELECT content, prefix FROM {chunks.schema(conn)}.{table} WHERE kind = 'prefix'"
            )
            found |= {int(key) for key, _ in conn.execute(rows)}
    return found


def test_other_roles_need_only_their_rights_on_the_table(conn, connect, new_role, owner):
    writer, reader, outsider = (new_role() for _ in range(3))
    conn.execute(f"GRANT CREATE ON SCHEMA app TO {outsider}")
    owning = connect(owner)
    chunks.create(owning, FEW)
    owning.execute(
        f"""GRANT INSERT ON chunks TO {writer};
        GRANT SELECT (id, tenant) ON chunks TO {outsider};
        ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {outsider};
        ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO {outsider};
        ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO {outsider}"""
    )
    chunks.install(owning)
    owning.execute(f"GRANT SELECT (id, embedding) ON chunks TO {reader}")

    writing = connect(writer, options="-c search_path= -c row_security=off")
    writing.execute("INSERT INTO app.chunks VALUES (1000, 0, %s)", [text(UNSEEN[0])])
    assert TwoPass.open(connect(reader), "chunks").search(UNSEEN[0]).ids[0] == 1000

    outside, ours = connect(outsider), chunks.schema(conn)
    outside.execute("CREATE TABLE own (id int, embedding vector)")
    for statement in [
        f"SELECT * FROM chunks_embedding_search('{text(DOCS[0])}')",
        f"SELECT basis FROM {ours}.storage",
        f"TRUNCATE {ours}.storage",
        f"DELETE FROM {ours}.prefixes",
        f"CREATE TABLE {ours}.more ()",
        "CREATE TRIGGER t AFTER INSERT ON own EXECUTE FUNCTION chunks_embedding_follow()",
    ]:
        with pytest.raises(errors.InsufficientPrivilege):
            outside.execute(statement)
    with pytest.raises(errors.NoDataFound):
        outside.execute(f"SELECT {ours}.basis()")
    assert one(outside, f"SELECT count(*) FROM {ours}.prefixes") == 0
    with pytest.raises(PermissionError, match="connect as its owner"):
        chunks.install(outside)

    outside.execute(f"SET adawidth.row = '{{gap,1}}'; INSERT INTO {ours}.storage VALUES ('gap')")
    chunks.assert_right(connect(reader), indexed=True)


def test_forced_row_level_security_needs_a_role_that_sees_every_row(conn, connect, owner):
    chunks.create(conn, FEW)
    conn.execute(
        f"""ALTER TABLE chunks OWNER TO {owner},
            ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE POLICY even ON chunks USING (tenant % 2 = 0) WITH CHECK (true)"""
    )
    owning = connect(owner)
    with pytest.raises(PermissionError, match="BYPASSRLS"):
        chunks.install(owning)
    chunks.install(conn)
    definer = "SELECT proowner::regrole::text FROM pg_proc WHERE proname ~ '_embedding_follow'"
    assert one(conn, definer) == owner  # not the superuser who installed it
    owning.execute("INSERT INTO chunks VALUES (1001, 1, %s)", [text(UNSEEN[0])])
    owning.execute("DELETE FROM chunks WHERE id = 4")
    assert chunks.stale_prefixes(conn) == 0
    assert not (TwoPass.open(owning, "chunks").search(UNSEEN[0]).ids % 2).any()
    assert readable_secrets(owning) == set(range(0, 300, 2)) - {4}


def test_prefixes_follow_their_rows_at_once_as_policies_and_owners_change(
    conn, connect, new_role, owner
):
    owning, heir = connect(owner), new_role()
    chunks.create(owning, FEW)
    chunks.install(owning)
    assert len(readable_secrets(owning)) == 300
    owning.execute(
        """ALTER TABLE chunks ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE POLICY few ON chunks USING (id < 5)"""
    )
    assert readable_secrets(owning) == set(range(5))

    conn.execute(f"ALTER TABLE chunks OWNER TO {heir}, NO FORCE ROW LEVEL SECURITY")
    inheriting = connect(heir)
    chunks.add(inheriting, UNSEEN[:1], start=1000)
    assert readable_secrets(owning) == set() and len(readable_secrets(inheriting)) == 301
    chunks.assert_right(inheriting, indexed=True)

    index = TwoPass.open(inheriting, "chunks")
    with pytest.warns(UserWarning, match="pgvector tune"):  # it calls no function of another role
        assert index.search(UNSEEN[0]).ids[0] == 1000
    with pytest.raises(PermissionError, match=f"belongs to '{owner}'; connect as a superuser"):
        index.tune()
    TwoPass.open(conn, "chunks").tune(queries=chunks.TUNING)
    conn.execute(f"ALTER SCHEMA app OWNER TO {heir}; DROP OWNED BY {owner}")
    assert index.tune(queries=chunks.TUNING).passes == 2
    index.uninstall()


@pytest.mark.parametrize("before", [True, False], ids=["secured first", "secured later"])
def test_pg_read_all_data_reads_no_prefix_of_a_hidden_row(conn, connect, new_role, before):
    auditor, secure = new_role(), "ALTER TABLE chunks ENABLE ROW LEVEL SECURITY"
    chunks.create(conn, FEW)
    conn.execute(f"GRANT pg_read_all_data TO {auditor}; {secure if before else ''}")
    index = chunks.install(conn)
    if not before:
        conn.execute(secure)
        index.tune(queries=chunks.TUNING)
    assert readable_secrets(connect(auditor)) == set()


def test_a_grant_of_all_functions_shows_no_hidden_prefix(conn, connect, new_role):
    reader = new_role()
    chunks.create(conn, FEW)
    chunks.install(conn)
    conn.execute(
        f"""GRANT SELECT ON chunks TO {reader};
        GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA app TO {reader};
        ALTER TABLE chunks ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON chunks USING (id < 3)"""
    )
    reading = connect(reader)
    reading.execute(
        f"""CREATE TEMP TABLE log (seen int);
        CREATE FUNCTION pg_temp.look() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
        NEW.seen := (SELECT count(prefix) FROM {chunks.schema(conn)}.prefixes); RETURN NEW; END$$;
        CREATE TRIGGER look BEFORE INSERT ON log FOR EACH ROW EXECUTE FUNCTION pg_temp.look()"""
    )
    assert chunks.one(reading, "INSERT INTO log VALUES (0) RETURNING seen") == 3


def test_two_passes_need_the_right_to_create_a_schema(conn, connect, owner, caplog):
    conn.execute(f"REVOKE CREATE ON DATABASE {conn.info.dbname} FROM {owner}")
    owning = connect(owner)
    chunks.create(owning, DOCS[:1100])
    with pytest.raises(PermissionError, match="grant this role CREATE on the database"):
        chunks.install(owning)
    assert chunks.install(owning, passes="auto").plan.passes < 2 and "CREATE" in caplog.text


def test_a_writers_search_path_does_not_reach_the_trigger(conn, connect):
    chunks.create(conn, FEW)
    chunks.install(conn)
    conn.execute(
        """CREATE FUNCTION unnest(halfvec[]) RETURNS SETOF halfvec LANGUAGE plpgsql
        AS 'BEGIN RAISE ''the wrong unnest''; END'"""
    )
    other = connect()
    other.execute("CREATE TEMP TABLE pg_index (a int)")
    chunks.add(other, UNSEEN[:1], start=1000)
    assert chunks.call(other, UNSEEN[0], 1) == [1000] and chunks.stale_prefixes(conn) == 0


def test_a_snapshot_older_than_the_adapter_still_writes(conn, connect):
    chunks.create(conn, FEW)
    old = connect()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    with pytest.raises(ValueError, match="use READ COMMITTED"):
        chunks.install(old)
    with conn.transaction():  # so that the index builds do not wait for that snapshot
        index = chunks.install(conn)
    chunks.add(old, UNSEEN[:1], start=1000)
    old.execute("COMMIT")
    chunks.assert_right(conn, indexed=False)
    index.tune(queries=chunks.TUNING)
    chunks.assert_right(conn, indexed=True)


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


@pytest.mark.parametrize("kind", ["jsonb", "json", "document"])
@pytest.mark.parametrize("passes", [0, 2])
def test_json_columns_are_matched_by_containment(conn, kind, passes):
    chunks.create(conn)
    conn.execute(
        f"""CREATE DOMAIN document AS jsonb; ALTER TABLE chunks ADD meta {kind};
        UPDATE chunks SET meta = jsonb_build_object('tenant', tenant, 'kept', tenant < 90,
            'tags', ARRAY['all', 'it''s ' || id % 2], 'page', jsonb_build_object('n', id))
        WHERE id > 0"""
    )
    index, tenants = chunks.install(conn, passes=passes), np.where(ROWS, ROWS % 100, -1)
    for value, kept in [
        ({"tenant": 3}, tenants == 3),
        ({"tenant": "3"}, ROWS < 0),
        ([{"tenant": 3}, {"tenant": 4}], np.isin(tenants, [3, 4])),
        ({"tenant": 3, "tags": ["it's 1"]}, tenants == 3),
        ({"page": {"n": 7}}, ROWS == 7),
        ([{"page": {"n": 7}}, None], np.isin(ROWS, [0, 7])),
        (None, ROWS == 0),
        ({"kept": True}, (tenants >= 0) & (tenants < 90)),
    ]:
        found = [key for key in index.search(UNSEEN[0], where={"meta": value}).ids if key >= 0]
        assert found == chunks.call(conn, UNSEEN[0], filter={"meta": value})
        expected = list(exact(UNSEEN[0], among=ROWS[kept])[1])
        assert len(found) == len(expected) and kept[found].all()
        assert found == expected or kept.mean() > 0.5
    for value in {"tenant": np.int64(3)}, Jsonb({"tenant": 3}):
        assert set(index.search(UNSEEN[0], where={"meta": value}).ids % 100) == {3}


@pytest.mark.parametrize("passes", [0, 2])
def test_a_filter_that_cannot_be_applied_is_an_error(conn, passes):
    chunks.create(conn, FEW)
    conn.execute("ALTER TABLE chunks ADD meta jsonb, ADD label text, ADD tags text[]")
    index = chunks.install(conn, passes=passes)
    for where, message in [
        ({"label": {"a": 1}}, "objects are for json columns"),
        ({"label": [["a"]]}, "objects are for json columns"),
        ({"tenant": {"$gt": 3}}, r"no \$operators"),
        ({"meta": {"tenant": {"$in": [1]}}}, r"no \$operators"),
        ({"tenant": "three"}, "invalid input syntax for type integer"),
        ({"tags": ["a"]}, "could not find array type"),
        ({"absent": 1}, "column chunks.absent does not exist"),
    ]:
        with pytest.raises((ValueError, errors.Error), match=message):
            index.search(DOCS[0], where=where)
        with pytest.raises(errors.Error, match=message):
            chunks.call(conn, DOCS[0], filter=where)
    for other in [1], "tenant", 3:
        with pytest.raises(errors.InvalidParameterValue):
            chunks.call(conn, DOCS[0], filter=other)


def test_filters_match_reals_and_nulls_in_lists(conn):
    chunks.create(conn, FEW)
    conn.execute("ALTER TABLE chunks ADD price real")
    conn.execute("UPDATE chunks SET price = CASE WHEN id < 2 THEN 0.1 WHEN id > 2 THEN 7 END")
    index = chunks.install(conn, adapter="identity", m=8)
    for price, ids in [(0.1, {0, 1}), ([0.1, 3], {0, 1}), ([0.1, None], {0, 1, 2}), ([None], {2})]:
        where = {"price": price, "tenant": [0, 1.0, 2]}
        assert set(index.search(UNSEEN[0], where=where).ids) == ids | {-1}
        assert set(chunks.call(conn, UNSEEN[0], filter=where)) == ids


def test_installing_again_applies_new_index_settings(conn):
    chunks.create(conn, FEW)
    for m in (8, 12):
        chunks.install(conn, m=m)
        options = one(conn, "SELECT reloptions FROM pg_class WHERE relname = %s", PREFIX_INDEX)
        assert options == [f"m={m}", "ef_construction=32"]
