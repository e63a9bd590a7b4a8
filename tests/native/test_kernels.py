"""The native back end against the interpreter."""

import ctypes
import math
import mmap
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given

import nncc
from nncc.analysis.samples import sample_inputs
from nncc.execution import job, memory
from nncc.native import compiler, target
from nncc.native.assemble import assemble
from nncc.native.lowering.graph import lower
from nncc.native.plan.verifier import verify
from tests.support.graphs import assert_close, assert_native_is_right, graph_of, reference
from tests.support.plans import check_sizes
from tests.support.random_graphs import graphs


@pytest.fixture(autouse=True)
def verified_plans(monkeypatch):
    def verified(*arguments):
        plan = lower(*arguments)
        if not plan.axes:
            verify(plan)
        return plan

    monkeypatch.setattr(compiler, "lower", verified)


@given(graphs(("conv",), 1))
def test_convolutions(every_width, graph):
    assert {step.backend for step in assert_native_is_right(graph)} <= {"native"}


@given(graphs())
def test_random_graphs(every_width, graph):
    assert_native_is_right(graph)


@given(graphs())
def test_results_do_not_depend_on_the_thread_count(graph):
    feeds = sample_inputs(graph)
    assert_close(nncc.compile(graph, threads=3).run(feeds), nncc.compile(graph, threads=1).run(feeds), 0)


def conv_with_residual(shape, kernel, more=""):
    channels = shape[1]
    window = f"kernel={list(kernel)} padding=same {more}"
    return graph_of(f"""
        %x = input : f32{list(shape)}
        %w = constant : f32{[channels, channels, *kernel]}
        %b = constant : f32[{channels}]
        %c = conv %x, %w, %b {window}
        %s = add %c, %x
        %y = relu %s
        return %y""")


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("shape", "kernel", "more", "scheme"),
    [
        ((2, 72, 30, 27), (3, 3), "", "F(4,3)"),
        ((1, 250, 6, 6), (3, 3), "", "F(2,3)"),
        ((1, 64, 25, 24), (3, 3), "dilations=[2,3]", "F(4,3)"),
        ((1, 64, 19, 20), (5, 5), "", "F(4,5)"),
        ((1, 48, 24, 18), (3, 3), "", "F(6,3)"),
        ((1, 32, 17, 14), (7, 7), "", "F(2,7)"),
        ((1, 32, 20, 21), (4, 6), "", "F(3,6)"),
        ((1, 130, 301), (5,), "dilations=[3]", "F(4,5)"),
    ],
)
def test_winograd(every_width, shape, kernel, more, scheme, threads):
    steps = assert_native_is_right(conv_with_residual(shape, kernel, more), threads=threads)
    assert compiler.host().lanes != 8 or any(scheme in step.kernel for step in steps)


def grouped(shape, groups, kernel, more=""):
    channels = shape[1]
    return graph_of(f"""
        %x = input : f32{list(shape)}
        %w = constant : f32{[channels, channels // groups, *kernel]}
        %b = constant : f32[{channels}]
        %c = conv %x, %w, %b kernel={list(kernel)} padding=same groups={groups} {more}
        %y = relu %c
        return %y""")


@pytest.mark.parametrize(
    ("shape", "groups", "kernel", "more"),
    [
        ((2, 44, 9, 19), 11, (3, 3), ""),
        ((1, 6, 5, 8), 3, (3, 2), "strides=[2,2]"),
        ((1, 268, 7, 7), 67, (3, 3), "dilations=[2,2]"),
        ((1, 20, 30), 5, (9,), ""),
        ((1, 8, 3, 4, 5), 2, (2, 1, 3), ""),
    ],
)
def test_narrow_groups_share_a_vector(every_width, shape, groups, kernel, more):
    steps = assert_native_is_right(grouped(shape, groups, kernel, more))
    assert "narrow groups" in {step.kernel for step in steps}


def test_a_nan_stays_in_its_narrow_group(every_width):
    graph = grouped((1, 32, 4, 4), 8, (3, 3))
    feeds = sample_inputs(graph)
    feeds["x"][0, 5] = np.nan
    assert np.isnan(nncc.compile(graph).run(feeds)["y"]).any((0, 2, 3)).nonzero()[0].tolist() == [4, 5, 6, 7]


