"""Times TwoPass beside pgvector's single pass and a truncated two-pass, at equal recall.

python benchmarks/pgvector_search.py prepare DATA.npz FOLDER [--rows N] [--queries N]
python benchmarks/pgvector_search.py tuned|warm|cold|filtered DATA.npz FOLDER

DATA.npz holds docs, train_queries and test_queries. FOLDER keeps a private PostgreSQL cluster, and
results.json. `prepare` loads and builds, and finds each method's settings. Linux only.
"""

import argparse
import json
import logging
import os
import time
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import psycopg
from pgvector.psycopg import register_vector
from pgvector_tables import BUILDING, HalfVector, connected, load, server_seconds

from adawidth_fast.adapter.closed_form import unit
from adawidth_fast.pgvector import SearchPlan, TwoPass, indexes
from adawidth_fast.pgvector.installation import find_installations
from adawidth_fast.pgvector.installer import Installer
from adawidth_fast.pgvector.session import Session
from adawidth_fast.pgvector.survey import Survey, survey
from adawidth_fast.pgvector.table import find_relation
from adawidth_fast.pgvector.tuning import Tuner

K, TARGETS, ROUNDS = 10, (0.95, 0.99), 3

SINGLE_PASS = "SELECT id, embedding <=> %b FROM chunks ORDER BY 2 LIMIT 10"
SINGLE_FUNCTION = """CREATE OR REPLACE FUNCTION single_search(halfvec)
    RETURNS TABLE (key int, distance float8) LANGUAGE plpgsql STABLE
    SET hnsw.ef_search = {ef_search} SET enable_sort = off SET plan_cache_mode = force_generic_plan
    AS 'BEGIN RETURN QUERY SELECT id, embedding <=> $1 FROM chunks ORDER BY 2 LIMIT 10; END'"""
TRUNCATED_PASS = """SELECT id, embedding FROM public.truncated ORDER BY prefix OPERATOR(public.<=>)
    (SELECT public.subvector($1::public.halfvec, 1, {width})) LIMIT {length}"""
TRUNCATED_FUNCTION = """CREATE OR REPLACE FUNCTION truncated_search(halfvec)
    RETURNS TABLE (key int, distance float8) LANGUAGE plpgsql STABLE
    SET hnsw.ef_search = {ef_search} SET hnsw.iterative_scan = {iterative}
    SET hnsw.max_scan_tuples = 200000 SET hnsw.scan_mem_multiplier = 16
    SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan
    AS 'BEGIN RETURN QUERY SELECT id, embedding <=> $1 FROM ({first}) s ORDER BY 2 LIMIT 10; END'"""


class WithoutMargin(Survey):
    def miss_rate(self, recall):
        return 1 - recall


class TruncatedTuner(Tuner):
    def shortlist_scores(self, record):
        first = TRUNCATED_PASS.format(width=record.plan.width, length="$2")
        distance = "embedding OPERATOR(public.<=>) (SELECT $1::public.halfvec)"
        return f"SELECT ARRAY(SELECT 1 - ({distance}) FROM ({first}) s)"


class Phases(logging.Handler):
    """Notes the server's CPU time as install announces each step."""

    def __init__(self, conn):
        super().__init__(logging.INFO)
        self.conn, self.seconds = conn, [server_seconds(conn)]

    def emit(self, record):
        self.seconds.append(server_seconds(self.conn))


def recall_of(search, queries, docs):
    """Against NumPy on the stored values, by score, so that tied rows count alike."""
    scores = unit(queries) @ docs.T
    floors = np.partition(scores, -K, axis=1)[:, -K] - 1e-5
    found = np.take_along_axis(scores, np.array([search(query) for query in queries]), axis=1)
    return round(float((found >= floors[:, None]).mean()), 4)


def with_both_indexes(conn):
    """A session, and a record that any plan can be activated on."""
    session = Session(conn)
    found = find_installations(session, find_relation(session, "chunks"))["embedding"]
    record = found.part("follow").record
    return session, replace(record, index=indexes.full_width(session, record, None))


