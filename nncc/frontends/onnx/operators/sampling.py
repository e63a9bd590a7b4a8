"""Operators that read between cells."""

from nncc.errors import ModelError, UnsupportedError
from nncc.frontends.onnx.operators.registry import Floats, Ints, choose, imports, unless_empty
from nncc.frontends.onnx.operators.windowed import ConvAttributes, conv
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Aspect, Binary, Border, Coordinates, Interpolation, Nearest
from nncc.ir.padding import Window
from nncc.ir.types import FLOAT32, FLOAT64, INT64, MAX_CONTENTS

_OLD_MODES = {"bilinear": Interpolation.LINEAR, "bicubic": Interpolation.CUBIC}
_MODES = {mode.value: mode for mode in Interpolation} | _OLD_MODES


@imports("Resize", since=11)
def resize(
    b: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: bool = False,
    axes: Ints = (),
    coordinate_transformation_mode: Coordinates = Coordinates.HALF_PIXEL,
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Aspect = Aspect.STRETCH,
    mode: Interpolation = Interpolation.NEAREST,
    nearest_mode: Nearest = Nearest.ROUND_PREFER_FLOOR,
) -> Value:
    roi, scales, sizes = map(unless_empty, (roi, scales, sizes))
    target = sizes or scales
    if target is None or (sizes and scales):
        raise ModelError("it needs either scales or sizes")
    if sizes:
        target.tensor.require("i", "the sizes")
    else:
        target.tensor.require("f", "the scales")
    region = [roi] if roi and coordinate_transformation_mode is Coordinates.TF_CROP_AND_RESIZE else []
    op = ops.Resize(
        axes=axes or _all_axes(b, x, target),
        interpolation=mode,
        coordinates=coordinate_transformation_mode,
        nearest=nearest_mode,
        aspect=keep_aspect_ratio_policy,
        antialias=antialias,
        cubic_coefficient=cubic_coeff_a,
        exclude_outside=exclude_outside,
        outside_value=extrapolation_value,
    )
    return b.apply(op, x, target, *region)


