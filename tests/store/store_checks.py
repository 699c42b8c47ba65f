"""What the store's tests share."""

import json
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np

import adawidth_fast as aw

DIM = 130  # wide enough for several planes of the sketch, and not a multiple of anything

ID_KINDS = {
    "rows": lambda numbers: None,
    "integers": lambda numbers: [2**40 + 7 * number for number in numbers],
    "strings": lambda numbers: [f"doc/{number}" + "é" * (number % 13) for number in numbers],
}


# Stores that releases wrote. Never regenerate them.
FORMAT_1, FORMAT_2 = (Path(__file__).with_name(f"format-{version}") for version in (1, 2))
FIXTURE_NAMES = [
    "",
    "a",
    "doc 2",
    "naïve 3",
    "sixteen bytes 04",
    "an id of well over sixteen bytes",
    "6",
]


def documents(numbers):
    """Those of the fixtures."""
    return np.cos(np.outer(np.add(numbers, 1), np.arange(250) ** 1.1)) / (1 + np.arange(250) / 50)


def random_rows(count, seed=0, dim=DIM):
    return np.random.default_rng(seed).standard_normal((count, dim)).astype(np.float32)


def small_store(kind="strings", count=20, seed=0, **options):
    rows = random_rows(count, seed)
    options.setdefault("adapter", aw.Adapter.fit(random_rows(50), reflections=4))
    return aw.Store.build(rows, ids=ID_KINDS[kind](range(count)), **options)


def contents(store):
    """Everything that a user can see of a store, for comparing two."""
    ids = store.ids.tolist()
    hits = aw.rerank(random_rows(1, 99, store.dim)[0], store, ids, k=5)
    rows = dict(zip(ids, map(bytes, store.vectors()), strict=True))
    return rows, hits.ids.tolist(), hits.scores.tolist(), sorted(store.plans)


def files_under(folder):
    return {
        str(path.relative_to(folder)): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


def read_manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def write_manifest(folder, manifest):
    """Seals `manifest` as docs/format.md says, so that the checksum is not what refuses it."""
    content = {name: value for name, value in manifest.items() if name != "crc32"}
    seal = zlib.crc32(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())
    (folder / "manifest.json").write_text(json.dumps({**content, "crc32": seal}))


def run_script(name, *arguments):
    command = [sys.executable, Path(__file__).with_name(name), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def interrupted(call, line):
    """Runs `call` with Ctrl-C at that line of the code that saves. False if it ended first."""
    lines = 0

    def trace(frame, event, _):
        nonlocal lines
        if not frame.f_code.co_filename.endswith(("saved.py", "commit.py", "files.py", "state.py")):
            return None
        lines += event == "line"
        if event == "line" and lines > line:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False
