"""The SQL of a search, with $1 for the query and $2 for k, and the function that runs it."""

import secrets

from psycopg import sql

from .plan import MAX_EF_SEARCH, MAX_K, SearchPlan
from .prefixes import in_step
from .table import Table

EVERY_ROW = sql.SQL("true")
PLAN_ONCE: dict[str, str | int] = {"plan_cache_mode": "force_generic_plan"}

# Subqueries, so that each is worked out once and not for every row.
_QUERY = "(SELECT $1::{type})"
_UNIT_HALF_QUERY = "(SELECT {pgv}.l2_normalize($1)::{pgv}.halfvec)"


def settings(plan: SearchPlan, k: int) -> dict[str, str | int]:
    if not plan.passes:
        return {"jit": "off"}
    return {
        "jit": "off",
        "enable_sort": "off",  # leaves the index as the only way to order the first pass
        "hnsw.ef_search": min(MAX_EF_SEARCH, plan.ef_search * max(k, plan.k) // plan.k),
        # Go on past dead and filtered rows. strict_order would drop some near ones.
        "hnsw.iterative_scan": "relaxed_order",
        "hnsw.max_scan_tuples": 200_000,
        "hnsw.scan_mem_multiplier": 16,
    }


def exact(table: Table, condition: sql.Composable) -> sql.Composed:
    return table.sql(
        """SELECT {row_key}, {score} FROM {table} WHERE {usable} AND ({condition}
        ) ORDER BY 2 DESC, 1 LIMIT $2""",
        score=_score(table, _distance(table, table.sql("{row_vector}"))),
        usable=table.usable(table.sql("{row_vector}")),
        condition=condition,
    )


def shortlist_scores(table: Table, plan: SearchPlan) -> sql.Composed:
    """The full-width scores of the first pass's $2 rows, in its order, as one array."""
    return table.sql(
        "SELECT ARRAY(SELECT {score} FROM ({first}) pass)",
        score=_score(table, _last_distance(table, plan)),
        first=_first_pass(table, plan, EVERY_ROW, sql.SQL("$2")),
    )


def filtered(table: Table, plan: SearchPlan, condition: sql.Composable) -> sql.Composed:
    """Use the index if many rows pass the filter and it fills the shortlist; else scan them."""
    if not plan.passes:
        return exact(table, condition)
    return table.sql(
        """WITH adawidth_found AS MATERIALIZED (
            SELECT * FROM ({indexed}) found WHERE {few} < (
                SELECT pg_catalog.count(*) FROM (
                    SELECT FROM {table} WHERE ({condition}
                    ) LIMIT {few} + 1
                ) visible
            )
        )
        SELECT * FROM adawidth_found
        UNION ALL SELECT * FROM ({exact}) scanned WHERE NOT EXISTS (SELECT FROM adawidth_found)
        ORDER BY 2 DESC, 1""",
        # As many rows that pass as the graph search would weigh without a filter.
        indexed=_indexed(table, plan, condition, max(plan.shortlist, plan.ef_search)),
        exact=exact(table, condition),
        few=plan.exact_rows,
        condition=condition,
    )


def call(function: sql.Composable) -> str:
    return sql.SQL("SELECT id, score FROM {}($1, $2::integer)").format(function).as_string()


def search_function(table: Table, plan: SearchPlan, name: sql.Composable) -> sql.Composed:
    """Define the function that any client calls.

    It runs as its caller, so privileges and policies hold. It keeps the caller's search_path,
    which policies may need, and so qualifies its own names. Its SET clauses end with the call.
    """
    clauses = settings(plan, plan.k) | PLAN_ONCE
    if plan.shortlist < plan.ef_search:
        clauses["hnsw.iterative_scan"] = "off"  # until needed: its bookkeeping slows deep searches
    return table.sql(
        """CREATE OR REPLACE FUNCTION {name}(
            query {pgv}.vector, k integer DEFAULT 10, filter jsonb DEFAULT NULL
        ) RETURNS TABLE (id {key_type}, score double precision)
        LANGUAGE plpgsql STABLE SECURITY INVOKER ROWS 10 {clauses} AS {body}""",
        name=name,
        clauses=sql.SQL(" ").join(
            sql.SQL("SET {} = {}").format(sql.SQL(setting), value)
            for setting, value in clauses.items()
        ),
        body=_function_body(table, plan).as_string(),
    )


def _function_body(table: Table, plan: SearchPlan) -> sql.Composed:
    gap = secrets.token_hex(16)
    pieces = filtered(table, plan, sql.SQL(gap)).as_string().split(gap)
    shortcut = table.sql(
        """IF k > {tuned_k} THEN
            PERFORM pg_catalog.set_config(
                'hnsw.ef_search', least({most}, {ef_search} * k / {tuned_k})::text, true);
        END IF;
        IF filter IS NULL AND NOT pg_catalog.row_security_active({regclass}) THEN
            RETURN QUERY {indexed};
            IF FOUND THEN RETURN; END IF;
        END IF;
        PERFORM pg_catalog.set_config('hnsw.iterative_scan', 'relaxed_order', true);""",
        tuned_k=plan.k,
        most=MAX_EF_SEARCH,
        ef_search=plan.ef_search,
        indexed=_indexed(table, plan, EVERY_ROW, plan.shortlist),
    )
    return table.sql(
        """#variable_conflict use_column
        BEGIN
            IF ({pgv}.vector_dims(query) = {dim} AND k BETWEEN 1 AND {max_k}) IS NOT TRUE THEN
                RAISE invalid_parameter_value USING MESSAGE = pg_catalog.format(
                    'query has %s dimensions and k is %s; pass %s dimensions and a k from 1 to %s',
                    coalesce({pgv}.vector_dims(query), 0), coalesce(k::text, 'NULL'),
                    {dim}, {max_k});
            END IF;
            {shortcut}
            IF filter IS NULL THEN
                RETURN QUERY {unfiltered};
                RETURN;
            END IF;
            RETURN QUERY EXECUTE pg_catalog.array_to_string(ARRAY[{pieces}], (
                SELECT coalesce(pg_catalog.string_agg(
                    pg_catalog.format('(%I.%I ', {name}::text, f.key)
                    || CASE pg_catalog.jsonb_typeof(f.value)
                        WHEN 'null' THEN 'IS NULL'
                        WHEN 'array' THEN pg_catalog.format(
                            '= ANY(%L) OR %I.%I IS NULL AND %L::boolean',
                            ARRAY(SELECT pg_catalog.jsonb_array_elements_text(f.value)),
                            {name}::text, f.key, f.value @> '[null]')
                        ELSE pg_catalog.format('= %L', f.value #>> ARRAY[]::text[])
                    END || ')', ' AND '), 'true')
                FROM pg_catalog.jsonb_each($3) f
            )) USING query, k;
        END""",
        max_k=MAX_K,
        shortcut=shortcut if plan.passes else sql.SQL(""),
        unfiltered=filtered(table, plan, EVERY_ROW),
        pieces=sql.SQL(", ").join(map(sql.Literal, pieces)),
        name=table.name,
    )


def _indexed(table: Table, plan: SearchPlan, condition: sql.Composable, rows: int) -> sql.Composed:
    """The best k of a shortlist of `rows` (more for a larger k); none if it is short or stale."""
    length = table.sql("({rows} * greatest($2, {k})::bigint / {k})", rows=rows, k=plan.k)
    passes = table.sql(
        "SELECT *, pg_catalog.count(*) OVER () AS listed FROM ({first}) pass",
        first=_first_pass(table, plan, condition, length),
    )
    if plan.passes == 3:  # the spare places are for near-ties that fp16 rounding swaps
        passes += sql.SQL(" ORDER BY rough, key LIMIT $2 + 2 + $2 / 10")
    return table.sql(
        """SELECT pass.key, {score} FROM ({passes}) pass WHERE {sound} AND listed >= {length}
        ORDER BY 2 DESC, 1 LIMIT $2""",
        score=_score(table, _last_distance(table, plan)),
        passes=passes,
        sound=in_step(table) if plan.passes > 1 else EVERY_ROW,
        length=length,
    )


def _first_pass(
    table: Table, plan: SearchPlan, condition: sql.Composable, length: sql.Composable
) -> sql.Composed:
    vector = table.sql("{row_vector}")
    if plan.passes == 1:
        template = """SELECT {row_key} AS key, {distance} AS distance FROM {table}
            WHERE {usable} AND ({condition}
            ) ORDER BY {order} LIMIT {length}"""
    else:
        # OFFSET 0 keeps the join a lookup for each row that the index gives, in its order.
        template = """SELECT adawidth_row.*, {rough} AS rough FROM {prefixes} adawidth_prefixes,
            LATERAL (
                SELECT {row_key} AS key, {carried} FROM {table}
                WHERE {row_key} {equals} adawidth_key AND {usable} AND ({condition}
                ) OFFSET 0
            ) adawidth_row ORDER BY {order} LIMIT {length}"""
    distance, late = _distance(table, vector), plan.passes == 3
    rough = "adawidth_copy OPERATOR({pgv}.<#>) " + _UNIT_HALF_QUERY
    return table.sql(
        template,
        distance=distance,
        carried=vector + sql.SQL(" AS vector") if late else distance + sql.SQL(" AS distance"),
        rough=table.sql(rough if late else "0"),
        usable=table.usable(vector),
        condition=condition,
        order=_index_order(table, plan),
        length=length,
    )


def _index_order(table: Table, plan: SearchPlan) -> sql.Composed:
    vector = table.sql("{row_vector}")
    if plan.passes > 1:
        return table.sql("adawidth_prefix OPERATOR({pgv}.<#>) (SELECT {prefix}($1, true))")
    if plan.form == "column":
        return _distance(table, vector)
    if plan.form == "cast":
        cast = table.sql("{row_vector}::{pgv}.halfvec({dim})")
        return _distance(table, cast, _UNIT_HALF_QUERY)
    return table.sql("{x} OPERATOR({pgv}.<#>) " + _UNIT_HALF_QUERY, x=table.halved(vector))


def _last_distance(table: Table, plan: SearchPlan) -> sql.Composable:
    if plan.passes == 3:
        return _distance(table, sql.SQL("pass.vector"))
    return sql.SQL("pass.distance")


def _distance(table: Table, vector: sql.Composable, query: str = _QUERY) -> sql.Composed:
    operator = "<=>" if table.metric == "cosine" else "<#>"
    return table.sql("({x} OPERATOR({pgv}." + operator + ") " + query + ")", x=vector)


def _score(table: Table, distance: sql.Composable) -> sql.Composed:
    """Higher is nearer. pgvector gives NaN for a zero vector's cosine, or on overflow."""
    if table.metric == "cosine":
        return table.sql("coalesce(1 - nullif({distance}, 'NaN'), 0)", distance=distance)
    return table.sql("coalesce(0 - nullif({distance}, 'NaN'), '-Infinity')", distance=distance)
