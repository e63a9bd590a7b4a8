"""A model is cut before anything is refused, and `inspect` goes on past what is unknown."""

import json

import numpy as np
import onnx
import pytest

import nncc
from tests.support.models import caffemodel, onnx_model
from tests.support.programs import in_onnxruntime, nncc_command
from tests.support.tflite_files import TfliteFile

X = np.float32([[-1, 2]])
PROTOTXT = """
    input: "x" input_shape { dim: [1, 2] }  input: "info" input_shape { dim: [1, 3] }
    layer { name: "a" type: "ReLU" bottom: "x" top: "trunk" }
    layer { name: "b" type: "Mystery" bottom: "trunk" bottom: "info" top: "head" mystery_param { pad: 1 } }
    layer { name: "c" type: "TanH" bottom: "head" top: "y" }
"""
ONNX = """g (float[1,2] x, float[1,3] info) => (float[1,2] y) <float[1,2] head> {
    trunk = Relu(x)
    head = my.Mystery(trunk, info)
    y = Tanh(head)
}"""


@pytest.fixture(params=["prototxt", "onnx", "tflite"])
def path(request, tmp_path):
    path = tmp_path / f"net.{request.param}"
    if request.param == "prototxt":
        path.write_text(PROTOTXT)
    elif request.param == "onnx":
        onnx.save(onnx_model(ONNX), path)
    else:
        file = TfliteFile()
        x, info = file.input((1, 2)), file.input((1, 3))
        file.add("TANH", [file.add("Mystery", [file.add("RELU", [x]), info], output=file.tensor((1, 2)))])
        for tensor, name in zip(file.graph.tensors, ["x", "info", "trunk", "head", "y"], strict=True):
            tensor.name = name
        file.save(path)
    return path


def test_the_trunk_runs_whatever_follows_it(path):
    with pytest.raises(nncc.UnsupportedError, match=r'(?s)Mystery.*--fetch "trunk"'):
        nncc.load(path)
    for model in (nncc.compile(path, outputs=["trunk"]), nncc.compile(nncc.load(path, outputs="trunk"))):
        for feeds in ({"x": X}, {"x": X, "info": np.zeros((1, 3))}):
            assert model.run(feeds)["trunk"].tolist() == [[0, 2]]
    with pytest.raises(nncc.UnsupportedError, match="Mystery"):
        nncc.load(path, outputs=["trunk", "y"])
    with pytest.raises(nncc.InputError, match='did you mean "trunk"'):
        nncc.load(path, outputs=["trunc"])


def test_inspect_shows_what_is_missing(path, tmp_path):
    report = nncc.inspect(path, svg=tmp_path / "net.svg")
    states_shapes = path.suffix != ".prototxt"
    assert [row["opaque"] for row in report["layers"]] == [False, True, not states_shapes]
    assert report["layers"][-1]["shape"] == ([1, 2] if states_shapes else None)
    assert [layer["type"].split()[-1] for layer in report["unsupported"]] == ["Mystery"]
    assert 'class="opaque"' in (tmp_path / "net.svg").read_text()
    json.dumps(report)


def test_every_command_takes_the_cut(tmp_path):
    (path := tmp_path / "net.prototxt").write_text(PROTOTXT)
    np.save(tmp_path / "x.npy", X)
    cut = path, "--fetch", "trunk"
    assert "not supported: b (Mystery)" in nncc_command("inspect", path).stdout
    assert "Mystery" not in nncc_command("inspect", *cut).stdout
    assert "trunk" in nncc_command("run", *cut, tmp_path / "x.npy").stdout
    assert "ONNX's checker" in nncc_command("compile", *cut, "-o", tmp_path / "trunk.onnx").stderr
    assert in_onnxruntime(onnx.load(tmp_path / "trunk.onnx"), {"x": X})["trunk"].tolist() == [[0, 2]]
    assert nncc_command("diff", *cut, tmp_path / "trunk.onnx").stdout.startswith("same")
    nncc_command("bench", *cut, "--runs", 1)
    nncc_command("build", *cut, "-o", tmp_path)
    assert "info" not in (tmp_path / "net.h").read_text()


def test_faults_and_missing_weights_behind_the_cut_do_not_count():
    text = b"""input: "x" input_shape { dim: [1, 2] }
        layer { name: "a" type: "InnerProduct" bottom: "x" top: "a" inner_product_param { num_output: 1 bias_term: false } }
        layer { name: "b" type: "InnerProduct" bottom: "a" top: "b" inner_product_param { num_output: 1 } }
        layer { name: "c" type: "Eltwise" bottom: "x" bottom: "nowhere" top: "c" }"""
    weights = caffemodel(a=[[[3, 4]]])
    assert nncc.compile(text, weights=weights, outputs=["a"]).run({"x": X})["a"] == 5
    for cut, message in (("b", 'no weights for the layers "b"'), ("c", 'layer "c".*"nowhere"')):
        with pytest.raises(nncc.ModelError, match=message):
            nncc.load(text, weights=weights, outputs=[cut])


def test_only_tflite_has_signatures():
    with pytest.raises(nncc.InputError, match="only for a TFLite file"):
        nncc.load(onnx_model(ONNX), signature="main")
