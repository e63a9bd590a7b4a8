"""Operators that index, detect, branch or keep a state, against LiteRT."""

import pickle

import numpy as np
import pytest
from flatbuffers import flexbuffers

import nncc
from nncc.analysis.samples import sample_inputs
from tests.support.graphs import assert_close, assert_within_steps
from tests.support.tflite_files import TfliteFile, in_litert, litert_stream

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(0, 0.5, shape).astype(np.float32)


def assert_as_in_litert(file, folder, feeds=None, tolerance=1e-4):
    path = file.save(folder / "net.tflite")
    feeds = feeds or sample_inputs(nncc.load(path))
    expected = in_litert(path, feeds)
    for backend in ("native", "interpreter"):
        assert_close(nncc.compile(path, backend=backend).run(feeds), expected, tolerance)


def fed(file, *arrays):
    """The arrays as the file's inputs."""
    numbers = [file.input(array.shape, array.dtype.name) for array in arrays]
    return numbers, {f"t{number}": array for number, array in zip(numbers, arrays, strict=True)}


OWNERS = np.int32([[2, 0, -1], [2, 2, 0]])
EDGES = np.float32([0, -0.0, 1, -1, np.inf, -np.inf, 0.3])
CASES = [
    ("GATHER", [normal(2, 3, 4, 5, 2), RANDOM.integers(0, 5, (2, 6, 3), np.int32)], [], "GatherOptions", {"axis": 3, "batchDims": 1}),
    ("GATHER", [normal(2, 3, 4), np.int32([[0, 3], [1, 1]])], [], "GatherOptions", {"axis": -1, "batchDims": -1}),
    ("SPARSE_TO_DENSE", [np.int32([[0, 1], [2, 2]])], [np.int32([3, 4]), normal(2), np.float32(7)], "SparseToDenseOptions", {}),
    ("SPARSE_TO_DENSE", [np.int32([1, 3])], [np.int32([5]), np.float32(2), np.float32(0)], "SparseToDenseOptions", {}),
    ("DYNAMIC_UPDATE_SLICE", [normal(2, 5, 3), normal(2, 2, 3), np.int32([1, 4, -2])], [], None, {}),
    ("DYNAMIC_UPDATE_SLICE", [normal(4, 5), normal(2, 2), np.int32([1, 2])], [], None, {}),
    ("SEGMENT_SUM", [normal(4, 3), np.int32([0, 0, 1, 2])], [], None, {}),
    *((f"UNSORTED_SEGMENT_{name}", [normal(2, 3, 2), OWNERS], [np.int32(4)], None, {}) for name in ("SUM", "PROD", "MAX", "MIN")),
    ("REVERSE_SEQUENCE", [normal(4, 2, 3), np.int32([3, 1])], [], "ReverseSequenceOptions", {"seqDim": 0, "batchDim": 1}),
    ("MATRIX_DIAG", [normal(2, 3)], [], None, {}),
    ("MATRIX_SET_DIAG", [normal(2, 4, 3), normal(2, 3)], [], None, {}),
    ("MATRIX_SET_DIAG", [normal(2, 4), normal(2)], [], None, {}),
    ("DILATE", [normal(2, 3, 2)], [np.int32([2, 1, 3]), np.float32(5)], None, {}),
    ("ATAN2", np.meshgrid(EDGES, EDGES), [], None, {}),
    ("FAKE_QUANT", [normal(50)], [], "FakeQuantOptions", {"min": -0.3, "max": 0.77, "numBits": 4}),
    ("FAKE_QUANT", [normal(50)], [], "FakeQuantOptions", {"min": 0.1, "max": 0.9, "numBits": 8}),
    ("STABLEHLO_MULTIPLY", [normal(2, 3), normal(2, 3)], [], None, {}),
    *(
        ("CONV_3D_TRANSPOSE", None, [np.int32(shape), normal(2, 3, 3, 4, 2)], "Conv3DOptions", {"strideD": 1, "strideH": 2, "strideW": 2, **more})
        for shape, more in (([1, 3, 8, 9, 4], {}), ([1, 4, 9, 11, 4], {"padding": 1}), ([1, 3, 7, 10, 4], {"dilationHFactor": 2}))
    ),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "inputs", "constants", "options", "fields"), CASES, ids=[case[0] for case in CASES])
