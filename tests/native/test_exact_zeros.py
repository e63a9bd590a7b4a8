"""Where noise in place of 0 would matter, a convolution is direct."""

import numpy as np
import pytest

import nncc
from tests.support.graphs import assert_close, reference
from tests.support.models import onnx_model

MIXED = np.random.default_rng(0).normal(0, 0.1, (32, 32, 3, 3)).astype(np.float32)


def model_of(tail, weights=MIXED):
    numbers = {"zero": np.array(0, "f"), "one": np.array(1, "f"), "tiny": np.array(1e-5, "f"), "axes": np.int64([2, 3])}
    text = f"g (float[1,32,24,24] x) => (float[] y) {{ c = Conv <pads = [1,1,1,1]> (x, w)\n {tail} }}"
    return onnx_model(text, w=weights, **numbers)


def kernels(model):
    return " ".join(step.kernel for step in nncc.compile(model).profile({"x": np.zeros((1, 32, 24, 24))})).lower()


@pytest.mark.parametrize(
    ("tail", "weights"),
    [
        ("y = Identity(c)", np.ones_like(MIXED)),
        ("y = Identity(c)", -np.abs(MIXED)),
        ("e = Equal(c, zero)\n y = Where(e, one, zero)", MIXED),
        ("s = Sigmoid(c)\n e = Greater(s, tiny)\n y = Where(e, one, zero)", MIXED),
        ("a = Abs(c)\n p = MaxPool <kernel_shape = [2,2]> (a)\n y = Sqrt(p)", MIXED),
        ("a = Mul(c, c)\n y = Log(a)", MIXED),
        ("y = Sign(c)", MIXED),
        ("y = Div(one, c)", MIXED),
    ],
)
def test_zeros_stay_exact(tail, weights):
    model = model_of(tail, weights)
    assert "winograd" not in kernels(model)
    x = np.random.default_rng(1).random((1, 32, 24, 24), np.float32)
    x[..., 5:14, 6:15] = 0
    holes = [
        {"y": results["y"][..., 7:11, 8:12]}
        for results in (nncc.compile(model).run({"x": x}), reference(nncc.load(model), {"x": x}))
    ]
    assert_close(*holes, 1e-7)


@pytest.mark.parametrize(
    "tail",
    [
        "y = Elu(c)",
        "y = Softsign(c)",
        "y = Div(c, tiny)",
        "n = Neg(c)\n e = Exp(n)\n d = Add(e, one)\n y = Div(c, d)",
        "s = Mul(c, c)\n v = ReduceMean(s, axes)\n e = Add(v, tiny)\n r = Sqrt(e)\n y = Div(c, r)",
    ],
)
def test_smooth_readers_leave_the_choice_free(tail):
    assert "winograd" in kernels(model_of(tail))
