import json
import re
import tracemalloc

import numpy as np
import pytest
from store_checks import DIM, contents, random_rows, small_store

import adawidth_fast as aw
from adawidth_fast.storage import encoding
from vectors import embeddings, shortlists, unit

DOCS, QUERIES = embeddings(600, 20, DIM)
ADAPTER = aw.Adapter.fit(DOCS)


def reusing_one_buffer(docs, size):
    buffer = np.empty((size, docs.shape[1]), docs.dtype)
    for first in range(0, len(docs), size):
        buffer[:] = docs[first : first + size]
        yield buffer


def as_memmap(docs, folder):
    np.save(folder / "docs.npy", docs)
    return np.load(folder / "docs.npy", mmap_mode="r")


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    "form",
    [
        as_memmap,
        lambda docs, _: docs.tolist(),
        lambda docs, _: list(docs),
        lambda docs, _: np.asfortranarray(docs),
        lambda docs, _: [docs[:0], docs[:7], docs[7:]],
        lambda docs, _: reusing_one_buffer(docs, 100),
        lambda docs, _: pytest.importorskip("torch").from_numpy(docs).requires_grad_(),
    ],
)
def test_every_form_of_docs_gives_the_same_store(form, streamed, tmp_path, monkeypatch):
    expected = contents(aw.Store.build(DOCS))
    monkeypatch.setattr(encoding, "_VALUES_AT_ONCE", 64 * DIM)
    store = aw.Store.build(form(DOCS, tmp_path), path=tmp_path / "s" if streamed else None)
    assert contents(store) == expected
    store.verify()


@pytest.mark.parametrize("metric", ["ip", "cosine"])
@pytest.mark.parametrize("width", [None, 1, 64])
def test_rows_are_the_rotated_documents(metric, width):
    docs = DOCS * np.linspace(1, 50, len(DOCS))[:, None]
    store = aw.Store.build(docs, metric=metric, adapter=ADAPTER, width=width)
    expected = docs @ ADAPTER.matrix[:, :width].astype(np.float64)
    expected = unit(expected) if metric == "cosine" else expected
    np.testing.assert_allclose(store.vectors(), expected, rtol=2**-10, atol=2e-5)
    assert (len(store), store.dim, store.width, store.metric) == (600, DIM, width or DIM, metric)


def test_under_cosine_long_rows_do_not_steer_the_adapter():
    docs = DOCS.copy()
    docs[:5] = 1e20 * random_rows(5)
    rows = aw.Store.build(docs, metric="cosine").vectors().astype(np.float64)
    best = np.linalg.eigvalsh(rows.T @ rows)[-5:].sum()
    assert np.square(rows[:, :5]).sum() > 0.99 * best


@pytest.mark.parametrize("dim", [384, 385, 500, 768, 1024, 1536, 3072])
def test_a_store_takes_at_most_3_1_bytes_a_coordinate(dim, tmp_path):
    docs = random_rows(64, dim=dim)
    adapter = aw.Adapter(np.eye(256, dim))
    sizes = []
    for count in (32, 64):
        aw.Store.build(docs[:count], adapter=adapter, path=tmp_path)
        sizes.append(sum(file.stat().st_size for file in tmp_path.glob("*.bin")))
    assert (sizes[1] - sizes[0]) / 32 <= 3.1 * dim


def test_columns_start_on_a_pair_of_cache_lines(tmp_path):
    built = small_store()
    built.save(tmp_path)
    for store in built, aw.Store.open(tmp_path), aw.Store.open(tmp_path, private_band=True):
        store.add(random_rows(1), ["new"])
        for run in (run for column in store.backend.columns.values() for run in column.runs):
            assert not len(run) or run.ctypes.data % 128 == 0


@pytest.mark.parametrize("kind", ["rows", "strings"])
def test_an_empty_store_saves_reopens_and_grows(kind, tmp_path):
    aw.Store.build(np.empty((0, DIM)), path=tmp_path)
    store = aw.Store.open(tmp_path)
    assert aw.rerank(QUERIES[:2], store, [[-1], [-1]], k=2).ids.tolist() == [[-1, -1]] * 2
    ids = store.add(DOCS, [str(i) for i in range(600)] if kind == "strings" else None)
    store.save()
    reopened = aw.Store.open(tmp_path)
    assert (reopened.id_kind, reopened.ids.tolist()) == (kind, ids.tolist())
    assert aw.rerank(DOCS[17], reopened, ids, k=1).ids[0] == ids[17]


def with_value(row, value):
    docs = DOCS.copy()
    docs[row, 3] = value
    return docs


