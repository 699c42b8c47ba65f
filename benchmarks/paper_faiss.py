"""Faiss HNSW and IVF on the rotated prefix, then `rerank`, against full width and SQ8.

Measures recall@10 against an exact cosine search, time on one thread, and memory. Indexes are kept
under OUT/indexes, so a second run only searches.
"""

from __future__ import annotations

import argparse
import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from matplotlib.figure import Figure
from reproduction.report import Row, interval, write_csv

import adawidth_fast as aw
from adawidth_fast._util.arrays import Array, Floats
from adawidth_fast._util.files import replace_file
from adawidth_fast.evaluation import recall
from adawidth_fast.formats import read_vectors
from adawidth_fast.timing import time_calls

K = 10
EFFORTS = {"HNSW": (16, 32, 64, 128, 256, 512), "IVF": (4, 8, 16, 32, 64, 128)}
IVF_DEPTHS = (40, 200)
TARGETS = (0.9, 0.95, 0.99)


def unit(vectors: Array) -> Floats:
    copy = np.array(vectors, np.float32, order="C")
    faiss.normalize_L2(copy)
    return copy


def build(family: str, codec: str, vectors: Floats, folder: Path) -> tuple[Any, int]:
    """An index, and its size in bytes."""
    lists = min(int(2 * len(vectors) ** 0.5), len(vectors) // 39)
    factory = f"HNSW16,{codec}" if family == "HNSW" else f"IVF{lists},{codec}"
    path = folder / f"{factory}-{hashlib.sha256(vectors.data).hexdigest()[:16]}.faiss"
    if not path.exists():
        index = faiss.index_factory(vectors.shape[1], factory, faiss.METRIC_INNER_PRODUCT)
        if family == "HNSW":
            index.hnsw.efConstruction = 80
        index.train(vectors[np.random.default_rng(0).permutation(len(vectors))[: 50 * lists]])
        index.add(vectors)
        replace_file(path, faiss.serialize_index(index).tobytes())
    return faiss.read_index(str(path)), path.stat().st_size


def search(index: Any, store: Any, queries: Floats, effort: int, depth: int) -> Array:
    """One pass, or with a depth, a shortlist to rerank. Rotating the queries is part of it."""
    if hasattr(index, "hnsw"):
        index.hnsw.efSearch = effort
    else:
        index.nprobe = effort
    if not depth:
        return index.search(queries, K)[1]
    prepared = store.prepare(queries, threads=1)
    asked = queries if index.d == store.dim else np.ascontiguousarray(prepared.values[:, : index.d])
    return aw.rerank(prepared, store, index.search(asked, depth)[1], K, threads=1).ids


def systems(docs: Floats, store: aw.Store, widths: list[int], folder: Path) -> Iterator[Row]:
    """Each index with its name, its size, and its depths for IVF (none for a single pass)."""
    for family in EFFORTS:
        quantised = build(family, "SQ8", docs, folder)
        indexes = {
            "full width": (build(family, "Flat", docs, folder), ()),
            "SQ8": (quantised, ()),
            "SQ8 + rerank": (quantised, (2 * K,)),
        }
        for width in widths:
            prefixes = unit(store.adapter.transform(docs, width))
            indexes[f"prefix {width} + rerank"] = (
                build(family, "Flat", prefixes, folder),
                IVF_DEPTHS,
            )
        for name, ((index, size), depths) in indexes.items():
            for effort in EFFORTS[family]:
                # A graph search holds `effort` candidates anyway, so all go to the reranker.
                for depth in (effort,) if depths and family == "HNSW" else depths or (0,):
                    yield {
                        "family": family,
                        "system": name,
                        "effort": effort,
                        "depth": depth,
                        "index_mb": size / 1e6,
                        "store_mb": store.info()["bytes"] / 1e6 if depth else 0.0,
                        "index": index,
                    }


def plot(rows: list[Row]) -> Figure:
    figure = Figure((12, 5), layout="constrained")
    for axes, family in zip(figure.subplots(1, 2, sharey=True), EFFORTS, strict=True):
        for system in dict.fromkeys(row["system"] for row in rows):
            chosen = [row for row in rows if (row["family"], row["system"]) == (family, system)]
            times, recalls = np.array(sorted((row["us"], row["recall"]) for row in chosen)).T
            best = recalls == np.maximum.accumulate(recalls)
            label = "{system}: {index_mb:.0f} + {store_mb:.0f} MB".format_map(chosen[0])
            axes.plot(times[best], recalls[best], "o-", label=label)
        axes.set(xscale="log", xlabel="µs a query", ylabel="recall@10", title=family)
        axes.legend(title="index + store")
    return figure


def summarise(rows: list[Row]) -> None:
    print(f"µs a query (20th to 80th percentile) at a recall of at least {TARGETS}")
    for system in dict.fromkeys((row["family"], row["system"]) for row in rows):
        chosen = sorted(
            (row for row in rows if (row["family"], row["system"]) == system),
            key=lambda row: row["us"],
        )
        cells = ["{family} {system}, {index_mb:.0f} + {store_mb:.0f} MB".format_map(chosen[0])]
        for target in TARGETS:
            row = next((row for row in chosen if row["recall"] >= target), None)
            cells.append("{us:.0f} ({us_low:.0f} to {us_high:.0f})".format_map(row) if row else "-")
        print(" | ".join(cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="an .npz with docs and test_queries")
    add("--out", type=Path, required=True)
    add("--widths", type=int, nargs="+", help="of the prefixes; by default a sixth and a third")
    add("--queries", type=int, default=300)
    add("--rounds", type=int, default=5, help="of timing; 0 only builds the indexes")
    options = parser.parse_args()
    docs = unit(read_vectors(options.data))
    queries = unit(read_vectors(options.data, "test_queries")[: options.queries])
    store, folder = aw.Store.build(docs, metric="cosine"), options.out / "indexes"
    folder.mkdir(parents=True, exist_ok=True)
    rows = list(systems(docs, store, options.widths or [store.dim // 6, store.dim // 3], folder))
    if not options.rounds:
        return
    truth = faiss.knn(queries, docs, K, faiss.METRIC_INNER_PRODUCT)[1]
    faiss.omp_set_num_threads(1)
    calls = {
        str(number): partial(search, row.pop("index"), store, queries, row["effort"], row["depth"])
        for number, row in enumerate(rows)
    }
    timings = time_calls(calls, options.rounds)
    for row, call, timing in zip(rows, calls.values(), timings.values(), strict=True):
        row |= interval("recall", recall(call(), truth))
        row |= zip(("us", "us_low", "us_high"), np.array(timing) * 1e6 / len(queries), strict=True)
    write_csv(options.out / "faiss.csv", rows)
    plot(rows).savefig(options.out / "faiss.png")
    summarise(rows)


if __name__ == "__main__":
    main()
