import pytest

from nncc.ir.ops import END
from nncc.passes.strides import hoist_strides
from tests.support.graphs import check_pass, graph_of

VALID = "padding=valid pads=[(0,0),(0,0)]"
ONES = "padding=custom pads=[(1,1),(1,1)]"
HALVING = "kernel=[1,1] strides=[2,2]"


def block(size="7,6", gain="4,1,1", first=HALVING, second=HALVING, weights="%w", results="%y, %z"):
    return f"""
        %x = input : f32[1,4,{size}]
        %k = constant : f32[4,4,3,3]
        %w = constant : f32[4,4,1,1]
        %g = constant : f32[{gain}]
        %a = conv %x, %k kernel=[3,3] padding=same
        %b = mul %a, %g
        %c = conv %b, %w kernel=[1,1]
        %d = add %c, %x
        %e = relu %d
        %y = conv %e, %w {first}
        %z = conv %e, {weights} {second}
        return {results}"""


@pytest.mark.parametrize("size", ["7,6", "1,2", "H,W"])
def test_a_residual_block_computes_only_the_cells_that_are_read(size):
    after = f"""
        %a.1 = conv %x, %k kernel=[3,3] strides=[2,2] {ONES}
        %b.1 = mul %a.1, %g
        %c.1 = conv %b.1, %w kernel=[1,1] {VALID}
        %d.1 = slice %x, %[2,3], %[0,0], %[{END},{END}], %[2,2]
        %d.2 = add %c.1, %d.1
        %e.1 = relu %d.2
        %y = conv %e.1, %w kernel=[1,1] {VALID}
        %z = conv %e.1, %w kernel=[1,1] {VALID}"""
    check_pass(hoist_strides, block(size), after)


def test_strides_in_a_row_multiply():
    before = """
        %x = input : f32[1,2,25]
        %w = constant : f32[2,2,1]
        %s = constant : f32[2]
        %v = abs %s
        %a = conv %x, %w kernel=[1] strides=[3]
        %b = batch_norm %a, %s, %s, %s, %v epsilon=0.001
        %y = conv %b, %w kernel=[1] strides=[2]
        return %y"""
    after = """
        %v = abs %s
        %a.1 = conv %x, %w kernel=[1] strides=[6] padding=valid pads=[(0,0)]
        %b.1 = batch_norm %a.1, %s, %s, %s, %v epsilon=0.001
        %y = conv %b.1, %w kernel=[1] padding=valid pads=[(0,0)]"""
    check_pass(hoist_strides, before, after)


@pytest.mark.parametrize(
    "change",
    [
        {"second": "kernel=[1,1]"},
        {"second": "kernel=[1,1] strides=[2,3]"},
        {"second": f"{HALVING} {ONES}"},
        {"second": "kernel=[3,3] strides=[2,2]", "weights": "%k"},
        {"results": "%y, %z, %e"},
    ],
    ids=str,
)
def test_it_declines(change):
    check_pass(hoist_strides, block(**change), None)


def test_it_stops_at_an_operand_that_varies_along_one_axis():
    result = hoist_strides(graph_of(block(gain="6")))
    assert [node.output.shape[2:] for node in result.nodes[:3]] == [(7, 6), (7, 6), (4, 3)]