@pytest.mark.parametrize(
    ("docs", "options", "error", "message"),
    [
        (with_value(500, np.nan), {}, ValueError, r"docs\[500, 3\] is nan"),
        (np.split(with_value(500, np.inf), 6), {}, ValueError, r"docs\[500, 3\] is inf"),
        (with_value(500, 1e7), {}, ValueError, r"docs\[500\] reaches .* beyond fp16"),
        (DOCS * 1e-9, {}, ValueError, "underflow fp16; scale the documents up"),
        (DOCS * 1e-5, {"width": 9}, ValueError, "underflow fp16"),
        (DOCS.astype(float) * 1e-60, {"metric": "cosine"}, ValueError, "underflow fp16"),
        ([DOCS, DOCS[:, :5]], {}, ValueError, "batch 1 of docs has 5 dimensions"),
        (DOCS[:, :5], {"adapter": ADAPTER}, ValueError, "5 dimensions but the adapter has 130"),
        (DOCS[0], {}, ValueError, "pass a matrix"),
        (np.empty((3, 0)), {}, ValueError, "dimension"),
        (np.empty((1, 16385)), {}, ValueError, "16384"),
        ([], {}, ValueError, "no batches"),
        ("docs.npy", {}, TypeError, "must hold numbers"),
        (None, {}, TypeError, "must hold numbers"),
        (DOCS, {"width": 131}, ValueError, "width=131 exceeds"),
        (DOCS, {"metric": "l1"}, ValueError, "metric='l1'"),
        (np.broadcast_to(np.float16(1), (2**31 + 5, 2)), {}, ValueError, "above a store's limit"),
        (DOCS, {"adapter": "pca"}, TypeError, "not an Adapter"),
        (DOCS, {"ids": [1, 2]}, ValueError, "600 rows but ids has 2"),
        ([DOCS], {"ids": range(601)}, ValueError, "600 rows but ids has 601"),
        ([DOCS], {"ids": range(5)}, ValueError, "ids has 5"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(docs, options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        aw.Store.build(docs, path=tmp_path / "store", **options)
    assert not list(tmp_path.iterdir())


def test_rows_that_are_truly_zero_or_faint_beside_others_are_kept():
    assert not aw.Store.build(np.zeros((3, 4))).vectors().any()
    assert not aw.Store.build([[0, 0, 1]], adapter=aw.Adapter.identity(3), width=2).vectors().any()
    assert aw.Store.build(DOCS * 1e-9, metric="cosine").vectors().any()
    assert len(aw.Store.build([DOCS * 1e-9, DOCS])) == 1200


@pytest.mark.parametrize("metric", ["ip", "l2"])
@pytest.mark.parametrize(
    "docs", [DOCS * 1e-7, DOCS[:1] * 1e-9, with_value(5, 1e7), with_value(5, np.nan)]
)
def test_add_refuses_what_build_refuses(docs, metric):
    store = aw.Store.build(DOCS, metric=metric)
    before = contents(store)
    with pytest.raises(ValueError) as refused:
        aw.Store.build(docs, adapter=store.adapter, metric=metric)
    with pytest.raises(ValueError, match=re.escape(str(refused.value))):
        store.add(docs)
    assert contents(store) == before


def test_a_refit_needs_no_dense_rotation():
    store = aw.Store.build(random_rows(40, dim=16384), adapter=aw.Adapter(np.eye(8, 16384)))
    tracemalloc.start()
    refitted = store.refit(adapter=aw.Adapter.identity(16384))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**27  # the dense matrix alone would take 2**30
    np.testing.assert_allclose(refitted.vectors(), random_rows(40, dim=16384), atol=5e-3)


def test_the_progress_bar_counts_rows(capsys):
    aw.Store.build(DOCS)
    assert not capsys.readouterr().err
    aw.Store.build(DOCS, progress=True)
    assert "600/600" in capsys.readouterr().err


def test_plans_are_checked_saved_and_found_by_name(tmp_path):
    store, candidates = aw.Store.build(DOCS), shortlists(QUERIES, DOCS, 50)
    cascade = aw.Cascade.fit(store, QUERIES, candidates, recall=0.8, widths=(32,))
    store.plans.update({"fast": cascade, "../odd: name": aw.Prefix(8), "gone": aw.Exact()})
    store.save(tmp_path)
    del store.plans["gone"]
    store.save()
    opened = aw.Store.open(tmp_path)
    assert dict(opened.plans) == {"fast": cascade, "../odd: name": aw.Prefix(8)}
    assert len(list(tmp_path.glob("plan.*"))) == 2
    by_name = aw.rerank(QUERIES, opened, candidates, plan="fast")
    np.testing.assert_array_equal(by_name, aw.rerank(QUERIES, store, candidates, plan=cascade))
    assert json.loads(json.dumps(opened.info()))["plans"]["fast"] == "Cascade"

    other = small_store()
    with pytest.raises(ValueError, match="Cascade was fitted with adapter"):
        other.plans["fast"] = cascade
    with pytest.raises(ValueError, match="width=131 exceeds"):
        other.plans["wide"] = aw.Prefix(131)
    with pytest.raises(TypeError, match="cannot be 64"):
        other.plans["number"] = 64
    with pytest.raises(TypeError, match="name is 3"):
        other.plans[3] = aw.Exact()
    assert not other.plans
