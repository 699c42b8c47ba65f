"""A copy follows its store, and can leave the rows on the host."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adawidth_fast as aw
from adawidth_fast.gpu import upload
from backends import KERNELS, Kernels
from vectors import embeddings, shortlists

pytestmark = KERNELS
gpu = Kernels("store", "gated")
DOCS, QUERIES = embeddings(160, 4, 130)
KINDS = {"rows": None, "integers": 7 * np.arange(160) + 3, "strings": np.arange(160).astype(str)}


@pytest.fixture
def uploads(monkeypatch):
    """How many rows each upload has encoded."""
    counts, encode = [], upload.encode_bands
    monkeypatch.setattr(
        upload, "encode_bands", lambda rows, *fit: counts.append(len(rows)) or encode(rows, *fit)
    )
    return counts


def assert_alike(backend, store):
    assert backend.catalog.live_ids.tolist() == store.ids.tolist()
    call = QUERIES[0], np.r_[store.ids[:20], store.ids[-20:]], 3
    found, expected = (
        gpu.rerank(call[0], backend, *call[1:]),
        aw.rerank(call[0], store, *call[1:]),
    )
    assert found.ids.tolist() == expected.ids.tolist()
    assert_allclose(found.scores, expected.scores, atol=2e-6)


@pytest.mark.parametrize(
    ("kind", "rows"), [("rows", "device"), ("integers", "host"), ("strings", "device")]
)
def test_refresh_uploads_only_the_change(kind, rows, uploads, tmp_path):
    ids = KINDS[kind]
    source = aw.Store.build(DOCS[:100], ids=None if ids is None else ids[:100], path=tmp_path / "s")
    placed, writer = gpu.place(source, rows=rows), aw.Store.open(source.path)
    before, earlier = placed.backend, placed.to("cpu")
    assert placed.refresh() is False

    writer.add(3 * QUERIES[:1], ids=writer.ids[:1])  # replaces the first row, within the spare room
    writer.remove(writer.ids[:1])
    writer.plans["short"] = aw.Prefix(8)
    writer.save()
    assert placed.refresh() is True and list(placed.plans) == ["short"]
    assert_alike(placed.backend, writer)
    assert_alike(before, earlier)

    source.add(DOCS[100:120], ids=None if ids is None else ids[100:120])  # beyond the spare room
    placed.refresh()
    source.save()
    placed.refresh()
    assert_alike(placed.backend, source)
    assert uploads == [100, 1, 20]
    with pytest.raises(IndexError, match="removed"):
        gpu.score(QUERIES[0], placed, earlier.ids[1:2])


def test_refresh_follows_a_first_save_a_compaction_and_a_refit(uploads, tmp_path):
    source = aw.Store.build(DOCS, ids=KINDS["integers"])
    placed = gpu.place(source)
    source.save(tmp_path / "s")
    assert placed.refresh() and uploads == [160]
    writer = aw.Store.open(source.path)
    writer.remove(writer.ids[:5])
    writer.compact()
    writer.save()
    assert placed.refresh()
    assert_alike(placed.backend, writer)
    writer.refit(adapter=aw.Adapter.fit(DOCS[:50]), path=writer.path)
    assert placed.refresh() and placed.adapter.fingerprint == writer.adapter.fingerprint
    assert_alike(placed.backend, writer)


def test_files_that_were_overwritten_in_place_are_uploaded_again(tmp_path):
    source = aw.Store.build(DOCS[:100], path=tmp_path / "s")
    shutil.copytree(tmp_path / "s", tmp_path / "backup")
    other = aw.Store.open(tmp_path / "backup")
    for store, added in (source, DOCS[100:110]), (other, 2 * QUERIES[[0, 1] * 5]):
        store.add(added)
        store.save()
    placed = gpu.place(source)
    shutil.copytree(tmp_path / "backup", tmp_path / "s", dirs_exist_ok=True)
    assert placed.refresh()
    assert_alike(placed.backend, other)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("compact", [False, True])
def test_a_removed_document_is_not_served_even_before_a_refresh(kind, compact, uploads):
    source = aw.Store.build(DOCS, ids=KINDS[kind])
    placed, (gone, replaced, kept) = gpu.place(source), source.ids[:3]
    scores = gpu.score(QUERIES[0], placed, [replaced, kept])
    source.remove([gone])
    source.add(DOCS[9], ids=[replaced])
    if compact:
        source.compact()
    found = gpu.score(QUERIES[0], placed, [gone, replaced, kept], missing="skip")
    assert_array_equal(found, [-np.inf, *scores])
    assert (gone in placed, len(placed), uploads) == (False, 159, [160])


def test_an_empty_store_grows():
    source = aw.Store.build(DOCS[:0], adapter=aw.Adapter.fit(DOCS))
    placed = gpu.place(source, rows="host")
    source.add(DOCS, ids=KINDS["strings"])
    assert placed.refresh() and placed.id_kind == "strings"
    assert_alike(placed.backend, source)


def test_a_copy_back_on_the_cpu_is_independent():
    source = aw.Store.build(DOCS[:9])
    for row in DOCS[9:12]:
        source.add(row)
    other = gpu.place(source).to("cpu")
    source.add(DOCS[20])
    other.add(DOCS[21])
    assert aw.search(DOCS[20], source, 1).scores > 0.999 > aw.search(DOCS[20], other, 1).scores
    assert type(other) is aw.Store


@pytest.mark.parametrize("metric", ["ip", "l2"])
def test_rows_on_the_host_are_seldom_read_and_leave_a_third_on_the_device(metric):
    rows, queries = embeddings(300, 1, 384)
    store, candidates = aw.Store.build(rows, metric=metric), shortlists(queries, rows, 128)
    chosen, near, far = Kernels("store"), gpu.place(store), gpu.place(store, rows="host")
    assert_array_equal(*(chosen.rerank(queries, docs, candidates) for docs in (near, far)))
    corpus = far.backend.corpus
    on_host = corpus.rows.nbytes + corpus.residuals.nbytes
    assert on_host >= 2 * (corpus.bands.codes.nbytes + corpus.norms.nbytes)
    assert (
        chosen.explain(queries, far, candidates).bytes_read
        < gpu.explain(queries, near, candidates).bytes_read
    )
    assert "rows='host'" in repr(far)


def test_rows_on_the_host_need_a_sketch():
    with pytest.raises(ValueError, match="build it with sketch=True and 124 or more dimensions"):
        gpu.place(aw.Store.build(DOCS, sketch=False), rows="host")
    with pytest.raises(ValueError, match="rows='disk' is unknown; pass 'device' or 'host'"):
        gpu.place(aw.Store.build(DOCS), rows="disk")
