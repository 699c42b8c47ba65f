"""What every back end and every store offers, wherever its documents live."""

from .backend import Backend, Cost, Prepared, Result, Space

__all__ = ["Backend", "Cost", "Prepared", "Result", "Space"]
