"""Rows on disk give what rows in memory give, from a few pages."""

import mmap
import os
import pickle
import resource

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import adawidth_fast as aw
from adawidth_fast._util.files import advise
from adawidth_fast.storage import placement
from vectors import embeddings, shortlists

DOCS, QUERIES = embeddings(8000, 300, 768)
CANDIDATES = shortlists(QUERIES, DOCS, 300)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    store = aw.Store.build(DOCS, path=tmp_path_factory.mktemp("store"))
    store.plans["rerank"] = aw.Cascade.fit(store, QUERIES, CANDIDATES)
    store.plans["search"] = aw.Cascade.fit(store, QUERIES)
    store.plans["router"] = aw.Router.fit(store, QUERIES, CANDIDATES)
    store.save()
    return store.path


def with_memory(monkeypatch, bytes_a_row):
    monkeypatch.setattr(placement, "memory_for_files", lambda: bytes_a_row * len(DOCS) / 0.8)


def evict(file):
    with file.open("rb") as stream:
        os.fsync(stream.fileno())
        advise(stream.fileno(), "DONTNEED")


def bytes_from_disk(call):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    call()
    return 512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before)


@pytest.mark.parametrize(
    ("bytes_a_row", "columns_on_disk"), [(3000, 0), (1000, 1), (400, 5), (1, 7)]
)
def test_auto_keeps_what_fits_and_changes_no_bit(bytes_a_row, columns_on_disk, folder, monkeypatch):
    with_memory(monkeypatch, bytes_a_row)
    memory, auto = aw.Store.open(folder, rows="memory"), aw.Store.open(folder)
    info = auto.info()
    assert len(info["on_disk"]) == columns_on_disk
    assert info["rows_in"] == ("disk" if columns_on_disk else "memory")
    queries, lists = QUERIES[:20], CANDIDATES[:20]
    for call in (
        *(
            lambda s, p=p: aw.rerank(queries, s, lists, plan=p)
            for p in (None, "rerank", "router", aw.Prefix(100))
        ),
        *(lambda s, p=p: aw.search(queries, s, plan=p) for p in (None, "search", aw.Prefix(100))),
        lambda store: aw.rerank(queries[0], store, np.arange(8000), 2000),
        lambda store: aw.range_search(queries, store, 0.5).ids,
        lambda store: aw.score(queries, store, lists, start=3, stop=700),
        lambda store: store.vectors(lists[:2], dtype="f4"),
        lambda store: store.drift().share_now,
    ):
        assert_array_equal(call(auto), call(memory))


def test_a_store_that_outgrows_memory_moves_to_disk_as_it_refreshes(tmp_path, monkeypatch):
    with_memory(monkeypatch, 2300)
    writer = aw.Store.build(DOCS[:7500], adapter=aw.Adapter.identity(768), path=tmp_path)
    worker = aw.Store.open(tmp_path)
    assert worker.info()["rows_in"] == "memory"
    writer.add(DOCS[:2000])
    writer.save()
    worker.refresh()
    assert (
        worker.info()["rows_in"] == pickle.loads(pickle.dumps(worker)).info()["rows_in"] == "disk"
    )


def test_a_cold_query_reads_the_pages_that_explain_counts(tmp_path):
    aw.Store.build(DOCS, path=tmp_path / "store")
    store, rows = (
        aw.Store.open(tmp_path / "store", rows="disk"),
        next(tmp_path.glob("store/rows.*")),
    )
    pages = aw.explain(QUERIES[0], store, CANDIDATES[0]).pages_read
    assert 10 <= pages < 40
    evict(rows)
    if not (read := bytes_from_disk(lambda: aw.rerank(QUERIES[0], store, CANDIDATES[0]))):
        pytest.skip("the temporary folder is not on a disk")
    assert read <= pages * mmap.PAGESIZE + 2**14  # and perhaps the file system's own blocks


def test_a_cold_memmap_is_read_without_what_lies_around_its_rows(tmp_path):
    np.save(tmp_path / "docs.npy", DOCS)
    evict(tmp_path / "docs.npy")
    mapped, rows = np.load(tmp_path / "docs.npy", mmap_mode="r"), np.arange(1000, 8000, 100)
    if not (read := bytes_from_disk(lambda: aw.rerank(QUERIES[0], mapped[5:], rows))):
        pytest.skip("the temporary folder is not on a disk")
    assert read <= len(rows) * 2 * mmap.PAGESIZE
    assert_array_equal(aw.rerank(QUERIES[0], mapped, rows), aw.rerank(QUERIES[0], DOCS, rows))


def test_a_file_cut_short_is_an_error_that_names_it(tmp_path):
    aw.Store.build(DOCS[:2000], path=tmp_path)
    store, rows = aw.Store.open(tmp_path, rows="disk"), next(tmp_path.glob("rows.*"))
    os.truncate(rows, 5000)
    for call in (
        lambda: aw.rerank(QUERIES, store, CANDIDATES % 2000, threads=2),
        lambda: aw.search(QUERIES[0], store),
        lambda: aw.score(QUERIES[0], store, [1999]),
        store.vectors,
    ):
        with pytest.raises(OSError, match="cut short") as failure:
            call()
        assert failure.value.filename == str(rows)


def test_an_unknown_place(folder):
    with pytest.raises(
        ValueError, match="rows='ssd' is unknown; pass 'auto' or 'memory' or 'disk'"
    ):
        aw.Store.open(folder, rows="ssd")
