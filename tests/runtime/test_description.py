"""Metadata stays with a model, and a model's bytes serve as its path does."""

import pickle
import zipfile

import numpy as np
import onnx
import pytest

import nncc
from nncc.analysis.samples import sample_inputs
from nncc.frontends import loading
from tests.support.graphs import DIGITS, assert_close
from tests.support.models import ESPCN, ESPCN_WEIGHTS, onnx_model
from tests.support.tflite_files import TfliteFile

METADATA = {"names": "{0: 'cat'}", "character": 'a\n"\n字', "": ""}


def described(type="float"):
    model = onnx_model(f"g ({type}[n] x) => ({type}[n] y) {{ a = Relu(x)\n y = Relu(a) }}")
    onnx.helper.set_model_props(model, METADATA)
    model.doc_string = "Notes"
    return model


@pytest.mark.parametrize("type", ["float", "float16"])
def test_metadata_survives_passes_the_cache_and_a_pickle(type, tmp_path):
    onnx.save(described(type), path := tmp_path / "net.onnx")
    cold, warm = nncc.compile(path), nncc.compile(path)
    cut = nncc.compile(nncc.load(path), outputs=["a"], input_shapes={"x": (2,)})
    for holder in (nncc.load(path), cold, warm, cut, pickle.loads(pickle.dumps(warm))):
        assert holder.metadata == METADATA


def test_metadata_survives_conversion_and_may_be_added_to(tmp_path):
    graph = nncc.load(described())
    graph.metadata["added"] = "here"
    nncc.convert(graph, tmp_path / "net.nncc")
    nncc.convert(tmp_path / "net.nncc", tmp_path / "net.onnx")
    written = onnx.load(tmp_path / "net.onnx")
    assert {entry.key: entry.value for entry in written.metadata_props} == METADATA | {"added": "here"}
    assert written.doc_string == "Notes"


@pytest.mark.parametrize("text", ["{", "[]", '{"metadata": {"a": 1}, "declared_shapes": {}}'])
def test_a_damaged_description_is_refused(text, tmp_path):
    nncc.save(nncc.load(DIGITS / "digits.prototxt"), path := tmp_path / "net.nncc")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("description.json", text)
    with pytest.raises(nncc.ModelError, match="damaged"):
        nncc.load(path)


@pytest.mark.filterwarnings("ignore:.*channels-last")
@pytest.mark.parametrize("suffix", [".onnx", ".nncc", ".model", ".armnn", ".tflite", ".prototxt"])
def test_bytes_give_what_their_file_gives(suffix, tmp_path):
    path, weights = tmp_path / f"net{suffix}", None
    if suffix == ".prototxt":
        path, weights = DIGITS / "digits.prototxt", DIGITS / "digits.caffemodel"
    elif suffix == ".tflite":
        file = TfliteFile()
        file.add("TANH", [file.input((3, 20))])
        file.save(path)
    else:
        nncc.save(nncc.load(onnx_model(ESPCN, **ESPCN_WEIGHTS), input_shapes={"x": (1, 1, 8, 8)}), path)
    graph = nncc.load(path, weights=weights)
    feeds = sample_inputs(graph)
    model = nncc.compile(bytearray(path.read_bytes()), weights=weights and weights.read_bytes())
    assert_close(model.run(feeds), nncc.compile(graph).run(feeds), 0)


def test_the_cache_knows_bytes_by_their_contents(monkeypatch):
    def scaling(factor):
        text = "g (float[n] x) => (float[n] y) { y = Mul(x, w) }"
        return onnx_model(text, w=np.float32([factor])).SerializeToString()

    assert [nncc.compile(scaling(factor)).run({"x": [1]})["y"] for factor in (2, 3)] == [2, 3]
    monkeypatch.delattr(loading, "recognize")
    assert nncc.compile(scaling(2)).run({"x": [1]})["y"] == 2
