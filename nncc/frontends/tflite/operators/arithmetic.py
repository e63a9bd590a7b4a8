"""Elementwise operators and reductions."""

import functools
from collections.abc import Callable, Sequence

from nncc.frontends.tflite import quantization
from nncc.frontends.tflite.operators.registry import imports, numbers
from nncc.frontends.tflite.reader import Operator
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.ops import Binary, Compare, Reduction, Unary
from nncc.ir.types import kind_of, normalize_axis

_LEAST_NORM = 1e-6

_SAME_NAMES = ("ABS", "NEG", "SIGN", "RELU", "FLOOR", "CEIL", "ROUND", "SQRT", "EXP", "LOG", "SIN", "COS", "TANH")
_UNARY = {name: Unary[name] for name in _SAME_NAMES}
_UNARY |= {"LOGISTIC": Unary.SIGMOID, "LOGICAL_NOT": Unary.NOT}
_BINARY: dict[str, Binary | Compare] = {
    "DIV": Binary.DIV,
    "POW": Binary.POW,
    "MAXIMUM": Binary.MAX,
    "MINIMUM": Binary.MIN,
    "FLOOR_MOD": Binary.MOD,
    "PRELU": Binary.PRELU,
    "LOGICAL_AND": Binary.AND,
    "LOGICAL_OR": Binary.OR,
    "BITWISE_XOR": Binary.XOR,
    "RIGHT_SHIFT": Binary.SHIFT_RIGHT,
    "STABLEHLO_ADD": Binary.ADD,
    "STABLEHLO_MULTIPLY": Binary.MUL,
    "STABLEHLO_MAXIMUM": Binary.MAX,
    "STABLEHLO_MINIMUM": Binary.MIN,
    "STABLEHLO_AND": Binary.AND,
    "STABLEHLO_SHIFT_LEFT": Binary.SHIFT_LEFT,
    "EQUAL": Compare.EQUAL,
    "LESS": Compare.LESS,
    "LESS_EQUAL": Compare.LESS_EQUAL,
}
_REDUCTIONS = {
    "MEAN": Reduction.MEAN,
    "SUM": Reduction.SUM,
    "REDUCE_PROD": Reduction.PRODUCT,
    "REDUCE_MAX": Reduction.MAX,
    "REDUCE_MIN": Reduction.MIN,
    "REDUCE_ANY": Reduction.MAX,
    "REDUCE_ALL": Reduction.MIN,
}
_OF_ONE: dict[str, Callable[[Builder, Value], Value]] = {
    "RELU6": lambda b, x: compose.clip(b, x, 0, 6),
    "RELU_N1_TO_1": lambda b, x: compose.clip(b, x, -1, 1),
    "RELU_0_TO_1": lambda b, x: compose.clip(b, x, 0, 1),
    "HARD_SWISH": lambda b, x: b.mul(x, compose.hard_sigmoid(b, x)),
    "ELU": lambda b, x: compose.elu(b, x, 1),
    "SQUARE": lambda b, x: b.mul(x, x),
    "RSQRT": lambda b, x: b.div(1, b.apply(Unary.SQRT, x)),
    "LOG_SOFTMAX": lambda b, x: b.apply(ops.Softmax((-1,), log=True), x),
    "ZEROS_LIKE": lambda b, x: compose.filled(b, x, 0, b.apply(ops.Shape(), x)),
    # Sparse weights are made dense when they are read, and every result is converted to its tensor's type.
    **dict.fromkeys(["DENSIFY", "DEQUANTIZE"], lambda b, x: x),
}


@imports(*_UNARY, *_OF_ONE)
def unary(b: Builder, x: Value, *, operator: Operator) -> Value:
    if operator.kind in _UNARY:
        return b.apply(_UNARY[operator.kind], x)
    return _OF_ONE[operator.kind](b, x)


@imports(*_BINARY)
def binary(b: Builder, x: Value, y: Value, *, operator: Operator) -> Value:
    return b.apply(_BINARY[operator.kind], x, y)


def integer_arithmetic(b: Builder, x: Value, y: Value, *, operator: Operator) -> Value:
    sources = [quantization.scaled(b, value, tensor) for value, tensor in zip((x, y), operator.inputs, strict=True)]
    return quantization.in_integers(b, Binary[operator.kind], sources, operator.outputs[0])