def contender(conn, name, plan):
    """Set one method up, and return its search."""
    plan, cursor = SearchPlan(**plan), conn.cursor()
    conn.execute("RESET ALL")
    if name == "single":
        conn.execute(f"SET hnsw.ef_search = {plan.ef_search}; SET enable_sort = off; SET jit = off")
        statement = SINGLE_PASS
    elif name == "single_function":  # keeps its setting to the call, as TwoPass must
        conn.execute(SINGLE_FUNCTION.format(ef_search=plan.ef_search))
        statement = "SELECT * FROM single_search(%b)"
    elif name == "truncated":
        first = TRUNCATED_PASS.format(width=plan.width, length=plan.shortlist)
        iterative = "relaxed_order" if plan.shortlist > plan.ef_search else "off"
        conn.execute(
            TRUNCATED_FUNCTION.format(ef_search=plan.ef_search, iterative=iterative, first=first)
        )
        statement = "SELECT * FROM truncated_search(%b)"
    else:
        Installer(*with_both_indexes(conn), None).activate(plan)
        index = TwoPass.open(conn, "chunks")
        return lambda query, where=None: index.search(query, K, where).ids
    return lambda query: [
        key for key, _ in cursor.execute(statement, [HalfVector(query)], prepare=True).fetchall()
    ]


def milliseconds(search, queries):
    times = []
    for query in queries:
        start = time.perf_counter()
        search(query)
        times.append(1000 * (time.perf_counter() - start))
    return times


def spread(values):
    return [round(value, 3) for value in np.percentile(values, [50, 20, 80])]


def prepare(folder, data, docs, results):
    with connected(folder, **BUILDING) as conn:
        if "build_seconds" not in results:
            results["build_seconds"] = load(conn, data["docs"][: len(docs)])
        if "prefix" not in results["build_seconds"]:
            log, phases = logging.getLogger("adawidth_fast.pgvector"), Phases(conn)
            log.setLevel(logging.INFO)
            log.addHandler(phases)
            TwoPass.install(conn, "chunks", recall=0.99, passes=2, queries=data["train_queries"])
            log.removeHandler(phases)
            backfill, prefix, _ = np.diff(phases.seconds).round(1)
            results["build_seconds"] |= {"backfill": backfill, "prefix": prefix}
        conn.execute("VACUUM ANALYZE")
        sizes = "SELECT relname, pg_relation_size(oid) / 2^20 FROM pg_class WHERE relname ~ %s"
        results["megabytes"] = dict(conn.execute(sizes, ["_hnsw$|^storage$"]).fetchall())
        for target in TARGETS:
            plans = equal_recall_plans(conn, target, data["test_queries"], docs)
            results[str(target)] = {"plans": plans}


def tuned(folder, data, docs, results):
    """What tune chooses, with real queries and without, and the recall that unseen ones get."""
    with connected(folder) as conn:
        index = TwoPass.open(conn, "chunks")
        for target in TARGETS:
            passes = "auto"
            for name, queries in ("tuned", data["train_queries"]), ("tuned_blind", None):
                with conn.transaction(force_rollback=True):  # keeps the indexes that lose
                    plan = index.tune(target, passes=passes, queries=queries)
                    passes = plan.passes
                    results[str(target)][name] = {"plan": str(plan)} | {
                        part: recall_of(lambda query: index.search(query).ids, data[part], docs)
                        for part in data.keys() & {"test_queries", "question_queries"}
                    }


