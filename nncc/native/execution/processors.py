"""How many processors this process may really use."""

import math
import os
from contextlib import suppress
from pathlib import Path

MOST_THREADS = 64
"""The pool's shared state is made once, with a ticket for each of this many threads."""

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_processors() -> int:
    """The fewest that CPU affinity and any container quota allow. Threads beyond a quota would be throttled."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.floor(min([allowed, *map(_quota, _cgroup_folders())])))


def _cgroup_folders() -> list[Path]:
    groups = {Path()}
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            own = Path(line.split(":", 2)[-1].lstrip("/"))
            groups |= {own, *own.parents}
    return [root / group for root in (CGROUP_ROOT, CGROUP_ROOT / "cpu") for group in groups]


def _quota(folder: Path) -> float:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError, ZeroDivisionError):
            quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
            return quota / period if quota > 0 else math.inf
    return math.inf
