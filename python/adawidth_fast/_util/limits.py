"""What this process may really use, which in a container is less than the machine has."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PROC = Path("/proc")
_CGROUPS = Path("/sys/fs/cgroup")


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""


def _groups(controller: str) -> Iterator[Path]:
    """The control groups that hold this process, and their ancestors, whose limits count too."""
    for line in _read(_PROC / "self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = _CGROUPS / controller if controllers else _CGROUPS  # version 1 or 2
            path = Path(group.lstrip("/"))
            yield from (root / folder for folder in (path, *path.parents))


def _amount(table: str, name: str) -> int | None:
    """The number after `name`, in a table such as /proc/meminfo."""
    words = table.split()
    return int(words[words.index(name) + 1]) if name in words else None


def cpu_quota() -> int | None:
    """The CPUs' worth of time that the process gets, rounded up; None if there is no limit."""
    quotas = []
    for group in _groups("cpu"):
        old_form = _read(group / "cpu.cfs_quota_us") + " " + _read(group / "cpu.cfs_period_us")
        with suppress(ValueError):  # no files, or "max"
            quota, period = map(int, (_read(group / "cpu.max") or old_form).split())
            if quota > 0:
                quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


def memory_for_files() -> int:
    """The bytes that mapped files can have, beside what programs have allocated."""
    kilobytes = _amount(_read(_PROC / "meminfo"), "MemAvailable:")
    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    amounts = [whole if kilobytes is None else 1024 * kilobytes]
    for group in _groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limit = _read(group / name).strip()
            if limit.isdigit() and int(limit) < whole:
                usage = _read(group / "memory.stat")
                allocated = _amount(usage, "anon") or _amount(usage, "total_rss") or 0
                amounts.append(int(limit) - allocated)
    return min(amounts)
