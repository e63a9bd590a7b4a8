"""The layers of Caffe's forks, against plain loops over what each is said to do."""

import itertools
import math

import numpy as np
import pytest

import nncc
from nncc.frontends.wire import BYTES, VARINT, encoded
from tests.support.models import caffemodel

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(0, 1, shape).astype(np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def layer(kind, bottoms, tops="y", settings="", name="l"):
    ends = [f'{role}: "{blob}"' for role, blobs in (("bottom", bottoms), ("top", tops)) for blob in blobs.split()]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(ends)} {settings} }}\n'


def net(text, feeds, blobs=None):
    inputs = "".join(f'input: "{name}" input_shape {{ dim: {list(x.shape)} }}\n' for name, x in feeds.items())
    return nncc.load((inputs + text).encode(), weights=blobs and caffemodel(l=blobs))


def assert_gives(expected, text, blobs=None, **feeds):
    for backend in ("native", "interpreter"):
        y = nncc.compile(net(text, feeds, blobs), backend=backend).run(feeds)["y"]
        assert y.shape == np.shape(expected)
        np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-4)


def test_both_kinds_of_bn():
    x, (gain, shift, mean, root) = normal(2, 3, 4, 4), normal(4, 1, 3, 1, 1)
    expected = gain * (x - mean) / np.sqrt(root**2 + 0.1) + shift
    assert_gives(
        expected,
        layer("BN", "x", settings="bn_param { eps: 0.1 }"),
        [blob[..., 0, 0] for blob in (gain, shift, mean, root**2)],
        x=x,
    )
    assert_gives(gain * x + shift, layer("BN", "x", settings="bn_param { bn_mode: INFERENCE }"), [gain, shift], x=x)
    standard = (x - x.mean((0, 2, 3), keepdims=True)) / x.std((0, 2, 3), keepdims=True)
    assert_gives(gain * standard + shift, layer("BN", "x"), [gain, shift], x=x)


@pytest.mark.parametrize("settings", ["upsample_h: 5 upsample_w: 4", "pad_out_h: true"])
def test_upsample_undoes_a_pool(settings):
    x = normal(2, 2, 5, 4)
    padded = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 0)], constant_values=-9)
    maxima = padded.reshape(2, 2, 3, 2, 2, 2).max((3, 5)).repeat(2, 2).repeat(2, 3)[:, :, :5]
    text = layer("Pooling", "x", "p mask", "pooling_param { kernel_size: 2 stride: 2 }", "pool")
    assert_gives(
        np.where(x == maxima, x, 0),
        text + layer("Upsample", "p mask", settings=f"upsample_param {{ {settings} }}"),
        x=x,
    )


def test_small_layers():
    x = normal(2, 8, 4, 6)
    assert_gives(50 * x * np.tanh(np.logaddexp(0, 50 * x)), layer("Mish", "x"), x=50 * x)
    assert_gives(
        x.transpose(3, 2, 0, 1), layer("Transpose", "x", settings="transpose_param { dim: [3, 2, 0, 1] }"), x=x
    )
    assert_gives(x[:, ::-1], layer("Reverse", "x", settings="reverse_param { axis: 1 }"), x=x)
    assert_gives(x[1:], layer("Filter", "x keep"), x=x, keep=np.float32([[0], [3]]))
    assert_gives(
        [[0, 0], [1, 1], [1, 1]],
        layer("ContinuationIndicator", "", settings="continuation_indicator_param { time_step: 3 batch_size: 2 }"),
    )
    dropout = "python_param { module: 'spatial_dropout' layer: 'SpatialDropoutLayer' param_str: \"{'phase': 'TEST', 'p': '0.2'}\" }"
    assert_gives(x / 0.8, layer("Python", "x", settings=dropout), x=x)
    assert_gives(np.abs(x), layer("AbsVal", "x") + layer("Silence", "y", "", name="end"), x=x)


