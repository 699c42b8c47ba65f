"""Runs the AdaWidth paper's protocol beside its baselines. See docs/paper.md.

Finished training is kept under OUT/trained, so an interrupted run carries on where it stopped.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from pathlib import Path

import torch
from reproduction import baselines, ours, report
from reproduction.protocol import METRICS, Budget, Run, Task, make_task, read_dataset
from tqdm import tqdm

import adawidth_fast as aw
from adawidth_fast._util.files import replace_file
from adawidth_fast.adapter.training.settings import STEPS
from adawidth_fast.sufficiency import prefix_sufficiency

Job = tuple[str, str]  # a method or an ablation, and a metric


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="an .npz of embeddings, or a BEIR folder")
    add("--model", help="the sentence-transformers model that embeds a BEIR folder")
    add("--out", type=Path, required=True, help="the folder for tables and plots")
    add("--train-queries", type=int, default=10_000, help="use at most this many (%(default)s)")
    add("--test-queries", type=int, default=3000, help="use at most this many (%(default)s)")
    add("--trials", type=int, default=3, choices=(1, 2, 3), help="settings tried for each method")
    add("--steps", type=int, default=STEPS, help="of our adapter; baselines get twice as many")
    add("--no-ablations", action="store_true", help="skip the reflection and loss sweeps")
    add("--device", default="cpu", help="where to train")
    add("--jobs", type=int, default=1, help="processes that train side by side")
    arguments = parser.parse_args()
    for name in ("train_queries", "test_queries", "steps", "jobs"):
        if getattr(arguments, name) < 1:
            parser.error(f"--{name.replace('_', '-')} must be at least 1")
    return arguments


def cache_folder(out: Path, task: Task, budget: Budget) -> Path:
    digest = hashlib.sha256(f"{aw.__version__} {budget.trials} {budget.steps}".encode())
    digest.update(task.docs.tobytes())
    for split in (task.train, task.validation, task.test):
        digest.update(split.vectors.tobytes() + repr(split.qrels).encode())
    return out / "trained" / digest.hexdigest()[:16]


def job_path(folder: Path, job: Job) -> Path:
    suffix = "json" if job[0] in baselines.TRIALS else "safetensors"
    return folder / f"{job[0].replace(' ', '-')}.{job[1]}.{suffix}"


def run_job(task: Task, budget: Budget, folder: Path, job: Job) -> None:
    name, metric = job
    if name in baselines.TRIALS:
        content = json.dumps(baselines.run_baseline(task, name, metric, budget)).encode()
    elif name == "adapter":
        content = ours.tune(task, metric, budget).to_bytes()
    else:
        content = ours.train(task, metric, budget, **ours.ABLATIONS[name]).to_bytes()
    replace_file(job_path(folder, job), content)


def run_jobs(task: Task, budget: Budget, folder: Path, jobs: list[Job], processes: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    left = [job for job in jobs if not job_path(folder, job).exists()]
    run = partial(run_job, task, budget, folder)
    if processes == 1:
        for job in tqdm(left, "training", unit="method"):
            run(job)
        return
    threads = max(1, torch.get_num_threads() // processes)
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    with ProcessPoolExecutor(processes, context, torch.set_num_threads, (threads,)) as pool:
        futures = [pool.submit(run, job) for job in left]
        for future in tqdm(as_completed(futures), "training", len(left), unit="method"):
            future.result()


def report_methods(task: Task, folder: Path, out: Path) -> None:
    runs: list[Run] = []
    for metric in METRICS:
        runs += ours.run_ours(task, metric, aw.Adapter.load(job_path(folder, ("adapter", metric))))
        for method in baselines.TRIALS:
            runs += map(Run._make, json.loads(job_path(folder, (method, metric)).read_bytes()))
    full = {run.metric: run for run in runs if run.method == "full"}
    rows = [report.result_row(run, full[run.metric], "over_full") for run in runs]
    report.write_csv(out / "results.csv", rows)
    claims = list(report.claims(runs))
    report.write_csv(out / "claims.csv", claims)
    report.plot(runs, "width", "mean coordinates").savefig(out / "width.png")
    report.plot(runs, "bytes", "bytes touched for each candidate").savefig(out / "bytes.png")
    line = (
        "{metric:6} {claim:19} {baseline:18} {baseline_ndcg:.3f}; {method} at {width:.0f} "
        "{gain:+.3f} ({gain_low:+.3f} to {gain_high:+.3f}), held: {held}"
    )
    print("\n".join(map(line.format_map, claims)))


def report_ablations(task: Task, folder: Path, out: Path) -> None:
    runs: list[Run] = []
    for name in ours.ABLATIONS:
        store = ours.build(task, aw.Adapter.load(job_path(folder, (name, "cosine"))), "cosine")
        runs += ours.prefixes(task, "adapter", name, store, (32, 64, 128))
    default = {run.width: run for run in runs if run.variant == "default"}
    rows = [report.result_row(run, default[run.width], "over_default") for run in runs]
    report.write_csv(out / "ablations.csv", rows)
    report.plot_ablations(rows, 64).savefig(out / "ablations.png")


def report_sufficiency(task: Task, folder: Path, out: Path) -> None:
    adapters = {
        "truncation": aw.Adapter.identity(task.docs.shape[1]),
        "adapter": aw.Adapter.load(job_path(folder, ("adapter", "cosine"))),
    }
    lines = []
    for name, adapter in adapters.items():
        store = ours.build(task, adapter, "cosine")
        found = prefix_sufficiency(store, task.test.vectors, task.test.qrels)
        found.plot().savefig(out / f"sufficiency-{name}.png")
        lines.append(f"{name}: {found}\n")
    (out / "sufficiency.txt").write_text("".join(lines), encoding="utf-8")


def main() -> None:
    arguments = parse_arguments()
    try:
        data = read_dataset(arguments.data, arguments.model)
        task = make_task(data, arguments.train_queries, arguments.test_queries)
    except (OSError, ValueError) as error:
        raise SystemExit(str(error)) from error
    out, budget = arguments.out, Budget(arguments.trials, arguments.steps, arguments.device)
    folder = cache_folder(out, task, budget)
    jobs = [(name, metric) for name in ("adapter", *baselines.TRIALS) for metric in METRICS]
    if not arguments.no_ablations:
        jobs += [(name, "cosine") for name in ours.ABLATIONS]
    run_jobs(task, budget, folder, jobs, arguments.jobs)
    report_methods(task, folder, out)
    if not arguments.no_ablations:
        report_ablations(task, folder, out)
    report_sufficiency(task, folder, out)


if __name__ == "__main__":
    main()
