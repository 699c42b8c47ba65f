"""Times our plans beside the peers, in turns, on one thread."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import rich.table

from .._util.arrays import Rows
from .._util.checks import require
from .._util.tables import table
from ..api import explain
from ..plans import Exact
from ..timing import Timing, time_calls
from .peers import fast_peers, simple_peers
from .workload import Ranker, Workload


class Line(NamedTuple):
    name: str
    time: Timing  # for one query
    speedup: float  # over the fastest peer
    recall: float
    bytes_read: float | None = None
    floor: float | None = None  # seconds to merely touch those bytes


def lines_table(lines: Sequence[Line]) -> rich.table.Table:
    with_bytes = any(line.bytes_read for line in lines)
    shown = table(
        "", "µs", "spread", "speed-up", "recall", *(("kB", "floor") if with_bytes else ())
    )
    for line in lines:
        figures = [
            f"{line.time.median * 1e6:.1f}",
            f"{line.time.low * 1e6:.0f} to {line.time.high * 1e6:.0f}",
            f"{line.speedup:.2f}x",
            f"{line.recall:.3f}",
        ]
        if line.bytes_read is not None and line.floor is not None:
            figures += [f"{line.bytes_read / 1e3:.0f}", f"{line.floor * 1e6:.1f}"]
        shown.add_row(line.name, *figures)
    return shown


def compare(
    work: Workload,
    peers: Mapping[str, Ranker],
    ours: Mapping[str, Ranker],
    batch: int,
    rounds: int = 5,
) -> list[Line]:
    """Peers get each shortlist best first; we get it shuffled, so that order tells us nothing."""
    count, recalls = len(work.queries), {}

    def timed(name: str, rank: Ranker) -> Callable[[], object]:
        def run(candidates: Rows) -> list[Rows]:
            starts = range(0, count, batch)
            return [rank(work.queries[i : i + batch], candidates[i : i + batch]) for i in starts]

        checked, *fresh = (work.candidates(shuffled=name in ours) for _ in range(rounds + 2))
        recalls[name] = work.recall(np.concatenate(run(checked)), checked)
        return lambda: run(fresh.pop())

    with require("threadpoolctl", "bench").threadpool_limits(1):
        calls = {name: timed(name, rank) for name, rank in {**peers, **ours}.items()}
        times = time_calls(calls, rounds)
    fastest = min(times[name].median for name in peers)
    return [
        Line(name, time.per(count), fastest / time.median, recalls[name])
        for name, time in times.items()
    ]


def headline(work: Workload, batch: int = 1000, rounds: int = 5) -> list[Line]:
    """Every installed peer, a plain fp16 matrix, and a store under each plan."""
    require("threadpoolctl", "bench")
    ours = {"plain fp16 matrix": (work.halves, Exact())} | {
        name: (work.store, plan) for name, plan in work.plans.items()
    }
    peers = dict(simple_peers(work)) | dict(fast_peers(work))
    rankers = {name: work.ranker(*setting) for name, setting in ours.items()}
    lines = {line.name: line for line in compare(work, peers, rankers, batch, rounds)}
    for name, (docs, plan) in ours.items():
        cost = explain(work.queries, docs, work.candidates(), work.k, plan=plan)
        replays = [work.reads(docs, plan, work.candidates()) for _ in range(3)]
        touches = time_calls({str(i): reads.touch for i, reads in enumerate(replays)}, 3)
        floor = float(np.median([time.median for time in touches.values()])) / len(work.queries)
        lines[name] = lines[name]._replace(bytes_read=cost.bytes_read.mean(), floor=floor)
    return list(lines.values())
