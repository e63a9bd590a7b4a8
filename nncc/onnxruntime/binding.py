"""`IOBinding`: inputs and outputs that are named once, and read or written at each run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nncc.errors import located, quoted, suggestion
from nncc.execution.job import copied
from nncc.onnxruntime import errors
from nncc.onnxruntime.environment import do_nothing
from nncc.onnxruntime.values import ElementType, OrtValue, array_at, overwrite, require_cpu

if TYPE_CHECKING:
    from nncc.onnxruntime.options import RunOptions
    from nncc.onnxruntime.session import InferenceSession


class IOBinding:
    def __init__(self, session: InferenceSession) -> None:
        self._input_names = [end.name for end in session.get_inputs()]
        self._inputs: dict[str, OrtValue] = {}
        self._buffers: dict[str, OrtValue | None] = {}
        """For each bound output, the caller's memory, if it gave any."""
        self._results: dict[str, OrtValue] = {}

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in self._input_names:
            raise errors.WrongUse(f"there is no input {quoted(name)}{suggestion(name, self._input_names)}")
        self._inputs[name] = ortvalue

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self.bind_ortvalue_input(name, OrtValue(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, shape, element_type))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = self._results[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            self._buffers[name] = None
            self._results[name] = OrtValue(None)
        elif element_type is None or shape is None:
            raise errors.WrongValue(f"output {quoted(name)} is given a buffer, so it needs element_type and shape")
        else:
            self.bind_ortvalue_output(name, OrtValue(array_at(buffer_ptr, shape, element_type)))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [copied(value.held) for value in self._results.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()

    synchronize_inputs = synchronize_outputs = do_nothing

    def run_in(self, session: InferenceSession, run_options: RunOptions | None) -> None:
        if not self._buffers:
            raise errors.WrongUse("no output is bound; call bind_output first")
        try:
            results = session.run(list(self._buffers), self._inputs, run_options)
        except errors.StatusError as error:
            raise errors.WrongUse(f"Error in execution: {error}") from error
        for (name, buffer), result in zip(self._buffers.items(), results, strict=True):
            if buffer is None:
                self._results[name] = OrtValue(result)
                continue
            with located(f"output {quoted(name)}"):
                overwrite(buffer.numpy(), result)
