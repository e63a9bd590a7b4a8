import re

import nncc
from tests.support.graphs import graph_of
from tests.support.models import CLASSIFIER


def diff(*texts):
    return nncc.diff(*map(graph_of, texts))


def renamed(text):
    return re.sub(r"%(c1|r1|c2|sum|p|flat|y)\b", r"%other_\1", text)


def test_other_names_and_another_layout_are_no_difference():
    transposed = "%in = input : f32[1,16,16,3]\n%x = transpose %in perm=[0,3,1,2]"
    channels_last = CLASSIFIER.replace("%x = input : f32[1,3,16,16]", transposed)
    assert diff(CLASSIFIER, renamed(channels_last)).same
    assert diff(CLASSIFIER).same


def test_moved_pads_are_named_whatever_the_layers_are_called():
    moved = CLASSIFIER.replace("strides=[2,2] padding=same", "strides=[2,2] padding=same_lower")
    for other in (moved, renamed(moved)):
        found = diff(CLASSIFIER, other)
        assert (found.same, found.layer, found.where) == (False, "c1", "everywhere")
        assert found.attributes == ("pads (0,1) against (1,0)",)


def test_a_difference_at_the_border():
    text = "%x = input : f32[1,3,12,12]\n%r = relu %x\n%y = pool %r kind=average kernel=[3,3] padding=same\nreturn %y"
    found = diff(text, text.replace("average", "average_padded"))
    assert (found.layer, found.where) == ("y", "border")
    assert found.attributes == ("kind average against average_padded",)


def test_other_weights():
    retrained = CLASSIFIER.replace("%w2", "%retrained")
    found = diff(CLASSIFIER, renamed(retrained))
    assert (found.layer, found.other_layer) == ("c2", "other_c2")
    assert found.attributes[0].startswith("weights: values differ")
