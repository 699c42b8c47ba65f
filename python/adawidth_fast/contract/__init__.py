"""What every back end and every store offers, wherever its documents live."""

from .backend import Backend, HostBackend, HostQueries, Queries, Scope, cost_of
from .results import Cost, Prepared, RangeResult, Result, Space, on_host
from .stages import Plan, Program, Stage, Traits, Trees, exact_program, program_for
from .store import BaseStore

__all__ = [
    "Backend",
    "BaseStore",
    "Cost",
    "HostBackend",
    "HostQueries",
    "Plan",
    "Prepared",
    "Program",
    "Queries",
    "RangeResult",
    "Result",
    "Scope",
    "Space",
    "Stage",
    "Traits",
    "Trees",
    "cost_of",
    "exact_program",
    "on_host",
    "program_for",
]
