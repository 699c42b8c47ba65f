"""Gathers the commands, and turns a user's mistake into one line."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from .. import __version__
from . import bench, build, demo, info, pgvector, refit, rerank, tune, upgrade
from .output import note

_USER_ERRORS = (ValueError, TypeError, IndexError, OSError, ModuleNotFoundError, MemoryError)

app = typer.Typer(
    help="Rerank vector-search shortlists while reading a fraction of the bytes.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS = demo.demo, build.build, tune.tune, rerank.rerank, bench.bench, info.info, refit.refit
for command in *_COMMANDS, upgrade.upgrade:
    app.command()(command)
app.add_typer(pgvector.app, name="pgvector")


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def _show_warning(message: Warning | str, *details: object, **more: object) -> None:
    note(f"warning: {message}")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. Set ADAWIDTH_DEBUG=1 to see an error's traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as every file is, whatever the locale
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(arguments, prog_name="adawidth")
    except _USER_ERRORS as error:
        if os.environ.get("ADAWIDTH_DEBUG"):
            raise
        message = str(error) or type(error).__name__
        if isinstance(error, OSError) and error.filename and error.strerror:
            message = f"{error.filename}: {error.strerror}"
        note(f"error: {' '.join(message.splitlines())}")
        sys.exit(1)
