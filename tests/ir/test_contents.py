"""Sizes pass through the chains that exporters write. Each case gives a list `%r`, which becomes a shape."""

import numpy as np
import pytest

from nncc.ir.dims import value_at
from nncc.passes.shape_inference import infer_under_guards
from tests.support.graphs import graph_of, reference

START = """
    %x = input : f32[n,3,h]
    %s = shape %x
    %h = gather %s, %[2]
    %real = cast %h to=f32
"""
WHOLE = "\n%r = cast %f to=i64"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("%a = gather %s, %(0)\n%u = unsqueeze %a, %[0]\n%r = concat %u, %[4], %h axis=0", "n,4,h"),
        ("%r = slice %s, %[0], %[-1], %[0], %[-1]", "h,3"),
        ("%p = reduce %s kind=product\n%r = reshape %p, %[1]", "3*h*n"),
        ("%r = reduce %s, %[0] kind=max keep_axes=true", "max(h,max(n,3))"),
        ("%c = cast %s to=i32\n%d = cast %c to=i64\n%r = mul %d, %[1,2,2]", "n,6,2*h"),
        ("%a = add %h, %(7)\n%r = div %a, %(8)", "(h+7)//8"),
        ("%r = mod %h, %(4)", "h-4*(h//4)"),
        ("%r = min %h, %(8)", "min(h,8)"),
        ("%r = tile %h, %[2]", "h,h"),
        ("%r = broadcast %h, %[2]", "h,h"),
        ("%r = scatter_elements %s, %[-2], %h", "n,h,h"),
        ("%e = add %h, %(2)\n%r = range %h, %e, %(1)", "h,h+1"),
        ("%e = concat %s, %[-1] axis=0\n%is = equal %e, %(-1)\n%r = select %is, %(1), %e", "n,3,h,1"),
        ("%is = less %(4), %h\n%r = cast %is to=i64", "min(max(h,4),5)-4"),
        (
            "%p = concat %h, %[1,0,2] axis=0\n%m = reshape %p, %[2,2]\n%b = slice %m, %[0], %[-1], %[-9], %[-1]\n"
            "%t = transpose %b perm=[1,0]\n%r = flatten %t",
            "0,h,2,1",
        ),
        ("%m = mul %real, %(0.5)\n%f = floor %m" + WHOLE, "h//2"),
        ("%m = div %real, %(3.0)\n%f = ceil %m" + WHOLE, "(h+2)//3"),
        ("%f = mul %(0.7), %real" + WHOLE, "(7*h)//10"),
        ("%a = add %real, %(0.5)\n%f = mul %a, %(2.0)" + WHOLE, "2*h+1"),
        ("%c = cast %s to=f32\n%f = mul %c, %[1.0,0.5,2.0]" + WHOLE, "n,1,2*h"),
        ("%m = div %real, %(3.0)\n%f = mul %m, %(3.0)" + WHOLE, "?"),
        ("%a = mul %real, %(9.0)\n%m = div %a, %(3.0)\n%f = div %m, %(3.0)" + WHOLE, "h"),
        ("%a = mul %real, %real\n%m = mul %real, %(0.5)\n%f = div %a, %m" + WHOLE, "2*h"),
        ("%f = div %(12.0), %real" + WHOLE, "?"),
        ("%f = div %real, %(0.0)" + WHOLE, "?"),
        ("%f = max %real, %(4.5)" + WHOLE, "max(2*h,9)//2"),
        ("%f = min %real, %(8.0)" + WHOLE, "min(h,8)"),
        ("%f = sqrt %real" + WHOLE, "?"),
    ],
)
def test_a_computed_shape_is_a_formula_that_a_run_confirms(lines, expected):
    graph = graph_of(f"{START}{lines}\n%y = broadcast %(0.0), %r\nreturn %y")
    assert str(graph.outputs[0].type) == f"f32[{expected}]"
    for h in (1, 4, 5, 10, 21) if expected != "?" else ():
        shape = reference(graph, {"x": np.zeros((2, 3, h))})["y"].shape
        assert shape == tuple(value_at(size, {"n": 2, "h": h}) for size in graph.outputs[0].shape)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("%y = reshape %x, %[0,-1] copy_zeros=true", "n,3*h"),
        ("%t = concat %[-1], %h axis=0\n%y = reshape %x, %t", "3*n,h"),
        ("%y = reshape %x, %[2,-1]", "2,h*n+(h*n)//2"),
        ("%y = slice %x, %[2], %[1], %[END]", "n,3,max(h,1)-1"),
        ("%y = slice %x, %[2], %[0], %[-2]", "n,3,max(h,2)-2"),
        ("%y = slice %x, %[2], %[-1], %[END]", "n,3,min(h,1)"),
        ("%y = slice %x, %[2], %[0], %[1000000000], %[2]", "n,3,(h+1)//2"),
        ("%y = slice %x, %[2], %[-1], %[-END], %[-1]", "n,3,h"),
        ("%half = div %h, %(2)\n%y = slice %x, %[2], %half, %h", "n,3,h-h//2"),
        ("%y = slice %[0,1,2,3], %[0], %[0], %h", "min(h,4)"),
        ("%y = range %(0), %h, %(1)", "h"),
        ("%y = range %h, %(0), %(-3)", "(h+2)//3"),
        ("%y = range %(0.0), %real, %(1.0)", "h"),
        ("%y = pad %x, %[2], %h, %[1] mode=constant", "n,3,2*h+1"),
        ("%y = resize %x, %[1.5] axes=[2] interpolation=linear coordinates=half_pixel", "n,3,h+h//2"),
        ("%y, %places = top_k %x, %h axis=2", "n,3,h"),
    ],
)
def test_layers_take_formulas_as_settings(lines, expected):
    graph = graph_of(f"{START}{lines}\nreturn %y")
    assert str(graph.outputs[0].type).endswith(f"[{expected}]")
    for h in (1, 2, 7):
        shape = reference(graph, {"x": np.zeros((2, 3, h))})["y"].shape
        assert shape == tuple(value_at(size, {"n": 2, "h": h}) for size in graph.outputs[0].shape)


