"""Damaged stores give a ValueError that names the file, and never a crash."""

import copy
import random
import re
import zlib
from contextlib import suppress

import numpy as np
import pytest
from store_checks import contents, random_rows, read_manifest, small_store, write_manifest

import adawidth_fast as aw
from adawidth_fast.sketch import SKETCH_VERSION


def saved(folder, kind="strings"):
    """A store with something in every file."""
    docs = random_rows(40, dim=260)
    ids = [f"doc {i}" for i in range(40)] if kind == "strings" else None
    store = aw.Store.build(docs, ids=ids, adapter=aw.Adapter.fit(docs, reflections=2))
    store.save(folder)
    store.add(docs[:2], store.ids[5:7])
    store.plans["short"] = aw.Prefix(8)
    store.save(folder)
    return store


def use(folder, ids):
    """Reads and rewrites all of a store, as far as it lets us."""
    with suppress(ValueError, IndexError, TypeError):
        store = aw.Store.open(folder)
        query = random_rows(1, dim=store.dim)[0]
        for call in (
            lambda: aw.rerank(query, store, ids, 3, missing="skip"),
            lambda: aw.search(query, store, 3),
            lambda: store.vectors(store.ids),
            lambda: store.add(random_rows(len(ids), dim=store.dim), ids),
            store.info,
        ):
            with suppress(ValueError, IndexError):
                call()


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("rows", 4, r"1 rows need 8 bytes in keys\.\w+\.bin, which has 0"),
        ("rows", 2**62, r"<= 2147483647 - at `\$.rows`"),
        ("rows", 2, "numbered is 3, more than there can be"),
        ("rows", -1, r">= 0 - at `\$.rows`"),
        ("residuals", 1, r"3 rows need 15 bytes in rows\.\w+\.bin, which has 18"),
        ("head", 2, "do not fit its width of 2"),
        ("width", 0, "width is 0"),
        ("format", "faiss", "does not describe a store .*'faiss'"),
        ("version", 3, "format version 3, .* upgrade"),
        ("version", 0, r">= 1 - at `\$.version`"),
    ],
)
def test_the_header_is_not_trusted(field, value, message, tmp_path):
    aw.Store.build([[1, 0], [0, 1], [9, 9]], path=tmp_path)
    write_manifest(tmp_path, {**read_manifest(tmp_path), field: value})
    with pytest.raises(ValueError, match=f"manifest.json.*{message}"):
        aw.Store.open(tmp_path)


def test_an_edit_that_leaves_the_manifest_plausible_is_caught(tmp_path):
    saved(tmp_path)
    file = tmp_path / "manifest.json"
    file.write_text(file.read_text().replace('"ip"', '"cosine"'))
    with pytest.raises(ValueError, match=r"manifest\.json is damaged: its checksum"):
        aw.Store.open(tmp_path)


def test_a_manifest_cannot_name_a_file_outside_its_folder(tmp_path):
    saved(tmp_path / "store")
    manifest = read_manifest(tmp_path / "store")
    name = manifest["files"]["rows"]["name"]
    (tmp_path / "store" / name).rename(tmp_path / name)
    manifest["files"]["rows"]["name"] = f"../{name}"
    write_manifest(tmp_path / "store", manifest)
    with pytest.raises(ValueError, match=r"manifest.json is damaged: .*\.name`"):
        aw.Store.open(tmp_path / "store")


def test_each_file_cut_or_missing(tmp_path):
    saved(tmp_path)
    for file in set(tmp_path.iterdir()) - {tmp_path / "writer.lock"}:
        whole = file.read_bytes()
        for size in len(whole.rstrip(b"\n")) - 1, len(whole) // 2, 0:
            file.write_bytes(whole[:size])
            fault = (
                "not describe a store"
                if file.suffix == ".json"
                else f"{size} bytes, where {len(whole)}"
            )
            with pytest.raises(ValueError, match=f"{re.escape(file.name)} is damaged: .*{fault}"):
                aw.Store.open(tmp_path)
        file.unlink()
        with pytest.raises(ValueError, match=f"{re.escape(file.name)}.* is missing"):
            aw.Store.open(tmp_path)
        file.write_bytes(whole)


def test_verify_notices_a_file_cut_while_open(tmp_path):
    store = small_store(count=200, path=tmp_path)
    next(tmp_path.glob("rows.*")).write_bytes(b"")
    with pytest.raises(ValueError, match="it has 0 bytes"):
        store.verify()


