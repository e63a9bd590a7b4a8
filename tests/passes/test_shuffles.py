import pytest

from nncc.passes.shuffles import REWRITES
from tests.support.graphs import check_pass

VALID = "padding=valid pads=[(0,0),(0,0)]"
DEPTHWISE = "kernel=[3,3] strides=[1,2] padding=custom pads=[(1,1),(1,1)] groups=12"


def layers(
    divided="-1,3,4,5,6", perm="0,2,1,3,4", between="identity", weights="6,6,1,1", conv="groups=2", results="%y"
):
    read = "%s" if between == "identity" else "%t"
    return f"""
        %x = input : f32[2,12,5,6]
        %taps = constant : f32[12,1,3,3]
        %shift = constant : f32[12]
        %w = constant : f32[{weights}]
        %bias = constant : f32[6]
        %d = reshape %x, %[{divided}]
        %p = transpose %d perm=[{perm}]
        %s = reshape %p, %[-1,12,5,6]
        {"" if between == "identity" else f"%t = {between}"}
        %y = conv {read}, %w, %bias kernel=[1,1] {conv}
        return {results}"""


def folded(source, width, groups):
    return f"""
        %y.1 = reshape {source}, %[-1,3,4,5,{width}]
        %y.2 = transpose %y.1 perm=[0,2,3,4,1]
        %y.3 = reshape %y.2, %[-1,4,5,{3 * width}]
        %y = conv %y.3, %y.4, %bias kernel=[1,3] strides=[1,3] {VALID}{groups}"""


def test_the_parts_become_the_taps_of_a_grouped_convolution():
    check_pass(REWRITES, layers(), folded("%x", 6, " groups=2"), pins=True)


def test_one_group_reads_all_of_each_part():
    check_pass(REWRITES, layers(weights="6,12,1,1", conv=""), folded("%x", 6, ""), pins=True)


def test_a_depthwise_convolution_between_them_has_its_weights_put_in_order():
    before = layers(between=f"conv %s, %taps, %shift {DEPTHWISE}")
    after = f"%t.1 = conv %x, %taps.1, %shift.1 {DEPTHWISE}" + folded("%t.1", 3, " groups=2")
    check_pass(REWRITES, before, after, pins=True)


@pytest.mark.parametrize(
    "change",
    [
        {"weights": "6,4,1,1", "conv": "groups=3"},
        {"conv": "groups=2 strides=[2,2]"},
        {"perm": "0,2,1,4,3"},
        {"divided": "-1,3,4,6,5"},
        {"divided": "-1,3,2,5,6"},
        {"between": "relu %s"},
        {"results": "%y, %s"},
        {"between": f"conv %s, %taps {DEPTHWISE}", "results": "%y, %t"},
    ],
    ids=str,
)
def test_it_declines(change):
    check_pass(REWRITES, layers(**change), None)
