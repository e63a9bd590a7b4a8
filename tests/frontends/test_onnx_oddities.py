"""Valid models that few exporters write, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import nncc
from nncc.analysis.samples import sample_inputs
from tests.support.graphs import assert_close
from tests.support.models import onnx_model
from tests.support.programs import in_onnxruntime


def model_at(opset, text, **weights):
    return onnx_model(f'<ir_version: 9, opset_import: ["": {opset}]> {text}', **weights)


def assert_as_in_onnxruntime(model, feeds=None, tolerance=1e-4):
    feeds = feeds or sample_inputs(nncc.load(model))
    for backend in ("native", "interpreter"):
        assert_close(nncc.compile(model, backend=backend).run(feeds), in_onnxruntime(model, feeds), tolerance)


@pytest.mark.parametrize(
    "layer",
    [
        "ImageScaler <scale = 0.5, bias = [1.0, 2.0]> (x)",
        "Crop <border = [1, 2, 0, 1]> (x)",
        "Crop <border = [1, 2, 0, 0], scale = [2, 3]> (x)",
        "Affine <alpha = 2.0, beta = 1.0> (x)",
        "Scale <scale = 3.0> (x)",
        "ScaledTanh <alpha = 2.0, beta = 0.5> (x)",
        "ParametricSoftplus <alpha = 2.0, beta = 0.5> (x)",
        "DynamicSlice (x, starts, ends)",
    ],
)
def test_withdrawn_operators(layer):
    text = f"g (float[1,2,5,6] x) => (float[?,?,?,?] y) {{ y = {layer} }}"
    assert_as_in_onnxruntime(model_at(9, text, starts=np.int64([0, 1]), ends=np.int64([1, 2])))


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("sizes", [[1, 2, 3, 4], [2, 1, 2, 3, 4]])
def test_affine_grids(sizes, corners):
    rank = len(sizes) - 2
    text = f"g (float[{sizes[0]},{rank},{rank + 1}] m) => (float[{','.join('?' * len(sizes))}] y) {{ y = AffineGrid <align_corners = {corners}> (m, sizes) }}"
    assert_as_in_onnxruntime(model_at(20, text, sizes=np.int64(sizes)))


@pytest.mark.parametrize(("equation", "a", "b"), [("ij,jk->ik", "2,1", "4,3"), ("ijk,jk->i", "2,1,4", "4,1")])
def test_einsum_stretches_summed_axes(equation, a, b):
    model = onnx_model(
        f'g (float[{a}] a, float[{b}] b) => (float[] y) {{ y = Einsum <equation = "{equation}"> (a, b) }}'
    )
    feeds = sample_inputs(nncc.load(model))
    assert_close(nncc.compile(model).run(feeds), {"y": np.einsum(equation, *feeds.values())})


def test_normalisations():
    statistics = {name: np.float32([0.5, 2]) for name in "gbmv"}
    text = "g (float[3,2,4] x) => (float[3,2,4] y, float[2] p, float[2] q) { y, p, q, r, s = BatchNormalization(x, g, b, m, v) }"
    assert_as_in_onnxruntime(model_at(12, text, **statistics))
    text = "g (float[5] x) => (float[5] y) { y = BatchNormalization(x, g, g, g, g) }"
    assert_as_in_onnxruntime(model_at(15, text, g=np.float32([2])))
    text = "g (double[2,3] x) => (double[2,3] y) { y = LayerNormalization <stash_type = 11> (x, g) }"
    assert_as_in_onnxruntime(model_at(17, text, g=np.float64([1, 2, 3])))


@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric"])
@pytest.mark.parametrize("nearest", ["round_prefer_floor", "round_prefer_ceil"])
def test_nearest_mode_decides_ties(coordinates, nearest):
    settings = f'nearest_mode = "{nearest}", coordinate_transformation_mode = "{coordinates}"'
    model = onnx_model(f'g (float[n] x, int64[1] k) => (float[?] y) {{ y = Resize <{settings}> (x, "", "", k) }}')
    compiled = [nncc.compile(model, backend=backend) for backend in ("native", "interpreter")]
    for size, count in [(20, 6), (28, 2), (14, 3), (7, 18), (9, 14), (26, 12), (30, 22)]:
        feeds = {"x": np.arange(size, dtype="f"), "k": np.int64([count])}
        for each in compiled:
            assert_close(each.run(feeds), in_onnxruntime(model, feeds), 0)


@pytest.mark.parametrize("exponent", [0.5, -0.5, 0.75, 1.5, -3, 2])
def test_powers_at_the_edges(exponent):
    x = np.float32([-np.inf, -0.0, 0, -2, 2, np.inf, np.nan])
    model = onnx_model("g (float[n] x) => (float[n] y) { y = Pow(x, e) }", e=np.array(exponent, "f"))
    with np.errstate(all="ignore"):
        expected = np.power(x, np.full_like(x, exponent))
    for backend in ("native", "interpreter"):
        y = nncc.compile(model, backend=backend).run({"x": x})["y"]
        np.testing.assert_allclose(y, expected, rtol=1e-5)
        assert np.signbit(y[1]) == np.signbit(expected[1])


def test_repeated_weights_and_unneeded_strings():
    model = onnx_model(
        "g (float[2] x) => (float[2] y) { y = Add(x, w)\n unused = Identity(names) }",
        w=(2,),
        names=np.array(["a"], object),
    )
    model.graph.initializer.append(model.graph.initializer[0])
    assert nncc.compile(model).run({"x": [0, 0]})["y"].any()
    model.graph.initializer[-1].raw_data = bytes(8)
    with pytest.raises(nncc.ModelError, match="given to two values"):
        nncc.load(model)


def test_external_data_that_is_cut_short_is_named(tmp_path):
    model = onnx_model("g (float[400] x) => (float[400] y) { y = Add(x, w) }", w=(400,))
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=True, location="weights.bin")
    (tmp_path / "weights.bin").write_bytes(bytes(100))
    with pytest.raises(nncc.ModelError, match=r'"weights\.bin", which holds only 100 of its 1,600 bytes'):
        nncc.load(tmp_path / "net.onnx")
