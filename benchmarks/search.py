"""Time whole-store search beside Faiss, on one thread.

    python benchmarks/search.py DATA.npz    (distinct `docs`, `train_queries` and `test_queries`)

Approximate indexes are tuned, on the training queries, to the cheapest setting with 0.99 recall.
"""

import argparse

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

import adawidth_fast as aw
from adawidth_fast.adapter.closed_form import principal_directions, sample_rows
from adawidth_fast.formats import read_npz
from adawidth_fast.timing import time_calls

K, RECALL, BATCH, SINGLES = 10, 0.99, 500, 20
FP16_SLACK = 5e-4  # a result this close to the k-th true score counts as right


def recall(docs, queries, ids, truth):
    found, wanted = (
        np.einsum("qkd,qd->qk", docs[rows].astype("f8"), queries) for rows in (ids, truth)
    )
    return (found >= wanted.min(axis=1, keepdims=True) - FP16_SLACK).mean()


def fast_scan(docs, sample, flat, values_a_code):
    """4-bit product codes, then an exact rerank of the fewest candidates that reach the recall."""
    dim = docs.shape[1]
    codes = faiss.IndexPQFastScan(dim, dim // values_a_code, 4, faiss.METRIC_INNER_PRODUCT)
    codes.train(docs[:20_000])
    codes.add(docs)
    index, truth = faiss.IndexRefine(codes, flat), flat.search(sample, K)[1]
    for index.k_factor in (1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128):
        if recall(docs, sample, index.search(sample, K)[1], truth) >= RECALL:
            break
    return f"PQ{codes.M}x4 fast-scan, rerank {index.k_factor * K:.0f}", index


def contenders(docs, sample, panorama):
    dim = docs.shape[1]
    flat = faiss.IndexFlatIP(dim)
    flat.add(docs)
    yield "IndexFlatIP", lambda q: flat.search(q, K)[1]
    basis = np.ascontiguousarray(principal_directions(sample_rows(docs, "docs"), dim), "f4")
    for levels in panorama:
        index = faiss.IndexFlatIPPanorama(dim, levels)
        index.add(docs @ basis)
        yield f"Panorama, {levels} levels", lambda q, index=index: index.search(q @ basis, K)[1]
    for values_a_code in (2, 4):
        name, index = fast_scan(docs, sample[:300], flat, values_a_code)
        yield name, lambda q, index=index: index.search(q, K)[1]
    store = aw.Store.build(docs)
    for name, plan in {"Exact": None, "Cascade": aw.Cascade.fit(store, sample, k=K)}.items():
        yield name, lambda q, plan=plan: aw.search(q, store, K, plan, threads=1).ids


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--batch", type=int, default=BATCH)
    parser.add_argument("--levels", type=int, nargs="*", default=[8, 16], help="Panorama's")
    args = parser.parse_args()
    data = read_npz(args.data)
    docs, sample, queries = (
        np.ascontiguousarray(part, np.float32)
        for part in (data.docs, data.train.queries[:1000], data.test.queries[: args.batch])
    )
    searches = dict(contenders(docs, sample, args.levels))
    with threadpool_limits(1):
        found = {}
        batch = time_calls(
            {name: lambda n=name: found.update({n: searches[n](queries)}) for name in searches}, 3
        )
        single = time_calls(
            {
                name: lambda search=search: [search(queries[i : i + 1]) for i in range(SINGLES)]
                for name, search in searches.items()
            },
            3,
        )
    print(f"{len(docs)} x {docs.shape[1]}, Faiss {faiss.__version__}; µs a query\n")
    print(f"| | one query | a batch of {len(queries)} | recall |\n|---|---|---|---|")
    for name in searches:
        times = single[name].microseconds(SINGLES), batch[name].microseconds(len(queries))
        right = recall(docs, queries, found[name], found["IndexFlatIP"])
        print(f"| {name} | {times[0]} | {times[1]} | {right:.3f} |")


if __name__ == "__main__":
    main()
