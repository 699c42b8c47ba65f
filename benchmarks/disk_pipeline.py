"""Whole queries with the vectors on disk: Faiss PQ fast-scan in memory, then rescoring.

    python benchmarks/disk_pipeline.py DATA.npz --rows 1000000

Each rescorer gets the index, the probes and the shortlist that make it fastest at each recall,
chosen on the training queries: first among all the indexes, and then among those with the smallest
codes. Its file is dropped from the page cache before every query, as it would be in a corpus many
times the size of memory. One thread. Needs Linux, torch and a recent Faiss.
"""

import argparse
import ctypes
import mmap
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np
import torch
from distinct_rows import load
from threadpoolctl import threadpool_limits

import adawidth_fast as aw
from adawidth_fast.evaluation import recall
from adawidth_fast.integrations.faiss import RefinedIndex
from adawidth_fast.timing import time_call

K = 10
DEEPEST = 2000
TUNING_QUERIES, TRIAL_QUERIES = 500, 20
INNER_PRODUCT = faiss.METRIC_INNER_PRODUCT
OURS, SAME_MEMORY = "adawidth", "8-bit copy in memory, then the recipe"

Search = Callable[[np.ndarray], np.ndarray]  # a batch of one query -> its K ids


class Setting(NamedTuple):
    name: str
    index: Any
    probes: int  # 0 for a flat index
    depth: int

    def __str__(self) -> str:
        probes = f", {self.probes} probes" if self.probes else ""
        return f"{self.name}{probes}, {self.depth} candidates"

    def apply(self) -> None:
        if self.probes:
            self.index.nprobe = self.probes


class Rescorer(NamedTuple):
    files: list[Path]  # what is on disk
    memory: int  # bytes, beside the first stage's
    behind: Callable[[Any, int], Search]  # given an index and the length of its shortlist


def advise_mappings(file: Path, advice: int) -> None:
    for line in Path("/proc/self/maps").read_text().splitlines():
        if line.endswith(str(file)):
            start, stop = (int(address, 16) for address in line.split()[0].split("-"))
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), advice)


def evict(file: Path) -> None:
    advise_mappings(file, mmap.MADV_DONTNEED)  # the kernel keeps any page that is mapped
    with file.open("rb") as opened:
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bytes_from_disk() -> int:
    counters = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counters["read_bytes"])


def first_ids(index: Any, k: int, depth: int) -> Search:
    index.k_factor = (depth + 0.5) / k  # so that rounding down gives `depth`
    return lambda query: index.search(query, k)[1][0]


def mapped_faiss(docs: np.ndarray, file: Path) -> Rescorer:
    """`IndexRefineFlat` over a mapped file, with the read-ahead that would swamp it turned off."""
    flat = faiss.IndexFlatIP(docs.shape[1])
    flat.add(docs)
    faiss.write_index(flat, str(file))
    flat = faiss.read_index(str(file), faiss.IO_FLAG_MMAP_IFC)
    advise_mappings(file, mmap.MADV_RANDOM)

    def behind(base: Any, depth: int) -> Search:
        index = faiss.IndexRefineFlat(faiss.IndexFlatIP(base.d))
        index.own_refine_index = False
        index.base_index, index.refine_index, index.ntotal = base, flat, base.ntotal
        return first_ids(index, K, depth)

    return Rescorer([file], 0, behind)


