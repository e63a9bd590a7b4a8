"""Finds the input's layout, checks that the layers do not depend on the frame's size, and writes the file."""

import struct
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from nncc.errors import NnccWarning, UnsupportedError, quoted, refuse_layers
from nncc.exporters.ffmpeg.layers import Translation
from nncc.files import write_whole
from nncc.frontends.ffmpeg.schema import FIELDS, FLOAT32_CODE, MAGIC, Kind, Layer, Role
from nncc.ir.dims import describe, differ
from nncc.ir.graph import Graph
from nncc.ir.layouts import channels_last
from nncc.ir.types import FLOAT32
from nncc.passes import optimize
from nncc.passes.shape_inference import retype

_LONGEST_NAME = 127
_PROBES = ((96, 144), (131, 101), (192, 128))
"""Frame sizes at which a model with free sizes is translated. The format's own layers are the same at all of them."""


def save(graph: Graph, path: Path) -> None:
    graph.require_weights()
    shape = graph.inputs[0].shape if len(graph.inputs) == 1 else None
    if shape is None or len(shape) != 4 or differ(shape[0], 1) or graph.inputs[0].dtype != FLOAT32:
        given = ", ".join(f"{value.dtype} {describe(value.shape)}" for value in graph.inputs)
        raise UnsupportedError(
            f"FFmpeg feeds one float32 picture of 4 axes with a batch of 1, but the inputs are {given}"
        )
    layouts = [layout for layout in ((0, 1, 2, 3), channels_last(4)) if isinstance(shape[layout[3]], int)]
    if not layouts:
        raise UnsupportedError("FFmpeg needs a fixed number of channels; give it with --input-shape")
    best = min((list(_translations(graph, layout)) for layout in layouts), key=lambda tried: len(tried[0].problems))
    refuse_layers(best[0].problems)
    files = {b"".join(_encoded(graph, translation)) for translation in best if not translation.problems}
    if len(files) > 1 or any(translation.problems for translation in best):
        raise UnsupportedError("its layers change with the size of the frame; fix that size with --input-shape")
    if best[0].changes_layout:
        warnings.warn(f"{path} takes and gives channels-last pictures, as all FFmpeg models do", NnccWarning, 2)
    with write_whole(path) as file:
        file.write(files.pop())


def _translations(graph: Graph, layout: Sequence[int]) -> Iterator[Translation]:
    source = graph.inputs[0].tensor
    free = [axis for axis in layout[1:3] if not isinstance(source.shape_of_rank(4)[axis], int)]
    for probe in _PROBES if free else _PROBES[:1]:
        sizes = {0: 1} | dict(zip(free, probe, strict=False))
        shape = [sizes.get(axis, size) for axis, size in enumerate(source.shape_of_rank(4))]
        yield Translation(optimize(retype(graph, [source.with_shape(shape)])), layout)


def _encoded(graph: Graph, translation: Translation) -> Iterator[bytes]:
    yield MAGIC + _integers(1, 23)
    for layer in translation.layers:
        yield from _encoded_layer(layer)
    shape = graph.inputs[0].tensor.shape_of_rank(4)
    dims = [1, *(size if isinstance(size := shape[axis], int) else -1 for axis in translation.layout[1:])]
    names = {0: graph.inputs[0].name} | translation.outputs
    for index in range(len(translation.layers) + 1):
        name = (names.get(index) or f"{graph.inputs[0].name[:16]}.operand{index}").encode(errors="surrogateescape")
        if len(name) > _LONGEST_NAME:
            raise UnsupportedError(f"the name {quoted(names[index])} is longer than FFmpeg's {_LONGEST_NAME} bytes")
        role = Role.OUTPUT if index in translation.outputs else Role.INTERMEDIATE if index else Role.INPUT
        yield _integers(index, len(name)) + name + _integers(role, FLOAT32_CODE, *([-1] * 4 if index else dims))
    yield _integers(len(translation.layers), len(translation.layers) + 1)


def _encoded_layer(layer: Layer) -> Iterator[bytes]:
    yield _integers(layer.kind, *(layer.fields[name] for name in FIELDS[layer.kind]))
    yield from (np.asarray(array, "<f4").tobytes() for array in layer.arrays)
    for source in layer.sources:
        flag = _integers(isinstance(source, float)) if layer.kind is Kind.BINARY else b""
        yield flag + struct.pack("<f" if isinstance(source, float) else "<i", source)
    yield _integers(layer.output)


def _integers(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}i", *numbers)
