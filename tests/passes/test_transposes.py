import itertools

import numpy as np
import pytest

from nncc.passes import optimize
from nncc.passes.transposes import REWRITES
from tests.support.graphs import check_pass, graph_of, reference

INPUTS = """
    %x = input : f32[2,3,4,5]
    %z = input : f32[2,3,4,5]
    %last = input : f32[2,4,5,3]
    %channels = input : f32[3]
    %scalar = input : f32[]
    %one = input : i64[1]
"""
LAST = "perm=[0,2,3,1]"


def check(lines, after):
    """`%t` is `%x` with its channels last, and the last line gives `%y`."""
    return check_pass(REWRITES, f"{INPUTS}%t = transpose %x {LAST}\n{lines}\nreturn %y", after)


def listed(perm):
    return f"perm=[{','.join(map(str, perm))}]"


@pytest.mark.parametrize(("first", "second"), list(itertools.product(itertools.permutations(range(3)), repeat=2)))
def test_transposes_merge_in_order(first, second):
    merged = tuple(first[axis] for axis in second)
    text = f"%x = input : f32[2,3,5]\n%t = transpose %x {listed(first)}\n%y = transpose %t {listed(second)}\nreturn %y"
    check_pass(REWRITES, text, "%y = identity %x" if merged == (0, 1, 2) else f"%y = transpose %x {listed(merged)}")


@pytest.mark.parametrize(
    ("line", "sunk"),
    [
        ("tanh %t", "tanh %x"),
        ("cast %t to=f64", "cast %x to=f64"),
        ("less %t, %(0.5)", "less %x, %(0.5)"),
        ("sub %scalar, %t", "sub %scalar, %x"),
        ("concat %t, %t axis=-1", "concat %x, %x axis=1"),
        ("concat %t, %t axis=1", "concat %x, %x axis=2"),
        ("softmax %t axes=[1,-1]", "softmax %x axes=[2,1]"),
        (
            "resize %t, %[7] axes=[2] interpolation=linear coordinates=half_pixel",
            "resize %x, %[7] axes=[3] interpolation=linear coordinates=half_pixel",
        ),
        (
            "pad %t, %[1,3], %[1,0], %[0,2], %(9.0) mode=constant",
            "pad %x, %[2,1], %[1,0], %[0,2], %(9.0) mode=constant",
        ),
        ("slice %t, %[-2], %[1], %[4], %[2]", "slice %x, %[3], %[1], %[4], %[2]"),
        ("reduce %t, %[1,2] kind=sum keep_axes=true", "reduce %x, %[2,3] kind=sum keep_axes=true"),
    ],
)
def test_a_transpose_sinks_below_a_layer(line, sunk):
    check(f"%y = {line}", f"%t.1 = {sunk}\n%y = transpose %t.1 {LAST}")


@pytest.mark.parametrize(
    ("axes", "after"),
    [
        ("1,2", "%y = reduce %x, %[2,3] kind=max"),
        ("3", "%y = reduce %x, %[1] kind=max"),
        ("1", "%t.2 = reduce %x, %[2] kind=max\n%y = transpose %t.2 perm=[0,2,1]"),
        ("0", "%t.2 = reduce %x, %[0] kind=max\n%y = transpose %t.2 perm=[1,2,0]"),
    ],
)
def test_below_a_reduction_it_loses_the_reduced_axes(axes, after):
    check(f"%y = reduce %t, %[{axes}] kind=max", after)


def test_two_equal_transposes_become_one():
    check(f"%u = transpose %z {LAST}\n%y = sub %t, %u", f"%t.1 = sub %x, %z\n%y = transpose %t.1 {LAST}")


@pytest.mark.parametrize("perm", [LAST, "perm=[1,0,3,2]"])
def test_a_constant_is_moved_at_once(perm):
    count = 3 if perm == LAST else 4
    before = f"{INPUTS}%t = transpose %x {perm}\n%k = constant : f32[{count}]\n%y = mul %t, %k\nreturn %y"
    check_pass(REWRITES, before, f"%t.1 = mul %x, %k.1\n%y = transpose %t.1 {perm}")


