"""A rewrite that folds a shuffle of channels into the convolutions after it, so that nothing is copied."""

from typing import NamedTuple

from nncc.ir import compose
from nncc.ir.graph import Node, Value
from nncc.ir.ops import Conv, Reshape, Reshaping, Transpose
from nncc.ir.padding import Window
from nncc.ir.types import FLOAT32
from nncc.passes.driver import Rewriter, rewrite


class _Shuffle(NamedTuple):
    """Deals the source's channels out, one from each of its equal parts in turn."""

    source: Value
    parts: int


@rewrite
def fold_shuffle(b: Rewriter, op: Conv, node: Node) -> Value | None:
    """Each group of a pointwise convolution reads one run of each part, so the parts become the taps of a window."""
    x, weights, *bias = node.inputs
    depthwise = _depthwise_before(b, x)
    shuffle = _shuffle_before(b, depthwise.inputs[0] if depthwise else x)
    if shuffle is None or not op.window.is_pointwise or weights.data is None or weights.data.shape[1] % shuffle.parts:
        return None
    source, parts = shuffle
    if depthwise:
        with b.layer(depthwise.origin):
            parameters = [_unshuffled(b, value, parts) for value in depthwise.inputs[1:]]
            source = b.apply(depthwise.op, source, *parameters)
    channels, height, width = b.sizes(source, slice(1, None))
    by_part = b.apply(Reshape(), source, [-1, parts, channels // parts, height, width])
    cells = b.apply(Reshape(), compose.move_axis(b, by_part, 1, -1), [-1, channels // parts, height, width * parts])
    taps = weights.data.reshape(len(weights.data), -1, 1, parts)
    return b.apply(op.with_window(Window((1, parts), strides=(1, parts))), cells, taps, *bias)


def _depthwise_before(b: Rewriter, x: Value) -> Node | None:
    match layer := b.only_use(x):
        case Node(op=Conv(groups=groups), inputs=(_, weights, *bias)) if weights.data is not None:
            is_depthwise = weights.data.shape[:2] == (groups, 1)
            return layer if is_depthwise and all(value.data is not None for value in bias) else None
    return None


def _shuffle_before(b: Rewriter, x: Value) -> _Shuffle | None:
    """Of a picture whose channels, height and width are fixed."""
    match b.only_use(x):
        case Node(op=Reshaping(), inputs=(Value(producer=Node(op=Transpose((0, 2, 1, 3, 4)), inputs=(divided,))), *_)):
            division = divided.producer
        case _:
            return None
    if division is None or not isinstance(division.op, Reshaping):
        return None
    source = division.inputs[0]
    match x.shape, source.shape, divided.shape:
        case (_, int(channels), int(height), int(width)), (_, *before), (_, int(parts), int(run), *picture):
            is_shuffle = before == [channels, height, width] == [parts * run, *picture] and 0 not in before
            return _Shuffle(source, parts) if is_shuffle and x.dtype == FLOAT32 else None
    return None


def _unshuffled(b: Rewriter, parameter: Value, parts: int) -> Value:
    assert parameter.data is not None
    by_turn = parameter.data.reshape(-1, parts, *parameter.data.shape[1:])
    return b.constant(by_turn.swapaxes(0, 1).reshape(parameter.data.shape), name=b.fresh_name(parameter.name))


REWRITES = (fold_shuffle,)
