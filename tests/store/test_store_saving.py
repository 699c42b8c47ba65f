import copy
import errno
import multiprocessing
import os
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest
from store_checks import (
    ID_KINDS,
    contents,
    files_under,
    random_rows,
    read_manifest,
    run_script,
    small_store,
)

import adawidth_fast as aw
from adawidth_fast.storage import commit, reading
from adawidth_fast.store import WriteConflict


@pytest.fixture
def folder(tmp_path):
    small_store(path=tmp_path / "store")
    return tmp_path / "store"


def test_saving_over_a_store_leaves_open_readers_the_old_one(folder):
    reader, newer = aw.Store.open(folder), small_store("rows", 5, seed=1)
    before = contents(reader)
    (folder / "notes.txt").write_text("mine")
    newer.save(folder)
    assert contents(reader) == before
    reader.verify()
    assert reader.refresh() and not reader.refresh()
    assert contents(reader) == contents(newer) == contents(aw.Store.open(folder))
    used = {entry["name"] for entry in read_manifest(folder)["files"].values()}
    assert set(os.listdir(folder)) - {"writer.lock"} == used | {"manifest.json", "notes.txt"}


def test_open_tries_again_when_a_writer_deletes_its_files(folder, monkeypatch):
    newer, read_text = [small_store(seed=1)], reading.read_text

    def overtaken(path):
        text = read_text(path)
        if newer:
            newer.pop().save(folder)
        return text

    monkeypatch.setattr(reading, "read_text", overtaken)
    assert contents(aw.Store.open(folder)) == contents(small_store(seed=1))


@pytest.mark.parametrize(
    "name", ["thesis.txt", "model.0123456789abcdef.safetensors", "manifest.json", "sub/rows.bin"]
)
def test_save_never_replaces_what_is_not_a_store(name, tmp_path):
    file = tmp_path / "mine" / name
    file.parent.mkdir(parents=True)
    file.write_text('{"name": "my app"}')
    before = files_under(tmp_path)
    for path in tmp_path / "mine", file:
        with pytest.raises(FileExistsError, match="choose another path"):
            small_store().save(path, overwrite=True)
        with pytest.raises(FileExistsError, match="choose another path"):
            small_store(path=path)
    assert files_under(tmp_path) == before


def test_paths_that_hold_no_store(tmp_path):
    with pytest.raises(FileNotFoundError, match="there is no store at"):
        aw.Store.open(tmp_path / "absent")
    with pytest.raises(ValueError, match="is not a store"):
        aw.Store.open(tmp_path)
    with pytest.raises(ValueError, match="pass a path"):
        small_store().save()
    with pytest.raises(TypeError, match="path='' is not a path"):
        small_store().save("")


@pytest.mark.parametrize("kind", ID_KINDS)
@pytest.mark.parametrize("opened", [False, True])
def test_a_save_writes_only_the_change(kind, opened, tmp_path, monkeypatch):
    store = small_store(kind, 5000)
    store.save(tmp_path)
    store = aw.Store.open(tmp_path) if opened else store
    store.remove(store.ids[7])
    store.add(random_rows(2), store.ids[:2])
    written, pwrite = [], os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda *call: written.append(len(call[1])) or pwrite(*call))
    store.save(tmp_path)
    assert 2 * 260 < sum(written) < 1500
    assert contents(aw.Store.open(tmp_path)) == contents(store)
    store.verify()


def test_appends_across_block_boundaries(folder, monkeypatch):
    monkeypatch.setattr(commit, "HUGE_PAGE", 1024)
    store = aw.Store.open(folder)
    for size in (1, 2, 30, 1, 8):
        store.add(random_rows(size, size), [f"{len(store)}+{i}" for i in range(size)])
        expected = contents(store)
        store.save()
        store.verify()
        assert contents(store) == expected


@pytest.mark.parametrize("opened", [False, True])
def test_compact_gives_back_the_space(opened, tmp_path):
    store = small_store(count=200)
    store.save(tmp_path)
    store = aw.Store.open(tmp_path) if opened else store
    store.remove(store.ids[10:])
    expected = contents(store)
    store.compact()
    store.save()
    assert contents(store) == expected == contents(aw.Store.open(tmp_path))
    assert (
        next(tmp_path.glob("rows.*")).stat().st_size == 10 * store.backend.encoding.columns["rows"]
    )
    assert store.info()["removed_rows"] == 0