def test_operators(kind, inputs, constants, options, fields, tmp_path):
    file = TfliteFile()
    operands, feeds = fed(file, *([normal(1, 3, 4, 5, 2)] if inputs is None else inputs))
    stored = [file.constant(array, array.dtype.name) for array in constants]
    file.add(kind, [*stored, *operands] if inputs is None else [*operands, *stored], options, **fields)
    assert_as_in_litert(file, tmp_path, feeds)


@pytest.mark.parametrize(
    ("kind", "inputs", "types", "options", "fields"),
    [
        ("BUCKETIZE", [np.float32([-1, 0, 0.5, 2, 9])], ["int32"], "BucketizeOptions", {"boundaries": [0, 1, 2]}),
        ("UNIQUE", [np.int32([4, 1, 4, 2, 1])], ["int32", "int32"], "UniqueOptions", {"idxOutType": 2}),
        ("BROADCAST_ARGS", [np.int32([3, 1]), np.int32([2, 1, 0])], ["int32"], None, {}),
        ("BITCAST", [normal(3)], ["int32"], None, {}),
        ("BITCAST", [normal(3)], ["int16"], None, {}),
        ("BITCAST", [np.int8([[1, -2, 3, -4]] * 2)], ["uint32"], None, {}),
    ],
)
def test_operators_that_give_integers(kind, inputs, types, options, fields, tmp_path):
    file = TfliteFile()
    operands, feeds = fed(file, *inputs)
    file.add(kind, operands, options, [file.tensor(dtype=type) for type in types], **fields)
    assert_as_in_litert(file, tmp_path, feeds, 0)


def test_draws_follow_their_distribution(tmp_path):
    file = TfliteFile()
    logits = file.constant(np.log([[0.1, 0.9]]), "float32")
    drawn = file.add("MULTINOMIAL", [logits, file.constant(4000)], "RandomOptions", file.tensor(dtype="int64"))
    kinds = "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"
    file.graph.outputs = [drawn, *(file.add(kind, [file.constant([4000])], "RandomOptions") for kind in kinds)]
    results = nncc.compile(file.save(tmp_path / "net.tflite")).run({})
    np.testing.assert_allclose([result.mean() for result in results.values()], [0.9, 0.5, 0], atol=0.1)


def boxes(count):
    corners = RANDOM.random((count, 2), np.float32)
    return np.hstack([corners, corners + RANDOM.uniform(0.2, 0.6, (count, 2)).astype(np.float32)])


@pytest.mark.parametrize("sigma", [None, 0, 0.4])
@pytest.mark.parametrize(("most", "least"), [(5, 0.1), (40, 0.3), (4, 2)])
def test_suppression(sigma, most, least, tmp_path):
    file = TfliteFile()
    operands, feeds = fed(file, boxes(30), RANDOM.random(30, np.float32))
    numbers = [0.4, least, *([] if sigma is None else [sigma])]
    settings = [file.constant(most), *(file.constant(number, "float32") for number in numbers)]
    types = ["int32", "int32"] if sigma is None else ["int32", "float32", "int32"]
    outputs = [file.tensor(dtype=type) for type in types]
    file.add(f"NON_MAX_SUPPRESSION_V{4 if sigma is None else 5}", [*operands, *settings], output=outputs)
    assert_as_in_litert(file, tmp_path, feeds)


@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize(("classes_a_box", "columns", "least"), [(1, 4, 0.25), (2, 3, 0.875), (1, 4, 2)])
def test_the_post_process_of_a_detector(by_class, classes_a_box, columns, least, tmp_path):
    file = TfliteFile()
    scores = np.float32(RANDOM.permutation(40 * columns).reshape(1, 40, columns) / 128)
    operands, feeds = fed(file, normal(1, 40, 6), scores)
    anchors = file.constant(RANDOM.uniform(0.2, 0.6, (40, 4)), "float32")
    options = {"max_detections": 6, "max_classes_per_detection": classes_a_box, "detections_per_class": 3}
    options |= {"use_regular_nms": by_class, "nms_score_threshold": least, "nms_iou_threshold": 0.5, "num_classes": 3}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4}
    outputs = [file.tensor() for _ in range(4)]
    file.add("TFLite_Detection_PostProcess", [*operands, anchors], flexbuffers.Dumps(options), outputs)
    expected = in_litert(path := file.save(tmp_path / "net.tflite"), feeds)
    *lists, count = expected.values()
    for rows in lists:  # LiteRT leaves the rest as it finds it
        rows[0, int(count[0]) * (1 if by_class else classes_a_box) :] = 0
    assert_close(nncc.compile(path).run(feeds), expected)


