"""How much of a float model's signal each layer of its quantised form keeps."""

import math
from typing import NamedTuple

import numpy as np

from nncc.analysis.pairing import Run
from nncc.analysis.samples import layouts
from nncc.ir import ops
from nncc.ir.graph import Value
from nncc.ir.types import FLOAT64, Array, kind_of

_SAMPLED = 2048
"""Elements that are enough to tell which of the float model's tensors is the same one."""


class Noise(NamedTuple):
    layer: str
    decibels: float
    """The signal-to-noise ratio of the layer's result, with the noise of all the layers before it."""


def noise_by_layer(exact: Run, quantized: Run) -> tuple[Noise, ...]:
    """The worst first. Quantisers rename tensors and drop activations, so each is held against the nearest."""
    worst: dict[str, float] = {}
    for value in _telling_results(quantized):
        array = quantized.real(value)
        originals = (original for original in exact.arrays.values() if original.size == array.size)
        candidates = [moved for original in originals for moved in layouts(original)]
        if candidates and array.size:
            places = np.random.default_rng(0).integers(array.size, size=_SAMPLED)
            nearest = max(candidates, key=lambda original: _decibels(original.flat[places], array.flat[places]))
            name = _layer_name(quantized, value)
            worst[name] = min(_decibels(nearest.ravel(), array.ravel()), worst.get(name, math.inf))
    return tuple(sorted(map(Noise._make, worst.items()), key=lambda noise: noise.decibels))


def _telling_results(run: Run) -> list[Value]:
    """The roundings to a fixed scale. Without any, the results of the layers that have weights."""
    rounded = [value for value in run.layers if value.name in run.roundings and value in run.scales]
    learned = [value for value, layer in run.layers.items() if layer.parameters and kind_of(value.dtype) == "f"]
    return [value for value in rounded or learned if value in run.arrays and not _is_input(value)]


def _is_input(value: Value) -> bool:
    node = value.producer
    return node is not None and isinstance(node.op, ops.Quantize) and node.inputs[0].producer is None


def _layer_name(run: Run, value: Value) -> str:
    """A quantiser that is a layer of its own goes by the layer whose result it rounds."""
    layer = run.layers[value]
    if len(layer.nodes) == 1 and isinstance(layer.nodes[0].op, ops.Quantize):
        layer = run.layers.get(layer.nodes[0].inputs[0], layer)
    return layer.origin.name


def _decibels(signal: Array, noisy: Array) -> float:
    signal = np.nan_to_num(signal.astype(FLOAT64), posinf=0, neginf=0)
    error = np.nan_to_num(noisy - signal, posinf=0, neginf=0)
    with np.errstate(all="ignore"):
        return float(10 * np.log10(np.square(signal).sum() / np.square(error).sum())) if error.any() else math.inf
