"""Convolutions that run as several simpler steps: those with few outputs, and those with strides."""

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


@pytest.mark.parametrize(
    ("weights", "attributes", "shapes"),
    [
        ((64, 3, 7, 7), "strides=[2,2] padding=custom pads=[(3,3),(3,3)]", [(1, 3, 1, 2), (2, 3, 37, 24)]),
        ((64, 3, 6, 6), "strides=[2,2] padding=same", [(1, 3, 5, 4), (2, 3, 31, 40)]),
        ((64, 3, 11, 11), "strides=[4,4]", [(1, 3, 11, 14), (2, 3, 47, 33)]),
        ((96, 4, 8, 9), "strides=[2,3] padding=same_lower", [(1, 4, 3, 3), (2, 4, 29, 40)]),
    ],
)
def test_phases_are_stacked_into_the_channels_of_one_winograd_step(every_width, weights, attributes, shapes):
    kernels = kernels_of(f"conv %x, %w, %b kernel={list(weights[2:])} {attributes}", weights, *shapes)
    assert sum(kernel.startswith("winograd F") for kernel in kernels) == 1


def test_phases_along_one_axis_are_stacked_too(monkeypatch):
    monkeypatch.setenv("NNCC_VECTOR_BITS", "128")
    kernels = kernels_of("conv %x, %w, %b kernel=[29] strides=[5]", (96, 8, 29), (1, 8, 29), (3, 8, 203))
    assert any(kernel.startswith("winograd") for kernel in kernels)


@pytest.mark.parametrize("spoil", [np.abs, lambda weights: np.where(weights == weights.max(), np.inf, weights)])
def test_phases_are_not_stacked_for_weights_that_winograd_declines(spoil):
    graph = graph_of("""
        %x = input : f32[1,3,64,64]
        %w = constant : f32[64,3,7,7]
        %y = conv %x, %w kernel=[7,7] strides=[2,2]
        return %y""")
    weights = graph.nodes[0].inputs[1]
    weights.data = spoil(weights.data)
    feeds = {"x": np.random.default_rng(0).normal(size=(1, 3, 64, 64)).astype("f")}
    feeds["x"][0, 0, 7, 7] = np.nan  # just outside the first window, where a filled-up tap would reach
    assert not np.isnan(nncc.compile(graph).run(feeds)["y"][0, :, 0, 0]).any()