@imports("ADD", "SUB", "MUL", on_integers=integer_arithmetic)
def arithmetic(b: Builder, x: Value, y: Value, *, operator: Operator) -> Value:
    return b.apply(Binary[operator.kind], x, y)


def rescale(b: Builder, x: Value, *, operator: Operator) -> Value:
    source = quantization.scaled(b, x, operator.inputs[0])
    return quantization.in_integers(b, ops.Identity(), [source], operator.outputs[0])


@imports("QUANTIZE", on_integers=rescale, widest=4)
def quantize(b: Builder, x: Value) -> Value:
    return x


@imports("GREATER", "GREATER_EQUAL")
def greater(b: Builder, x: Value, y: Value, *, operator: Operator) -> Value:
    return b.apply(Compare.LESS if operator.kind == "GREATER" else Compare.LESS_EQUAL, y, x)


@imports("NOT_EQUAL")
def not_equal(b: Builder, x: Value, y: Value) -> Value:
    return b.apply(Unary.NOT, b.apply(Compare.EQUAL, x, y))


@imports("FLOOR_DIV")
def floor_div(b: Builder, x: Value, y: Value) -> Value:
    if kind_of(x.dtype) == "f":
        return b.apply(Unary.FLOOR, b.div(x, y))
    # Integer division rounds toward zero, so the remainder is taken off first.
    remainder = b.apply(Binary.MOD, x, y)
    return b.div(b.sub(x, remainder), y)


@imports("SQUARED_DIFFERENCE")
def squared_difference(b: Builder, x: Value, y: Value) -> Value:
    difference = b.sub(x, y)
    return b.mul(difference, difference)


@imports("ADD_N")
def add_all(b: Builder, first: Value, *others: Value) -> Value:
    return functools.reduce(b.add, others, first)


@imports("SELECT", "SELECT_V2")
def select(b: Builder, condition: Value, x: Value, y: Value, *, operator: Operator) -> Value:
    if operator.kind == "SELECT" and condition.tensor.rank == 1:  # it then picks whole samples
        condition = compose.along(b, condition, 0, b.rank(x))
    return compose.where(b, condition, x, y)


@imports("LEAKY_RELU")
def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.0) -> Value:
    return compose.leaky_relu(b, x, alpha)


@imports("GELU")
def gelu(b: Builder, x: Value, *, approximate: bool = False) -> Value:
    return b.apply(ops.Gelu(approximate), x)


@imports("SOFTMAX")
def softmax(b: Builder, x: Value, *, beta: float) -> Value:
    scaled = compose.affine(b, x, beta)
    return b.apply(ops.Softmax((-1,)), scaled)


@imports("L2_NORMALIZATION")
def l2_normalization(b: Builder, x: Value) -> Value:
    total = compose.reduce(b, Reduction.SUM, b.mul(x, x), [-1])
    norm = b.apply(Unary.SQRT, total)
    return b.div(x, b.apply(Binary.MAX, norm, _LEAST_NORM))


@imports(*_REDUCTIONS)
def reduce(b: Builder, x: Value, axes: Value, *, operator: Operator, keep_dims: bool = False) -> Value:
    distinct = {normalize_axis(axis, b.rank(x)) for axis in numbers(axes, "the axes")}
    return compose.reduce(b, _REDUCTIONS[operator.kind], x, sorted(distinct), keep=keep_dims)


@imports("ARG_MAX", "ARG_MIN")
def arg_max(b: Builder, x: Value, axis: Value, *, operator: Operator) -> Value:
    (along,) = numbers(axis, "the axis", 1)
    op = ops.ArgMax(along, smallest=operator.kind == "ARG_MIN")
    return compose.squeeze(b, b.apply(op, x), along)


@imports("TOPK_V2")
def top_k(b: Builder, x: Value, k: Value) -> Sequence[Value]:
    return b.apply_many(ops.TopK(-1), x, k)


@imports("CUMSUM")
def cumulative_sum(b: Builder, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    op = ops.Cumulative(exclusive=exclusive, reverse=reverse)
    return b.apply(op, x, axis)
