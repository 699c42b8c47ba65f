"""Workloads, peers and timing, shared by `adawidth bench` and the benchmarks folder."""

from .headline import Line, compare, headline, lines_table
from .peers import fast_peers, simple_peers
from .searching import compare_searches, filled
from .workload import Ranker, Workload, synthetic

__all__ = [
    "Line",
    "Ranker",
    "Workload",
    "compare",
    "compare_searches",
    "fast_peers",
    "filled",
    "headline",
    "lines_table",
    "simple_peers",
    "synthetic",
]