def test_loops_branches_and_composites(tmp_path):
    file = TfliteFile()

    def carried():
        return file.input((), "int32"), file.input((2, 3)), file.input((3, 3))

    with file.subgraph() as condition:
        file.add("LESS", [carried()[0], file.constant(4)], output=file.tensor(dtype="bool"))
    with file.subgraph() as body:
        count, x, weights = carried()
        more = file.add("ADD", [count, file.constant(1)], "AddOptions", file.tensor(dtype="int32"))
        file.graph.outputs = [more, file.add("BATCH_MATMUL", [x, weights], "BatchMatMulOptions"), weights]
    ways = []
    for kind in ("TANH", "NEG"):
        with file.subgraph() as way:
            file.add(kind, [file.input((2, 3))], output=file.tensor((2, 3)))
            ways.append(way)
    start, x, choice = file.input((), "int32"), file.input((2, 3)), file.input((1,), "bool")
    last = [file.tensor(dtype="int32"), file.tensor((2, 3)), file.tensor((3, 3))]
    operands = [start, x, file.constant(normal(3, 3), "float32")]
    file.add("WHILE", operands, "WhileOptions", last, condSubgraphIndex=condition, bodySubgraphIndex=body)
    y = file.add("IF", [choice, last[1]], "IfOptions", thenSubgraphIndex=ways[0], elseSubgraphIndex=ways[1])
    named = {"name": "mine", "decompositionSubgraphIndex": ways[0], "compositeAttributes": [0]}
    file.graph.outputs = [last[0], file.add("STABLEHLO_COMPOSITE", [y], "StableHLOCompositeOptions", **named)]
    for first, taken in ((1, True), (9, False)):
        assert_as_in_litert(
            file, tmp_path, {"t0": np.array(first, np.int32), "t1": normal(2, 3), "t2": np.array([taken])}
        )


def test_a_subgraph_that_calls_itself_is_refused(tmp_path):
    file = TfliteFile()
    file.add("STABLEHLO_COMPOSITE", [file.input((2,))], "StableHLOCompositeOptions", decompositionSubgraphIndex=0)
    with pytest.raises(nncc.UnsupportedError, match="nesting"):
        nncc.load(file.save(tmp_path / "net.tflite"))


def running_total():
    file = TfliteFile()

    def handle():
        return file.add("VAR_HANDLE", [], "VarHandleOptions", file.tensor(dtype="resource"), sharedName="total")

    with file.subgraph() as first:
        file.add("ASSIGN_VARIABLE", [handle(), file.constant([1, 2], "float32")], output=[])
        file.graph.outputs = []
    x = file.input((2,))
    file.add("CALL_ONCE", [], "CallOnceOptions", [], initSubgraphIndex=first)
    total = handle()
    old = file.add("READ_VARIABLE", [total], output=file.tensor((2,)))
    file.add("ASSIGN_VARIABLE", [total, file.add("ADD", [old, x], "AddOptions")], output=[])
    file.add("NEG", [old])
    return file


def test_a_stream_keeps_variables_and_a_run_does_not(tmp_path):
    path = running_total().save(tmp_path / "net.tflite")
    nncc.convert(path, tmp_path / "net.nncc")
    feeds = {"t0": np.float32([10, 20])}
    models = [nncc.compile(path), nncc.compile(tmp_path / "net.nncc", backend="interpreter")]
    for model in [*models, pickle.loads(pickle.dumps(models[0]))]:
        assert (len(model.inputs), len(model.outputs)) == (1, 1)
        stream, oracle = model.stream(), litert_stream(path)
        for _ in range(12):
            assert_close(stream.run(feeds), oracle(feeds))
        stream.reset()
        for run in (stream.run, model.run, model.run):
            assert_close(run(feeds), in_litert(path, feeds))
        assert model.profile(feeds)


