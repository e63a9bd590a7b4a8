"""Finds the input's layout, checks that the layers do not depend on the frame's size, and writes the file."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from nncc.errors import NnccWarning, UnsupportedError, refuse_layers
from nncc.exporters.ffmpeg.encoding import encoded
from nncc.exporters.ffmpeg.network import CHANNELS_FIRST, CHANNELS_LAST
from nncc.exporters.ffmpeg.translation import Translation
from nncc.exporters.preparation import in_plain_ops
from nncc.files import write_whole
from nncc.ir.dims import describe, differ
from nncc.ir.graph import Graph, Value
from nncc.ir.types import FLOAT32
from nncc.passes.shape_inference import retype

_PROBES = ((96, 144), (131, 101), (192, 128))
"""Frame sizes at which a model with free sizes is translated. The format's own layers are the same at all of them."""


def save(graph: Graph, path: Path) -> None:
    graph.require_weights()
    frame = _frame(graph)
    translations = _in_best_layout(graph, frame)
    first = translations[0]
    refuse_layers(first.problems)
    files = {encoded(translation, frame) for translation in translations if not translation.problems}
    if len(files) > 1 or any(translation.problems for translation in translations):
        raise UnsupportedError("its layers change with the size of the frame; fix that size with --input-shape")
    if first.changes_layout:
        message = f"{path} takes and gives channels-last pictures, as all FFmpeg models do"
        warnings.warn(message, NnccWarning, stacklevel=2)
    with write_whole(path) as file:
        file.write(files.pop())


def _frame(graph: Graph) -> Value:
    if len(graph.inputs) == 1 and _is_picture(graph.inputs[0]):
        return graph.inputs[0]
    given = ", ".join(f"{value.dtype} {describe(value.shape)}" for value in graph.inputs)
    raise UnsupportedError(f"FFmpeg feeds one float32 picture of 4 axes with a batch of 1, but the inputs are {given}")


def _is_picture(value: Value) -> bool:
    if value.shape is None or len(value.shape) != 4:
        return False
    return value.dtype == FLOAT32 and not differ(value.shape[0], 1)


def _in_best_layout(graph: Graph, frame: Value) -> list[Translation]:
    """A graph does not say where its channels are, so the layout that leaves the fewest problems is taken."""
    shape = frame.tensor.shape_of_rank(4)
    candidates = []
    for layout in (CHANNELS_LAST, CHANNELS_FIRST):
        channels = shape[layout[3]]
        if isinstance(channels, int):
            candidates.append(list(_translations(graph, frame, layout)))
    if not candidates:
        raise UnsupportedError("FFmpeg needs a fixed number of channels; give it with --input-shape")
    return min(candidates, key=lambda translations: len(translations[0].problems))


def _translations(graph: Graph, frame: Value, layout: Sequence[int]) -> Iterator[Translation]:
    shape = [1, *frame.tensor.shape_of_rank(4)[1:]]
    spatial_axes = layout[1:3]
    free_axes = [axis for axis in spatial_axes if not isinstance(shape[axis], int)]
    for probe in _PROBES if free_axes else _PROBES[:1]:
        for axis, size in zip(free_axes, probe, strict=False):
            shape[axis] = size
        fixed = retype(graph, [frame.tensor.with_shape(shape)])
        yield Translation(in_plain_ops(fixed), layout)
