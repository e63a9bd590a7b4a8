"""Each op without a subgraph, as ONNX nodes."""

import numpy as np

from nncc.exporters.onnx.element_types import data_operands, gives_data, own_type, type_that_runs
from nncc.exporters.onnx.windows import rounded_down_attributes, transposed_attributes, window_attributes
from nncc.exporters.onnx.writer import Operand, Writer
from nncc.exporters.registry import Registry
from nncc.frontends.onnx.library import type_proto
from nncc.frontends.onnx.tensors import ELEMENT_CODES
from nncc.ir import ops
from nncc.ir.graph import Node, Value
from nncc.ir.op import Op
from nncc.ir.ops import Binary, Compare, Pooling, Reduction, Unary
from nncc.ir.types import BOOL, FLOAT32, INT64, DType, OptionalType, TensorType, kind_of

exports = Registry[None]()

_RENAMED: dict[type[Op], str] = {
    ops.Select: "Where",
    ops.Determinant: "Det",
    ops.Broadcast: "Expand",
    ops.OptionalOf: "Optional",
    ops.OptionalHas: "OptionalHasElement",
    ops.OptionalGet: "OptionalGetElement",
}
_REDUCTIONS = {
    Reduction.SUM: "ReduceSum",
    Reduction.MEAN: "ReduceMean",
    Reduction.PRODUCT: "ReduceProd",
    Reduction.MAX: "ReduceMax",
    Reduction.MIN: "ReduceMin",
}


def write_node(w: Writer, node: Node) -> None:
    # The results claim their names before a step on the way to them can.
    for value in node.outputs:
        w.name(value)
    dtype = type_that_runs(node) if node.inputs else None
    if dtype is None or dtype == own_type(node):
        _write_as_it_is(w, node)
    else:
        _write_widened(w, node, dtype)


def _write_as_it_is(w: Writer, node: Node) -> None:
    rule = exports.find(node.op) or without_attributes
    rule(w, node.op, node)


def _write_widened(w: Writer, node: Node, dtype: DType) -> None:
    def widened(value: Value) -> Value:
        return Value(f"{value.name}.wide", TensorType(dtype, value.shape))

    inputs = list(node.inputs)
    for place in data_operands(node):
        inputs[place] = widened(node.inputs[place])
        w.add("Cast", node.inputs[place], outputs=[w.name(inputs[place])], to=ELEMENT_CODES[dtype])
    first, *others = node.outputs
    result = widened(first) if gives_data(node.op) else first
    wide = Node(node.op, tuple(inputs), (result, *others), node.origin or node.place)
    w.begin(wide)
    _write_as_it_is(w, wide)
    if result is not first:
        w.add("Cast", result, outputs=[w.name(first)], to=ELEMENT_CODES[first.dtype])


def without_attributes(w: Writer, op: Op, node: Node) -> None:
    """An op that has no rule takes the same operands in ONNX."""
    w.write(_kind(op), *node.inputs)


def _kind(op: Op) -> str:
    return _RENAMED.get(type(op), type(op).__name__)


# Elementwise


@exports
def elementwise(w: Writer, op: Unary | Binary | Compare, node: Node) -> None:
    w.write(op.mnemonic.capitalize(), *node.inputs)


@exports.only(Compare.LESS_EQUAL)
def less_equal(w: Writer, op: Compare, node: Node) -> None:
    w.write("LessOrEqual", *node.inputs)


@exports.only(Unary.NOT, Binary.AND, Binary.OR, Binary.XOR)
def logical(w: Writer, op: Unary | Binary, node: Node) -> None:
    prefix = "" if node.output.dtype == BOOL else "Bitwise"
    w.write(prefix + op.mnemonic.capitalize(), *node.inputs)


@exports.only(Binary.SHIFT_LEFT, Binary.SHIFT_RIGHT)
def shift(w: Writer, op: Binary, node: Node) -> None:
    direction = "LEFT" if op is Binary.SHIFT_LEFT else "RIGHT"
    w.write("BitShift", *node.inputs, direction=direction)


@exports.only(Binary.MOD)
def modulo(w: Writer, op: Binary, node: Node) -> None:
    w.write("Mod", *node.inputs)