def test_a_cut_keeps_the_variables_and_an_export_warns_of_them(tmp_path):
    path = running_total().save(tmp_path / "net.tflite")
    stream = nncc.compile(path, outputs=["t2"]).stream()
    assert [stream.run({"t0": [1, 1]})["t2"].tolist() for _ in range(2)] == [[1, 2], [2, 3]]
    with pytest.warns(nncc.NnccWarning, match="every call starts from its first value"):
        assert nncc.convert(path, tmp_path / "net.onnx") == 0


def assert_streams_alike(file, folder, compare=assert_close):
    path = file.save(folder / "net.tflite")
    graph = nncc.load(path)
    stream, oracle = nncc.compile(path).stream(), litert_stream(path)
    for seed in range(4):
        feeds = sample_inputs(graph, seed)
        compare(stream.run(feeds), oracle(feeds))


def lstm_parameters(file, inputs, cells, width, *, coupled=False, peepholes=False):
    def stored(*shape, present=True):
        return file.constant(normal(*shape), "float32") if present else -1

    gates = [not coupled, True, True, True]
    return [
        *(stored(cells, inputs, present=gate) for gate in gates),
        *(stored(cells, width, present=gate) for gate in gates),
        *(stored(cells, present=gate and peepholes) for gate in gates[:3]),
        *(stored(cells, present=gate) for gate in gates),
        stored(width, cells, present=width != cells),
        stored(width, present=width != cells),
    ]


@pytest.mark.parametrize("kind", ["LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"])
@pytest.mark.parametrize(
    ("width", "traits", "has_norms", "activation"),
    [(5, {}, False, 4), (3, {"peepholes": True}, True, 4), (5, {"coupled": True, "peepholes": True}, False, 1)],
)
def test_lstms(kind, width, traits, has_norms, activation, tmp_path):
    file = TfliteFile()
    x = file.input((2, 4) if kind == "LSTM" else (2, 6, 4))
    norms = [file.constant(normal(5), "float32") if has_norms else -1 for _ in range(4)]
    operands = [x, *lstm_parameters(file, 4, 5, width, **traits), file.state((2, width)), file.state((2, 5)), *norms]
    options = "LSTMOptions" if kind == "LSTM" else "UnidirectionalSequenceLSTMOptions"
    file.add(kind, operands, options, fusedActivationFunction=activation, cellClip=0.8, projClip=0.5)
    assert_streams_alike(file, tmp_path)


@pytest.mark.parametrize(("merges", "time_major"), [(True, True), (False, False)])
@pytest.mark.parametrize("cell", ["LSTM", "RNN"])
def test_two_way_layers(cell, merges, time_major, tmp_path):
    """LiteRT reads past the states of a merged LSTM whose samples come first."""
    file = TfliteFile()
    x = file.input((3, 3, 4))
    if cell == "LSTM":
        both = [*lstm_parameters(file, 4, 5, 5), *lstm_parameters(file, 4, 5, 5)]
        operands = [x, *both, *(file.state((3, 5)) for _ in range(4)), *[-1] * 9]
    else:
        operands = [x, *rnn_operands(file, 3), *rnn_operands(file, 3), -1, -1, -1]
    fields = {"fusedActivationFunction": 4, "mergeOutputs": merges, "timeMajor": time_major}
    outputs = [file.tensor() for _ in range(1 if merges else 2)]
    file.add(f"BIDIRECTIONAL_SEQUENCE_{cell}", operands, f"BidirectionalSequence{cell}Options", outputs, **fields)
    assert_streams_alike(file, tmp_path)


def rnn_operands(file, samples):
    return [*(file.constant(normal(*shape), "float32") for shape in ((5, 4), (5, 5), (5,))), file.state((samples, 5))]


@pytest.mark.parametrize(
    ("kind", "options", "shape"),
    [("RNN", "RNNOptions", (2, 4)), ("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNNOptions", (2, 3, 4))],
)
def test_plain_recurrent_layers(kind, options, shape, tmp_path):
    file = TfliteFile()
    file.add(kind, [file.input(shape), *rnn_operands(file, 2)], options, fusedActivationFunction=1)
    assert_streams_alike(file, tmp_path)


