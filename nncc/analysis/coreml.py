"""How much of a model Core ML would take: by nncc's exporter, and by the narrower rules of TFLite's delegate."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nncc.exporters.coreml.support import lowered, why_not
from nncc.ir.graph import Graph, Origin

_LEAST_DELEGATED_NODES = 2
"""TFLite's delegate leaves a smaller partition to the CPU."""


class _Item(NamedTuple):
    """A node of the IR or of a TFLite file."""

    origin: Origin
    reason: str | None
    """Why it is left out, if it is."""
    reads: Sequence[Hashable]
    gives: Sequence[Hashable]

    @property
    def is_accepted(self) -> bool:
        return self.reason is None


def coreml_report(graph: Graph, tflite_file: Path | None) -> dict[str, Any]:
    nodes = lowered(graph).nodes
    items = [_Item(node.place, why_not(node), node.inputs, node.outputs) for node in nodes]
    report = {"coreml": _summary(items, least_nodes=1)}
    if tflite_file:
        from nncc.frontends.tflite.delegate import delegated_nodes

        items = [_Item(*node) for node in delegated_nodes(tflite_file)]
        report["tflite_delegate"] = _summary(items, _LEAST_DELEGATED_NODES)
    return report


def _summary(items: Sequence[_Item], least_nodes: int) -> dict[str, Any]:
    refused = [(item.origin, item.reason) for item in items if item.reason]
    partitions = []
    for group in _groups(items):
        device = "coreml" if group[0].is_accepted else "cpu"
        if device == "coreml" and len(group) < least_nodes:
            device = "cpu"
            refused += [(item.origin, f"its partition has fewer than {least_nodes} nodes") for item in group]
        layers = dict.fromkeys(item.origin.name for item in group)
        partitions.append({"device": device, "layers": list(layers)})
    unsupported = []
    for origin, reason in dict.fromkeys(refused):
        unsupported.append({"name": origin.name, "type": origin.kind, "reason": reason})
    return {"unsupported": unsupported, "partitions": partitions}


def _groups(items: Sequence[_Item]) -> list[list[_Item]]:
    """The first ready node opens a group, which takes every node of its kind that is or becomes ready."""
    turns: dict[Hashable, int] = defaultdict(int)
    groups = defaultdict(list)
    for item in items:
        turn = max((turns[value] for value in item.reads), default=0)
        # The two devices take turns, and that of the first node has the even ones.
        parity = 0 if item.is_accepted == items[0].is_accepted else 1
        if turn % 2 != parity:
            turn += 1
        groups[turn].append(item)
        turns |= dict.fromkeys(item.gives, turn)
    return [groups[turn] for turn in sorted(groups)]
