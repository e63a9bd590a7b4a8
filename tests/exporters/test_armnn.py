from pathlib import Path

import numpy as np
import pytest

import nncc
from nncc.analysis.samples import sample_inputs
from tests.support.graphs import assert_close, graph_of, reference
from tests.support.models import CLASSIFIER, ESPCN, ESPCN_WEIGHTS, onnx_model
from tests.support.programs import execute, with_armnn

HEAD = """%x = input : f32[1,4,7,6]
    %w = constant : f32[4,2,3,2]
    %d = constant : f32[8,1,3,3]
    %k = constant : f32[4]
    %k.var = constant : f32[4]
    %a = constant [2,3] : i64[2]
    %n = constant [1,2] : i64[2]
    %v = constant [0.5] : f32[]
"""
LAYERS = [
    "%y = conv %x, %w, %k kernel=[3,2] strides=[2,1] dilations=[1,2] padding=same groups=2",
    "%p = pad %x, %a, %n, %a, %v mode=constant\n%y = conv %p, %d kernel=[3,3] padding=same groups=4",
    "%y = conv_transpose %x, %w, %k kernel=[3,2] strides=[2,2] dilations=[2,1] output_padding=[1,1] groups=2",
    "%y = pool %x kind=average_padded kernel=[3,3] strides=[3,2] rounding=ceil padding=custom pads=[(1,0),(1,1)]",
    "%y = pool %x kind=max kernel=[1,1] strides=[4,4] rounding=ceil_always",
    "%y = softmax %x axes=[1]",
    "%y = pad %x, %a, %n, %a mode=wrap",
    "%b = batch_norm %x, %k, %k, %k, %k.var epsilon=0.1\n%y = lrn %b size=3 alpha=0.5 beta=0.75 bias=2",
    "%m = reduce %x, %a kind=sum keep_axes=true\n%p = prelu %x, %v\n%y = div %p, %m",
    "%t = transpose %x perm=[0,3,1,2]\n%y = tanh %t",
]


@pytest.fixture(scope="session")
def armnn(tmp_path_factory):
    return with_armnn(Path(__file__).with_name("run_in_armnn.cpp"), tmp_path_factory.mktemp("armnn"))


def sample_graphs():
    espcn = nncc.load(onnx_model(ESPCN.replace("1,1,h,w", "1,1,5,6"), w1=ESPCN_WEIGHTS["w1"], w2=(8, 8, 3, 3)))
    return [graph_of(CLASSIFIER), espcn, *(graph_of(f"{HEAD}{layers}\nreturn %y") for layers in LAYERS)]


@pytest.mark.parametrize("graph", sample_graphs())
def test_files_run_in_armnn_and_load_again(tmp_path, armnn, graph):
    feeds, path = sample_inputs(graph), tmp_path / "net.armnn"
    expected = reference(graph, feeds)
    nncc.save(graph, path)
    assert_close(nncc.compile(path).run(feeds), expected)
    raw = execute(armnn, path, input=feeds["x"].tobytes())
    assert_close({"y": np.frombuffer(raw, np.float32).reshape(expected["y"].shape)}, expected)


@pytest.mark.parametrize("mode", ["reflect", "symmetric"])
def test_mirror_pads_keep_their_mode_and_name_the_version_they_need(tmp_path, mode):
    graph = graph_of(f"{HEAD}%y = pad %x, %a, %n, %a mode={mode}\nreturn %y")
    with pytest.warns(nncc.NnccWarning, match=r"needs Arm NN 21\.11"):
        assert nncc.convert(graph, tmp_path / "net.armnn") == 0
    assert f"mode={mode}" in str(nncc.load(tmp_path / "net.armnn"))


@pytest.mark.parametrize("layer", ["reduce %e, %a kind=mean", "slice %e, %a, %n, %a"])
def test_layers_after_a_refused_one_do_not_hide_the_refusal(tmp_path, layer):
    graph = graph_of(f"{HEAD}%e = erf %x\n%y = {layer}\nreturn %y")
    with pytest.raises(nncc.UnsupportedError, match="no layer that computes erf"):
        nncc.save(graph, tmp_path / "net.armnn")


def test_a_concat_of_six_axes_is_refused(tmp_path):
    graph = graph_of(f"""{HEAD}
        %six = constant [1,2,2,7,3,2] : i64[6]
        %two = constant [1,-1] : i64[2]
        %r = reshape %x, %six
        %c = concat %r, %r axis=5
        %y = reshape %c, %two
        return %y
    """)
    with pytest.raises(nncc.UnsupportedError, match="at most 5 axes"):
        nncc.save(graph, tmp_path / "net.armnn")
