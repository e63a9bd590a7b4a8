import numpy as np
import onnx
import pytest

import nncc
from nncc.analysis.samples import sample_inputs
from tests.passes.test_transformer import ERF, HEAD, LAYER_NORM, MIXED, PRODUCT, RMS_NORM, SOFTMAX
from tests.support.graphs import assert_close, graph_of, reference
from tests.support.models import onnx_model
from tests.support.programs import in_onnxruntime


def converted(graph, folder, **options):
    """The opset and the operators."""
    nncc.convert(graph, folder / "out.onnx", **options)
    model, feeds = onnx.load(folder / "out.onnx"), sample_inputs(graph)
    onnx.checker.check_model(model, full_check=True)
    assert_close(in_onnxruntime(model, feeds), reference(graph, feeds))
    return model.opset_import[0].version, [node.op_type for node in model.graph.node]


@pytest.mark.parametrize(
    ("text", "kind", "opset"),
    [
        (f"{LAYER_NORM}%y = mul %normal, %gain", "LayerNormalization", 19),
        (f"{ERF}%p = mul %x, %share\n%y = mul %p, %(0.5)", "Gelu", 20),
        (f"{RMS_NORM}%y = mul %normal, %gain", "RMSNormalization", 23),
        (f"{PRODUCT}%scores = add %p, %mask{SOFTMAX}{MIXED}", "Attention", 23),
    ],
)
def test_spelt_out_layers_are_written_whole_from_their_opset_on(tmp_path, text, kind, opset):
    graph = graph_of(f"{HEAD}{text}\nreturn %y")
    assert kind in converted(graph, tmp_path, opset=opset)[1]
    version, kinds = converted(graph, tmp_path)
    assert (version, kind in kinds) == (19, opset == 19)


@pytest.mark.parametrize(
    ("layer", "kind"),
    [
        ("gelu %x tanh=true", "Gelu"),
        ("layer_norm %x, %gain, %shift epsilon=0.1 rms=true", "RMSNormalization"),
        ("rotary %x, %table, %table interleaved=true", "RotaryEmbedding"),
        ("attention %x, %x, %x softcap=2", "Attention"),
    ],
)
def test_a_whole_layer_raises_the_opset_unless_that_is_given(tmp_path, layer, kind):
    graph = graph_of(f"{HEAD}%table = constant : f32[1,1,5,4]\n%y = {layer}\nreturn %y")
    assert kind in converted(graph, tmp_path)[1]
    assert kind not in converted(graph, tmp_path, opset=19)[1]


@pytest.mark.parametrize(
    ("kind", "gates", "operands", "attributes"),
    [
        ("LSTM", 4, "b, lengths, h, h, p", 'direction = "bidirectional", clip = 0.9'),
        ("LSTM", 4, '""', 'direction = "bidirectional", input_forget = 1'),
        ("GRU", 3, "b", 'direction = "bidirectional", linear_before_reset = 1'),
        ("RNN", 1, "b", 'direction = "bidirectional", activations = ["Relu", "Elu"], activation_alpha = [0.5]'),
    ],
)
def test_a_recurrent_layer_stays_one(tmp_path, kind, gates, operands, attributes):
    text = f"g (float[n,2,3] x) => (float[n,2,2,5] y) {{ y = {kind} <hidden_size = 5, {attributes}> (x, w, r, {operands}) }}"
    weights = {"w": (2, 5 * gates, 3), "r": (2, 5 * gates, 5), "b": (2, 10 * gates), "h": (2, 2, 5), "p": (2, 15)}
    graph = nncc.load(onnx_model(text, lengths=np.int32([1, 1]), **weights))
    assert converted(graph, tmp_path) == (19, [kind])


def test_weights_of_4_bits_stay_so(tmp_path):
    graph = graph_of("""
        %x = input : f32[3,64]
        %packed = constant : u8[64,50]
        %scales = constant : f32[2,100]
        %codes = unpack %packed bits=4 to=i8
        %w = dequantize %codes, %scales, %(0:i8) axis=0 block=32
        %y = mat_mul %x, %w
        return %y""")
    nncc.convert(graph, tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").stat().st_size < 64 * 100 * 0.75
    assert nncc.inspect(tmp_path / "out.onnx")["totals"]["parameter_bytes"] == 64 * 50
    with pytest.raises(nncc.UnsupportedError, match="needs opset 21"):
        nncc.save(graph, tmp_path / "out.onnx", opset=19)


@pytest.mark.parametrize(("name", "opset", "message"), [("a.onnx", 11, "from 13 to"), ("a.nncc", 19, "only an .onnx")])
def test_an_opset_that_cannot_be_had(tmp_path, name, opset, message):
    with pytest.raises(nncc.InputError, match=message):
        nncc.save(graph_of("%x = input : f32[3]\n%y = neg %x\nreturn %y"), tmp_path / name, opset=opset)
