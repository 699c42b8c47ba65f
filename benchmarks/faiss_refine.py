"""Whole searches, on one thread: one Faiss first stage under Faiss's refiners and under ours.

python benchmarks/faiss_refine.py DATA.npz    (`docs` and `test_queries`, of unit length)
"""

import argparse
from functools import partial
from typing import Any

import faiss
import numpy as np

import adawidth_fast as aw
from adawidth_fast.evaluation import recall
from adawidth_fast.formats import read_vectors
from adawidth_fast.integrations.faiss import RefinedIndex
from adawidth_fast.timing import time_calls

K = 10
PANORAMA_LEVELS = (2, 3, 4, 8)
INNER_PRODUCT = faiss.METRIC_INNER_PRODUCT


def first_stages(docs: np.ndarray) -> dict[str, Any]:
    dim = docs.shape[1]
    names = (f"PQ{dim // 4}x4fs", f"IVF256,PQ{dim // 8}x4fs")
    stages = {name: faiss.index_factory(dim, name, INNER_PRODUCT) for name in names}
    stages[names[1]].nprobe = 32
    # Sign bits under Hamming distance. IndexRefine takes no IndexBinary, and orders its results
    # by the base index's metric.
    stages["binary"] = faiss.IndexLSH(dim, dim, False, False)
    stages["binary"].metric_type = INNER_PRODUCT
    sample = docs[np.random.default_rng(0).permutation(len(docs))[:20000]]
    for index in stages.values():
        index.train(sample)
        index.add(docs)
    return stages


def panorama(docs: np.ndarray, rotation: np.ndarray, levels: int) -> Any:
    """It gets our rotation, since Faiss's PCA centres the rows and so changes inner products."""
    dim = docs.shape[1]
    transform = faiss.LinearTransform(dim, dim, False)
    faiss.copy_array_to_vector(rotation.T.ravel(), transform.A)
    transform.is_trained = True
    index = faiss.IndexPreTransform(transform, faiss.IndexFlatIPPanorama(dim, levels, 1))
    index.add(docs)
    return index


def search(index: Any, queries: np.ndarray, k: int, batch: int) -> np.ndarray:
    starts = range(0, len(queries), batch)
    return np.concatenate([index.search(queries[at : at + batch], k)[1] for at in starts])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--queries", type=int, default=200)
    parser.add_argument("--depths", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 200])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    docs = read_vectors(options.data).astype(np.float32)
    queries = read_vectors(options.data, "test_queries")[: options.queries].astype(np.float32)

    flat = faiss.IndexFlatIP(docs.shape[1])
    flat.add(docs)
    store, stages, truth = aw.Store.build(docs), first_stages(docs), flat.search(queries, K)[1]
    refiners = {"IndexRefineFlat": (faiss.IndexRefine, flat)}
    for levels in PANORAMA_LEVELS:
        refiner = panorama(docs, store.adapter.matrix, levels)
        refiners[f"Panorama, {levels} levels"] = faiss.IndexRefinePanorama, refiner
    faiss.omp_set_num_threads(1)

    print(f"{len(docs)} x {docs.shape[1]}, {len(queries)} queries, Faiss {faiss.__version__}")
    parts = stages | {name: index for name, (_, index) in refiners.items()}
    for name, index in parts.items():
        print(f"{name:22}{len(faiss.serialize_index(index)) / 1e6:7.1f} MB")
    print(f"{'adawidth':22}{store.info()['bytes'] / 1e6:7.1f} MB")

    for stage, base in stages.items():
        indexes = {name: wrap(base, index) for name, (wrap, index) in refiners.items()}
        indexes["adawidth"] = RefinedIndex(base, store)
        for depth in options.depths:
            for index in indexes.values():
                index.k_factor = depth / K
            for batch in options.batches:
                print(f"\n{stage}, {depth} candidates, batches of {batch}: recall@{K}, µs a query")
                calls = {"first stage alone": partial(search, base, queries, depth, batch)}
                calls |= {
                    name: partial(search, i, queries, K, batch) for name, i in indexes.items()
                }
                for name, time in time_calls(calls, options.rounds).items():
                    found = recall(calls[name]()[:, :K], truth).mean()
                    print(f"{name:22}{found:.4f}  {time.microseconds(len(queries))}")


if __name__ == "__main__":
    main()
