"""An image that is ready to run in this process."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from nncc.execution import table as layout
from nncc.execution.image import Array, Carry, Image, StepTime
from nncc.execution.job import Job, Linked
from nncc.execution.link import link
from nncc.execution.memory import Workspace, Workspaces, address_of
from nncc.execution.replay import Replay

_Walk = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
_Work = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


class Program:
    def __init__(self, image: Image) -> None:
        self.image = image
        table = image.table
        walker, worker, *kernels = link([image.walker, image.worker, *image.kernels])
        self._kernels = np.array(kernels, np.uint64)
        # The constants lie apart, so their base stays 0 and their offsets become addresses.
        self._words = table.placed([address_of(constant) for constant in table.constants])
        self._ranks = [(number, rank) for number, rank in enumerate(image.signature.ranks) if rank is not None]
        self._idle_tables: list[tuple[Array, int]] = []

        blank = (ctypes.c_int64 * (layout.BASES + table.bases))()
        blank[layout.INSTRUCTIONS] = address_of(table.instructions)
        blank[layout.KERNELS] = address_of(self._kernels)
        blank[layout.THREADS] = image.threads
        self._linked = Linked(image, _Walk(walker), _Work(worker), blank)

    def takes(self, operands: Sequence[Any], carried: tuple[Carry, ...]) -> bool:
        """Whether they have the ranks that it was planned for, and a stream owns the same ones."""
        has_ranks = all(operands[number].ndim == rank for number, rank in self._ranks)
        return has_ranks and carried == self.image.signature.carried

    def run(self, operands: Sequence[Any], workspaces: Workspaces, times: list[StepTime] | None = None) -> list[Any]:
        """Raises `StoppedError` if these operands are not for it. With `times`, each step is timed and appended."""
        table = self._take_table()
        workspace = workspaces.take()
        job = Job(self._linked, *table, workspace)
        try:
            return job.run(operands) if times is None else job.profile(operands, times)
        finally:
            job.forget_memory()
            workspaces.give_back(workspace)
            self._idle_tables.append(table)

    def record(self, operands: Sequence[Array], names: Sequence[str]) -> Replay:
        """Runs it once more, in memory of its own. The names are those of its inputs and then its outputs."""
        table = self._words.copy()
        workspace = Workspace()
        job = Job(self._linked, table, address_of(table), workspace)
        arrays = [*operands, *job.run(operands)]
        return Replay(self._linked, job.words, (table, workspace), list(zip(names, arrays, strict=True)))

    def _take_table(self) -> tuple[Array, int]:
        """The words, and their address."""
        try:
            return self._idle_tables.pop()
        except IndexError:
            words = self._words.copy() if self.image.table.instructions.size else self._words
            return words, address_of(words)
