import re
import zipfile

import pytest
from hypothesis import given, strategies

import nncc
from nncc.analysis.samples import sample_inputs
from nncc.ir.builder import Builder
from nncc.ir.dims import named, usually
from nncc.ir.graph import Origin
from nncc.ir.ops import Unary
from nncc.ir.text.parser import parse
from nncc.ir.types import FLOAT32, TensorType
from nncc.ir.verifier import verify
from tests.support.formulas import drawn_formula
from tests.support.free_graphs import free_graph
from tests.support.graphs import assert_close, graph_of, reference
from tests.support.models import CLASSIFIER
from tests.support.random_graphs import graphs


@given(graphs())
def test_save_and_load(tmp_path_factory, graph):
    path = tmp_path_factory.mktemp("saved") / "graph.nncc"
    nncc.save(graph, path)
    loaded, feeds = nncc.load(path), sample_inputs(graph)
    verify(loaded)
    assert str(loaded) == str(graph)
    assert_close(reference(loaded, feeds), reference(graph, feeds), 0)


@given(strategies.text(min_size=1), strategies.integers(0, 2**32))
def test_any_name_and_size_survives_printing_and_stays_text(name, seed):
    b = Builder()
    formula, _ = drawn_formula(seed, (name, "min"))
    x = b.input(name, TensorType(FLOAT32, (named(name), usually(formula + named(name) * 2), 3)))
    with b.layer(Origin(name, name)):
        graph = b.finish([b.apply(Unary.RELU, x)])
    assert str(graph).replace("\n", "").isprintable()
    parsed = parse(str(graph))
    assert (parsed.inputs[0].name, parsed.outputs[0].type, parsed.nodes[0].origin) == (name, x.type, Origin(name, name))


def test_the_dump_shows_the_padding_type_and_the_filled_pads():
    assert "strides=[2,2] padding=same pads=[(0,1),(0,1)] : f32[1,16,8,8]" in str(graph_of(CLASSIFIER))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%y = relu %z", 'line 2: "z" is read before'),
        ("%y = relu %x : f32[3]", "not f32.3"),
        ("%y = frob %x", "not an op"),
        ("%y = input : f32[n//0]", "line 2: a size cannot be divided by 0"),
        pytest.param(f"%y = input : f32[{'9' * 2400},{'9' * 2400}]", "too large", id="huge sizes"),
        pytest.param(f"%y = input : f32[{'9' * 2400}*{'9' * 2400}*n]", "too large", id="a huge product"),
        ("%y = input : f32[min(n,]", "expected a size"),
        (f"%y = input : f32[{'(' * 2000}n{')' * 2000}]", "too many brackets"),
        ("%y = pool %x kind=max kernel=[1] padding=custom pads=[(n,0)]", "custom padding needs"),
    ],
)
def test_faults_name_the_line(line, message):
    with pytest.raises(nncc.ModelError, match=message):
        parse(f"%x = input : f32[2]\n{line}\nreturn %y")


def test_a_stated_formula_must_not_contradict_the_inferred_one():
    text = "%x = input : f32[n]\n%y = concat %x, %x axis=0 : f32[STATED]\nreturn %y"
    assert str(parse(text.replace("STATED", "n + (3*n - n) // 2")).outputs[0].type) == "f32[2*n]"
    with pytest.raises(nncc.ModelError, match=r"the result is f32\[2\*n\], not f32\[2\*n\+1\]"):
        parse(text.replace("STATED", "2*n+1"))


@given(strategies.integers(0, 2**32))
def test_a_saved_file_holds_no_formula_and_gets_them_back(tmp_path_factory, seed):
    graph, path = free_graph(seed), tmp_path_factory.mktemp("saved") / "graph.nncc"
    nncc.save(graph, path)
    assert not re.search(r"//|\*|min\(|max\(", zipfile.Path(path, "graph.txt").read_text())
    assert str(nncc.load(path)) == str(graph)


def test_a_file_from_a_later_version_asks_for_an_upgrade(tmp_path):
    with zipfile.ZipFile(tmp_path / "new.nncc", "w") as archive:
        archive.writestr("nncc-format", "99")
    with pytest.raises(nncc.UnsupportedError, match="upgrade nncc"):
        nncc.load(tmp_path / "new.nncc")


def test_a_resize_of_no_axes_keeps_the_shape():
    graph = parse("""
        %x = input : f32[n]
        %none = constant [] : i64[0]
        %y = resize %x, %none axes=[] interpolation=nearest coordinates=asymmetric aspect=not_larger
        return %y
    """)
    assert str(graph.outputs[0].type) == "f32[n]"


def test_a_saved_formula_may_assume_that_axes_of_one_name_are_equal(tmp_path):
    text = """
        %x = input : f32[n,1]
        %twin = input : f32[n,1]
        %row = input : f32[1,1]
        %longer = concat %x, %row axis=0 : f32[n+1,1]
        %y = concat %twin, %longer axis=1 : f32[n,2]
        return %y
    """
    with zipfile.ZipFile(tmp_path / "old.nncc", "w") as archive:
        archive.writestr("nncc-format", "1")
        archive.writestr("graph.txt", text)
    assert str(nncc.load(tmp_path / "old.nncc").outputs[0].type) == "f32[n+1,2]"


def test_a_dump_parses_although_a_branch_does_not_fit_the_usual_size():
    graph = parse("""
        %flag = input : bool[]
        %x = input : f32[n]
        %twin = input : f32[n]
        %a = shape %x
        %b = shape %twin
        %gap = sub %a, %b
        %zero = constant [0.0] : f32[]
        %cells = broadcast %zero, %gap
        %y = if %flag, %cells then={
          %cells = input : f32[?]
          %best = arg_max %cells axis=0
          return %best
        } otherwise={
          %cells = input : f32[?]
          %count = shape %cells
          return %count
        }
        return %y
    """)
    assert str(parse(str(graph))) == str(graph)
