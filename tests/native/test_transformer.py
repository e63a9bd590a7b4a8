"""Attention, norms, caches and narrow weights against the interpreter."""

import re
import tracemalloc
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nncc
from nncc.analysis.samples import sample_inputs
from nncc.native import compiler, target
from tests.support.graphs import assert_close, graph_of, reference
from tests.support.models import onnx_model
from tests.support.plans import check_calls, check_sizes, feeds_at, host_steps
from tests.support.programs import execute, program

few = settings(max_examples=settings().max_examples // 2)


def kernels(text, **options):
    graph = graph_of(text)
    return [step.kernel for step in nncc.compile(graph, **options).profile(sample_inputs(graph))]


@st.composite
def attentions(draw):
    depth, width = (draw(st.sampled_from([3, 16, 20, 64])) for _ in range(2))
    group, stored = draw(st.sampled_from([1, 1, 3])), draw(st.sampled_from(["f32", "f32", "f16", "bf16"]))
    masks = draw(st.sampled_from(["", ", %bias", ", %(0.0), %ends", ", %bias, %ends, %starts"]))
    is_blind = "zeros_if_blind=true" if "starts" in masks or draw(st.booleans()) else ""
    keys = draw(
        st.sampled_from(
            [f"[b,2,t,{depth}]\n%k = identity %keys", f"[1,{depth},t,2]\n%k = transpose %keys perm=[0,3,2,1]"]
        )
    )
    return f"""
        %q = input : f32[b,{2 * group},s,{depth}]
        %keys = input : {stored}{keys}
        %v = input : {stored}[b,2,t,{width}]
        %bias = input : f32[{draw(st.sampled_from(["b,1,1,t", "s,t", f"{2 * group},s,1"]))}]
        %ends = input : i64[b,1,s,1]
        %starts = input : i64[s,1]
        %wide_k = cast %k to=f32
        %wide_v = cast %v to=f32
        %y = attention %q, %wide_k, %wide_v{masks} group={group} softcap={draw(st.sampled_from([0, 0, 2]))} {is_blind}
        return %y"""


@few
@given(attentions(), st.sampled_from([1, 3]))
def test_attention(width, text, threads):
    graph, random = graph_of(text), np.random.default_rng(0)
    calls = []
    for b, s, t in [(2, 7, 19), (1, 1, 300), (2, 3, 5), (1, 45, 130), (2, 9, 0), (1, 0, 4)]:
        feeds = feeds_at(graph, b=b, s=s, t=t)
        feeds["ends"] = random.integers(1, t + 9, feeds["ends"].shape)
        feeds["starts"] = random.integers(-5, t // 2 + 1, feeds["starts"].shape)
        calls.append(feeds)
    assert not host_steps(check_calls(graph, calls, threads=threads)[0])


MASKED = """
    %q = input : f32[2,s,16]
    %k = input : f32[2,t,16]
    %v = input : f32[2,t,8]
    %bias = input : f32[s,t]
    %y = attention %q, %k, %v, %bias
    return %y"""


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min, -1e4])
@pytest.mark.parametrize("queries", [2, 150])
def test_masks_that_hide_whole_blocks_and_whole_rows(hidden, queries):
    graph = graph_of(MASKED)
    feeds = feeds_at(graph, s=queries, t=200)
    rows, columns = np.ogrid[:queries, :200]
    is_seen = (columns <= rows + 70) & (columns >= 66) & (rows != 1)
    feeds["bias"] = np.where(is_seen, 0, hidden).astype(np.float32)
    check_calls(graph, [feeds], tolerance=2e-3 if hidden == -1e4 else 1e-4)


@pytest.mark.parametrize("queries", [1, 40])
def test_nan_survives_in_its_own_row(queries):
    graph = graph_of(MASKED)
    feeds = feeds_at(graph, s=queries, t=70)
    feeds["q"][1, 0, 3] = np.nan
    check_calls(graph, [feeds])


def test_memory_grows_linearly_and_shared_heads_are_not_copied():
    text = """
        %q = input : f32[1,4,n,16]
        %cache = input : f32[1,2,n,16]
        %apart = unsqueeze %cache, %[2]
        %copies = broadcast %apart, %[2,1,1]
        %heads = flatten %copies start=1 end=3
        %keys = transpose %heads perm=[0,1,3,2]
        %scores = mat_mul %q, %keys
        %shares = softmax %scores axes=[3]
        %y = mat_mul %shares, %heads
        return %y"""
    check_sizes(text, {"n": 50}, {"n": 1})
    assert kernels(text) == ["attention"]
    graph = graph_of(text)
    model, feeds = nncc.compile(graph), feeds_at(graph, n=4000)
    model.run(feeds_at(graph, n=9))
    tracemalloc.start()
    model.run(feeds)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * feeds["q"].nbytes


