"""Experimental operators that ONNX took back, and that older published models still hold."""

from nncc.errors import ModelError
from nncc.frontends.onnx.operators.registry import Floats, Ints, imports
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Unary


@imports("ImageScaler", in_float32=True)
def image_scaler(b: Builder, x: Value, *, scale: float = 1.0, bias: Floats = ()) -> Value:
    y = compose.affine(b, x, scale)
    return b.add(y, compose.along(b, b.constant(bias, x.dtype), 1, b.rank(x))) if bias else y


@imports("Crop")
def crop(b: Builder, x: Value, *, border: Ints, scale: Ints = ()) -> Value:
    """`border` is left, top, right and bottom. A `scale` is the result's height and width."""
    if len(border) != 4 or min(border) < 0 or len(scale) not in (0, 2):
        raise ModelError(f"border {list(border)} needs four numbers from 0 up, and scale {list(scale)} two or none")
    left, top, right, bottom = border
    sizes = compose.joined(b, scale) if scale else b.sub(b.apply(ops.Shape(2), x), [top + bottom, left + right])
    y = b.apply(ops.Slice(), x, [2, 3], [top, left], b.add(sizes, [top, left]))
    return compose.reshape(b, y, b.apply(ops.Shape(0, 2), x), sizes)  # which refuses a crop that overhangs


@imports("Affine", in_float32=True)
def affine(b: Builder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return compose.affine(b, x, alpha, beta)


@imports("Scale", in_float32=True)
def scaled(b: Builder, x: Value, *, scale: float = 1.0) -> Value:
    return compose.affine(b, x, scale)


@imports("ScaledTanh", in_float32=True)
def scaled_tanh(b: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return compose.affine(b, b.apply(Unary.TANH, compose.affine(b, x, beta)), alpha)


@imports("ParametricSoftplus", in_float32=True)
def parametric_softplus(b: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return compose.affine(b, compose.softplus(b, compose.affine(b, x, beta)), alpha)


@imports("DynamicSlice")
def dynamic_slice(b: Builder, x: Value, starts: Value, ends: Value, axes: Value | None = None) -> Value:
    return b.apply(ops.Slice(), x, axes or compose.indices_of(b, starts, 0), starts, ends)
