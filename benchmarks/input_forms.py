"""The time to build a store from each form of the same vectors, beside a NumPy array's.

python benchmarks/input_forms.py    (needs pandas, polars, pyarrow, datasets, ml_dtypes and torch)
"""

import argparse
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import datasets
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import adawidth_fast as aw
from adawidth_fast.bench import synthetic
from adawidth_fast.cli.build import build
from adawidth_fast.timing import time_calls


def report(calls: Mapping[str, Callable[[], object]]) -> None:
    times = time_calls(calls)
    baseline = next(iter(times.values())).median
    for name, (median, low, high) in times.items():
        print(f"{name:34}{median:.2f} s ({low:.2f} to {high:.2f})   {median / baseline:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--dim", type=int, default=768)
    options = parser.parse_args()
    docs, _ = synthetic(options.rows, 1, options.dim)
    lists = pa.FixedSizeListArray.from_arrays(docs.ravel(), options.dim).cast(
        pa.list_(pa.float32())
    )
    table = pa.Table.from_batches(pa.table({"x": lists}).to_batches(1000))
    forms = {
        "NumPy": docs,
        "NumPy bfloat16": docs.astype(ml_dtypes.bfloat16),
        "Arrow": table["x"],
        "polars": pl.Series(lists),
        "pandas, arrays": table["x"].to_pandas(),
        "pandas, lists of Python floats": pd.Series(docs.tolist()),
        "Hugging Face": datasets.Dataset(table)["x"],
        "Hugging Face, shuffled": datasets.Dataset(table).shuffle(0)["x"],
        "list of tensors": list(torch.from_numpy(docs)),
    }
    report({name: partial(aw.Store.build, form) for name, form in forms.items()})
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "docs.npy", docs)
        pq.write_table(table, folder / "docs.parquet")
        files = ("docs.npy", "docs.parquet")
        report({f"adawidth build {f}": partial(build, folder / f, folder / "out") for f in files})


if __name__ == "__main__":
    main()
