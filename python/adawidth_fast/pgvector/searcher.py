"""Runs the searches of one client.

A filtered search does not go through the SQL function: that plans its statement on each call, and
one that took SQL text would lend it to any REST gateway.
"""

import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from psycopg import errors, sql

from .._util.arrays import Floats
from . import filters, prefixes, statements
from .installation import Installation
from .plan import SearchPlan
from .record import Record
from .search_function import STALE
from .session import Rows, Settings

Where = Mapping[str, object] | sql.Composable
_FRESH_SECONDS = 10


class Searcher:
    def __init__(self, found: Installation) -> None:
        self._session, record = found.session, found.record
        table, self._call = record.table, None
        with suppress(ValueError):  # what is left of a dropped column can still be uninstalled
            table = found.describe()
            if found.serves(table):
                key = statements.returned_key(table, "id")
                self._call = f"SELECT {key}, score FROM {table.part('search')}($1, $2::integer)"
        self.record = Record(table, plan=SearchPlan(k=record.plan.k, reason=STALE))
        with suppress(errors.ProgrammingError, errors.NotSupportedError):
            tests = prefixes.is_ours(record), statements.is_current(record)
            if self._call and all(self._session.fetch(f"SELECT {test}")[0][0] for test in tests):
                self.record = replace(record, table=table)
        self._expiry = time.monotonic() + _FRESH_SECONDS
        self.is_outdated = False
        self._route = lru_cache(1000)(self._compose)

    def is_expired(self, where: Where | None) -> bool:
        """It remembers the plan, and how many rows each filter keeps, for a few seconds."""
        remembers = where is not None or not self._call
        return self.is_outdated or (remembers and time.monotonic() > self._expiry)

    def search(self, query: Floats, k: int, where: Where | None) -> Rows:
        session, record = self._session, self.record
        if record.plan.reason == STALE:
            warnings.warn(STALE, stacklevel=4)
        if where is None and self._call:
            binary = record.table.names.has_integer_key  # quicker, where a loader is certain
            return session.cursor.execute(self._call, (query, k), binary=binary).fetchall()
        if isinstance(where, sql.Composable):
            given = f"({where.as_string(session.conn)}\n)"
        else:
            given = filters.as_json({} if where is None else where)
        exact, indexed, settings = self._route(given, k)
        if record.legacy and self._call and given[0] == "{" and "::jsonb" not in exact:
            return session.fetch(self._call[:-1] + ", $3)", query, k, given)
        with suppress(errors.ProgrammingError):  # the prefixes may have gone since we looked
            if indexed and (found := session.fetch(indexed, query, k, settings=settings)):
                return found
        return session.fetch(exact, query)

    def _compose(self, given: str, k: int) -> tuple[str, str | None, Settings]:
        """The exact scan; and if so many rows pass that the index is faster, its search."""
        record, plan, fetch = self.record, self.record.plan, self._session.fetch
        condition, has_index = given, True
        if given[0] == "{":
            condition, has_index = fetch(filters.translation(record.table, "$1"), given)[0]
            if condition is None:
                raise ValueError(f"where={given} cannot be applied; {filters.RULES}")
        exact = statements.exact(record.table, condition, k)
        few = plan.exact_rows if has_index else plan.unindexed_exact_rows
        sample = statements.matching_rows(record.table, condition)
        if not (record.index or record.layout) or fetch(sample)[0][0] <= few:
            return exact, None, {}
        rows = statements.indexed(record, condition, plan.filtered_shortlist)
        settings = statements.settings(record, k) | statements.PLANNING
        return exact, f"SELECT * FROM ({rows}) found WHERE {prefixes.is_ours(record)}", settings
