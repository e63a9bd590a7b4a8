"""Files that are no models, models that are too large, and seeded damage to every format that nncc parses itself."""

import os
import pickle
import warnings

import numpy as np
import pytest

import nncc
from nncc.analysis.samples import sample_inputs
from tests.support.graphs import DIGITS, graph_of
from tests.support.models import CLASSIFIER, ESPCN, ESPCN_WEIGHTS, onnx_model
from tests.support.tflite_files import TfliteFile

PROTOTXT = DIGITS / "digits.prototxt"
CAFFEMODEL = DIGITS / "digits.caffemodel"


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"<!DOCTYPE html><html>", "HTML"),
        (b"\x1f\x8b\x08\0\0", "archive"),
        (pickle.dumps({"weight": 1}), "PyTorch checkpoint"),
        (onnx_model(ESPCN, **ESPCN_WEIGHTS).SerializeToString()[:900], "cut short"),
    ],
    ids=range(6),
)
def test_a_wrong_file_is_recognised(tmp_path, contents, message):
    (tmp_path / "model.onnx").write_bytes(contents)
    with pytest.raises(nncc.ModelError, match=rf"model\.onnx.*{message}"):
        nncc.load(tmp_path / "model.onnx")


def test_swapped_caffe_files_and_a_solver(tmp_path):
    with pytest.raises(nncc.ModelError, match="swapped"):
        nncc.load(CAFFEMODEL, weights=PROTOTXT)
    (tmp_path / "s.prototxt").write_text('net: "digits.prototxt"\nbase_lr: 0.1')
    with pytest.raises(nncc.ModelError, match="solver"):
        nncc.load(tmp_path / "s.prototxt")


def test_limits_say_how_to_raise_them(tmp_path, monkeypatch):
    (tmp_path / "deep.prototxt").write_text("layer { " + "a { " * 100_000)
    with pytest.raises(nncc.UnsupportedError, match="NNCC_MAX_NESTING"):
        nncc.load(tmp_path / "deep.prototxt")
    with pytest.raises(nncc.UnsupportedError, match="NNCC_MAX_TENSOR_BYTES"):
        graph_of("%x = input : f32[100000,100000]\nreturn %x")
    monkeypatch.setenv("NNCC_MAX_TENSOR_BYTES", "1e12")
    assert graph_of("%x = input : f32[100000,100000]\nreturn %x").inputs


def test_a_deep_graph_needs_no_recursion():
    steps = "".join(
        f"%v{n + 1} = concat %v{n}, %v0 axis=0\n" if n % 10 else f"%v{n + 1} = abs %v{n}\n" for n in range(1500)
    )
    graph = graph_of(f"%v0 = input : f32[1]\n{steps}return %v1500")
    assert (nncc.compile(graph).run({"v0": [2]})["v1500"] == 2).all()


def original(suffix, folder):
    path = folder / f"model{suffix}"
    if suffix in (".prototxt", ".caffemodel"):
        path.write_bytes((PROTOTXT if suffix == ".prototxt" else CAFFEMODEL).read_bytes())
    elif suffix == ".tflite":
        file = TfliteFile()
        padded = file.add("PAD", [file.input((1, 5, 5, 2)), file.constant([[0, 0], [1, 1], [0, 1], [0, 0]])])
        operands = [padded, file.constant(np.ones((2, 2, 2, 2)), "float32"), file.constant([1, 1], "float32")]
        file.add("CONV_2D", operands, "Conv2DOptions", strideH=1, strideW=2)
        file.save(path)
    elif suffix == ".txt":
        path.write_text(str(graph_of(CLASSIFIER)))
    else:
        model = onnx_model(ESPCN, w1=(2, 1, 5, 5), w2=(4, 2, 3, 3))
        nncc.save(nncc.load(model, input_shapes={"x": (1, 1, 4, 4)}), path)
    return path


def damaged(whole, random, attempt):
    """One byte is dropped or changed, and now and then the rest is cut off."""
    place = random.integers(len(whole))
    changes = [
        b"",
        bytes([random.integers(256)]),
        bytes([random.choice(list(whole))]),
        bytes([whole[place] ^ 1]),
    ]
    rest = whole[place + 1 :] if attempt % 9 else b""
    return whole[:place] + changes[attempt % 4] + rest


@pytest.mark.parametrize(
    "suffix", [".prototxt", ".caffemodel", ".onnx", ".tflite", ".armnn", ".model", ".nncc", ".txt"]
)
def test_a_damaged_file_runs_or_is_refused(tmp_path, monkeypatch, suffix):
    monkeypatch.setenv("NNCC_MAX_TENSOR_BYTES", "1e6")
    random = np.random.default_rng(int(os.environ.get("FUZZ_SEED", 0)))
    refused = 0
    with warnings.catch_warnings(action="ignore"):
        path = original(suffix, tmp_path)
        whole = path.read_bytes()
        caffe_files = {".prototxt": (path, CAFFEMODEL), ".caffemodel": (PROTOTXT, path)}
        model, weights = caffe_files.get(suffix, (path, None))
        for attempt in range(int(os.environ.get("FUZZ_COUNT", 300))):
            path.write_bytes(damaged(whole, random, attempt))
            try:
                graph = nncc.load(model, weights=weights)
                nncc.compile(graph, backend="interpreter").run(sample_inputs(graph))
            except nncc.NnccError:
                refused += 1
    assert refused > 30