def test_svdf(tmp_path):
    file = TfliteFile()
    x = file.input((2, 4))
    weights = [file.constant(normal(*shape), "float32") for shape in ((6, 4), (6, 3), (3,))]
    file.add("SVDF", [x, *weights, file.state((2, 18))], "SVDFOptions", rank=2, fusedActivationFunction=1)
    assert_streams_alike(file, tmp_path)


def within_a_step(results, expected):
    for name, wanted in expected.items():
        assert np.abs(results[name].astype(int) - wanted).max() <= 1
        assert np.ptp(wanted.astype(int)) > 2


def whole(file, shape, dtype, scale, largest=127):
    return file.constant(RANDOM.integers(-largest, largest, shape), dtype, scale=scale)


def test_svdf_in_integers(tmp_path):
    file = TfliteFile()
    x = file.input((2, 4), "int8", scale=0.02, zero=3)
    weights = [
        whole(file, (6, 4), "int8", 0.01),
        whole(file, (6, 3), "int16", 1e-4, 9000),
        whole(file, (3,), "int32", 1e-7, 10**6),
    ]
    y = file.tensor(dtype="int8", scale=0.05, zero=-4)
    file.add(
        "SVDF",
        [x, *weights, file.state((2, 18), "int16", scale=1e-3)],
        "SVDFOptions",
        y,
        rank=2,
        fusedActivationFunction=1,
    )
    assert_streams_alike(file, tmp_path, within_a_step)


def test_lstm_in_integers(tmp_path):
    file, hidden = TfliteFile(), {"scale": 1 / 128, "zero": -1}
    x = file.input((2, 8, 4), "int8", scale=0.02, zero=3)
    weights = [whole(file, shape, "int8", 0.004) for shape in [(5, 4)] * 4 + [(5, 5)] * 4]
    biases = [whole(file, (5,), "int32", 0.02 * 0.004, 5000) for _ in range(4)]
    states = [file.state((2, 5), "int8", **hidden), file.state((2, 5), "int16", scale=2**-12)]
    operands = [x, *weights, -1, -1, -1, *biases, -1, -1, *states, *[-1] * 4]
    y = file.tensor(dtype="int8", **hidden)
    file.add(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", operands, "UnidirectionalSequenceLSTMOptions", y, fusedActivationFunction=4
    )
    file.graph.operators[-1].intermediates = [
        *(file.tensor((0,)) for _ in range(4)),
        file.tensor((0,), "int8", **hidden),
    ]
    assert_streams_alike(file, tmp_path, within_a_step)


def test_signatures(tmp_path):
    file = TfliteFile()
    file.add("NEG", [file.input((2,))])
    with file.subgraph():
        file.add("ABS", [file.input((2,))])
    file.model.signatureDefs = [file.schema.SignatureDefT(), file.schema.SignatureDefT()]
    for index, (entry, name) in enumerate(zip(file.model.signatureDefs, ("negate", "size"), strict=True)):
        entry.signatureKey, entry.subgraphIndex = name, index
    path, feeds = file.save(tmp_path / "net.tflite"), {"t0": [1, -2]}
    with pytest.warns(nncc.NnccWarning, match='"negate", "size", and "negate" is taken'):
        assert nncc.compile(path).run(feeds)["t1"].tolist() == [-1, 2]
    assert nncc.compile(path, signature="size").run(feeds)["t1"].tolist() == [1, 2]
    with pytest.raises(nncc.InputError, match='did you mean "size"'):
        nncc.load(path, signature="sizes")


@pytest.mark.parametrize("result", [{}, {"scale": 0.3, "zero": 7}])
@pytest.mark.parametrize(
    ("kind", "constant"),
    [("TRANSPOSE", [1, 0]), ("TILE", [2, 1]), ("REVERSE_V2", [1]), ("RESHAPE", [-1])],
)
def test_moving_copies_the_stored_integers(kind, constant, result, tmp_path):
    file = TfliteFile()
    x = file.input((3, 4), "uint8", scale=0.1, zero=100)
    file.add(kind, [x, file.constant(constant, scale=0.5)], output=file.tensor(dtype="uint8", **result))
    assert_as_in_litert(file, tmp_path, tolerance=0)


