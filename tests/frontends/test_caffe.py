import numpy as np
import pytest

import nncc
from nncc.ir.padding import Padding
from tests.support.graphs import DIGITS, operations
from tests.support.models import caffemodel

RAMP = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)


@pytest.fixture
def load(tmp_path):
    def load(*layers, shape=(1, 1, 4, 4), **blobs):
        (tmp_path / "net.prototxt").write_text(f'input: "x" input_shape {{ dim: {list(shape)} }}\n' + "\n".join(layers))
        (tmp_path / "net.caffemodel").write_bytes(caffemodel(**blobs))
        return nncc.load(tmp_path / "net.prototxt", weights=tmp_path / "net.caffemodel")

    return load


def layer(kind, settings="", name="l", bottom="x", top="y"):
    return f'layer {{ name: "{name}" type: "{kind}" bottom: "{bottom}" top: "{top}" {settings} }}'


@pytest.mark.parametrize(
    ("kind", "settings", "blobs", "expected"),
    [
        ("Pooling", "pooling_param { kernel_size: 3 stride: 2 }", [], [[10, 11], [14, 15]]),
        ("Pooling", "pooling_param { kernel_size: 3 stride: 2 ceil_mode: false }", [], [[10]]),
        ("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 3 pad: 1 }", [], [[10 / 9, 2], [42 / 9, 50 / 9]]),
        ("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 }", [], [[5, 6.5], [11, 12.5]]),
        (
            "Convolution",
            "convolution_param { num_output: 1 kernel_size: 3 pad: 1 stride: 2 }",
            [np.ones((1, 1, 3, 3)), [1]],
            [[11, 25], [52, 91]],
        ),
        ("InnerProduct", "inner_product_param { num_output: 1 bias_term: false }", [np.ones((1, 16))], 120),
        ("BatchNorm", "batch_norm_param { eps: 0 }", [[2], [8], [2]], (RAMP - 1) / 2),
        ("ArgMax", "argmax_param { top_k: 2 }", [], [15, 14]),
        ("Im2col", "convolution_param { kernel_size: 2 stride: 4 }", [], [0, 1, 4, 5]),
        ("Power", "power_param { power: 2 scale: 2 shift: 1 }", [], (2 * RAMP + 1) ** 2),
    ],
)
def test_layers(load, kind, settings, blobs, expected):
    result = nncc.compile(load(layer(kind, settings), l=blobs)).run({"x": RAMP})["y"]
    np.testing.assert_allclose(result.squeeze(), np.squeeze(expected), rtol=1e-5)


def test_detections_are_suppressed_sorted_and_filled_up(tmp_path):
    (tmp_path / "ssd.prototxt").write_text("""
        input: ["offsets", "scores", "priors"] input_shape { dim: [1, 12] } input_shape { dim: [1, 6] } input_shape { dim: [1, 2, 12] }
        layer { name: "out" type: "DetectionOutput" bottom: ["offsets", "scores", "priors"] top: "out"
                detection_output_param { num_classes: 2 keep_top_k: 3 code_type: CENTER_SIZE confidence_threshold: 0.1 } }""")
    boxes = [0, 0, 0.5, 0.5, 0, 0, 0.5, 0.45, 0.6, 0.6, 1, 1]
    feeds = {"offsets": np.zeros((1, 12)), "scores": [[0, 0.5, 0, 0.4, 0, 0.9]], "priors": [[boxes, [0.1] * 12]]}
    rows = nncc.compile(tmp_path / "ssd.prototxt").run(feeds)["out"][0, 0]
    np.testing.assert_allclose(rows, [[0, 1, 0.9, *boxes[8:]], [0, 1, 0.5, *boxes[:4]], [0] * 7], atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (
            "Convolution",
            "convolution_param { num_output: 1 kernel_size: 3 pad: 0 pad_w: 1 }",
            "conflicting padding properties",
        ),
        ("Pooling", "pooling_param { kernel_size: 3 pad: 1 pad_h: 1 pad_w: 1 }", "conflicting padding properties"),
        (
            "Convolution",
            "convolution_param { num_output: 1 kernel_size: 3 pad: [1, 1, 1] }",
            "unsupported number of pads",
        ),
        ("Convolution", "convolution_param { num_output: 1 kernel_size: 3 strides: 2 }", 'did you mean "stride"'),
        ("Convolution", "convolution_param { num_output: 1 kernel_size: 3 }", 'no weights for the layers "l"'),
        ("Pooling", "pooling_param { kernel_size: 2 pad: 2 }", "smaller than the kernel"),
        ("ReLU", "relu_param { negative_slope = 1 }", "line 2"),
    ],
)
def test_refusals(load, kind, settings, message):
    with pytest.raises(nncc.NnccError, match=rf"net\.prototxt.*{message}"):
        load(layer(kind, settings))


