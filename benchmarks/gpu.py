"""Time the GPU back end beside torch, and write the tables in Markdown.

    python benchmarks/gpu.py embeddings.npz            # search, and rows on the host
    python benchmarks/gpu.py embeddings.npz --rerank   # shortlists, with every plan

The file holds `docs`, `train_queries` and `test_queries`. To search, the documents are filled up to
--rows with mixtures of them, so that all rows are distinct. To rerank, they are tiled, so that
scores are real while reads miss the cache. A shortlist is a query's true top --depth, shuffled.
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
from adawidth_fast.bench.searching import filled, judge
from adawidth_fast.bench.workload import FP16_SLACK
from adawidth_fast.evaluation import recall
from adawidth_fast.gpu import unchecked
from adawidth_fast.timing import Timing, time_call, time_calls

K = 10
EAGER, COMPILED, FULL = "torch gather, `bmm`, `topk`", "`torch.compile`", "full pass (a tensor)"
BASELINES = EAGER, COMPILED, FULL
MAXIMA, PLAIN, MATMUL = "`matmul`, block maxima, `topk`", "`matmul`, `topk`", "`matmul` alone"
BLOCK = 256  # scores
SEARCHES = (10, 1024), (100, 1024), (10, 64), (10, 1)  # k, and the queries in a call

Ranker = Callable[[Tensor, Tensor], Tensor]  # queries, candidates -> ids
Inputs = list[tuple[Tensor, Tensor]]


class Tiled:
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


def quality_table(work: Tiled, rankers: dict[str, Ranker], batch: int) -> str:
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


def rerank_report(work: Tiled, batches: list[int], rounds: int) -> str:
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
            f"{machine()}; {rows:,} x {dim} rows, {work.depth} candidates, k = {K}.",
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


def torch_searches(matrix: Tensor, k: int) -> dict[str, Callable[[Tensor], Tensor]]:
    def by_maxima(queries: Tensor) -> Tensor:
        scores = (queries.half() @ matrix.T).view(len(queries), -1, BLOCK)
        blocks = scores.amax(2).topk(k, sorted=False).indices
        within = scores.gather(1, blocks[:, :, None].expand(-1, -1, BLOCK))
        places = within.flatten(1).topk(k).indices
        return blocks.gather(1, places // BLOCK) * BLOCK + places % BLOCK

    return {
        MAXIMA: by_maxima,
        PLAIN: lambda queries: (queries.half() @ matrix.T).topk(k).indices,
        MATMUL: lambda queries: queries.half() @ matrix.T,
    }


def compared(calls: dict, inputs: list, baselines: list[str], rounds: int) -> dict[str, str]:
    """Each call's time until its result is ready, and its speed-up over the best baseline."""

    def run(call: Callable) -> None:
        for arguments in inputs:
            call(*arguments)
            torch.cuda.synchronize()

    times = time_calls({name: partial(run, call) for name, call in calls.items()}, rounds)
    fastest = min(times[name].median for name in baselines)
    return {
        name: f"{timing.microseconds(len(inputs))}, **{fastest / timing.median:.2f}x**"
        for name, timing in times.items()
    }


def search_table(
    docs: np.ndarray, store: aw.Store, train: np.ndarray, queries: Tensor, rounds: int
) -> str:
    matrix, placed = torch.from_numpy(docs).cuda().half(), store.to("cuda")
    plans = {k: aw.Cascade.fit(store, train, k=k, recall=0.99) for k in dict(SEARCHES)}
    rows: dict[str, list[str]] = {}
    recalls: dict[str, list[str]] = {}
    for k, batch in SEARCHES:
        calls = torch_searches(matrix, k)
        for name, target, plan in (
            ("`Exact`", placed, None),
            ("`Cascade`, 0.99", placed, plans[k]),
            ("a tensor", matrix, None),
        ):
            calls[name] = lambda q, target=target, k=k, plan=plan: aw.search(q, target, k, plan).ids
        inputs = [(part,) for part in queries.split(batch)[:16]]
        for name, cell in compared(calls, inputs, [MAXIMA, PLAIN], rounds).items():
            rows.setdefault(name, []).append(cell)
        if batch == len(queries):
            share_right = judge(queries[:128].cpu().numpy(), docs, k)
            for name, call in calls.items():
                share = (
                    ""
                    if name == MATMUL
                    else f"{share_right(call(queries)[:128].cpu().numpy()):.4f}"
                )
                recalls.setdefault(name, []).append(share)
    headings = [f"k = {k}, batch {batch:,}" for k, batch in SEARCHES]
    headings += [f"recall at {k}" for k in plans]
    return table(headings, {name: cells + recalls[name] for name, cells in rows.items()})


