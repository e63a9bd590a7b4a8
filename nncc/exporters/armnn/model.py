"""Translates a graph node by node, refuses what was left over, and writes the file."""

import warnings
from pathlib import Path

from nncc.errors import NnccWarning, UnsupportedError, printable, refuse_layers
from nncc.exporters.armnn.encoding import encoded
from nncc.exporters.armnn.layers import MOST_AXES, translate
from nncc.exporters.armnn.network import Fields, Network, Slot
from nncc.exporters.armnn.rewrites import REWRITES
from nncc.exporters.preparation import in_plain_ops, prepared, require_fixed_sizes
from nncc.files import write_whole
from nncc.ir.graph import Graph, Origin
from nncc.ir.types import FLOAT32

_STAND_IN = Slot(0, (1,))
"""For the results of a refused node, so that the nodes after it can still be judged. A slot has at least one axis."""


def save(graph: Graph, path: Path) -> None:
    require_fixed_sizes(graph, "Arm NN")
    graph = prepared(in_plain_ops(graph), REWRITES)
    net = _network(graph)
    if net.mirror_pads:
        names = ", ".join(map(str, net.mirror_pads))
        message = f"{path} needs Arm NN 21.11 or later: older versions ignore the mode of {names}"
        warnings.warn(printable(message), NnccWarning, stacklevel=2)
    data = encoded(_root(graph, net))
    with write_whole(path) as file:
        file.write(data)


def _network(graph: Graph) -> Network:
    net = Network()
    for binding, value in enumerate(graph.inputs):
        net.add_input(value, binding)
    problems = []
    for node in graph.nodes:
        result = node.outputs[0]
        # An output's name belongs to its Output layer.
        net.name = f"{result.name}.value" if result in graph.outputs else result.name
        try:
            net.slots[result] = translate(net, node)
        except UnsupportedError as error:
            problems.append((node.place, str(error)))
            net.slots |= dict.fromkeys(node.outputs, _STAND_IN)
    refuse_layers(problems)
    _check_interface(graph)
    for binding, value in enumerate(graph.outputs, len(graph.inputs)):
        net.add_output(value, binding)
    return net


def _check_interface(graph: Graph) -> None:
    for value in graph.inputs + graph.outputs:
        rank = len(value.shape or ())
        if value.dtype != FLOAT32 or not 0 < rank <= MOST_AXES:
            reason = f"it must be float32, with 1 to {MOST_AXES} axes"
            refuse_layers([(Origin(value.name, "tensor"), reason)])


def _root(graph: Graph, net: Network) -> Fields:
    count = len(graph.inputs)
    return {
        "layers": net.layers,
        "versions": {"binding_ids": 1},  # the two lists hold binding ids, not the indexes of layers
        "input_ids": range(count),
        "output_ids": range(count, count + len(graph.outputs)),
    }