def test_what_overflows_is_left_to_the_run():
    graph = graph_of("%x = input : f32[n,3]\n%s = shape %x\n%m = mul %s, %(1000000000)\n%y = cast %m to=i32\nreturn %y")
    assert graph.outputs[0].data is None
    assert reference(graph, {"x": np.zeros((1, 3))})["y"].tolist() == [10**9, 3 * 10**9 - 2**32]


@pytest.mark.parametrize("op", ["div", "mod", "rem"])
def test_a_division_by_zero_is_left_to_the_run(op):
    graph = graph_of(f"{START}%r = {op} %s, %[1,0,1]\n%y = broadcast %(0.0), %r\nreturn %y")
    assert str(graph.outputs[0].shape[1]) == "?"


def test_floats_that_were_rounded_on_the_way_prove_nothing():
    graph = graph_of(f"""{START}
        %few = min %h, %(9)
        %a = cast %few to=f32
        %b = add %a, %(33554432.0)
        %f = sub %b, %(33554432.0){WHOLE}
        %y = sub %r, %few
        return %y
    """)
    assert graph.outputs[0].data is None
    assert reference(graph, {"x": np.zeros((1, 3, 5))})["y"].tolist() == [-1]


def test_a_scale_that_is_a_quotient_of_sizes_is_known_under_guards_too():
    graph = graph_of(f"""{START}
        %twice = add %real, %real
        %scale = div %twice, %real
        %y = resize %x, %scale axes=[2] interpolation=nearest coordinates=asymmetric
        return %y
    """)
    for typed in (graph, infer_under_guards(graph, {}).graph):
        assert str(typed.outputs[0].type) == "f32[n,3,2*h]"
