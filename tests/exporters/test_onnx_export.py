import numpy as np
import onnx
import pytest
from hypothesis import given

import nncc
from nncc.analysis.samples import sample_inputs
from nncc.jobs import conversion
from tests.frontends.test_onnx import BRANCHING
from tests.support.graphs import assert_close, graph_of, reference
from tests.support.models import CLASSIFIER, onnx_model
from tests.support.programs import in_onnxruntime
from tests.support.random_graphs import graphs


def exported(graph, folder):
    nncc.save(graph, folder / "saved.onnx")
    model = onnx.load(folder / "saved.onnx")
    onnx.checker.check_model(model, full_check=True)
    return model


@given(graphs(("conv", "pool", "pool", "arithmetic", "batch_norm", "reduction", "movement", "matmul"), 3))
def test_random_graphs_run_in_onnxruntime(tmp_path_factory, graph):
    model, feeds = exported(graph, tmp_path_factory.mktemp("onnx")), sample_inputs(graph)
    assert not any(attribute.name == "auto_pad" for node in model.graph.node for attribute in node.attribute)
    assert_close(nncc.compile(model, backend="interpreter").run(feeds), reference(graph, feeds))
    if not any(node.op_type == "LRN" for node in model.graph.node):
        assert_close(in_onnxruntime(model, feeds), reference(graph, feeds))


@pytest.mark.parametrize(
    "layer",
    [
        "conv %x, %w kernel=[3,3] strides=[2,2] dilations=[2,1] padding=same",
        "conv_transpose %x, %w kernel=[3,3] strides=[2,2] padding=same_lower",
        "pool %x kind=average kernel=[2,2] strides=[3,3] padding=same",
        "pool %x kind=max kernel=[3,3] strides=[2,2] rounding=ceil_always",
        "pad %x, %a, %a, %a mode=symmetric",
        "flatten %x start=2",
    ],
)
def test_free_sizes_are_kept(tmp_path, layer):
    graph = graph_of(
        f"%x = input : f32[n,2,h,w]\n%w = constant : f32[2,2,3,3]\n%a = constant [2,3] : i64[2]\n%y = {layer}\nreturn %y"
    )
    model = exported(graph, tmp_path)
    assert model.graph.input[0].type.tensor_type.shape.dim[2].dim_param == "h"
    for shape in ((1, 2, 8, 7), (2, 2, 9, 12)):
        feeds = {"x": np.random.default_rng(0).normal(size=shape).astype("f")}
        assert_close(in_onnxruntime(model, feeds), reference(graph, feeds))


def test_subgraphs(tmp_path):
    recurrent = "g (float[t,1,3] x) => (float[t,1,1,2] y) { y = GRU <hidden_size = 2> (x, w, r) }"
    for source in (onnx_model(BRANCHING, w=(4, 4)), onnx_model(recurrent, w=(1, 6, 3), r=(1, 6, 2))):
        feeds = sample_inputs(nncc.load(source))
        assert_close(in_onnxruntime(exported(nncc.load(source), tmp_path), feeds), in_onnxruntime(source, feeds))


def test_a_file_that_computes_something_else_does_not_replace_the_old_one(tmp_path, monkeypatch):
    wrong = graph_of(CLASSIFIER.replace("strides=[2,2] padding=same", "strides=[2,2] padding=same_lower"))
    monkeypatch.setattr(conversion, "save", lambda graph, path, opset: nncc.save(wrong, path))
    (tmp_path / "net.onnx").write_text("old")
    with pytest.raises(nncc.NnccError, match='output "y" differs'):
        nncc.convert(graph_of(CLASSIFIER), tmp_path / "net.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("sizes", "slope_sizes", "is_kept"),
    [
        ("n,3,h", "3,1", True),
        ("2,3", "c", True),
        ("2,1", "3", False),
        ("3", "1,3", False),
        ("?", "?", False),
        ("n", "n", False),
    ],
)
def test_prelu_is_kept_only_where_the_slope_cannot_stretch_the_input(tmp_path, sizes, slope_sizes, is_kept):
    graph = graph_of(f"%x = input : f32[{sizes}]\n%s = input : f32[{slope_sizes}]\n%y = prelu %x, %s\nreturn %y")
    kinds = [node.op_type for node in exported(graph, tmp_path).graph.node]
    assert ("PRelu" in kinds) == is_kept
