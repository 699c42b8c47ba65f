"""The steps of install and tune. Each leaves searches right, and can be run again."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace

from numpy.typing import ArrayLike
from psycopg import errors

from ..adapter import Adapter
from . import indexes, prefixes, search_function, triggers
from .installation import Installation, find_installations
from .plan import MAX_INDEXED_DIM, SMALL_TABLE, SearchPlan
from .record import Layout, Record, function, handover
from .session import Session
from .survey import Survey, choose_rotation, survey
from .table import Relation, literal, oid_of, part_name, quoted, unique_keys
from .tuning import Tuner

_MAY_CREATE_SCHEMA = "SELECT has_database_privilege(current_database(), 'CREATE')"
_NO_SCHEMA = "two passes need a schema of their own; grant this role CREATE on the database"
log = logging.getLogger(__package__)


@dataclass
class Installer:
    session: Session
    record: Record
    adapter: Adapter | None  # the user's own

    def run(self, queries: ArrayLike | None, refit: bool, progress: bool | None) -> None:
        session, table, options = self.session, self.record.table, self.record.options
        given = None if queries is None else table.checked(queries, "queries")
        if self.adapter and self.adapter.dim != table.dim:
            raise ValueError(f"adapter has {self.adapter.dim} dimensions; pass one of {table.dim}")
        self._begin()
        with session.step():
            found = survey(session, table, options.k, given)
        plan = SearchPlan(k=options.k, reason="as asked")
        if options.passes == "auto" and found.rows <= SMALL_TABLE:
            plan = replace(plan, reason=f"{found.rows} rows need no index; tune when they grow")
        elif options.passes and options.recall < 1:
            methods = self._full_width(found) + self._prefixes(found, refit, progress)
            log.info("measuring recall and time on %d queries", len(found.queries))
            plan = Tuner(session, self.record, found, options.recall).choose(methods)
        self.activate(plan)
        roles = ["search"] + ["follow", "schema"] * (plan.passes > 1)
        keep = [table.part(role) for role in roles + ["adapter"] * bool(self.adapter)]
        self._installed().remove(keep + ([self.record.index.name] if self.record.index else []))
        log.info("%s", plan)

    def activate(self, plan: SearchPlan) -> None:
        self.record, name = self.record.following(plan), self.record.table.part("search")
        create = search_function.definition(self.record, name)
        create += handover(self.session, self.record.table, "FUNCTION", name, "EXECUTE")
        try:
            self.session.politely(create)
        except errors.InvalidFunctionDefinition:  # the key has a new type
            self.session.politely(f"DROP FUNCTION {name}; {create}")

    def _installed(self) -> Installation:
        table = self.record.table
        relation = Relation(table.oid, table.schema, table.name)
        found = find_installations(self.session, relation).get(table.column)
        return found or Installation(self.session, relation, table.column, [])

    def _begin(self) -> None:
        """Make sure of a search function, which scans until something faster is ready."""
        session, table, earlier = self.session, self.record.table, self._installed()
        earlier.check_owned()
        was = earlier.record.table if earlier.parts else table
        # Other clients rely on what the scores and the ids mean.
        other_key = was.key != table.key and was.key in unique_keys(session, earlier.relation)
        if was.oid in (0, table.oid) and (other_key or was.metric != table.metric):
            raise ValueError(f"it has key={was.key!r}, metric={was.metric!r}; uninstall first")
        # So that nothing of the user's is ever replaced, or dropped as if it were ours.
        names = {table.part(role) for role in ("search", "follow", "adapter", "full_hnsw")}
        for name in names - {part.name for part in earlier.parts}:
            if session.value("SELECT coalesce(to_regclass($1)::oid, to_regproc($1)::oid)", name):
                raise ValueError(f"install needs the name {name}, which is taken; rename that")
        if self.adapter:
            name, content = table.part("adapter"), literal(self.adapter.to_bytes().hex())
            body = f"{self.record.label}\nBEGIN RETURN {content}; END"
            create = function(f"{name}() RETURNS text", body)
            session.politely(create + handover(session, table, "FUNCTION", name))
        index = earlier.part("full_hnsw")
        if not earlier.serves(table):
            earlier.remove(keep={*names, table.names.schema})
            self.activate(self.record.plan)
        elif index and index.record.legacy and not earlier.part("old_hnsw"):
            aside = quoted(part_name(table.name, table.column, "old_hnsw"))
            session.politely(f"ALTER INDEX {index.name} RENAME TO {aside}")

    def _full_width(self, found: Survey) -> list[SearchPlan]:
        """Build what a single pass needs, if it is in the running, and return it, untuned."""
        record = self.record
        if record.options.passes not in ("auto", 1) or record.table.dim > MAX_INDEXED_DIM:
            return []
        self.record = replace(record, index=indexes.full_width(self.session, record, found))
        return [SearchPlan(1, record.options.k)]

    def _prefixes(self, found: Survey, refit: bool, progress: bool | None) -> list[SearchPlan]:
        """The same for two or three passes."""
        session, table, options = self.session, self.record.table, self.record.options
        if options.passes == 1:
            return []
        layout = None if refit else self._old_layout(found)
        if not layout and not session.value(_MAY_CREATE_SCHEMA):
            if options.passes != "auto":
                raise PermissionError(_NO_SCHEMA)
            log.warning(_NO_SCHEMA)
            return []
        layout = layout or self._new_layout(found)
        self.record = replace(self.record, layout=layout)
        session.politely(prefixes.privileges(session, table))
        prefixes.backfill(session, self.record, found.rows, progress)
        indexes.build(session, self.record, "prefix", found.rows, layout.width)
        session.politely(prefixes.seal(table))
        return [SearchPlan(2 + layout.copies, options.k, layout.width)]

    def _old_layout(self, found: Survey) -> Layout | None:
        """Prefixes from an earlier call, if they missed no write and suit this one."""
        session, table, options = self.session, self.record.table, self.record.options
        part, n = self._installed().trusted("follow"), table.names
        if not (part and (layout := part.record.layout) and part.record.table == table):
            return None
        wanted = self.adapter and self.adapter.fingerprint, options.passes == 3
        suits = (layout.adapter, layout.copies) == wanted and options.width in (None, layout.width)
        suits &= layout.rows >= min(SMALL_TABLE, found.rows / 2)
        sound = f"""SELECT {triggers.is_sound(table, layout, "adapter")}
            AND {n.schema}.prefix($1) IS NOT NULL AND NOT {n.schema}.visible(NULL)
            AND (relpersistence = 'u') = ({prefixes.must_be_unlogged(self.record)})
            FROM pg_class WHERE oid = {oid_of(n.storage)}"""
        with suppress(errors.ProgrammingError), session.step():
            if suits and session.value(f"SELECT {prefixes.is_ours(part.record)}"):
                return layout if session.value(sound, found.centre) else None
        return None

    def _new_layout(self, found: Survey) -> Layout:
        session, table, options = self.session, self.record.table, self.record.options
        session.politely(f"DROP FUNCTION IF EXISTS {table.part('follow')} CASCADE")
        session.politely(f"DROP SCHEMA IF EXISTS {table.names.schema} CASCADE")
        given = self.adapter.fingerprint if self.adapter else None
        with session.step():
            adapter, width = choose_rotation(table, found, options, self.adapter)
            layout = Layout(width, options.passes == 3, found.rows, given)
            prefixes.create(session, self.record, layout)
            prefixes.rotate_by(session, table, adapter, width, found)
            session.run(prefixes.privileges(session, table))
        # This also outwaits every snapshot that cannot see the adapter, which the triggers read.
        notes = f"ON {table.names.storage} (kind) WHERE kind <> 'prefix'"
        session.concurrently("CREATE INDEX", notes)
        return triggers.create(session, self.record, layout)
