"""Convolutions that run as several simpler steps: those with few outputs, and those of stride 2."""

import numpy as np
import pytest

import nncc
from tests.support.graphs import assert_close, graph_of, reference


def kernels_of(layer, weights, *shapes):
    """Those that ran, after the results at each shape were checked."""
    sizes = ["n", shapes[0][1], *"dhw"[: len(shapes[0]) - 2]]
    outputs = weights[1] if layer.startswith("conv_transpose") else weights[0]
    graph = graph_of(f"""
        %x = input : f32[{",".join(map(str, sizes))}]
        %w = constant : f32{list(weights)}
        %b = constant : f32[{outputs}]
        %c = {layer}
        %y = relu %c
        return %y""")
    model = nncc.compile(graph)
    for shape in shapes:
        feeds = {"x": np.random.default_rng(0).normal(size=shape).astype("f")}
        assert_close(model.run(feeds), reference(graph, feeds))
    return [step.kernel for step in model.profile(feeds)]


@pytest.mark.parametrize(
    ("weights", "attributes", "shapes"),
    [
        ((1, 32, 3, 3), "padding=same", [(1, 32, 1, 1), (2, 32, 9, 37)]),
        ((1, 64, 3, 2), "dilations=[2,3] padding=custom pads=[(0,5),(2,1)]", [(2, 64, 6, 5), (1, 64, 3, 20)]),
        ((2, 128, 7), "", [(1, 128, 7), (3, 128, 50)]),
    ],
)
def test_few_outputs_are_summed_from_their_taps(weights, attributes, shapes):
    assert "elementwise" in kernels_of(f"conv %x, %w, %b kernel={list(weights[2:])} {attributes}", weights, *shapes)


@pytest.mark.parametrize("weights", [(8, 1, 2, 2), (5, 2, 3, 2), (8, 1, 4)])
def test_a_transposed_convolution_whose_windows_tile_is_one_product(weights):
    kernel = list(weights[2:])
    shapes = [(batch, weights[0], *[size] * len(kernel)) for batch, size in ((1, 1), (2, 7))]
    kernels = kernels_of(f"conv_transpose %x, %w, %b kernel={kernel} strides={kernel}", weights, *shapes)
    assert sum(kernel.startswith("conv") for kernel in kernels) == 1
    overlapping = kernels_of(
        f"conv_transpose %x, %w, %b kernel={[size + 1 for size in kernel]} strides={kernel}",
        (*weights[:2], *(size + 1 for size in kernel)),
        *shapes,
    )
    assert sum(kernel.startswith("conv") for kernel in overlapping) > 1


@pytest.mark.parametrize("taps", [3, 4, 5])
@pytest.mark.parametrize("padding", ["same", "valid"])
def test_stride_2_takes_winograd_phase_by_phase(taps, padding):
    layer = f"conv %x, %w, %b kernel=[{taps},{taps}] strides=[2,2] padding={padding}"
    kernels = kernels_of(layer, (128, 128, taps, taps), (1, 128, 5, 6), (2, 128, 17, 12))
    assert any(kernel.startswith("winograd") for kernel in kernels)
