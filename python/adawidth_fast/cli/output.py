"""Results go to standard output; progress, warnings and errors to standard error."""

import sys
from collections.abc import Mapping

from rich.console import Console

from .._util.tables import table

__all__ = ["HOW_TO_FIT", "console", "note", "show_facts", "table"]

# Users' names and texts are printed as they are, never read as markup.
console = Console(markup=False, highlight=False, emoji=False)

HOW_TO_FIT = (
    "call Cascade.fit or Router.fit on the store and save the result in its plans, or make a new "
    "store with `adawidth tune DOCS QUERIES -o STORE`"
)


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def show_facts(*groups: Mapping[str, object]) -> None:
    width = max(len(name) for facts in groups for name in facts)
    paragraphs = (
        "\n".join(
            f"{name.replace('_', ' '):{width}}  {_plain(fact)}" for name, fact in facts.items()
        )
        for facts in groups
    )
    print(*paragraphs, sep="\n\n")


def _plain(fact: object) -> str:
    if isinstance(fact, bool):
        return "yes" if fact else "no"
    if isinstance(fact, list | dict):
        return ", ".join(fact) or "none"
    return f"{fact:.2f}" if isinstance(fact, float) else str(fact)
