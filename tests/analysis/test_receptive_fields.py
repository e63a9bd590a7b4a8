import pytest

import nncc
from tests.support.graphs import graph_of

POOLED = """
%x = input : f32[1,3,12,12]
%list = input : i64[1]
%unranked = input : i64[*]
%axes = constant [3] : i64[1]
%four = constant [4] : i64[1]
%back = constant [-4] : i64[1]
%p = pool %x kind=max kernel=[3,3]
"""


@pytest.mark.parametrize(
    ("last", "offsets"),
    [
        ("slice %p, %axes, %back, %list", [0, 6]),
        ("resize %p, %list axes=[3] interpolation=nearest coordinates=asymmetric", [0, None]),
        ("reduce %p, %list kind=max keep_axes=true", [None, None]),
        ("slice %p, %axes, %unranked, %four", [None, None]),
        ("slice %p, %axes, %four, %list, %unranked", [0, None]),
        ("pad %p, %axes, %unranked, %unranked mode=constant", [None, None]),
    ],
)
def test_settings_that_are_inputs_of_the_model(last, offsets):
    graph = graph_of(f"{POOLED}%y = {last}\nreturn %y")
    field = nncc.inspect(graph)["layers"][-1]["receptive_field"]
    assert field["offset"] == offsets


@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_an_activation_keeps_the_field(activation):
    graph = graph_of(f"{POOLED}%y = {activation} %p\nreturn %y")
    assert nncc.inspect(graph)["layers"][-1]["receptive_field"]["size"] == [3, 3]