@exports.only(Binary.REM)
def remainder(w: Writer, op: Binary, node: Node) -> None:
    w.write("Mod", *node.inputs, fmod=1)


@exports.only(Binary.PRELU)
def prelu(w: Writer, op: Binary, node: Node) -> None:
    x, slope = node.inputs
    if slope.shape == () and slope.number is not None and x.dtype == FLOAT32:
        w.write("LeakyRelu", x, alpha=slope.number)
    else:
        w.write("PRelu", x, slope)


@exports
def cast(w: Writer, op: ops.Cast, node: Node) -> None:
    w.write("Cast", *node.inputs, to=ELEMENT_CODES[op.to])


@exports
def bit_cast(w: Writer, op: ops.BitCast, node: Node) -> None:
    wraps_around = kind_of(op.to) == "i" and kind_of(node.inputs[0].dtype) != "f"
    if not wraps_around:
        w.require_opset(26)
    w.write("Cast" if wraps_around else "BitCast", *node.inputs, to=ELEMENT_CODES[op.to])


# Windows


@exports
def conv(w: Writer, op: ops.Conv, node: Node) -> None:
    window = window_attributes(w, op.window)
    w.write("Conv", *node.inputs, group=op.groups, **window)


@exports
def conv_transpose(w: Writer, op: ops.ConvTranspose, node: Node) -> None:
    window = transposed_attributes(w, op)
    w.write("ConvTranspose", *node.inputs, group=op.groups, **window)


@exports
def pool(w: Writer, op: ops.Pool, node: Node) -> None:
    window = window_attributes(w, op.window)
    if op.kind is Pooling.MAX:
        w.write("MaxPool", *node.inputs, **window)
    else:
        counts_pads = op.kind is Pooling.AVERAGE_PADDED
        w.write("AveragePool", *node.inputs, count_include_pad=counts_pads, **window)


@exports
def pool_arg_max(w: Writer, op: ops.PoolArgMax, node: Node) -> None:
    """ONNX numbers the cells of the whole tensor, and the IR those of each plane."""
    (x,) = node.inputs
    indices = w.fresh()
    plane_size = w.add("ReduceProd", w.add("Shape", x, start=2))
    maxima = w.fresh()
    window = rounded_down_attributes(w, op.window, node)
    w.add("MaxPool", x, outputs=[maxima, indices], **window)
    w.write("Mod", indices, plane_size)


# Reductions and ordering


@exports
def reduce(w: Writer, op: ops.Reduce, node: Node) -> None:
    x, *listed = node.inputs
    axes = [w.integers(value) for value in listed]
    kind = _REDUCTIONS[op.kind]
    w.write(kind, x, *axes, keepdims=op.keep_axes, noop_with_empty_axes=bool(axes))


@exports
def softmax(w: Writer, op: ops.Softmax, node: Node) -> None:
    (axis,) = op.axes
    kind = "LogSoftmax" if op.log else "Softmax"
    w.write(kind, *node.inputs, axis=axis)


@exports
def batch_norm(w: Writer, op: ops.BatchNorm, node: Node) -> None:
    w.write("BatchNormalization", *node.inputs, epsilon=float(op.epsilon))


@exports
def lrn(w: Writer, op: ops.Lrn, node: Node) -> None:
    w.write(
        "LRN",
        *node.inputs,
        size=op.size,
        alpha=float(op.alpha),
        beta=float(op.beta),
        bias=float(op.bias),
    )


@exports
def cumulative(w: Writer, op: ops.Cumulative, node: Node) -> None:
    if op.product:
        w.require_opset(26)
    kind = "CumProd" if op.product else "CumSum"
    w.write(kind, *node.inputs, exclusive=op.exclusive, reverse=op.reverse)


@exports
def arg_max(w: Writer, op: ops.ArgMax, node: Node) -> None:
    kind = "ArgMin" if op.smallest else "ArgMax"
    w.write(kind, *node.inputs, axis=op.axis, select_last_index=op.last_of_equals)


@exports
def top_k(w: Writer, op: ops.TopK, node: Node) -> None:
    x, k = node.inputs
    w.write("TopK", x, w.integers(k), axis=op.axis, largest=not op.smallest)


