"""How the package behaves in a process: imports, threads, fork and the instruction-set switch."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import adawidth_fast as aw
from adawidth_fast import _core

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


def test_adawidth_isa_forces_an_instruction_set():
    show = "from adawidth_fast import _core; print(_core.isa())"
    assert python(show, ADAWIDTH_ISA="portable").stdout == "portable\n"
    refusal = python(show, ADAWIDTH_ISA="sse9").stderr
    assert "ADAWIDTH_ISA='sse9' is not available" in refusal
    assert ", ".join(_core.available_isas()) in refusal
