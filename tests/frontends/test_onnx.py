import numpy as np
import onnx
import pytest

import nncc
from nncc.analysis.samples import sample_inputs
from tests.support.graphs import assert_close
from tests.support.models import onnx_model
from tests.support.programs import in_onnxruntime

BRANCHING = """g (float[n,4] x, bool c) => (float[n,4] y) {
    y = If (c) <then_branch = t () => (float[n,4] a) { a = Relu(x) }, else_branch = e () => (float[n,4] b) { b = MatMul(x, w) }>
}"""


@pytest.mark.parametrize("length", [3, 70], ids=["unrolled", "looped"])
@pytest.mark.parametrize(
    ("kind", "gates", "more"),
    [
        ("LSTM", 4, "clip = 1.5"),
        ("GRU", 3, "linear_before_reset = 1"),
        ("GRU", 3, "clip = 2.0"),
        ("RNN", 1, "clip = 2.0"),
    ],
)
def test_recurrent_layers_with_lengths_match_onnxruntime(kind, gates, more, length):
    model = onnx_model(
        f"""g (float[t,2,3] x, int32[2] lengths) => (float[t,2,2,5] y, float[2,2,5] h) {{
            y, h = {kind} <hidden_size = 5, direction = "bidirectional", {more}> (x, w, r, b, lengths) }}""",
        w=(2, 5 * gates, 3),
        r=(2, 5 * gates, 5),
        b=(2, 10 * gates),
    )
    feeds = {"x": np.random.default_rng(0).normal(size=(length, 2, 3)).astype("f"), "lengths": np.int32([length, 2])}
    assert_close(nncc.compile(model).run(feeds), in_onnxruntime(model, feeds))


def test_an_ill_typed_branch_fails_only_when_taken():
    model = nncc.compile(onnx_model(BRANCHING, w=(3, 4)))
    x = np.ones((2, 4), "f")
    assert (model.run({"x": x, "c": True})["y"] == 1).all()
    with pytest.raises(nncc.ShapeError, match="cannot multiply"):
        model.run({"x": x, "c": False})


def test_a_local_function_takes_the_calls_attributes():
    model = onnx_model("""<ir_version: 9, opset_import: ["": 19, "own": 1]>
        g (float[2] x) => (float[2] y) { y = own.Leak <slope = 0.5> (x) }
        <domain: "own", opset_import: ["": 19]> Leak <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }""")
    assert nncc.compile(model).run({"x": [-2, 2]})["y"].tolist() == [-1, 2]


def test_a_local_function_is_refused_at_every_call():
    model = onnx_model("""<ir_version: 9, opset_import: ["": 19, "own": 1]>
        g (float[2] x) => (float[2] y) { unread = own.Leak(x)  y = own.Leak(x) }
        <domain: "own", opset_import: ["": 19]> Leak (a) => (b) { b = LeakyRelu <slope = 0.5> (a) }""")
    with pytest.raises(nncc.UnsupportedError, match="slope"):
        nncc.load(model)


def test_unsorted_nodes_stale_shapes_and_a_batch_of_zero():
    model = onnx_model("g (float[0,3] x) => (float[9,9] y) <float[7] a> { y = Neg(a)\n a = Relu(x) }")
    assert nncc.compile(model).run({"x": np.ones((2, 3))})["y"].shape == (2, 3)


def test_sizes_of_one_name_may_differ():
    model = onnx_model(
        "g (float[n,n] x) => (int64[1] y) { h = Shape <end = 1> (x)\n w = Shape <start = 1> (x)\n y = Sub(h, w) }"
    )
    assert nncc.compile(model).run({"x": np.ones((5, 2))})["y"].tolist() == [3]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu <slope = 1> (x)", 'no attribute "slope"'),
        ("a = Frob(x)\n y = Nicate(a)", "2 layers are not supported"),
        ("y = Add(x, a)\n a = Relu(y)", "cycle"),
        ("y = Relu(z)", 'gives the value "z"'),
        ('y = Concat <axis = "one"> (x, x)', "wrong type"),
        ("y = Cast <to = 8> (x)", "STRING"),
    ],
)
def test_refusals(nodes, message):
    with pytest.raises(nncc.NnccError, match=message):
        nncc.load(onnx_model(f"g (float[2] x) => (float[2] y) {{ {nodes} }}"))


def test_external_data_is_read_only_inside_the_models_folder(tmp_path):
    model = onnx_model("g (float[4] x) => (float[4] y) { y = Add(x, w) }", w=(4,))
    path = tmp_path / "inner/m.onnx"
    feeds = sample_inputs(nncc.load(model))
    expected = in_onnxruntime(model, feeds)
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    assert_close(nncc.compile(path).run(feeds), expected)
    (path.parent / "w.bin").rename(tmp_path / "w.bin")
    (path.parent / "w.bin").symlink_to(tmp_path / "w.bin")
    with pytest.raises(nncc.ModelError, match="outside the model's folder"):
        nncc.load(path)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Conv <ceil_mode = 1> (x, x)", 'no attribute "ceil_mode"'),
        ("Conv <attributes = 1> (x, x)", 'no attribute "attributes"'),
        ("Conv <strides = 2> (x, x)", "strides has a value of the wrong type"),
        ("MaxPool <kernel_shape = [2], group = 1> (x)", 'no attribute "group"'),
        ("MaxPool <kernel_shape = [2], outputs = 2> (x)", 'no attribute "outputs"'),
        ("AveragePool (x)", "kernel_shape is missing"),
        ("GRU <input_forget = 1> (x, x, x)", 'no attribute "input_forget"'),
    ],
)
def test_shared_attributes_are_checked_one_by_one(node, message):
    with pytest.raises(nncc.NnccError, match=message):
        nncc.load(onnx_model(f"g (float[1,1,4] x) => (float[1,1,4] y) {{ y = {node} }}"))


@pytest.mark.skipif(not onnx.defs.has("Pack"), reason="this release of ONNX has no Pack")
def test_an_attribute_that_onnxs_own_definition_rejects_is_a_model_error():
    model = onnx_model("""<ir_version: 9, opset_import: ["": 29]>
        g (uint8[2,3] x) => (uint8[2,2] y) { y = Pack <bits = 9> (x) }""")
    with pytest.raises(nncc.ModelError, match=r'"y" \(Pack\).*bits'):
        nncc.load(model)
