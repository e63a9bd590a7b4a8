import numpy as np
import pytest

import nncc
from nncc.analysis.samples import sample_inputs
from tests.support.graphs import assert_close, assert_within_steps
from tests.support.tflite_files import TfliteFile, in_litert

SCALES = np.array([0.011, 0.007, 0.02, 0.013])
ONE_STEP = {"strideH": 1, "strideW": 1}


def numbers(shape, largest=127):
    return np.random.default_rng(0).integers(-largest, largest + 1, shape)


def both(file, folder, feeds=None):
    """nncc's results from native code alone, and those of LiteRT's reference kernels."""
    path = file.save(folder / "m.tflite")
    feeds = feeds or sample_inputs(nncc.load(path))
    model = nncc.compile(path)
    assert {step.backend for step in model.profile(feeds)} == {"native"}
    return model.run(feeds), in_litert(path, feeds, "BUILTIN_REF")


def test_int8_arithmetic_is_exact(tmp_path):
    file = TfliteFile()

    def int8(scale, zero):
        return file.tensor((), "int8", scale=scale, zero=zero)

    x = file.input((1, 9, 9, 4), "int8", scale=0.05, zero=-7)
    weights = file.constant(numbers((4, 3, 3, 4)), "int8", scale=SCALES)
    bias = file.constant(numbers(4, 999), scale=0.05 * SCALES)
    y = file.add("CONV_2D", [x, weights, bias], "Conv2DOptions", int8(0.4, 5), **ONE_STEP)
    y = file.add("ADD", [y, x], "AddOptions", int8(0.37, -20), fusedActivationFunction=1)
    y = file.add("MUL", [y, x], "MulOptions", int8(1.3, 3))
    y = file.add("PAD", [y, file.constant([[0, 0], [1, 2], [0, 1], [0, 0]])], output=int8(1.3, 3))
    y = file.add("AVERAGE_POOL_2D", [y], "Pool2DOptions", int8(1.3, 3), filterHeight=3, filterWidth=2, **ONE_STEP)
    file.add("QUANTIZE", [y], output=file.tensor((), "uint8", scale=0.9, zero=130))
    assert_within_steps(*both(file, tmp_path), 0)


@pytest.mark.parametrize("activation", [0, 1, 2, 3], ids=["none", "relu", "relu1", "relu6"])
def test_uint8_depthwise_layers_are_exact(tmp_path, activation):
    file = TfliteFile()
    x = file.input((1, 9, 8, 4), "uint8", scale=0.02, zero=120)
    weights = file.constant(numbers((1, 3, 3, 8)) + 128, "uint8", scale=0.01, zero=140)
    bias = file.constant(numbers(8, 999), scale=0.0002)
    y = file.tensor((), "uint8", scale=0.09, zero=100)
    options = {"strideH": 2, "strideW": 1, "depthMultiplier": 2, "fusedActivationFunction": activation}
    file.add("DEPTHWISE_CONV_2D", [x, weights, bias], "DepthwiseConv2DOptions", y, **options)
    assert_within_steps(*both(file, tmp_path), 0)


def test_transposed_convolutions_are_exact(tmp_path):
    file = TfliteFile()
    x = file.input((1, 4, 4, 5), "int8", scale=0.05, zero=-70)
    operands = [file.constant([1, 8, 8, 4]), file.constant(numbers((4, 3, 3, 5)), "int8", scale=SCALES), x]
    operands.append(file.constant(numbers(4, 999), scale=0.05 * SCALES))
    y = file.tensor((), "int8", scale=0.4, zero=5)
    file.add("TRANSPOSE_CONV", operands, "TransposeConvOptions", y, strideH=2, strideW=2)
    assert_within_steps(*both(file, tmp_path), 0)


def test_int16_activations(tmp_path):
    file = TfliteFile()
    x = file.input((1, 7, 7, 4), "int16", scale=2e-4)
    weights = file.constant(numbers((4, 3, 3, 4)), "int8", scale=SCALES)
    bias = file.constant(numbers(4, 99999), "int64", scale=2e-4 * SCALES)
    file.add("CONV_2D", [x, weights, bias], "Conv2DOptions", file.tensor((), "int16", scale=0.04), **ONE_STEP)
    assert_within_steps(*both(file, tmp_path, {"t0": numbers((1, 7, 7, 4), 30000).astype(np.int16)}))


@pytest.mark.parametrize("kind", ["LOGISTIC", "TANH"])
def test_activations_are_tables(tmp_path, kind):
    file = TfliteFile()
    scale, zero = (1 / 256, -128) if kind == "LOGISTIC" else (1 / 128, 0)
    x = file.input((40, 40), "int8", scale=0.03, zero=11)
    file.add(kind, [x], output=file.tensor((), "int8", scale=scale, zero=zero))
    assert_within_steps(*both(file, tmp_path))


def test_hybrid_weights_stay_narrow(tmp_path):
    file = TfliteFile()
    weights = file.constant(numbers((5, 24)), "int8", scale=0.01)
    file.add("FULLY_CONNECTED", [file.input((3, 24)), weights, -1], "FullyConnectedOptions")
    # LiteRT rounds the input to 8 bits too, and nncc does not.
    assert_close(*both(file, tmp_path), 0.05)
    assert nncc.inspect(tmp_path / "m.tflite")["layers"][0]["parameter_bytes"] == 5 * 24


@pytest.mark.parametrize(
    ("scale", "message"), [(-0.5, "not negative, but is -0.5"), (np.nan, "but is nan"), ([0.1, 0.2, 0.3], "3")]
)
def test_a_bad_scale_names_its_tensor(tmp_path, scale, message):
    file = TfliteFile()
    weights = file.constant(numbers((5, 24)), "int8", scale=scale)
    file.add("FULLY_CONNECTED", [file.input((3, 24)), weights, -1], "FullyConnectedOptions")
    with pytest.raises(nncc.NnccError, match=f'm.tflite.*"t0".*{message}'):
        nncc.load(file.save(tmp_path / "m.tflite"))
