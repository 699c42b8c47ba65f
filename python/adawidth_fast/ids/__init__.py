"""Documents' ids: which row each names, and filters made of them."""

from .catalog import Catalog, check_row_count
from .keys import IdKind, as_new_ids, as_sequence, as_uuid, canonical
from .subset import Allow, Subset, allowed_rows, refuse_numeric_mask, rows_to_remove

__all__ = [
    "Allow",
    "Catalog",
    "IdKind",
    "Subset",
    "allowed_rows",
    "as_new_ids",
    "as_sequence",
    "as_uuid",
    "canonical",
    "check_row_count",
    "refuse_numeric_mask",
    "rows_to_remove",
]
