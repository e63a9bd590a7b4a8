import tracemalloc

import numpy as np
import onnx
import pytest

import nncc
from nncc.ir import ops
from nncc.quantizer.ranges import Histogram
from tests.support.graphs import DIGITS, operations, reference
from tests.support.models import onnx_model
from tests.support.programs import in_onnxruntime, nncc_command
from tests.support.tflite_files import in_litert, operators_in

NET = """g (float[1,16,12,12] x) => (float[1,10] y) {
    first = Conv <pads = [1,1,1,1]> (x, w1, b1)
    a = Clip(first, zero, six)
    second = Conv <pads = [1,1,1,1], group = 32> (a, w2)
    h = HardSwish(second)
    gate = GlobalAveragePool(h)
    s = Sigmoid(gate)
    m = Mul(h, s)
    sum = Add(m, a)
    n = BatchNormalization(sum, b1, b1, b1, ones)
    p = MaxPool <kernel_shape = [2,2], strides = [2,2]> (n)
    v = AveragePool <kernel_shape = [2,2], strides = [2,2]> (a)
    c = Concat <axis = 1> (p, v)
    u = ConvTranspose <strides = [2,2], pads = [1,1,0,0]> (c, w3)
    f = Flatten(u)
    y = Gemm <transB = 1> (f, w4, b4)
}"""
WEIGHTS = {"w1": (32, 16, 3, 3), "b1": (32,), "w2": (32, 1, 3, 3), "w3": (64, 2, 3, 3), "w4": (10, 288), "b4": (10,)}
NUMBERS = {"zero": np.array(0, "f"), "six": np.array(6, "f"), "ones": np.ones(32, "f")}


@pytest.fixture(scope="module")
def graph():
    return nncc.load(onnx_model(NET, **WEIGHTS, **NUMBERS))


def samples(count, shape=(1, 16, 12, 12)):
    return ({"x": np.random.default_rng(seed).normal(0, 0.3, shape).astype("f")} for seed in range(count))


def error_of(results, exact):
    return np.linalg.norm(results["y"] - exact["y"]) / np.linalg.norm(exact["y"])


@pytest.mark.parametrize(
    ("form", "most_error", "largest_share"),
    [("int8", 0.05, 0.6), ("f16-weights", 0.002, 0.65), ("int8-weights", 0.03, 0.45), ("int4-weights", 0.25, 0.4)],
)
def test_every_form_runs_in_every_engine(graph, form, most_error, largest_share, tmp_path):
    quantized = nncc.quantize(graph, samples(8), to=form)
    (feeds,) = samples(1)
    for suffix, run in {
        ".nncc": lambda path: nncc.compile(path).run(feeds),
        ".onnx": lambda path: in_onnxruntime(onnx.load(path), feeds),
        ".tflite": lambda path: in_litert(path, feeds, "AUTO"),
    }.items():
        nncc.convert(quantized, path := tmp_path / f"net{suffix}")
        nncc.convert(graph, whole := tmp_path / f"whole{suffix}")
        assert 0 < error_of(run(path), reference(graph, feeds)) < most_error
        assert path.stat().st_size < largest_share * whole.stat().st_size


def test_all_between_the_ends_is_in_integers(graph, tmp_path):
    nncc.save(nncc.quantize(graph, samples(2)), path := tmp_path / "net.tflite")
    assert operators_in(path).count("DEQUANTIZE") == 1
    assert "HARD_SWISH" in operators_in(path)


def test_a_head_stays_in_float():
    text = "g (float[1,16,12,12] x) => (float[] y) { c = Conv(x, w)\n s = Sigmoid(c)\n e = Exp(c)\n y = Concat <axis = 1> (s, e) }"
    quantized = nncc.quantize(onnx_model(text, w=(4, 16, 1, 1)), samples(2))
    assert operations(quantized).count("quantize") == 2


@pytest.mark.parametrize("form", ["int8", "int8-weights"])
def test_kept_layers_keep_their_weights(graph, form):
    quantized = nncc.quantize(graph, samples(2), to=form, keep=["first", "y"])
    products = [node for node in quantized.nodes if isinstance(node.op, ops.Conv | ops.MatMul)]
    assert [node.place.name for node in products if node.inputs[1].data is not None] == ["first", "y"]
    with pytest.raises(nncc.InputError, match='did you mean "second"'):
        nncc.quantize(graph, samples(2), to=form, keep=["secnd"])


