import numpy as np
import pytest

import nncc
from nncc.analysis.samples import sample_inputs
from tests.support.graphs import assert_close
from tests.support.tflite_files import TfliteFile, in_litert

RANDOM = np.random.default_rng(0)
STRIDES = {"strideH": 2, "strideW": 3}
CASES = [
    ("CONV_2D", [(6, 3, 2, 4), (6,)], "Conv2DOptions", {**STRIDES, "dilationHFactor": 2, "fusedActivationFunction": 3}),
    ("DEPTHWISE_CONV_2D", [(1, 2, 3, 8), (8,)], "DepthwiseConv2DOptions", {**STRIDES, "depthMultiplier": 2}),
    ("FULLY_CONNECTED", [(5, 24), (5,)], "FullyConnectedOptions", {}),
    ("AVERAGE_POOL_2D", [], "Pool2DOptions", {**STRIDES, "filterHeight": 3, "filterWidth": 4}),
    ("L2_POOL_2D", [], "Pool2DOptions", {**STRIDES, "filterHeight": 3, "filterWidth": 2, "padding": 1}),
    ("MIRROR_PAD", [[[0, 0], [2, 1], [0, 6], [1, 0]]], "MirrorPadOptions", {"mode": 1}),
    ("RESIZE_BILINEAR", [[11, 4]], "ResizeBilinearOptions", {"halfPixelCenters": True}),
    ("RESIZE_NEAREST_NEIGHBOR", [[23, 14]], "ResizeNearestNeighborOptions", {"halfPixelCenters": True}),
    ("RESIZE_NEAREST_NEIGHBOR", [[15, 11]], "ResizeNearestNeighborOptions", {"alignCorners": True}),
    ("RESIZE_NEAREST_NEIGHBOR", [[16, 24]], "ResizeNearestNeighborOptions", {"halfPixelCenters": True}),
    (
        "STRIDED_SLICE",
        [[0, -1, 5, 0], [1, 0, 0, 4], [1, 1, -2, 1]],
        "StridedSliceOptions",
        {"shrinkAxisMask": 2, "endMask": 4},
    ),
    ("STRIDED_SLICE", [[0, 0, 1], [0, 0, 3], [1, 1, 1]], "StridedSliceOptions", {"ellipsisMask": 2, "newAxisMask": 1}),
    ("SLICE", [[0, 1, 2, 0], [-1, 3, -1, 2]], None, {}),
    ("SPACE_TO_BATCH_ND", [[2, 3], [[1, 1], [0, 3]]], None, {}),
    ("BATCH_TO_SPACE_ND", [[1, 2], [[1, 0], [2, 1]]], None, {}),
    ("SPACE_TO_DEPTH", [], "SpaceToDepthOptions", {"blockSize": 2}),
    (
        "LOCAL_RESPONSE_NORMALIZATION",
        [],
        "LocalResponseNormalizationOptions",
        {"radius": 1, "bias": 2, "alpha": 0.3, "beta": 0.6},
    ),
    ("MEAN", [[1, -2, 1]], "ReducerOptions", {}),
    ("GATHER", [[[1, 0], [3, 3]]], "GatherOptions", {"axis": 2}),
    ("RESHAPE", [], "ReshapeOptions", {"newShape": [-1, 6]}),
    ("SQUEEZE", [], "SqueezeOptions", {}),
    ("REVERSE_V2", [[2]], None, {}),
    ("L2_NORMALIZATION", [], "L2NormOptions", {}),
    ("BATCH_MATMUL", [(5, 4)], "BatchMatMulOptions", {"adjY": True}),
    *((kind, [(4,)], None, {}) for kind in ("PRELU", "FLOOR_DIV", "FLOOR_MOD", "SQUARED_DIFFERENCE", "MAXIMUM")),
    *((kind, [], None, {}) for kind in ("HARD_SWISH", "ELU", "LOG_SOFTMAX", "RELU_N1_TO_1", "ROUND")),
]


def compare(path, tolerance=1e-4, **options):
    graph = nncc.load(path)
    feeds = sample_inputs(graph)
    assert_close(nncc.compile(graph).run(feeds), in_litert(path, feeds, **options), tolerance)


@pytest.mark.parametrize(("kind", "operands", "options", "fields"), CASES, ids=[case[0] for case in CASES])
def test_operators_match_litert(tmp_path, kind, operands, options, fields):
    """An operand is a tuple, the shape of float weights, or a list of integers."""
    file = TfliteFile()
    constants = [
        file.constant(RANDOM.normal(size=o), "float32") if isinstance(o, tuple) else file.constant(o) for o in operands
    ]
    file.add(kind, [file.input((2, 8, 6, 4)), *constants], options, **fields)
    compare(file.save(tmp_path / "m.tflite"))


@pytest.mark.parametrize(("padding", "height"), [(0, 7), (0, 8), (1, 9), (1, 10)])
def test_transposed_convolution_crops_as_litert_does(tmp_path, padding, height):
    file = TfliteFile()
    operands = [
        file.constant([1, height, height, 2]),
        file.constant(RANDOM.normal(size=(2, 3, 3, 4)), "float32"),
        file.input((1, 4, 4, 4)),
    ]
    file.add("TRANSPOSE_CONV", operands, "TransposeConvOptions", padding=padding, strideH=2, strideW=2)
    compare(file.save(tmp_path / "m.tflite"))


def test_a_spectrum(tmp_path):
    file = TfliteFile()
    spectrum = file.add("RFFT2D", [file.input((3, 2, 6)), file.constant([2, 8])], output=file.tensor(dtype="complex64"))
    file.add("COMPLEX_ABS", [spectrum])
    compare(file.save(tmp_path / "m.tflite"))


def test_the_fused_lstm(tmp_path):
    file = TfliteFile()

    def four(*shape):
        return [file.constant(RANDOM.normal(size=shape), "float32") for _ in range(4)]

    x = file.input((2, 5, 3))
    states = [file.tensor((2, 4)) for _ in range(2)]
    for state in states:
        file.graph.tensors[state].isVariable = True
    operands = [x, *four(4, 3), *four(4, 4), -1, -1, -1, *four(4), -1, -1, *states]
    file.add(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        operands,
        "UnidirectionalSequenceLSTMOptions",
        fusedActivationFunction=4,
        cellClip=0.8,
    )
    compare(file.save(tmp_path / "m.tflite"))


def test_the_delegate_says_why_it_leaves_a_node(tmp_path):
    file = TfliteFile()
    y = file.add("TANH", [file.add("RELU", [file.input((1, 4, 4, 2))])])
    file.add("MIRROR_PAD", [y, file.constant([[0, 0], [1, 1], [1, 1], [0, 0]])], "MirrorPadOptions", mode=1)
    report = nncc.inspect(file.save(tmp_path / "m.tflite"), target="coreml")
    assert not report["coreml"]["unsupported"]
    assert "SYMMETRIC" in report["tflite_delegate"]["unsupported"][0]["reason"]
    assert [part["device"] for part in report["tflite_delegate"]["partitions"]] == ["coreml", "cpu"]
