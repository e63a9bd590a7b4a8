import pytest

from nncc.passes.driver import apply_rewrites
from nncc.passes.weights import REWRITES
from tests.support.graphs import check_pass, graph_of

VALID = "kernel=[3,3] padding=valid pads=[(0,0),(0,0)] groups=2"
INPUTS = """
    %x = input : f32[1,4,7,6]
    %given = input : f32[4]
    %w = constant : f32[4,2,3,3]
    %bias = constant : f32[4]
    %k = constant : f32[4,1,1]
    %gain = constant : f32[4]
    %shift = constant : f32[4]
    %mean = constant : f32[4]
    %n.var = constant : f32[4]
"""
CONV = f"{INPUTS}%c = conv %x, %w {VALID}\n"
NORM = "batch_norm %c, %gain, %shift, %mean, %n.var epsilon=0.1"


@pytest.mark.parametrize("op", ["conv", "conv_transpose"])
@pytest.mark.parametrize(("bias", "new_bias"), [("", "%c.b"), (", %bias", "%bias.1")])
@pytest.mark.parametrize(
    ("line", "weights"),
    [
        (NORM, "%w.1"),
        ("mul %c, %k", "%w.1"),
        ("mul %k, %c", "%w.1"),
        ("div %c, %k", "%w.1"),
        ("mul %c, %(3.0)", "%w.1"),
        ("add %c, %k", "%w"),
        ("add %k, %c", "%w"),
        ("sub %c, %k", "%w"),
    ],
)
def test_a_scale_or_a_shift_folds_into_a_convolution(op, bias, new_bias, line, weights):
    before = f"{INPUTS}%c = {op} %x, %w{bias} {VALID}\n%y = {line}\nreturn %y"
    check_pass(REWRITES, before, f"%y = {op} %x, {weights}, {new_bias} {VALID}")


def test_each_group_of_a_transposed_convolution_gets_its_own_scales():
    settings = "kernel=[2] padding=valid pads=[(0,0)] groups=2"
    before = "%x = input : f32[1,6,4]\n%w = constant : f32[6,2,2]\n%k = constant : f32[1,4,1]\n"
    before += f"%c = conv_transpose %x, %w {settings}\n%y = mul %c, %k\nreturn %y"
    check_pass(REWRITES, before, f"%y = conv_transpose %x, %w.1, %c.b {settings}")


def test_a_whole_chain_folds_and_the_result_names_the_convolution():
    before = CONV.rstrip() + f' @Conv("first")\n%n = {NORM}\n%m = mul %k, %n\n%y = sub %m, %k @Sub("last")\nreturn %y'
    folded = check_pass(REWRITES, before, f"%y = conv %x, %w.1.1, %first.b.1.1 {VALID}")
    assert folded.nodes[0].origin.name == "first"


def test_a_scale_folds_into_a_batch_norm_also_of_a_matrix():
    before = f"{INPUTS}%c = input : f32[3,4]\n%n = {NORM}\n%y = mul %n, %bias\nreturn %y"
    check_pass(REWRITES, before, "%y = batch_norm %c, %gain.1, %shift.1, %mean, %n.var epsilon=0.1")


@pytest.mark.parametrize(
    "tail",
    [
        "%y = mul %c, %bias",
        "%y = mul %c, %[2.0,3.0,4.0,5.0]",
        "%h = constant : f32[4,5,1]\n%y = mul %c, %h",
        "%h = constant : f32[2,4,1,1]\n%y = mul %c, %h",
        "%h = constant : f32[1,1,1,1,1]\n%y = mul %c, %h",
        "%y = div %k, %c",
        "%y = sub %k, %c",
        "%y = max %c, %k",
        "%y = mul %c, %(inf)",
        "%y = add %c, %(inf)",
        "%y = div %c, %(0.0)",
        "%y = mul %c, %c",
        "%h = neg %k\n%y = mul %c, %h",
        "%m = mul %c, %k\n%y = add %m, %c",
        "%r = relu %c\n%y = mul %r, %k",
        "%y = mul %x, %k",
        "%y = mul %given, %(2.0)",
        "%v = input : f32[n,3]\n%s = squeeze %v\n%y = mul %s, %(2.0)",
        "%v = input : f32[1,n]\n%y = mul %v, %(2.0)",
        f"%y = {NORM.replace('%mean', '%given')}",
    ],
    ids=[
        "along the width",
        "listed along the width",
        "along two axes",
        "along the batch",
        "more axes",
        "dividend",
        "minuend",
        "not linear",
        "infinite scale",
        "infinite shift",
        "division by zero",
        "no constant",
        "not yet a constant",
        "read twice",
        "behind an activation",
        "no producer",
        "no channels",
        "unknown rank",
        "free channels",
        "statistics at run time",
    ],
)
def test_what_must_not_fold(tail):
    check_pass(REWRITES, f"{CONV}{tail}\nreturn %y", None)


@pytest.mark.parametrize(
    "text",
    [
        f"{CONV}%y = mul %c, %k\nreturn %y, %c",
        f"{CONV}%y = mul %c, %k\nreturn %y".replace("f32", "f16"),
        f"{CONV}%y = mul %c, %k\nreturn %y".replace("%w = constant", "%w = input"),
        f"{INPUTS}%c = conv %x, %w, %given {VALID}\n%y = mul %c, %k\nreturn %y",
        f"{CONV}%y = mul %c, %k\nreturn %y".replace("f32[4,2,3,3]", "f32[1,4,3,3]").replace(" groups=2", ""),
    ],
    ids=["an output", "narrow floats", "weights at run time", "bias at run time", "one channel stretched to four"],
)
def test_convolutions_that_must_not_change(text):
    check_pass(REWRITES, text, None)


@pytest.mark.parametrize(
    ("largest", "line", "after"),
    [
        (72, "mul", f"%y = conv %x, %w.1, %c.b {VALID}"),
        (71, "mul", None),
        (71, "add", f"%y = conv %x, %w, %c.b {VALID}"),
    ],
)
def test_large_weights_are_not_copied(largest, line, after):
    check_pass(lambda graph: apply_rewrites(graph, REWRITES, largest), f"{CONV}%y = {line} %c, %k\nreturn %y", after)


def test_a_factor_beyond_float32_is_not_folded():
    graph = graph_of("""
        %x = input : f32[1,1,2,2]
        %w = constant [2.0] : f32[1,1,1,1]
        %c = conv %x, %w kernel=[1,1]
        %y = div %c, %(1.0e-39)
        return %y""")
    assert str(apply_rewrites(graph, REWRITES)) == str(graph)
