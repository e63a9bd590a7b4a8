"""Written files run in LiteRT, with and without XNNPACK."""

import collections

import numpy as np
import pytest
from hypothesis import given

import nncc
from nncc.analysis.samples import sample_inputs
from tests.support.graphs import assert_close, assert_within_steps, graph_of, reference
from tests.support.models import CLASSIFIER, ESPCN, ESPCN_WEIGHTS, QUANTIZED_CLASSIFIER, onnx_model
from tests.support.programs import module
from tests.support.random_graphs import graphs
from tests.support.tflite_files import TfliteFile, in_litert, operators_in

KERNELS = ["AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"]


def assert_runs_alike(graph, folder, **options):
    nncc.convert(graph, path := folder / "net.tflite", **options)
    feeds = sample_inputs(graph)
    for kernels in KERNELS:
        assert_close(in_litert(path, feeds, kernels), reference(graph, feeds))
    return collections.Counter(operators_in(path))


@given(graphs(("conv", "pool", "pool", "arithmetic", "batch_norm", "reduction", "movement", "matmul"), 3))
def test_random_graphs(tmp_path_factory, graph):
    assert_runs_alike(graph, tmp_path_factory.mktemp("tflite"))


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ("conv %x, %w kernel=[3,3] padding=custom pads=[(1,1),(1,1)]", "CONV_2D"),
        ("conv %x, %w kernel=[3,3] strides=[2,2] padding=custom pads=[(1,1),(1,1)]", "PAD CONV_2D"),
        ("conv %x, %w kernel=[3,3] strides=[2,2] padding=same_lower", "PAD CONV_2D"),
        ("pool %x kind=max kernel=[3,3] strides=[2,2] rounding=ceil", "MAX_POOL_2D"),
        ("pool %x kind=max kernel=[3,3] strides=[2,2] padding=custom pads=[(1,1),(1,1)]", "PADV2 MAX_POOL_2D"),
        ("pool %x kind=average kernel=[3,3] padding=same", "AVERAGE_POOL_2D"),
        ("pool %x kind=average_padded kernel=[3,3] padding=same", "PAD AVERAGE_POOL_2D"),
        ("pool %x kind=average kernel=[3,3] strides=[2,2] padding=same_lower", "PAD AVERAGE_POOL_2D MUL"),
        ("conv_transpose %x, %w kernel=[3,3] strides=[2,2] padding=same_lower", "TRANSPOSE_CONV SLICE"),
        ("conv_transpose %x, %w kernel=[3,3] strides=[2,2] output_padding=[1,1]", "PAD TRANSPOSE_CONV SLICE"),
    ],
)
def test_padding_is_exact_and_no_more_than_is_needed(layer, expected, tmp_path):
    graph = graph_of(f"%x = input : f32[1,2,8,8]\n%w = constant : f32[2,2,3,3]\n%y = {layer}\nreturn %y")
    assert_runs_alike(graph, tmp_path)
    assert operators_in(tmp_path / "net.tflite") == ["TRANSPOSE", *expected.split(), "TRANSPOSE"]


@pytest.mark.parametrize(
    "layer",
    [
        "pool %x kind=max kernel=[2,2] dilations=[2,3]",
        "pool %x kind=average kernel=[2,2] dilations=[2,3] padding=same",
        "conv_transpose %x, %w kernel=[3,3] dilations=[2,1] groups=2",
        *(f"pad %x, %a, %a, %a mode={mode}" for mode in ("edge", "wrap", "reflect", "symmetric")),
        *(
            f"resize %x, %s axes=[2,3] interpolation={kind} coordinates={places}"
            for kind in ("nearest", "linear", "cubic")
            for places in ("half_pixel", "align_corners")
        ),
        "slice %x, %a, %a, %far, %back",
        "lrn %x size=3 alpha=0.3 beta=0.75 bias=1.0",
        "softmax %x axes=[1]",
        "arg_max %x axis=1",
        *(f"{name} %x" for name in ("erf", "tan", "atan", "sinh", "asinh", "expm1", "gelu")),
    ],
)
def test_composed_layers(layer, tmp_path):
    lists = "%a = constant [2,3] : i64[2]\n%s = constant [11,4] : i64[2]\n%far = constant [-99,-99] : i64[2]\n%back = constant [-2,-1] : i64[2]"
    text = f"%i = input : f32[2,2,6,7]\n%w = constant : f32[2,2,3,3]\n{lists}\n%x = conv %i, %w kernel=[3,3] padding=same\n%y = {layer}\nreturn %y"
    assert_runs_alike(graph_of(text), tmp_path)


