import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

READERS = {"band_kernel", "gated_kernel", "rotate_kernel", "routed_kernel", "sift_kernel"}
KERNELS = {*READERS, "best_kernel", "find_rows_kernel", "name_rows_kernel"}


@pytest.mark.triton
def test_each_kernel_compiles_for_ampere_and_hopper():
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("compile_kernels.py"), "80", "90"],
        env={**os.environ, "TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0, done.stderr
    variants = [json.loads(line) for line in done.stdout.splitlines()]
    assert {(name, card) for name, card, *_ in variants} == {
        (name, card) for name in KERNELS for card in (80, 90)
    }
    for name, card, shared_bytes, ptx in variants:
        assert shared_bytes <= (99 if card == 80 else 227) * 1024  # the least of each generation
        assert f".target sm_{card}" in ptx
        assert "tf32" not in ptx
        assert ".v4.b32" in ptx or name not in READERS, f"{name} has lost its 16-byte loads"
