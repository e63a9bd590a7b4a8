"""ONNX's quantised operators and ONNX Runtime's own, against that engine. Each also converts and runs there."""

import re

import numpy as np
import onnx
import pytest

import nncc
from nncc.analysis.samples import sample_inputs
from tests.support.graphs import assert_close, assert_within_steps
from tests.support.models import onnx_model
from tests.support.programs import in_onnxruntime

RANDOM = np.random.default_rng(0)
HEADER = '<ir_version: 9, opset_import: ["": 19, "com.microsoft": 1]>'


def weights(*shape):
    """Of 7 bits, with which ONNX Runtime's sums saturate on no processor."""
    return RANDOM.integers(-63, 64, shape, np.int8)


CONSTANTS = {
    "s": np.array(0.031, np.float32),
    "z": np.array(120, np.uint8),
    "t": np.array(0.057, np.float32),
    "u": np.array(100, np.uint8),
    "tiny": np.array(0.0041, np.float32),
    "none": np.array(0, np.uint8),
    "z16": np.array(-300, np.int16),
    "ws": np.float32([0.004, 0.003, 0.005, 0.002]),
    "wz": np.zeros(4, np.int8),
    "w": weights(4, 6, 3, 3),
    "m": weights(6, 4),
    "rows": weights(4, 6),
    "bias": RANDOM.integers(-999, 999, 4, np.int32),
    "real_bias": np.float32([1, -2, 3, 0.5]),
    "lstm_w": weights(1, 6, 12),
    "lstm_r": weights(1, 3, 12),
    "lstm_s": np.float32([0.01]),
    "lstm_z": np.int8([0]),
}
PICTURE, MATRIX, FLOATS = "uint8[2,6,7,6]", "uint8[50,6]", "float[9,2,6]"
SAME = 'auto_pad = "SAME_UPPER"'
CASES = [
    (PICTURE, "uint8", f"y = QLinearConv <{SAME}, strides = [2,1]> (x, s, z, w, ws, wz, t, u, bias)"),
    (PICTURE, "uint8", "y = com.microsoft.QLinearConv <channels_last = 1> (x, s, z, w, ws, wz, t, u, bias)"),
    (PICTURE, "int32", "y = ConvInteger <pads = [1,0,2,1]> (x, x, z, u)"),
    (MATRIX, "uint8", "y = QLinearMatMul (x, s, z, m, ws, wz, t, u)"),
    (MATRIX, "int32", "y = MatMulInteger (x, m, z, wz)"),
    (MATRIX, "uint8", "y = com.microsoft.QGemm <transB = 1> (x, s, z, rows, ws, wz, bias, t, u)"),
    (MATRIX, "float", "y = com.microsoft.QGemm <alpha = 0.5> (x, s, z, m, ws, wz, bias)"),
    (MATRIX, "float", "y = com.microsoft.MatMulIntegerToFloat (x, m, s, ws, z, wz, real_bias)"),
    (FLOATS, "float", "y = com.microsoft.DynamicQuantizeMatMul (x, m, ws, wz, real_bias)"),
    (
        FLOATS,
        "float",
        'y = com.microsoft.DynamicQuantizeLSTM <hidden_size = 3> (x, lstm_w, lstm_r, "", "", "", "", "", '
        "lstm_s, lstm_z, lstm_s, lstm_z)",
    ),
    (FLOATS, "int16", "y = com.microsoft.QuantizeLinear (x, tiny, z16)"),
    (PICTURE, "uint8", "y = com.microsoft.QLinearAdd (x, s, z, x, tiny, u, t, u)"),
    (PICTURE, "uint8", "y = com.microsoft.QLinearMul (x, s, z, x, s, u, t, none)"),
    (PICTURE, "uint8", "y = com.microsoft.QLinearSigmoid (x, s, z, tiny, none)"),
    (PICTURE, "uint8", "y = com.microsoft.QLinearLeakyRelu <alpha = 0.3> (x, s, z, t, u)"),
    (PICTURE, "uint8", "y = com.microsoft.QLinearConcat <axis = 1> (t, u, x, s, z, x, t, u)"),
    (PICTURE, "uint8", "y = com.microsoft.QLinearGlobalAveragePool (x, s, z, tiny, u)"),
    (
        PICTURE,
        "uint8",
        "y = com.microsoft.QLinearAveragePool <kernel_shape = [3,3], pads = [1,1,1,1]> (x, s, z, t, u)",
    ),
    (
        PICTURE,
        "uint8",
        f"""a = DequantizeLinear (x, s, z)
        k = DequantizeLinear <axis = 0> (w, ws, wz)
        c = Conv <{SAME}> (a, k, real_bias)
        r = Relu (c)
        y = QuantizeLinear (r, t, u)""",
    ),
]


def model_of(x, y, nodes, **changed):
    used = {name: array for name, array in (CONSTANTS | changed).items() if name in re.findall(r"\w+", nodes)}
    model = onnx_model(f"{HEADER} g ({x} x) => ({y} y) {{ {nodes} }}", **used)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


@pytest.mark.parametrize(("x", "y", "nodes"), CASES, ids=[re.findall(r"= ([\w.]+) ", case[2])[-1] for case in CASES])
def test_operators_match_onnxruntime_before_and_after_a_conversion(tmp_path, x, y, nodes):
    model = model_of(x, y, nodes)
    feeds = sample_inputs(nncc.load(model))
    expected = in_onnxruntime(model, feeds)
    compare = assert_close if y == "float" else assert_within_steps
    native = nncc.compile(model)
    compare(native.run(feeds), expected)
    assert {step.backend for step in native.profile(feeds)} == {"native"}
    compare(nncc.compile(model, backend="interpreter").run(feeds), expected)

    nncc.convert(model, tmp_path / "out.onnx")
    converted = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(converted, full_check=True)
    compare(in_onnxruntime(converted, feeds), expected)
    large = [tensor for tensor in converted.graph.initializer if np.prod(tensor.dims) > 20]
    assert {tensor.data_type for tensor in large} <= {onnx.TensorProto.INT8}


@pytest.mark.parametrize(
    ("scales", "message"),
    [([0.1, -0.2, 0.3, 0.4], "but is -0.2"), ([0.1, np.inf, 0.3, 0.4], "but is inf"), ([0.1] * 3, "has shape 3")],
)
@pytest.mark.parametrize("nodes", [CASES[0][2], CASES[-1][2]], ids=["QLinearConv", "QDQ"])
def test_a_bad_scale_names_its_tensor(nodes, scales, message):
    with pytest.raises(nncc.NnccError, match=f'tensor "w".*{message}'):
        nncc.load(model_of(PICTURE, "uint8", nodes, ws=np.float32(scales)))
