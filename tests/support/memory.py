"""This process's memory, as Linux counts it."""

import re
from pathlib import Path


def status_bytes(field):
    return int(re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]) << 10


def peak_bytes():
    return status_bytes("VmHWM")
