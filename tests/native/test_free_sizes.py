"""One plan against the interpreter at many sizes, with the verifier at each."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import nncc
from nncc.ir import ops
from nncc.native import code, compiler, target
from nncc.passes.dead_code import pruned
from nncc.runtime import variants
from tests.support.free_graphs import drawn_sizes, free_graph
from tests.support.graphs import assert_close, graph_of, reference
from tests.support.plans import check_calls, check_sizes, feeds_at, host_steps, watched_plans

PICTURES = [
    {"n": n, "h": h, "w": w} for n, h, w in [(1, 20, 23), (2, 1, 1), (0, 5, 5), (1, 2, 9), (3, 8, 3), (1, 41, 37)]
]
LENGTHS = [{"b": b, "n": n} for b, n in [(1, 7), (1, 1), (2, 0), (0, 3), (3, 33), (1, 100), (2, 1)]]


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed):
    graph = pruned(free_graph(seed, 1 + seed % 3))
    check_calls(graph, [feeds_at(graph, **sizes) for sizes in drawn_sizes(seed, 12)], threads=1 + seed % 3)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "layer",
    [
        "%k = constant : f32[20,16,3,3]\n%y = conv %x, %k kernel=[3,3] padding=same",
        "%k = constant : f32[5,16,3,2]\n%y = conv %x, %k kernel=[3,2] strides=[2,3] padding=same_lower",
        "%k = constant : f32[6,8,1,1]\n%y = conv %x, %k kernel=[1,1] groups=2",
        "%k = constant : f32[16,1,5,5]\n%y = conv %x, %k kernel=[5,5] strides=[2,2] groups=16 padding=same",
        "%k = constant : f32[16,3,4,3]\n%y = conv_transpose %x, %k kernel=[4,3] strides=[2,5] padding=same",
        "%y = pool %x kind=average kernel=[3,3] strides=[2,2] padding=same",
        "%y = pool %x kind=average_padded kernel=[2,3] strides=[2,2] rounding=ceil padding=custom pads=[(1,1),(2,1)]",
        "%y = pool %x kind=max kernel=[2,2] dilations=[3,1] padding=custom pads=[(4,4),(1,0)]",
        "%y = reduce %x, %[2,3] kind=mean",
        "%y = softmax %x axes=[2] log=true",
        "%y = lrn %x size=4 alpha=0.5 beta=0.75 bias=1.0",
        "%y = pad %x, %[2,3], %[2,0], %[1,3] mode=edge",
        "%y = tile %x, %[2,1,3,1]",
        "%t = transpose %x perm=[0,2,3,1]\n%y = flatten %t start=1",
    ],
)
def test_layers_of_pictures(layer, threads):
    check_sizes(f"%x = input : f32[n,16,h,w]\n{layer}\nreturn %y", *PICTURES, threads=threads)


def test_free_channels_and_weights_that_are_an_input():
    check_sizes(
        """
        %x = input : f32[1,c,h,6]
        %k = input : f32[m,c,2,2]
        %p = pool %x kind=max kernel=[2,2] padding=same
        %y = conv %p, %k kernel=[2,2] padding=same
        return %y""",
        *({"c": c, "h": h, "m": m} for c, h, m in [(3, 4, 5), (1, 1, 1), (19, 7, 33), (8, 2, 0)]),
    )


@pytest.mark.parametrize("target_sizes", ["%[2.0,0.5]", "%sizes"])
@pytest.mark.parametrize("interpolation", ["nearest", "nearest nearest=floor", "linear", "cubic exclude_outside=true"])
@pytest.mark.parametrize("coordinates", [c.value for c in ops.Coordinates if "crop" not in c.value])
def test_resizing_makes_its_tables_at_run_time(coordinates, interpolation, target_sizes):
    check_sizes(
        f"""
        %x = input : f32[1,3,h,w]
        %like = input : f32[i,j]
        %sizes = shape %like
        %y = resize %x, {target_sizes} axes=[2,3] coordinates={coordinates} interpolation={interpolation}
        return %y""",
        *(
            dict(zip("hwij", sizes, strict=True))
            for sizes in [(4, 7, 9, 3), (1, 1, 5, 1), (6, 10, 6, 25), (9, 3, 1, 0)]
        ),
    )


def test_bands_are_chosen_at_each_call(monkeypatch):
    monkeypatch.setattr(compiler, "host", lambda: replace(target.host(), cache_bytes=64 << 10))
    text = """
        %x = input : f32[n,8,h,w]
        %p = constant : f32[36,8,1,1]
        %e = conv %x, %p kernel=[1,1]
        %d = constant : f32[36,1,3,3]
        %y = conv %e, %d kernel=[3,3] strides=[2,2] groups=36 padding=same
        return %y"""
    large = {"n": 2, "h": 96, "w": 19}
    check_sizes(text, large, {"n": 1, "h": 131, "w": 12}, *PICTURES, threads=2)
    model = nncc.compile(graph_of(text))
    for sizes, has_bands in ((large, True), (PICTURES[0], False)):
        assert any("bands" in step.kernel for step in model.profile(feeds_at(graph_of(text), **sizes))) == has_bands


ATTENTION = """
    %x = input : f32[b,n,24]
    %length = shape %x start=1 end=2
    %count = reshape %length, %[]
    %places = range %(0), %count, %(1)
    %rows = unsqueeze %places, %[1]
    %mask = less_equal %places, %rows
    %w = constant : f32[24,24]
    %q = mat_mul %x, %w
    %k = transpose %x perm=[0,2,1]
    %scores = mat_mul %q, %k
    %masked = select %mask, %scores, %(-inf)
    %shares = softmax %masked axes=[2]
    %mixed = mat_mul %shares, %x
    %total = reduce %mixed, %[1] kind=sum
    %real = cast %count to=f32
    %y = div %total, %real
    return %y, %length
