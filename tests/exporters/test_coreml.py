import sys

import pytest

import nncc
from nncc.analysis.samples import sample_inputs
from tests.exporters.test_armnn import HEAD, sample_graphs
from tests.support.coreml import evaluate_package
from tests.support.graphs import assert_close, graph_of, reference
from tests.support.models import CLASSIFIER
from tests.support.programs import module

LAYERS = [
    *(f"pad %x, %{axes}, %n, %n mode={mode}" for mode in ("constant", "reflect", "symmetric", "edge") for axes in "an"),
    "resize %x, %a axes=[2,3] interpolation=linear coordinates=half_pixel",
    "softmax %x axes=[2,3] log=true",
]


@pytest.mark.parametrize("graph", [*sample_graphs(), *(graph_of(f"{HEAD}%y = {layer}\nreturn %y") for layer in LAYERS)])
def test_packages_evaluate_to_the_same_values(tmp_path, graph):
    ct, feeds = module("coremltools"), sample_inputs(graph)
    for name in ("net.mlpackage", "net.mlmodel"):
        nncc.save(graph, tmp_path / name)
    assert_close({"y": evaluate_package(tmp_path / "net.mlpackage", feeds.values())[0]}, reference(graph, feeds))
    assert ct.utils.load_spec(str(tmp_path / "net.mlmodel")).neuralNetwork.layers


def test_a_package_replaces_an_older_one(tmp_path):
    module("coremltools")
    for _ in range(2):
        nncc.save(graph_of(CLASSIFIER), tmp_path / "net.mlpackage")
    assert [path.name for path in tmp_path.iterdir()] == ["net.mlpackage"]


def test_the_refusal_and_the_report_give_one_reason(tmp_path):
    graph = graph_of(f"{HEAD}%r = relu %x\n%p = pool %r kind=max kernel=[2,2] dilations=[2,2]\n%y = tanh %p\nreturn %y")
    with pytest.raises(nncc.UnsupportedError, match="no dilation"):
        nncc.save(graph, tmp_path / "net.mlpackage")
    report = nncc.inspect(graph, target="coreml")["coreml"]
    assert "no dilation" in report["unsupported"][0]["reason"]
    assert [part["layers"] for part in report["partitions"]] == [["r"], ["p"], ["y"]]


def test_a_missing_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "coremltools", None)
    with pytest.raises(nncc.UnsupportedError, match=r"nncc\[coreml\]"):
        nncc.save(graph_of(CLASSIFIER), tmp_path / "net.mlpackage")


def test_a_product_with_a_vector(tmp_path):
    module("coremltools")
    graph = graph_of("%x = input : f32[2,5,3]\n%v = constant : f32[3]\n%y = mat_mul %x, %v\nreturn %y")
    feeds = sample_inputs(graph)
    nncc.save(graph, tmp_path / "net.mlpackage")
    (y,) = evaluate_package(tmp_path / "net.mlpackage", feeds.values())
    assert_close({"y": y}, reference(graph, feeds))