def test_transposes_stand_only_at_the_ends_and_nhwc_drops_those(tmp_path):
    graph = graph_of(CLASSIFIER)
    assert assert_runs_alike(graph, tmp_path)["TRANSPOSE"] == 1
    nncc.convert(graph, path := tmp_path / "net.tflite", layout="nhwc")
    assert "TRANSPOSE" not in operators_in(path)
    feeds = sample_inputs(graph)
    assert_close(in_litert(path, {"x": feeds["x"].transpose(0, 2, 3, 1)}), reference(graph, feeds))


def test_nhwc_turns_a_picture_that_is_given_too(tmp_path):
    graph = nncc.load(onnx_model(ESPCN, **ESPCN_WEIGHTS), input_shapes={"x": (1, 1, 5, 6)})
    nncc.convert(graph, tmp_path / "net.tflite", layout="nhwc")
    saved = nncc.load(tmp_path / "net.tflite")
    assert [value.shape for value in (*saved.inputs, *saved.outputs)] == [(1, 5, 6, 1), (1, 10, 12, 1)]


def test_names_order_and_a_signature(tmp_path):
    graph = graph_of(
        '%z = input : f32[2]\n%"a/b:0" = input : f32[2]\n%y = sub %z, %"a/b:0"\n%c = identity %y\nreturn %y, %z, %c'
    )
    nncc.save(graph, path := tmp_path / "net.tflite")
    interpreter = module("ai_edge_litert.interpreter").Interpreter(str(path))
    assert [end["name"] for end in interpreter.get_input_details()] == ["z", "a/b:0"]
    assert [end["name"] for end in interpreter.get_output_details()] == ["y", "z", "c"]
    results = interpreter.get_signature_runner()(**{"z": np.float32([3, 4]), "a/b:0": np.float32([1, 1])})
    assert results["c"].tolist() == [2, 3]


def test_a_batch_stays_free_where_it_can(tmp_path):
    graph = graph_of(CLASSIFIER.replace("f32[1,3", "f32[n,3"))
    nncc.convert(graph, path := tmp_path / "net.tflite")
    runner = module("ai_edge_litert.interpreter").Interpreter(str(path)).get_signature_runner()
    for batch in (1, 5):
        feeds = {"x": np.random.default_rng(batch).normal(size=(batch, 3, 16, 16)).astype("f")}
        assert_close(runner(**feeds), reference(graph, feeds))
    text = "%x = input : f32[n,2,4,4]\n%w = constant : f32[2,2,2,2]\n%y = conv_transpose %x, %w kernel=[2,2]\nreturn %y"
    with pytest.warns(nncc.NnccWarning, match="takes a batch of 1"):
        nncc.save(graph_of(text), path)
    with pytest.raises(nncc.UnsupportedError, match="--input-shape"):
        nncc.save(graph_of(text.replace("2,4,4", "2,h,4")), path)


@pytest.mark.parametrize(
    "layers",
    [
        "first = Slice(x, zeros, four, zeros)  y = ReduceSum(first, zeros)",
        "y = Squeeze(x)",
        "batch = Shape <end = 1> (x)  is_few = Less(batch, four)  negated = Neg(x)  y = Where(is_few, negated, x)",
    ],
)
def test_a_batch_is_fixed_where_only_some_batches_agree(layers, tmp_path):
    model = onnx_model(
        f"g (float[n,1,2] x) => (float[] y) <int64[1] zeros = {{0}}, int64[1] four = {{4}}> {{ {layers} }}"
    )
    with pytest.warns(nncc.NnccWarning, match="takes a batch of 1"):
        nncc.save(nncc.load(model), tmp_path / "net.tflite")


