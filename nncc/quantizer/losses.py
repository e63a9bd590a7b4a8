"""How far a quantised graph is from its float one, at its outputs and at each layer."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nncc.errors import located
from nncc.ir import ops
from nncc.ir.graph import Graph, Value
from nncc.ir.types import FLOAT64, Array, TensorType
from nncc.quantizer.calibration import Sample
from nncc.quantizer.weights import learned_by
from nncc.runtime import Model


class Losses(NamedTuple):
    """Errors are roots of mean squares, as a share of the signal's."""

    outputs: dict[str, float]
    layers: dict[str, float]
    """What each adds to the error that it is given, the worst first."""


def losses(exact: Graph, quantized: Graph, samples: Iterable[Sample]) -> Losses:
    """The graphs have the same names for the results of their layers."""
    theirs = {value.name: value for value in quantized.values()}
    telling = _telling_results(exact, theirs)
    watched = list(dict.fromkeys([*(value for value in exact.outputs if isinstance(value.type, TensorType)), *telling]))
    models = (
        Model(replace(exact, outputs=tuple(watched))),
        Model(replace(quantized, outputs=tuple(theirs[value.name] for value in watched))),
    )
    signal: defaultdict[str, float] = defaultdict(float)
    noise: defaultdict[str, float] = defaultdict(float)
    for label, feeds in samples:
        with located(label):
            wanted, got = (model.run(feeds) for model in models)
        for name, array in wanted.items():
            if array.shape == got[name].shape:  # a detector may find other boxes
                signal[name] += _power(array)
                noise[name] += _power(np.subtract(array, got[name], dtype=FLOAT64))
    shares = {name: noise[name] / signal[name] if signal[name] else 0.0 for name in signal}
    outputs = {value.name: math.sqrt(shares.get(value.name, math.nan)) for value in exact.outputs}
    of_layers = {value.name: shares[value.name] for value in telling if value.name in shares}
    return Losses(outputs, _added_by_layers(exact, of_layers))


def _telling_results(exact: Graph, theirs: dict[str, Value]) -> list[Value]:
    """Those that are rounded. Without any, those of the layers that have weights."""
    results = [node.outputs[0] for node in exact.nodes if node.outputs[0].name in theirs]
    makers = {value: theirs[value.name].producer for value in results}
    rounded = [value for value, maker in makers.items() if maker and isinstance(maker.op, ops.Dequantize)]
    return rounded or [value for value in results if value.producer and learned_by(value.producer)]


def _power(x: Array) -> float:
    return float(np.square(np.nan_to_num(x.astype(FLOAT64), posinf=0, neginf=0)).sum())


def _added_by_layers(graph: Graph, shares: dict[str, float]) -> dict[str, float]:
    """A bias or an activation counts for the product before it."""
    carried: dict[Value, float] = {}
    owners: dict[Value, str] = {}
    added: defaultdict[str, float] = defaultdict(float)
    for node in graph.nodes:
        given = max((carried.get(value, 0.0) for value in node.inputs), default=0.0)
        waiting = next((owners[value] for value in node.inputs if value in owners), None)
        owner = node.place.name if learned_by(node) else waiting
        result = node.outputs[0]
        carried |= dict.fromkeys(node.outputs, shares.get(result.name, given))
        if result.name in shares:
            added[owner or node.place.name] += max(shares[result.name] - given, 0)
        elif owner:
            owners[result] = owner
    return {name: math.sqrt(share) for name, share in sorted(added.items(), key=lambda item: -item[1]) if share}
