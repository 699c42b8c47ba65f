"""The main job, on an installed package that has only its core dependencies."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import adawidth_fast as aw
from vectors import embeddings, shortlists, top_k, true_scores

package = Path(aw.__file__).parent
assert "site-packages" in package.parts, package
assert all((package / name).exists() for name in ("py.typed", "_core.pyi", "kernels/band.py"))

docs, queries = embeddings(queries=200)
candidates, names = shortlists(queries, docs), np.array([f"doc-{i}" for i in range(len(docs))])
expected, _ = top_k(true_scores(queries, docs, candidates), candidates, 10)
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "docs.aw")
    store = aw.Store.build(docs[:-5], ids=names[:-5], path=path)
    store.add(docs[-5:], ids=names[-5:])
    store.plans["fast"] = aw.Cascade.fit(store, queries, names[candidates])
    store.save(path)
    store = aw.Store.open(path)
    store.verify()
    for found in (
        aw.rerank(queries, docs, [list(row) for row in candidates]),
        aw.rerank(queries, store, names[candidates]),
        aw.search(queries, store),
    ):
        assert abs(found.scores - expected).max() < 3e-4
    fast = aw.rerank(queries, store, names[candidates], plan="fast")
    assert (fast.ids == found.ids).mean() > 0.95
    command = [Path(sys.executable).with_name("adawidth"), "info", path]
    assert "2000" in subprocess.check_output(command, text=True)
print(f"{package} works on Python {sys.version.split()[0]} with NumPy {np.__version__}")
