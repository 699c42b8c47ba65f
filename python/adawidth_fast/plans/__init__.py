"""Plans decide, from stage to stage, which candidates are read further."""

from ..contract import Plan
from .cascade import Cascade
from .codec import decode_plan, encode_plan
from .fixed import Exact, Prefix
from .router import Router

__all__ = ["Cascade", "Exact", "Plan", "Prefix", "Router", "decode_plan", "encode_plan"]
