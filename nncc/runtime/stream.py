"""Calls of a model that carry a state from one to the next."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from nncc.errors import InputError, located, quoted, suggestion
from nncc.execution.image import Carry
from nncc.execution.job import copied
from nncc.runtime.blueprint import Blueprint
from nncc.runtime.header import FREE

if TYPE_CHECKING:
    from nncc.ir.graph import Value

Run: TypeAlias = Callable[[dict[str, Any], tuple[Carry, ...]], dict[str, Any]]


class Stream:
    """Made by `Model.stream`. It serves one thread, and owns what it carries, so that a cache can grow in place."""

    def __init__(self, blueprint: Blueprint, run: Run, carried: Mapping[str, str]) -> None:
        header = blueprint.header
        names = [port.name for port in header.inputs]
        output_names = [port.name for port in header.outputs]
        with located(header.source):
            if not isinstance(carried, Mapping):
                raise InputError(
                    f"stream takes a dict from input names to output names, not a {type(carried).__name__}"
                )
            pairs = [
                Carry(_place("input", input, names), _place("output", output, output_names))
                for input, output in carried.items()
            ]
            for input, output in pairs:
                _check_types(blueprint.ends.inputs[input], blueprint.ends.outputs[output])
        self._blueprint = blueprint
        self._run = run
        self._carried = {**carried, **{variable.input: variable.output for variable in header.variables}}
        self._kept_outputs = set(self._carried.values())
        # What feeds two inputs cannot grow in the place of one.
        alone = (pair for pair in pairs if sum(other.output == pair.output for other in pairs) == 1)
        self._may_grow = tuple(sorted(pair for pair in alone if FREE in (header.inputs[pair.input].sizes or ())))
        self._state = header.first_values()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs that are not carried. A carried input that is given replaces the state; a failure leaves it."""
        feeds = {**self._state, **self._owned(inputs)}
        if len(feeds) < len(self._blueprint.header.inputs):
            feeds |= self._first_states(feeds)
        outputs = self._run(feeds, self._may_grow)
        self._state = {input: outputs[output] for input, output in self._carried.items()}
        return {name: result for name, result in outputs.items() if name not in self._kept_outputs}

    def reset(self) -> None:
        self._state = self._blueprint.header.first_values()

    def _owned(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        """The caller's own arrays are never written to."""
        if not isinstance(inputs, Mapping):
            raise InputError(f"run takes a dict from input names to arrays, not a {type(inputs).__name__}")
        given = self._carried.keys() & inputs.keys()
        return {**inputs, **{name: _own(inputs[name]) for name in given}} if given else inputs

    def _first_states(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        from nncc.runtime.first_states import first_states

        missing = {input: output for input, output in self._carried.items() if input not in feeds}
        return first_states(self._blueprint.ends, missing, feeds)


def _own(given: Any) -> Any:
    """What is no array yet becomes a new one anyway."""
    return given if isinstance(given, list | tuple) else copied(given)


def _place(role: str, name: object, names: Sequence[str]) -> int:
    if name not in names:
        raise InputError(f"there is no {role} {quoted(str(name))} to carry{suggestion(str(name), names)}")
    return names.index(name)


def _check_types(input: Value, output: Value) -> None:
    has_other_rank = input.shape is not None and output.shape is not None and len(input.shape) != len(output.shape)
    if input.dtype != output.dtype or has_other_rank:
        feeder = f"output {quoted(output.name)}, {output.type},"
        raise InputError(f"{feeder} cannot feed input {quoted(input.name)}, {input.type}")