def test_other_operands_get_the_inverse_on_the_way_to_channels_last():
    inverse = "perm=[0,3,1,2]"
    check("%y = add %t, %last", f"%t.1 = transpose %last {inverse}\n%t.2 = add %x, %t.1\n%y = transpose %t.2 {LAST}")
    lifted = f"%t.2 = unsqueeze %channels, %[0,1,2]\n%t.3 = transpose %t.2 {inverse}"
    check("%y = add %channels, %t", f"{lifted}\n%t.4 = add %t.3, %x\n%y = transpose %t.4 {LAST}")


def test_an_operand_that_is_only_known_for_now_is_not_made_a_constant():
    lines = "%s = shape %x start=1\n%f = cast %s to=f32\n%y = add %t, %f"
    moved = "%t.2 = unsqueeze %f, %[0,1,2]\n%t.3 = transpose %t.2 perm=[0,3,1,2]\n%t.4 = add %x, %t.3"
    check(lines, f"%s = shape %x start=1\n%f = cast %s to=f32\n{moved}\n%y = transpose %t.4 {LAST}")


@pytest.mark.parametrize(
    "lines",
    [
        "%y = tanh %x",
        "%y = softmax %x axes=[1]",
        "%y = slice %x, %[1], %[1], %[2]",
        "%y = reduce %t kind=sum",
        "%y = reduce %t, %one kind=sum keep_axes=true",
        "%y = mat_mul %t, %channels",
        "%u = transpose %last perm=[0,3,1,2]\n%y = add %u, %x",
        "%v = input : f32[4,2,5,3]\n%u = transpose %v perm=[1,0,2,3]\n%y = add %t, %u",
        "%k = constant : f32[2,1,1,1,1]\n%y = add %t, %k",
        "%v = input : f32[n,3]\n%u = squeeze %v\n%y = add %t, %u",
        "%a = input : f32[2,3,3]\n%u = transpose %a perm=[0,2,1]\n%y = add %u, %a",
    ],
    ids=[
        "no transpose before arithmetic",
        "none before a softmax",
        "none before a slice",
        "all axes",
        "unknown axes",
        "no rule",
        "toward channels-first",
        "two permutations",
        "more axes",
        "unknown rank",
        "its own inverse",
    ],
)
def test_transposes_that_must_stay(lines):
    check(lines, None)


def test_no_transpose_stays_between_two_convolutions():
    before = """
        %x = input : f32[1,4,7,6]
        %w = constant : f32[4,2,3,3]
        %c = conv %x, %w  kernel=[3,3] groups=2
        %t = transpose %c perm=[0,2,3,1]
        %j = concat %t, %t axis=1
        %p = pad %j, %[2], %[2], %[2] mode=edge
        %m = reduce %p, %[2] kind=mean keep_axes=true
        %g = mul %p, %m
        %u = transpose %g perm=[0,3,1,2]
        %y = conv %u, %w kernel=[3,3] groups=2
        return %y
    """
    after = """
        %c = conv %x, %w kernel=[3,3] padding=valid pads=[(0,0),(0,0)] groups=2
        %t.1 = concat %c, %c axis=2
        %t.2 = pad %t.1, %[3], %[2], %[2] mode=edge
        %t.3 = reduce %t.2, %[3] kind=mean keep_axes=true
        %u = mul %t.2, %t.3
        %y = conv %u, %w kernel=[3,3] padding=valid pads=[(0,0),(0,0)] groups=2
    """
    check_pass(optimize, before, after)


def test_an_axis_beside_a_single_scale_may_be_any():
    graph = graph_of(
        "%x = input : i8[2,3]\n%t = transpose %x perm=[1,0]\n%y = dequantize %t, %(0.5), %(0:i8) axis=3\nreturn %y"
    )
    x = np.arange(6, dtype=np.int8).reshape(2, 3)
    np.testing.assert_array_equal(reference(optimize(graph), {"x": x})["y"], x.T / 2)
