"""Who may commit what, and what a reader sees, whatever happens to the folder."""

import copy
import errno
import fcntl
import os
import pickle
import shutil
import subprocess
import sys
from itertools import count

import numpy as np
import pytest
from store_checks import ID_KINDS, contents, interrupted, random_rows, small_store

import adawidth_fast as aw
from adawidth_fast.store import WriteConflict


@pytest.fixture
def folder(tmp_path):
    small_store(path=tmp_path / "store")
    return tmp_path / "store"


def add_and_save(folder, seed):
    store = aw.Store.open(folder)
    store.add(random_rows(30, seed), [f"{seed}-{i}" for i in range(30)])
    store.remove(store.ids[seed])
    store.save()


def restore_by_copying(backup, folder):
    shutil.rmtree(folder)
    shutil.copytree(backup, folder)


def restore_in_place(backup, folder):
    shutil.copytree(backup, folder, dirs_exist_ok=True)


@pytest.mark.parametrize("restore", [restore_by_copying, restore_in_place])
@pytest.mark.parametrize("options", [{}, {"private_band": True}, {"rows": "disk"}])
def test_after_a_restore_a_worker_equals_a_fresh_open(restore, options, folder, tmp_path):
    backup, worker = shutil.copytree(folder, tmp_path / "backup"), aw.Store.open(folder, **options)
    add_and_save(folder, 1)
    worker.refresh()
    restore(backup, folder)
    add_and_save(folder, 2)  # which gives every file the name and the size that it had
    assert worker.refresh()
    fresh = aw.Store.open(folder)
    assert contents(worker) == contents(fresh)
    for name, column in fresh.backend.columns.items():
        np.testing.assert_array_equal(worker.backend.columns[name].whole(), column.whole())


def test_a_refresh_leaves_damaged_files_for_those_that_replaced_them(folder, tmp_path):
    backup, expected = shutil.copytree(folder, tmp_path / "backup"), contents(aw.Store.open(folder))
    with next(folder.glob("rows.*")).open("r+b") as rows:
        rows.write(bytes(100))
    worker = aw.Store.open(folder)
    assert contents(worker) != expected
    restore_by_copying(backup, folder)
    assert not worker.refresh() and contents(worker) == expected


