"""A store saved in format 1 must stay readable. Never regenerate the fixture."""

import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from store_checks import read_manifest

import adawidth_fast as aw
from adawidth_fast.store.encoder import SKETCH_VERSION

FIXTURES = Path(__file__).with_name("format-1")
DIM = 250
NAMES = ["", "a", "doc 2", "naïve 3", "sixteen bytes 04", "an id of well over sixteen bytes", "6"]


def documents(numbers):
    return np.cos(np.outer(np.add(numbers, 1), np.arange(DIM) ** 1.1)) / (1 + np.arange(DIM) / 50)


# Each fixture was built from documents(range(7)), and saved. Then its second document was removed,
# its third was replaced by documents([7]), it was given plans, and it was saved again.
ORDER = [0, 3, 4, 5, 6, 2]
EXPECTED = documents([0, 3, 4, 5, 6, 7])


@pytest.mark.parametrize(
    ("name", "ids"), [("strings", [NAMES[row] for row in ORDER]), ("rows", ORDER)]
)
def test_format_1_opens_answers_and_takes_changes(name, ids, tmp_path):
    store = aw.Store.open(shutil.copytree(FIXTURES / name, tmp_path / name))
    store.verify()
    assert store.ids.tolist() == ids and store.rows(ids).tolist() == list(range(6))
    query = EXPECTED[5] + 0.5 * EXPECTED[1]
    np.testing.assert_allclose(aw.score(query, store, ids), EXPECTED @ query, atol=0.01)
    for plan in None, "prefix", "cascade":
        assert aw.rerank(query, store, ids, 2, plan=plan).ids.tolist() == [ids[5], ids[1]]
    store.remove(ids[0])
    store.save()
    assert aw.Store.open(store.path).ids.tolist() == ids[1:]


def test_the_sketch_has_not_changed_under_its_version():
    view = aw.Store.open(FIXTURES / "strings")._view
    fresh = view.encoder.chunk(view.rows[0], view.norms[0])
    for name in "sketch-head", "sketch-rest":
        assert np.array_equal(fresh[name], view.columns[name].whole()), (
            f"the sketch's bytes have changed: raise SKETCH_VERSION above {SKETCH_VERSION}"
        )


def test_a_reader_written_from_the_docs_gets_the_documents_back():
    folder = FIXTURES / "strings"
    manifest = read_manifest(folder)

    def read(role):
        entry = manifest["files"][role]
        data = (folder / entry["name"]).read_bytes()[: entry["bytes"]]
        assert zlib.crc32(data) == entry["crc32"]
        return data

    rows = np.frombuffer(read("rows"), "<f2").reshape(-1, manifest["width"]).astype(float)
    for vector in safetensors.numpy.load(read("adapter"))["reflections"].astype(float)[::-1]:
        rows -= 2 * np.outer(rows @ vector, vector) / (vector @ vector)
    ends = [0, *struct.unpack(f"<{manifest['rows']}q", read("keys"))]
    live = sorted(set(range(manifest["rows"])) - set(np.frombuffer(read("removals"), "<u4")))
    names = [read("text")[ends[row] : ends[row + 1]].decode() for row in live]
    assert names == [NAMES[row] for row in ORDER]
    np.testing.assert_allclose(rows[live], EXPECTED, atol=2e-3)
