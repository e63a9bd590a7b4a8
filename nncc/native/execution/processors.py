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
    quotas = map(_quota, _cgroup_folders())
    return max(1, math.floor(min([_affinity(), *quotas])))


def _affinity() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _cgroup_folders() -> list[Path]:
    """A quota on any group above this process's own binds it too."""
    groups = {Path()}
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            own = Path(line.split(":", 2)[-1].lstrip("/"))
            groups |= {own, *own.parents}
    return [root / group for root in (CGROUP_ROOT, CGROUP_ROOT / "cpu") for group in groups]


def _quota(folder: Path) -> float:
    # Version 2 of cgroups has both numbers in one file, and version 1 has a file for each.
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError, ZeroDivisionError):
            text = " ".join((folder / name).read_text() for name in names)
            quota, period = map(int, text.split())
            return quota / period if quota > 0 else math.inf
    return math.inf
