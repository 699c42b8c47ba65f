"""The one look that every printed table has."""

from rich import box
from rich.table import Column, Table


def table(*headings: str) -> Table:
    """A column of names, then columns of figures."""
    columns = (
        Column(heading, justify="right" if place else "left", overflow="fold")
        for place, heading in enumerate(headings)
    )
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
