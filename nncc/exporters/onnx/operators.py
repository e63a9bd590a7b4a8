"""Each op without a subgraph, as ONNX nodes."""

from functools import partial
from typing import Any

import numpy as np

from nncc.exporters.onnx.writer import Writer
from nncc.frontends.onnx.library import type_proto
from nncc.frontends.onnx.tensors import ELEMENT_CODES
from nncc.ir import ops
from nncc.ir.dims import is_static
from nncc.ir.graph import Node
from nncc.ir.op import Op
from nncc.ir.ops import Binary, Compare, Pooling, Unary
from nncc.ir.padding import Padding, Rounding, Window
from nncc.ir.types import BOOL, FLOAT32, INT64, OptionalType, kind_of

_RENAMED: dict[Any, str] = {
    Binary.REM: "Mod",
    Binary.PRELU: "PRelu",
    Binary.SHIFT_LEFT: "BitShift",
    Binary.SHIFT_RIGHT: "BitShift",
    Compare.LESS_EQUAL: "LessOrEqual",
    ops.Select: "Where",
    ops.Determinant: "Det",
    ops.Lrn: "LRN",
    ops.BatchNorm: "BatchNormalization",
    ops.GatherNd: "GatherND",
    ops.ScatterNd: "ScatterND",
    ops.Broadcast: "Expand",
    ops.OptionalOf: "Optional",
    ops.OptionalHas: "OptionalHasElement",
    ops.OptionalGet: "OptionalGetElement",
    ops.SequenceJoin: "ConcatFromSequence",
    ops.SequenceSplit: "SplitToSequence",
    ops.RoiPool: "MaxRoiPool",
}
_REDUCTIONS = {"sum": "Sum", "mean": "Mean", "product": "Prod", "max": "Max", "min": "Min"}


def write_node(w: Writer, node: Node) -> None:
    op, inputs = node.op, node.inputs
    add = partial(w.add, outputs=list(map(w.name, node.outputs)))
    match op:
        case Binary.PRELU if inputs[1].data is not None and inputs[1].shape == () and inputs[0].dtype == FLOAT32:
            add("LeakyRelu", inputs[0], alpha=float(inputs[1].data))
        case Unary.NOT | Binary.AND | Binary.OR | Binary.XOR if inputs[0].dtype != BOOL:
            add(f"Bitwise{_kind(op)}", *inputs)
        case Binary.SHIFT_LEFT | Binary.SHIFT_RIGHT | Binary.MOD if inputs[0].dtype.kind == (
            "f" if op is Binary.MOD else "i"
        ):
            add(_kind(op), *inputs, since=28, **_attributes(op))
        case ops.Conv(window, groups):
            add("Conv", *inputs, group=groups, **_window(w, window))
        case ops.ConvTranspose():
            add("ConvTranspose", *inputs, group=op.groups, **_transposed_window(w, op))
        case ops.Pool(kind, window):
            counting = None if kind is Pooling.MAX else int(kind is Pooling.AVERAGE_PADDED)
            add(
                "MaxPool" if kind is Pooling.MAX else "AveragePool",
                *inputs,
                count_include_pad=counting,
                **_window(w, window),
            )
        case ops.PoolArgMax(window):
            numbers, plane = w.fresh(), w.add("ReduceProd", w.add("Shape", *inputs, start=2))
            w.add("MaxPool", *inputs, outputs=[w.fresh(), numbers], **_window(w, window, node))
            add("Mod", numbers, plane)
        case ops.Reduce(kind, keep_axes):
            x, *axes = inputs
            since = 20 if x.dtype == BOOL else 0
            add(
                f"Reduce{_REDUCTIONS[kind.value]}",
                x,
                *map(w.integers, axes),
                since=since,
                keepdims=keep_axes,
                noop_with_empty_axes=len(axes),
            )
        case (
            ops.Reshape() | ops.Squeeze() | ops.Unsqueeze() | ops.Broadcast() | ops.Tile() | ops.TopK() | ops.GatherNd()
        ):
            operands = [w.cast(inputs[1], INT64)] if isinstance(op, ops.GatherNd) else map(w.integers, inputs[1:])
            add(_kind(op), inputs[0], *operands, **_attributes(op))
        case ops.ScatterNd():
            add("ScatterND", inputs[0], w.cast(inputs[1], INT64), inputs[2], **_attributes(op))
        case ops.Slice():
            sliced, starts, ends, *steps = map(w.integers, inputs[1:])
            add("Slice", inputs[0], starts, ends, sliced, *steps)
        case ops.Pad():
            _pad(w, node, op)
        case ops.Range():
            add("Range", *(v if v.shape == () else w.add("Reshape", v, np.zeros(0, INT64)) for v in inputs))
        case ops.Resize():
            _resize(w, node, op)
        case ops.Cumulative(product, exclusive, reverse):
            add("CumProd" if product else "CumSum", *inputs, since=26 * product, exclusive=exclusive, reverse=reverse)
        case ops.Fourier(inverse):
            add("DFT", inputs[0], None, w.cast(inputs[1], INT64), since=20, inverse=inverse)
        case ops.Random(normal, seed):
            like = w.add("ConstantOfShape", w.integers(inputs[0]))
            add("RandomNormalLike" if normal else "RandomUniformLike", like, seed=None if seed is None else float(seed))
        case ops.NonMaxSuppression(centred):
            add(
                "NonMaxSuppression",
                *inputs[:2],
                *(w.add("Reshape", v, np.array([1])) for v in inputs[2:]),
                center_point_box=centred,
            )
        case ops.Empty(OptionalType(element)):
            add("Optional", type=type_proto(element))
        case ops.Empty():
            add("SequenceEmpty", dtype=ELEMENT_CODES[node.output.dtype])
        case ops.Softmax((axis,), log):
            add("LogSoftmax" if log else "Softmax", *inputs, axis=axis)
        case ops.ArgMax(axis, smallest, last):
            add("ArgMin" if smallest else "ArgMax", *inputs, axis=axis, select_last_index=last)
        case _:
            add(_kind(op), *inputs, **_attributes(op))


