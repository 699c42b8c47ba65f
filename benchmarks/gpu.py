"""Time reranking on a GPU beside torch, and write the tables in Markdown.

    python benchmarks/gpu.py embeddings.npz --out gpu.md

The file holds `docs`, `train_queries` and `test_queries`. The documents are tiled to --rows, so
that scores are real while reads miss the cache. Each query's true top --depth is its shortlist,
shuffled and scattered over the tiles afresh for every call.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import triton
from torch import Tensor

import adawidth_fast as aw
from adawidth_fast.evaluation import recall
from adawidth_fast.gpu import unchecked
from adawidth_fast.timing import Timing, time_call, time_calls

K = 10
FP16_SLACK = 5e-4  # a result this close to the k-th true score counts as right
EAGER, COMPILED, FULL = "torch gather, `bmm`, `topk`", "`torch.compile`", "full pass (a tensor)"
BASELINES = EAGER, COMPILED, FULL

Ranker = Callable[[Tensor, Tensor], Tensor]  # queries, candidates -> ids
Inputs = list[tuple[Tensor, Tensor]]


class Workload:
    def __init__(self, path: Path, rows: int, depth: int) -> None:
        data = np.load(path)
        docs, self.tiles = data["docs"].astype(np.float16), -(-rows // len(data["docs"]))
        self.depth, self.docs = depth, torch.tensor(docs, device="cuda")
        train, self.queries = (
            torch.tensor(data[name], device="cuda").float()
            for name in ("train_queries", "test_queries")
        )
        self.shortlists = self.mine(self.queries)
        self.matrix = self.docs.repeat(self.tiles, 1)
        store = aw.Store.build(np.tile(docs, (self.tiles, 1)), adapter=aw.Adapter.fit(docs))
        self.store = store.to("cuda")
        sample = store, train.cpu(), self.mine(train).cpu()
        self.plans = {
            "`Exact`": aw.Exact(),
            "`Cascade`, 0.99": aw.Cascade.fit(*sample, k=K, recall=0.99),
            "`Router`, 96": aw.Router.fit(*sample, mean_width=96),
            "`Prefix(64)`": aw.Prefix(64),
        }

    def mine(self, queries: Tensor) -> Tensor:
        parts = [(part @ self.docs.float().T).topk(self.depth) for part in queries.split(256)]
        return torch.cat([part.indices for part in parts])

    def inputs(self, batch: int, calls: int) -> Inputs:
        asked = torch.arange(batch * calls, device="cuda") % len(self.queries)
        shuffle = torch.rand(len(asked), self.depth, device="cuda").argsort(1)
        candidates = self.shortlists[asked].gather(1, shuffle)
        candidates += torch.randint_like(candidates, self.tiles) * len(self.docs)
        return list(zip(self.queries[asked].split(batch), candidates.split(batch), strict=True))

    def rankers(self) -> dict[str, Ranker]:
        matrix = self.matrix

        def eager(queries: Tensor, candidates: Tensor) -> Tensor:
            scores = torch.bmm(matrix[candidates], queries.half()[:, :, None])[:, :, 0]
            return candidates.gather(1, scores.topk(K).indices)

        @torch.compile(dynamic=False)
        def compiled(queries: Tensor, candidates: Tensor) -> Tensor:
            scores = (matrix[candidates] * queries[:, None, :]).sum(2)
            return candidates.gather(1, scores.topk(K).indices)

        def ours(docs: object, plan: aw.Plan | None) -> Ranker:
            return lambda queries, candidates: (
                aw.rerank(queries, docs, candidates, K, plan=plan).ids
            )

        plans = {name: ours(self.store, plan) for name, plan in self.plans.items()}
        return {EAGER: eager, COMPILED: compiled, FULL: ours(matrix, None), **plans}

    def share_right(self, ids: Tensor, queries: Tensor, candidates: Tensor) -> float:
        """Against float64 on the original embeddings."""
        scores = queries.double() @ self.docs.double().T
        cutoff = scores.gather(1, candidates % len(self.docs)).topk(K).values[:, -1:]
        right = scores.gather(1, ids % len(self.docs)) >= cutoff - FP16_SLACK
        return right.double().mean().item()


def copy_bandwidth() -> float:
    """Bytes a second, read plus written."""
    source = torch.randint(255, (2**32,), dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)
    seconds = time_call(lambda: (target.copy_(source), torch.cuda.synchronize()), 20).median
    return 2 * source.nbytes / seconds


def time_waiting(rankers: dict[str, Ranker], inputs: Inputs, rounds: int) -> dict[str, Timing]:
    """Each call is timed until its result is ready, which ours wait for by themselves."""
    wait = torch.cuda.current_stream().synchronize

    def run(name: str) -> None:
        rank, waits = rankers[name], name not in (EAGER, COMPILED)
        for queries, candidates in inputs:
            rank(queries, candidates)
            if not waits:
                wait()

    return time_calls({name: partial(run, name) for name in rankers}, rounds)


def time_graphs(rankers: dict[str, Ranker], inputs: Inputs, rounds: int) -> dict[str, Timing]:
    """The calls are replayed back to back, which leaves out Python and the launches."""

    def replay(graph: torch.cuda.CUDAGraph) -> None:
        graph.replay()
        torch.cuda.synchronize()

    graphs = {name: torch.cuda.CUDAGraph() for name in rankers}
    for name, rank in rankers.items():
        with unchecked(), torch.cuda.graph(graphs[name]):
            for queries, candidates in inputs:
                rank(queries, candidates)
    return time_calls({name: partial(replay, graph) for name, graph in graphs.items()}, rounds)


def table(headings: list[str], rows: dict[str, list[str]]) -> str:
    lines = [
        ["", *headings],
        ["---"] * (len(headings) + 1),
        *([n, *row] for n, row in rows.items()),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def speed_table(timings: dict[int, dict[str, Timing]], calls: dict[int, int]) -> str:
    rows: dict[str, list[str]] = {}
    for batch, times in timings.items():
        fastest = min(times[name].median for name in BASELINES)
        for name, timing in times.items():
            ratio = "" if name in BASELINES else f", **{fastest / timing.median:.2f}x**"
            rows.setdefault(name, []).append(timing.microseconds(calls[batch]) + ratio)
    return table([f"batch {batch:,}" for batch in timings], rows)


def quality_table(work: Workload, rankers: dict[str, Ranker], batch: int) -> str:
    ((queries, candidates),) = work.inputs(batch, 1)
    exact, rows = aw.rerank(queries, work.store, candidates, K).ids.cpu().numpy(), {}
    whole = candidates.numel() * work.matrix[0].nbytes
    for name, rank in rankers.items():
        ids, share = rank(queries, candidates), 1.0
        if name in work.plans:
            cost = aw.explain(queries, work.store, candidates, K, plan=work.plans[name])
            share = cost.bytes_read.sum().item() / whole
        right = work.share_right(ids, queries, candidates)
        found = np.mean(recall(ids.cpu().numpy(), exact))
        rows[name] = [f"{right:.4f}", f"{found:.4f}", f"{share:.3f}"]
    return table(["right by float64", "recall of `Exact`", "share of the bytes"], rows)


def report(work: Workload, batches: list[int], rounds: int) -> str:
    rankers, bandwidth = work.rankers(), copy_bandwidth()
    calls = {batch: min(200, max(2, 16384 // batch)) for batch in batches}
    waiting, graphs = {}, {}
    for batch in batches:
        inputs = work.inputs(batch, calls[batch])
        waiting[batch] = time_waiting(rankers, inputs, rounds)
        graphs[batch] = time_graphs(rankers, inputs, rounds)
    largest = max(batches)
    eager, full = (waiting[largest][name].median for name in (EAGER, FULL))
    rate = largest * calls[largest] * work.depth * work.matrix[0].nbytes / full
    rows, dim = work.matrix.shape
    return "\n\n".join(
        [
            f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton "
            f"{triton.__version__}; {rows:,} x {dim} rows, {work.depth} candidates, k = {K}.",
            f"Microseconds a call: the median of {rounds} rounds (20th to 80th percentile), and "
            "the speed-up over the fastest of the first three rows.",
            speed_table(waiting, calls),
            f"At batch {largest:,} the full pass reads {rate / 1e12:.2f} TB/s, which is "
            f"{rate / bandwidth:.0%} of a copy's {bandwidth / 1e12:.2f} TB/s, and is "
            f"{eager / full:.2f} times as fast as eager torch.",
            "The same calls, replayed from a CUDA graph:",
            speed_table(graphs, calls),
            quality_table(work, rankers, min(batches, key=lambda batch: abs(batch - 1024))),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--depth", type=int, default=500, help="candidates a query")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 64, 1024, 4096, 16384])
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--out", type=Path, help="also write the tables here")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU; install the NVIDIA driver and a CUDA build of torch")
    torch.manual_seed(0)
    text = report(Workload(args.data, args.rows, args.depth), args.batches, args.rounds)
    print(text)
    if args.out:
        args.out.write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
