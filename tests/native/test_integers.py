"""Quantised layers give the interpreter's bits, with every dot instruction and at every width."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nncc
from nncc.analysis.samples import sample_inputs
from nncc.native import target
from nncc.native.kernels.dots import DOTS
from tests.support.graphs import graph_of
from tests.support.models import QUANTIZED_CLASSIFIER
from tests.support.plans import check_calls, host_steps
from tests.support.programs import execute, program

DOT_NAMES = list(dict.fromkeys(dot.name for dot in DOTS))


@pytest.fixture(params=DOT_NAMES)
def dot(request, monkeypatch):
    """One that this processor lacks is spelt out, on the same packed words."""
    monkeypatch.setenv("NNCC_DOTS", request.param)
    return request.param


def check(text, *calls, **options):
    graph = graph_of(text)
    plans = check_calls(graph, calls or [sample_inputs(graph)], tolerance=0, **options)
    assert not host_steps(plans[0])
    return plans


def byte(draw, dtype):
    bounds = np.iinfo({"u8": np.uint8, "i8": np.int8}[dtype])
    return f"%({draw(st.sampled_from([0, bounds.min, bounds.max, 77]))}:{dtype})"


@st.composite
def products(draw):
    kind = draw(st.sampled_from(["conv", "conv", "depthwise", "conv_transpose", "mat_mul"]))
    x_type, w_type = draw(st.sampled_from([("u8", "i8"), ("i8", "i8"), ("u8", "u8"), ("i8", "u8")]))
    inputs, outputs = draw(st.integers(1, 37)), draw(st.integers(1, 70))
    sizes, kernel, strides = ([draw(st.integers(*span)) for _ in range(2)] for span in ((5, 12), (1, 5), (1, 2)))
    groups = inputs if kind == "depthwise" else draw(st.sampled_from([1, 1, 2]))
    window = f"kernel={kernel} strides={strides} groups={groups} padding={draw(st.sampled_from(['same', 'valid']))}"
    x_shape, w_shape, op = {
        "conv": ([1, groups * inputs, *sizes], [groups * outputs, inputs, *kernel], f"conv {window}"),
        "depthwise": ([2, inputs, *sizes], [inputs, 1, *kernel], f"conv {window}"),
        "conv_transpose": ([1, inputs, *sizes], [inputs, outputs, *kernel], f"conv_transpose {window} groups=1"),
        "mat_mul": ([*sizes, inputs], [inputs, outputs], "mat_mul"),
    }[kind]
    op = op.replace(f"groups={groups} ", "") if kind == "conv_transpose" else op
    columns = w_shape[0] if kind in ("conv", "depthwise") else outputs
    w_zero = byte(draw, w_type) if w_type == "u8" else "%(0:i8)"
    x_zero = byte(draw, x_type)
    has_seven_bits = w_type == "i8" and draw(st.booleans())
    head = f"""
        %x = input : {x_type}{x_shape}
        %stored = constant : {w_type}{w_shape}
        %w = div %stored, %({1 + has_seven_bits}:{w_type})
        %bias = constant : i32[{columns}]
        %ws.var = constant : f32[{columns}]
    """
    rounding = draw(st.sampled_from([None, "even", "fixed_point"]))
    if rounding is None:
        return f"{head}%y = integer_product %x, {x_zero}, %w, {w_zero}, %bias op=({op})\nreturn %y"
    operands = f"%x, %(0.03), {x_zero}, %w, %ws.var, {w_zero}, %(41.0), {byte(draw, x_type)}, %bias"
    return f"{head}%y = quantized {operands} op=({op}) rounding={rounding}\nreturn %y"


@settings(max_examples=settings().max_examples // 3)
@given(products(), st.sampled_from([1, 3]))
def test_products(dot, width, text, threads):
    check(text, threads=threads)


@pytest.mark.parametrize("weight", [-128, 127, -64, 64, 65])
def test_the_largest_products_do_not_saturate(dot, weight):
    text = f"""
        %x = input : u8[3,1030]
        %w = broadcast %({weight}:i8), %[1030,5]
        %y = integer_product %x, %(0:u8), %w, %(0:i8) op=(mat_mul)
        return %y"""
    y = nncc.compile(graph_of(text)).run({"x": np.full((3, 1030), 255, np.uint8)})["y"]
    assert (y == 1030 * 255 * weight).all()


@pytest.mark.parametrize("name", ["vpdpwssd", "pmaddwd"])
@pytest.mark.parametrize(("channels", "size", "groups"), [(32, 23, 1), (65, 14, 1), (130, 6, 1), (130, 14, 2)])
def test_winograd_is_exact(monkeypatch, width, name, channels, size, groups):
    monkeypatch.setenv("NNCC_DOTS", name)
    text = f"""
        %x = input : u8[2,{channels},{size},{size}]
        %w = constant : i8[{channels},{channels // groups},3,3]
        %y = integer_product %x, %(9:u8), %w, %(0:i8) op=(conv kernel=[3,3] padding=same groups={groups})
        return %y"""
    graph = graph_of(text)
    signs = next(value for value in graph.values() if value.name == "w").data[0] > 0
    worst = np.tile(255 * signs, (2, groups, size, size))[:, :, :size, :size].astype(np.uint8)
    check(text, sample_inputs(graph), {"x": worst})
    assert any("F(" in step.kernel for step in nncc.compile(graph).profile({"x": worst}))


LAYERS = [
    *(
        f"%y = quantized %x, %(0.03), %z, %other, %(0.05), %(3:TYPE), %({unit}), %z op=({op}) rounding={rounding}"
        for op, unit in (("add", 0.07), ("sub", 0.04), ("mul", 0.2))
        for rounding in ("even", "fixed_point")
    ),
    "%y = quantized %x, %(0.03), %z, %(0.011), %(100:u8) op=(identity) rounding=fixed_point",
    "%y = quantized %x, %(0.03), %z, %(0.03), %z op=(pool kind=average kernel=[3,2] padding=same) rounding=fixed_point",
    "%y = pool %x kind=max kernel=[3,3] strides=[2,2] padding=same",
    "%y = pad %x, %[1,2], %[1,0], %[2,3], %z mode=constant",
    "%y = concat %x, %other axis=1",
    "%r = dequantize %x, %(0.03), %z\n%f = tanh %r\n%y = quantize %f, %(0.01), %(0:i8)",
    "%r = dequantize %x, %(0.03), %z\n%y = quantize %r, %(0.001), %(-7:i16)",
    "%r = dequantize %x, %(0.03), %z\n%y, %scale, %zero = dynamic_quantize %r",
]


@pytest.mark.parametrize("dtype", ["u8", "i8"])
@pytest.mark.parametrize("layer", LAYERS)
def test_layers_without_weights(width, dtype, layer):
    head = "%x = input : TYPE[2,19,9,7]\n%other = input : TYPE[2,19,9,7]\n%z = constant [77] : TYPE[]"
    check(f"{head}\n{layer}\nreturn %y".replace("TYPE", dtype))


@given(st.floats(1e-4, 10), st.floats(1e-4, 10), st.sampled_from(["add", "sub"]))
def test_fixed_point_sums_of_all_pairs_of_bytes(first, second, op):
    operands = f"%x, %({first:.8f}), %(-128:i8), %other, %({second:.8f}), %(127:i8), %({first + second:.8f}), %(3:i8)"
    text = f"""%x = input : i8[256,1]
        %other = input : i8[256]
        %y = quantized {operands} op=({op}) rounding=fixed_point
        return %y"""
    every = np.arange(-128, 128, dtype=np.int8)
    check(text, {"x": every[:, None], "other": every})


def test_one_plan_serves_every_size(dot):
    text = QUANTIZED_CLASSIFIER.replace("1,3,16,16", "n,3,h,w").partition("%flat =")[0] + "return %p"
    random = np.random.default_rng(0)
    calls = [
        {"x": random.integers(-128, 128, (n, 3, h, w), np.int8)} for n, h, w in [(1, 16, 16), (2, 9, 31), (1, 40, 5)]
    ]
    assert len(check(text, *calls)) == 1


def test_weights_that_are_inputs():
    check("""
        %x = input : u8[2,5,9]
        %w = input : i8[2,9,6]
        %y = integer_product %x, %(3:u8), %w, %(-5:i8) op=(mat_mul)
        return %y""")


def test_an_unknown_instruction_is_named(monkeypatch):
    monkeypatch.setenv("NNCC_DOTS", "vpdpbusd,vnni")
    graph = graph_of(QUANTIZED_CLASSIFIER)
    with pytest.raises(nncc.InputError, match='NNCC_DOTS names "vnni", but there are only vpdpbusd'):
        nncc.compile(graph).run(sample_inputs(graph))


@pytest.mark.parametrize(
    ("name", "instruction"),
    [
        ("x86-64", "pmaddwd"),
        ("x86-64-avx2", "vpmaddwd"),
        ("x86-64-avx2-vnni", "vpdpbusd"),
        ("x86-64-avx512", "vpmaddwd"),
        ("x86-64-avx512-vnni", "vpdpbusd"),
        ("aarch64", "mla"),
        ("aarch64-dotprod", "sdot"),
    ],
)
def test_each_target_uses_its_instruction_and_no_library(tmp_path, name, instruction):
    code, _ = nncc.build(graph_of(QUANTIZED_CLASSIFIER), tmp_path, target=name)
    objdump = program(f"{target.TARGETS[name].triple.partition('-')[0]}-linux-gnu-objdump")
    assert instruction.encode() in execute(objdump, "-d", code)
    assert b"*UND*" not in execute(objdump, "-t", code)
