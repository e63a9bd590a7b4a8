import numpy as np
import pytest

from nncc.ir import ops
from nncc.ir.types import INT8, UINT8
from nncc.passes import optimize, pads, transposes
from nncc.passes.constants import fold_constants
from nncc.passes.driver import apply_rewrites
from nncc.passes.expansion import expand
from nncc.passes.quantized import compute_in_integers, fusing, hoisting, spelt_out, tables
from nncc.passes.quantized.signs import with_bytes_as
from tests.support.graphs import check_pass, graph_of, reference
from tests.support.models import QUANTIZED_CLASSIFIER

# With scales that are powers of two, float arithmetic is exact, so not even a tie may differ.
HEAD = """
    %x = input : u8[1,2,5,4]
    %other = input : u8[1,2,5,4]
    %float = input : f32[1,2,5,4]
    %computed = input : f32[]
    %s = constant [0.125] : f32[]
    %z = constant [100] : u8[]
    %t = constant [16] : f32[]
    %u = constant [90] : u8[]
    %w = constant : i8[2,2,3,3]
    %m = constant : i8[4,3]
    %ws = constant [0.5,0.25] : f32[2]
    %wz = constant [0] : i8[]
    %bias = constant : i32[2]
    %none = constant [0] : i32[]
    %real = dequantize %x, %s, %z
"""
REAL = "%real = dequantize %x, %s, %z"
WEIGHTS = "%weights = dequantize %w, %ws, %wz axis=0"
WINDOW = "kernel=[3,3] padding=valid pads=[(0,0),(0,0)]"
MAX_POOL = f"kind=max {WINDOW}"


def check(run, before, after):
    def and_folded(graph):
        return fold_constants(run(graph) if callable(run) else apply_rewrites(graph, run))

    head = HEAD if "%real" in before else HEAD.replace(REAL, "")
    check_pass(and_folded, f"{head}{before}\nreturn %y", after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            f"""{WEIGHTS}
            %b = dequantize %bias, %[0.0625,0.03125], %none axis=0
            %c = conv %real, %weights, %b {WINDOW}""",
            f"%y = quantized %x, %s, %z, %w, %ws, %wz, %t, %u, %bias op=(conv {WINDOW})",
        ),
        (
            f"""{WEIGHTS}
            %b = dequantize %bias, %s, %none
            %c = conv %real, %weights, %b {WINDOW}""",
            f"""%b = dequantize %bias, %s, %none
            %y = quantized %x, %s, %z, %w, %ws, %wz, %t, %u, %b op=(conv {WINDOW})""",
        ),
        (
            f"%weights = dequantize %w, %ws, %wz axis=1\n%c = conv_transpose %real, %weights {WINDOW}",
            f"%y = quantized %x, %s, %z, %w, %ws, %wz, %t, %u op=(conv_transpose {WINDOW})",
        ),
        (
            """%weights = dequantize %m, %s, %wz
            %p = mat_mul %real, %weights
            %b = constant [1,2,3] : f32[3]
            %c = add %b, %p""",
            "%y = quantized %x, %s, %z, %m, %s, %wz, %t, %u, %b op=(mat_mul)",
        ),
        (
            "%second = dequantize %other, %t, %u\n%c = sub %real, %second",
            "%y = quantized %x, %s, %z, %other, %t, %u, %t, %u op=(sub)",
        ),
    ],
    ids=["a bias in steps", "a bias with a scale of its own", "transposed", "a matrix and its bias", "a difference"],
)
def test_a_layer_between_quantizers_is_fused(before, after):
    check([fusing.fuse_quantizers], f"{before}\n%y = quantize %c, %t, %u", after)


def test_the_axis_of_the_scales_follows_a_transpose_of_the_weights():
    before = """
        %rows = constant : i8[2,4]
        %weights = dequantize %rows, %ws, %wz axis=0
        %turned = transpose %weights perm=[1,0]
        %c = mat_mul %real, %turned
        %y = quantize %c, %t, %u"""
    check([fusing.fuse_quantizers], before, "%y = quantized %x, %s, %z, %t.0, %ws, %wz, %t, %u op=(mat_mul)")


