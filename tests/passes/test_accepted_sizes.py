import numpy as np
import pytest

import nncc
from nncc.passes.accepted_sizes import accepted_sizes, joint_conditions, nearest_sizes
from nncc.passes.shape_inference import infer_under_guards, retype
from nncc.passes.size_patterns import AcceptedSizes
from tests.support.graphs import graph_of

PYRAMID = """
    %a = pool %x kind=max kernel=[3] strides=[2] padding=same
    %b = pool %a kind=max kernel=[3] strides=[4] padding=same
    %u = resize %b, %[4.0] axes=[2] interpolation=nearest coordinates=asymmetric nearest=floor
    %y = add %u, %a
"""
CONV = "%w = constant : f32[1,1,5]\n%y = conv %x, %w kernel=[5] strides=[2]"
HALVED = "%p = pool %x kind=max kernel=[2] strides=[2]\n"
POSITIONS = "%s = shape %x start=2\n%k = constant : f32[COUNT]\n%p = slice %k, %[0], %[0], %s\n%y = add %x, %p"
BRANCHES = """
    %y = if %flag, %x then={
      %a = input : f32[1,1,h]
      %r = reshape %a, %[-1,2]
      return %r
    } otherwise={
      %a = input : f32[1,1,h]
      %r = reshape %a, %[-1,3]
      return %r
    }
"""


def model(layers, shape="1,1,h"):
    return graph_of(f"%x = input : f32[{shape}]\n{layers}\nreturn %y")


def accepted(graph):
    return accepted_sizes(graph, infer_under_guards(graph, {}))


def fits(graph, size):
    try:
        retype(graph, [graph.inputs[0].tensor.with_shape((1, 1, size)), *(value.type for value in graph.inputs[1:])])
    except nncc.ShapeError:
        return False
    return True


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ("%y = relu %x", "any size"),
        (CONV, "5 or more"),
        (PYRAMID, "8k-1 to 8k, from 7 up (and 1 to 2)"),
        ("%y = reshape %x, %[-1,3]", "3k, from 3 up"),
        ("%p = pad %x, %[2], %[3], %[0] mode=reflect\n%y = reshape %p, %[-1,4]", "4k+1, from 5 up"),
        ("%p = pad %x, %[2], %[2], %[0] mode=edge\n%y = reshape %p, %[-1,4]", "4k+2, from 2 up"),
        ("%p = pad %x, %[2], %[1], %[0] mode=edge\n%y = reshape %p, %[-1,4]", "4k-1, from 3 up"),
        (HALVED + "%y = reshape %p, %[-1,3]", "6k to 6k+1, from 6 up"),
        (HALVED + "%y = reshape %p, %[7]", "only 14 to 15"),
        (HALVED + "%q = pool %p kind=max kernel=[2] strides=[2]\n%y = reshape %q, %[1]", "only 1 to 7"),
        (HALVED + "%t = tile %p, %[1,1,2]\n%y = concat %t, %x axis=1", "2k, from 2 up"),
        ("%y = add %x, %[1.0,2.0,3.0]", "only 1, 3"),
        (POSITIONS.replace("COUNT", "12"), "only 1 to 12"),
        (CONV.replace("%y", "%c") + "\n%y = reshape %x, %[4]", "no size"),
        ("%s = shape %x start=2\n%flag = less %s, %[7]" + BRANCHES, "3k, from 6 up (and 2, 4)"),
        ("%flag = input : bool[]" + BRANCHES, "6k-2, 6k, 6k+2 to 6k+3, from 2 up"),
    ],
)
def test_the_conditions_give_what_trying_each_size_gives(layers, expected):
    graph = model(layers)
    sizes = accepted(graph)["h"]
    assert str(sizes) == expected
    assert [size for size in range(1, 26) if size in sizes] == [size for size in range(1, 26) if fits(graph, size)]


def test_the_period_is_the_shortest_and_the_start_the_first():
    assert accepted(model(PYRAMID))["h"] == AcceptedSizes((1, 2), 3, 8, (0, 7))
    assert accepted(model(CONV))["h"] == AcceptedSizes((), 5, 1, (0,))
    assert accepted(model("%y = relu %x"))["h"] == AcceptedSizes((), 1, 1, (0,))


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        (POSITIONS.replace("COUNT", "5000"), "only 1 to 5000"),
        ("%p = pool %x kind=max kernel=[1] strides=[64]\n%y = reshape %p, %[40]", "only 2497 to 2560"),
        ("%y = pad %x, %[2], %[-3000], %[0] mode=constant", "3000 or more"),
        ("%y = slice %x, %[2], %[0], %[1000000000]", "any size"),
    ],
)
def test_limits_far_out_are_found(layers, expected):
    assert str(accepted(model(layers))["h"]) == expected