@exports
def unique(w: Writer, op: ops.Unique, node: Node) -> None:
    w.write("Unique", *node.inputs, axis=op.axis, sorted=op.sort)


@exports
def non_max_suppression(w: Writer, op: ops.NonMaxSuppression, node: Node) -> None:
    boxes, scores, *limits = node.inputs
    lists = [w.reshape(limit, 1) for limit in limits]
    w.write("NonMaxSuppression", boxes, scores, *lists, center_point_box=op.centred)


# Shapes and movement


@exports
def shape(w: Writer, op: ops.Shape, node: Node) -> None:
    w.write("Shape", *node.inputs, start=op.start, end=op.end)


@exports
def reshape(w: Writer, op: ops.Reshape, node: Node) -> None:
    x, sizes = node.inputs
    if not op.copy_zeros and 0 in (node.output.shape or ()):
        w.require_opset(14)
    w.write("Reshape", x, w.integers(sizes), allowzero=not op.copy_zeros)


@exports
def with_integer_list(w: Writer, op: ops.Squeeze | ops.Unsqueeze | ops.Broadcast | ops.Tile, node: Node) -> None:
    x, *lists = node.inputs
    w.write(_kind(op), x, *map(w.integers, lists))


@exports
def along_axis(w: Writer, op: ops.Concat | ops.Gather | ops.GatherElements, node: Node) -> None:
    w.write(_kind(op), *node.inputs, axis=op.axis)


@exports
def transpose(w: Writer, op: ops.Transpose, node: Node) -> None:
    # A scalar's perm is empty, and `make_node` cannot tell the type of an empty list.
    w.write("Transpose", *node.inputs, perm=op.perm or None)


@exports
def strided_slice(w: Writer, op: ops.Slice, node: Node) -> None:
    x, *lists = node.inputs
    axes, starts, ends, *steps = map(w.integers, lists)
    w.write("Slice", x, starts, ends, axes, *steps)


@exports
def pad(w: Writer, op: ops.Pad, node: Node) -> None:
    x, axes, befores, afters, *fill = node.inputs
    if op.mode is ops.PadMode.SYMMETRIC:
        w.refuse("a symmetric pad needs constant axes")
    amounts = op.amounts(node)
    operands: list[Operand]
    if amounts is None:
        sides = w.integers(befores), w.integers(afters)
        pads = w.add("Concat", *sides, axis=0)
        lists_all_axes = axes.data is not None and axes.integers == list(range(x.tensor.rank or 0))
        operands = [pads, *fill] if lists_all_axes else [pads, fill[0] if fill else None, w.integers(axes)]
    else:
        operands = [np.array(amounts, INT64).T.ravel(), *fill]
    w.write("Pad", x, *operands, mode=op.mode.value)


# Indexing


@exports
def gather_nd(w: Writer, op: ops.GatherNd, node: Node) -> None:
    x, indices = node.inputs
    w.write("GatherND", x, w.cast(indices, INT64), batch_dims=op.batch_axes)


@exports
def scatter_elements(w: Writer, op: ops.ScatterElements, node: Node) -> None:
    reduction = _reduction(op.update)
    w.write("ScatterElements", *node.inputs, axis=op.axis, reduction=reduction)


@exports
def scatter_nd(w: Writer, op: ops.ScatterNd, node: Node) -> None:
    x, indices, updates = node.inputs
    reduction = _reduction(op.update)
    w.write("ScatterND", x, w.cast(indices, INT64), updates, reduction=reduction)


def _reduction(update: ops.Update) -> str:
    return "none" if update is ops.Update.REPLACE else update.value


@exports
def number_range(w: Writer, op: ops.Range, node: Node) -> None:
    scalars = [value if value.shape == () else w.reshape(value) for value in node.inputs]
    w.write("Range", *scalars)


# Numerical


@exports
def fourier(w: Writer, op: ops.Fourier, node: Node) -> None:
    x, axis = node.inputs
    w.require_opset(20)
    w.write("DFT", x, None, w.cast(axis, INT64), inverse=op.inverse)


