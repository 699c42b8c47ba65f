"""`adawidth demo`"""

from typing import Annotated

import typer

from .. import _core
from ..demo.search import DEPTH, FIRST_WIDTH, MODEL, CodeSearch, K
from ..tuning.report import trials_table
from .output import console, note, table

_SHOWN_HITS = 5


def demo(
    query: Annotated[
        str, typer.Option(help="What to look for.")
    ] = "unpack a zip archive into a folder",
    functions: Annotated[int, typer.Option(min=100, help="How many functions to index.")] = 3000,
) -> None:
    """Search this Python's standard library, and check the answers.

    The first run downloads all-MiniLM-L6-v2 (90 MB) and embeds the code; later runs reuse both.
    """
    note(f"Embedding functions of the standard library with {MODEL} (cached for the next run)")
    search = CodeSearch(functions)
    docs, test = search.docs, search.test
    print(
        f"\n{len(docs)} functions, {docs.shape[1]} dimensions. A cheap first stage "
        f"({FIRST_WIDTH} raw coordinates)\nshortlists {min(DEPTH, len(docs))} for each query, "
        f"and adawidth picks the best {K}."
    )
    _show_hits(search, query)

    print(f"\nOn {len(test.queries)} held-out docstrings, one thread, {_core.isa()}:\n")
    comparison = search.compare()
    shown = table("", f"NDCG@{K}", "agreement", "kB", "µs (20% to 80%)")
    for name, row in comparison.items():
        shown.add_row(
            name,
            f"{row.ndcg:.4f}",
            f"{row.agreement:.4f}",
            f"{row.bytes_read / 1000:.1f}",
            row.time.microseconds(len(test.queries)),
        )
    console.print(shown)
    plain, ours = comparison.values()
    print(
        f"\nAgreement is the share found of a float64 full pass's top {K}; storing\n"
        f"fp16 moves a score by at most {ours.score_error:.0e}.\n"
        f"adawidth reads {ours.bytes_read / plain.bytes_read:.0%} of NumPy's bytes, and is "
        f"{plain.time.median / ours.time.median:.1f} times as fast.\n"
        f"The first stage alone has NDCG@{K} {search.first_stage_ndcg():.4f}."
    )

    print("\nOther plans give up a little of the exact result to read less:\n")
    trials, left_out = search.try_plans()
    console.print(trials_table(trials, K))
    for reason in left_out:
        note(reason)
    print("\nNext, on your own vectors: adawidth tune --help")


def _show_hits(search: CodeSearch, query: str) -> None:
    print(f"\nQuery: {query}")
    for score, function in search.hits(query)[:_SHOWN_HITS]:
        line = f"  {score:.3f}  {function.name}: {function.summary}"
        console.print(line, no_wrap=True, overflow="ellipsis")
