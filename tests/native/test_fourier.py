import numpy as np
import pytest

import nncc
from tests.support.graphs import assert_close, graph_of, reference


def backends_of(text, feeds):
    graph = graph_of(text)
    model = nncc.compile(graph)
    assert_close(model.run(feeds), reference(graph, feeds), 1e-5)
    return {step.backend for step in model.profile(feeds)}


@pytest.mark.parametrize("inverse", ["true", "false"])
@pytest.mark.parametrize(
    ("length", "backend"), [*((n, "native") for n in (1, 7, 64, 97, 400, 1024)), (257, "interpreter")]
)
def test_a_transform_is_a_product_unless_its_length_has_a_large_factor(length, backend, inverse):
    x = np.random.default_rng(0).normal(size=(3, length, 2, 2)).astype("f")
    text = f"%x = input : f32[n,{length},2,2]\n%y = fourier %x, %(1) inverse={inverse}\nreturn %y"
    assert ("interpreter" in backends_of(text, {"x": x})) == (backend == "interpreter")


def test_bits_are_read_as_another_type():
    text = """
        %x = input : f32[n]
        %u = bit_cast %x to=u32
        %half = shift_right %u, %(1:u32)
        %i = bit_cast %u to=i32
        %y = bit_cast %half to=f32
        return %y, %i"""
    assert backends_of(text, {"x": np.linspace(-3, 3, 41, dtype="f")}) == {"native"}
