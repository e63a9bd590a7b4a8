"""Work beside the calling thread, where a thread is to be had."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Result = TypeVar("Result")


class Helper(Generic[Result]):
    """Does its work on a thread of its own, or else when it is waited for.

    Unlike an executor, it also serves a thread that has outlived the main one.
    """

    def __init__(self, work: Callable[[], Result]) -> None:
        self._work = work
        self._error: Exception | None = None
        self._thread: threading.Thread | None = threading.Thread(target=self._run, name="nncc-helper")
        try:
            self._thread.start()
        except RuntimeError:  # the system allows no more threads, or Python is ending
            self._thread = None

    def wait(self) -> Result:
        """Returns what the work returned, or raises what it raised."""
        if self._thread is None:
            return self._work()
        self._thread.join()
        if self._error is not None:
            raise self._error
        return self._result

    def _run(self) -> None:
        try:
            self._result = self._work()
        except Exception as error:
            self._error = error
