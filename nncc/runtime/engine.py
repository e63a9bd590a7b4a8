"""Runs a model natively: finds the variant that serves a call, and sees to the calls that none does."""

from collections.abc import Mapping, Sequence
from typing import Any

from nncc.execution.image import Carry, Purpose, StepTime
from nncc.execution.job import StoppedError, copied
from nncc.execution.memory import Workspaces
from nncc.execution.program import Program
from nncc.execution.replay import Replay, can_replay
from nncc.runtime.blueprint import Blueprint
from nncc.runtime.variants import Variants

_MOST_ATTEMPTS = 4
"""Of one call, each after a wrong guess. A new plan may guess anew, about the sizes that its host steps reveal."""
_REPEATS_BEFORE_A_REPLAY = 8
"""Recording one costs a run."""


class Engine:
    def __init__(self, blueprint: Blueprint, threads: int, precision: str) -> None:
        self._blueprint = blueprint
        self._variants = Variants(blueprint, threads, precision)
        self._workspaces = Workspaces()
        self._replays: list[Replay] = []
        """One at most, which a caller takes out while it runs."""
        self._last_shapes: list[tuple[int, ...] | None] = []
        self._repeats = 0
        if blueprint.header.has_one_case:
            next(self._variants.candidates(None), None)

    def replay(self, feeds: Mapping[str, Any]) -> dict[str, Any] | None:
        """The quick way for a small model that gets the same shapes again and again. None if it does not serve."""
        replays = self._replays
        try:
            replay = replays.pop()
        except IndexError:
            return None
        try:
            return replay.run(feeds)
        finally:
            replays.append(replay)

    def run(self, operands: Sequence[Any], times: list[StepTime] | None, carried: tuple[Carry, ...]) -> list[Any]:
        """With `times`, each step is timed and appended to it. The results are the caller's own arrays."""
        for _ in range(_MOST_ATTEMPTS):
            try:
                return self._natively(operands, times, carried)
            except StoppedError as stop:
                failed = stop.failed
            # Each guard may rest on those before it, so only the first says what is wrong.
            if not failed or failed[0].purpose is not Purpose.GUESS:
                break
            self._variants.stop_guessing(frozenset().union(*(check.results for check in failed)))
        return self._interpreted(operands, times)

    def _natively(self, operands: Sequence[Any], times: list[StepTime] | None, carried: tuple[Carry, ...]) -> list[Any]:
        for number, program in enumerate(self._variants.candidates(operands, carried)):
            if not program.takes(operands, carried):
                continue
            try:
                results = program.run(operands, self._workspaces, times)
            except StoppedError as stop:
                if any(check.purpose is Purpose.CASE for check in stop.failed):
                    continue
                raise
            if number:
                self._variants.prefer(program)
            if not program.image.signature.caches:
                self._count_repeats(program, operands)
            return results
        raise StoppedError

    def _count_repeats(self, program: Program, operands: Sequence[Any]) -> None:
        shapes = [getattr(operand, "shape", None) for operand in operands]
        self._repeats = self._repeats + 1 if shapes == self._last_shapes else 0
        self._last_shapes = shapes
        if self._repeats == _REPEATS_BEFORE_A_REPLAY and self._workspaces.are_small and can_replay(program.image):
            header = self._blueprint.header
            self._replays = [program.record(operands, [port.name for port in (*header.inputs, *header.outputs)])]

    def _interpreted(self, operands: Sequence[Any], times: list[StepTime] | None) -> list[Any]:
        """It nearly always raises, and says what is wrong where. Shapes are checked first, which costs no memory."""
        from nncc.interpreter.timing import Interpreted
        from nncc.passes.shape_inference import check_operands

        check_operands(self._blueprint.graph, operands)
        return list(map(copied, Interpreted(self._blueprint.graph)(operands, times)))