@pytest.mark.parametrize("kind", ["rows", "strings"])
def test_each_file_corrupted(kind, tmp_path):
    ids, rng = saved(tmp_path, kind).ids, random.Random(0)
    manifest = read_manifest(tmp_path)
    for role, entry in manifest["files"].items():
        file = tmp_path / entry["name"]
        if not (whole := file.read_bytes()):
            continue
        spoilt = [b"\xff" * len(whole), b"\x7f" * len(whole), rng.randbytes(len(whole))]
        for _ in range(8):
            flipped = bytearray(whole)
            flipped[rng.randrange(min(len(whole), rng.choice([100, 10**6])))] ^= 1 << rng.randrange(
                8
            )
            spoilt.append(flipped)
        for data in spoilt:
            file.write_bytes(data)
            write_manifest(tmp_path, manifest)
            with pytest.raises(ValueError, match=f"{re.escape(file.name)} is damaged"):
                aw.Store.open(tmp_path).verify()
            files = {**manifest["files"], role: {**entry, "crc32": zlib.crc32(data)}}
            write_manifest(tmp_path, {**manifest, "files": files})  # so that open lets it in
            use(tmp_path, ids)
        file.write_bytes(whole)


def test_damaged_rows_are_not_copied_under_new_checksums(tmp_path):
    saved(tmp_path / "store")
    file = next((tmp_path / "store").glob("rows.*"))
    file.write_bytes(b"\1" + file.read_bytes()[1:])
    store = aw.Store.open(tmp_path / "store")
    store.compact()
    for copying in store.save, lambda: store.save(tmp_path / "copy"), store.refit:
        with pytest.raises(ValueError, match=r"rows\.\w+\.bin is damaged"):
            copying()
    saved(tmp_path / "store").verify()  # a damaged store can be saved over


def test_fuzzed_manifest_bytes(tmp_path):
    expected, rng = contents(saved(tmp_path)), random.Random(0)
    file = tmp_path / "manifest.json"
    whole = file.read_bytes()
    for _ in range(500):
        place = rng.randrange(len(whole))
        inserted = rng.choice([b"", rng.randbytes(1), b"9", b'"', b"-", b"[" * 5000, b"9" * 5000])
        file.write_bytes(whole[:place] + inserted + whole[place + rng.randrange(3) :])
        try:
            assert contents(aw.Store.open(tmp_path)) == expected
        except ValueError as error:
            assert str(tmp_path) in str(error)


@pytest.mark.parametrize("kind", ["rows", "strings"])
def test_fuzzed_manifest_values_under_a_good_checksum(kind, tmp_path):
    ids, rng = saved(tmp_path, kind).ids, random.Random(0)
    original = read_manifest(tmp_path)
    odd = [None, True, -1, 0, 1, 41, 0.5, 2**31, 2**63, 2**64, "", "strings", "rows", [], {}]
    refused = 0
    for _ in range(400):
        manifest = copy.deepcopy(original)
        files = manifest["files"]
        holder = rng.choice([manifest, manifest, files, rng.choice(list(files.values()))])
        name = rng.choice(list(holder))
        value = holder.pop(name)
        if rng.random() < 0.2:
            holder[rng.choice(["table:0", "table:41", "table:99", "plan:x", "other"])] = value
        else:
            holder[name] = rng.choice([*odd, *holder.values()])
        write_manifest(tmp_path, manifest)
        try:
            aw.Store.open(tmp_path)
            use(tmp_path, ids)
        except ValueError as error:
            assert str(tmp_path) in str(error)
            refused += 1
    assert refused > 300


def test_a_sketch_of_another_version_is_rebuilt_from_the_rows(tmp_path):
    expected = contents(saved(tmp_path))
    write_manifest(tmp_path, {**read_manifest(tmp_path), "sketch": SKETCH_VERSION + 1})
    for file in tmp_path.glob("plane.*"):
        file.write_bytes(np.ones(3).tobytes())
    store = aw.Store.open(tmp_path)
    assert contents(store) == expected and store.info()["sketch"]
    store.compact()
    store.save()
    store.verify()
    assert read_manifest(tmp_path)["sketch"] == SKETCH_VERSION and contents(store) == expected
