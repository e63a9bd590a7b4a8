"""Which processor this is, and how many of them this process may really use."""

import functools
import itertools
import math
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

MOST_THREADS = 64
"""The pool's shared state is made once, with a ticket for each of this many threads."""

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
_DESCRIPTION = Path("/proc/cpuinfo")
_TELLING_FIELDS = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU implementer", "CPU part")


@functools.cache
def processor_identity() -> tuple[str, ...]:
    """Differs between any two processors that may get different code, and is quicker to find than LLVM is to load."""
    # NumPy asks the processor itself, and so sees through an emulator, but it knows only some features.
    features = [name for name, is_there in __cpu_features__.items() if is_there]
    return sys.platform, platform.machine(), *features, *(_described_fields() or [platform.node()])


def _described_fields() -> list[str]:
    """Those of the first processor, on Linux."""
    with suppress(OSError), _DESCRIPTION.open() as lines:
        first = itertools.takewhile(str.strip, lines)
        return [line for line in first if line.startswith(_TELLING_FIELDS)]
    return []


def threads_for(wanted: int | None) -> int:
    return min(int(wanted or usable_processors()), MOST_THREADS)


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