def host_table(docs: np.ndarray, store: aw.Store, queries: Tensor, depth: int, rounds: int) -> str:
    placed, matrix = store.to("cuda", rows="host"), torch.from_numpy(docs).half()
    best = aw.search(queries, store.to("cuda"), depth).ids
    candidates = best.gather(1, torch.rand_like(best, dtype=torch.float32).argsort(1))
    on_cpu = candidates.cpu().flatten()
    staging = matrix.new_empty(len(on_cpu), matrix.shape[1]).pin_memory()

    def gather_on_cpu() -> Tensor:
        rows = torch.index_select(matrix, 0, on_cpu, out=staging).cuda(non_blocking=True)
        scores = torch.bmm(rows.view(len(queries), depth, -1), queries.half()[:, :, None])
        return candidates.gather(1, scores[:, :, 0].topk(K).indices)

    def gather_on_device() -> Tensor:
        return candidates.gather(1, aw.score(queries, placed, candidates).topk(K).indices)

    baselines = {"torch gather on the CPU": gather_on_cpu, "a kernel gathers": gather_on_device}
    calls = {**baselines, "`Exact`": lambda: aw.rerank(queries, placed, candidates, K).ids}
    cells, exact = compared(calls, [()], list(baselines), rounds), best[:, :K].cpu().numpy()
    rows = {
        name: [cells[name], f"{np.mean(recall(call().cpu().numpy(), exact)):.4f}"]
        for name, call in calls.items()
    }
    return table([f"batch {len(queries):,}", "recall of `search`"], rows)


def search_report(path: Path, rows: int, depth: int, rounds: int) -> str:
    data, batch = np.load(path), SEARCHES[0][1]
    docs = filled(data["docs"], -(-rows // BLOCK) * BLOCK)
    train, test = (data[name].astype(np.float32) for name in ("train_queries", "test_queries"))
    queries = torch.from_numpy(np.resize(test, (batch, docs.shape[1]))).cuda()
    store = aw.Store.build(docs)
    return "\n\n".join(
        [
            f"{machine()}; {len(docs):,} x {docs.shape[1]} rows.",
            f"`search`, in microseconds a call: the median of {rounds} rounds (20th to 80th "
            "percentile), and the speed-up over the faster of the first two rows.",
            search_table(docs, store, train[:1000], queries, rounds),
            f'`rerank` of {depth} candidates with `rows="host"`, k = {K}, likewise.',
            host_table(docs, store, queries, depth, rounds),
        ]
    )


def machine() -> str:
    return f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--rerank", action="store_true", help="time shortlists instead")
    parser.add_argument("--rows", type=int, help="2,000,000, or with --rerank 5,000,000")
    parser.add_argument("--depth", type=int, default=500, help="candidates a query")
    parser.add_argument(
        "--batches", type=int, nargs="+", default=[1, 64, 1024, 4096, 16384], help="with --rerank"
    )
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--out", type=Path, help="also write the tables here")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU; install the NVIDIA driver and a CUDA build of torch")
    torch.manual_seed(0)
    if args.rerank:
        work = Tiled(args.data, args.rows or 5_000_000, args.depth)
        text = rerank_report(work, args.batches, args.rounds)
    else:
        text = search_report(args.data, args.rows or 2_000_000, args.depth, args.rounds)
    print(text)
    if args.out:
        args.out.write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
