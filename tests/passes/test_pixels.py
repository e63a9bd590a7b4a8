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
        {"pool": "kind=average kernel=[1,1] strides=[2,2] rounding=ceil_always"},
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


def test_same_pads_that_are_empty_only_at_this_size_pin_it():
    pool = "kind=average_padded kernel=[2,2] strides=[2,2] padding=same pads=[(0,0),(0,0)]"
    after = f"%y.1 = pool %x {pool}\n%y = conv %y.1, %w, %bias {POINT}"
    check_pass(REWRITES, layers(pool=pool).replace("7,6", "8,6"), after, pins=True)


LINEAR = "interpolation=linear coordinates=half_pixel"


def enlarged(target="2.0,2.0", resize=f"axes=[2,3] {LINEAR}", weights="3,4,1,1", conv=POINT, results="%y"):
    return f"""
        %x = input : f32[1,4,3,5]
        %w = constant : f32[{weights}]
        %bias = constant : f32[{weights.partition(",")[0]}]
        %r = resize %x, %[{target}] {resize}
        %y = conv %r, %w, %bias {conv}
        return {results}"""


@pytest.mark.parametrize(
    ("target", "axes", "spatial"),
    [("2.0,2.0", "2,3", "2.0,2.0"), ("1.0,1.0,3.0,1.5", "0,1,2,3", "3.0,1.5"), ("1,4,7,9", "0,1,2,3", "7,9")],
)
@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic"])
def test_a_picture_is_enlarged_after_a_pointwise_convolution(target, axes, spatial, interpolation):
    way = f"interpolation={interpolation} coordinates=half_pixel"
    are_sizes = "." not in target
    after = f"""
        %y.1 = conv %x, %w, %bias {POINT}
        %y = resize %y.1, {f"%[{spatial}]" if are_sizes else "%y.2"} axes=[2,3] {way}"""
    check_pass(REWRITES, enlarged(target, f"axes=[{axes}] {way}"), after, pins=are_sizes)


@pytest.mark.parametrize(
    "change",
    [
        {"target": "0.5,0.5"},
        {"resize": f"axes=[0,3] {LINEAR}"},
        {"resize": "axes=[2,3] interpolation=nearest coordinates=tf_half_pixel_for_nn"},
        {"weights": "5,4,1,1"},
        {"weights": "3,4,3,3", "conv": "kernel=[3,3]"},
        {"results": "%y, %r"},
    ],
    ids=str,
)
def test_enlarging_stays_first(change):
    check_pass(REWRITES, enlarged(**change), None)
