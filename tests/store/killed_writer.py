"""Kills forked writers at seeded points, and prints which store each one left: old or new."""

import os
import random
import shutil
import signal
import sys
from pathlib import Path

from store_checks import contents, random_rows, read_manifest, small_store

import adawidth_fast as aw

OLD = small_store(count=100)


def append(folder):
    store = aw.Store.open(folder)
    store.add(random_rows(40, 2), ["doc/0", *map(str, range(39))])
    store.remove("doc/13")
    store.plans["short"] = aw.Prefix(8)
    store.save()


def compact(folder):
    store = aw.Store.open(folder)
    store.remove(store.ids[::2])
    store.compact()
    store.save()


def replace(folder):
    aw.Store.build([random_rows(30, 3)] * 2, adapter=OLD.adapter, path=folder)


def create(folder):
    replace(folder)


def system_calls(write, folder, fatal=None):
    """Runs `write` and counts its calls on files, dying at the fatal one."""
    calls = 0

    def watch(frame, event, function):
        nonlocal calls
        if event == "c_return" and function.__name__ in WRITING_CALLS:
            if calls == fatal:
                os.kill(os.getpid(), signal.SIGKILL)
            calls += 1

    sys.setprofile(watch)
    write(folder)
    sys.setprofile(None)
    return calls


WRITING_CALLS = {
    *("encode", "flock", "mkdir", "open", "pwrite", "write", "flush"),
    *("ftruncate", "fsync", "rename", "replace", "unlink"),
}


def state(folder):
    if not folder.exists():
        return None
    store = aw.Store.open(folder)
    store.verify()
    return contents(store)


def main(root, trials):
    rng, template, folder = random.Random(0), root / "template", root / "work" / "store"
    OLD.save(template)

    def reset(write):
        shutil.rmtree(folder.parent, ignore_errors=True)
        folder.parent.mkdir()
        if write is not create:
            shutil.copytree(template, folder)

    for write in append, compact, replace, create:
        for _ in range(2):  # the first run also imports and caches
            reset(write)
            old, calls, new = state(folder), system_calls(write, folder), state(folder)
        last = list(range(calls - 30, calls))  # the commit itself, at every point
        for fatal in last + rng.sample(range(calls - 30), trials // 4 - 30):
            reset(write)
            if (child := os.fork()) == 0:
                system_calls(write, folder, fatal)
                os._exit(0)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
            left = state(folder)
            assert left in (old, new), (write.__name__, fatal)
            print("old" if left == old else "new", flush=True)
            if left == old and fatal % 3 == 0:  # the next writer gets the lock, and clears up
                write(folder)
                assert state(folder) == new
                sizes = {
                    entry["name"]: entry["bytes"]
                    for entry in read_manifest(folder)["files"].values()
                }
                assert {file.name: file.stat().st_size for file in folder.glob("*.*.*")} == sizes
                assert all(len(os.listdir(draft)) < 2 for draft in folder.parent.glob(".*"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
