"""Integers, booleans and float64 in native code, bit for bit as in the interpreter."""

import itertools

import numpy as np
import pytest

import nncc
from nncc.ir.types import DTYPES
from nncc.native.assemble import Encoding
from nncc.native.code import code_of
from nncc.native.target import TARGETS
from tests.support.graphs import graph_of
from tests.support.plans import check_calls, feeds_at, host_steps

INTEGERS = ["i8", "u8", "i16", "i32", "u32", "i64", "u64"]
WIDE = "%d = input : f64[a]\n%u = input : u64[b]\n%i = input : i64[c]"


def edges(name):
    dtype = DTYPES[name]
    if name == "bool":
        return np.array([False, True])
    if dtype.kind == "f":
        return np.array([0, 0.5, -0.5, 1.5, -2.5, 3, 127.9, -129, 300.7, 2**31 + 256, -(2**40)], dtype)
    bounds = np.iinfo(dtype)
    numbers = [bounds.min, bounds.min + 1, -7, -1, 0, 1, 2, 7, bounds.bits - 1, bounds.bits, bounds.max]
    return np.array([number for number in numbers if number >= bounds.min], dtype)


def check(lines, *calls, inputs):
    """Every line is an output."""
    nodes = [f"%y{number} = {line}" for number, line in enumerate(lines)]
    returned = ", ".join(f"%y{number}" for number in range(len(lines)))
    graph = graph_of("\n".join([inputs, *nodes, f"return {returned}"]))
    calls = [call if all(map(np.ndim, call.values())) else feeds_at(graph, **call) for call in calls]
    plans = check_calls(graph, calls, tolerance=0)
    assert [host_steps(plan) for plan in plans] == [[]]
    return plans


def pairs(first, second):
    a, b = np.meshgrid(first, second)
    return [{"a": a.ravel()[:count], "b": b.ravel()[:count]} for count in (None, 3)]


@pytest.mark.parametrize("name", INTEGERS)
def test_integer_arithmetic(name):
    inputs = f"%a = input : {name}[n]\n%b = input : {name}[n]"
    binary = ["add", "sub", "mul", "max", "min", "and", "or", "xor", "shift_left", "shift_right", "less", "less_equal"]
    lines = [f"{op} %a, %b" for op in binary] + [f"{op} %a" for op in ("abs", "neg", "sign", "relu", "not")]
    check(lines, *pairs(edges(name), edges(name)), inputs=inputs)
    divisors = edges(name)[edges(name) != 0]
    check([f"{op} %a, %b" for op in ("div", "mod", "rem")], *pairs(edges(name), divisors), inputs=inputs)


def test_a_division_by_zero_is_named_and_the_model_goes_on():
    model = nncc.compile(graph_of("%a = input : i32[n]\n%b = input : i32[n]\n%y = mod %a, %b\nreturn %y"))
    with pytest.raises(nncc.InputError, match=r'layer "y".*divided by zero'):
        model.run({"a": [5] * 20, "b": [3] * 19 + [0]})
    assert model.run({"a": [5], "b": [3]})["y"].tolist() == [2]


@pytest.mark.parametrize("name", ["bool", "i8", "u8", "i32", "i64", "u64", "f32", "f64"])
def test_casts(name):
    others = ["bool", "i8", "u16", "i32", "u32", "i64", "f32", "f64"]
    check([f"cast %a to={other}" for other in others], {"a": edges(name)}, inputs=f"%a = input : {name}[n]")


def test_float64():
    lines = [f"{op} %a, %b" for op in ("add", "div", "max", "less")] + [f"{op} %a" for op in ("floor", "round", "abs")]
    numbers = np.append(edges("f64"), [np.nan, 2.0**40 + 0.5])
    check(lines, *pairs(numbers, numbers), inputs="%a = input : f64[n]\n%b = input : f64[n]")


@pytest.mark.parametrize("name", ["bool", "u8", "f16", "bf16", "i64"])
def test_any_type_can_be_moved(name):
    lines = [
        "transpose %a perm=[1,0]",
        "concat %a, %a axis=1",
        "pad %a, %[0,1], %[1,2], %[0,1] mode=constant",
        "select %flag, %a, %row",
        "gather %a, %[0,-1,0] axis=1",
        "tile %a, %[2,3]",
    ]
    inputs = f"%a = input : {name}[n,m]\n%flag = input : bool[n,1]\n%row = input : {name}[m]"
    check(lines, {"n": 3, "m": 19}, {"n": 1, "m": 1}, {"n": 0, "m": 4}, inputs=inputs)


