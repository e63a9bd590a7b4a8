"""The process's one pool of workers. They spin in generated code while there is work, and otherwise sleep in Python."""

import contextlib
import functools
import os
import queue
import threading
from collections.abc import Callable

from nncc.execution.memory import Arena
from nncc.execution.processors import MOST_THREADS
from nncc.execution.table import pool_bytes

Work = Callable[[int, int], None]
"""The generated `work(pool, thread)`."""


class Pool:
    """The caller is thread 0. The others take over the share of a worker that is late or missing.

    No state here can be left wrong by Ctrl-C or by a paused thread: the walker itself claims the pool for a job.
    """

    def __init__(self) -> None:
        self._state = Arena(pool_bytes(MOST_THREADS))
        self.address = self._state.address
        self._alarms: dict[int, queue.SimpleQueue[None]] = {}

    def wake(self, threads: int, work: Work) -> None:
        for thread in range(1, threads):
            alarm = self._alarms.get(thread)
            if alarm is None:
                self._start(thread, work)
            # A worker that is awake gets a ring too, since it may be just about to sleep.
            elif alarm.empty():
                alarm.put(None)

    def _start(self, thread: int, work: Work) -> None:
        with contextlib.suppress(RuntimeError):  # the system allows no more threads, or Python is ending
            threading.Thread(target=self._serve, args=(thread, work), name="nncc", daemon=True).start()

    def _serve(self, thread: int, work: Work) -> None:
        alarm = queue.SimpleQueue[None]()  # unlike a semaphore, it is safe from Ctrl-C
        # Two callers may each have started a worker for one number, and with it for one scratch.
        while self._alarms.setdefault(thread, alarm) is alarm:
            work(self.address, thread)
            alarm.get()


@functools.cache
def pool() -> Pool:
    return Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)  # a child has none of its parent's threads
