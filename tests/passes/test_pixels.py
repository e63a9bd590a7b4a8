import pytest

from nncc.passes.pixels import REWRITES
from tests.support.graphs import check_pass

VALID = "padding=valid pads=[(0,0),(0,0)]"
HALVING = f"kind=average kernel=[2,2] strides=[2,2] {VALID}"
POINT = f"kernel=[1,1] {VALID}"


def layers(weights="32,4,1,1", conv=POINT, pool=HALVING, results="%y"):
    return f"""
        %x = input : f32[1,4,7,6]
        %w = constant : f32[{weights}]
        %bias = constant : f32[{weights.partition(",")[0]}]
        %c = conv %x, %w, %bias {conv}
        %y = pool %c {pool}
        return {results}"""


def test_an_average_moves_before_a_pointwise_convolution():
    check_pass(REWRITES, layers(), f"%y.1 = pool %x {HALVING}\n%y = conv %y.1, %w, %bias {POINT}")


@pytest.mark.parametrize(
    "change",
    [
        {"pool": HALVING.replace("average", "max")},
        {"pool": "kind=average_padded kernel=[2,2] strides=[2,2] padding=custom pads=[(1,1),(1,1)]"},
        {"pool": "kind=average kernel=[2,2]"},
        {"conv": "kernel=[1,1] strides=[2,2]"},
        {"conv": "kernel=[1,1] padding=custom pads=[(1,1),(0,0)]"},
        {"conv": "kernel=[3,3]", "weights": "32,4,3,3"},
        {"weights": "2,4,1,1"},
        {"results": "%y, %c"},
    ],
    ids=str,
)
def test_it_declines(change):
    check_pass(REWRITES, layers(**change), None)