@pytest.mark.parametrize("columns", [1, 7, 16, 70, 384])
@pytest.mark.parametrize("rms", ["true", "false"])
def test_a_norm_is_one_step_with_its_residual_and_its_tail(width, columns, rms):
    text = f"""
        %x = input : f32[b,3,{columns}]
        %skip = input : f32[b,3,{columns}]
        %gain = constant : f32[{columns}]
        %sum = add %x, %skip
        %normal = layer_norm %sum, %gain, %gain epsilon=0.01 rms={rms}
        %y = tanh %normal
        return %y"""
    check_sizes(text, {"b": 2}, {"b": 0}, {"b": 300}, threads=2)
    assert kernels(text) == ["norm"]


def test_a_norm_keeps_a_small_spread_around_a_large_mean():
    graph = graph_of("%x = input : f32[3,100]\n%y = layer_norm %x epsilon=0\nreturn %y")
    check_calls(graph, [{"x": sample_inputs(graph)["x"] + 1000}], tolerance=1e-3)


@pytest.mark.parametrize("options", ["", "interleaved=true"])
def test_rotary_is_one_step(options):
    text = (
        f"%x = input : f32[2,3,n,32]\n%table = input : f32[n,16]\n%y = rotary %x, %table, %table {options}\nreturn %y"
    )
    check_sizes(text, {"n": 5}, {"n": 1})
    assert kernels(text) == ["elementwise"]


@pytest.mark.parametrize(("dtype", "cell"), [("f32", "20"), ("f16", "3"), ("u8", "2,9")])
def test_append(dtype, cell):
    graph = graph_of(f"""
        %past = input : {dtype}[2,3,p,{cell}]
        %new = input : {dtype}[2,3,n,{cell}]
        %starts = input : i64[2]
        %length = input : i64[]
        %y = append %past, %new, %starts, %length axis=2
        return %y""")
    cases = [
        (4, 2, [4, 1], 7),
        (0, 3, [0, 0], 3),
        (9, 1, [2, 8], 9),
        (4, 2, [5, 0], 9),
        (4, 2, [-1, 0], 6),
        (4, 2, [4, 4], 5),
    ]
    calls = [
        feeds_at(graph, p=p, n=n) | {"starts": np.array(starts), "length": np.array(size)}
        for p, n, starts, size in cases
    ]
    check_calls(graph, calls, tolerance=0)


@st.composite
def narrow_products(draw):
    depth, columns = draw(st.sampled_from([8, 24, 96, 136])), draw(st.sampled_from([4, 20, 100]))
    bits, to = draw(st.sampled_from([2, 4, 4, 8])), draw(st.sampled_from(["u8", "i8"]))
    block, depth_axis = draw(st.sampled_from([0, 16, 32, 32])), draw(st.integers(0, 1))
    step = 1 if depth_axis == 0 else -1
    rows, last = [depth, columns][::step]
    scales = [-(-depth // block), columns][::step] if block else [columns]
    stored = f"%codes = constant : {to}[{rows},{last}]"
    if bits < 8:
        stored = f"%packed = constant : u8[{rows},{last * bits // 8}]\n%codes = unpack %packed bits={bits} to={to}"
    zero = draw(st.sampled_from(["%zeros", f"%({0 if to == 'i8' else 2 ** (bits - 1)}:{to})", f"%(1:{to})"]))
    return f"""
        %x = input : f32[b,n,{depth}]
        {stored}
        %scales.var = constant : f32{scales}
        %zeros = constant : {to}{scales}
        %w = dequantize %codes, %scales.var, {zero} axis={depth_axis if block else 1 - depth_axis} block={block}
        %weights = transpose %w perm={[0, 1][::step]}
        %left = {f"round_blocks %x block={block}" if block and draw(st.booleans()) else "identity %x"}
        %product = mat_mul %left, %weights
        %y = mul %product, %(0.01)
        return %y"""


@few
@pytest.mark.parametrize("dot", ["", "pmaddubsw", "sdot", "plain"])
@given(narrow_products())
def test_integer_weights_stay_narrow(monkeypatch, width, dot, text):
    monkeypatch.setenv("NNCC_DOTS", dot)
    (plan,) = check_sizes(text, {"b": 2, "n": 7}, {"b": 1, "n": 1}, {"b": 1, "n": 0}, threads=2)
    assert any(getattr(step, "label", "").startswith("matmul u") for step in plan.steps)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize(("shape", "perm"), [("131,70", "0,1"), ("9,1000", "1,0")])
def test_weights_of_16_bits_stay_narrow(width, dtype, shape, perm):
    depth = shape.split(",")[int(perm[0])]
    text = f"""%x = input : f32[n,{depth}]
        %stored = constant : {dtype}[{shape}]
        %wide = cast %stored to=f32
        %w = transpose %wide perm=[{perm}]
        %y = mat_mul %x, %w
        return %y"""
    check_sizes(text, {"n": 13}, {"n": 1})
    assert kernels(text)[-1].startswith(f"matmul {dtype}")


def test_float32_weights_that_bfloat16_holds_are_packed_so():
    exact = np.random.default_rng(0).normal(size=(300, 9000)).astype(ml_dtypes.bfloat16).astype(np.float32)
    inexact = exact.copy()
    inexact[-1, -1] += 2**-20
    for weights, is_halved in ((exact, True), (inexact, False)):
        graph = nncc.load(onnx_model("g (float[n,300] x) => (float[n,9000] y) { y = MatMul(x, w) }", w=weights))
        (plan,) = check_calls(graph, [feeds_at(graph, n=1), feeds_at(graph, n=9)])
        assert (sum(array.nbytes for array in plan.constants()) < 0.6 * weights.nbytes) == is_halved


@pytest.mark.parametrize("has_instructions", [True, False])
@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_casts_of_every_16_bit_float_and_of_every_tie(monkeypatch, has_instructions, name, dtype):
    if not has_instructions:
        monkeypatch.setattr(target.Target, "converts_halves", False)
        monkeypatch.setattr(
            compiler, "host", lambda: replace(target.host(), registers=15)
        )  # so that no kernel is at hand
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    widen = nncc.compile(graph_of(f"%x = input : {name}[n]\n%y = cast %x to=f32\nreturn %y"))
    narrow = nncc.compile(graph_of(f"%x = input : f32[n]\n%y = cast %x to={name}\nreturn %y"))
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        ties = wide[:-1] / 2 + wide[1:] / 2
        x = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), np.float32([65520, 1e30])])
        np.testing.assert_array_equal(widen.run({"x": every})["y"], wide)
        np.testing.assert_array_equal(narrow.run({"x": x})["y"].astype(np.float32), x.astype(dtype).astype(np.float32))