def test_dropout_that_goes_on_in_the_test_phase():
    feeds = {"x": np.ones((1, 4000), np.float32)}
    text = layer("Dropout", "x", settings="dropout_param { dropout_ratio: 0.75 sample_weights_test: true }")
    y = nncc.compile(net(text, feeds)).run(feeds)["y"]
    assert set(y.flat) == {0, 4}
    assert y.mean() == pytest.approx(1, abs=0.2)


def test_reorg_and_its_reverse():
    x = normal(2, 8, 4, 6)
    y = x.reshape(2, 2, 4, 2, 6, 2).transpose(0, 3, 5, 1, 2, 4).reshape(2, 32, 2, 3)
    assert_gives(y, layer("Reorg", "x", settings="reorg_param { stride: 2 }"), x=x)
    assert_gives(
        x.reshape(2, 2, 8, 12),
        layer("Reorg", "x", settings="reorg_param { stride: 2 reverse: true }"),
        x=y.reshape(x.shape),
    )


def test_hole_is_dilation():
    x, text = normal(1, 1, 7, 7), "convolution_param {{ num_output: 1 kernel_size: 2 bias_term: false {} }}"
    blobs = [np.float32([[[[0, 0], [0, 1]]]])]
    assert_gives(x[..., 3:, 3:], layer("Convolution", "x", settings=text.format("hole: 3")), blobs, x=x)
    assert_gives(x[..., 2:, 1:], layer("Convolution", "x", settings=text.format("hole_h: 2 hole_w: 1")), blobs, x=x)


def test_the_lstm_of_ctpn():
    x, weights, recurrent, bias = normal(4, 2, 3), normal(8, 3), normal(8, 2), normal(8)
    hidden, cell, expected = np.zeros((2, 2)), 0, []
    for item in x:
        admit, keep, emit, new = np.split(item @ weights.T + hidden @ recurrent.T + bias, 4, 1)
        cell = sigmoid(keep) * cell + sigmoid(admit) * np.tanh(new)
        expected.append(hidden := sigmoid(emit) * np.tanh(cell))
    assert_gives(expected, layer("Lstm", "x", settings="lstm_param { num_output: 2 }"), [weights, recurrent, bias], x=x)


def test_both_generations_of_c3d():
    x, weights, bias = normal(1, 2, 4, 4, 4), normal(3, 2, 2, 1, 1), normal(1, 1, 1, 1, 3)
    sums = sum(np.einsum("oc,nclhw->nolhw", weights[:, :, tap, 0, 0], x[:, :, tap : tap + 3]) for tap in range(2))
    pooled = (sums + bias.reshape(3, 1, 1, 1)).reshape(1, 3, 3, 2, 2, 2, 2).max((4, 6))
    expected = np.stack([pooled[:, :, :2].max(2), pooled[:, :, 2]], 2)
    conv, pool = (
        "num_output: 3 kernel_size: 1 kernel_depth: 2",
        "kernel_size: 2 kernel_depth: 2 stride: 2 temporal_stride: 2",
    )
    text = layer("Convolution3D", "x", "c", f"convolution3d_param {{ {conv} }}")
    assert_gives(
        expected, text + layer("Pooling3D", "c", "y", f"pooling3d_param {{ {pool} }}", "p"), [weights, bias], x=x
    )

    def old_blob(array):
        sizes = b"".join(encoded(field, VARINT, bytes([size])) for field, size in enumerate(array.shape, 1))
        return encoded(6, BYTES, sizes + encoded(6, BYTES, array.tobytes()))

    text = f"""input: "x" input_dim: [1, 2, 4, 4, 4]
        layers {{ name: "l" type: CONVOLUTION3D bottom: "x" top: "c" convolution_param {{ {conv} }} }}
        layers {{ name: "p" type: POOLING3D bottom: "c" top: "y" pooling_param {{ {pool} }} }}"""
    stored = encoded(2, BYTES, encoded(4, BYTES, b"l") + old_blob(weights) + old_blob(bias))
    np.testing.assert_allclose(nncc.compile(text.encode(), weights=stored).run({"x": x})["y"], expected, atol=1e-5)


