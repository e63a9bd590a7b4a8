"""The process's one pool of workers. They spin in generated code while there is work, and otherwise sleep in Python."""

import ctypes
import functools
import os
import queue
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from nncc.ir.types import INT64
from nncc.native.execution import dispatch
from nncc.native.execution.loader import load
from nncc.native.execution.memory import Arena
from nncc.native.execution.processors import MOST_THREADS
from nncc.native.target import host


class _EntryPoints(NamedTuple):
    caller: Callable[..., None]
    worker: Callable[..., None]


@functools.cache
def _entry_points() -> _EntryPoints:
    caller, worker = load([dispatch.Caller(), dispatch.Worker()], host())
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
    return _EntryPoints(signature(caller), signature(worker))


class _Pool:
    """The caller is thread 0, so worker `n` has alarm `n - 1`."""

    def __init__(self) -> None:
        words = dispatch.TICKETS + MOST_THREADS * dispatch.LINE
        self._state = Arena(words * INT64.itemsize)
        self._owner: dict[str, Any] = {}
        self._alarms: list[queue.SimpleQueue[None]] = []
        self._asleep: set[int] = set()

    def run(self, job: Any, threads: int) -> None:
        """A caller that finds the pool busy works alone."""
        call = _entry_points().caller
        job[dispatch.THREADS] = 1
        if threads == 1:
            call(job, None)
            return
        # Unlike a lock, this claim cannot be left behind by a Ctrl-C that comes just after it.
        try:
            if self._owner.setdefault("job", job) is job:
                job[dispatch.THREADS] = self._wake(threads)
            call(job, self._state.address)
        finally:
            if self._owner.get("job") is job:
                del self._owner["job"]

    def _wake(self, threads: int) -> int:
        """How many threads will work, the caller included."""
        while len(self._alarms) < threads - 1:
            try:
                self._start_worker()
            except RuntimeError:  # the system allows no more threads
                return len(self._alarms) + 1
        # A copy, because workers add themselves meanwhile.
        for thread in list(self._asleep):
            if thread < threads:
                self._alarms[thread - 1].put(None)
                self._asleep.discard(thread)
        return threads

    def _start_worker(self) -> None:
        thread = len(self._alarms) + 1
        alarm = queue.SimpleQueue[None]()  # unlike a semaphore, it is safe from Ctrl-C
        worker = threading.Thread(target=self._serve, args=(thread, alarm), name="nncc", daemon=True)
        worker.start()
        self._alarms.append(alarm)

    def _serve(self, thread: int, alarm: queue.SimpleQueue[None]) -> None:
        while True:
            _entry_points().worker(self._state.address, thread)
            self._asleep.add(thread)
            alarm.get()


@functools.cache
def pool() -> _Pool:
    return _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)  # a child has none of its parent's threads
