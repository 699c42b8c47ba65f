"""`adawidth refit`"""

from pathlib import Path
from typing import Annotated

import typer

from ..store import Store


def refit(
    store: Annotated[Path, typer.Argument(help="A store whose rows have drifted.")],
    output: Annotated[Path, typer.Argument(help="The folder to write, which may be STORE itself.")],
) -> None:
    """Rewrite a store under an adapter that suits it now.

    Documents and ids stay; fitted plans belong to the old adapter, and are left behind.
    """
    old = Store.open(store, private_band=False)
    names = set(old.plans)
    new = old.refit(path=output)
    print(f"wrote {len(new)} documents to {output}")
    if dropped := sorted(names - set(new.plans)):
        print(f"fit these plans again: {', '.join(dropped)}")