def test_position_sensitive_pooling():
    x, regions = (
        normal(2, 18, 6, 7),
        np.float32([[0, 0, 0, 11, 9], [1, 2.5, 3, 30, 7.4], [1, 40, 40, 50, 50], [0, 5, 5, 4, 4]]),
    )
    expected = np.zeros((4, 2, 3, 3))

    def cells(first, last, place):
        start, end = math.floor(first + 0.5) / 2, (math.floor(last + 0.5) + 1) / 2
        length = max(end - start, 0.1)
        return slice(math.floor(start + place * length / 3), math.ceil(start + (place + 1) * length / 3))

    for row, depth, i, j in np.ndindex(expected.shape):
        owner, x1, y1, x2, y2 = regions[row].tolist()
        part = x[int(owner), (depth * 3 + i) * 3 + j, cells(y1, y2, i), cells(x1, x2, j)]
        expected[row, depth, i, j] = part.mean() if part.size else 0
    settings = "psroi_pooling_param { spatial_scale: 0.5 output_dim: 2 group_size: 3 }"
    assert_gives(expected, layer("PSROIPooling", "x regions", settings=settings), x=x, regions=regions)


def distinct(rows, threshold, margin=0):
    """Each row ends in a score and two corners."""

    def overlap(a, b):
        sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + margin
        shared = np.maximum(sides, 0).prod()
        return shared / (sum((box[2:] - box[:2] + margin).prod() for box in (a, b)) - shared)

    kept = []
    for row in sorted(map(np.array, rows), key=lambda row: -row[-5]):
        if all(overlap(row[-4:], other[-4:]) <= threshold for other in kept):
            kept.append(row)
    return np.array(kept)


def test_proposals():
    scores, offsets, rows = RANDOM.random((1, 12, 3, 4), np.float32), 0.4 * normal(1, 24, 3, 4), []
    sides = [np.multiply(shape, scale) for shape in ((23, 12), (16, 16), (11, 22)) for scale in (1, 4)]
    for y, x, anchor in np.ndindex(3, 4, 6):
        move = offsets[0, 4 * anchor : 4 * anchor + 4, y, x]
        centre, half = 8 + 20 * np.array([x, y]) + move[:2] * sides[anchor], np.exp(move[2:]) * sides[anchor] / 2
        low, high = np.clip([centre - half, centre + half], 0, [79, 59])
        if min(high - low + 1) >= 16 * 1.25:
            rows.append([scores[0, 6 + anchor, y, x], *low, *high])
    expected = distinct(rows, 0.7, margin=1) * [0, 1, 1, 1, 1]
    settings = "python_param { module: 'rpn.proposal_layer' layer: 'ProposalLayer' param_str: \"'feat_stride': 20 \\n'scales': !!python/tuple [1, 4]\" }"
    assert_gives(
        expected, layer("Python", "s o info", settings=settings), s=scores, o=offsets, info=np.float32([[60, 80, 1.25]])
    )


@pytest.mark.parametrize("threshold", [0.3, 1])
@pytest.mark.parametrize("version", [2, 3])
def test_yolo(version, threshold):
    maps, biases, rows = (
        [normal(1, 16, 2, 3), normal(1, 16, 4, 6)],
        np.float32([[1, 2], [3, 2], [20, 30], [40, 25]]),
        [],
    )
    for (index, x), box in itertools.product(enumerate(maps), range(2)):
        anchor = biases[box] if version == 2 else biases[[2, 3, 0, 1][2 * index + box]] / (32, 2)[index]
        for row, column in np.ndindex(x.shape[2:]):
            cell = x[0, 8 * box : 8 * box + 8, row, column]
            centre, half = sigmoid(cell[:2]) + np.array([column, row]), np.exp(cell[2:4]) * anchor / 2
            corners = (np.array([centre - half, centre + half]) / x.shape[:1:-1]).ravel()
            best_share = np.exp(cell[5:]) / np.exp(cell[5:]).sum() * (cell[5:] == cell[5:].max())
            scores = sigmoid(cell[4]) * (best_share if version == 2 else sigmoid(cell[5:]))
            rows += [[0, label + 1, score, *corners] for label, score in enumerate(scores) if score > threshold]
    settings = f"num_classes: 3 num_box: 2 confidence_threshold: {threshold} biases: {biases.ravel().tolist()}"
    kind, block = ("YoloDetectionOutput", "yolo") if version == 2 else ("Yolov3DetectionOutput", "yolov3")
    settings += " mask: [2, 3, 0, 1] anchors_scale: [32, 2]" * (version == 3)
    expected = distinct(rows, 0.45) if rows else np.array([[0] + [-1] * 6])
    assert_gives(
        expected[None, None],
        layer(kind, "a b", settings=f"{block}_detection_output_param {{ {settings} }}"),
        a=maps[0],
        b=maps[1],
    )