def _kind(op: Op) -> str:
    is_member = isinstance(op, Unary | Binary | Compare)
    return _RENAMED.get(op if is_member else type(op)) or (op.mnemonic.capitalize() if is_member else type(op).__name__)


def _attributes(op: Op) -> dict[str, Any]:
    match op:
        case Binary.REM:
            return {"fmod": 1}
        case Binary.SHIFT_LEFT | Binary.SHIFT_RIGHT:
            return {"direction": op.name.removeprefix("SHIFT_")}
        case ops.Cast(to) | ops.BitCast(to):
            return {"to": ELEMENT_CODES[to], "since": 26 * isinstance(op, ops.BitCast)}
        case ops.Transpose(()):
            return {}
        case (
            ops.Shape()
            | ops.Transpose()
            | ops.Concat()
            | ops.Gather()
            | ops.GatherElements()
            | ops.Lrn()
            | ops.BatchNorm()
        ):
            is_real = isinstance(op, ops.Lrn | ops.BatchNorm)
            return {name: float(value) if is_real and name != "size" else value for name, value in vars(op).items()}
        case ops.Reshape(copy_zeros):
            return {"allowzero": not copy_zeros}
        case ops.GatherNd(batch_axes):
            return {"batch_dims": batch_axes}
        case ops.ScatterElements() | ops.ScatterNd():
            return {"axis": getattr(op, "axis", None), "reduction": op.update.value.replace("replace", "none")}
        case ops.TopK(axis, smallest):
            return {"axis": axis, "largest": not smallest}
        case ops.Unique(axis, sort):
            return {"axis": axis, "sorted": sort}
        case ops.SequenceJoin(axis, stack):
            return {"axis": axis, "new_axis": stack}
        case ops.SequenceSplit(axis):
            return {"axis": axis, "keepdims": 0}
        case ops.GridSample(interpolation, border, corners):
            return {"mode": interpolation.value, "padding_mode": border.value, "align_corners": corners, "since": 20}
        case ops.RoiPool(bins, scale):
            return {"pooled_shape": bins, "spatial_scale": float(scale)}
        case ops.RoiAlign((height, width), scale, samples, half_pixel, maximum):
            return {
                "output_height": height,
                "output_width": width,
                "spatial_scale": float(scale),
                "sampling_ratio": samples,
                "coordinate_transformation_mode": "half_pixel" if half_pixel else "output_half_pixel",
                "mode": "max" if maximum else "avg",
            }
    return {}


