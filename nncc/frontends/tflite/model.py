"""Builds the graph of a TFLite file."""

from nncc.description import Description
from nncc.errors import InputError, located, printable, quoted, suggestion
from nncc.files import Readable, read_range
from nncc.frontends.importing import Choices, Importing
from nncc.frontends.shapes import declared_shape
from nncc.frontends.tflite.metadata import hints
from nncc.frontends.tflite.operators.detection import POST_PROCESS
from nncc.frontends.tflite.reader import File, Subgraph
from nncc.frontends.tflite.tensors import Tensor
from nncc.frontends.tflite.walk import MainWalk, refuse_complex_ends
from nncc.hints import Hint, Role
from nncc.ir.graph import Graph
from nncc.ir.names import Names
from nncc.ir.types import TensorType
from nncc.watching import warn


def load(path: Readable, choices: Choices) -> Graph:
    with located(path):
        file = File(data := read_range(path))
        main = file.subgraph(index := _chosen_subgraph(file, choices.signature, str(path)))
        refuse_complex_ends(main.inputs if choices.outputs else [*main.inputs, *main.outputs])
        names = _unique_names(main)
        b = Importing(choices, names.values())
        inputs = b.declare_inputs({names[tensor]: _input_type(names[tensor], tensor) for tensor in main.inputs})
        outputs = MainWalk(b, file, names).run(main, [inputs[names[tensor]] for tensor in main.inputs])
        stated = Hint.ROLE.stated(_roles(main, names))
        if index == 0 and (metadata := file.metadata()):
            stated |= hints(metadata, data, list(inputs), [names[tensor] for tensor in main.outputs])
        return b.graph(list(dict.fromkeys(outputs)), str(path), Description(stated, {}))


def _roles(graph: Subgraph, names: dict[Tensor, str]) -> dict[str, Role]:
    detectors = (operator for operator in graph.operators if operator.kind == POST_PROCESS)
    pairs = (
        pair for each in detectors for pair in zip(each.outputs, (Role.BOXES, Role.CLASSES, Role.SCORES), strict=False)
    )
    return {names[tensor]: role for tensor, role in pairs}


def _chosen_subgraph(file: File, signature: str | None, source: str) -> int:
    listed = ", ".join(map(quoted, file.signatures)) or "none"
    if signature in file.signatures:
        return file.signatures[signature]
    if signature is not None:
        hint = suggestion(str(signature), file.signatures)
        raise InputError(f"there is no signature {quoted(str(signature))}; its signatures are {listed}{hint}")
    if len(file.signatures) > 1:
        first = next((quoted(name) for name, index in file.signatures.items() if index == 0), "its first subgraph")
        advice = "choose with --signature (signature= in Python)"
        warn(printable(f"{source} has the signatures {listed}, and {first} is taken; {advice}"))
    return 0


def _unique_names(graph: Subgraph) -> dict[Tensor, str]:
    """Tensors are told apart by number, and their names may repeat or be empty. The graph's ends choose first."""
    tensors = [*graph.inputs, *graph.outputs]
    for operator in graph.operators:
        tensors += operator.outputs
        tensors += filter(None, operator.inputs)
    namer = Names()
    return {tensor: namer.fresh(tensor.name) for tensor in dict.fromkeys(tensors)}


def _input_type(name: str, tensor: Tensor) -> TensorType:
    with located(f"input {quoted(name)}"):
        return TensorType(tensor.dtype, declared_shape(name, tensor.shape))