def test_all_unknown_layers_are_listed_at_once(load):
    with pytest.raises(nncc.UnsupportedError, match=r'(?s)2 layers.*1 Frob \("a"\), 1 Nicate \("b"\)'):
        load(layer("Frob", name="a"), layer("Nicate", name="b", top="z"))


def test_in_place_tops_name_their_last_writer(load):
    graph = load(layer("ReLU", name="a"), layer("TanH", name="b", bottom="y"), layer("AbsVal", name="c", top="x"))
    assert [node.output.name for node in graph.nodes] == ["y@a", "y", "x@c"]


def test_a_forks_field_is_skipped_with_a_warning(load):
    with pytest.warns(nncc.NnccWarning, match="quantization_param"):
        assert operations(load(layer("ReLU", "quantization_param { bits: 8 }"))) == ["relu"]


def test_a_training_net_becomes_one_that_predicts(tmp_path):
    (tmp_path / "train.prototxt").write_text("""
        layers { name: "d" type: DATA top: "data" top: "label" include { phase: TRAIN } }
        layers { name: "d" type: DATA top: "data" top: "label" include { phase: TEST } }
        layers { name: "right" type: ACCURACY bottom: "data" bottom: "label" top: "right" }
        layers { name: "loss" type: SOFTMAX_LOSS bottom: "data" bottom: "label" top: "loss" }""")
    with pytest.warns(nncc.NnccWarning, match="mean and scale are not applied"):
        graph = nncc.load(tmp_path / "train.prototxt", input_shapes={"data": (1, 5)})
    assert ([value.name for value in graph.inputs], operations(graph)) == (["data"], ["softmax"])


def test_without_weights_a_net_dumps_but_does_not_run():
    graph = nncc.load(DIGITS / "digits.prototxt")
    assert {node.op.window.padding for node in graph.nodes if hasattr(node.op, "window")} == {Padding.CUSTOM}
    with pytest.raises(nncc.ModelError, match="--weights"):
        nncc.compile(graph)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "latin-1"])
def test_a_prototxt_as_editors_save_it(tmp_path, encoding):
    text = "# größe\n" + (DIGITS / "digits.prototxt").read_text()
    (tmp_path / "NET.PROTOTXT").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert str(nncc.load(tmp_path / "NET.PROTOTXT")) == str(nncc.load(DIGITS / "digits.prototxt"))


@pytest.mark.parametrize("stored", ["größe".encode("latin-1"), "größe".encode()])
def test_a_name_in_latin_1_finds_its_weights(tmp_path, stored):
    text = 'input: "x" input_shape { dim: [1, 1] }' + layer("Scale", name="größe")
    (tmp_path / "net.prototxt").write_bytes(text.encode("latin-1"))
    stand_in = "n" * len(stored)
    (tmp_path / "net.caffemodel").write_bytes(caffemodel(**{stand_in: [[3]]}).replace(stand_in.encode(), stored))
    model = nncc.compile(tmp_path / "net.prototxt", weights=tmp_path / "net.caffemodel")
    assert model.run({"x": np.full((1, 1), 2, "f")})["y"] == 6


def test_detection_scores_need_an_axis_for_the_samples(load):
    detection = layer("DetectionOutput", 'bottom: ["x", "x"] detection_output_param { num_classes: 2 }')
    with pytest.raises(nncc.ShapeError, match="scores are a single number"):
        load(detection, shape=())
