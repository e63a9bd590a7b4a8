"""Comparing, converting and describing quantised models."""

import numpy as np
import pytest

import nncc
from nncc.jobs import conversion
from tests.support.graphs import graph_of
from tests.support.models import QUANTIZED_CLASSIFIER

# A quarter of the first results are ties, and the second layer spreads each one that rounds the other way.
TIES = """
    %x = input : u8[40,16]
    %halved = quantized %x, %(1.0), %(0:u8), %(4.0), %(0:u8) op=(identity) rounding=even
    %w = constant : i8[16,8]
    %y = quantized %halved, %(4.0), %(0:u8), %w, %(0.013), %(0:i8), %(9.1), %(128:u8) op=(mat_mul)
    return %y
"""
FLOAT = """
    %x = input : f32[50,16]
    %stored = constant : i8[16,16]
    %wide = cast %stored to=f32
    %w = mul %wide, %(0.004)
    %first = mat_mul %x, %w
    %second = mat_mul %first, %w
    return %second
"""
INT8 = """
    %x = input : i8[50,16]
    %stored = constant : i8[16,16]
    %fine = quantized %x, %(0.03), %(0:i8), %stored, %(0.004), %(0:i8), %(0.09), %(0:i8) op=(mat_mul)
    %coarse = quantized %fine, %(0.09), %(0:i8), %stored, %(0.004), %(0:i8), %(0.9), %(0:i8) op=(mat_mul)
    return %coarse
"""


def test_ties_that_round_the_other_way_are_no_difference():
    found = nncc.diff(graph_of(TIES), graph_of(TIES.replace("even", "away")))
    assert found.same
    assert "ties that rounded the other way, by one step" in str(found)


def test_a_step_that_is_no_tie_is_a_difference():
    found = nncc.diff(graph_of(TIES), graph_of(TIES.replace("%(0.013)", "%(0.0135)")))
    assert (found.same, found.layer) == (False, "y")
    assert "steps)" in str(found)


def test_the_back_ends_agree():
    assert nncc.diff(graph_of(QUANTIZED_CLASSIFIER)).same


def test_a_conversion_may_round_ties_the_other_way_but_no_more(tmp_path, monkeypatch):
    graph = graph_of(TIES.replace("even", "away"))
    assert nncc.convert(graph, tmp_path / "ties.onnx") > 0
    wrong = graph_of(TIES.replace("%(0.013)", "%(0.0135)"))
    monkeypatch.setattr(conversion, "save", lambda graph, path, opset: nncc.save(wrong, path))
    with pytest.raises(nncc.NnccError, match="was not written"):
        nncc.convert(graph, tmp_path / "wrong.onnx")


@pytest.mark.parametrize("order", [1, -1])
def test_layers_are_listed_by_their_noise(order):
    found = nncc.diff(*[graph_of(FLOAT), graph_of(INT8)][::order])
    assert [noise.layer for noise in found.noise] == ["coarse", "fine"]
    worst, best = (noise.decibels for noise in found.noise)
    assert 15 < worst < 25
    assert 30 < best < 45
    assert "dB  coarse" in str(found)


def test_the_report_has_types_and_scales_and_counts_bytes():
    report = nncc.inspect(graph_of(INT8))
    described = [{key: tensor[key] for key in ("dtype", "scale", "zero_point")} for tensor in report["outputs"]]
    assert described == [{"dtype": "int8", "scale": np.float32(0.9), "zero_point": 0}]
    assert (report["layers"][0]["parameters"], report["layers"][0]["parameter_bytes"]) == (256, 256)
