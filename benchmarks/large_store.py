"""Reranks from a store that is larger than this machine's memory, with default arguments.

    python benchmarks/large_store.py DATA.npz FOLDER    (Linux; FOLDER is kept for the next run)

The documents are repeated up to the size, and each candidate comes from a random one of its copies.
"""

import argparse
import os
import re
import time
from pathlib import Path

import numpy as np

import adawidth_fast as aw
from adawidth_fast.formats import read_npz

QUERIES, DEPTH = 2000, 500
MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def own_figure(file, name):
    return int(re.search(rf"^{name}:\s*(\d+)", Path("/proc/self", file).read_text(), re.M)[1])


def build(docs, folder, times_memory):
    one_copy = aw.Store.build(docs)
    copies = int(times_memory * MEMORY / one_copy.info()["bytes"]) + 1
    start = time.perf_counter()
    aw.Store.build((docs for _ in range(copies)), adapter=one_copy.adapter, path=folder)
    print(f"built in {time.perf_counter() - start:.0f} s")


def drop_from_cache(folder):
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--times-memory", type=float, default=1.5, help="the store's size")
    options = parser.parse_args()
    docs, _, train, test = read_npz(options.data)
    queries = np.concatenate([test.queries, train.queries])[:QUERIES].astype(np.float32)
    folder = options.folder / "large"  # other benchmarks keep their stores in FOLDER too
    if not folder.exists():
        build(docs, folder, options.times_memory)
    drop_from_cache(folder)

    start = time.perf_counter()
    store = aw.Store.open(folder)
    info = store.info()
    print(f"opened {store} in {time.perf_counter() - start:.1f} s, with {info['on_disk']} on disk")
    print(f"{info['bytes'] / 1e9:.1f} GB, {info['bytes'] / MEMORY:.2f} times the memory")
    best = aw.search(queries, docs, DEPTH)
    copies = np.random.default_rng(0).integers(len(store) // len(docs), size=best.ids.shape)

    seconds, scores, read_before = [], [], own_figure("io", "read_bytes")
    for query, candidates in zip(queries, best.ids + copies * len(docs), strict=True):
        start = time.perf_counter()
        scores.append(aw.rerank(query, store, candidates).scores)
        seconds.append(time.perf_counter() - start)
    read = own_figure("io", "read_bytes") - read_before
    np.testing.assert_allclose(scores, best.scores[:, :10], atol=5e-4)

    median, slowest = np.percentile(seconds, [50, 99]) * 1e6
    print(f"a query: median {median:.0f} µs, 99th percentile {slowest:.0f} µs")
    print(f"from disk: {read / len(queries) / 1e3:.0f} kB a query")
    resident = 1024 * own_figure("status", "VmRSS")
    each = resident / len(store) / store.width
    print(f"resident: {resident / 1e9:.1f} GB, {each:.2f} bytes a coordinate")


if __name__ == "__main__":
    main()
