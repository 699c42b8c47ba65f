import pickle
import uuid

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from store_checks import ID_KINDS, contents, random_rows, small_store

import adawidth_fast as aw

NAMES = ["a", "", "naïve", "文書", "🙂" * 9, "a" * 300]
ROWS = random_rows(len(NAMES), dim=4)


def named():
    return aw.Store.build(ROWS, ids=NAMES)


@pytest.mark.parametrize(
    "form",
    [
        list,
        lambda lists: tuple(map(tuple, lists)),
        np.array,
        lambda lists: np.array(lists).astype(">U300"),
        lambda lists: np.array(lists, object),
        lambda lists: np.asfortranarray(np.array(lists)),
        lambda lists: np.array([row[::-1] for row in lists], object)[:, ::-1],
        lambda lists: [np.array(row) for row in lists],
        lambda lists: [list(np.array(row)) for row in lists],
        lambda lists: (iter(row) for row in lists),
    ],
)
def test_string_ids_in_any_container(form):
    assert named().rows(form([NAMES[:3], NAMES[3:]])).tolist() == [[0, 1, 2], [3, 4, 5]]


def test_long_lists_of_fixed_width_strings():
    ids = np.array(ID_KINDS["strings"](range(1000)) + [f"{n:0{n % 40}}" for n in range(1000)])
    store = aw.Store.build(np.ones((2000, 1)), ids=ids)
    order = np.random.default_rng(0).permutation(2000)
    np.testing.assert_array_equal(store.rows(ids[order]), order)


def test_padding_and_ragged_lists_of_strings():
    store = named()
    candidates = [["a", None, -1, np.int64(-1), "a"], [], ["文書"]]
    scores, ids = aw.rerank(ROWS[:3], store, candidates, k=2)
    assert ids.tolist() == [["a", None], [None, None], ["文書", None]]
    assert np.isneginf(scores[:, 1]).all()
    assert aw.rerank(ROWS[0], store, np.full(3, -1), k=1).ids.tolist() == [None]
    assert aw.rerank(ROWS[0], store, [], k=1).ids.tolist() == [None]
    assert aw.rerank(ROWS[:0], store, [], k=3).ids.shape == (0, 3)


@pytest.mark.parametrize(
    ("candidates", "error", "message"),
    [
        ([["a"], ["a", "b"]], IndexError, r"candidates\[1, 1\] is 'b', which is not in the store"),
        (np.array([["a"], ["\ud800"]]), IndexError, r"candidates\[1, 0\]"),
        ([["a"], ["\ud800", "a" * 70000]], IndexError, r"candidates\[1, 0\]"),
        ([["a"], [0]], TypeError, r"candidates\[1, 0\] is 0 but this store has string ids"),
        ([["a"], [b"a"]], TypeError, "is b'a'"),
        ([["a"], [["a"]]], TypeError, r"candidates\[1, 0\]"),
        ([["a"], "a"], ValueError, "mixes ids and lists"),
        ("a", ValueError, "pass a list of ids"),
        (np.array("a"), ValueError, "pass one shortlist for each query"),
        (None, ValueError, "pass a list of ids"),
    ],
)
def test_bad_string_candidates(candidates, error, message):
    with pytest.raises(error, match=message):
        aw.rerank(ROWS[:2], named(), candidates)


@pytest.mark.parametrize(
    ("ids", "error", "message"),
    [
        (["a", "b", "a"], ValueError, r"ids\[0\] and ids\[2\] are both 'a'"),
        ([5, 9, 9], ValueError, r"ids\[1\] and ids\[2\] are both 9"),
        ([5, -1, 9], ValueError, r"ids\[1\] is -1"),
        ([5, 2**63, 9], ValueError, "beyond 2..63 - 1"),
        ([5, "b", 9], TypeError, r"ids\[1\] is 'b'"),
        (["a", 5, "c"], TypeError, r"ids\[1\] is 5"),
        (["a", None, "c"], TypeError, r"ids\[1\] is None"),
        ([1.0, 2.0, 3.0], TypeError, r"ids\[0\] is 1.0"),
        (["a", "\ud800", "c"], ValueError, "not valid Unicode"),
        (["a", "b" * 65536, "c"], ValueError, "at most 65535"),
        ([[1], [2], [3]], ValueError, "flat list"),
        ({1, 2, 3}, TypeError, "no order"),
    ],
)
def test_bad_new_ids(ids, error, message):
    with pytest.raises(error, match=message):
        aw.Store.build(ROWS[:3], ids=ids)