def test_a_range_leaves_out_what_is_rare_and_does_not_depend_on_the_order():
    parts = [np.random.default_rng(0).laplace(0, 1, 2_000_000).astype("f"), np.float32([0, 40]), np.float32([1e-3])]
    scales = []
    for order in (parts, parts[::-1]):
        histogram = Histogram()
        for part in order:
            histogram.add(part)
        scales.append(histogram.least_error())
    assert scales[0] == scales[1]
    x = np.concatenate(parts)
    best, whole = (
        np.square(scale.real(scale.integers(x, np.int8)) - x).sum() for scale in (scales[0], histogram.whole_range())
    )
    assert best < 0.5 * whole


def test_dead_channels_keep_their_bias():
    weights = np.float32([[1, 1], [0, 0], [1e-20, 0]]).reshape(3, 2, 1, 1)
    model = onnx_model("g (float[1,2,4,4] x) => (float[] y) { y = Conv(x, w, b) }", w=weights, b=np.float32([0, 1, -1]))
    (feeds,) = samples(1, (1, 2, 4, 4))
    np.testing.assert_allclose(
        nncc.compile(nncc.quantize(model, [feeds])).run(feeds)["y"][0, 1:, 0, 0], [1, -1], atol=0.02
    )


def test_memory_does_not_grow_with_the_samples(graph):
    nncc.quantize(graph, samples(1))
    peaks = []
    for count in (4, 200):
        tracemalloc.start()
        nncc.quantize(graph, samples(count))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 500_000


def test_samples_may_be_stacked_or_in_files(graph, tmp_path):
    arrays = [feeds["x"] for feeds in samples(3)]
    np.save(tmp_path / "a.npy", np.concatenate(arrays[:2]))
    np.savez(tmp_path / "b.npz", x=arrays[2])
    texts = {
        str(nncc.quantize(graph, given))
        for given in (samples(3), arrays, np.stack(arrays), tmp_path, sorted(tmp_path.iterdir()))
    }
    assert len(texts) == 1


def test_bad_samples_are_named(graph, tmp_path):
    with pytest.raises(nncc.InputError, match="no samples"):
        nncc.quantize(graph)
    with pytest.raises(nncc.InputError, match="holds no pictures"):
        nncc.quantize(graph, tmp_path)
    for array, message in [
        (np.ones(3), 'input "x" must have shape'),
        (np.full((1, 16, 12, 12), np.nan), 'tensor "x" holds NaN'),
    ]:
        np.save(tmp_path / "bad.npy", array)
        with pytest.raises(nncc.InputError, match=rf"bad\.npy: {message}"):
            nncc.quantize(graph, [tmp_path / "bad.npy"])
    with pytest.raises(nncc.InputError, match="quantised already"):
        nncc.quantize(nncc.quantize(graph, samples(1)), samples(1))


def test_the_command_reports_and_its_file_reads_the_digit(tmp_path):
    net = DIGITS / "digits.prototxt", "--weights", DIGITS / "digits.caffemodel"
    report = nncc_command("quantize", *net, DIGITS, "-o", tmp_path / "net.tflite", "--layout", "nhwc").stdout
    assert "prob" in report and "for --keep" in report
    assert nncc_command("run", tmp_path / "net.tflite", DIGITS / "seven.png", "--top", 1).stdout.startswith("7")
    nncc_command("quantize", *net, "-o", tmp_path / "none.onnx", status=1)
    assert [path.name for path in tmp_path.iterdir()] == ["net.tflite"]


def test_the_report_offers_only_layers_that_can_be_kept(tmp_path):
    net = DIGITS / "digits.prototxt", "--weights", DIGITS / "digits.caffemodel"
    report = nncc_command("quantize", *net, "--to", "int4-weights", "-o", tmp_path / "net.nncc").stdout
    outputs, layers = report.split("for --keep")
    assert "prob" in outputs and "prob" not in layers
