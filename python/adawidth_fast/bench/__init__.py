"""Workloads, peers and timing, shared by `adawidth bench` and the benchmarks folder."""

from .headline import Line, compare, headline
from .peers import fast_peers, simple_peers
from .workload import Ranker, Workload, synthetic

__all__ = [
    "Line",
    "Ranker",
    "Workload",
    "compare",
    "fast_peers",
    "headline",
    "simple_peers",
    "synthetic",
]
