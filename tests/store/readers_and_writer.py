"""Readers beside a writer, on a build of the extension given by path. See scripts/check-threads.

With --race the writer overwrites rows that are being read, which the sanitizer must report.
"""

import importlib.util
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

spec = importlib.util.spec_from_file_location("adawidth_fast._core", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])

from store_checks import ID_KINDS, random_rows, small_store  # noqa: E402

import adawidth_fast as aw  # noqa: E402


def read(store, stop):
    queries, calls = random_rows(32), 0
    while not stop.is_set():
        candidates = np.broadcast_to(store.ids[-200:], (32, 200))
        for plan in aw.Exact(), aw.Prefix(64):
            hits = aw.rerank(queries, store, candidates, plan=plan, missing="skip", threads=2)
            assert np.isfinite(hits.scores).all()
        aw.search(queries[:2], store, threads=2)
        aw.search(np.tile(queries, (8, 1)), store, threads=2)
        calls += 1
    return calls


def write(store, kind, folder):
    other = None
    for step in range(40):
        if "--race" in sys.argv:
            memory = store.backend.columns["rows"].saved.base
            memory[:] = memory.copy()
            threading.Event().wait(0.05)
            continue
        store.add(random_rows(8, step), ID_KINDS[kind](range(1000 + 8 * step, 1008 + 8 * step)))
        store.add(random_rows(2, step), store.ids[:2])
        store.remove(store.ids[-5:-3])
        if step % 7 == 6:
            store.compact()
        if step % 4 == 3:
            store.save(folder)
        if step % 8 == 7:  # from here on the store is mapped
            other = other or aw.Store.open(folder)
            other.refresh()
            other.remove(other.ids[0])
            other.save()
            store.refresh()


for kind in "rows", "strings":
    store, stop = small_store(kind, 300), threading.Event()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read, store, stop) for _ in range(2)]
        try:
            write(store, kind, folder)
        finally:
            stop.set()
    calls = [reader.result() for reader in readers]
    assert min(calls) > 1
    print(f"{kind}: {sum(calls)} rounds of reading beside a writer, and no race")
