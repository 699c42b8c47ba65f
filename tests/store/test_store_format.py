"""Stores that a release saved must stay readable."""

import shutil
import struct
import zlib

import numpy as np
import pytest
import safetensors.numpy
from store_checks import FIXTURE_NAMES as NAMES
from store_checks import FORMAT_1, FORMAT_2, contents, documents, read_manifest

import adawidth_fast as aw
from adawidth_fast.sketch import SKETCH_VERSION
from adawidth_fast.storage import reading

# These fixtures were built from documents(range(7)), and saved. Then the second document was
# removed, the third was replaced by documents([7]), plans were set, and they were saved again.
ORDER = [0, 3, 4, 5, 6, 2]
EXPECTED = documents([0, 3, 4, 5, 6, 7])
FIXTURES = [
    (FORMAT_1 / "strings", [NAMES[row] for row in ORDER]),
    (FORMAT_1 / "rows", ORDER),
    (FORMAT_2 / "strings", [NAMES[row] for row in ORDER]),
]


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """A large store of an earlier release is served as it lies."""
    if request.param == "large":
        monkeypatch.setattr(reading, "_MOST_VALUES_TO_CONVERT", 0)
    return request.param


@pytest.mark.parametrize("rows", ["auto", "disk"])
@pytest.mark.parametrize(("fixture", "ids"), FIXTURES)
def test_it_opens_answers_and_takes_changes(fixture, ids, rows, size, tmp_path):
    store = aw.Store.open(shutil.copytree(fixture, tmp_path / "store"), rows=rows)
    worker = aw.Store.open(store.path)
    store.verify()
    assert store.ids.tolist() == ids and store.rows(ids).tolist() == list(range(6))
    query = EXPECTED[5] + 0.5 * EXPECTED[1]
    np.testing.assert_allclose(aw.score(query, store, ids), EXPECTED @ query, atol=0.01)
    for plan in None, "prefix", "cascade":
        assert aw.rerank(query, store, ids, 2, plan=plan).ids.tolist() == [ids[5], ids[1]]
    for gone in ids[:2]:
        store.remove(gone)
        store.add(query, ids[2])
        store.save()
        assert worker.refresh()
    assert store.ids.tolist() == [*ids[3:], ids[2]]
    assert contents(store) == contents(worker) == contents(aw.Store.open(store.path))


def test_compacting_moves_format_1_to_todays_sketch(size, tmp_path):
    store = aw.Store.open(shutil.copytree(FORMAT_1 / "strings", tmp_path / "store"))
    assert store.info()["upgrade_due"] and store.info()["sketch"] == (size == "small")
    assert ("adawidth upgrade" in str(store.drift())) == (size == "large")
    assert (
        "no record of a sample"
        in aw.explain(EXPECTED[0], store, store.ids, 2, plan="cascade").reason
    )
    vectors = store.vectors(dtype=np.float32)
    store.compact()
    store.save()
    upgraded = aw.Store.open(store.path)
    assert not upgraded.info()["upgrade_due"] and upgraded.info()["sketch"]
    np.testing.assert_array_equal(upgraded.vectors(dtype=np.float32), vectors)
    assert sorted(upgraded.plans) == ["cascade", "prefix"] and not list(store.path.glob("sketch-*"))


def test_a_router_of_format_1_routes_as_it_did(size):
    store, queries = aw.Store.open(FORMAT_1 / "integers"), documents(np.arange(6) / 9)
    call = queries, store, [store.ids] * 6, 2
    assert aw.explain(*call, plan="router").mean_width.tolist() == [8, 64, 8, 64, 8, 64]
    assert aw.rerank(*call, plan="router").ids[:, 0].tolist() == [0, 40, 30, 60, 20, 50]
    np.testing.assert_array_equal(
        aw.search(queries, store, 2, "search"), aw.search(queries, store, 2)
    )


def test_the_sketch_means_what_it_did_under_its_version(isa):
    view = aw.Store.open(FORMAT_2 / "strings").backend
    (values,) = view.batches(np.arange(view.catalog.size))
    for name, fresh in view.encoding.encode_stored(values).items():
        # The last bit of a float may differ between instruction sets.
        assert (fresh != view.columns[name].whole()).mean() < 0.02, (
            f"the bytes of {name} have changed: raise SKETCH_VERSION above {SKETCH_VERSION}"
        )


def test_a_reader_written_from_the_docs_gets_the_documents_back():
    folder = FORMAT_2 / "strings"
    manifest = read_manifest(folder)

    def read(role):
        entry = manifest["files"][role]
        data = (folder / entry["name"]).read_bytes()[: entry["bytes"]]
        assert zlib.crc32(data) == entry["crc32"]
        return data

    heads, bodies = (
        np.frombuffer(read(role), "u1").reshape(manifest["rows"], -1) for role in ("head", "rows")
    )
    halves, residuals = np.split(np.hstack([heads, bodies]), [2 * manifest["width"]], axis=1)
    bits = halves.copy().view("<f2").astype("<f4").view("<i4")
    bits[:, : manifest["residuals"]] += 32 * residuals.view("i1").astype("<i4")
    np.testing.assert_array_equal(
        bits.view("<f4")[0], aw.Store.open(folder).vectors("", dtype="f4")
    )
    rows = bits.view("<f4").astype(float)
    for vector in safetensors.numpy.load(read("adapter"))["reflections"].astype(float)[::-1]:
        rows -= 2 * np.outer(rows @ vector, vector) / (vector @ vector)
    ends = [0, *struct.unpack(f"<{manifest['rows']}q", read("keys"))]
    live = sorted(set(range(manifest["rows"])) - set(np.frombuffer(read("removals"), "<u4")))
    names = [read("text")[ends[row] : ends[row + 1]].decode() for row in live]
    assert names == [NAMES[row] for row in ORDER]
    np.testing.assert_allclose(rows[live], EXPECTED, atol=2e-3)
