"""Each plan's quality, bytes and time, by the AdaWidth paper's protocol, on one thread.

    python benchmarks/plans.py DATA.npz    (with training and test queries, and their qrels)

The store is cosine, with the closed-form adapter. Shortlists are the top 500 by inner product over
the encoder's own first 64 coordinates. Plans are fitted on the training queries.
"""

import argparse
from dataclasses import replace

import numpy as np

import adawidth_fast as aw
from adawidth_fast._util.qrels import ndcg
from adawidth_fast.evaluation import recall
from adawidth_fast.formats import read_npz
from adawidth_fast.timing import time_calls

SPLITS = 30


def mean_recall_over_splits(store, queries, candidates, target):
    prepared, rng, recalls = store.prepare(queries), np.random.default_rng(0), []
    exact = aw.rerank(prepared, store, candidates).ids
    for _ in range(SPLITS):
        fit, test = np.array_split(rng.permutation(len(queries)), 2)
        plan = aw.Cascade.fit(store, prepared[fit], candidates[fit], recall=target)
        found = aw.rerank(prepared[test], store, candidates[test], plan=plan)
        recalls.append(recall(found.ids, exact[test]).mean())
    return np.mean(recalls), min(recalls)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--splits", action="store_true", help="check the Cascade's promise instead")
    args = parser.parse_args()
    docs, _, train, test = read_npz(args.data)
    store = aw.Store.build(docs, metric="cosine")
    queries, sample = test.queries.astype("f4"), train.queries[:3000]
    candidates, mined = (aw.search(q, docs, 500, aw.Prefix(64)).ids for q in (queries, sample))
    candidates = np.random.default_rng(0).permuted(candidates, axis=1)
    if args.splits:
        for target in (0.9, 0.95, 0.99):
            mean, lowest = mean_recall_over_splits(store, queries, candidates, target)
            print(f"target {target}: mean recall {mean:.4f}, lowest {lowest:.4f}")
        return

    qrels = {query: grades for query, grades in train.qrels.items() if query < len(sample)}
    router = aw.Router.fit(store, sample, mined, qrels, mean_width=96)
    plans = {
        "`Exact()`": aw.Exact(),
        "`Cascade`, 0.99": aw.Cascade.fit(store, sample, mined),
        "`Cascade`, 0.99, from 32": aw.Cascade.fit(store, sample, mined, widths=(32, 64, 128, 256)),
        "`Router`, 96": router,
        "`Router`, 96, no labels": aw.Router.fit(store, sample, mined, mean_width=96),
        "`Router` that never widens": replace(router, price=4.0),
        **{f"`Prefix({width})`": aw.Prefix(width) for width in (64, 96, 128, 256)},
    }

    def run(plan):
        return aw.rerank(queries, store, candidates, plan=plan, threads=1).ids

    times = time_calls({name: lambda plan=plan: run(plan) for name, plan in plans.items()}, 15)
    print("| plan | NDCG@10 | recall | mean width | kB | µs |\n" + "|---" * 6 + "|")
    for name, plan in plans.items():
        ids, cost = run(plan), aw.explain(queries, store, candidates, plan=plan)
        print(
            f"| {name} | {ndcg(ids, test.qrels).mean():.3f} | {recall(ids, run(None)).mean():.3f} "
            f"| {cost.mean_width.mean():.0f} | {cost.bytes_read.mean() / 1e3:.0f} "
            f"| {times[name].microseconds(len(queries))} |"
        )
    chosen = aw.explain(queries, store, candidates, plan=router).mean_width
    at_random = sum(
        ndcg(run(aw.Prefix(width)), test.qrels).mean() * (chosen == width).mean()
        for width in router.widths
    )
    print(f"\nThe Router's widths, dealt at random: NDCG@10 {at_random:.3f}")


if __name__ == "__main__":
    main()
