import pytest
from hypothesis import given, settings, strategies

import nncc
from nncc.analysis.samples import sample_inputs
from nncc.ir.verifier import verify
from nncc.passes import optimize
from nncc.passes.pipeline import pipeline
from tests.support.graphs import assert_close, graph_of, operations, reference
from tests.support.random_graphs import Maker

EVERYTHING = """
    %x = input : f32[1,2,5]
    %dead = exp %x
    %yes = constant [true] : bool[]
    %r = if %yes, %x then={
      %a = input : f32[1,2,5]
      return %a
    } otherwise={
      %a = input : f32[1,2,5]
      return %a
    }
    %k = abs %(-2.0)
    %i = identity %r
    %t = transpose %i perm=[0,1,2]
    %a = tanh %t
    %b = tanh %t
    %s = add %a, %b
    %p = pad %s, %[2], %[1], %[1] mode=constant
    %w = constant : f32[2,2,3]
    %c = conv %p, %w kernel=[3]
    %y = mul %c, %k
    return %y
"""
REMOVED = {
    "shape-inference": None,
    "dead-code": "exp",
    "subgraphs": "if",
    "fold-constants": "abs",
    "drop-identities": "identity",
    "transformer-layers": None,
    "loops": None,
    "cancel-transposes": "transpose",
    "common-subexpressions": "tanh",
    "integer-products": None,
    "fuse-quantized": None,
    "lookups": None,
    "fold-weights": "mul",
    "fold-pads": "pad",
    "fold-shuffles": None,
    "hoist-strides": None,
    "fewer-pixels": None,
}


def test_each_pass_can_be_the_last():
    graph = graph_of(EVERYTHING)
    left = operations(graph)
    assert list(pipeline()) == list(REMOVED)
    for name, removed in REMOVED.items():
        if removed:
            left.remove(removed)
        assert operations(optimize(graph, name)) == left
    assert operations(optimize(graph)) == left


@pytest.mark.parametrize("spelling", ["DeadCode", "dead_code", "DEAD-CODE"])
def test_a_pass_may_be_spelt_in_other_ways(spelling):
    graph = graph_of(EVERYTHING)
    assert str(optimize(graph, spelling)) == str(optimize(graph, "dead-code"))


def test_an_unknown_pass_is_refused_with_the_known_ones():
    with pytest.raises(nncc.InputError, match=r'fewer-pixels; did you mean "fold-weights"'):
        optimize(graph_of(EVERYTHING), "fold-wieghts")


def test_large_weights_are_rescaled_only_for_a_file_and_the_model_runs_what_is_printed():
    layers = "%w = constant : f32[300,300,1]\n%c = conv %x, %w kernel=[1]\n%y = mul %c, %(2.0)"
    graph = graph_of(f"%x = input : f32[1,300,1]\n{layers}\nreturn %y")
    assert operations(optimize(graph, for_export=True)) == ["conv"]
    steps = nncc.compile(graph, backend="interpreter").profile(sample_inputs(graph))
    assert [step.kernel for step in steps] == operations(optimize(graph)) == ["conv", "mul"]


@settings(max_examples=20)
@given(strategies.integers(0, 2**32))
def test_random_graphs_compute_the_same(seed):
    graph = Maker(seed).graph(("conv", "arithmetic", "batch_norm", "movement", "movement", "pool"), 5)
    optimized, feeds = optimize(graph), sample_inputs(graph)
    verify(optimized)
    assert_close(reference(optimized, feeds), reference(graph, feeds))
