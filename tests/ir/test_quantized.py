"""What the quantised ops mean, and what they refuse."""

import zipfile

import numpy as np
import pytest

import nncc
from nncc.analysis.samples import sample_inputs
from tests.support.graphs import assert_close, graph_of, nodes_of, reference
from tests.support.models import CLASSIFIER, QUANTIZED_CLASSIFIER

BACKENDS = ["native", "interpreter"]


def result(text, x, backend):
    return nncc.compile(graph_of(f"{text}\nreturn %y"), backend=backend).run({"x": x})["y"].tolist()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("rounding", "halves"), [("even", [-2, -2, 0, 0, 2, 2]), ("away", [-3, -2, -1, 1, 2, 3])], ids=str
)
def test_quantize_rounds_and_saturates(rounding, halves, backend):
    text = f"%x = input : f32[n]\n%y = quantize %x, %(0.5), %(1:i8) rounding={rounding}"
    x = np.float32([-1.25, -0.75, -0.25, 0.25, 0.75, 1.25, 0.24999999, 1e20, -1e20, np.inf, -np.inf, np.nan])
    assert result(text, x, backend) == [*(half + 1 for half in halves), 1, 127, -128, 127, -128, -128]


@pytest.mark.parametrize("backend", BACKENDS)
def test_scales_along_an_axis_and_in_ragged_blocks(backend):
    x = np.uint8([[3, 4, 5], [6, 7, 8]])
    head = "%x = input : u8[2,3]\n%blocks = constant [1,10,100,1000] : f32[2,2]\n%y = dequantize %x, "
    assert result(f"{head}%[1.0,10.0], %[3,8:u8] axis=0", x, backend) == [[0, 1, 2], [-20, -10, 0]]
    assert result(f"{head}%blocks, %(4:u8) axis=1 block=2", x, backend) == [[-1, 0, 10], [200, 300, 4000]]


@pytest.mark.parametrize("backend", BACKENDS)
def test_dynamic_quantize_spans_zero_and_every_value(backend):
    text = "%x = input : f32[3]\n%y, %scale, %zero = dynamic_quantize %x"
    assert result(text, np.float32([-1, 0.2, 4.1]), backend) == [0, 60, 255]
    assert result(text, np.float32([1, 2, 5]), backend) == [51, 102, 255]
    assert result(text, np.zeros(3, np.float32), backend) == [0, 0, 0]


@pytest.mark.parametrize("backend", BACKENDS)
def test_padding_holds_the_zero_point(backend):
    text = """%x = input : u8[1,1,3]
        %w = constant [1,1,1] : i8[1,1,3]
        %y = quantized %x, %(1.0), %(100:u8), %w, %(1.0), %(0:i8), %(1.0), %(7:u8) op=(conv kernel=[3] padding=same)"""
    assert result(text, np.uint8([[[101, 102, 104]]]), backend) == [[[10, 14, 13]]]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("rounding", ["even", "fixed_point"])
@pytest.mark.parametrize(("depth", "bias"), [(70_000, 0), (64, 2**31 - 1000)])
def test_sums_beyond_int32_do_not_wrap(depth, bias, rounding, backend):
    step = (depth * 255 * 127 + bias) / 100
    text = f"""%x = input : u8[1,{depth}]
        %w = broadcast %(127:i8), %[{depth},1]
        %y = quantized %x, %(1.0), %(0:u8), %w, %(1.0), %(0:i8), %({step}), %(0:u8), %[{bias}:i32] """
    text += f"op=(mat_mul) rounding={rounding}"
    assert result(text, np.full((1, depth), 255, np.uint8), backend) == [[100]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dequantize %x, %(-0.5), %(0:u8)", r'tensor "x".*finite and not negative, but is -0.5'),
        ("dequantize %x, %(inf), %(0:u8)", r'tensor "x".*finite and not negative, but is inf'),
        ("quantize %real, %[1.0,nan], %(0:u8) axis=0", r'tensor "real".*but is nan'),
        ("dequantize %x, %[1.0,2.0], %(0:u8) axis=1", r'tensor "x".*shape 2, but axis 1 of 2x3 needs 3'),
        ("dequantize %x, %[1.0,2.0], %(0:u8)", r'tensor "x".*the scale'),
        ("dequantize %x, %(1.0), %(0:u8) block=2", "needs an axis"),
        ("dequantize %x, %(1.0), %(0:i8)", "int8"),
        ("quantized %x, %(1.0), %(0:u8), %(1.0), %(0:u8) op=(softmax axes=[1])", "softmax has no quantised form"),
        ("quantized %x, %(1.0), %(0:u8), %(1.0), %(0:u8) op=(add)", "cannot take 5 operands"),
        ("integer_product %x, %(0:u8), %x, %(0:u8) op=(add)", "add is no product"),
        ("integer_product %real, %(0.0), %x, %(0:u8) op=(mat_mul)", "8-bit integers, not float32"),
    ],
)
def test_what_makes_no_sense_is_refused(line, message):
    with pytest.raises(nncc.NnccError, match=message):
        graph_of(f"%x = input : u8[2,3]\n%real = input : f32[2,3]\n%y = {line}\nreturn %y")


def test_the_text_of_a_held_op_reads_back():
    text = str(graph_of(QUANTIZED_CLASSIFIER))
    assert "op=(conv kernel=[3,3] strides=[2,2] padding=same pads=[(0,1),(0,1)])" in text
    assert nodes_of(graph_of(text)) == nodes_of(graph_of(QUANTIZED_CLASSIFIER))


@pytest.mark.parametrize(("text", "version"), [(CLASSIFIER, b"1"), (QUANTIZED_CLASSIFIER, b"2")], ids=["float", "int8"])
def test_a_file_has_the_oldest_format_that_holds_its_ops(tmp_path, text, version):
    graph, path = graph_of(text), tmp_path / "net.nncc"
    nncc.save(graph, path)
    assert zipfile.ZipFile(path).read("nncc-format").strip() == version
    assert str(nncc.load(path)) == str(graph)
    feeds = sample_inputs(graph)
    assert_close(reference(nncc.load(path), feeds), reference(graph, feeds), 0)


def test_a_type_that_only_a_branch_has_counts_for_the_format(tmp_path):
    branch = "{\n%a = input : f32[2]\n%n = cast %a to=i4\n%r = cast %n to=f32\nreturn %r\n}"
    text = f"%c = input : bool[]\n%x = input : f32[2]\n%y = if %c, %x then={branch} otherwise={branch}\nreturn %y"
    nncc.save(graph_of(text), path := tmp_path / "net.nncc")
    assert zipfile.ZipFile(path).read("nncc-format").strip() == b"2"
