"""The rotation that packs an embedding's signal into its first coordinates, and its fitting."""

from .adapter import Adapter

__all__ = ["Adapter"]