@pytest.mark.parametrize(
    "before",
    [
        f"{WEIGHTS}\n%c = conv %float, %weights {WINDOW}\n%y = quantize %c, %t, %u",
        f"%weights = dequantize %w, %ws, %wz axis=1\n%c = conv %real, %weights {WINDOW}\n%y = quantize %c, %t, %u",
        f"{WEIGHTS}\n%c = conv %real, %weights {WINDOW}\n%y = quantize %c, %ws, %u axis=1",
        f"{WEIGHTS}\n%c = conv %real, %weights {WINDOW}\n%y = quantize %c, %t, %(0:i16)",
        "%c = add %real, %float\n%y = quantize %c, %t, %u",
        "%c = add %real, %real\n%q = quantize %c, %t, %u\n%back = cast %q to=f32\n%y = add %back, %c",
    ],
    ids=["a float input", "scales along the sum", "a result by channel", "16 bits", "a float term", "a second reader"],
)
def test_what_is_not_fused(before):
    check([fusing.fuse_quantizers], before, None)


def test_a_product_whose_result_stays_real_is_summed_in_integers():
    after = f"""
        %t.0 = integer_product %x, %z, %w, %wz op=(conv {WINDOW})
        %t.1 = cast %t.0 to=f32
        %y = mul %t.1, %t.2"""
    check([fusing.sum_in_integers], f"{WEIGHTS}\n%y = conv %real, %weights {WINDOW}", after)
    check([fusing.sum_in_integers], f"{WEIGHTS}\n%y = conv %float, %weights {WINDOW}", None)


@pytest.mark.parametrize(
    ("mover", "on_integers"),
    [
        (f"pool %real {MAX_POOL}", f"pool %x {MAX_POOL}"),
        ("transpose %real perm=[0,3,1,2]", "transpose %x perm=[0,3,1,2]"),
        ("concat %real, %real axis=1", "concat %x, %x axis=1"),
        ("relu %real", "max %x, %t.0"),
        ("pad %real, %[2], %[1], %[2] mode=constant", "pad %x, %[2], %[1], %[2], %t.0 mode=constant"),
    ],
)
def test_what_only_picks_elements_works_on_the_integers(mover, on_integers):
    check(hoisting.REWRITES, f"%moved = {mover}\n%y = quantize %moved, %s, %z", f"%y = {on_integers}")


def test_a_relu_that_saturation_repeats_is_dropped():
    before = "%c = add %real, %real\n%r = relu %c\n%y = quantize %r, %s, %(0:u8)"
    check(hoisting.REWRITES, before, f"{REAL}\n%c = add %real, %real\n%t.0 = quantize %c, %s, %(0)\n%y = identity %t.0")


@pytest.mark.parametrize(
    "before",
    [
        "%p = pool %real kind=average kernel=[2,2]\n%y = quantize %p, %s, %z",
        "%p = pool %float kind=max kernel=[2,2]\n%y = quantize %p, %s, %z",
        "%p = relu %real\n%y = quantize %p, %computed, %z",
        "%p = transpose %real perm=[0,3,1,2]\n%y = quantize %p, %ws, %z axis=2",
        "%y = quantize %real, %t, %z",
        "%y = quantize %real, %s, %u",
        "%q = quantize %float, %s, %z\n%y = dequantize %q, %s, %z",
        "%y = max %x, %z",
    ],
)
def test_no_rounding_is_moved_or_lost(before):
    check(hoisting.REWRITES, before, None)


@pytest.mark.parametrize("dtype", ["u8", "i8"])
def test_a_function_of_one_byte_becomes_a_table(dtype):
    before = f"""
        %x = input : {dtype}[40,30]
        %real = dequantize %x, %(0.05), %(17:{dtype})
        %gate = sigmoid %real
        %swish = mul %gate, %real
        %y = quantize %swish, %(0.03), %(-100:i8)
        return %y"""
    check_pass(tables.REWRITES, before, "%t.0 = cast %x to=i32\n%y = gather %t.1, %t.0")


@pytest.mark.parametrize(
    "layer", ["relu %real", "mul %real, %float", "softmax %real axes=[1]", "mul %real, %[1.0,2.0,3.0,4.0]"]
)
def test_what_is_no_table(layer):
    check(tables.REWRITES, f"%f = {layer}\n%y = quantize %f, %s, %z", None)


@pytest.mark.parametrize("weights", ["[-128,127,3,4]", "[-200,55,3,4]"])
def test_int32_arithmetic_on_bytes_is_an_integer_product(weights):
    before = f"""
        %wide = cast %x to=i32
        %centred = sub %wide, %(100:i32)
        %k = constant {weights} : i32[4,1]
        %y = mat_mul %centred, %k"""
    check(spelt_out.REWRITES, before, "%y = integer_product %x, %t.0, %t.1, %t.2 op=(mat_mul)")