def test_a_store_in_the_lower_layer_of_an_overlay(folder, tmp_path):
    for name in "upper", "work", "merged":
        (tmp_path / name).mkdir()
    layers = f"lowerdir={folder},upperdir={tmp_path}/upper,workdir={tmp_path}/work"
    mounted = f'mount -t overlay overlay -o "{layers}" "{tmp_path}/merged" || exit 77; exec "$@"'
    script = f"""
import numpy as np, adawidth_fast as aw
writer, reader = aw.Store.open("{tmp_path}/merged"), aw.Store.open("{tmp_path}/merged")
for step in range(2):
    rows = np.random.default_rng(step).standard_normal((100, 130))
    ids = writer.add(rows, [f"{{step}}-{{i}}" for i in range(100)])
    writer.save()
    reader.refresh()
    for store in writer, reader:
        assert np.allclose(aw.score(rows[0], store, ids), rows @ rows[0], atol=0.05)
        store.verify()
"""
    if not shutil.which("unshare") or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    command = ["unshare", "--mount", "sh", "-c", mounted, "sh", sys.executable, "-c", script]
    run = subprocess.run(command, capture_output=True, text=True, timeout=600)
    if run.returncode == 77:
        pytest.skip("needs overlayfs")
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("refreshes", [True, False])
@pytest.mark.parametrize(
    "lend", [lambda s: pickle.loads(pickle.dumps(s)), copy.copy, copy.deepcopy]
)
def test_a_worker_never_commits_what_it_was_lent(lend, refreshes, folder):
    owner = aw.Store.open(folder)
    owner.add(random_rows(1), "secret")
    worker = lend(lend(owner))
    assert "secret" in worker and not worker.refresh()
    owner.save()
    owner.remove("secret")
    owner.save()
    worker.add(random_rows(1), "own")
    if refreshes:
        assert worker.refresh() and "secret" not in worker
    worker.save()
    assert aw.Store.open(folder).ids[20:].tolist() == worker.ids[20:].tolist() == ["own"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_commits_its_own_changes_alone(folder):
    owner = aw.Store.open(folder)
    owner.add(random_rows(1), "parent's")
    owner.remove("doc/0")
    if (child := os.fork()) == 0:
        try:
            owner.add(random_rows(1), "child's")
            with pytest.warns(UserWarning, match="left to the one that made them"):
                owner.save()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    saved = aw.Store.open(folder)
    assert "doc/0" in saved and saved.ids[20:].tolist() == ["child's"]
    owner.save()
    assert aw.Store.open(folder).ids[19:].tolist() == ["child's", "parent's"]


def test_a_pickle_that_is_loaded_after_the_save_sees_the_commit(tmp_path):
    store = small_store("rows", path=tmp_path)
    store.add(random_rows(2))
    pickled = pickle.dumps(store)
    store.save()
    assert contents(pickle.loads(pickled)) == contents(store)
    store.remove(21)
    store.save()
    assert contents(pickle.loads(pickled)) == contents(store)


@pytest.mark.parametrize("case", ["append", "first", "copy", "overtaken"])
def test_a_save_interrupted_at_any_line_is_made_once_by_the_retry(case, tmp_path):
    small_store("rows", path=tmp_path / "template")
    for line in count(step=3):
        home = tmp_path / str(line)
        if case == "first":
            store = small_store("rows")
        else:
            store = aw.Store.open(shutil.copytree(tmp_path / "template", home))
        store.add(random_rows(2))
        target, expected = home.with_suffix(".copy") if case == "copy" else home, contents(store)
        if not interrupted(lambda: store.save(target), line):  # noqa: B023
            break
        if case == "overtaken":
            other = aw.Store.open(home)
            other.plans["short"] = aw.Prefix(1)
            other.save()
            expected = (*expected[:3], ["short"])
        store.save(target)
        assert contents(aw.Store.open(target)) == contents(store) == expected
    assert line > 150


@pytest.mark.parametrize("kind", ID_KINDS)
def test_a_refitted_copy_replaces_only_the_commit_that_it_was_made_from(kind, tmp_path):
    store = small_store(kind, path=tmp_path)
    store.refit().save(tmp_path)
    store.refresh()
    refitted, other = store.refit(), aw.Store.open(tmp_path)
    other.remove(other.ids[0])
    other.save()
    with pytest.raises(WriteConflict, match="overwrite=True"):
        refitted.save(tmp_path)
    assert len(aw.Store.open(tmp_path)) == 19
    refitted.save(tmp_path, overwrite=True)
    assert contents(aw.Store.open(tmp_path)) == contents(refitted)


def test_a_built_store_does_not_take_back_the_folder_that_it_was_saved_to(tmp_path):
    store = small_store()
    store.save(tmp_path)
    store.refit().save(tmp_path)
    add_and_save(tmp_path, 1)
    before = contents(aw.Store.open(tmp_path))
    with pytest.raises(WriteConflict, match="overwrite=True"):
        store.save(tmp_path)
    assert contents(aw.Store.open(tmp_path)) == before


def test_a_refit_does_not_commit_what_was_lent(folder):
    owner = aw.Store.open(folder)
    owner.add(random_rows(1), "secret")
    with pytest.raises(WriteConflict):
        copy.copy(owner).refit().save(folder)
    assert "secret" not in aw.Store.open(folder)


def test_a_copy_has_the_unsaved_changes_or_says_that_it_has_not(tmp_path):
    store, other = small_store("rows", path=tmp_path), aw.Store.open(tmp_path)
    store.remove(3)
    for width in range(1, 70):  # more commits than a manifest remembers
        other.plans["short"] = aw.Prefix(width)
        other.save()
    assert 3 not in copy.copy(store)
    store.add(random_rows(1))
    other.add(random_rows(1, seed=1))
    other.save()
    with pytest.warns(UserWarning, match="shows the latest commit alone"):
        assert contents(copy.copy(store)) == contents(other)


def test_a_live_store_is_replaced_only_on_request(folder, tmp_path):
    opened, edited = small_store(seed=1, path=tmp_path / "other"), small_store(seed=2)
    edited.remove("doc/0")
    before = contents(aw.Store.open(folder))
    for write in opened.save, edited.save, lambda path: opened.refit(path=path):
        with pytest.raises(WriteConflict, match="commits that this one has not seen"):
            write(folder)
    assert contents(aw.Store.open(folder)) == before
    opened.save(folder, overwrite=True)
    opened.save(folder)  # its own copy, which nobody has changed
    add_and_save(folder, 3)
    with pytest.raises(WriteConflict):
        opened.save(folder)


def test_a_file_system_without_flock_is_named(folder, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    store = aw.Store.open(folder)
    store.remove("doc/0")
    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "flock", unsupported)
        with pytest.raises(OSError, match=f"cannot take the lock {folder}/writer.lock"):
            store.save()
    store.save()
    assert "doc/0" not in aw.Store.open(folder)


def test_a_folder_that_cannot_be_synced_is_saved(tmp_path, monkeypatch):
    def files_only(descriptor, fsync=os.fsync):
        if os.path.isdir(descriptor):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", files_only)
    small_store().save(tmp_path / "store")
    assert contents(aw.Store.open(tmp_path / "store")) == contents(small_store())


def test_the_full_sync_of_macos_is_used(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: calls.append(command))
    monkeypatch.setattr(os, "fsync", None)
    small_store().save(tmp_path / "store")
    assert len(calls) > 10 and set(calls) == {51}
