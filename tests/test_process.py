"""How the package behaves in a process: imports, threads, fork and the instruction-set switch."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import adawidth_fast as aw
from adawidth_fast import _core
from adawidth_fast._util import limits

WORK = """
import numpy as np
docs = np.random.default_rng(0).standard_normal((2000, 128)).astype("f4")
candidates = np.tile(np.arange(2000), (64, 1))
def work():
    assert (aw.rerank(docs[:64], docs, candidates, threads=4).ids[:, 0] == np.arange(64)).all()
"""


def python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code],
        capture_output=True,
        text=True,
        timeout=600,
        env={**os.environ, **environment},
    )


def test_importing_loads_no_heavy_package():
    heavy = "{'torch', 'triton', 'sklearn', 'faiss', 'typer'}"
    assert (
        python(f"import adawidth_fast, sys; print({heavy} & {{*sys.modules}})").stdout == "set()\n"
    )


@pytest.mark.parametrize("order", ["adawidth_fast as aw, torch", "torch, adawidth_fast as aw"])
def test_torch_and_we_run_in_parallel_in_either_import_order(order):
    run = python(f"import {order}{WORK}\nwork(); torch.ones(900, 900).square().sum(); work()")
    assert run.returncode == 0, run.stderr


def test_no_openmp_is_linked():
    binary = Path(_core.__file__).read_bytes()
    assert not any(name in binary for name in (b"libgomp", b"libomp", b"libiomp"))


def test_threads_work_after_fork():
    child = "import os\nwork()\nif not os.fork(): work(); os._exit(7)\nprint(os.wait()[1] >> 8)"
    assert python(f"import adawidth_fast as aw{WORK}{child}").stdout == "7\n"


def test_calls_release_the_gil():
    docs, turns, done = np.ones((4000, 256), np.float32), [], threading.Event()
    candidates = np.broadcast_to(np.arange(4000), (2000, 4000))

    def count_turns():
        while not done.wait(1e-4):
            turns.append(1)

    counter, interval = threading.Thread(target=count_turns), sys.getswitchinterval()
    counter.start()
    sys.setswitchinterval(1000)  # so that the counter runs only if the call lets it
    try:
        before = len(turns)
        aw.rerank(docs[:2000], docs, candidates, threads=1)
        assert len(turns) > before
    finally:
        sys.setswitchinterval(interval)
        done.set()
        counter.join()


def test_the_first_bad_id_is_the_one_reported_on_any_thread():
    docs, candidates = np.ones((500, 256), np.float32), np.tile(np.arange(500), (400, 1))
    candidates[[130, 131, 399], 5] = 500
    with pytest.raises(IndexError, match=r"candidates\[130, 5\]"):
        aw.rerank(docs[:400], docs, candidates, threads=8)


DOCS = np.random.default_rng(0).standard_normal((20_000, 64), np.float32)
STORE = aw.Store.build(DOCS)
MANY_QUERIES = np.broadcast_to(DOCS[0], (2**23, 64))
WIDE = np.broadcast_to(np.float16(1), (2**31 - 1, 4096))


# Each would take a minute or more.
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "call",
    [
        lambda threads: aw.search(MANY_QUERIES, STORE, 1, threads=threads),
        lambda threads: aw.range_search(MANY_QUERIES, STORE, 1e9, threads=threads),
        lambda threads: aw.search(WIDE[:1], WIDE, threads=threads),
        lambda threads: aw.rerank(
            MANY_QUERIES, STORE, np.broadcast_to(np.arange(9999), (2**23, 9999)), 1, threads=threads
        ),
        lambda threads: aw.rerank(WIDE[:3], WIDE, np.broadcast_to(0, (3, 2**21)), threads=threads),
    ],
    ids=["search", "range", "one search", "rerank", "long shortlists"],
)
def test_a_signal_stops_a_long_call(call, threads):
    places = []

    def stop(_, frame):
        assert aw.search(DOCS[5], STORE, 1).ids == 5  # a handler may make calls of its own
        # A call that never looked would have the handler run only once, as it returned.
        places.append((frame.f_code, frame.f_lasti))
        if places.count(places[-1]) == 3:
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_REAL, 0.02)

    before = signal.signal(signal.SIGALRM, stop)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        with pytest.raises(KeyboardInterrupt) as stopped:
            call(threads)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert "_core." in str(stopped.traceback[-2].statement)
    assert aw.search(DOCS[:99], STORE, 1).ids.ravel().tolist() == list(range(99))


@pytest.mark.parametrize(
    ("groups", "files", "cpus", "memory"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, None, 2**30),
        (
            "0::/",
            {"cpu.max": "150000 100000", "memory.max": "5000", "memory.stat": "anon 1000"},
            2,
            4000,
        ),
        ("0::/pod/app", {"pod/cpu.max": "50000 100000", "pod/app/memory.high": "3000"}, 1, 3000),
        (
            "2:cpu,cpuacct:/docker/1\n1:memory:/docker/1",
            {
                "cpu/cpu.cfs_quota_us": "300000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "7000",
            },
            3,
            7000,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None, 2**30),
    ],
)
def test_a_containers_limits_count(groups, files, cpus, memory, tmp_path, monkeypatch):
    for name, text in {
        "self/cgroup": groups,
        "meminfo": "MemAvailable: 1048576 kB",
        **files,
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(limits, "_PROC", tmp_path)
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    assert (limits.cpu_quota(), limits.memory_for_files()) == (cpus, memory)


def test_the_quota_caps_the_default_threads():
    run = python(
        "import importlib, adawidth_fast as aw\n"
        "aw._util.limits.cpu_quota = lambda: 1\n"
        "print(importlib.reload(aw.cpu)._core.usable_cpus())"
    )
    assert run.stdout == "1\n", run.stderr


def test_adawidth_isa_forces_an_instruction_set():
    show = "from adawidth_fast import _core; print(_core.isa())"
    assert python(show, ADAWIDTH_ISA="portable").stdout == "portable\n"
    refusal = python(show, ADAWIDTH_ISA="sse9").stderr
    assert "ADAWIDTH_ISA='sse9' is not available" in refusal
    assert ", ".join(_core.available_isas()) in refusal
