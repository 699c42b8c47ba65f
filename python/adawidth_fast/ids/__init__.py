"""Documents' ids: which row each names, and filters made of them."""

from .catalog import Catalog, check_row_count
from .keys import IdKind, as_new_ids, as_sequence
from .subset import Allow, Subset, allowed_rows

__all__ = [
    "Allow",
    "Catalog",
    "IdKind",
    "Subset",
    "allowed_rows",
    "as_new_ids",
    "as_sequence",
    "check_row_count",
]
