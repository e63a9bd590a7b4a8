"""Objects for a Cortex-M4 and for WebAssembly."""

import numpy as np
import pytest

import nncc
from nncc.analysis.samples import sample_inputs
from tests.support.graphs import assert_close, graph_of, reference
from tests.support.models import CLASSIFIER, QUANTIZED_CLASSIFIER
from tests.support.objects import on_device

DEVICES = pytest.mark.parametrize("target", ["cortex-m4", "wasm32"])


def assert_same_bytes(graph, target, x, folder, **options):
    (expected,) = reference(graph, {"x": x}).values()
    assert on_device(graph, target, x, expected.nbytes, folder, **options) == expected.tobytes()


@DEVICES
def test_floats(target, tmp_path):
    graph = graph_of(CLASSIFIER.replace("f32[1,3", "f32[n,3"))
    feeds = sample_inputs(graph)
    expected = reference(graph, feeds)
    raw = on_device(graph, target, feeds["x"], expected["y"].nbytes, tmp_path)
    assert_close({"y": np.frombuffer(raw, np.float32)[None]}, expected)


@pytest.mark.parametrize(("target", "float_abi"), [("cortex-m4", "hard"), ("cortex-m4", "soft"), ("wasm32", None)])
def test_integers_have_the_same_bits(target, float_abi, tmp_path):
    graph = graph_of(QUANTIZED_CLASSIFIER)
    assert_same_bytes(graph, target, sample_inputs(graph)["x"], tmp_path, float_abi=float_abi)


@DEVICES
@pytest.mark.parametrize(
    ("dtype", "layers"),
    [
        ("int64", "%d = constant [3,-7,4294967297,-1099511627777] : i64[4]\n%y = div %x, %d"),
        ("int64", "%s = shift_right %x, %(9)\n%d = max %s, %(5)\n%y = div %x, %d"),
        ("int64", "%y = div %x, %(1000003)"),
        ("int64", "%y = cast %x to=f32"),
        ("uint64", "%y = cast %x to=f32"),
        ("float32", "%y = cast %x to=i64"),
    ],
)
def test_64_bit_arithmetic_needs_no_library(target, dtype, layers, tmp_path):
    random = np.random.default_rng(0)
    x = (random.integers(-(2**62), 2**62, (64, 4)) >> random.integers(0, 62, (64, 4))).astype(dtype)
    graph = graph_of(f"%x = input : {dtype[0]}{dtype[-2:]}[64,4]\n{layers}\nreturn %y")
    assert_same_bytes(graph, target, x, tmp_path)


def test_what_a_device_lacks_is_refused(tmp_path):
    graph = graph_of("%x = input : f64[4]\n%y = mul %x, %x\nreturn %y")
    with pytest.raises(nncc.UnsupportedError, match="float64"):
        nncc.build(graph, tmp_path, target="cortex-m4")
    with pytest.raises(nncc.InputError, match="one thread"):
        nncc.build(graph, tmp_path, target="wasm32", threads=2)
    assert not list(tmp_path.iterdir())
