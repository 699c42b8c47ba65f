"""Text files as numbered lines and as rows of fields, and where a file may be written."""

import csv
import os
from collections.abc import Callable, Collection, Iterator
from itertools import chain
from pathlib import Path

from .._util.files import PathLike


def numbered_lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, without their line ends."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if not line.isspace():
                    yield number, line.rstrip("\n")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error.reason}); save it as UTF-8") from error


def numbered_rows(path: PathLike, widths: Collection[int]) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold something, split as the first one must be to give one of `widths` fields.

    Lines that start with "# " are comments.
    """
    lines = (
        (number, line)
        for number, line in numbered_lines(path)
        if line.strip(' \t,;"') and not line.startswith("# ")
    )
    if first := next(lines, None):
        split = _splitter(first[1], widths)
        for number, line in chain([first], lines):
            try:
                yield number, split(line)
            except csv.Error as error:
                raise ValueError(f"{path}, line {number}: {error}; mend the line") from error


def _splitter(line: str, widths: Collection[int]) -> Callable[[str], list[str]]:
    # Spaces come before commas because ids such as DBpedia's hold commas.
    for split in (_cells("\t"), str.split, _cells(","), _cells(";")):
        try:
            fields = split(line)
        except csv.Error:
            continue
        if len(fields) in widths and not fields[0].endswith((",", ";")):
            return split
    return str.split


def _cells(delimiter: str) -> Callable[[str], list[str]]:
    def split(line: str) -> list[str]:
        line = line.rstrip(delimiter + " ")
        if '"' not in line:
            return [cell.strip() for cell in line.split(delimiter)]
        reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        return [cell.strip() for cell in next(reader)]

    return split


def output_file(path: PathLike) -> Path:
    """The file that `path` leads to, checked to be one that can be replaced."""
    target = Path(path).resolve()
    if os.path.exists(path) and not target.is_file():
        raise OSError(f"cannot write {path}, which is a folder, a device or a pipe; name a file")
    if not target.parent.is_dir():
        raise OSError(f"cannot write {path}: there is no folder {Path(path).parent}; create it")
    return target
