"""A finished job, done again on other arrays of the same shapes. Its sizes and its memory stay as they are.

A small model's kernels take a few microseconds, so each line that runs at every call counts.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nncc.execution import table as layout
from nncc.execution.image import Array, Hosting, Image, Sizing
from nncc.execution.job import FUEL, Linked
from nncc.execution.memory import Workspace, address_of


def can_replay(image: Image) -> bool:
    """Whether all its numbers follow from the inputs' shapes, and all its steps are native."""
    later = (step for index, step in image.steps.items() if index)
    has_only_tensors = None not in image.signature.ranks and not image.signature.elements
    return has_only_tensors and not any(isinstance(step, Sizing | Hosting) for step in later)


class Replay:
    def __init__(
        self, linked: Linked, words: Any, memory: tuple[Array, Workspace], arrays: Sequence[tuple[str, Array]]
    ) -> None:
        """It takes over the job's words, table and workspace. `arrays` are the job's inputs and then its outputs."""
        self._linked = linked
        self._words = words
        self._memory = table, _ = memory
        bases = enumerate(arrays, layout.BASES + layout.FIRST_ARGUMENT_BASE)
        ends = [(place, name, array.shape, array.dtype) for place, (name, array) in bases]
        count = len(linked.image.signature.ranks)
        self._inputs, self._outputs = ends[:count], ends[count:]
        items = (table[index * layout.STEP_WORDS + layout.ITEMS] for index in linked.image.steps)
        self._is_shared = linked.image.threads > 1 and max(items) > 1
        words[layout.THREADS] = linked.image.threads if self._is_shared else 1

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any] | None:
        """None if the feeds are not like the first ones, or if the call fails."""
        if type(feeds) is not dict or len(feeds) != len(self._inputs):
            return None
        words = self._words
        given = []  # alive until the end, whatever becomes of the dict
        for place, name, shape, dtype in self._inputs:
            array = feeds.get(name)
            if type(array) is not np.ndarray or array.shape != shape or array.dtype != dtype:
                return None
            given.append(np.ascontiguousarray(array))
            words[place] = address_of(given[-1])
        results = {}
        for place, name, shape, dtype in self._outputs:
            array = results[name] = np.empty(shape, dtype)
            words[place] = address_of(array)
        words[layout.NEXT_STEP] = 1
        status = layout.GOING_ON
        while status == layout.GOING_ON:
            words[layout.FUEL] = FUEL
            status = self._linked.walk_with_workers(words) if self._is_shared else self._linked.walk(words, None)
        if status != layout.FINISHED:
            words[layout.FAULT] = 0
            return None
        return results
