"""The process's one pool of workers. They spin in generated code while there is work, and otherwise sleep in Python."""

import ctypes
import functools
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

from nncc.native.execution import dispatch
from nncc.native.execution.loader import load
from nncc.native.execution.memory import Arena
from nncc.native.execution.processors import MOST_THREADS
from nncc.native.target import host


@functools.cache
def _entry_points() -> tuple[Callable[..., None], Callable[..., None]]:
    caller, worker = load([dispatch.Caller(), dispatch.Worker()], host())
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
    return signature(caller), signature(worker)


class _Pool:
    def __init__(self) -> None:
        self._state = Arena(8 * (dispatch.TICKETS + MOST_THREADS * dispatch.LINE))
        self._owner: dict[str, Any] = {}
        self._alarms: list[Any] = []
        self._asleep: set[int] = set()

    def run(self, job: Any, threads: int) -> None:
        """A caller that finds the pool busy works alone."""
        call, job[dispatch.THREADS] = _entry_points()[0], 1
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
        while len(self._alarms) < threads - 1:
            alarm = queue.SimpleQueue[None]()  # unlike a semaphore, it is safe from Ctrl-C
            worker = threading.Thread(target=self._serve, args=(len(self._alarms) + 1, alarm), name="nncc", daemon=True)
            try:
                worker.start()
            except RuntimeError:  # the system allows no more threads
                return len(self._alarms) + 1
            self._alarms.append(alarm)
        for thread in [thread for thread in list(self._asleep) if thread < threads]:
            self._alarms[thread - 1].put(None)
            self._asleep.discard(thread)
        return threads

    def _serve(self, thread: int, alarm: queue.SimpleQueue[None]) -> None:
        while True:
            _entry_points()[1](self._state.address, thread)
            self._asleep.add(thread)
            alarm.get()


@functools.cache
def pool() -> _Pool:
    return _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)  # a child has none of its parent's threads