@imports("Resize", since=10)
@imports("Upsample", since=9)
def resize_from_the_corner(b: Builder, x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    axes = _all_axes(b, x, scales)
    interpolation = choose("mode", mode, _MODES)
    growing = ops.Resize(axes, interpolation, Coordinates.ASYMMETRIC, Nearest.FLOOR)
    if interpolation is not Interpolation.NEAREST or _never_shrinks(scales):
        return b.apply(growing, x, scales)
    # The nearest cell is found by rounding up on an axis that shrinks, and down on one that grows.
    shrinking = ops.Resize(axes, interpolation, Coordinates.ASYMMETRIC, Nearest.CEIL)
    shrunk = b.apply(shrinking, x, b.apply(Binary.MIN, scales, 1))
    return b.apply(growing, shrunk, b.apply(Binary.MAX, scales, 1))


def _never_shrinks(scales: Value) -> bool:
    return scales.is_constant and min(scales.tensor.contents or [1]) >= 1


@imports("Upsample", since=7)
def upsample(b: Builder, x: Value, *, scales: Floats, mode: str = "nearest") -> Value:
    return resize_from_the_corner(b, x, b.constant(scales, FLOAT32), mode=mode)


@imports("Upsample")
def upsample_picture(b: Builder, x: Value, *, height_scale: float, width_scale: float, mode: str = "nearest") -> Value:
    return upsample(b, x, scales=(1, 1, height_scale, width_scale), mode=mode)


def _all_axes(b: Builder, x: Value, target: Value) -> Ints:
    """If the input's rank is unknown, the number of sizes or scales tells it."""
    if x.shape is None and target.shape:
        count = target.shape[0]
        if isinstance(count, int) and count < MAX_CONTENTS:
            return tuple(range(count))
    return tuple(range(b.rank(x)))


@imports("GridSample", since=16)
def grid_sample(
    b: Builder,
    x: Value,
    grid: Value,
    *,
    align_corners: bool = False,
    mode: str = "linear",
    padding_mode: Border = Border.ZEROS,
) -> Value:
    op = ops.GridSample(choose("mode", mode, _MODES), padding_mode, align_corners)
    return b.apply(op, x, grid)


@imports("AffineGrid", since=20, in_float32=True)
def affine_grid(b: Builder, matrices: Value, sizes: Value, *, align_corners: bool = False) -> Value:
    """ONNX's own definition drops a batch of one."""
    (rank,) = b.sizes(compose.reshape(b, sizes, -1))
    if rank not in (4, 5):
        raise ModelError(f"it needs 4 or 5 sizes, not {rank}")
    lengths = b.cast(compose.take(b, sizes, 0, 2), INT64)
    grid_shape = compose.joined(b, lengths, 1)
    columns = [compose.filled(b, matrices, 1, grid_shape)]
    for axis in range(rank - 2):
        length = compose.take(b, lengths, 0, axis, axis + 1)
        doubled = b.cast(b.sub(b.mul(compose.positions(b, length), 2), b.sub(length, 1)), matrices.dtype)
        if align_corners:  # a single cell lies at -1
            gaps = b.cast(b.sub(length, 1), matrices.dtype)
            places = compose.where(b, compose.less(b, 0, gaps), b.div(doubled, gaps), -1)
        else:
            places = b.div(doubled, b.cast(length, matrices.dtype))
        columns.insert(0, b.apply(ops.Broadcast(), compose.along(b, places, axis, rank - 1), grid_shape))
    points = compose.reshape(b, b.apply(ops.Concat(-1), *columns), -1, rank - 1)
    moved = b.apply(ops.MatMul(), points, compose.transpose(b, matrices, 0, 2, 1))
    return compose.reshape(b, moved, compose.size(b, matrices, 0), lengths, rank - 2)


@imports("DeformConv", since=19, in_float32=True)
def deformable_conv(
    b: Builder,
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """Samples each tap's cells with GridSample, then mixes them with a pointwise convolution."""
    pads = pads or (0, 0) * (b.rank(x) - 2)
    attributes = ConvAttributes(kernel_shape=kernel_shape, strides=strides, dilations=dilations, pads=pads)
    window = attributes.window(weights)
    if window.rank != 2 or offset_group < 1:
        raise UnsupportedError("it needs 2 spatial axes and an offset_group of at least 1")
    batch = compose.size(b, x, 0)
    outputs = b.apply(ops.Shape(2), offsets)
    offsets = compose.reshape(b, offsets, -1, *window.kernel, 2, outputs)
    # A grid lists x before y.
    coordinates = [_deformed_coordinates(b, x, offsets, window, axis) for axis in (1, 0)]
    plane_count = b.mul(batch, offset_group)
    picture = b.apply(ops.Shape(2), x)
    planes = compose.reshape(b, x, plane_count, -1, picture)
    grid = b.apply(ops.Concat(3), *coordinates)
    sampled = b.apply(ops.GridSample(Interpolation.LINEAR), planes, grid)
    if mask:
        sizes = b.apply(ops.Shape(2), sampled)
        sampled = b.mul(sampled, compose.reshape(b, mask, -1, 1, sizes))
    matrix = b.apply(ops.Flatten(1), weights)
    matrix = compose.unsqueeze(b, matrix, 2, 3)
    sampled = compose.reshape(b, sampled, batch, -1, outputs)
    pointwise = ConvAttributes(kernel_shape=(1, 1), group=group)
    return conv(b, sampled, matrix, bias, attributes=pointwise)


def _deformed_coordinates(b: Builder, x: Value, offsets: Value, window: Window, axis: int) -> Value:
    """Where each tap reads on one spatial axis, from -1 to 1.

    `offsets` has the axes (plane, tap's row, tap's column, y or x, output's row, output's column).
    """
    taps = compose.positions(b, compose.joined(b, window.kernel[axis]))
    taps = compose.affine(b, taps, window.dilations[axis])
    before, _ = window.filled_pads[axis]
    starts = compose.indices_of(b, offsets, 4 + axis)
    starts = compose.affine(b, starts, window.strides[axis], -before)
    taps = compose.along(b, taps, 1 + axis, rank=5)
    starts = compose.along(b, starts, 3 + axis, rank=5)
    regular = b.add(taps, starts)
    moves = b.apply(ops.Gather(3), offsets, axis)
    cells = b.add(b.cast(moves, FLOAT64), b.cast(regular, FLOAT64))
    doubled_centres = compose.affine(b, cells, 2, 1)
    size = b.cast(compose.size(b, x, 2 + axis), FLOAT64)
    unit = b.sub(b.div(doubled_centres, size), 1)
    rows = b.apply(ops.Flatten(1, 4), unit)
    return compose.unsqueeze(b, rows, 3)
