"""Vectors and ids as people hold them give what a NumPy array gives."""

import subprocess
import sys
import uuid

import datasets
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_array_equal

import adawidth_fast as aw
from adawidth_fast.adapter import closed_form
from vectors import embeddings, shortlists

# Values that bfloat16 and float16 hold exactly, so that every form has the same numbers.
DOCS, QUERIES = (np.round(part * 128) / 128 for part in embeddings(300, 6, 24))
CANDIDATES = shortlists(QUERIES, DOCS, 20)
NAMES = [f"d{row}" for row in range(len(DOCS))]
STORE, NAMED = aw.Store.build(DOCS), aw.Store.build(DOCS, ids=NAMES)


def arrow(rows, kind=None):
    return pa.array([row if row is None else list(row) for row in rows], kind)


def in_chunks(rows, size):
    whole = arrow([rows[0], *rows])[1:]  # a slice, whose values start at an offset
    return pa.chunked_array(
        [whole[:0], *(whole[at : at + size] for at in range(0, len(rows), size))]
    )


def data_set(rows):
    return datasets.Dataset(pa.table({"x": arrow(rows), "other": range(len(rows))}))


def reordered_data_set(rows):
    return data_set(rows[::-1]).select(range(len(rows) - 1, -1, -1))["x"]


def nested_data_set(rows):
    fields = pa.StructArray.from_arrays([pa.nulls(len(rows)), arrow(rows)], ["a", "x"])
    return datasets.Dataset(pa.table({"outer": fields}))["outer"]["x"]


def backwards_index(rows):
    return pd.Series(list(rows), index=range(len(rows))[::-1])


COLUMNS = {
    "arrow": arrow,
    "arrow chunks": lambda rows: in_chunks(rows, 70),
    "arrow tiny chunks": lambda rows: in_chunks(rows, 1),
    "pandas arrays": lambda rows: backwards_index([r if r is None else np.array(r) for r in rows]),
    "pandas lists": lambda rows: backwards_index(arrow(rows).to_pylist()),
    "pandas arrow": lambda rows: arrow(rows).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda rows: pl.Series(arrow(rows)),
    "polars chunks": lambda rows: pl.concat([pl.Series(c) for c in in_chunks(rows, 70).chunks]),
    "hugging face": lambda rows: data_set(rows)["x"],
    "hugging face reordered": reordered_data_set,
    "hugging face nested": nested_data_set,
}


class DLPackOnly:
    """A device array that gives its values only when asked for a copy on the host."""

    def __init__(self, values):
        self.values = values

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, dl_device=None, **options):
        if dl_device != (1, 0):
            raise BufferError("not on the host")
        return self.values.__dlpack__(**options)


class LikeCuPy(DLPackOnly):
    __cuda_array_interface__ = None
    ndim = property(lambda self: self.values.ndim)
    shape = property(lambda self: self.values.shape)
    take = None

    def __init__(self, values, copied=None):
        self.values, self.copied = values, [] if copied is None else copied

    def __len__(self):
        return len(self.values)

    def __getitem__(self, rows):
        return LikeCuPy(self.values[rows], self.copied)

    def get(self):
        self.copied.append(len(self.values))
        return self.values.copy()


class LikeCudaTensor(torch.Tensor):
    device = torch.device("cuda:0")

    def numpy(self):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    def cpu(self):
        return self.as_subclass(torch.Tensor)


def cuda(rows):
    return torch.tensor(rows).as_subclass(LikeCudaTensor)


VECTORS = {
    **COLUMNS,
    "arrow fixed": lambda rows: arrow(rows, pa.list_(pa.float32(), 24)),
    "arrow large": lambda rows: arrow(rows, pa.large_list(pa.float32())),
    "arrow halves": lambda rows: arrow(rows.astype(np.float16)),
    "arrow tensors": pa.FixedShapeTensorArray.from_numpy_ndarray,
    "polars arrays": pl.Series,
    "pandas frame": pd.DataFrame,
    "pandas tensors": lambda rows: pd.Series(np.fromiter(torch.tensor(rows), object)),
    "hugging face as torch": lambda rows: data_set(rows).with_format("torch")["x"],
    "hugging face transformed": lambda rows: data_set(-rows).with_transform(
        lambda batch: {"x": -np.array(batch["x"])}
    )["x"],
    "bfloat16": lambda rows: rows.astype(ml_dtypes.bfloat16),
    "bfloat16 rows": lambda rows: list(rows.astype(ml_dtypes.bfloat16)),
    "tensors": lambda rows: list(torch.tensor(rows).bfloat16().requires_grad_()),
    "cupy": LikeCuPy,
    "cupy rows": lambda rows: list(map(LikeCuPy, rows)),
    "dlpack": DLPackOnly,
}
ONLY_TO_FIT = {
    "cuda": cuda,
    "cuda rows": lambda rows: list(cuda(rows)),
    "batches": lambda rows: [cuda(rows[:2]), LikeCuPy(rows[2:4]), backwards_index(rows[4:])],
}


def each(forms):
    return pytest.mark.parametrize("form", forms.values(), ids=forms)


@each(VECTORS | ONLY_TO_FIT)
def test_documents_give_the_same_store_and_adapter(form, monkeypatch):
    store = aw.Store.build(form(DOCS))
    assert_array_equal(store.vectors(), STORE.vectors())
    store.add(form(DOCS[:7]))
    assert_array_equal(store.vectors()[300:], STORE.vectors()[:7])
    monkeypatch.setattr(closed_form, "sample_size", lambda dim: 50)
    fitted = aw.Adapter.fit(form(DOCS), form(QUERIES))
    assert fitted.fingerprint == aw.Adapter.fit(DOCS, QUERIES).fingerprint