def test_a_private_band_follows_commits_and_is_checked(folder):
    writer, private = aw.Store.open(folder), aw.Store.open(folder, private_band=True)
    writer.add(random_rows(1), "new")
    writer.save()
    assert private.refresh() and contents(private) == contents(writer)
    assert private.info()["private_band"] and not writer.info()["private_band"]
    file = folder / read_manifest(folder)["files"]["plane:1"]["name"]
    with file.open("r+b") as stream:
        stream.write(b"damage")
    assert bytes(private.backend.columns["plane:1"].saved[0, :6]) != b"damage"
    with pytest.raises(ValueError, match=f"{file.name} is damaged"):
        aw.Store.open(folder, private_band=True)


def test_a_copy_leaves_the_store_at_home(folder, tmp_path):
    store = aw.Store.open(folder)
    store.remove("doc/0")
    store.save(tmp_path / "deep" / "copy")
    assert (store.path, len(aw.Store.open(folder))) == (folder, 20)
    store.save()
    assert contents(aw.Store.open(folder)) == contents(aw.Store.open(tmp_path / "deep" / "copy"))


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_saving_never_appends_through_a_link(link, folder, tmp_path):
    shutil.copytree(folder, tmp_path / "linked", copy_function=link)
    before, store = files_under(folder), aw.Store.open(tmp_path / "linked")
    store.add(random_rows(1), ["new"])
    store.save()
    assert files_under(folder) == before and "new" in aw.Store.open(tmp_path / "linked")


def test_two_writers_merge(folder):
    first, second = aw.Store.open(folder), aw.Store.open(folder)
    expected = small_store()
    for stores, seed, gone in ((first, expected), 1, "doc/0"), ((second, expected), 2, "doc/13"):
        for store in stores:
            store.add(random_rows(2, seed), [f"own {seed}", "shared"])
            store.remove(gone)
            store.plans[f"plan {seed}"] = aw.Prefix(seed)
    first.compact()
    first.save()
    second.save()
    assert first.refresh()
    assert contents(first) == contents(second) == contents(expected)


def test_refresh_keeps_unsaved_changes(folder):
    writer, other = aw.Store.open(folder), aw.Store.open(folder)
    other.add(random_rows(1), ["unsaved"])
    writer.remove("doc/0")
    writer.save()
    assert other.refresh() and "unsaved" in other and "doc/0" not in other
    assert "unsaved" not in aw.Store.open(folder)
    other.save()
    assert contents(aw.Store.open(folder)) == contents(other)


def test_writers_that_gave_out_the_same_row_numbers_conflict(tmp_path):
    first = small_store("rows", path=tmp_path)
    second = aw.Store.open(tmp_path)
    first.add(random_rows(1, 1))
    second.add(random_rows(2, 2))
    first.save()
    unsaved = contents(second)
    with pytest.raises(WriteConflict, match="added rows from number 20 on"):
        second.save()
    assert contents(aw.Store.open(tmp_path)) == contents(first) and contents(second) == unsaved
    second.save(overwrite=True)
    assert contents(aw.Store.open(tmp_path)) == unsaved


def test_a_stale_writer_does_not_undo_a_rebuild(folder):
    stale, rebuilt = aw.Store.open(folder), small_store(seed=1, path=folder)
    with pytest.raises(WriteConflict, match="replaced it with another store"):
        stale.save()
    assert contents(aw.Store.open(folder)) == contents(rebuilt)


def test_stores_that_were_only_built_replace_each_other(tmp_path):
    old, new = small_store(seed=1), small_store(seed=2)
    for store in old, new, old:
        store.save(tmp_path)
        assert contents(aw.Store.open(tmp_path)) == contents(store)


def test_a_stale_store_neither_replaces_nor_becomes_a_newer_one(tmp_path):
    bare, planned = small_store(seed=1), small_store(seed=2)
    bare.save(tmp_path)
    pickled = pickle.dumps(bare)
    planned.save(tmp_path)
    planned.plans["narrow"] = aw.Prefix(1)
    newest = small_store(seed=3, path=tmp_path)
    for call in bare.save, lambda: planned.save(tmp_path), lambda: pickle.loads(pickled):
        with pytest.raises(WriteConflict, match="replaced it with another store"):
            call()
    assert contents(aw.Store.open(tmp_path)) == contents(newest)


