import pytest

from nncc.passes.identities import REWRITES
from tests.support.graphs import check_pass

INPUTS = """
    %x = input : f32[2,3]
    %free = input : f32[n,3]
    %scalar = input : f32[]
    %one = input : i64[1]
    %other = input : f32[2,3]
    %ones = exp %[0.0]
    %zeros = sub %[1], %[1]
    %sizes = add %[2,1], %[1,1]
"""


def check(lines, after, **options):
    """The last line gives `%r`, which a negation reads."""
    check_pass(REWRITES, f"{INPUTS}{lines}\n%y = neg %r\nreturn %y", after, **options)


@pytest.mark.parametrize(
    "line",
    [
        "identity %x",
        "cast %x to=f32",
        "concat %x axis=1",
        "pad %x, %[0,1], %[0,0], %[0,0] mode=reflect",
        "pad %x, %[1], %[0], %[0], %(7.0) mode=constant",
        "mul %x, %(1.0)",
        "div %x, %[1.0]",
        "pow %x, %(1.0)",
    ],
)
def test_what_changes_nothing_goes(line):
    check(f"%r = {line}", "%y = neg %x")


@pytest.mark.parametrize("line", ["reshape %x, %[2,-1]", "flatten %x start=1", "broadcast %x, %[1,3]"])
def test_a_reshape_to_the_same_fixed_shape_goes_and_pins_it(line):
    check(f"%r = {line}", "%y = neg %x", pins=True)


def test_a_scalar_times_one_goes():
    check("%r = mul %scalar, %(1.0)", "%y = neg %scalar")


@pytest.mark.parametrize(
    "line",
    [
        "cast %x to=f64",
        "concat %x, %x axis=1",
        "pad %x, %[0,1], %[0,1], %[0,0] mode=edge",
        "pad %x, %[1], %[0], %[-1] mode=edge",
        "pad %x, %[1], %one, %[0] mode=edge",
        "pad %x, %[1], %[0], %zeros mode=edge",
        "reshape %x, %[3,2]",
        "reshape %free, %[-1,3]",
        "broadcast %x, %[1,2,3]",
        "mul %x, %(2.0)",
        "mul %x, %(0.0)",
        "mul %x, %[1.0,1.0,1.0]",
        "mul %x, %other",
        "mul %x, %ones",
        "mul %scalar, %[1.0]",
        "add %x, %(1.0)",
        "max %x, %(1.0)",
        "div %(1.0), %x",
    ],
)
def test_what_changes_something_or_may_stays(line):
    check(f"%r = {line}", None)


def test_a_one_with_more_axes_than_an_input_of_unknown_rank_may_have_stays():
    check("%s = squeeze %free\n%r = mul %s, %[1.0]", None)


@pytest.mark.parametrize("first", ["reshape %x, %[6]", "flatten %x", "unsqueeze %x, %[0]"])
@pytest.mark.parametrize("second", ["%[3,2]", "%[3,-1] copy_zeros=true"])
def test_a_reshape_reads_past_another(first, second):
    check(f"%f = {first}\n%r = reshape %f, {second}", f"%r = reshape %x, {second}\n%y = neg %r")


def test_a_computed_shape_without_zeros_to_copy_does_too():
    after = "%sizes = add %[2,1], %[1,1]\n%r = reshape %x, %sizes\n%y = neg %r"
    check("%f = flatten %x\n%r = reshape %f, %sizes", after)


@pytest.mark.parametrize(
    "lines",
    [
        "%f = flatten %x\n%r = reshape %f, %[0,1] copy_zeros=true",
        "%f = flatten %x\n%r = reshape %f, %sizes copy_zeros=true",
        "%f = transpose %x perm=[1,0]\n%r = reshape %f, %[6]",
    ],
    ids=["copies a size", "may copy a size", "moved elements"],
)
def test_reshapes_that_must_stay_apart(lines):
    check(lines, None)
