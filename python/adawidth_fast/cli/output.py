"""Results go to standard output; progress, warnings and errors to standard error."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from ..tables import table

__all__ = ["check_folder_of", "console", "note", "show_facts", "table"]

# Users' names and texts are printed as they are, never read as markup.
console = Console(markup=False, highlight=False, emoji=False)


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def show_facts(*groups: Mapping[str, Any]) -> None:
    width = max(len(name) for facts in groups for name in facts)
    paragraphs = (
        "\n".join(
            f"{name.replace('_', ' '):{width}}  {_plain(fact)}" for name, fact in facts.items()
        )
        for facts in groups
    )
    print(*paragraphs, sep="\n\n")


def _plain(fact: Any) -> str:
    if isinstance(fact, bool):
        return "yes" if fact else "no"
    if isinstance(fact, list | dict):
        return ", ".join(fact) or "none"
    return f"{fact:.2f}" if isinstance(fact, float) else str(fact)


def check_folder_of(path: Path | None) -> None:
    """Fail before the work, rather than after it, if `path` has nowhere to go."""
    if path is not None and not path.absolute().parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}; create it")
