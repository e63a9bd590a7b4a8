"""The Gelu family, and products with their activation."""

from collections.abc import Callable, Sequence

from nncc.errors import ModelError
from nncc.frontends.onnx.operators import activations, arithmetic, windowed
from nncc.frontends.onnx.operators.registry import MICROSOFT, Floats, choose, imports
from nncc.frontends.onnx.operators.windowed import ConvAttributes
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.expansions.recurrent import ACTIVATIONS
from nncc.ir.graph import Value
from nncc.ir.ops import Unary

_ACTIVATIONS: dict[str, tuple[Callable[..., Value], int]] = {
    **{activation.value: (function, len(activation.defaults)) for activation, function in ACTIVATIONS.items()},
    "Clip": (compose.clip, 2),
    "HardSwish": (activations.hard_swish, 0),
    "Selu": (lambda b, x, alpha, gamma: activations.selu(b, x, alpha=alpha, gamma=gamma), 2),
}
"""Each with the number of its parameters."""


def _activated(b: Builder, x: Value, name: str, parameters: Sequence[float]) -> Value:
    if not name:
        return x
    function, count = choose("activation", name, _ACTIVATIONS)
    if len(parameters) < count:
        raise ModelError(f"the activation {name} needs {count} parameters, but has {len(parameters)}")
    return function(b, x, *parameters[:count])


@imports("Gelu", domain=MICROSOFT)
@imports("BiasGelu", domain=MICROSOFT)
def gelu(b: Builder, x: Value, bias: Value | None = None) -> Value:
    return b.apply(ops.Gelu(), b.add(x, bias) if bias else x)


@imports("FastGelu", domain=MICROSOFT)
def fast_gelu(b: Builder, x: Value, bias: Value | None = None) -> Value:
    return b.apply(ops.Gelu(tanh=True), b.add(x, bias) if bias else x)


@imports("QuickGelu", domain=MICROSOFT, in_float32=True)
def quick_gelu(b: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return b.mul(x, b.apply(Unary.SIGMOID, compose.affine(b, x, alpha)))


@imports("FusedConv", domain=MICROSOFT, in_float32=True)
def fused_conv(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    attributes: ConvAttributes,
    activation: str = "",
    activation_params: Floats = (),
) -> Value:
    y = windowed.conv(b, x, weights, bias, attributes=attributes)
    return _activated(b, b.add(y, addend) if addend else y, activation, activation_params)


@imports("FusedGemm", domain=MICROSOFT, in_float32=True)
def fused_gemm(
    b: Builder,
    x: Value,
    y: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Value:
    product = arithmetic.gemm(b, x, y, addend, alpha=alpha, beta=beta, transA=transA, transB=transB)
    parameters = [number for number in (activation_alpha, activation_beta, activation_gamma) if number is not None]
    return _activated(b, product, activation, parameters)


@imports("FusedMatMul", domain=MICROSOFT, in_float32=True)
def fused_matmul(
    b: Builder,
    x: Value,
    y: Value,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
) -> Value:
    def arranged(operand: Value, has_rows_first: bool, is_transposed: bool) -> Value:
        if b.rank(operand) < 2:
            return operand
        operand = compose.move_axis(b, operand, 0, -2) if has_rows_first else operand
        return compose.move_axis(b, operand, -1, -2) if is_transposed else operand

    product = b.apply(ops.MatMul(), arranged(x, transBatchA, transA), arranged(y, transBatchB, transB))
    return compose.affine(b, product, alpha)