@settings(max_examples=40)
@given(
    st.lists(st.text("ab\0é", max_size=40), unique=True, min_size=2, max_size=60)
    | st.lists(st.integers(0, 2**63 - 1), unique=True, min_size=2, max_size=60)
)
def test_lookup_agrees_with_a_dict(ids):
    known = ids[::2]
    store = aw.Store.build(np.ones((len(known), 1)), ids=known, adapter=aw.Adapter.identity(1))
    places = {name: row for row, name in enumerate(known)}
    assert store.rows(ids, missing="skip").tolist() == [places.get(name, -1) for name in ids]
    assert store.ids.tolist() == known
    assert [name in store for name in ids] == [name in places for name in ids]


@pytest.mark.parametrize("kind", ["integers", "strings"])
def test_many_small_adds_keep_few_tables(kind):
    ids = ID_KINDS[kind](range(1500))
    store = aw.Store.build(np.empty((0, 1)))
    for first in range(0, 1500, 3):
        store.add(np.ones((3, 1)), ids[first : first + 3])
    assert store.rows(ids).tolist() == list(range(1500))
    assert len(store.backend.catalog.tables) <= 4


@pytest.mark.parametrize("kind", ID_KINDS)
def test_ids_rows_and_vectors_stay_aligned(kind):
    store = small_store(kind)
    ids = store.ids.tolist()
    assert store.remove([ids[2], ids[2], -1]) == 1
    store.add(random_rows(1, 5), [ids[0]])
    assert store.ids.tolist() == [ids[1], *ids[3:], ids[0]]
    asked = [ids[7], ids[0]]
    assert store.ids[store.rows(asked)].tolist() == asked
    np.testing.assert_array_equal(store.vectors()[store.rows(asked)], store.vectors(asked))
    assert store.vectors(ids[7]).shape == (store.width,) and store.rows(ids[1]) == 0
    assert ids[2] not in store and -1 not in store and None not in store and [1] not in store
    with pytest.raises(IndexError, match="removed"):
        aw.rerank(random_rows(1)[0], store, ids)
    assert ids[2] not in aw.rerank(random_rows(1)[0], store, ids, 20, missing="skip").ids


def test_row_numbers_are_never_reused_or_changed(tmp_path):
    store = small_store("rows", 10)
    before = store.vectors([0, 8])
    store.remove([1, 9])
    store.compact()
    store.save(tmp_path)
    store = aw.Store.open(tmp_path)
    assert store.add(random_rows(2)).tolist() == [10, 11]
    assert store.ids.tolist() == [0, 2, 3, 4, 5, 6, 7, 8, 10, 11]
    np.testing.assert_array_equal(store.vectors([0, 8]), before)
    mask = np.isin(np.arange(12), [1, 8, 11])
    assert sorted(aw.search(random_rows(1)[0], store, 3, allow=mask).ids) == [-1, 8, 11]


@pytest.mark.parametrize("kind", ["integers", "strings"])
def test_a_mask_is_refused_where_places_shift(kind):
    store = small_store(kind)
    for mask in np.arange(20) == 1, [False, True] * 10, pd.Series(np.arange(20) == 1):
        with pytest.raises(ValueError, match=r"pass store\.subset\(ids\)"):
            aw.search(random_rows(1)[0], store, 2, allow=mask)
        with pytest.raises(TypeError, match="boolean mask"):
            store.subset(mask)


@pytest.mark.parametrize("kind", ["rows", "integers", "strings"])
def test_a_subset_allows_its_ids_whatever_changes(kind, tmp_path):
    store, query = small_store(kind, path=tmp_path), random_rows(1)[0]
    ids = store.ids.tolist()
    given = [ids[1], ids[5], ids[9]]
    subset = store.subset(given)
    given[0] = ids[2]  # the subset has its own copy

    def found(store=store, subset=subset):
        return set(aw.search(query, store, 20, allow=subset).ids.tolist()) - {-1, None}

    store.add(random_rows(2), [ids[0], ids[5]])
    assert found() == {ids[1], ids[5], ids[9]}
    store.remove([ids[3], ids[9]])
    store.compact()
    store.save()
    assert found() == {ids[1], ids[5]}
    other = aw.Store.open(tmp_path)
    other.add(random_rows(1), [ids[9]])
    other.save()
    store.refresh()
    assert (
        found()
        == found(store.refit(), pickle.loads(pickle.dumps(subset)))
        == {ids[1], ids[5], ids[9]}
    )


