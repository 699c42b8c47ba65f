"""`adawidth refit`"""

from pathlib import Path
from typing import Annotated

import typer

from ..formats.output import protect_inputs
from ..storage.merging import WriteConflict
from ..store import Store
from .output import HOW_TO_FIT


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
    old = Store.open(store)
    if not (output.exists() and output.samefile(store)):
        protect_inputs(output, [store])
    try:
        new = old.refit(path=output, overwrite=overwrite)
    except (WriteConflict, FileExistsError) as error:
        raise type(error)(str(error).replace("overwrite=True", "--overwrite")) from error
    print(f"wrote {len(new)} documents to {output}")
    if stale := sorted(
        name for name, plan in new.plans.items() if plan.misfit(new.backend.traits.space)
    ):
        print(f"these plans now run as exact: {', '.join(stale)}\nTo fit them again, {HOW_TO_FIT}.")
