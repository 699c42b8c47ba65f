"""The function that any client searches with.

It runs as its caller, so privileges and policies hold. It keeps the caller's search_path, which
policies may need, and so qualifies its own names.
"""

import secrets

from . import filters, prefixes, statements
from .plan import MAX_K
from .record import Record, function
from .session import applied
from .table import literal

REMEDY = "if the table or the installation has changed, run `adawidth pgvector tune`"
STALE = f"the index is missing, out of date or unusable here, so searches scan the table; {REMEDY}"
_GAP = secrets.token_hex(16)  # stands for the condition, which no name can be mistaken for


def definition(record: Record, name: str) -> str:
    table, n, remedy = record.table, record.table.names, literal(REMEDY)
    exact = statements.exact(table, _GAP)
    if n.has_integer_key:  # the cast allows for a widened key, and `|` keeps it from reading text
        exact = f"SELECT (key | 0)::{n.key_type}, score FROM ({exact}) found(key, score)"
    body = f"""{record.label}
    #variable_conflict use_column
    DECLARE condition text; indexed bool; adawidth_matching float8; ready bool; answered bool;
    BEGIN
        IF ({n.pgv}.vector_dims(query) = {table.dim} AND k BETWEEN 1 AND {MAX_K}) IS NOT TRUE THEN
            RAISE 'query has % dimensions and k is %; pass % dimensions and a k from 1 to %; %',
                {n.pgv}.vector_dims(query), k, {table.dim}, {MAX_K}, {remedy} USING ERRCODE = 22023;
        END IF;
        -- Another table by that name is searched in its place, unless this function has moved too.
        IF {n.oid_now} IS DISTINCT FROM {n.oid} THEN
            PERFORM FROM pg_catalog.pg_proc WHERE prosrc ~ 'made for table {table.oid};'
                AND oid = pg_catalog.to_regproc({literal(name)})::oid;
            IF NOT FOUND THEN RAISE 'this function has been moved; %', {remedy}; END IF;
        END IF;
        IF filter IS NOT NULL THEN
            {filters.translation(table, "$3")} INTO condition, indexed;
            IF condition IS NULL THEN
                RAISE 'filter is %; %', filter, {literal(filters.RULES)} USING ERRCODE = 22023;
            END IF;
        END IF;
        {_use_index(record) if record.plan.passes else ""}
        BEGIN
            {_return_rows(exact, exact.replace(_GAP, "true"))}
        EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
            RAISE '%; %', SQLERRM, {remedy} USING ERRCODE = SQLSTATE;
        END;
    END"""
    signature = f"""{name}(query {n.pgv}.vector, k integer DEFAULT 10, filter jsonb DEFAULT NULL)
        RETURNS TABLE (id {n.key_type}, score double precision) STABLE SECURITY INVOKER ROWS 10
        SET jit = off SET plan_cache_mode = force_generic_plan"""
    return function(signature, body)


def _use_index(record: Record) -> str:
    """Leaving the block by an exception undoes its settings, and keeps its rows.

    SET clauses would do so too, but only a superuser can restore one that names hnsw.ef_search.
    """
    plan, sample = record.plan, statements.matching_rows(record.table, _GAP)
    filtered = statements.indexed(record, _GAP, longer := plan.filtered_shortlist)
    rows = f"CASE WHEN adawidth_matching > 0 THEN {longer} ELSE {plan.shortlist} END"
    # The scan is iterative only once that is needed, as its bookkeeping slows deep searches.
    iterate = f"NOT answered OR adawidth_matching > 0 OR {plan.shortlist >= plan.ef_search}"
    return f"""BEGIN
        IF condition IS NOT NULL THEN
            EXECUTE {_with_condition(sample)} INTO adawidth_matching;
        ELSIF pg_catalog.row_security_active({record.table.names.oid_now}) THEN
            adawidth_matching := ({sample.replace(_GAP, "true")});
        END IF;
        ready := {prefixes.is_ours(record)};
        WHILE ready AND coalesce(adawidth_matching > CASE WHEN NOT indexed
            THEN {plan.unindexed_exact_rows} ELSE {plan.exact_rows} END, true) LOOP
            ready := {applied(statements.settings(record, "k", iterative=False))} IS NOT NULL;
            IF {iterate} THEN ready := {applied(statements.ITERATIVE)} IS NOT NULL; END IF;
            {_return_rows(filtered, statements.indexed(record, "true", rows))}
            answered := FOUND;
            EXIT WHEN answered;
            ready := {statements.is_current(record)} AND {statements.index_was_used(record)};
            EXIT WHEN pg_catalog.current_setting('hnsw.iterative_scan') <> 'off';
        END LOOP;
        RAISE SQLSTATE 'AW000';
    EXCEPTION WHEN OTHERS THEN
        IF answered THEN RETURN; END IF;
        IF NOT ready OR SQLSTATE <> 'AW000' THEN RAISE WARNING '%', {literal(STALE)}; END IF;
    END;"""


def _return_rows(filtered: str, unfiltered: str) -> str:
    return f"""IF condition IS NULL THEN RETURN QUERY {unfiltered};
        ELSE RETURN QUERY EXECUTE {_with_condition(filtered)} USING query, k; END IF;"""


def _with_condition(statement: str) -> str:
    return " || condition || ".join(map(literal, statement.split(_GAP)))