@pytest.mark.parametrize(("zero", "weights"), [(300, "[1,2,3,4]"), (100, "[-200,56,3,4]")])
def test_int32_arithmetic_on_more_than_bytes_stays(zero, weights):
    before = f"""
        %wide = cast %x to=i32
        %centred = sub %wide, %({zero}:i32)
        %k = constant {weights} : i32[4,1]
        %y = mat_mul %centred, %k"""
    check(spelt_out.REWRITES, before, None)


@pytest.mark.parametrize(
    "reader", ["quantized {}, %s, %z, %w, %ws, %wz, %t, %u", "integer_product {}, %z, %w, %wz"], ids=str.split
)
def test_only_a_pad_of_the_zero_point_is_folded(reader):
    def before(fill):
        return (
            f"%p = pad %x, %[2,3], %[1,0], %[2,1], {fill} mode=constant\n%y = {reader.format('%p')} op=(conv {WINDOW})"
        )

    folded = f"%y = {reader.format('%x')} op=(conv kernel=[3,3] padding=custom pads=[(1,2),(0,1)])"
    check(pads.REWRITES, before("%z"), folded)
    check(pads.REWRITES, before("%(0:u8)"), None)


def test_a_transpose_sinks_below_quantizers_and_takes_their_axis_along():
    turned = "%turned = transpose %x perm=[0,2,3,1]"
    after = "%t.0 = dequantize %x, %ws, %z axis=1\n%y = transpose %t.0 perm=[0,2,3,1]"
    check(transposes.REWRITES, f"{turned}\n%y = dequantize %turned, %ws, %z axis=3", after)
    average = "quantized %turned, %s, %z, %s, %z op=(pool kind=average kernel=[2,2])"
    check(transposes.REWRITES, f"{turned}\n%y = {average}", None)


def test_expanding_stops_at_what_is_kept():
    after = f"""
        %t.0 = integer_product %x, %z, %w, %wz op=(conv {WINDOW})
        %t.1 = cast %t.0 to=f32
        %t.2 = mul %t.1, %t.3
        %y = quantize %t.2, %t.4, %u"""
    before = f"%y = quantized %x, %s, %z, %w, %ws, %wz, %t, %u op=(conv {WINDOW})"
    check(lambda graph: expand(graph, lambda node: not isinstance(node.op, ops.Quantized)), before, after)
    check(lambda graph: expand(graph, lambda node: True), before, None)
    plain = expand(graph_of(QUANTIZED_CLASSIFIER), lambda node: False)
    assert not any(isinstance(node.op, ops.Quantizing) for node in plain.nodes)


def test_activations_change_their_sign_between_the_ends():
    before = f"""
        %c = quantized %x, %s, %z, %w, %ws, %wz, %t, %u op=(conv {WINDOW})
        %y = pool %c kind=max kernel=[2,2] padding=same"""
    after = f"""
        %t.0 = xor %x, %t.1
        %t.2 = cast %t.0 to=i8
        %t.3 = quantized %t.2, %s, %t.4, %w, %ws, %wz, %t, %t.5 op=(conv {WINDOW})
        %t.6 = pool %t.3 kind=max kernel=[2,2] padding=same pads=[(0,1),(0,1)]
        %t.7 = xor %t.6, %t.8
        %y = cast %t.7 to=u8"""
    check(lambda graph: with_bytes_as(graph, INT8), before, after)
    check(lambda graph: with_bytes_as(graph, UINT8), before, None)


@pytest.mark.parametrize("for_export", [False, True])
def test_no_pass_widens_stored_weights(for_export):
    text = f"""{HEAD}
        {WEIGHTS}
        %c = conv %float, %weights {WINDOW}
        %k = constant : f32[2,1,1]
        %y = mul %c, %k
        return %y"""
    graph = optimize(graph_of(text), for_export=for_export)
    assert {value.dtype for value in graph.values() if value.is_constant and value.shape == (2, 2, 3, 3)} == {INT8}


def test_a_float_graph_is_left_alone():
    graph = graph_of("%x = input : u8[3]\n%y = max %x, %(0:u8)\nreturn %y")
    assert compute_in_integers(graph) is graph


def test_a_number_after_a_product_of_unknown_rank_is_no_bias():
    graph = graph_of("""
        %x = input : i8[*]
        %w = constant : i8[4,3]
        %a = dequantize %x, %(0.1), %(0:i8)
        %b = dequantize %w, %(0.01), %(0:i8)
        %product = mat_mul %a, %b
        %sum = add %product, %(0.5)
        %y = quantize %sum, %(0.1), %(0:i8)
        return %y""")
    feeds = {"x": np.ones((2, 4), np.int8)}
    np.testing.assert_array_equal(reference(optimize(graph), feeds)["y"], reference(graph, feeds)["y"])
