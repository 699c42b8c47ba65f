"""Look for shapes where `rerank` on a store is slow, on inputs that nothing was tuned to.

    python benchmarks/sweep.py [shapes] [spectra] [interfaces] [overhead] [cold]
    python benchmarks/sweep.py bm25 --beir FOLDER --data FILE.npz

Each cell changes one or two things from 768 dimensions, 500 candidates, k = 10 and a batch of 100.
"""

import argparse
import os
import tempfile
import time
from functools import cache
from pathlib import Path

import bm25s
import numpy as np
import torch

import adawidth_fast as aw
from adawidth_fast.bench import Workload, compare, fast_peers, simple_peers, synthetic
from adawidth_fast.bench.peers import faiss_by_index
from adawidth_fast.formats import read_npz
from adawidth_fast.formats.beir import read_texts
from adawidth_fast.timing import time_calls

BASE = {"dim": 768, "depth": 500, "k": 10, "batch": 100, "decay": 0.6, "megabytes": 150}
SHAPES = [
    {},
    *({"dim": dim} for dim in (96, 100, 199, 385, 1023, 1536, 4096)),
    *({"depth": depth} for depth in (10, 30, 100)),
    {"depth": 10_000, "batch": 10},
    {"k": 1},
    {"k": 100},
    {"k": 500},
    {"k": 1000, "depth": 10_000, "batch": 10},
    {"batch": 1},
    {"batch": 1, "depth": 10},
    {"batch": 10_000, "depth": 100, "dim": 384},
    {"dim": 4096, "depth": 10},
]
SPECTRA = [
    *({"decay": 0, "dim": dim} for dim in (128, 768, 1536)),
    *(
        {"megabytes": 4, **more}
        for more in ({}, {"decay": 0}, {"depth": 30}, {"dim": 96}, {"k": 100})
    ),
]


@cache
def vectors(dim, decay):
    return synthetic(12_000 if dim <= 768 else 4000, 300, dim, decay, seed=7)