def test_refinedet_moves_the_priors_and_gates_the_scores():
    priors = np.float32([[[0.1, 0.1, 0.3, 0.3, 0.6, 0.6, 0.9, 0.9], [0.5] * 8]])
    feeds = {"o": np.full((1, 8), 0.1, "f"), "s": np.float32([[0.1, 0.9, 0.2, 0.8]]), "p": priors}
    feeds |= {"gate": np.float32([[0.99, 0.01, 0.5, 0.5]]), "first": np.full((1, 8), -0.4, "f")}
    settings = "detection_output_param { num_classes: 2 confidence_threshold: 0.1 objectness_score: 0.05 }"
    assert_gives(
        [[[[0, 1, 0.8, 0.45, 0.45, 0.75, 0.75]]]],
        layer("DetectionOutput", "o s p gate first", settings=settings),
        **feeds,
    )


PICTURE = {"x": np.zeros((1, 1, 16, 16))}


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("Resample", "resample_param { factor: 2 }", r"\(Resample\): unknown layer type"),
        ("Pooling", "pooling_param { kernel_size: 2 torch_pooling: true }", '"torch_pooling" changes its result'),
        ("PriorBox", "prior_box_param { denser_prior_boxes: true }", '"denser_prior_boxes" changes its result'),
        ("Normalize", "normalize_param { across_spatial: false }", '"normalize_param" changes its result'),
        ("Pooling", "pooling_param { kernel_size: 2 kernel_depth: 2 }", "only for the types"),
        (
            "Pooling",
            "pooling_param { kernel_size: 2 strides: 2 }",
            'line 2: unknown field "strides"; did you mean "stride"',
        ),
        ("Pooling", "poling_param { }", 'did you mean "pooling_param"'),
    ],
)
def test_what_would_change_a_result_is_never_skipped(kind, settings, message):
    with pytest.raises(nncc.NnccError, match=message):
        net(layer(kind, "x", settings=settings), PICTURE)


def test_text_that_a_fork_reads_otherwise_earns_a_warning():
    window = "convolution_param {{ num_output: 1 kernel_size: {} }}"
    text = layer("Convolution", "x", "c", window.format("3 pad: 35"), "c")
    text += layer("Pooling", "c", "p", "pooling_param { kernel_size: 2 stride: 2 }", "p")
    text += layer("Deconvolution", "p", "d", window.format("4 stride: 2"), "d")
    with pytest.warns(nncc.NnccWarning, match="write crop_param { offset: 35 offset: 35 }"):
        net(text + layer("Crop", "d x"), PICTURE)
    net(text + layer("Crop", "d x", settings="crop_param { offset: 0 }"), PICTURE)
    with pytest.warns(nncc.NnccWarning, match="darknet2caffe"):
        net(layer("Pooling", "x", settings="pooling_param { kernel_size: 2 stride: 1 }"), PICTURE)
    with pytest.warns(nncc.NnccWarning, match="FaceBoxes"):
        net(layer("PriorBox", "x x", settings="prior_box_param { min_size: [32, 64, 128] }"), PICTURE)
