"""Times `range_search`, `exclude` and a filter for each query against torch, on one thread.

    python benchmarks/mining.py DATA.npz --rows 100000

Torch does each job exactly, in float32, in several ways, and the fastest of them is the peer.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from distinct_rows import load
from threadpoolctl import threadpool_limits

import adawidth_fast as aw
from adawidth_fast.evaluation import recall
from adawidth_fast.timing import time_calls

K, EXCLUDED, HITS = 10, 5, 20  # for each query: results, ids left out, and hits in range on average
BLOCK = 100  # scores under one maximum
TILE = 2000  # rows whose scores stay in the cache
OURS = "adawidth"

Ways = dict[str, Callable[[], list | np.ndarray]]  # each returns every query's ids


def by_query(hits: torch.Tensor, scores: torch.Tensor, queries: int) -> list[np.ndarray]:
    """From pairs of (query, row) to each query's rows, best first."""
    order = scores.argsort(descending=True)
    order = order[hits[order, 0].argsort(stable=True)]
    ends = torch.bincount(hits[:, 0], minlength=queries).cumsum(0)
    return np.split(hits[order, 1].numpy(), ends[:-1].numpy())


def range_ways(queries: torch.Tensor, docs: torch.Tensor, store: aw.Store) -> Ways:
    floor = float((queries @ docs.T).flatten().topk(HITS * len(queries)).values[-1])

    def compare(tile: int, by_blocks: bool) -> list[np.ndarray]:
        hits, scores = [], []
        for first in range(0, len(docs), tile):
            products = queries @ docs[first : first + tile].T
            if by_blocks:
                blocks = products.view(len(queries), -1, BLOCK)
                query, block = (blocks.amax(2) >= floor).nonzero(as_tuple=True)
                place, within = (blocks[query, block] >= floor).nonzero(as_tuple=True)
                query, row = query[place], block[place] * BLOCK + within
            else:
                query, row = (products >= floor).nonzero(as_tuple=True)
            hits.append(torch.stack([query, row + first], 1))
            scores.append(products[query, row])
        return by_query(torch.cat(hits), torch.cat(scores), len(queries))

    def ours() -> list[np.ndarray]:
        offsets, _, ids = aw.range_search(queries.numpy(), store, floor, threads=1)
        return np.split(ids, offsets[1:-1])

    return {
        "matmul and nonzero": partial(compare, len(docs), False),
        "in tiles": partial(compare, TILE, False),
        "in tiles, with block maxima": partial(compare, TILE, True),
        OURS: ours,
    }


def top_by_blocks(scores: torch.Tensor, k: int) -> torch.Tensor:
    """The top k lie in the k blocks with the greatest maxima."""
    blocks = scores.view(len(scores), -1, BLOCK)
    chosen = blocks.amax(2).topk(min(k, blocks.shape[1]), sorted=False).indices
    places = blocks[torch.arange(len(scores))[:, None], chosen].flatten(1).topk(k).indices
    return chosen.gather(1, places // BLOCK) * BLOCK + places % BLOCK


def exclude_ways(queries: torch.Tensor, docs: torch.Tensor, store: aw.Store) -> Ways:
    excluded = (queries @ docs.T).topk(EXCLUDED).indices  # as a query's positives are near it
    scores = torch.empty(len(queries), len(docs))

    def masked() -> torch.Tensor:
        return torch.matmul(queries, docs.T, out=scores).scatter_(1, excluded, -torch.inf)

    return {
        "matmul, scatter and topk": lambda: masked().topk(K).indices.numpy(),
        "with block maxima": lambda: top_by_blocks(masked(), K).numpy(),
        OURS: lambda: aw.search(queries.numpy(), store, K, exclude=excluded.numpy(), threads=1).ids,
    }


def filter_ways(queries: torch.Tensor, docs: torch.Tensor, store: aw.Store, tenants: int) -> Ways:
    """Rows belong to tenants at random, and each query may see one tenant's."""
    rng = np.random.default_rng(0)
    rows_of = np.array_split(rng.permutation(len(docs)), tenants)
    rows_of = [np.sort(rows) for rows in rows_of]
    asker = rng.integers(tenants, size=len(queries))
    subsets, copies = list(map(store.subset, rows_of)), [docs[rows] for rows in rows_of]
    allow = [subsets[tenant] for tenant in asker]

    def by_tenant(matrix_of: Callable[[int], torch.Tensor]) -> np.ndarray:
        ids = np.empty((len(queries), K), np.int64)
        for tenant in np.unique(asker):
            places = np.flatnonzero(asker == tenant)
            best = (queries[places] @ matrix_of(tenant).T).topk(K).indices
            ids[places] = rows_of[tenant][best.numpy()]
        return ids

    def gathered(tenant: int) -> torch.Tensor:
        return docs.index_select(0, torch.from_numpy(rows_of[tenant]))

    return {
        "gathering each tenant's rows": partial(by_tenant, gathered),
        "on a copy kept for each tenant": partial(by_tenant, copies.__getitem__),
        OURS: lambda: aw.search(queries.numpy(), store, K, allow=allow, threads=1).ids,
    }


def report(job: str, ways: Ways, queries: int, rounds: int) -> None:
    times, expected = time_calls(ways, rounds), next(iter(ways.values()))()
    print(f"\n{job}")
    for name, time in times.items():
        found = recall(ways[name](), expected).mean()
        print(f"  {name:32}recall {found:.4f}  {time.microseconds(queries)}")
    our_time = times.pop(OURS).median
    print(f"  {min(time.median for time in times.values()) / our_time:.2f}x torch's best")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=100_000, help=f"rounded up to {BLOCK}s")
    parser.add_argument("--queries", type=int, default=500, help="in the batch")
    parser.add_argument("--tenants", type=int, nargs="+", default=[10, 100])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    docs, train, _ = load(options.data, -(-options.rows // BLOCK) * BLOCK)
    queries = train[: options.queries]
    given = torch.from_numpy(queries), torch.from_numpy(docs), aw.Store.build(docs, progress=False)
    jobs = {f"range_search, {HITS} hits": range_ways, f"exclude, {EXCLUDED} ids": exclude_ways}
    for tenants in options.tenants:
        jobs[f"a filter for each query, {tenants} tenants"] = partial(filter_ways, tenants=tenants)

    print(f"{len(docs)} x {docs.shape[1]}, {len(queries)} queries, torch {torch.__version__}")
    print("µs a query: the median (20th to 80th percentile)")
    with threadpool_limits(1):
        torch.set_num_threads(1)
        for job, ways in jobs.items():
            report(job, ways(*given), len(queries), options.rounds)


if __name__ == "__main__":
    main()
