"""Layers whose form depends on what only the run reveals: a rank, or a kernel's size."""

import numpy as np
import pytest

import nncc
from tests.support.graphs import assert_close
from tests.support.models import onnx_model
from tests.support.plans import check_calls, host_steps
from tests.support.programs import in_onnxruntime

SQUEEZED = """g (float[1,4,h,w] x) => (float[] y) {
    s = Shape<start=2, end=3>(x)
    is_one = Equal(s, one)
    z = If(is_one) <then_branch = a () => (float[] p) { p = Squeeze(x, two) },
                    else_branch = b () => (float[] q) { q = Identity(x) }>
    LAYER
}"""


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def squeezed(layer):
    return onnx_model(SQUEEZED.replace("LAYER", layer), one=np.array([1]), two=np.array([2]), gain=(4,), shift=(4,))


def check(model, calls):
    for feeds in calls:
        assert_close(nncc.compile(model).run(feeds), in_onnxruntime(model, feeds))
    return check_calls(nncc.load(model), calls)


@pytest.mark.parametrize(
    "layer",
    [
        "i = InstanceNormalization(z, gain, shift)\n y = GlobalAveragePool(i)",
        "y = Transpose(z)",
        'y = Einsum<equation="...i,...i->...">(z, z)',
        "y = Hardmax<axis=1>(z)",
    ],
)
def test_a_rank_that_a_branch_decides(layer):
    plans = check(squeezed(layer), [{"x": noise(1, 4, h, w)} for h, w in [(3, 5), (1, 6), (2, 2), (1, 3)]])
    assert list(map(host_steps, plans)) == [[], []]


def test_a_rank_that_the_layer_cannot_take_is_a_fault_only_when_it_comes():
    model = nncc.compile(squeezed('y = Einsum<equation="abcd->dcba">(z)'))
    assert model.run({"x": noise(1, 4, 2, 3)})["y"].shape == (3, 2, 4, 1)
    with pytest.raises(nncc.ShapeError, match="Einsum"):
        model.run({"x": noise(1, 4, 1, 3)})


@pytest.mark.parametrize(
    "attributes",
    [
        "group=2",
        "group=2, strides=[2,3], dilations=[2,1], pads=[1,0,2,3]",
        'group=2, strides=[2,1], auto_pad="SAME_UPPER"',
        'group=2, strides=[1,3], auto_pad="SAME_LOWER"',
    ],
)
def test_a_kernel_of_free_size(attributes):
    text = f"g (float[n,4,h,w] x, float[6,2,i,j] k) => (float[] y) {{ y = Conv<{attributes}>(x, k, b) }}"
    sizes = [(2, 9, 8, 3, 2), (1, 5, 11, 1, 4), (1, 7, 4, 4, 4)]
    calls = [{"x": noise(n, 4, h, w), "k": noise(6, 2, i, j)} for n, h, w, i, j in sizes]
    assert list(map(host_steps, check(onnx_model(text, b=(6,)), calls))) == [[]]


def test_a_free_kernel_that_is_larger_than_its_input_is_refused():
    model = nncc.compile(onnx_model("g (float[1,1,w] x, float[1,1,j] k) => (float[] y) { y = Conv(x, k) }"))
    with pytest.raises(nncc.ShapeError, match=r"Conv.*out of range"):
        model.run({"x": noise(1, 1, 3), "k": noise(1, 1, 4)})
