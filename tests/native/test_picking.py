"""TopK, NonZero and NonMaxSuppression as native steps."""

import numpy as np
import pytest

import nncc
from tests.support.graphs import graph_of, reference


def assert_native_and_equal(text, *calls):
    graph = graph_of(text)
    model = nncc.compile(graph)
    for feeds in calls:
        for name, expected in reference(graph, feeds).items():
            np.testing.assert_array_equal(model.run(feeds)[name], expected, strict=True)
    assert {step.backend for step in model.profile(calls[-1])} == {"native"}


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64"])
@pytest.mark.parametrize("attributes", ["axis=1", "axis=0 smallest=true", "axis=-1 smallest=true"])
def test_the_best_with_ties_and_nans(dtype, attributes):
    random = np.random.default_rng(0)
    x = (random.integers(-4, 5, (7, 19)) * 30).astype(dtype)
    if dtype == "float32":
        x[random.random(x.shape) < 0.2] = np.nan
    name = f"{dtype[0]}{8 * x.itemsize}"
    text = f"%x = input : {name}[a,b]\n%k = input : i64[1]\n%v, %i = top_k %x, %k {attributes}\nreturn %v, %i"
    assert_native_and_equal(text, *({"x": x, "k": np.array([k])} for k in (0, 1, 7, 4)))


@pytest.mark.parametrize("shape", [(9,), (3, 1, 5), (2, 70)])
def test_non_zero(shape):
    x = np.random.default_rng(0).normal(size=shape).astype("f")
    text = f"%x = input : f32[{','.join('abc'[: len(shape)])}]\n%y = non_zero %x\nreturn %y"
    assert_native_and_equal(text, {"x": x * 0}, {"x": x[:0]}, {"x": x}, {"x": np.where(x > 1, np.nan, x.clip(0))})


@pytest.mark.parametrize("centred", ["true", "false"])
def test_suppression(centred):
    random = np.random.default_rng(0)
    text = f"""
        %boxes = input : f32[2,n,4]
        %scores = input : f32[2,3,n]
        %most = input : i64[]
        %y = non_max_suppression %boxes, %scores, %most, %(0.25), %(0.5) centred={centred}
        return %y"""

    def call(count, most):
        boxes, scores = random.integers(0, 5, (2, count, 4)), random.integers(0, 4, (2, 3, count)) / 2
        return {"boxes": boxes.astype("f"), "scores": scores.astype("f"), "most": np.array(most)}

    assert_native_and_equal(text, call(0, 3), call(9, 0), call(9, -1), call(1, 5), call(60, 99), call(60, 4))