def test_a_cast_sees_the_stored_integers(tmp_path):
    file = TfliteFile()
    floats = file.add("CAST", [file.input((6,), "uint8", scale=0.1, zero=100)])
    file.graph.outputs = [floats, file.add("CAST", [floats], output=file.tensor(dtype="uint8", scale=2, zero=3))]
    assert_as_in_litert(file, tmp_path, tolerance=0)


def test_hybrid_weights_typed_uint8_are_signed(tmp_path):
    file = TfliteFile()
    table = file.constant(RANDOM.integers(0, 256, (5, 8)), "uint8", scale=0.01)
    rows = file.add("EMBEDDING_LOOKUP", [file.constant([4, 0]), table])
    file.graph.outputs = [rows, file.add("FULLY_CONNECTED", [file.input((2, 8)), table, -1], "FullyConnectedOptions")]
    assert_as_in_litert(file, tmp_path, tolerance=2e-2)  # LiteRT rounds the activations too


def nibbles(file, weights, **quantization):
    padded = np.pad(weights.ravel(), (0, weights.size % 2)) & 15
    return file.tensor(weights.shape, "int4", np.uint8(padded[::2] | padded[1::2] << 4), **quantization)


def test_four_bit_weights(tmp_path):
    file = TfliteFile()
    x = file.input((1, 4, 4, 3), "int8", scale=0.1, zero=2)
    weights = nibbles(file, RANDOM.integers(-7, 8, (3, 3, 3, 3)), scale=[0.1, 0.2, 0.05])
    operands = [x, weights, file.constant([5, -9, 0], scale=[0.01, 0.02, 0.005])]
    file.add("CONV_2D", operands, "Conv2DOptions", file.tensor(dtype="int8", scale=0.5), strideH=1, strideW=1)
    feeds = sample_inputs(nncc.load(path := file.save(tmp_path / "net.tflite")))
    assert_within_steps(nncc.compile(path).run(feeds), in_litert(path, feeds, "BUILTIN_REF"))


def in_blocks(file, number, scales, **more):
    file.graph.tensors[number].quantization = found = file.schema.QuantizationParametersT()
    found.detailsType, found.details = (
        file.schema.QuantizationDetails.BlockwiseQuantization,
        file.schema.BlockwiseQuantizationT(),
    )
    vars(found.details).update(scales=file.constant(scales, "float16"), zeroPoints=-1, blockSize=32, **more)
    return number


def test_block_scales(tmp_path):
    file, weights, scales = TfliteFile(), RANDOM.integers(-8, 8, (3, 64)), np.float16(RANDOM.random((3, 2)))
    file.add(
        "FULLY_CONNECTED",
        [file.input((2, 64)), in_blocks(file, nibbles(file, weights), scales), -1],
        "FullyConnectedOptions",
    )
    x = normal(2, 64)
    (y,) = nncc.compile(file.save(tmp_path / "net.tflite")).run({"t0": x}).values()
    np.testing.assert_allclose(y, x @ (weights * scales.repeat(32, 1).astype("f")).T, atol=1e-4)


def test_fields_that_the_package_cannot_read_are_refused(tmp_path):
    def layer(weights, **fields):
        file = TfliteFile()
        file.add("FULLY_CONNECTED", [file.input((2, 64)), weights(file), -1], "FullyConnectedOptions", **fields)
        return file.save(tmp_path / "net.tflite")

    def external(file):
        file.graph.tensors[number := file.tensor((3, 64))].externalBuffer = 1
        return number

    ones = np.ones((3, 64), int)
    for reason, weights, fields in [
        ("block scales", lambda file: in_blocks(file, file.constant(ones, "int8"), np.ones((3, 2))), {}),
        (
            "blocks of several axes",
            lambda file: in_blocks(file, nibbles(file, ones), np.ones((3, 2)), blockShape=[1, 32]),
            {},
        ),
        ("another file", external, {}),
        ("options that are newer", lambda file: file.constant(ones, "float32"), {"quantSpec": [1]}),
    ]:
        with pytest.raises(nncc.UnsupportedError, match=reason):
            nncc.load(layer(weights, **fields))