@each(VECTORS)
def test_queries_give_the_same_results(form):
    for ours, expected in zip(
        aw.rerank(form(QUERIES), STORE, CANDIDATES),
        aw.rerank(QUERIES, STORE, CANDIDATES),
        strict=True,
    ):
        assert_array_equal(ours, expected)


@each(COLUMNS)
def test_a_column_is_a_plain_matrix_too(form):
    expected = aw.rerank(QUERIES, DOCS, CANDIDATES)
    assert_array_equal(aw.rerank(QUERIES, form(DOCS), CANDIDATES), expected)


def test_a_device_gives_up_only_the_rows_that_are_read(monkeypatch):
    monkeypatch.setattr(closed_form, "sample_size", lambda dim: 50)
    docs = LikeCuPy(DOCS)
    aw.Adapter.fit(docs)
    assert docs.copied == [50]
    with pytest.raises(ValueError, match=r"queries is on cuda:0.*queries\.cpu\(\)"):
        aw.rerank(cuda(QUERIES), STORE, CANDIDATES)


@pytest.mark.parametrize("form", [pd.Series, pl.Series, pa.array, cuda, LikeCuPy])
def test_one_vector_is_added_in_any_form(form):
    store = aw.Store.build(DOCS)
    store.add(form(DOCS[5]))
    assert_array_equal(store.vectors(300), STORE.vectors(5))


@each(COLUMNS)
@pytest.mark.parametrize(
    ("row", "message"),
    [
        (None, r"\[200\] is null"),
        (DOCS[0, :5], "unequal length: 24 in row 0 and 5 in row 200"),
        (DOCS[0, :0], "unequal length: 24 in row 0 and 0 in row 200"),
        ([None, *DOCS[0, 1:]], r"\[200, 0\] is nan"),
    ],
    ids=["null", "short", "empty", "null value"],
)
def test_a_bad_row_is_named(form, row, message):
    rows = form([*DOCS[:200], row, *DOCS[201:]])
    for call in (aw.Store.build, aw.Adapter.fit, STORE.prepare):
        with pytest.raises(ValueError, match=message):
            call(rows)


@pytest.mark.parametrize(
    "docs",
    [pd.Series(NAMES), pa.array(NAMES), arrow([NAMES]), pd.DataFrame({"x": list(DOCS)})],
    ids=["pandas", "arrow", "lists of text", "frame"],
)
def test_what_is_no_column_of_vectors_is_refused(docs):
    with pytest.raises(TypeError, match=r"must hold numbers.*one column of lists"):
        aw.Store.build(docs)


@each(COLUMNS)
@pytest.mark.parametrize("ragged", [False, True])
def test_candidates_may_be_a_column(form, ragged):
    lists = [row[: 3 * (5 - i) if ragged else None] for i, row in enumerate(CANDIDATES)]
    expected = aw.rerank(QUERIES, STORE, [row.tolist() for row in lists])
    for kind in (np.int64, np.uint32, np.uint64):
        found = aw.rerank(QUERIES, STORE, form([row.astype(kind) for row in lists]))
        assert_array_equal(found, expected)
    found = aw.rerank(QUERIES, NAMED, form([[NAMES[doc] for doc in row] for row in lists]))
    assert_array_equal(found.ids, np.array([*NAMES, None])[expected.ids])
    with pytest.raises(ValueError, match=r"candidates\[2\] is null"):
        aw.rerank(QUERIES, STORE, form([*lists[:2], None, *lists[3:]]))


@pytest.mark.parametrize(
    "form",
    [
        pa.array,
        lambda ids: pa.array(ids).dictionary_encode(),
        pl.Series,
        lambda ids: pd.Series(pd.array(ids), index=range(len(ids))[::-1]),
        lambda ids: datasets.Dataset.from_dict({"id": ids})["id"],
    ],
)
@pytest.mark.parametrize("ids", [NAMES, [2**62 + row for row in range(300)]], ids=["text", "large"])
def test_ids_may_be_a_column(form, ids):
    assert aw.Store.build(DOCS, ids=form(ids)).ids.tolist() == ids
    with pytest.raises(TypeError, match=r"ids\[7\] is (None|<NA>|nan)"):
        aw.Store.build(DOCS, ids=form([*ids[:7], None, *ids[8:]]))


def test_a_column_of_uuids_gives_their_text():
    ids = [uuid.UUID(int=row * 2**100 + row % 2) for row in range(300)]
    column = pa.array([id_.bytes for id_ in ids], pa.uuid())
    assert aw.Store.build(DOCS, ids=column).ids.tolist() == list(map(str, ids))


def test_polars_needs_no_pyarrow():
    program = (
        "import sys; sys.modules['pyarrow'] = None; import polars as pl, adawidth_fast as aw;"
        "store = aw.Store.build(pl.Series([[1.0, 0.0], [0.0, 1.0]]), ids=pl.Series(['a', 'b']));"
        "print(aw.rerank(pl.Series([[0.0, 2.0]]), store, pl.Series([['a', 'b']]), k=1).ids)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=600)
    assert done.stdout == b"[['b']]\n", done.stderr
