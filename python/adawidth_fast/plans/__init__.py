"""Plans decide, between bands of coordinates, who is widened."""

from .base import Exact, Plan, Prefix
from .cascade import Cascade
from .router import Router

__all__ = ["Cascade", "Exact", "Plan", "Prefix", "Router"]
