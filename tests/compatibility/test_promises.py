"""What has been released stays. Never rewrite the stored files: add to the snapshot, and add a file for a new format."""

import inspect
from pathlib import Path

import numpy as np
import pytest
import typer

import nncc
import nncc.onnx_backend
from nncc.cli import app
from nncc.passes import optimize
from tests.support.graphs import assert_close, operations

HERE = Path(__file__).parent


@pytest.mark.parametrize("backend", ["native", "interpreter"])
def test_a_file_of_format_1_opens_and_computes_the_same(backend):
    """It uses every op of that format. Its last output is a placeholder."""
    graph, expected = nncc.load(HERE / "format1.nncc"), dict(np.load(HERE / "format1.npz"))
    feeds = {value.name: expected.pop(value.name) for value in graph.inputs}
    assert_close(nncc.compile(graph, outputs=list(expected), backend=backend).run(feeds), expected)
    assert len({node.op.mnemonic for node in graph.nodes}) == 102  # and fail, inside a branch
    assert '@Convolution("conv \\"1\\"")' in str(graph)


@pytest.mark.parametrize("backend", ["native", "interpreter"])
@pytest.mark.parametrize("name", ["format1-free-sizes", "format1-narrowed"])
def test_free_sizes_and_subgraphs_of_format_1_are_typed_anew(name, backend):
    """The second file states types in its branches that are out of date."""
    graph, expected = nncc.load(HERE / f"{name}.nncc"), dict(np.load(HERE / "format1-free-sizes.npz"))
    feeds = {value.name: expected.pop(value.name) for value in graph.inputs}
    assert_close(nncc.compile(graph, backend=backend).run(feeds), expected)
    assert str(graph.outputs[2].shape[3]) == "max(w,3)-3"


@pytest.mark.parametrize("name", ["format1-int8", "format1-int8-optimized"])
def test_int32_arithmetic_of_format_1_runs_as_integer_products(name):
    graph, expected = nncc.load(HERE / f"{name}.nncc"), dict(np.load(HERE / "format1-int8.npz"))
    feeds = {value.name: expected.pop(value.name) for value in graph.inputs}
    model = nncc.compile(graph)
    assert_close(model.run(feeds), expected, 0)
    assert {step.backend for step in model.profile(feeds)} == {"native"}
    assert not {"conv", "mat_mul"} & set(operations(optimize(graph)))


def parameters(name, function):
    for place, p in enumerate(inspect.signature(function).parameters.values()):
        position = "keyword" if p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD) else place
        yield f"{name} {p.name} {position} {'required' if p.default is p.empty else repr(p.default)}"


def surface():
    for name in nncc.__all__:
        public = getattr(nncc, name)
        yield from parameters(name, public) if inspect.isfunction(public) else [f"class {name}"]
    yield from parameters("Model.run", nncc.Model.run)
    yield from parameters("Model.profile", nncc.Model.profile)
    for name in ("prepare", "run_model", "run_node", "supports_device"):
        yield from parameters(f"onnx_backend.{name}", getattr(nncc.onnx_backend, name))
    yield from (f"onnxruntime.{name}" for name in nncc.onnxruntime.__all__)
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"nncc {name} {flag}" for parameter in command.params for flag in parameter.opts)


def test_the_public_surface_is_the_snapshot():
    assert sorted(surface()) == (HERE / "surface.txt").read_text().splitlines()