"""


@pytest.mark.parametrize("threads", [1, 2])
def test_masks_positions_and_sizes_in_arithmetic(threads):
    check_sizes(ATTENTION, *LENGTHS, threads=threads)


def test_a_new_size_compiles_nothing(monkeypatch):
    graph = graph_of(ATTENTION)
    model = nncc.compile(graph)
    model.run(feeds_at(graph, b=1, n=1))
    monkeypatch.setattr(code, "_compile", None)
    monkeypatch.setattr(compiler, "lower", None)
    for sizes in LENGTHS:
        assert_close(model.run(feeds_at(graph, **sizes)), reference(graph, feeds_at(graph, **sizes)))


def test_neither_kernels_nor_bits_depend_on_earlier_calls():
    graph = graph_of(
        "%x = input : f32[1,32,h,w]\n%k = constant : f32[32,32,3,3]\n%y = conv %x, %k kernel=[3,3]\nreturn %y"
    )
    feeds, seen = feeds_at(graph, h=40, w=40), set()
    for first in (3, 40, 200):
        model = nncc.compile(graph)
        model.run(feeds_at(graph, h=first, w=first))
        seen.add((model.run(feeds)["y"].tobytes(), *(step.kernel for step in model.profile(feeds))))
    assert len(seen) == 1


@pytest.mark.parametrize("columns", [3, 16, 70, 200])
def test_one_row_has_a_kernel_of_its_own_that_gives_the_same_bits(columns):
    graph = graph_of(f"%x = input : f32[n,37]\n%w = constant : f32[37,{columns}]\n%y = mat_mul %x, %w\nreturn %y")
    model, x = nncc.compile(graph), feeds_at(graph, n=9)["x"]
    assert model.run({"x": x[:1]})["y"].tobytes() == model.run({"x": x})["y"][:1].tobytes()
    assert ["matmul 1x" in model.profile({"x": x[:rows]})[0].kernel for rows in (1, 2)] == [True, False]


def test_a_past_may_be_empty():
    check_sizes(
        """
        %past = input : f32[2,p,8]
        %new = input : f32[2,n,8]
        %all = concat %past, %new axis=1
        %best = reduce %past, %[1] kind=max
        %running = cumulative %past, %(1)
        return %all, %best, %running""",
        *({"p": p, "n": n} for p, n in itertools.product([0, 1, 5], [0, 1, 3])),
    )


def test_each_way_of_broadcasting_is_one_variant():
    text = "%x = input : f32[n,4]\n%z = input : f32[m,4]\n%y = add %x, %z\nreturn %y"
    cases = [(5, 5), (1, 1), (9, 1), (1, 3), (0, 0), (3, 4), (7, 1), (1, 8), (2, 2), (0, 1)]
    check_sizes(text, *({"n": n, "m": m} for n, m in cases), variants=3)


def test_axes_of_one_name_may_differ():
    graph = graph_of("%x = input : f32[n]\n%z = input : f32[n]\n%y = concat %x, %z axis=0\nreturn %y")
    calls = [{"x": np.ones(n, "f"), "z": np.zeros(m, "f")} for n, m in [(2, 2), (3, 5), (4, 4), (0, 6)]]
    assert len(check_calls(graph, calls)) == 2


def test_variants_are_bounded(monkeypatch):
    monkeypatch.setattr(variants, "MOST_VARIANTS", 3)
    model = nncc.compile(graph_of("%x = input : f32[*]\n%y = neg %x\nreturn %y"))
    for rank in [*range(6), 0]:
        assert model.run({"x": np.ones((2,) * rank)})["y"].sum() == -(2**rank)
    assert len(model._engine._variants.programs) == 3


def test_small_inputs_that_decide_sizes_need_no_plan_of_their_own():
    graph = graph_of("%x = input : f32[12]\n%s = input : i64[2]\n%r = reshape %x, %s\n%y = neg %r\nreturn %y")
    shapes = [(3, 4), (6, 2), (1, 12), (5, 5), (-1, 3), (-1, 4), (12, 1), (2**62, 2**62)]
    plans = check_calls(graph, [{"x": np.arange(12, dtype="f"), "s": np.array(shape)} for shape in shapes])
    assert host_steps(plans[0]) == []


@pytest.mark.parametrize(
    ("text", "size", "error", "message"),
    [
        ("%y = reshape %x, %[-1,4]", 6, nncc.ShapeError, r'layer "y".*cannot reshape 6 to \[-1, 4\].*4 or 8 for n'),
        ("%c = unsqueeze %x, %[1]\n%y = add %c, %x", 40_000, nncc.UnsupportedError, 'layer "y".*NNCC_MAX_TENSOR_BYTES'),
        ("%s = shape %x\n%r = mul %s, %(4000000000000000)\n%y = tile %x, %r", 9999, nncc.NnccError, 'layer "y"'),
    ],
    ids=["misfit", "limit", "overflow"],
)
def test_a_size_that_is_refused_leaves_the_model_serving(text, size, error, message):
    graph = graph_of(f"%x = input : f32[n]\n{text}\nreturn %y")
    good = {"x": np.ones(0 if "tile" in text else 8, "f")}
    with watched_plans() as plans:
        model = nncc.compile(graph)
        for _ in range(2):
            assert_close(model.run(good), reference(graph, good))
            with pytest.raises(error, match=message):
                model.run({"x": np.ones(size, "f")})
    assert len(plans) <= 2