def test_a_copy_grows_apart_from_its_original():
    rows = random_rows(6)
    store = aw.Store.build(rows[:2])
    for row in rows[2:5]:
        store.add(row)
    twin = copy.copy(store)
    store.add(rows[5])
    twin.add(-rows[5])
    assert aw.score(rows[5], store, [5]) == -aw.score(rows[5], twin, [5]) > 0


def add_and_save(store, worker):
    for step in range(10):
        store.add(random_rows(1, step), [f"{worker}-{step}"])
        store.remove(f"{worker}-{step - 2}", missing="skip")
        if step == 5:
            store.compact()
        store.save()


def test_spawned_workers_take_a_store_and_lose_no_commit(folder):
    store, in_memory = aw.Store.open(folder), small_store("integers")
    assert len(pickle.dumps(store)) < 500
    in_memory.remove(in_memory.ids[0])
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        assert pool.apply_async(contents, [in_memory]).get(600) == contents(in_memory)
        pool.starmap_async(add_and_save, [(store, worker) for worker in "abcd"], 1).get(600)
    store.refresh()
    store.verify()
    assert sorted(store.ids[20:]) == [f"{worker}-{step}" for worker in "abcd" for step in (8, 9)]


def test_a_store_whose_folder_is_gone_travels_whole(folder):
    store = aw.Store.open(folder)
    shutil.rmtree(folder)
    assert contents(pickle.loads(pickle.dumps(store))) == contents(small_store())


def test_each_call_reads_one_snapshot(tmp_path):
    ids, stop = [f"doc {i}" for i in range(50)], threading.Event()
    store = aw.Store.build(np.ones((50, 130)), ids=ids, adapter=aw.Adapter.identity(130))
    store.save(tmp_path)
    store = aw.Store.open(tmp_path)

    def read():
        while not stop.is_set():
            scores = aw.rerank(np.ones((4, 130)), store, [ids] * 4, k=50).scores
            assert scores.min() == scores.max() > 0

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            for version in range(2, 14):
                store.add(np.full((50, 130), version), ids)
                if version % 4 == 0:
                    store.compact()
                    store.save()
        finally:
            stop.set()
    assert [reader.result() for reader in readers] == [None, None]


@pytest.mark.parametrize("case", ["first", "empty folder", "append", "compact", "replace"])
def test_a_failed_write_loses_nothing_and_leaves_nothing(case, tmp_path, monkeypatch):
    """Fails each write, sync and rename in turn."""
    for fatal in count():
        root = tmp_path / str(fatal)
        folder = root / "store"
        (folder if case == "empty folder" else root).mkdir(parents=True)
        store = small_store("rows", seed=1)
        if case not in ("first", "empty folder"):
            opened = small_store("rows", path=folder)
            store = store if case == "replace" else opened
        if case != "replace":
            store.add(random_rows(2))
            store.remove(3)
        if case == "compact":
            store.compact()
        before, expected, calls = files_under(root), contents(store), count()

        def failing(function, fatal=fatal, calls=calls):
            def call(*arguments):
                if next(calls) == fatal:
                    raise OSError(errno.ENOSPC, "No space left on device")
                return function(*arguments)

            return call

        with monkeypatch.context() as patch:
            for name in "pwrite", "fsync", "replace", "rename":
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                store.save(folder)
                break
            except OSError as error:
                assert error.errno == errno.ENOSPC
        # Syncing the folder comes after the commit, which then stands.
        assert files_under(root) == before or contents(aw.Store.open(folder)) == expected
        assert contents(store) == expected
        store.save(folder)
        assert contents(aw.Store.open(folder)) == expected
        assert os.listdir(root) == ["store"]
    assert fatal > 10


def test_a_write_that_the_system_cuts_short(folder):
    resource = pytest.importorskip("resource")
    store, before = aw.Store.open(folder), files_under(folder)
    store.add(random_rows(200), list(map(str, range(200))))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            store.save()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files_under(folder) == before
    store.save()
    assert len(aw.Store.open(folder)) == 220


def test_a_writer_killed_at_200_points_leaves_the_old_or_the_new_store(tmp_path):
    outcomes = run_script("killed_writer.py", tmp_path, 200).split()
    assert len(outcomes) == 200 and set(outcomes) == {"old", "new"}