def equal_recall_plans(conn, target, test, docs):
    """Every method at its cheapest settings that reach the target on the timed queries."""
    session, record = with_both_indexes(conn)
    found = survey(session, record.table, K, test.astype(np.float32))
    tuning = session, record, WithoutMargin(**vars(found)), target, 0
    candidates = {
        "single": Tuner(*tuning).calibrate(SearchPlan(passes=1)),
        "ours_two": Tuner(*tuning).calibrate(SearchPlan(passes=2, width=record.layout.width)),
        "truncated": TruncatedTuner(*tuning).calibrate(
            SearchPlan(passes=2, width=record.table.dim // 3)
        ),
    }
    candidates["ours_single"] = candidates["single"]
    chosen = {}
    for name, plans in candidates.items():
        timed = [
            (np.median(milliseconds(contender(conn, name, plan), test[:100])), plan)
            for plan in map(asdict, plans)
        ]
        if timed:
            plan = min(timed, key=lambda pair: pair[0])[1]
            chosen[name] = plan | {"recall": recall_of(contender(conn, name, plan), test, docs)}
    return chosen


def warm(folder, data, docs, results):
    with connected(folder) as conn:
        for target in map(str, TARGETS):
            plans = results[target]["plans"]
            plans = plans | {"single_function": plans["single"]}
            times = {name: [] for name in plans}
            for queries in np.array_split(data["test_queries"], ROUNDS):
                for name, plan in plans.items():
                    search = contender(conn, name, plan)
                    milliseconds(search, data["train_queries"][:150])  # takes over shared_buffers
                    times[name] += milliseconds(search, queries)
            results[target]["warm"] = {name: spread(ms) for name, ms in times.items()}


def cold(folder, data, docs, results):
    """The mean of the first 30 searches after a restart, with the files out of the page cache."""
    for target in map(str, TARGETS):
        means = {name: [] for name in results[target]["plans"]}
        for queries in np.split(data["test_queries"][: 30 * ROUNDS], ROUNDS):
            for name, plan in results[target]["plans"].items():
                with connected(folder) as conn:
                    search = contender(conn, name, plan)
                    evict(folder)
                    means[name].append(np.mean(milliseconds(search, queries)))
        results[target]["cold"] = {name: spread(ms) for name, ms in means.items()}


def evict(folder):
    for path in (folder / "data" / "base").glob("*/*"):
        if path.is_file() and path.stat().st_size > 2**18:
            with path.open("rb") as file:
                os.fdatasync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def filtered(folder, data, docs, results):
    """The faster method at recall 0.95, beside plain statements, in turns, under each filter."""
    test, warm_ms = data["test_queries"][:200], results["0.95"]["warm"]
    passes = 1 if warm_ms["ours_single"] < warm_ms["ours_two"] else 2
    results["filtered"] = {"passes": passes}
    with connected(folder) as conn, psycopg.connect(conn.info.dsn, autocommit=True) as plain:
        register_vector(plain)
        with conn.transaction(force_rollback=True):  # keeps the other method's index
            plan = TwoPass.open(conn, "chunks").tune(
                0.95, passes=passes, queries=data["train_queries"]
            )
        ours = contender(conn, "ours", asdict(plan))
        for column, percent in product(["tenant", "topic"], [1, 5, 20, 50, 90]):
            where, condition = {column: list(range(percent))}, f"{column} = ANY(%s)"
            values = [where[column]]
            rows = conn.execute(f"SELECT id FROM chunks WHERE {condition} ORDER BY 1", values)
            kept = np.array(rows.fetchall())[:, 0]

            def run(client, statement, parameters, query):
                return [
                    row[0] for row in client.execute(statement, [*parameters, HalfVector(query)])
                ]

            def recall(search, kept=kept):
                # An iterative scan that gives up returns fewer rows; the first stands in.
                def places(query):
                    return [*np.searchsorted(kept, search(query)), *[0] * K][:K]

                return recall_of(places, test, docs[kept])

            scan = (
                f"SELECT id FROM chunks WHERE {condition} ORDER BY (embedding <=> %b) + 0 LIMIT 10"
            )
            function = "SELECT id FROM chunks_embedding_search(filter => %s, query => %b::vector)"
            searches = {
                "exact": partial(run, conn, scan, values),
                "iterative": partial(run, plain, scan.replace(" + 0", ""), values),
                "ours": partial(ours, where=where),
                "function": partial(run, conn, function, [json.dumps(where)]),
            }
            plain.execute("SET hnsw.iterative_scan = relaxed_order; SET enable_sort = off")
            for depth in np.geomspace(10, 1000, 20).astype(int):
                plain.execute(f"SET hnsw.ef_search = {depth}")
                if recall(searches["iterative"]) >= 0.95:
                    break
            else:
                del searches["iterative"]
            times = {name: [] for name in searches}
            for queries, name in product(np.array_split(test, 10), searches):
                times[name] += milliseconds(searches[name], queries)
            found = {name: spread(ms)[0] for name, ms in times.items()}
            results["filtered"][f"{column} {percent}%"] = found | {
                "recall": recall(searches["ours"])
            }


def main():
    steps = {step.__name__: step for step in (prepare, tuned, warm, cold, filtered)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=steps)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--queries", type=int, default=500, help="to tune on, and to time")
    args = parser.parse_args()

    path = args.folder / "results.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    data = dict(np.load(args.data))
    docs = unit(data["docs"][: results.get("rows", args.rows)])
    results["rows"], count = len(docs), results.setdefault("queries", args.queries)
    data |= {name: data[name][:count] for name in data if name.endswith("_queries")}
    steps[args.step](args.folder, data, docs, results)
    path.write_text(json.dumps(results, indent=1))
    print(json.dumps(results))


if __name__ == "__main__":
    main()