def recipes(docs: np.ndarray, file: Path) -> tuple[Rescorer, Rescorer]:
    """A mapped fp16 matrix whose candidates' pages are all asked for at once. The second spends
    about the memory of our sketch on an 8-bit copy, and so reads only a few rows."""
    docs.astype(np.float16).tofile(file)
    with file.open("rb") as opened:
        mapping = mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ)
    mapping.madvise(mmap.MADV_RANDOM)
    matrix = np.frombuffer(mapping, np.float16).reshape(docs.shape)
    row_bytes = matrix.strides[0]

    def rescore(query: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        candidates = candidates[candidates >= 0]
        for start in (candidates * row_bytes).tolist():
            into_page = start % mmap.PAGESIZE
            mapping.madvise(mmap.MADV_WILLNEED, start - into_page, into_page + row_bytes)
        scores = torch.from_numpy(matrix[candidates]).float().numpy() @ query[0]
        return candidates[np.argsort(-scores)[:K]]

    def behind(base: Any, depth: int) -> Search:
        return lambda query: rescore(query, base.search(query, depth)[1][0])

    copy = faiss.IndexScalarQuantizer(docs.shape[1], faiss.ScalarQuantizer.QT_8bit, INNER_PRODUCT)
    copy.train(docs)
    copy.add(docs)

    def behind_copy(base: Any, depth: int) -> Search:
        few = first_ids(faiss.IndexRefine(base, copy), min(K + 2, depth), depth)
        return lambda query: rescore(query, few(query))

    return Rescorer([file], 0, behind), Rescorer([file], docs.size, behind_copy)


def ours(docs: np.ndarray, folder: Path, warm_up: np.ndarray) -> Rescorer:
    aw.Store.build(docs, path=folder, progress=False)
    store = aw.Store.open(folder, rows="disk")
    info = store.info()
    files = [file for column in info["on_disk"] for file in folder.glob(f"{column}.*")]
    if len(files) != len(info["on_disk"]):
        raise SystemExit("the store's sketch does not fit in memory beside the peers; lower --rows")
    # A running service has touched the pages of its sketch.
    aw.rerank(
        warm_up, store, np.random.default_rng(0).integers(len(docs), size=(len(warm_up), 500))
    )

    def behind(base: Any, depth: int) -> Search:
        return first_ids(RefinedIndex(base, store), K, depth)

    return Rescorer(files, info["bytes_in_memory"], behind)


def first_stages(docs: np.ndarray) -> Iterator[tuple[str, Any]]:
    """Flat and inverted fast-scan indexes, with a 4-bit code for every 8, 4 and 2 coordinates."""
    size, dim = docs.shape
    lists = 2 ** round(np.log2(2 * size**0.5))
    sample = docs[: max(40 * lists, 10_000)]
    centres = faiss.Kmeans(dim, lists, niter=10, spherical=True, min_points_per_centroid=1)
    centres.train(sample)
    for codes in (dim // 8, dim // 4, dim // 2):
        for name in (f"PQ{codes}x4fs", f"IVF{lists},PQ{codes}x4fsr"):
            index = faiss.index_factory(dim, name, INNER_PRODUCT)
            if name.startswith("IVF"):
                index.quantizer.add(centres.centroids)
            index.train(sample[:10_000])
            index.add(docs)
            yield name, index


def settings_for(
    stages: dict[str, Any], queries: np.ndarray, truth: np.ndarray, recalls: list[float]
) -> dict[float, list[Setting]]:
    """For each recall, the settings that reach it and that no other beats in both the first stage's
    time and the shortlist's length."""
    timed: dict[float, list[tuple[float, Setting]]] = {target: [] for target in recalls}
    for name, index in stages.items():
        steps = np.unique(np.round(2 ** np.arange(1, 20, 0.5)).astype(int)).tolist()
        for probes in [s for s in steps if s <= index.nlist / 2] if "IVF" in name else [0]:
            Setting(name, index, probes, 0).apply()
            shortlists = index.search(queries, DEEPEST)[1]
            hits = (shortlists[:, :, None] == truth[:, None]).sum(axis=(0, 2))
            reached = np.cumsum(hits) / truth.size
            for target in (target for target in recalls if target <= reached[-1]):
                depth = max(K, int(np.searchsorted(reached, target)) + 1)
                seconds = first_stage_seconds(index, queries[:TRIAL_QUERIES], depth)
                timed[target].append((seconds, Setting(name, index, probes, depth)))
    useful: dict[float, list[Setting]] = {target: [] for target in recalls}
    for target, found in useful.items():
        for _, setting in sorted(timed[target], key=lambda pair: pair[0]):
            if not found or setting.depth < found[-1].depth:
                found.append(setting)
    return useful


def first_stage_seconds(index: Any, queries: np.ndarray, depth: int) -> float:
    calls = time_call(lambda: [index.search(query, depth) for query in queries[:, None]], 3)
    return calls.median / len(queries)


def run_cold(
    contenders: list[tuple[Rescorer, Setting]], queries: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Seconds, bytes from disk and ids, by contender and query. The contenders take turns, each
    with another query, so that none finds in the CPU's caches what the last one read."""
    searches = [rescorer.behind(setting.index, setting.depth) for rescorer, setting in contenders]
    seconds, read = np.empty((2, len(contenders), len(queries)))
    ids = np.full((len(contenders), len(queries), K), -1)
    for turn in range(len(queries)):
        for place, (rescorer, setting) in enumerate(contenders):
            query = (turn + place * len(queries) // len(contenders)) % len(queries)
            setting.apply()
            for file in rescorer.files:
                evict(file)
            before, start = bytes_from_disk(), time.perf_counter()
            found = searches[place](queries[query : query + 1])
            seconds[place, query] = time.perf_counter() - start
            read[place, query] = bytes_from_disk() - before
            ids[place, query, : len(found)] = found
    return seconds, read, ids


def fastest(rescorer: Rescorer, settings: list[Setting], queries: np.ndarray) -> Setting:
    seconds, _, _ = run_cold([(rescorer, setting) for setting in settings], queries)
    return settings[np.median(seconds, axis=1).argmin()]


def report(
    rescorers: dict[str, Rescorer], chosen: list[Setting], queries: np.ndarray, truth: np.ndarray
) -> None:
    seconds, read, ids = run_cold(list(zip(rescorers.values(), chosen, strict=True)), queries)
    print("| rescorer | first stage | recall | ms a query | first stage alone | kB from disk |")
    print("|---|---|--:|--:|--:|--:|")
    for place, (name, setting) in enumerate(zip(rescorers, chosen, strict=True)):
        median, low, high = np.percentile(seconds[place], [50, 20, 80]) * 1e3
        setting.apply()
        alone = first_stage_seconds(setting.index, queries[:100], setting.depth) * 1e3
        print(
            f"| {name} | {setting} | {recall(ids[place], truth).mean():.3f} "
            f"| {median:.2f} ({low:.2f} to {high:.2f}) | {alone:.2f} "
            f"| {np.median(read[place]) / 1e3:.0f} |"
        )
    medians = dict(zip(rescorers, np.median(seconds, axis=1), strict=True))
    our_time, with_copy = medians.pop(OURS), medians.pop(SAME_MEMORY)
    print(
        f"\n{min(medians.values()) / our_time:.2f}x the better of IndexRefineFlat and the recipe; "
        f"{with_copy / our_time:.2f}x the recipe with an 8-bit copy"
    )
    if not np.median(read, axis=1).all():
        print("Nothing was read from disk, so these times are of memory; pass another --folder.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--recalls", type=float, nargs="+", default=[0.9, 0.95, 0.99])
    parser.add_argument("--queries", type=int, default=300, help="test queries to time")
    parser.add_argument("--folder", type=Path, help="on the disk to measure; by default, TMPDIR")
    options = parser.parse_args()
    docs, train, test = load(options.data, options.rows)
    tuning, test = train[:TUNING_QUERIES], test[: options.queries]
    tuning_truth, truth = (faiss.knn(part, docs, K, INNER_PRODUCT)[1] for part in (tuning, test))
    stages = dict(first_stages(docs))

    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name).resolve()
        recipe, with_copy = recipes(docs, folder / "halves")
        rescorers = {
            "IndexRefineFlat, mapped": mapped_faiss(docs, folder / "flat.faiss"),
            "the recipe": recipe,
            SAME_MEMORY: with_copy,
            OURS: ours(docs, folder / "store", train),
        }
        os.sync()  # pages that are still to be written cannot be evicted
        print(f"{len(docs)} x {docs.shape[1]}, {len(test)} queries, Faiss {faiss.__version__}")
        for name, rescorer in rescorers.items():
            on_disk = sum(file.stat().st_size for file in rescorer.files)
            print(f"{name}: {rescorer.memory / 1e6:.0f} MB in memory, {on_disk / 1e6:.0f} on disk")
        smallest = min(index.code_size for index in stages.values())
        small = {name: index for name, index in stages.items() if index.code_size == smallest}
        with threadpool_limits(1):
            for title, offered in {
                "any codes": stages,
                f"codes of {smallest} bytes": small,
            }.items():
                found = settings_for(offered, tuning, tuning_truth, options.recalls)
                for target, useful in found.items():
                    print(f"\nRecall {target}, {title}: median (20th to 80th percentile)\n")
                    if not useful:
                        print(f"No first stage reaches it with {DEEPEST} candidates.")
                        continue
                    trial = tuning[: 2 * TRIAL_QUERIES]
                    chosen = [fastest(rescorer, useful, trial) for rescorer in rescorers.values()]
                    report(rescorers, chosen, test, truth)


if __name__ == "__main__":
    main()
