"""`adawidth refit`"""

from pathlib import Path
from typing import Annotated

import typer

from ..store import Store


def refit(
    store: Annotated[Path, typer.Argument(help="A store whose rows have drifted.")],
    output: Annotated[Path, typer.Argument(help="The folder to write, which may be STORE itself.")],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace another store at OUTPUT.")
    ] = False,
) -> None:
    """Rewrite a store under an adapter that suits it now.

    Documents and ids stay. Fitted plans run as Exact until they are fitted again.
    """
    new = Store.open(store).refit(path=output, overwrite=overwrite)
    print(f"wrote {len(new)} documents to {output}")
    if stale := sorted(
        name for name, plan in new.plans.items() if plan.misfit(new.backend.traits.space)
    ):
        print(f"fit these plans again: {', '.join(stale)}")
