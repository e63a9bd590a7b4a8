"""An image that is ready to run in this process: one native call walks its table."""

import ctypes
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nncc.execution import table as words
from nncc.execution.image import Array, Image
from nncc.execution.link import link
from nncc.execution.memory import Arenas, address_of
from nncc.execution.pool import pool

_Function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


@dataclass(frozen=True)
class StepTime:
    layer: str
    kernel: str
    seconds: float
    flops: int
    """What the layer costs by its definition, whatever the kernel saves."""
    backend: str = "native"


class BadIndexError(Exception):
    """A kernel met an index that is out of range. The interpreter can say which, and where."""


class Program:
    def __init__(self, image: Image) -> None:
        self.image = image
        table = image.table
        walker, worker, *kernels = link([image.walker, image.worker, *image.kernels])
        self._walk = _Function(walker)
        self._work = _Function(worker)
        self._kernels = np.array(kernels, np.uint64)
        # The constants lie apart, so their base stays 0 and their offsets become addresses.
        self._words = table.placed([address_of(constant) for constant in table.constants])
        self._total_bytes = table.arena_bytes + image.threads * table.scratch_bytes

        self._job_start = [0] * (words.BASES + words.FIRST_ARGUMENT_BASE)
        self._job_start[words.TABLE] = address_of(self._words)
        self._job_start[words.KERNELS] = address_of(self._kernels)
        self._job_start[words.END_STEP] = table.steps
        self._job_start[words.THREADS] = image.threads
        self._job_start[words.SCRATCH_BYTES] = table.scratch_bytes
        self._job_type = ctypes.c_int64 * (len(self._job_start) + image.inputs + len(image.outputs))

    def __reduce__(self) -> tuple[type["Program"], tuple[Image]]:
        return Program, (self.image,)

    def run(self, operands: Sequence[Any], arenas: Arenas, times: list[StepTime] | None = None) -> list[Array]:
        """With `times`, the steps run one by one, and are appended to it."""
        inputs = [np.ascontiguousarray(operand) for operand in operands]
        outputs = [np.empty(shape, dtype) for shape, dtype in self.image.outputs]
        arena = arenas.take(self._total_bytes)
        job = self._job_type(*self._job_start, *map(address_of, inputs + outputs))
        job[words.BASES + words.ARENA_BASE] = arena.address
        job[words.SCRATCH] = arena.address + self.image.table.arena_bytes
        if times is None:
            self._call(job)
        else:
            times.extend(self._timed(job, step) for step in range(self.image.table.steps))
        if arena.words[0]:
            raise BadIndexError
        arenas.give_back(arena)
        return outputs

    def _call(self, job: Any) -> None:
        if self.image.threads == 1:
            self._walk(job, None)
            return
        workers = pool()
        workers.wake(self.image.threads, self._work)
        self._walk(job, workers.address)

    def _timed(self, job: Any, step: int) -> StepTime:
        job[words.FIRST_STEP] = step
        job[words.END_STEP] = step + 1
        began = time.perf_counter()
        self._call(job)
        label = self.image.labels[step]
        return StepTime(label.layer, label.kernel, time.perf_counter() - began, label.flops)
