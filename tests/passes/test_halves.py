import numpy as np
import pytest

import nncc
from nncc.passes.halves import compute_in_float32
from tests.support.graphs import check_pass, graph_of
from tests.support.models import onnx_model


def check(before, after):
    check_pass(compute_in_float32, before, after)


def test_arithmetic_is_wide_and_the_ends_keep_their_types():
    after = "%t.0 = cast %x to=f32\n%a = neg %t.0\n%t.1 = mul %a, %t.0\n%y = cast %t.1 to=bf16"
    check("%x = input : bf16[9]\n%a = neg %x\n%y = mul %a, %x\nreturn %y", after)


def test_what_only_moves_stored_numbers_stays_narrow():
    check(
        "%x = input : f16[9,2]\n%i = input : i64[3]\n%a = gather %x, %i\n%y = transpose %a perm=[1,0]\nreturn %y", None
    )
    check("%x = input : f32[9]\n%y = neg %x\nreturn %y", None)


def test_a_cache_stays_narrow_and_only_new_cells_are_rounded():
    before = "%past = input : f16[n]\n%x = input : f16[2]\n%new = neg %x\n%y = concat %past, %new axis=0\nreturn %y"
    check(before, "%t.0 = cast %x to=f32\n%new = neg %t.0\n%t.1 = cast %new to=f16\n%y = concat %past, %t.1 axis=0")


SQUARED = "s = Mul(x, x)\n y = Sqrt(s)"
HALF_AND_BACK = "h = Cast <to = 10> (x)\n y = Cast <to = 1> (h)"


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"backend": "interpreter"}], ids=str)
@pytest.mark.parametrize(
    ("dtype", "nodes", "x", "y"),
    [
        ("float16", SQUARED, 3000, 3000),
        ("float16", "s = Mul(x, x)\n l = LeakyRelu(s)\n y = Sqrt(l)", 3000, 3000),
        ("float", HALF_AND_BACK, 2049, 2048),
        (
            "float16",
            """s = Mul(x, x)
            big = Greater(s, x)
            y = If(big) <then_branch = a () => (float16[1] r) { r = Sqrt(s) },
                         else_branch = b () => (float16[1] q) { q = Neg(x) }>""",
            3000,
            3000,
        ),
        (
            "float16",
            """n = Constant <value = int64 {2}> ()
            big = Loop(n, "", x) <body = b (int64 i, bool c, float16[1] s) => (bool d, float16[1] t) {
                d = Identity(c)
                t = Mul(s, x) }>
            less = Div(big, x)
            y = Div(less, x)""",
            3000,
            3000,
        ),
    ],
    ids=["a square", "through a composition", "a cast rounds", "into a branch", "through a loop"],
)
def test_nothing_overflows_between_the_ends(options, dtype, nodes, x, y):
    model = nncc.compile(onnx_model(f"g ({dtype}[1] x) => ({dtype}[1] y) {{ {nodes} }}"), **options)
    result = model.run({"x": [x]})["y"]
    assert (result.tolist(), result.dtype) == ([y], model.inputs[0].dtype)


def test_large_weights_are_not_widened_by_a_pass():
    graph = graph_of("%x = input : f16[2,128]\n%w = constant : f16[128,128]\n%y = mat_mul %x, %w\nreturn %y")
    optimized = nncc.passes.optimize(compute_in_float32(graph))
    assert [value.dtype for value in optimized.values() if value.is_constant] == [np.float16]


def test_halves_that_only_a_branch_has_are_widened_too():
    graph = graph_of("""
        %c = input : bool[]
        %x = input : f32[]
        %y = if %c, %x then={
          %a = input : f32[]
          %h = cast %a to=f16
          %square = mul %h, %h
          %quotient = div %square, %h
          %wide = cast %quotient to=f32
          return %wide
        } otherwise={
          %a = input : f32[]
          return %a
        }
        return %y""")
    assert nncc.compile(graph).run({"c": np.array(True), "x": np.float32(300)})["y"] == 300
