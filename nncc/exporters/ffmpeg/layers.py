"""Translates a graph of fixed sizes into FFmpeg's eight layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nncc.errors import UnsupportedError
from nncc.exporters.preparation import has_constant_settings, numbers
from nncc.frontends.ffmpeg import schema
from nncc.frontends.ffmpeg.schema import FIELDS, Activation, Border, Kind, Layer
from nncc.ir import ops
from nncc.ir.graph import Graph, Node, Origin, Value
from nncc.ir.layouts import channels_last
from nncc.ir.ops import Binary, PadMode, Unary
from nncc.ir.padding import Padding, Pads, Window
from nncc.ir.types import FLOAT32, Array

_IN_ORDER, _PICTURE = (0, 1, 2, 3), channels_last(4)
_REARRANGING = (ops.Transpose, ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze, ops.Identity)


@dataclass(frozen=True)
class _Stored:
    """A value as an operand of the file."""

    operand: int
    layout: tuple[int, ...]
    """The value's axes that are the operand's batch, height, width and channels."""
    clamped: Pads | None = None
    """An edge pad, which only the convolution after it can make."""


class Translation:
    def __init__(self, graph: Graph, layout: Sequence[int]) -> None:
        self.layout, self.layers = tuple(layout), list[Layer]()
        self.problems: list[tuple[Origin, str]] = []
        self.outputs: dict[int, str] = {}
        self._stored = {graph.inputs[0]: _Stored(0, self.layout)}
        self._shuffles: dict[Value, tuple[Value, Array]] = {}
        self._uses = {value: len(readers) + (value in graph.outputs) for value, readers in graph.readers().items()}
        self._shared: set[int] = {0}
        for node in graph.nodes:
            try:
                self._translate(node)
            except UnsupportedError as error:
                self.problems.append((node.place, str(error)))
                self._stored |= {
                    value: _Stored(0, _PICTURE if value.tensor.rank == 4 else ()) for value in node.outputs
                }
        self.changes_layout = self.layout != _IN_ORDER
        for value in graph.outputs if not self.problems else ():
            self._finish(value)

    def _finish(self, value: Value) -> None:
        stored = self._stored.get(value)
        if stored is None or stored.clamped or stored.layout not in (_IN_ORDER, _PICTURE):
            self.problems.append((Origin(value.name, "output"), "it is not a picture that FFmpeg's layers can give"))
            return
        is_taken = stored.operand in (0, *self.outputs)
        self.outputs[self._binary(Binary.MUL, stored.operand, 1.0) if is_taken else stored.operand] = value.name
        self.changes_layout |= stored.layout != _IN_ORDER

    def _translate(self, node: Node) -> None:
        if len(node.outputs) != 1 or node.output.dtype != FLOAT32 or not node.inputs:
            raise UnsupportedError("FFmpeg has no such layer, and only float32 tensors")
        stored = self._rearranged(node) if isinstance(node.op, _REARRANGING) else self._layer(node)
        if stored:
            self._stored[node.output] = stored
            self._shared |= {stored.operand} if self._uses.get(node.output, 1) > 1 else set()

    def _layer(self, node: Node) -> _Stored:
        op, value = node.op, next((value for value in node.inputs if value.data is None), node.inputs[0])
        x = self._stored.get(value)
        if x is None or value.tensor.rank != 4 or (x.clamped and not isinstance(op, ops.Conv)):
            raise UnsupportedError("FFmpeg has no layer that gives its input in this form")
        if isinstance(op, Unary | Binary):
            return _Stored(self._elementwise(node, value, x), x.layout)
        if isinstance(op, ops.Pad) and has_constant_settings(node):
            return self._pad(node, op.mode, x)
        if isinstance(op, ops.Conv | ops.Pool) and x.layout == _PICTURE and has_constant_settings(node):
            return _Stored(self._conv(node, op, x) if isinstance(op, ops.Conv) else self._pool(op, value, x), _PICTURE)
        raise UnsupportedError("FFmpeg has no such layer")

    def _add(self, kind: Kind, sources: Sequence[int | float], *fields: int, arrays: Sequence[Array] = ()) -> int:
        self.layers.append(
            Layer(kind, dict(zip(FIELDS[kind], fields, strict=True)), list(sources), len(self.layers) + 1, list(arrays))
        )
        return len(self.layers)

    def _binary(self, op: Binary, *sides: int | float) -> int:
        return self._add(Kind.BINARY, sides, schema.BINARY.index(op))

    def _convolve(
        self, operand: int, weights: Array, bias: Array | None, dilation: int = 1, border: int = Border.VALID
    ) -> int:
        outputs, kernel, _, inputs = weights.shape
        fields = dilation, border, Activation.NONE, inputs, outputs, kernel, bias is not None
        return self._add(Kind.CONV, [operand], *fields, arrays=[weights] if bias is None else [weights, bias])

    def _activated(self, x: _Stored, activation: Activation) -> bool:
        """Folds an activation into the convolution before it."""
        layer = self.layers[x.operand - 1] if x.operand not in self._shared else None
        if layer and layer.fields.get("activation") == Activation.NONE:
            layer.fields["activation"] = activation
            return True
        return False

    def _elementwise(self, node: Node, value: Value, x: _Stored) -> int:
        op, others = node.op, [other for other in node.inputs if other is not value]
        number = (
            float(others[0].data.item()) if others and others[0].data is not None and others[0].data.size == 1 else None
        )
        is_leaky = op is Binary.PRELU and value is node.inputs[0] and number is not None
        named: dict[object, Activation] = {unary: activation for activation, unary in schema.ACTIVATIONS.items()}
        activation = (
            Activation.LEAKY_RELU if is_leaky and number == float(np.float32(schema.LEAKY_SLOPE)) else named.get(op)
        )
        if node.output.shape != value.shape:
            raise UnsupportedError("FFmpeg does not broadcast")
        if activation is not None and self._activated(x, activation):
            return x.operand
        if op is Unary.RELU or (op is Binary.MAX and number is not None):
            return self._add(Kind.MAXIMUM, [x.operand], arrays=[np.array(number or 0)])
        if op is Unary.SIGMOID:
            rising = self._add(Kind.UNARY, [self._binary(Binary.MUL, x.operand, -1.0)], schema.UNARY.index(Unary.EXP))
            return self._binary(Binary.DIV, 1.0, self._binary(Binary.ADD, rising, 1.0))
        if op is Unary.NEG:
            return self._binary(Binary.MUL, x.operand, -1.0)
        if op in schema.UNARY and op is not Unary.ROUND:
            return self._add(Kind.UNARY, [x.operand], schema.UNARY.index(op))
        if op is Binary.PRELU and value is node.inputs[0] and others:
            negative = self._by_constant(Binary.MUL, self._binary(Binary.MIN, x.operand, 0.0), x, value, others[0])
            return self._binary(Binary.ADD, self._add(Kind.MAXIMUM, [x.operand], arrays=[np.array(0)]), negative)
        if not isinstance(op, Binary) or op not in schema.BINARY[:-1]:
            raise UnsupportedError(f"FFmpeg has no layer that computes {op.mnemonic} as this one does")
        if number is not None:
            return self._binary(op, *(x.operand if side is value else number for side in node.inputs))
        if others and others[0].data is not None and (value is node.inputs[0] or op in (Binary.ADD, Binary.MUL)):
            return self._by_constant(op, x.operand, x, value, others[0])
        sides = [self._stored.get(side) for side in node.inputs if side.shape == value.shape]
        if len(sides) != 2 or any(side is None or side.clamped or side.layout != x.layout for side in sides):
            raise UnsupportedError("FFmpeg combines only tensors of one shape and layout")
        return self._binary(op, *(side.operand for side in sides if side))

    def _by_constant(self, op: Binary, operand: int, x: _Stored, value: Value, constant: Value) -> int:
        """One number for each channel is a pointwise convolution with a diagonal matrix."""
        array, channels = constant.data, value.tensor.sizes[x.layout[3]] if x.layout else 1
        if (
            array is None
            or op is Binary.MIN
            or array.size not in (1, ((1,) * (4 - array.ndim) + array.shape)[x.layout[3] if x.layout else 0])
        ):
            raise UnsupportedError("FFmpeg has no constants but numbers, and the weights of convolutions")
        if array.size == 1:
            return self._binary(op, operand, float(array.item()))
        amounts, ones = array.ravel(), np.ones(channels)
        scale = {Binary.MUL: amounts, Binary.DIV: 1 / amounts}[op] if op in (Binary.MUL, Binary.DIV) else ones
        return self._convolve(
            operand, np.diag(scale)[:, None, None], {Binary.ADD: amounts, Binary.SUB: -amounts}.get(op)
        )

    def _pad(self, node: Node, mode: PadMode, x: _Stored) -> _Stored:
        amounts = {
            axis % 4: (before, after) for axis, before, after in zip(*map(numbers, node.inputs[1:4]), strict=True)
        }
        pads = tuple(amounts.get(axis, (0, 0)) for axis in x.layout or _IN_ORDER)
        if mode is PadMode.EDGE and pads[0] == pads[3] == (0, 0):
            return _Stored(x.operand, x.layout, pads[1:3])
        if mode not in schema.PAD_MODES[1:] or min(map(min, pads)) < 0:
            raise UnsupportedError(
                "FFmpeg pads only by mirroring (its constant mode reads stray memory), and cannot crop"
            )
        return _Stored(
            self._add(Kind.MIRROR_PAD, [x.operand], schema.PAD_MODES.index(mode), *(n for pair in pads for n in pair)),
            x.layout,
        )

    def _conv(self, node: Node, op: ops.Conv, x: _Stored) -> int:
        window, (stored, *bias) = op.window, (np.asarray(value.data) for value in node.inputs[1:])
        if max(window.strides) > 1 or (x.clamped and any(map(any, window.filled_pads))):
            raise UnsupportedError("FFmpeg's convolution has stride 1, and one kind of border")
        weights = np.zeros((len(stored), *window.kernel, stored.shape[1] * op.groups), FLOAT32)
        for group, outputs in enumerate(np.split(np.arange(len(stored)), op.groups)):
            weights[outputs, :, :, group * stored.shape[1] : (group + 1) * stored.shape[1]] = stored[outputs].transpose(
                0, 2, 3, 1
            )
        pads, dilation = x.clamped or window.filled_pads, math.gcd(*window.dilations)
        borders = [Border.CLAMP] if x.clamped else [Border.VALID, Border.SAME]
        # A kernel that is not square, or not centred, is set into a larger one of zeros.
        for size in range(max(window.kernel), 2 * max(window.spans) + 2):
            for border in borders:
                if taps := _taps_within(window, pads, size, dilation, schema.conv_pads(border, size, dilation)):
                    larger = np.zeros((len(weights), size, size, weights.shape[3]), FLOAT32)
                    larger[:, taps[0], taps[1]] = weights
                    return self._convolve(x.operand, larger, bias[0] if bias else None, dilation, border)
        raise UnsupportedError(f"FFmpeg has no border that gives the pads {list(pads)} to this kernel")

    def _pool(self, op: ops.Pool, value: Value, x: _Stored) -> int:
        window, sizes = op.window, value.tensor.sizes[2:]
        is_padded, is_square = any(map(any, window.filled_pads)), len({*window.kernel}) == len({*window.strides}) == 1
        own = Window(window.kernel, window.strides, padding=Padding.SAME if is_padded else Padding.VALID)
        fits = own.filled(sizes).fixed_pads == window.fixed_pads and own.output_sizes(
            sizes, clip=True
        ) == window.output_sizes(sizes, clip=True)
        is_average = op.kind is ops.Pooling.AVERAGE or (op.kind is ops.Pooling.AVERAGE_PADDED and not is_padded)
        if not (fits and is_square and is_average and window.spans == window.kernel):
            raise UnsupportedError("FFmpeg's only pool is a square, Same or Valid average of the real cells")
        return self._add(Kind.AVERAGE_POOL, [x.operand], window.strides[0], is_padded, window.kernel[0])

    def _rearranged(self, node: Node) -> _Stored | None:
        """Exports spell depth-to-space in many ways, so a chain of these ops is judged by where elements go."""
        source, shape = node.inputs[0], node.output.tensor.sizes
        x = self._stored.get(source)
        if x and isinstance(node.op, ops.Transpose | ops.Identity):
            perm = getattr(node.op, "perm", _IN_ORDER)
            return _Stored(x.operand, tuple(map(perm.index, x.layout)), x.clamped)
        root, cells = self._shuffles.get(source) or (
            source,
            np.arange(math.prod(source.tensor.sizes)).reshape(source.tensor.sizes),
        )
        cells = cells.transpose(node.op.perm) if isinstance(node.op, ops.Transpose) else cells.reshape(shape)
        x = self._stored.get(root)
        if len(shape) != 4:
            self._shuffles[node.output] = root, cells
            return None
        if x and not x.clamped and root.tensor.rank == len(x.layout) == 4:
            before = np.arange(cells.size).reshape(root.tensor.sizes).transpose(x.layout)
            for layout in (_PICTURE, _IN_ORDER):
                if operand := self._depth_to_space(x, before, cells.transpose(layout)):
                    return _Stored(operand, layout)
        raise UnsupportedError("FFmpeg can rearrange a picture only by depth-to-space")

    def _depth_to_space(self, x: _Stored, before: Array, after: Array) -> int | None:
        (_, height, width, channels), block = before.shape, after.shape[1] // before.shape[1]
        if after.shape[:3] != (1, height * block, width * block):
            return None
        gathered = after.reshape(1, height, block, width, block, -1).transpose(0, 1, 3, 2, 4, 5).reshape(before.shape)
        order = np.searchsorted(before[0, 0, 0], gathered[0, 0, 0]).clip(max=channels - 1)
        if not np.array_equal(before[..., order], gathered):
            return None
        operand, layer = x.operand, self.layers[x.operand - 1] if x.operand not in self._shared else None
        if layer and layer.kind is Kind.CONV:
            layer.arrays = [array[order] for array in layer.arrays]
        elif (order != np.arange(channels)).any():
            operand = self._convolve(operand, np.eye(channels)[order][:, None, None], None)
        return self._add(Kind.DEPTH_TO_SPACE, [operand], block)


def _taps_within(window: Window, pads: Pads, size: int, dilation: int, own: tuple[int, int]) -> list[slice] | None:
    """Where the taps lie in a square kernel with FFmpeg's pads, if that gives the same outputs."""
    taps = []
    for (before, after), span, step in zip(pads, window.spans, window.dilations, strict=True):
        lead, trail = own[0] - before, own[1] - after
        if min(lead, trail) < 0 or lead % dilation or lead + span + trail != (size - 1) * dilation + 1:
            return None
        taps.append(slice(lead // dilation, (lead + span - 1) // dilation + 1, step // dilation))
    return taps
