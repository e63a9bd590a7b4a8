import xml.etree.ElementTree as ET

import numpy as np
import pytest

import nncc
from nncc.cli.inspect import command
from tests.support.graphs import graph_of, reference
from tests.support.models import CLASSIFIER


def test_costs():
    report = nncc.inspect(graph_of(CLASSIFIER))
    first = report["layers"][0]
    assert (first["parameters"], first["flops"], first["pads"]) == (448, 2 * 27 * 16 * 64, [[0, 1], [0, 1]])
    assert report["totals"]["parameters"] == 448 + 2304 + 2560
    assert report["totals"]["peak_activation_bytes"] == 3 * 4096


@pytest.mark.parametrize(
    "layers",
    [
        "%a = pool %x kind=max kernel=[3] strides=[2] padding=same\n%y = pool %a kind=max kernel=[4] dilations=[2] padding=same_lower",
        "%a = pool %x kind=max kernel=[5] padding=same\n%b = pool %x kind=max kernel=[2] dilations=[7] padding=same\n%y = max %a, %b",
        "%n = constant [2] : i64[1]\n%p = pad %x, %n, %n, %n mode=edge\n%y = pool %p kind=max kernel=[3] strides=[3]",
    ],
)
def test_receptive_fields_against_brute_force(layers):
    graph = graph_of(f"%x = input : f32[64,1,64]\n{layers}\nreturn %y")
    (size,), (stride,), (offset,) = nncc.inspect(graph)["layers"][-1]["receptive_field"].values()
    impulses = reference(graph, {"x": np.eye(64)[:, None]})["y"][:, 0]
    for cell in (9, 10):
        reached = np.flatnonzero(impulses[:, cell])
        assert (reached[0], reached[-1]) == (cell * stride + offset, cell * stride + offset + size - 1)


def test_with_free_sizes_the_figures_are_those_of_the_stated_sizes_and_the_formulas_give_them_all():
    text = CLASSIFIER.replace("1,3,16,16", "n,3,h,16")
    report = nncc.inspect(graph_of(text))
    assert (report["sizes"], report["accepted_sizes"]["h"]["text"]) == ({"n": 1, "h": 18}, "only 15 to 18")
    for sizes in (report["sizes"], {"n": 3, "h": 16}):
        fixed = nncc.inspect(graph_of(text), input_shapes={"x": (sizes["n"], 3, sizes["h"], 16)})
        for free_row, row in zip(
            [*report["layers"], report["totals"]], [*fixed["layers"], fixed["totals"]], strict=True
        ):
            assert (row["formulas"], list(free_row["formulas"])) == (
                {},
                ["flops"] * bool(row["flops"]) + ["activation_bytes"],
            )
            assert all(eval(formula, dict(sizes)) == row[name] for name, formula in free_row["formulas"].items())
            if sizes == report["sizes"]:
                assert free_row | {"formulas": {}, "shape": 0} == row | {"shape": 0}


@pytest.mark.parametrize(
    ("text", "sizes", "conditions"),
    [
        ("%x = input : f32[1,h,w]\n%y = reshape %x, %[49]", {"h": 7, "w": 7}, ["h*w == 49"]),
        (
            "%a = input : f32[1,p]\n%b = input : f32[1,s]\n%m = input : f32[1,t]\n%c = concat %a, %b axis=1\n"
            "%y = concat %c, %m axis=0",
            {"p": 256, "s": 256, "t": 512},
            ["p+s == t"],
        ),
    ],
)
def test_the_stated_sizes_meet_the_joint_conditions(text, sizes, conditions):
    report = nncc.inspect(graph_of(f"{text}\nreturn %y"))
    assert (report["sizes"], report["joint_conditions"]) == (sizes, conditions)


def test_sizes_from_data_are_named_and_loops_count_each_trip():
    report = nncc.inspect(
        graph_of("""
            %x = input : f32[n]
            %found = non_zero %x
            %trips = shape %x
            %go = constant [true] : bool[]
            %y = loop %trips, %go, %found body={
              %trip = input : i64[]
              %going = input : bool[]
              %state = input : i64[1,?]
              %next = neg %state
              return %going, %next
            } carried=1
            return %y
        """)
    )
    assert report["sizes_from_data"] == {"d1": {"value": "found", "axis": 1}}
    assert (report["outputs"][0]["shape"], report["totals"]["flops"]) == ([1, "d1"], 256 * 256)
    assert report["totals"]["formulas"]["flops"] == "d1*n"


def test_the_drawing_holds_names_as_text_in_boxes_that_do_not_overlap(tmp_path):
    nncc.inspect(graph_of(CLASSIFIER.replace("%sum", '%"<script>&\\u0001"')), svg=tmp_path / "graph.svg")
    root = ET.parse(tmp_path / "graph.svg").getroot()
    assert {"<script>&\\x01", "same (0,1)(0,1)", "1x16x8x8"} <= {text.text for text in root.findall(".//{*}text")}
    boxes = [[float(box.get(side)) for side in ("x", "y", "width")] for box in root.findall(".//{*}g/{*}g/{*}rect")]
    assert not any(a is not b and a[1] == b[1] and a[0] <= b[0] < a[0] + a[2] for a in boxes for b in boxes)


@pytest.mark.parametrize(
    ("layer", "count"),
    [
        ("tile X, %[1000000000000,1000000000000,1000000000000]", 30),
        ("pool X kind=max kernel=[1] strides=[1000000000000000000] padding=same", 20),
        ("pad X, %[2], %[-3000000], %[0] mode=constant", 1),
    ],
)
def test_absurd_sizes_give_a_table_without_negative_figures(layer, count, capsys):
    lines = [f"%x{index + 1} = {layer.replace('X', f'%x{index}')}" for index in range(count)]
    graph = graph_of("\n".join(["%x0 = input : f32[n,c,h]", *lines, f"return %x{count}"]))
    command(graph)
    assert "peak activation memory" in capsys.readouterr().out
    assert all(row["activation_bytes"] >= 0 for row in nncc.inspect(graph)["layers"])


def test_more_bytes_than_a_float_holds_are_printed(capsys):
    command(graph_of(f"%x = input : f32[{'n,' * 19}n]\n%y = tile %x, %[{'END,' * 19}END]\nreturn %y"))
    assert "GiB of activations" in capsys.readouterr().out