def test_a_case_that_fits_no_size_is_refused_whole():
    layers = "%y = if %flag, %x then={\n%a = input : f32[*]\n%r = reshape %a, %[0,5]\nreturn %r\n} otherwise={\n"
    layers += "%a = input : f32[*]\n%r = reshape %a, %[1,-1]\nreturn %r\n}"
    padded = "%v = input : f32[1,1,h]\n%x = pad %v, %[2], %[1], %[0] mode=constant\n%s = shape %v start=2\n"
    assert str(accepted(graph_of(f"{padded}%flag = less %s, %[4]\n{layers}\nreturn %y"))["h"]) == "4 or more"
    assert str(accepted(graph_of(f"{padded}%flag = less %[4], %s\n{layers}\nreturn %y"))["h"]) == "only 1 to 4"


def test_a_batch_size_does_not_hide_a_condition():
    sizes = accepted(model("%y = reshape %x, %[0,12] copy_zeros=true", "n,2,h"))
    assert {name: str(rule) for name, rule in sizes.items()} == {"n": "any size", "h": "only 6"}


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ("%y = reshape %x, %[49]", ["h*w == 49"]),
        ("%t = transpose %x perm=[1,0]\n%y = add %x, %t", ["h == 1 or h == w or w == 1"]),
        ("%y = reshape %x, %[0,0,-1] copy_zeros=true", []),
        ("%y = squeeze %x, %[0]", []),
        ("%s = squeeze %x, %[0]\n%y = reshape %x, %t".replace("%y", "%t = shape %s\n%y"), []),
        ("%z = non_zero %x\n%y = concat %z, %z axis=0\n%c = cast %x to=i64\n%j = concat %z, %c axis=0", []),
    ],
)
def test_conditions_on_several_sizes_are_listed_apart(layers, expected):
    graph = model(layers, "h,w")
    assert [condition.spelt(str) for condition in joint_conditions(graph, infer_under_guards(graph, {}))] == expected


@pytest.mark.parametrize(
    ("sizes", "given", "near"),
    [
        (AcceptedSizes((1, 2), 3, 8, (0, 7)), 20, [16, 23]),
        (AcceptedSizes((1, 2), 3, 8, (0, 7)), 4, [2, 7]),
        (AcceptedSizes((), 1, 8, (0,)), 17, [16, 24]),
        (AcceptedSizes((), 1, 8, (0,)), 16, [8, 24]),
        (AcceptedSizes((), 500, 1, (0,)), 3, [500]),
        (AcceptedSizes((14, 15), 16, 1, ()), 900, [15]),
        (AcceptedSizes((), 1, 1, ()), 5, []),
    ],
)
def test_the_nearest_sizes(sizes, given, near):
    assert sizes.around(given) == near


def test_advice_names_only_the_axes_at_fault():
    graph = graph_of(
        f"%x = input : f32[n,1,h]\n%s = input : sequence<f32[2]>\n%z = input : f32[2*h]\n{PYRAMID}\nreturn %y"
    )
    assert nearest_sizes(graph, [(3, 1, 20), None, (4,)]) == "the nearest sizes that fit are 16 or 23 for h (not 20)"
    assert nearest_sizes(graph, [(3, 1, 16), None, (4,)]) == ""
    assert nearest_sizes(model(CONV.replace("%y", "%c") + "\n%y = reshape %x, %[4]"), [(1, 1, 4)]) == ""


def test_a_size_that_does_not_fit_names_the_layer_and_the_nearest_that_do():
    with pytest.raises(nncc.ShapeError, match=r'layer "y".*16 or 23 for h \(not 20\)'):
        nncc.compile(model(PYRAMID), backend="interpreter").run({"x": np.zeros((1, 1, 20))})


def test_a_condition_beyond_int64_is_worked_out_exactly():
    graph = model("""
        %s = shape %x start=2
        %repeats = concat %[1,1], %s axis=0
        %square = tile %x, %repeats
        %t = tile %square, %[1,1,END]
        %y = pad %t, %[2], %[-END], %[-1] mode=constant
    """)
    assert str(accepted(graph)["h"]) == "2 or more"


def test_a_model_that_fits_only_an_empty_input_accepts_no_size():
    graph = model("%t = tile %x, %[1,1,2]\n%y = concat %t, %x axis=1")
    assert str(accepted(graph)["h"]) == "no size"


def test_a_case_that_divides_by_zero_fits_no_size():
    graph = model("""
        %squeezed = squeeze %x
        %axes = shape %squeezed
        %rank = shape %axes
        %y = mod %[6], %rank
    """)
    assert str(accepted(graph)["h"]) == "2 or more"