@pytest.mark.parametrize("threads", [1, 3])
def test_winograd_serves_wide_groups(every_width, threads):
    steps = assert_native_is_right(grouped((2, 120, 21, 18), 3, (3, 3)), threads=threads)
    assert any("winograd" in step.kernel for step in steps)


def test_concat_slice_and_tails_need_no_step_of_their_own():
    graph = graph_of("""
        %x = input : f32[1,16,1,1]
        %w = constant : f32[19,16,1,1]
        %a = conv %x, %w kernel=[1,1]
        %r = relu %a
        %v = constant : f32[5,16,1,1]
        %b = conv %x, %v kernel=[1,1]
        %j = concat %r, %b axis=1
        %one = constant [1] : i64[1]
        %end = constant [17] : i64[1]
        %s = slice %j, %one, %one, %end
        %y = conv %s, %w kernel=[1,1]
        return %y""")
    assert [step.kernel.split()[0] for step in assert_native_is_right(graph)] == ["conv"] * 3


@pytest.mark.parametrize(
    "function", ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "relu", "sign", "sqrt", "round"]
)
def test_functions_are_accurate_and_keep_special_values(function):
    sizes = np.concatenate([np.geomspace(1e-30, 80, 3000), [0, 88.5, 1e30, math.inf, math.nan, 0.5, 1]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    text = f"%x = input : f32[{len(x)}]\n%y = {function} %x\nreturn %y"
    with np.errstate(over="ignore"):
        exact = reference(graph_of(text.replace("f32", "f64")), {"x": x})["y"].astype(np.float32)
    np.testing.assert_allclose(nncc.compile(graph_of(text)).run({"x": x})["y"], exact, rtol=5e-7, atol=1e-37)


@pytest.mark.parametrize(
    "layer",
    ["pool %x kind=max kernel=[3,3] padding=same", "reduce %x kind=max", "max %w, %x", "conv %x, %w kernel=[1,1]"],
)
def test_nan_propagates(layer):
    graph = graph_of(
        f"%x = input : f32[1,16,5,5]\n%w = constant : f32[1,16,1,1]\n%t = {layer}\n%y = relu %t\nreturn %y"
    )
    feeds = sample_inputs(graph)
    feeds["x"][0, 3, 2, 2] = math.nan
    assert np.isnan(reference(graph, feeds)["y"]).any()
    assert_native_is_right(graph, feeds)


@pytest.mark.skipif(not target.host().is_x86, reason="only x86 has processors that cannot round")
@pytest.mark.parametrize("function", ["floor", "ceil", "round"])
def test_rounding_needs_no_library_on_the_oldest_x86(monkeypatch, function):
    monkeypatch.setattr(compiler, "host", lambda: replace(target.TARGETS["x86-64"], triple=target.host().triple))
    sizes = np.array([0, 0.3, 0.5, 0.7, 1, 1.5, 2.5, 2**23 - 0.5, 2**23 + 1, 1e30, np.inf], np.float32)
    x = np.concatenate([sizes, -sizes])
    graph = graph_of(f"%x = input : f32[{x.size}]\n%y = {function} %x\nreturn %y")
    assert nncc.compile(graph).run({"x": x})["y"].tobytes() == reference(graph, {"x": x})["y"].tobytes()


def test_zeros_of_both_signs_do_not_share_a_kernel():
    for zero, quotient in (("0.0", math.inf), ("-0.0", -math.inf)):
        graph = graph_of(f"%x = input : f32[2]\n%zero = constant [{zero}] : f32[1]\n%y = div %x, %zero\nreturn %y")
        assert nncc.compile(graph).run({"x": [1, 2]})["y"].tolist() == [quotient] * 2


def test_an_index_from_data_is_checked():
    model = nncc.compile(graph_of("%i = input : i64[2]\n%t = constant : f32[5,16]\n%y = gather %t, %i\nreturn %y"))
    with pytest.raises(nncc.NnccError, match="index 1000000000000 is out of range for an axis of size 5"):
        model.run({"i": [0, 10**12]})
    assert model.run({"i": [-5, 4]})["y"].shape == (2, 16)


@pytest.fixture(params=["before", "after"])
def guard_pages(request, monkeypatch):
    """Every input, output, constant and arena lies against a page whose touch kills the process."""

    def guarded(shape, dtype=np.float32):
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        page = mmap.PAGESIZE
        inner = -(-nbytes // page) * page
        raw = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
        for offset in (0, page + inner):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(raw.ctypes.data + offset), page, 0) == 0
        start = page if request.param == "before" else page + inner - nbytes
        return raw[start : start + nbytes].view(dtype).reshape(shape)

    def moved(array):
        copy = guarded(array.shape, array.dtype)
        copy[...] = array
        return copy

    def with_moved_constants(plan, target):
        image = assemble(plan, target)
        return image._replace(table=image.table._replace(constants=tuple(map(moved, image.table.constants))))

    guarded_numpy = SimpleNamespace(
        empty=guarded, asarray=lambda x, order: moved(x), array=np.array, ndarray=np.ndarray
    )
    monkeypatch.setattr(compiler, "assemble", with_moved_constants)
    monkeypatch.setattr(job, "np", guarded_numpy)
    monkeypatch.setattr(memory, "aligned_zeros", lambda nbytes: guarded([nbytes], np.uint8))


@given(graphs())
def test_kernels_stay_in_bounds(guard_pages, graph):
    assert_native_is_right(graph)


def test_one_plan_stays_in_bounds_at_every_size(guard_pages):
    text = """
        %x = input : f32[n,3,h,w]
        %k = constant : f32[19,3,3,3]
        %c = conv %x, %k kernel=[3,3] strides=[2,1] padding=same
        %p = pool %c kind=average kernel=[2,3] padding=same
        %i = arg_max %p axis=3
        %y = softmax %p axes=[2]
        return %y, %i"""
    sizes = [(1, 9, 21), (3, 1, 1), (0, 4, 4), (2, 34, 5)]
    check_sizes(text, *({"n": n, "h": h, "w": w} for n, h, w in sizes))


def test_winograd_stays_in_bounds(guard_pages):
    assert_native_is_right(conv_with_residual((1, 67, 29, 31), (3, 3)))


@pytest.mark.parametrize("window", ["padding=same", "strides=[2,2] padding=same_lower", "dilations=[2,1]"])
def test_a_pointwise_and_a_depthwise_convolution_run_in_bands(monkeypatch, guard_pages, window):
    monkeypatch.setattr(compiler, "host", lambda: replace(target.host(), cache_bytes=64 << 10))
    graph = graph_of(f"""
        %x = input : f32[2,8,97,19]
        %w = constant : f32[36,8,1,1]
        %k = constant : f32[97,1]
        %e = conv %x, %w kernel=[1,1]
        %r = max %e, %k
        %d = constant : f32[36,1,3,3]
        %y = conv %r, %d kernel=[3,3] groups=36 {window}
        return %y""")
    assert "in bands" in "".join(step.kernel for step in assert_native_is_right(graph, threads=2))


@pytest.mark.parametrize(
    "layers",
    [
        "%p = pool %x kind=max kernel=[2,2]\n%y = div %p, %(41.0)",
        "%ones = div %x, %x\n%y = pool %ones kind=average kernel=[11,11] padding=same",
        "%ones = div %x, %x\n%y = pool %ones kind=average kernel=[1,41]",
    ],
)
def test_a_whole_quotient_is_exact(layers):
    model = nncc.compile(graph_of(f"%x = input : f32[1,4,12,50]\n{layers}\nreturn %y"))
    assert (model.run({"x": np.full((1, 4, 12, 50), 41, "f")})["y"] == 1).all()


def test_an_unsigned_number_that_has_wrapped_round_saturates_at_the_top():
    text = "%x = input : i8[3]\n%u = cast %x to=u32\n%f = cast %u to=f32\n%y = quantize %f, %(1.0), %(0:i8)\nreturn %y"
    assert nncc.compile(graph_of(text)).run({"x": np.array([-1, -5, 3], np.int8)})["y"].tolist() == [127, 127, 3]
