import pytest

from nncc.passes.driver import apply_rewrites
from nncc.passes.pads import REWRITES
from tests.support.graphs import check_pass, graph_of

INPUTS = """
    %x = input : f32[1,2,7,6]
    %free = input : f32[1,2,h,w]
    %one = input : i64[2]
    %fill = input : f32[]
    %w = constant : f32[2,2,3,3]
    %bias = constant : f32[2]
"""
ZEROS = "pad %x, %[2,3], %[1,0], %[2,1] mode=constant"
LOWEST = "pad %x, %[2,3], %[1,0], %[2,1], %(-inf) mode=constant"
CONV = "conv %p, %w kernel=[3,3]"
FOLDED = "padding=custom pads=[(1,2),(0,1)]"


def check(pad, reader, folded, **options):
    check_pass(REWRITES, f"{INPUTS}%p = {pad}\n%y = {reader}\nreturn %y", folded and f"%y = {folded}", **options)


@pytest.mark.parametrize(
    ("pad", "reader", "folded"),
    [
        (ZEROS, "conv %p, %w, %bias kernel=[3,3]", f"conv %x, %w, %bias kernel=[3,3] {FOLDED}"),
        (LOWEST.replace("-inf", "0.0"), CONV, f"conv %x, %w kernel=[3,3] {FOLDED}"),
        ("pad %x, %[-1,0,-2], %[0,0,1], %[1,0,2] mode=constant", CONV, f"conv %x, %w kernel=[3,3] {FOLDED}"),
        (
            ZEROS,
            f"{CONV} strides=[2,1] dilations=[1,2] padding=custom pads=[(3,0),(1,2)]",
            "conv %x, %w kernel=[3,3] strides=[2,1] dilations=[1,2] padding=custom pads=[(4,2),(1,3)]",
        ),
        (
            ZEROS.replace("%x", "%free"),
            f"{CONV} padding=same",
            "conv %free, %w kernel=[3,3] padding=custom pads=[(2,3),(1,2)]",
        ),
        (LOWEST, "pool %p kind=max kernel=[3,3]", f"pool %x kind=max kernel=[3,3] {FOLDED}"),
        (
            LOWEST,
            "pool %p kind=max kernel=[4,3] padding=custom pads=[(0,1),(1,0)]",
            "pool %x kind=max kernel=[4,3] padding=custom pads=[(1,3),(1,1)]",
        ),
        (ZEROS, "pool %p kind=average kernel=[3,3]", f"pool %x kind=average_padded kernel=[3,3] {FOLDED}"),
        (
            ZEROS,
            "pool %p kind=average_padded kernel=[5,3] padding=same",
            "pool %x kind=average_padded kernel=[5,3] padding=custom pads=[(3,4),(1,2)]",
        ),
    ],
)
def test_a_pad_folds_into_the_window_that_reads_it(pad, reader, folded):
    check(pad, reader, folded)


def test_same_pads_with_a_stride_pin_the_sizes():
    strided = "strides=[2,1] padding"
    check(ZEROS, f"{CONV} {strided}=same", f"conv %x, %w kernel=[3,3] {strided}=custom pads=[(1,3),(1,2)]", pins=True)
    pool = f"kind=max kernel=[4,3] {strided}"
    check(LOWEST, f"pool %p {pool}=same", f"pool %x {pool}=custom pads=[(2,3),(1,2)]", pins=True)


@pytest.mark.parametrize(
    ("pad", "reader"),
    [
        pytest.param("relu %x", CONV, id="no pad"),
        pytest.param(ZEROS, CONV.replace("%p", "%x"), id="an input"),
        pytest.param(ZEROS.replace("constant", "reflect"), CONV, id="mirrored"),
        pytest.param(LOWEST.replace("-inf", "1.0"), CONV, id="ones"),
        pytest.param(LOWEST.replace("%(-inf)", "%fill"), CONV, id="a fill at run time"),
        pytest.param(ZEROS.replace("%[1,0]", "%one"), CONV, id="amounts at run time"),
        pytest.param(ZEROS.replace("%[1,0]", "%[-1,0]"), CONV, id="a crop before"),
        pytest.param(ZEROS.replace("%[2,1]", "%[2,-1]"), CONV, id="a crop after"),
        pytest.param(ZEROS.replace("%[2,3]", "%[0,3]"), CONV, id="the batch"),
        pytest.param(ZEROS.replace("%[2,3]", "%[3,1]"), "pool %p kind=average kernel=[3,3]", id="the channels"),
        pytest.param(ZEROS.replace("%x", "%free"), f"{CONV} strides=[2,2] padding=same", id="pads that are formulas"),
        pytest.param(ZEROS, "pool %p kind=max kernel=[3,3]", id="zeros can win"),
        pytest.param(LOWEST, "pool %p kind=average kernel=[3,3]", id="infinity in an average"),
        pytest.param(ZEROS, "pool %p kind=average kernel=[5,5] padding=same", id="same pads do not count"),
        pytest.param(ZEROS, "pool %p kind=average kernel=[1,5] strides=[2,1] padding=same", id="nor pin when kept"),
        pytest.param(ZEROS, "pool %p kind=average kernel=[5,5] padding=custom pads=[(0,0),(0,1)]", id="nor do custom"),
        pytest.param(LOWEST, "pool %p kind=max kernel=[3,3] strides=[2,2] rounding=ceil", id="rounding up"),
        pytest.param(LOWEST, "pool %p kind=max kernel=[3,3] dilations=[2,1]", id="a dilated pool"),
        pytest.param(LOWEST, "pool %p kind=max kernel=[2,3]", id="a window wholly in the padding"),
    ],
)
def test_pads_that_must_stay(pad, reader):
    check(pad, reader, None)


def test_a_pad_that_is_read_twice_stays():
    check_pass(REWRITES, f"{INPUTS}%p = {ZEROS}\n%y = {CONV}\nreturn %y, %p", None)


def test_amounts_that_follow_from_sizes_stay():
    lines = f"%s = shape %x end=2\n%p = {ZEROS.replace('%[1,0]', '%s')}\n%y = {CONV}"
    check_pass(REWRITES, f"{INPUTS}{lines}\nreturn %y", None)


def test_a_pad_of_unknown_rank_stays():
    graph = graph_of(f"{INPUTS}%r = input : f32[*]\n%p = {ZEROS.replace('%x', '%r')}\n%y = {CONV}\nreturn %y")
    assert apply_rewrites(graph, REWRITES) is graph
