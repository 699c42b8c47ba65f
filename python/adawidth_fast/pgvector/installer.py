"""The steps of install, tune and uninstall. Each leaves searches right and can be run again."""

import logging
import warnings
from dataclasses import dataclass, replace

from .._util.arrays import Floats
from ..adapter import Adapter
from . import indexes, prefixes, statements
from .plan import MAX_EF_SEARCH, METHODS, SMALL_TABLE, Layout, SearchPlan
from .record import Record, hand_over
from .session import Session
from .survey import Survey, choose_width, fit_adapter, survey
from .tuning import Tuner

_INLINE_BYTES = 2000  # PostgreSQL moves a longer value out of its row
_PAGE_BYTES = 8000
_HANDICAP = 1.1  # each further pass must earn its upkeep

log = logging.getLogger(__package__)


@dataclass
class Installer:
    session: Session
    record: Record

    def begin(self, adapter: Adapter | None) -> None:
        """Add the settings and a search function, which scans until something faster is ready."""
        self._check_names_free()
        with self.session.conn.transaction():
            self.record.create(self.session)
            self.record.save_adapter(self.session, adapter)
            self.activate(self.record.plan)

    def resume(self, earlier: Record, adapter: Adapter | None) -> None:
        """Take over what an earlier install left, but for prefixes that no longer fit the call."""
        record, stored = self.record, earlier.adapter(self.session)
        record.layout, record.plan = earlier.layout, earlier.plan
        wanted = adapter.fingerprint if adapter else None
        had = stored.fingerprint if stored and earlier.options.own_adapter else None
        if record.layout and (
            wanted != had or record.options.width not in (None, record.layout.width)
        ):
            self.drop_prefixes()
        with self.session.conn.transaction():
            if wanted != had:
                record.save_adapter(self.session, adapter)
            record.save(self.session)

    def tune(self, queries: Floats | None, refit: bool, progress: bool | None) -> None:
        table, options = self.record.table, self.record.options
        found = survey(self.session, table, options.k, queries)
        layout = self.record.layout
        stale = layout and not self.session.value(
            table.sql("SELECT {x}", x=prefixes.in_step(table))
        )
        if layout and (refit or stale or layout.rows < min(SMALL_TABLE, found.rows / 2)):
            self.drop_prefixes()

        plan = SearchPlan(k=options.k)
        if options.passes == 0 or options.recall == 1:
            plan = replace(plan, reason="as asked")
        elif options.passes == "auto" and found.rows <= SMALL_TABLE:
            plan = replace(plan, reason=f"{found.rows} rows need no index; tune when they grow")
        else:
            plan = self._choose(found, self._build(found, plan, progress))
        self.activate(plan)
        self._drop_unused()
        log.info("%s", plan)

    def activate(self, plan: SearchPlan) -> None:
        table = self.record.table
        with self.session.conn.transaction():
            self.session.run(statements.search_function(table, plan, table.sql("{search}")))
            hand_over(self.session, table, "FUNCTION", "search", public="EXECUTE")
            self.record.plan = plan
            self.record.save(self.session)

    def drop_prefixes(self) -> None:
        if self.record.plan.passes > 1:
            self.activate(SearchPlan())

        def drop() -> None:
            prefixes.drop(self.session, self.record.table)
            if not self.record.options.own_adapter:
                self.record.save_adapter(self.session, None)
            self._save_layout(None)

        self.session.politely(drop)

    def uninstall(self) -> None:
        table = self.record.table

        def drop() -> None:
            if self.record.layout:
                prefixes.drop(self.session, table)
            self.session.run(
                table.sql(
                    """DROP INDEX IF EXISTS {full_hnsw};
                    DROP FUNCTION IF EXISTS {search}({pgv}.vector, integer, jsonb);
                    DROP TABLE {adawidth}"""
                )
            )

        self.session.politely(drop)

    def _build(self, found: Survey, scan: SearchPlan, progress: bool | None) -> list[SearchPlan]:
        """Build what the methods in the running need, and return them, untuned."""
        table, options = self.record.table, self.record.options
        plans = [scan] if options.passes == "auto" else []
        if options.passes in ("auto", 1) and table.dim <= indexes.MAX_INDEXED_DIM:
            form = indexes.build_full(self.session, table, options, found)
            plans.append(replace(scan, passes=1, form=form))
        if options.passes == 1:
            return plans
        if options.passes == 3 and self.record.layout and not self.record.layout.copies:
            self.drop_prefixes()
        layout = self.record.layout or self._create_prefixes(found)
        self.session.politely(lambda: prefixes.follow_forcing(self.session, table))
        prefixes.backfill(self.session, table, layout, progress)
        indexes.build_prefix(self.session, table, options, found.rows, layout.width)
        prefixes.sweep(self.session, table)
        counts = [options.passes] if options.passes != "auto" else [2, 3][: 1 + layout.copies]
        return plans + [replace(scan, passes=count, width=layout.width) for count in counts]

    def _create_prefixes(self, found: Survey) -> Layout:
        table, options = self.record.table, self.record.options
        adapter = self.record.adapter(self.session) or fit_adapter(table, found, options.width)
        width, multiple = choose_width(table, found, adapter, options.recall, options.width)
        # A third pass saves fetching vectors from outside their rows, given a long shortlist.
        outside = table.dim * (2 if table.type == "halfvec" else 4) > _INLINE_BYTES
        may_pay = outside and multiple > 3 and 2 * (table.dim + width) <= _PAGE_BYTES
        layout = Layout(
            width=width,
            rotated=adapter.reflections > 0,
            scale=found.scale,
            copies=options.passes == 3 or (options.passes == "auto" and may_pay),
            rows=found.rows,
        )

        def create() -> None:
            prefixes.create(self.session, table, layout, adapter)
            self.record.save_adapter(self.session, adapter)
            self._save_layout(layout)

        self.session.politely(create)
        return layout

    def _choose(self, found: Survey, methods: list[SearchPlan]) -> SearchPlan:
        options = self.record.options
        if not found.expected:
            depth = 10 * options.k
            reason = "as asked, but untuned, since the table is empty; tune when it has rows"
            return replace(
                methods[0], shortlist=depth, ef_search=min(depth, MAX_EF_SEARCH), reason=reason
            )
        log.info("measuring recall and time on %d queries", len(found.queries))
        tuner = Tuner(self.session, self.record.table, found, options.recall)
        plans = [plan for m in methods for plan in (tuner.calibrate(m) if m.passes else [m])]
        timed = sorted(zip(tuner.milliseconds(plans), plans, strict=True), key=lambda t: -t[0])
        times = {METHODS[plan.passes]: round(ms, 3) for ms, plan in timed}  # the best comes last
        reason = "no other method was clearly faster" if options.passes == "auto" else "as asked"
        for _, plan in sorted(timed, key=lambda t: t[0] * _HANDICAP ** t[1].passes):
            plan = tuner.measured(plan) if plan.passes else plan
            if plan.recall >= options.recall:
                return replace(plan, milliseconds=times, reason=reason)
        reason = f"as asked, but recall={options.recall} could not be confirmed"
        warnings.warn(f"{reason}; try a larger width, or passes='auto'", stacklevel=2)
        return replace(tuner.measured(tuner.deepest(methods[0])), reason=reason)

    def _drop_unused(self) -> None:
        table, layout, passes = self.record.table, self.record.layout, self.record.plan.passes
        if passes != 1:
            indexes.drop(self.session, table, "full_hnsw")
        if layout and passes < 2:
            self.drop_prefixes()
        elif layout and layout.copies and passes == 2:
            slim = replace(layout, copies=False)

            def drop() -> None:
                prefixes.drop_copies(self.session, table, slim)
                self._save_layout(slim)

            self.session.politely(drop)

    def _save_layout(self, layout: Layout | None) -> None:
        self.record.layout = layout
        self.record.save(self.session)

    def _check_names_free(self) -> None:
        """So that nothing of the user's is ever replaced, or dropped as if it were ours."""
        table = self.record.table
        taken = self.session.value(
            """SELECT name FROM (
                SELECT relname, relnamespace FROM pg_class
                UNION ALL SELECT proname, pronamespace FROM pg_proc
            ) taken(name, schema) JOIN pg_namespace n ON n.oid = schema
            WHERE nspname = $1 AND name = ANY($2::name[])""",
            table.schema,
            table.parts,
        )
        if taken:
            raise ValueError(
                f"install needs the name {taken!r}, which is taken; rename that object"
            )
