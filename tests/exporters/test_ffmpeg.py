import struct
import warnings

import numpy as np
import pytest

import nncc
from tests.support.graphs import graph_of, reference
from tests.support.models import CLASSIFIER, ESPCN, ESPCN_WEIGHTS, onnx_model
from tests.support.programs import execute, program

FRAME = np.random.default_rng(0).random((1, 1, 9, 11), np.float32)
HEAD = "%x = input : f32[1,1,h,w]\n%w = constant : f32[1,1,2,2]\n%v = constant : f32[1,1,1,3]\n%a = constant [2,3] : i64[2]\n%n = constant [1,1] : i64[2]\n"


def assert_ffmpeg_agrees(graph, path):
    with warnings.catch_warnings(action="ignore"):
        nncc.convert(graph, path)
    raw = "-f", "rawvideo", "-pix_fmt", "grayf32le"
    network = f"dnn_processing=dnn_backend=native:model={path}:input=x:output=y"
    result = execute(
        program("ffmpeg"),
        "-v",
        "error",
        *raw,
        "-s",
        "11x9",
        "-i",
        "-",
        "-vf",
        network,
        *raw,
        "-",
        input=FRAME.tobytes(),
    )
    np.testing.assert_allclose(
        np.frombuffer(result, np.float32), reference(graph, {"x": FRAME})["y"].ravel(), atol=1e-5
    )


def test_espcn_runs_in_ffmpeg(tmp_path):
    assert_ffmpeg_agrees(nncc.load(onnx_model(ESPCN, **ESPCN_WEIGHTS)), tmp_path / "espcn.model")


@pytest.mark.parametrize(
    "layers",
    [
        "%y = conv %x, %w kernel=[2,2] padding=same",
        "%y = conv %x, %w kernel=[2,2] padding=same_lower",
        "%y = conv %x, %v kernel=[1,3] dilations=[1,2] padding=same",
        "%k = constant : f32[1,1,3,3]\n%p = pad %x, %a, %n, %n mode=edge\n%y = conv %p, %k kernel=[3,3]",
        "%p = pad %x, %a, %n, %a mode=symmetric\n%y = pool %p kind=average kernel=[3,3] strides=[2,2] padding=same",
        "%c = conv %x, %w kernel=[2,2] padding=same\n%s = constant [0.1] : f32[]\n%r = prelu %c, %s\n%y = sub %r, %c",
        "%c = conv %x, %w kernel=[2,2] padding=same\n%s = constant [0.1] : f32[]\n%y = prelu %c, %s",
        "%c = conv %x, %w kernel=[2,2] padding=same\n%s = sigmoid %c\n%m = neg %s\n%y = sigmoid %m",
    ],
)
def test_layers_run_in_ffmpeg(tmp_path, layers):
    assert_ffmpeg_agrees(graph_of(f"{HEAD}{layers}\nreturn %y"), tmp_path / "net.model")


def test_what_ffmpeg_lacks_is_listed(tmp_path):
    with pytest.raises(nncc.UnsupportedError, match=r'(?s)"c1".*"p".*only pool'):
        nncc.save(graph_of(CLASSIFIER), tmp_path / "net.model")


def test_the_headerless_2018_layout_clamps_its_border(tmp_path):
    (tmp_path / "old.model").write_bytes(struct.pack("<6i10f", 1, 1, 3, 1, 1, 3, 1, *[0] * 8, 0.5))
    result = nncc.compile(tmp_path / "old.model").run({"x": np.float32([[1, 2], [3, 4]]).reshape(1, 2, 2, 1)})
    assert result["y"].ravel().tolist() == [1.5] * 4


def test_two_shuffles_of_one_convolution_leave_each_other_alone(tmp_path):
    graph = graph_of("""
        %x = input : f32[1,1,9,11]
        %w = constant : f32[4,1,1,1]
        %blocks = constant [1,1,2,2,9,11] : i64[6]
        %picture = constant [1,1,18,22] : i64[4]
        %c = conv %x, %w kernel=[1,1]
        %r = reshape %c, %blocks
        %rows_first = transpose %r perm=[0,1,4,2,5,3]
        %columns_first = transpose %r perm=[0,1,4,3,5,2]
        %p = reshape %rows_first, %picture
        %q = reshape %columns_first, %picture
        %y = sub %p, %q
        return %y
    """)
    assert_ffmpeg_agrees(graph, tmp_path / "net.model")


def test_a_reshape_to_sizes_from_the_data_is_refused(tmp_path):
    graph = graph_of("""
        %x = input : f32[1,1,1,4]
        %axes = constant [0,1,2] : i64[3]
        %k = cast %x to=i64
        %sizes = reduce %k, %axes kind=max
        %y = reshape %x, %sizes
        return %y
    """)
    with pytest.raises(nncc.UnsupportedError, match="only by depth-to-space"):
        nncc.save(graph, tmp_path / "net.model")
