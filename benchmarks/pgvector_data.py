"""Makes the larger data sets of pgvector_search.py, as .npz files of docs and queries.

python benchmarks/pgvector_data.py wordllama LINES.txt OUT.npz --rows 200000
python benchmarks/pgvector_data.py widen LINES.txt OUT.npz --rows 50000 --minilm MINILM.npz

LINES.txt has one distinct text a line. MINILM.npz embeds its first lines as docs, and the lines
after those as train_queries and then test_queries. Needs `pip install wordllama`.
"""

import argparse
from pathlib import Path

import numpy as np
import wordllama

PARTS = ("docs", "train_queries", "test_queries")


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["wordllama", "widen"])
    parser.add_argument("lines", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", type=int, required=True)
    parser.add_argument("--minilm", type=Path)
    args = parser.parse_args()

    lines = args.lines.read_text(encoding="utf-8").split("\n")
    model = wordllama.WordLlama.load(
        cache_dir=Path(wordllama.__file__).parent, disable_download=True
    )
    minilm = dict(np.load(args.minilm)) if args.kind == "widen" else None
    sizes = [len(minilm[part]) for part in PARTS] if minilm else [args.rows, 2000, 1000]
    # The tanh makes all 1,536 dimensions independent, though 640 hold most of the energy.
    lift = np.random.default_rng(0).standard_normal((640, 1536), dtype=np.float32)
    made, start = {}, 0
    for part, size in zip(PARTS, sizes, strict=True):
        vectors = model.embed(lines[start : start + min(size, args.rows)], norm=True)
        if minilm:
            vectors = unit(np.tanh(np.hstack([minilm[part][: len(vectors)], vectors]) @ lift))
        made[part] = vectors.astype(np.float16)
        start += size
    np.savez(args.out, **made)


if __name__ == "__main__":
    main()