def cell(dim, depth, k, batch, decay, megabytes):
    docs, queries = vectors(dim, decay)
    rows = megabytes * 10**6 // (2 * dim)
    count = max(batch, min(200, 4 * 10**7 // (dim * depth)))
    work = Workload(docs[:rows], np.resize(queries, (count, dim)), queries, rows, depth, k)
    prepared, turn = work.store.prepare(work.queries), [0]

    def without_rotation(queries, candidates):
        start, turn[0] = turn[0], (turn[0] + len(queries)) % count
        return rank(prepared[start : start + len(queries)], candidates)

    rank = work.ranker(work.store)
    ours = {"store": rank, "prepared": without_rotation, "plain": work.ranker(work.halves)}
    peers = dict(simple_peers(work)) | dict(fast_peers(work))
    lines = {line.name: line for line in compare(work, peers, ours, min(batch, count), rounds=3)}
    assert all(lines[name].recall == 1 for name in ours)
    return min((lines[name] for name in peers), key=lambda line: line.time), *map(lines.get, ours)


def table(cells):
    print("| change | fastest peer | its µs | store | prepared | plain fp16 |\n" + "|---" * 6 + "|")
    for change in cells:
        peer, *ours = cell(**{**BASE, **change})
        label = ", ".join(f"{name} {value}" for name, value in change.items()) or "none"
        speedups = " | ".join(f"{line.speedup:.1f}x" for line in ours)
        print(f"| {label} | {peer.name} | {peer.time.median * 1e6:.1f} | {speedups} |", flush=True)


def report(calls, per):
    for name, timing in time_calls(calls, 9).items():
        print(f"| {name} | {timing.microseconds(per)} |")


def interfaces():
    work = Workload.of(*vectors(768, 0.6), rows=100_000)
    # With the same shortlists, each form would warm the cache for the next.
    queries, fresh, store = work.queries, work.candidates, work.store
    names = np.array([f"doc-{row}" for row in range(work.rows)])
    named = aw.Store.build(work.halves, adapter=store.adapter, ids=names)
    forms = {
        "NumPy": (queries, store, fresh()),
        "float16 queries, int32 ids": (queries.astype("f2"), store, fresh().astype("i4")),
        "float64 queries": (queries.astype("f8"), store, fresh()),
        "torch": (torch.from_numpy(queries), store, torch.from_numpy(fresh())),
        "ids as lists": (queries, store, fresh().tolist()),
        "queries and ids as lists": (queries.tolist(), store, fresh().tolist()),
        "string ids as lists": (queries, named, names[fresh()].tolist()),
        "string ids as an array": (queries, named, names[fresh()]),
        "a plain float32 matrix": (queries, work.floats, fresh()),
        "a plain torch matrix": (queries, torch.from_numpy(work.halves), fresh()),
    }

    def singly(queries, docs, candidates):
        pairs = list(zip(queries, candidates, strict=True))
        return lambda: [aw.rerank(query, docs, ids) for query, ids in pairs]

    print("| one query a call | µs |\n|---|---|")
    report({name: singly(*form) for name, form in forms.items()}, len(queries))


def overhead():
    docs, ids = np.ones((10, 8), np.float32), np.arange(10)
    query, store = docs[0], aw.Store.build(docs)
    print("| 10 candidates of 8 dimensions | µs |\n|---|---|")
    calls = {
        "a store": lambda: [aw.rerank(query, store, ids) for _ in range(2000)],
        "a plain matrix": lambda: [aw.rerank(query, docs, ids) for _ in range(2000)],
    }
    report(calls, 2000)


def evict(path):
    for file in path.iterdir() if path.is_dir() else [path]:
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cold():
    work = Workload.of(*vectors(768, 0.6), rows=200_000)
    print("| ms from a cold page cache | open and 1 query | the next 100 |\n|---|---|---|")
    with tempfile.TemporaryDirectory(dir=".") as folder:
        store, matrix = Path(folder, "store"), Path(folder, "rows.npy")
        work.store.save(store)
        np.save(matrix, work.floats)

        def mapped_faiss():
            work.floats = np.load(matrix, mmap_mode="r")
            return faiss_by_index(work)

        contenders = {
            "a store": (store, lambda: work.ranker(aw.Store.open(store))),
            "Faiss by index, on a mapped .npy": (matrix, mapped_faiss),
        }
        for name, (path, opened) in [*contenders.items()] * 3:
            work.floats, candidates = None, work.candidates()
            evict(path)
            start = time.perf_counter()
            rank = opened()
            rank(work.queries[:1], candidates[:1])
            first = time.perf_counter()
            rank(work.queries[1:101], candidates[1:101])
            rest = time.perf_counter() - first
            print(f"| {name} | {(first - start) * 1e3:.0f} | {rest * 1e3:.0f} |")
            del rank


def bm25(folder, data):
    docs, doc_ids, _, test = read_npz(data)
    corpus, questions = (read_texts(folder / f"{name}.jsonl") for name in ("corpus", "queries"))
    index, quietly = bm25s.BM25(), {"show_progress": False}
    index.index(bm25s.tokenize([corpus[name] for name in doc_ids], **quietly), **quietly)
    asked = bm25s.tokenize([questions[name] for name in test.ids[:500]], **quietly)
    work = Workload(docs, test.queries[:500], test.queries, 100_000)
    work.shortlists = index.retrieve(asked, k=work.depth, **quietly)[0].astype(np.int64)
    for line in compare(work, dict(fast_peers(work)), {"store": work.ranker(work.store)}, 100):
        print(f"| {line.name} | {line.time.microseconds()} | {line.speedup:.1f}x | {line.recall} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="by default, all but bm25")
    parser.add_argument("--beir", type=Path, help="the texts, for bm25")
    parser.add_argument("--data", help="their embeddings, for bm25")
    args = parser.parse_args()
    parts = {
        "shapes": lambda: table(SHAPES),
        "spectra": lambda: table(SPECTRA),
        "interfaces": interfaces,
        "overhead": overhead,
        "cold": cold,
        "bm25": lambda: bm25(args.beir, args.data),
    }
    for name in args.parts or list(parts)[:-1]:
        parts[name]()
        print()
