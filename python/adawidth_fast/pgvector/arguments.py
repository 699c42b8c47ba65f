"""Checks what users pass to TwoPass, and turns their filters into SQL."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from pgvector import HalfVector, Vector
from psycopg import sql

from .._util.arrays import Floats, as_vectors
from .._util.checks import whole_number
from ..adapter import Adapter
from .indexes import MAX_INDEXED_DIM
from .plan import MAX_K, MAX_WIDTH, Options
from .table import Table, check_name

_LARGEST = {"halfvec": 65504.0, "vector": float(np.finfo(np.float32).max)}


def checked_options(options: Options, table: Table, adapter: Adapter | None) -> Options:
    recall, passes, width = options.recall, options.passes, options.width
    if isinstance(recall, bool) or not isinstance(recall, Real) or not 0 < float(recall) <= 1:
        raise ValueError(f"recall={recall!r} is not a share; pass one above 0, up to 1")
    if passes != "auto":
        passes = whole_number("passes", passes, 0, 3)
        if passes and recall == 1:
            raise ValueError("recall=1 takes an exact scan; leave out passes, or lower recall")
    if passes == 1 and table.dim > MAX_INDEXED_DIM:
        raise ValueError(
            f"passes=1 needs an index of all {table.dim} dimensions, but pgvector indexes "
            f"at most {MAX_INDEXED_DIM}; pass passes=2"
        )
    if width is not None:
        width = whole_number("width", width, 1, min(table.dim, MAX_WIDTH), "the widest prefix")
    if adapter is not None and adapter.dim != table.dim:
        raise ValueError(
            f"adapter has {adapter.dim} dimensions but {table.column!r} has {table.dim}; "
            "fit it on this column's vectors"
        )
    m = whole_number("m", options.m, 2, 100)
    return replace(
        options,
        recall=float(recall),
        k=whole_number("k", options.k, 1, MAX_K),
        passes=passes,
        width=width,
        m=m,
        ef_construction=whole_number("ef_construction", options.ef_construction, 2 * m, 1000),
    )


def checked_queries(queries: Any, name: str, table: Table) -> Floats:
    """One query or a matrix of them, as float32 that the column's type can hold."""
    if isinstance(queries, Vector | HalfVector):
        queries = queries.to_numpy()
    array = as_vectors(queries, name)
    if array.shape[-1] != table.dim:
        raise ValueError(
            f"{name} has {array.shape[-1]} dimensions but {table.column!r} has {table.dim}; "
            "embed both with the same model"
        )
    largest = _LARGEST[table.type]
    if not float(abs(array).max(initial=0)) <= largest:
        position = np.argwhere(~(abs(array.astype(np.float64)) <= largest))[0]
        raise ValueError(
            f"{name}{position.tolist()} is {array[tuple(position)]}, which a {table.type} "
            f"cannot hold; pass finite values up to {largest:g}"
        )
    return array.astype(np.float32, copy=False)


def condition(where: Any, table: Table) -> sql.Composable:
    if isinstance(where, sql.Composable):
        return where
    if not isinstance(where, Mapping):
        raise TypeError(
            f"where={where!r} is a {type(where).__name__}; pass a dict of column values, "
            "or a condition composed with psycopg.sql"
        )
    tests: list[sql.Composable] = [sql.SQL("true")]
    for name, value in where.items():
        check_name("a column in where", name)
        column = sql.Identifier(table.name, name)
        value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        if isinstance(value, list | tuple | set | frozenset | range):
            items = [item.item() if isinstance(item, np.generic) else item for item in value]
            known = [item for item in items if item is not None]
            if any(map(_is_fraction, known)):
                known = list(map(str, known))
            null = " OR {0} IS NULL" if None in items else ""
            tests.append(sql.SQL("({0} = ANY({1})" + null + ")").format(column, sql.Literal(known)))
        elif value is None:
            tests.append(sql.SQL("{} IS NULL").format(column))
        else:
            value = str(value) if _is_fraction(value) else value
            tests.append(sql.SQL("{} = {}").format(column, sql.Literal(value)))
    return sql.SQL(" AND ").join(tests)


def _is_fraction(value: Any) -> bool:
    """These go as text, which takes the column's type: a real's 0.1 is not a double's."""
    return isinstance(value, float) and not value.is_integer()