def test_uuids_come_back_as_uuids(tmp_path):
    ids, rows = [uuid.UUID(int=2**100 + number) for number in range(5)], random_rows(6)
    store = aw.Store.build(rows[:5], ids=ids, path=tmp_path)
    assert store.add(rows[5], ids[1].hex.upper()).tolist() == [ids[1]]
    store.remove(ids[0])
    store.compact()
    store.save()
    store = aw.Store.open(tmp_path)
    assert (store.id_kind, store.ids.tolist()) == ("uuids", [*ids[2:], ids[1]])
    hits = aw.rerank(rows[5], store, [ids[1], str(ids[2]), None], k=3)
    assert hits.ids.tolist() == [ids[1], ids[2], None] and store.rows(ids[1]) == 3
    with pytest.raises(TypeError, match=r"ids\[0\] is 'doc' but the ids are UUIDs"):
        store.add(rows[0], "doc")


@pytest.mark.parametrize(
    ("kind", "change", "error", "message"),
    [
        ("strings", lambda s: s.add(random_rows(1)), ValueError, "pass ids="),
        ("strings", lambda s: s.add(random_rows(1), [5]), TypeError, "the ids are strings"),
        ("strings", lambda s: s.add(random_rows(2), ["doc/0"]), ValueError, "ids has 1"),
        ("strings", lambda s: s.add(random_rows(2), ["doc/0"] * 2), ValueError, "both 'doc/0'"),
        ("strings", lambda s: s.remove(["doc/0", "x"]), IndexError, r"ids\[1\] is 'x'"),
        ("rows", lambda s: s.add(random_rows(3), [20, 21, 20]), ValueError, "both 20"),
        ("rows", lambda s: s.add(random_rows(1), ["a"]), TypeError, "integer ids"),
        ("rows", lambda s: s.add(random_rows(1), [2**63 - 1]), ValueError, "row numbers"),
        ("rows", lambda s: s.add([random_rows(3), random_rows(1) * np.nan]), ValueError, "nan"),
        ("rows", lambda s: s.add(random_rows(1, dim=3)), ValueError, "3 dimensions"),
        ("rows", lambda s: s.remove([0, 20]), IndexError, r"ids\[1\] is 20"),
        ("rows", lambda s: s.remove(np.ones(20, bool)), TypeError, "True"),
    ],
)
def test_a_refused_change_changes_nothing(kind, change, error, message):
    store = small_store(kind)
    before = contents(store)
    with pytest.raises(error, match=message):
        change(store)
    assert contents(store) == before


@pytest.mark.parametrize("none", [[], np.array([], str)])
def test_a_service_with_string_ids_can_start_empty(none):
    store = aw.Store.build(ROWS[:0], ids=none)
    assert aw.rerank(ROWS[0], store, ["a"], k=1, missing="skip").scores == -np.inf
    store.add(ROWS[0], ids=["a"])
    assert aw.rerank(ROWS[0], store, ["a"], k=1).ids.tolist() == ["a"]


def test_an_emptied_store_still_wants_ids():
    store = named()
    store.remove(NAMES)
    store.compact()
    with pytest.raises(ValueError, match="this store's ids are strings; pass ids="):
        store.add(ROWS[0])


@pytest.mark.parametrize(
    "spell", [lambda id_: id_.hex, lambda id_: str(id_).upper(), lambda id_: id_.urn]
)
def test_every_lookup_takes_the_uuids_that_add_takes(spell):
    ids, rows = [uuid.UUID(int=0xABC << 100 | number) for number in range(4)], random_rows(3)
    store = aw.Store.build(rows[:2], ids=ids[:2])
    name, stranger = spell(ids[2]), spell(ids[3])
    store.add(rows[2], [name])
    assert name in store and stranger not in store and "doc" not in store
    assert store.rows(np.array([str(ids[1]), name])).tolist() == [1, 2]
    lists = [[name], [None, stranger, name], []]
    found = aw.rerank(rows, store, lists, 2, missing="skip")
    assert found.ids.tolist() == [[ids[2], None], [ids[2], None], [None, None]]
    with pytest.raises(IndexError, match=rf"candidates\[1, 1\] is '{stranger}'"):
        aw.rerank(rows, store, lists)
    assert aw.search(rows[2], store, 2, allow=[name]).ids.tolist() == [ids[2], None]
    assert ids[2] not in aw.search(rows[2], store, exclude=[name]).ids
    assert store.remove([name, stranger], missing="skip") == 1 and ids[2] not in store


def test_remove_does_not_take_a_mask_for_ids():
    store = aw.Store.build(np.eye(5))
    with pytest.raises(ValueError, match="may be a mask or ids"):
        store.remove(np.array([0, 0, 1, 0, 1], np.uint8))
    assert len(store) == 5