@pytest.mark.parametrize(("scale", "zero"), [("0.05", "128:u8"), ("4.0", "0:i8")])
def test_a_max_pool_of_bytes_is_padded_with_the_lowest(scale, zero, tmp_path):
    graph = graph_of(f"""
        %x = input : f32[1,1,4,4]
        %q = quantize %x, %({scale}), %({zero})
        %p = pool %q kind=max kernel=[3,3] strides=[2,2] padding=custom pads=[(1,1),(1,1)]
        %y = dequantize %p, %({scale}), %({zero})
        return %y""")
    nncc.save(graph, path := tmp_path / "net.tflite")
    feeds = {"x": np.full((1, 1, 4, 4), -100 * float(scale), "f")}
    assert_close(in_litert(path, feeds), reference(graph, feeds))


def test_an_inverse_sinh_does_not_overflow(tmp_path):
    nncc.save(graph_of("%x = input : f32[4]\n%y = asinh %x\nreturn %y"), path := tmp_path / "net.tflite")
    x = np.array([1e20, -1e30, 3e9, 0.5], "f")
    np.testing.assert_allclose(in_litert(path, {"x": x})["y"], np.arcsinh(x), rtol=1e-5)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("%y, %i = top_k %x, %[2] axis=3 smallest=true", "smallest uint8"),
        ("%y = resize %x, %[2.0,2.0] axes=[2,3] interpolation=linear coordinates=half_pixel", "of integers"),
    ],
)
def test_what_would_be_wrong_on_integers_is_refused(layer, message, tmp_path):
    with pytest.raises(nncc.UnsupportedError, match=message):
        nncc.save(graph_of(f"%x = input : u8[1,1,4,4]\n{layer}\nreturn %y"), tmp_path / "net.tflite")


def test_an_int8_model_stays_one(tmp_path):
    graph = graph_of(QUANTIZED_CLASSIFIER)
    nncc.convert(graph, path := tmp_path / "net.tflite")
    assert "DEQUANTIZE" not in operators_in(path)
    feeds = sample_inputs(graph)
    assert np.abs(in_litert(path, feeds)["y"].astype(int) - reference(graph, feeds)["y"]).max() <= 2


def test_an_old_uint8_file_gives_its_own_bytes_again(tmp_path):
    file, random = TfliteFile(), np.random.default_rng(0)
    x = file.input((1, 6, 6, 3), "uint8", scale=0.02, zero=120)
    weights = file.constant(random.integers(0, 256, (4, 3, 3, 3)), "uint8", scale=0.01, zero=140)
    operands = [x, weights, file.constant([100, -50, 0, 7], scale=0.0002)]
    file.add("CONV_2D", operands, "Conv2DOptions", file.tensor(dtype="uint8", scale=0.1, zero=90), strideH=2, strideW=1)
    source = file.save(tmp_path / "source.tflite")
    nncc.convert(source, path := tmp_path / "net.tflite")
    feeds = sample_inputs(nncc.load(source))
    assert operators_in(path) == ["CONV_2D"]
    assert_within_steps(in_litert(path, feeds), in_litert(source, feeds), 0)


def test_what_tflite_lacks_is_refused_with_the_place_to_cut(tmp_path):
    for kind in ("NonZero", "Det"):
        model = onnx_model(f"g (float[2,2] x) => (float[] y) {{ trunk = Relu(x)\n y = {kind}(trunk) }}")
        with pytest.raises(nncc.UnsupportedError, match=rf'(?s)\({kind}\).*--fetch "trunk"'):
            nncc.convert(model, tmp_path / "net.tflite")
    assert not list(tmp_path.iterdir())
