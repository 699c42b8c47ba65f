"""Search a pgvector table in two passes: an index of rotated prefixes, then the full vectors."""

from .._util.checks import require

require("psycopg", "pgvector")

from .plan import SearchPlan  # noqa: E402
from .two_pass import TwoPass  # noqa: E402

__all__ = ["SearchPlan", "TwoPass"]
