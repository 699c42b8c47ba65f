"""Where a result may be written."""

import os
from collections.abc import Iterable
from pathlib import Path

from .._util.files import PathLike


def output_file(path: PathLike) -> Path:
    """The file that `path` leads to, checked to be one that can be replaced."""
    target = Path(os.path.realpath(path))
    if os.path.exists(path) and not target.is_file():
        raise OSError(f"cannot write {path}, which is a folder, a device or a pipe; name a file")
    if not target.parent.is_dir():
        raise OSError(f"cannot write {path}: there is no folder {Path(path).parent}; create it")
    return target


def protect_inputs(output: Path, inputs: Iterable[Path | None]) -> None:
    """Refuse an output that is, holds or lies in an input, under whatever name or link."""
    for source in inputs:
        if source is None or not source.exists():
            continue
        files = [source, *source.iterdir()] if source.is_dir() else [source]
        if _lies_in(output, source) or any(_lies_in(file, output) for file in files):
            raise ValueError(f"writing {output} would overwrite an input, {source}; name another")


def _lies_in(inner: Path, outer: Path) -> bool:
    real = Path(os.path.realpath(inner))
    return outer.exists() and any(
        place.exists() and place.samefile(outer) for place in (real, *real.parents)
    )
