"""Text that means one thing in BVLC Caffe, which nncc follows, and another in a fork that a known net needs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from nncc.errors import NnccError
from nncc.frontends.caffe.layers.windowed import window_of
from nncc.frontends.caffe.message import Message

_SHRINKING_POOL = (
    "its result is one row and one column smaller than its bottom, but darknet2caffe's fork keeps the size;"
    " for that, give it pad: 1, and then a Crop with offset: 1"
)
_SPARSE_PRIORS = (
    "it gives one box for each min_size, but FaceBoxes' fork gives 16 for 32 and 4 for 64;"
    " for that net, --fetch the scores and the offsets, and make the boxes outside it"
)


class _Grid(NamedTuple):
    """Along one axis, the centre of a blob's cell i lies at `first + i * step` in the net's input."""

    first: Fraction = Fraction(0)
    step: Fraction = Fraction(1)


_Grids: TypeAlias = tuple[_Grid, ...]
_OF_AN_INPUT = (_Grid(), _Grid())


def other_meanings(layers: Sequence[Message]) -> Iterator[tuple[Message, str]]:
    grids: dict[str, _Grids] = {}
    for layer in layers:
        bottoms = [grids.get(name, _OF_AN_INPUT) for name in layer.bottom] or [_OF_AN_INPUT]
        grids |= dict.fromkeys(layer.top, _grids_of_top(layer, bottoms))
        if layer.type == "Crop" and not layer.has("crop_param") and bottoms[0] != bottoms[-1]:
            yield layer, _uncentred_crop(bottoms[0], bottoms[-1])
        elif layer.type == "Pooling" and _is_darknets(layer.pooling_param):
            yield layer, _SHRINKING_POOL
        elif layer.type == "PriorBox" and _is_face_boxes(layer.prior_box_param):
            yield layer, _SPARSE_PRIORS


def _grids_of_top(layer: Message, bottoms: Sequence[_Grids]) -> _Grids:
    if layer.type == "Crop":
        return bottoms[-1]
    if layer.type not in ("Convolution", "Deconvolution", "Pooling"):
        return bottoms[0]
    grids = []
    with suppress(NnccError):  # the layer itself reports it
        window = window_of(layer.pooling_param if layer.type == "Pooling" else layer.convolution_param, 2)
        for (first, step), span, stride, (pad, _) in zip(
            bottoms[0], window.spans, window.strides, window.filled_pads, strict=True
        ):
            centre = Fraction(span - 1, 2) - pad
            if layer.type == "Deconvolution":
                grids.append(_Grid(first - centre * step / stride, step / stride))
            else:
                grids.append(_Grid(first + centre * step, step * stride))
    return tuple(grids) or bottoms[0]


def _uncentred_crop(cropped: _Grids, like: _Grids) -> str:
    offsets = [round((other.first - own.first) / own.step) for own, other in zip(cropped, like, strict=True)]
    fields = " ".join(f"offset: {max(offset, 0)}" for offset in offsets)
    return (
        "without a crop_param it crops at 0, but the forks of HED, CRF-RNN and the first FCNs centre the bottoms;"
        f" for those, write crop_param {{ {fields} }}, and otherwise crop_param {{ offset: 0 }}"
    )


def _is_darknets(settings: Message) -> bool:
    return (settings.pool, settings.kernel_size, settings.stride, settings.pad) == ("MAX", 2, 1, 0)


def _is_face_boxes(settings: Message) -> bool:
    return settings.min_size[:2] == [32, 64] and not (settings.max_size or settings.aspect_ratio)
