"""The SQL of a search, with $1 for the query and $2 for k."""

from . import prefixes, triggers
from .plan import MAX_EF_SEARCH
from .record import Record
from .table import Table, literal, oid_of, quoted

_SCANS = "pg_catalog.pg_stat_get_xact_numscans"
# Higher is nearer. pgvector gives NaN for a zero vector's cosine, or on overflow.
_SCORES = {
    "cosine": "coalesce(1 - nullif({}, 'NaN'), 0)",
    "ip": "coalesce(0 - nullif({}, 'NaN'), '-Infinity')",
    "l2": "(0 - {} ^ 2::float8)",
}
# Go on past dead and filtered rows. strict_order would drop some near ones.
ITERATIVE = {"hnsw.iterative_scan": "'relaxed_order'", "hnsw.max_scan_tuples": "'200000'"}
ITERATIVE |= {"hnsw.scan_mem_multiplier": "'16'"}
PLANNING = {"jit": "'off'", "plan_cache_mode": "'force_generic_plan'"}


def settings(record: Record, k: object, iterative: bool = True) -> dict[str, str]:
    """What `indexed` must run under, each as an expression."""
    plan = record.plan
    deeper = f"least({MAX_EF_SEARCH}, {plan.ef_search} * greatest({k}, {plan.k}) / {plan.k})::text"
    # Without sorts, an index is the only way to order the first pass.
    values = {"enable_sort": "'off'", "hnsw.ef_search": deeper}
    values |= ITERATIVE if iterative else {"hnsw.iterative_scan": "'off'"}
    if record.index:
        # These two make any IVFFlat index dearer than a graph, in the planner's eyes.
        values |= {"ivfflat.probes": "'32768'", "random_page_cost": "'0'"}
        values["adawidth.scans"] = f"{_SCANS}({literal(record.index.name)}::regclass)::text"
    return values


def is_current(record: Record) -> str:
    """Whether the index is the one measured, and up to date. Test prefixes.is_ours first."""
    if record.layout:
        return triggers.is_sound(record.table, record.layout)
    if not record.index:
        return "true"
    name, _, options, oid = record.index
    return f"""({literal(name)}::regclass::oid = {oid}::oid OR {literal(options)} = (
        SELECT pg_catalog.concat(reloptions) FROM pg_class WHERE oid = {oid_of(name)}))"""


def index_was_used(record: Record) -> str:
    """No statement can name its index, so the server's counters tell which the planner took."""
    used = f"""({_SCANS}({literal(record.index and record.index.name)}::regclass)
        > pg_catalog.current_setting('adawidth.scans')::bigint
        OR NOT pg_catalog.current_setting('track_counts')::bool)"""
    return used if record.index else "true"


def exact(table: Table, condition: str, k: object = "$2") -> str:
    n, score = table.names, _SCORES[table.metric].format(_distance(table, table.names.row_vector))
    return f"""SELECT {returned_key(table, n.row_key)}, {score} FROM {n.table}
        WHERE {n.usable} AND ({condition}\n) ORDER BY 2 DESC, 1 LIMIT {k}"""


def returned_key(table: Table, key: str) -> str:
    """Without its domain, if it has one. A prepared statement cannot change the type that it
    returns, so the type's name goes in its text, and another type makes another statement."""
    return f"coalesce({key}, NULL) AS {quoted(table.key_type)}"


def matching_rows(table: Table, condition: str) -> str:
    """About how many rows pass, from a sample. The planner only guesses at policies and JSON."""
    n, size = table.names, 32 * 8192  # pages
    share = f"least(1, {size}::float8 / (1 + pg_catalog.pg_relation_size({n.oid_now})))"
    return f"""SELECT pg_catalog.count(*) / {share} FROM {n.table}
        TABLESAMPLE pg_catalog.system (100 * {share}) REPEATABLE (0) WHERE ({condition}\n)"""


def indexed(record: Record, condition: str, rows: object) -> str:
    """The best k of a shortlist of `rows` (more for a larger k); none if it comes up short."""
    length = f"({rows} * greatest($2, {record.plan.k})::bigint / {record.plan.k})"
    first = first_pass(record, length, condition)
    passes = f"SELECT *, pg_catalog.count(*) OVER () AS listed FROM {first}"
    if record.plan.passes == 3:  # the spare places are for near-ties that fp16 rounding swaps
        passes += " ORDER BY rough, key LIMIT $2 + 2 + $2 / 10"
    # A writer with an old snapshot can leave a prefix behind, whose key is later used again.
    key = returned_key(record.table, "key")
    return f"""SELECT {"DISTINCT" if record.layout else ""} {key}, {last_score(record)}
        FROM ({passes}) pass WHERE listed >= {length} AND {is_current(record)}
        AND {index_was_used(record)} ORDER BY 2 DESC, 1 LIMIT $2"""


def first_pass(record: Record, length: str, condition: str = "true") -> str:
    table, n, late = record.table, record.table.names, record.plan.passes == 3
    carried = n.row_vector if late else _distance(table, n.row_vector)
    select = f"SELECT {n.row_key} key, {carried} carried FROM {n.table} WHERE ({condition}\n) AND"
    half_query = f"{n.pgv}.l2_normalize($1)::{n.pgv}.halfvec"
    if table.metric == "l2":
        half_query = prefixes.halved(table, "$1")
    if record.index:
        form = record.index.form
        query = {"column": "", "halfvec": half_query, "fp16": half_query}.get(form, "$1")
        order = _distance(table, indexed_values(table, form, n.row_vector), query, form == "fp16")
        rows = n.has_dim if form in ("fp16", "fp32") else n.usable
        return f"({select} {rows} ORDER BY {order} LIMIT {length}) pass"
    rough = _distance(table, "adawidth_copy", half_query, unit=True) if late else "0"
    order = _distance(table, "adawidth_prefix", f"{n.schema}.prefix($1, true)", unit=True)
    # OFFSET 0 keeps the join a lookup for each row that the index gives, in its order.
    return f"""(SELECT adawidth_row.*, {rough} AS rough FROM {n.prefixes} adawidth_prefixes(
            adawidth_kind, adawidth_key, adawidth_prefix, adawidth_basis, adawidth_copy),
        LATERAL ({select} {n.usable} AND {n.row_key} {n.equals} adawidth_key::{n.key_type} OFFSET 0)
            adawidth_row ORDER BY {order} LIMIT {length}) pass"""


def last_score(record: Record) -> str:
    distance = _distance(record.table, "carried") if record.plan.passes == 3 else "carried"
    return _SCORES[record.table.metric].format(distance)


def indexed_values(table: Table, form: str, x: str) -> str:
    """What a full-width index holds. The first three forms are users', the others ours alone."""
    pgv, dim = table.names.pgv, table.dim
    return {
        "column": x,
        "halfvec": f"({x}::{pgv}.halfvec({dim}))",
        "vector": f"({x}::{pgv}.vector({dim}))",
        "fp16": prefixes.halved(table, x),
        "fp32": f"({pgv}.subvector({x}, 1, {dim})::{pgv}.vector({dim}))",
    }[form]


def _distance(table: Table, x: str, query: str = "", unit: bool = False) -> str:
    """Vectors of `unit` length need no cosine, which would leave zero ones out of an index."""
    operator = {"cosine": "<#>" if unit else "<=>", "ip": "<#>", "l2": "<->"}[table.metric]
    # A subquery is worked out once, and not for every row.
    query = query or f"$1::{table.names.type}"
    return f"({x} OPERATOR({table.names.pgv}.{operator}) (SELECT {query}))"