LAYER = """
    %x = input : f32[1,2,9,32]
    %half = cast %x to=f16
    %wide = cast %half to=f32
    %normal = layer_norm %wide epsilon=0.1
    %mixed = attention %normal, %wide, %wide
    %packed = constant : u8[20,16]
    %scales = constant : f32[20,1]
    %codes = unpack %packed bits=4
    %w = dequantize %codes, %scales, %(8:u8) axis=1 block=32
    %weights = transpose %w perm=[1,0]
    %rounded = round_blocks %mixed block=32
    %y = mat_mul %rounded, %weights
    return %y"""


@pytest.mark.parametrize("name", target.TARGETS)
def test_no_target_needs_a_library(tmp_path, name):
    code, _ = nncc.build(graph_of(LAYER), tmp_path, target=name)
    if name == "wasm32":
        execute(program("wasm-ld"), "--no-entry", "--export-all", code, "-o", tmp_path / "net.wasm")
    else:
        assert not re.search(rb"UND \w", execute(program("readelf"), "--symbols", code))


RESIDUAL = """
    %x = input : f32[1,35,n,12]
    %w = constant : f32[35,35,3,3]
    %point = constant : f32[35,35,1,1]
    %first = conv %x, %w kernel=[3,3] padding=same
    %second = conv %first, %point kernel=[1,1]
    %sum = add %second, %first
    %m = constant : f32[12,7]
    %y = mat_mul %sum, %m
    return %y"""


def test_products_in_bfloat16_are_near_and_only_on_request(monkeypatch, width):
    monkeypatch.setenv("NNCC_DOTS", "vdpbf16ps")
    graph = graph_of(RESIDUAL)
    feeds = feeds_at(graph, n=13)
    expected = reference(graph, feeds)["y"]
    check_calls(graph, [feeds, feeds_at(graph, n=1)], tolerance=0.05, precision="bf16")
    error = abs(nncc.compile(graph, precision="bf16").run(feeds)["y"] - expected).max() / abs(expected).max()
    assert 1e-4 < error < 1e-2
    check_calls(graph, [feeds])


def test_without_the_instruction_bf16_is_float32(monkeypatch):
    monkeypatch.setenv("NNCC_VECTOR_BITS", "256")
    graph = graph_of(RESIDUAL)
    feeds = feeds_at(graph, n=13)
    assert_close(nncc.compile(graph, precision="bf16").run(feeds), nncc.compile(graph).run(feeds), 0)


def test_strict_precision_has_no_winograd_and_others_are_refused():
    assert any("winograd" in kernel for kernel in kernels(RESIDUAL))
    assert not any("winograd" in kernel for kernel in kernels(RESIDUAL, precision="strict"))
    with pytest.raises(nncc.InputError, match="'f32', 'bf16', 'strict', not 'f16'"):
        nncc.compile(graph_of(RESIDUAL), precision="f16")
