"""Whole searches, on one thread: one Faiss first stage under Faiss's refiners and under ours.

    python benchmarks/faiss_refine.py DATA.npz
    python benchmarks/faiss_refine.py --dims 128 384 768 1536    (synthetic vectors)

Prints µs a query as the median (20th to 80th percentile). Every refiner gets the same shortlists.
"rotated" is a `Store.build(docs)` in place of the store that `RefinedIndex` makes for itself.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from distinct_rows import grown, load
from threadpoolctl import threadpool_limits

import adawidth_fast as aw
from adawidth_fast.bench import synthetic
from adawidth_fast.evaluation import recall
from adawidth_fast.integrations.faiss import RefinedIndex
from adawidth_fast.timing import time_calls

K = 10
METRICS = {"ip": faiss.METRIC_INNER_PRODUCT, "l2": faiss.METRIC_L2}
FLAT, OURS = "IndexRefineFlat", "ours"


def panorama(base: Any, docs: np.ndarray, rotation: np.ndarray, levels: int) -> Any:
    """It gets our rotation, since Faiss's PCA centres the rows and so changes inner products."""
    transform = faiss.LinearTransform(base.d, base.d, False)
    faiss.copy_array_to_vector(rotation.T.ravel(), transform.A)
    transform.is_trained = True
    by_distance = base.metric_type == faiss.METRIC_L2
    kind = faiss.IndexFlatL2Panorama if by_distance else faiss.IndexFlatIPPanorama
    refiner = faiss.IndexPreTransform(transform, kind(base.d, levels, 1))
    refiner.add(docs)
    return faiss.IndexRefinePanorama(base, refiner)


def refiners(docs: np.ndarray, options: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    dim = docs.shape[1]
    base = faiss.index_factory(
        dim, options.index or f"IVF256,PQ{dim // 4}x4fs", METRICS[options.metric]
    )
    base.train(docs[:20_000])
    if inverted := faiss.try_extract_index_ivf(base):
        inverted.nprobe = options.probes
    indexes = {FLAT: faiss.IndexRefineFlat(base)}
    indexes[FLAT].add(docs)
    rotated = aw.Store.build(docs, metric=options.metric, progress=False)
    for levels in options.levels:
        indexes[f"Panorama {levels}"] = panorama(base, docs, rotated.adapter.matrix, levels)
    return base, indexes | {OURS: RefinedIndex(base, docs), "rotated": RefinedIndex(base, rotated)}


def search(index: Any, batches: list[np.ndarray], k: int) -> list[np.ndarray]:
    return [index.search(batch, k)[1] for batch in batches]


def compare(docs: np.ndarray, queries: np.ndarray, options: argparse.Namespace) -> None:
    base, indexes = refiners(docs, options)
    truth = faiss.knn(queries, docs, K, base.metric_type)[1]
    columns = ["candidates", "batch", "recall: Faiss, ours", "first stage", *indexes, "flat / ours"]
    print(f"\n{len(docs)} x {docs.shape[1]}, {options.metric}, Faiss {faiss.__version__}\n")
    print(f"| {' | '.join(columns)} |\n{'|--:' * len(columns)}|")
    for depth in options.depths:
        for index in indexes.values():
            index.k_factor = depth / K
        for size in options.batches:
            batches = np.split(queries, range(size, len(queries), size))
            calls = {"first stage": partial(search, base, batches, depth)}
            calls |= {name: partial(search, index, batches, K) for name, index in indexes.items()}
            with threadpool_limits(1):
                times = time_calls(calls, options.rounds)
            found = (recall(np.concatenate(calls[name]()), truth).mean() for name in (FLAT, OURS))
            cells = [depth, size, ", ".join(f"{share:.3f}" for share in found)]
            cells += [time.microseconds(len(queries)) for time in times.values()]
            print(
                "|",
                *(f"{cell} |" for cell in cells),
                f"{times[FLAT].median / times[OURS].median:.2f} |",
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--dims", type=int, nargs="+", default=[128, 384, 768, 1536])
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--metric", choices=METRICS, default="ip")
    parser.add_argument("--index", help="for index_factory; by default IVF256 with PQ fast-scan")
    parser.add_argument("--probes", type=int, default=16)
    parser.add_argument("--levels", type=int, nargs="*", default=[4, 8], help="Panorama's")
    parser.add_argument("--queries", type=int, default=500)
    parser.add_argument("--depths", type=int, nargs="+", default=[20, 50, 100, 200, 1000])
    parser.add_argument("--batches", type=int, nargs="+", default=[1])
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    if options.data:
        docs, _, queries = load(options.data, options.rows)
        compare(docs, queries[: options.queries], options)
    for dim in [] if options.data else options.dims:
        docs, queries = synthetic(min(options.rows, 20_000), options.queries, dim, decay=0.75)
        compare(grown(docs, options.rows), queries, options)


if __name__ == "__main__":
    main()
