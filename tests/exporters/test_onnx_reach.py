"""Exported files load in ONNX Runtime: at every element type, at older opsets, and above protobuf's size."""

import warnings

import numpy as np
import onnx
import pytest

import nncc
from nncc.analysis.samples import sample_inputs
from nncc.exporters.onnx import model as exporter
from tests.support.graphs import assert_close, graph_of, reference
from tests.support.models import CLASSIFIER, QUANTIZED_CLASSIFIER
from tests.support.programs import in_onnxruntime

TYPES = ["bool", "u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "f16", "f32", "f64"]
LISTS = "%a = constant [1] : i64[1]\n%two = constant [2,1] : i64[2]\n"


def converted(graph, folder, **options):
    nncc.convert(graph, folder / "net.onnx", **options)
    return onnx.load(folder / "net.onnx")


@pytest.mark.parametrize(
    "layer",
    [
        *(f"{name} %x" for name in ("abs", "neg", "sign", "relu", "floor", "not", "non_zero")),
        *(
            f"{name} %x, %z"
            for name in ("add", "mul", "max", "prelu", "mod", "less", "xor", "shift_left", "shift_right")
        ),
        *(f"reduce %x, %a kind={kind}" for kind in ("max", "sum", "product")),
        "select %c, %x, %z",
        "pad %x, %a, %a, %a mode=constant",
        "tile %x, %two",
        "arg_max %x axis=1",
        "cumulative %x, %(1:i64)",
        "mat_mul %x, %z",
    ],
)
def test_every_element_type_runs_or_is_warned_of(layer, tmp_path):
    exported = 0
    for type in TYPES:
        try:
            graph = graph_of(
                f"%x = input : {type}[3,3]\n%z = input : {type}[3,3]\n%c = input : bool[3,3]\n{LISTS}%y = {layer}\nreturn %y"
            )
        except nncc.ShapeError:
            continue
        signs = 1 if type[0] in "ub" else [1, -1, 1]
        numbers = np.arange(1, 10).reshape(3, 3)
        feeds = {"x": numbers * signs, "z": numbers[::-1] % 4 + 1, "c": numbers % 2}
        feeds = {value.name: feeds[value.name].astype(value.dtype) for value in graph.inputs}
        with warnings.catch_warnings(record=True, action="always") as notes:
            nncc.save(graph, tmp_path / "net.onnx")
        if notes:
            assert (type, "no kernel" in str(notes[0].message)) == ("u64", True)
            continue
        exporter.check(tmp_path / "net.onnx")
        assert_close(in_onnxruntime(onnx.load(tmp_path / "net.onnx"), feeds), reference(graph, feeds), 1e-3)
        exported += 1
    assert exported >= 3


@pytest.mark.parametrize(
    "layers",
    [
        *(
            f"%t = transpose %x perm={perm}\n%y = resize %t, %s axes=[2,3] interpolation={kind} coordinates=half_pixel"
            for perm in ("[0,2,1,3]", "[2,3,0,1]", "[0,3,1,2]")
            for kind in ("linear", "cubic")
        ),
        "%y = lrn %x size=4 alpha=0.3 beta=0.75 bias=1.0",
        "%f = flatten %x start=2\n%y = lrn %f size=3 alpha=0.3 beta=0.75 bias=1.0",
    ],
)
def test_forms_that_onnxruntime_lacks_are_composed(layers, tmp_path):
    graph = graph_of(f"%x = input : f32[2,5,4,3]\n%s = constant [7,9] : i64[2]\n{layers}\nreturn %y")
    feeds = sample_inputs(graph)
    assert_close(in_onnxruntime(converted(graph, tmp_path), feeds), reference(graph, feeds))


@pytest.mark.parametrize("opset", [13, 17, 18, 21])
@pytest.mark.parametrize(
    "text",
    [
        CLASSIFIER,
        f"""%x = input : f32[n,2,h,w]
        {LISTS}%s = constant [2.0,2.0] : f32[2]
        %r = resize %x, %s axes=[2,3] interpolation=linear coordinates=half_pixel
        %c = pool %r kind=average kernel=[2,2] strides=[3,3] padding=same
        %m = reduce %c, %a kind=mean keep_axes=true
        %f = flatten %m start=2
        %y = layer_norm %f epsilon=0.01
        return %y""",
    ],
    ids=["fixed", "free"],
)
def test_other_opsets(text, opset, tmp_path):
    graph = graph_of(text)
    model, feeds = converted(graph, tmp_path, opset=opset), sample_inputs(graph)
    assert model.opset_import[0].version == opset
    assert_close(in_onnxruntime(model, feeds), reference(graph, feeds))


def test_what_an_opset_cannot_say_is_refused(tmp_path):
    graph = graph_of(f"%x = input : f32[2,3]\n{LISTS}%y = pad %x, %a, %a, %a mode=wrap\nreturn %y")
    with pytest.raises(nncc.UnsupportedError, match="Pad of opset 18 cannot have its mode"):
        nncc.convert(graph, tmp_path / "net.onnx", opset=18)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("text", [CLASSIFIER, QUANTIZED_CLASSIFIER], ids=["float", "int8"])
def test_large_weights_go_to_a_file_beside_the_model(text, tmp_path, monkeypatch):
    monkeypatch.setattr(exporter, "_MOST_WEIGHT_BYTES", 1000)
    graph = graph_of(text)
    for _ in range(2):
        model = converted(graph, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.onnx", "net.onnx.data"]
    assert (tmp_path / "net.onnx").stat().st_size < 6000
    feeds = sample_inputs(graph)
    assert_close(in_onnxruntime(model, feeds), nncc.compile(tmp_path / "net.onnx").run(feeds), 0.02)