def _window(w: Writer, window: Window, sized: Node | None = None) -> dict[str, Any]:
    """With `sized`, rounding up becomes a longer last pad wherever that node's sizes are known."""
    attributes: dict[str, Any] = {
        "kernel_shape": window.kernel,
        "strides": window.strides,
        "dilations": window.dilations,
    }
    if window.fixed_pads is None:
        return attributes | {"auto_pad": "SAME_UPPER" if window.padding is Padding.SAME else "SAME_LOWER"}
    befores, afters = zip(*window.fixed_pads, strict=True)
    if window.rounding is Rounding.CEIL_ALWAYS and any(
        map(lambda s, e, k: s + e > k, window.strides, afters, window.spans)
    ):
        w.refuse("its last window may miss the input, which ONNX can say only for fixed sizes; use --input-shape")
    if sized and is_static(sizes := sized.inputs[0].shape) and is_static(counts := sized.output.shape):
        ends = map(
            lambda reach, size, before: max(reach - size - before, 0), window.reach(counts[2:]), sizes[2:], befores
        )
        return attributes | {"pads": [*befores, *ends]}
    if window.rounding is not Rounding.FLOOR:
        attributes |= {"ceil_mode": 1, "since": 22}  # from which on ONNX's shape inference drops an empty last window
    return attributes | {"pads": [*befores, *afters]}


def _transposed_window(w: Writer, op: ops.ConvTranspose) -> dict[str, Any]:
    attributes = _window(w, op.window)
    if op.window.fixed_pads is None:
        return attributes | {"output_shape": op.output_shape, "output_padding": op.output_padding}
    ends = [
        after - extra
        for (_, after), extra in zip(op.window.fixed_pads, op.output_padding or [0] * op.window.rank, strict=True)
    ]
    pads = [*(before for before, _ in op.window.fixed_pads), *(max(end, 0) for end in ends)]
    return attributes | {"pads": pads, "output_padding": [max(-end, 0) for end in ends]}


def _pad(w: Writer, node: Node, op: ops.Pad) -> None:
    x, axes, before, after, *value = node.inputs
    if op.mode is ops.PadMode.SYMMETRIC:
        w.refuse("a symmetric pad needs constant axes")
    add = partial(w.add, "Pad", x, outputs=[w.name(node.output)], mode=op.mode.value)
    if axes.data is None or before.data is None or after.data is None or x.shape is None:
        add(
            w.add("Concat", w.integers(before), w.integers(after), axis=0),
            value[0] if value else None,
            w.integers(axes),
        )
        return
    pads = np.zeros((2, len(x.shape)), INT64)
    pads[:, axes.data] = before.data, after.data
    add(pads.ravel(), *value)


def _resize(w: Writer, node: Node, op: ops.Resize) -> None:
    x, target, *region = node.inputs
    is_scaled, coordinates, nearest = kind_of(target.dtype) == "f", op.coordinates, op.nearest
    if coordinates is ops.Coordinates.TF_HALF_PIXEL_FOR_NN:
        if op.interpolation is not ops.Interpolation.NEAREST or nearest is not ops.Nearest.FLOOR:
            w.refuse("tf_half_pixel_for_nn left ONNX with opset 13, and only its floor form has an equivalent")
        coordinates, nearest = ops.Coordinates.HALF_PIXEL, ops.Nearest.ROUND_PREFER_CEIL
    w.add(
        "Resize",
        x,
        region[0] if region else None,
        *([w.cast(target, FLOAT32)] if is_scaled else [None, w.integers(target)]),
        outputs=[w.name(node.output)],
        axes=None if op.axes == tuple(range(x.tensor.rank or 0)) else op.axes,
        mode=op.interpolation.value,
        coordinate_transformation_mode=coordinates.value,
        nearest_mode=nearest.value,
        keep_aspect_ratio_policy=op.aspect.value,
        antialias=op.antialias,
        cubic_coeff_a=float(op.cubic_coefficient),
        exclude_outside=op.exclude_outside,
        extrapolation_value=float(op.outside_value),
    )
