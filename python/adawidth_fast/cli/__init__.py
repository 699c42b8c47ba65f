"""The `adawidth` command. Commands import their heavy packages only when they run."""

from .app import main

__all__ = ["main"]