@exports
def random(w: Writer, op: ops.Random, node: Node) -> None:
    """Only ONNX's `Like` forms take a shape that is computed."""
    like = w.add("ConstantOfShape", w.integers(node.inputs[0]))
    kind = "RandomNormalLike" if op.normal else "RandomUniformLike"
    seed = None if op.seed is None else float(op.seed)
    w.write(kind, like, seed=seed)


# Sampling


@exports
def resize(w: Writer, op: ops.Resize, node: Node) -> None:
    x, target, *region = node.inputs
    coordinates, nearest = _current_coordinates(w, op)
    is_scaled = kind_of(target.dtype) == "f"
    scales = w.cast(target, FLOAT32) if is_scaled else None
    sizes = [] if is_scaled else [w.integers(target)]
    all_axes = tuple(range(x.tensor.rank or 0))
    w.write(
        "Resize",
        x,
        region[0] if region else None,
        scales,
        *sizes,
        axes=None if op.axes == all_axes else op.axes,
        mode=op.interpolation.value,
        coordinate_transformation_mode=coordinates.value,
        nearest_mode=nearest.value,
        keep_aspect_ratio_policy=op.aspect.value,
        antialias=op.antialias,
        cubic_coeff_a=float(op.cubic_coefficient),
        exclude_outside=op.exclude_outside,
        extrapolation_value=float(op.outside_value),
    )


def _current_coordinates(w: Writer, op: ops.Resize) -> tuple[ops.Coordinates, ops.Nearest]:
    if op.coordinates is not ops.Coordinates.TF_HALF_PIXEL_FOR_NN:
        return op.coordinates, op.nearest
    if op.interpolation is not ops.Interpolation.NEAREST or op.nearest is not ops.Nearest.FLOOR:
        w.refuse("tf_half_pixel_for_nn left ONNX with opset 13, and only its floor form has an equivalent")
    return ops.Coordinates.HALF_PIXEL, ops.Nearest.ROUND_PREFER_CEIL


@exports
def grid_sample(w: Writer, op: ops.GridSample, node: Node) -> None:
    x, grid = node.inputs
    w.require_opset(20)
    w.write(
        "GridSample",
        x,
        w.cast(grid, x.dtype),
        mode=op.interpolation.value,
        padding_mode=op.border.value,
        align_corners=op.align_corners,
    )


@exports
def roi_pool(w: Writer, op: ops.RoiPool, node: Node) -> None:
    scale = float(op.scale)
    w.write("MaxRoiPool", *node.inputs, pooled_shape=op.bins, spatial_scale=scale)


@exports
def roi_align(w: Writer, op: ops.RoiAlign, node: Node) -> None:
    height, width = op.bins
    w.write(
        "RoiAlign",
        *node.inputs,
        output_height=height,
        output_width=width,
        spatial_scale=float(op.scale),
        sampling_ratio=op.samples,
        coordinate_transformation_mode="half_pixel" if op.half_pixel else "output_half_pixel",
        mode="max" if op.maximum else "avg",
    )


# Containers and control


@exports
def empty(w: Writer, op: ops.Empty, node: Node) -> None:
    if isinstance(op.type, OptionalType):
        w.write("Optional", type=type_proto(op.type.element))
    else:
        w.write("SequenceEmpty", dtype=ELEMENT_CODES[node.output.dtype])


@exports
def sequence_join(w: Writer, op: ops.SequenceJoin, node: Node) -> None:
    w.write("ConcatFromSequence", *node.inputs, axis=op.axis, new_axis=op.stack)


@exports
def sequence_split(w: Writer, op: ops.SequenceSplit, node: Node) -> None:
    w.write("SplitToSequence", *node.inputs, axis=op.axis, keepdims=len(node.inputs) > 1)


@exports
def fail(w: Writer, op: ops.Fail, node: Node) -> None:
    """An index out of range fails only when it is run, as the ill-typed branch did."""
    for value in node.outputs:
        if not isinstance(value.type, TensorType):
            w.refuse("an ill-typed branch that gives a sequence or an optional cannot be written")
        sizes = [size if isinstance(size, int) else 1 for size in value.shape or ()]
        one_element = np.zeros(1, value.dtype)
        second = w.add("Gather", one_element, np.array(1))
        result = w.name(value)
        w.add("Expand", second, np.array(sizes, INT64), outputs=[result])