@pytest.mark.parametrize("name", ["bool", "i8", "u32", "i64"])
def test_reductions_and_running_totals(name):
    kinds = ["max", "min"] + ["sum", "product"] * (name != "bool")
    lines = [f"reduce %a, %[{axis}] kind={kind}" for kind, axis in itertools.product(kinds, (0, 1))]
    lines += ["cumulative %a, %(1) exclusive=true"] * (name != "bool")
    draw = np.random.default_rng(0).choice
    calls = [{"a": draw(edges(name), shape)} for shape in [(5, 41), (1, 1), (0, 3), (3, 0)]]
    check(lines, *calls, inputs=f"%a = input : {name}[n,m]")


@pytest.mark.parametrize("name", ["f32", "u8"])
def test_arg_max_with_ties_and_nan(name):
    flags = itertools.product((0, -1), ("true", "false"), ("true", "false"))
    lines = [f"arg_max %a axis={axis} smallest={low} last_of_equals={last}" for axis, low, last in flags]
    choices = np.array([0, 1, 2] * 9 + [np.nan, np.inf] * (name == "f32"), DTYPES[name])
    calls = [{"a": np.random.default_rng(0).choice(choices, shape)} for shape in [(9, 43), (1, 1)]]
    check(lines, *calls, inputs=f"%a = input : {name}[n,m]")


def test_ranges():
    inputs = "%a = input : f32[n]\n%s = shape %a\n%i = cast %s to=i32\n%f = cast %s to=f32\n%k = cast %(3) to=i32"
    lines = ["range %s, %(-4), %(-3)", "range %k, %i, %k", "range %(2.0), %f, %(2.0)"]
    check(lines, {"n": 30}, {"n": 0}, {"n": 4}, inputs=inputs)


@pytest.mark.parametrize("update", ["replace", "add", "max"])
def test_scatters_and_gathers_with_repeated_and_negative_indices(update):
    inputs = """
        %a = input : i32[4,3,w]
        %rows = input : i64[k,2]
        %u = input : i32[k,w]
        %cells = input : i16[4,k,w]
        %v = input : i32[4,k,w]
        %own = input : i32[4,k,1]"""
    lines = [
        f"scatter_nd %a, %rows, %u update={update}",
        f"scatter_elements %a, %cells, %v axis=1 update={update}",
        "gather_nd %a, %rows",
        "gather_nd %a, %own batch_axes=1",
        "gather_elements %a, %cells axis=-2",
    ]
    draw, calls = np.random.default_rng(0).integers, []
    for k, w in [(9, 21), (1, 1), (0, 5)]:
        shapes = {"a": (4, 3, w), "rows": (k, 2), "u": (k, w), "cells": (4, k, w), "v": (4, k, w), "own": (4, k, 1)}
        types = {"rows": np.int64, "cells": np.int16}
        calls.append({name: draw(-3, 3, shape, types.get(name, np.int32)) for name, shape in shapes.items()})
    check(lines, *calls, calls[0] | {"rows": calls[0]["rows"] + 9}, inputs=inputs)


@pytest.mark.parametrize("target", ["x86-64", "aarch64"])
def test_no_typed_kernel_calls_a_library(target):
    lines = ["floor %d", "round %d", "sqrt %d", "div %u, %u", "mod %i, %i", "cast %u to=f32", "cast %d to=i8"]
    (plan,) = check(lines, {"d": edges("f64") ** 2, "u": edges("u64")[1:3] + 1, "i": np.array([3, -7])}, inputs=WIDE)
    assert all(code_of(kernel, TARGETS[target]).contents for kernel in Encoding(plan).kernels)


def test_an_empty_axis_cannot_be_indexed():
    calls = [{"a": np.ones((n, 5000), "f"), "i": np.zeros(k, int)} for n, k in [(2, 3), (0, 3), (0, 0)]]
    check(["gather %a, %i"], *calls, inputs="%a = input : f32[n,5000]\n%i = input : i64[k]")
