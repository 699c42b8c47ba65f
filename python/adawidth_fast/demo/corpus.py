"""Documented functions: the docstring's first line is a query, the code without it its answer."""

import ast
import random
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_SKIPPED = {"test", "tests", "idle_test", "site-packages", "dist-packages", "pydoc_data"}
_MIN_WORDS = 4


class Function(NamedTuple):
    name: str
    summary: str
    code: str


def documented_functions(count: int) -> list[Function]:
    """Up to `count` functions with distinct summaries and code, from files in a seeded order."""
    root = Path(sysconfig.get_path("stdlib"))
    files = sorted(_source_files(root))
    random.Random(0).shuffle(files)
    files.sort(key=lambda path: path.name != "shutil.py")  # it answers the demo's default query
    found: list[Function] = []
    seen: set[str] = set()
    for path in files:
        module = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        for function in _functions(_parse(path), module):
            if seen.isdisjoint(function):
                seen.update(function)
                found.append(function)
        if len(found) >= count:
            break
    return found[:count]


def _source_files(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.suffix == ".py":
            yield path
        elif path.is_dir() and path.name not in _SKIPPED:
            yield from _source_files(path)


def _parse(path: Path) -> list[ast.stmt]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(path.read_bytes()).body
        except (OSError, SyntaxError, ValueError):
            return []


def _functions(body: list[ast.stmt], scope: str) -> Iterator[Function]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from _functions(node.body, f"{scope}.{node.name}")
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and len(node.body) > 1:
            summary = (ast.get_docstring(node) or "").partition("\n")[0].strip()
            if len(summary.split()) >= _MIN_WORDS:
                node.body, node.decorator_list = node.body[1:], []
                name = f"{scope}.{node.name}"
                yield Function(name, summary, f"# {scope}\n{ast.unparse(node)}")
