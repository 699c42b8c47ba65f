"""The figures of docs/serving.md and docs/sharding.md. Run with --help.

`build` makes a store in FOLDER from the `docs` of an .npz file, repeated. `ids`, `save` and
`sharded` measure on that store, and `open` on one that `many-ids` makes. `save` changes the
store, so run `sharded` before it: once to make the shards, and again to time them.
"""

import argparse
import itertools
import re
import threading
import time
from pathlib import Path

import numpy as np

import adawidth_fast as aw
from adawidth_fast.distributed import ShardedStore
from adawidth_fast.storage.state import State
from adawidth_fast.timing import time_call, time_calls

DEPTH = 500


def batches(docs, rows):
    for first in range(0, rows, len(docs)):
        yield docs[: rows - first]


def names(rows, length):
    return [f"doc-{row:0{length - 4}}" for row in rows]


def anonymous_megabytes():
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def build(options, docs, queries):
    """Time, CPU time and peak anonymous memory of a streamed build."""
    peak, done = [0], threading.Event()

    def watch():
        while not done.wait(0.005):
            peak[0] = max(peak[0], anonymous_megabytes())

    threading.Thread(target=watch, daemon=True).start()
    ids = names(range(options.rows), options.id_length) if options.id_length else None
    wall, cpu = time.perf_counter(), time.process_time()
    store = aw.Store.build(batches(docs, options.rows), ids=ids, path=options.folder / "store")
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    done.set()
    size = sum(file.stat().st_size for file in store.path.iterdir()) / len(store) / store.width
    print(f"{store}: {wall:.1f} s, {cpu:.1f} CPU s, {peak[0]:.0f} MB, {size:.3f} B a coordinate")


def shortlists(store, docs, queries):
    """Each query's true best, each from a random one of its copies."""
    best = np.argpartition(-(queries @ docs.T), DEPTH, axis=1)[:, :DEPTH]
    copies = np.random.default_rng(0).integers(len(store) // len(docs), size=best.shape)
    return best + copies * len(docs)


def by_row_number(store):
    """The same pages, without the ids."""
    view = store.backend
    return aw.Store(State(view.changed(catalog=view.catalog.empty().with_numbers(len(store)))))


def one_at_a_time(queries, store, candidates):
    pairs = list(zip(queries, candidates, strict=True))
    return lambda: [aw.rerank(query, store, listed, threads=1) for query, listed in pairs]


def show(calls, count, rounds=15):
    timings = time_calls(calls, rounds)
    base = next(iter(timings.values())).median
    for name, timing in timings.items():
        print(f"{name:32} {timing.microseconds(count)} µs, {timing.median / base:.2f}x")


def ids(options, docs, queries):
    """One query with string candidates, beside the same rows by number."""
    named = aw.Store.open(options.folder / "store")
    numbered = by_row_number(named)
    rows = shortlists(named, docs, queries)
    lists = [names(listed, options.id_length) for listed in rows.tolist()]
    assert named.rows(lists).tolist() == rows.tolist()
    forms = {
        "row numbers, array": (numbered, rows),
        "row numbers, list": (numbered, rows.tolist()),
        "strings, list": (named, lists),
        "strings, object array": (named, np.array(lists, object)),
        "strings, fixed-width array": (named, np.array(lists)),
    }
    show({name: one_at_a_time(queries, *form) for name, form in forms.items()}, len(queries))


def save(options, docs, queries):
    """Adding rows and committing them, and a reader's refresh."""
    writer, reader = (aw.Store.open(options.folder / "store") for _ in range(2))
    fresh = (f"new-{number}" for number in itertools.count(len(writer)))
    for count in 1, 1000:
        calls = {
            f"add {count}": lambda n=count: writer.add(docs[:n], list(itertools.islice(fresh, n))),
            "save": writer.save,
            "refresh": reader.refresh,
            "refresh, no change": reader.refresh,
        }
        show(calls, 1)


def many_ids(options, docs, queries):
    """A narrow store with many string ids, for `open`."""
    rows = batches(docs[:, :16], options.rows)
    aw.Store.build(rows, ids=names(range(options.rows), 13), path=options.folder / "many")


def opening(options, docs, queries):
    """Opening a store and looking up 500 ids."""
    path = options.folder / "many"
    wanted = names(range(0, options.rows, options.rows // DEPTH), 13)
    timing = time_call(lambda: aw.Store.open(path).rows(wanted))
    print(f"{aw.Store.open(path)}: {timing.microseconds()} µs")


def sharded(options, docs, queries):
    """Two shards on a local cluster, beside one store; both by row number."""
    one = aw.Store.open(options.folder / "store")
    path = options.folder / "sharded"
    if not path.exists():
        rows = batches(docs, len(one))
        return ShardedStore.build(rows, 2, adapter=one.adapter, path=path).close()
    one = by_row_number(one)
    with ShardedStore.open(path) as many:
        rows, stores = shortlists(many, docs, queries), {"one store": one, "two shards": many}
        np.testing.assert_array_equal(aw.rerank(queries, many, rows), aw.rerank(queries, one, rows))
        show({name: one_at_a_time(queries[:200], stores[name], rows[:200]) for name in stores}, 200)
        calls = {
            f"{name}, batch": lambda store=store: aw.rerank(queries, store, rows)
            for name, store in stores.items()
        }
        show(calls, len(queries))


COMMANDS = {"many-ids": many_ids, "open": opening}
COMMANDS |= {command.__name__: command for command in (build, ids, save, sharded)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="+", choices=COMMANDS)
    parser.add_argument("--data", type=Path, required=True, help="has docs and *_queries")
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--id-length", type=int, default=13, help="of string ids; 0 for none")
    options = parser.parse_args()
    data = np.load(options.data)
    queries = np.concatenate([data["test_queries"], data["train_queries"]])[:1000]
    for name in options.commands:
        COMMANDS[name](options, data["docs"].astype(np.float32), queries.astype(np.float32))
