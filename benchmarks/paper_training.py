"""Adapter.train's quality and time under its defaults, beside the documents' plain eigenvectors.

NDCG@10 by prefix cosine on the paper's shortlists, with paired 95% intervals over test queries.
"""

import argparse
import time
from functools import partial

import numpy as np
from reproduction.protocol import shortlists
from reproduction.report import interval

import adawidth_fast as aw
from adawidth_fast._util.qrels import ndcg
from adawidth_fast.formats import read_npz


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="an .npz with judged train and test queries")
    parser.add_argument("--width", type=int, default=64)
    options = parser.parse_args()
    docs, _, train, test = read_npz(options.data)
    if train is None or test is None or not train.qrels or not test.qrels:
        raise SystemExit(
            f"{options.data} lacks judged train or test queries; pass a file with both"
        )
    docs, queries = docs.astype(np.float32), test.queries.astype(np.float32)
    candidates = shortlists(queries, docs, [-1] * len(queries))

    def quality(columns: np.ndarray) -> np.ndarray:
        found = aw.rerank(queries @ columns, docs @ columns, candidates, metric="cosine")
        return ndcg(found.ids, test.qrels)[sorted(test.qrels)]

    eigenvectors = np.linalg.eigh((docs.T @ docs).astype(np.float64))[1][:, ::-1].astype(np.float32)
    plain = quality(eigenvectors[:, : options.width])
    print(f"full width {quality(eigenvectors).mean():.4f}, eigenvectors {plain.mean():.4f}")
    trainer = partial(aw.Adapter.train, docs, train.queries, metric="cosine")
    for name, make in {
        "Adapter.fit": partial(aw.Adapter.fit, docs),
        "no labels": trainer,
        "labels": partial(trainer, train.qrels),
    }.items():
        start = time.perf_counter()
        adapter = make()
        seconds = time.perf_counter() - start
        found = quality(adapter.matrix[:, : options.width])
        gain = "{gain:+.2f} points ({gain_low:+.2f} to {gain_high:+.2f})".format_map(
            interval("gain", 100 * (found - plain))
        )
        print(f"{name:12}{found.mean():.4f}, {gain}, {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
