"""`adawidth upgrade`"""

from pathlib import Path
from typing import Annotated

import typer

from ..distributed.layout import LIST, ShardFolder
from ..store import Store
from .output import HOW_TO_FIT


def upgrade(
    store: Annotated[
        Path, typer.Argument(help="A store or a sharded store of an earlier release.")
    ],
) -> None:
    """Rewrite a store in today's format, which is faster.

    Documents, ids and plans stay, and running workers get the result with `refresh`.
    """
    if (store / LIST).is_file():
        changed = ShardFolder.read(store).upgrade()
    else:
        opened = Store.open(store, rows="disk")
        if changed := opened.info()["upgrade_due"]:
            opened.compact()
            opened.save()
    print(f"upgraded {store}" if changed else f"{store} is in today's format already")
    if changed:
        print(f"Any cascade of the earlier release runs as exact. To fit it again, {HOW_TO_FIT}.")
