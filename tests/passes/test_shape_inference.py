"""Types and pads, against values worked out by hand and against the shapes that a run gives."""

import re

import numpy as np
import pytest

import nncc
from nncc.ir.dims import value_at
from nncc.ir.graph import subgraphs
from nncc.ir.verifier import verify
from nncc.passes import infer_shapes
from nncc.passes.shape_inference import infer_under_guards
from tests.support.graphs import assert_close, check_pass, graph_of, nodes_of, reference

CONV = "%w = constant : f32[1,1,{kernel}]\n%y = conv %x, %w kernel=[{kernel}] {settings}"
TRANSPOSED = CONV.replace("conv", "conv_transpose")
POOL = "%y = pool %x kind=max kernel=[{kernel}] {settings}"

# The kernel, its settings, the input's size, the pads and the output's size.
SLIDING = [
    (3, "strides=[2] padding=valid", 8, (0, 0), 3),
    (3, "dilations=[2] padding=valid", 8, (0, 0), 4),
    (2, "strides=[3] padding=valid", 7, (0, 0), 2),
    (3, "strides=[2] padding=same", 8, (0, 1), 4),
    (3, "strides=[2] padding=same", 7, (1, 1), 4),
    (4, "strides=[2] padding=same", 7, (1, 2), 4),
    (2, "dilations=[3] padding=same", 9, (1, 2), 9),
    (3, "strides=[2] dilations=[2] padding=same", 8, (1, 2), 4),
    (3, "strides=[4] padding=same", 5, (1, 1), 2),
    (1, "strides=[3] padding=same", 8, (0, 0), 3),
    (3, "strides=[2] padding=same_lower", 8, (1, 0), 4),
    (2, "dilations=[3] padding=same_lower", 9, (2, 1), 9),
    (2, "strides=[3] padding=same_lower", 7, (1, 0), 3),
    (2, "strides=[3] padding=same_lower", 9, (0, 0), 3),
    (3, "strides=[2] padding=custom pads=[(1,1)]", 8, (1, 1), 4),
    (3, "strides=[2] dilations=[2] padding=custom pads=[(2,1)]", 9, (2, 1), 4),
    (2, "strides=[3] padding=custom pads=[(0,1)]", 7, (0, 1), 3),
]
ROUNDED = [
    (3, "strides=[2] rounding=ceil", 8, (0, 0), 4),
    (3, "strides=[2] rounding=ceil", 7, (0, 0), 3),
    (1, "strides=[2] rounding=ceil", 4, (0, 0), 2),
    (1, "strides=[2] rounding=ceil_always", 4, (0, 0), 3),
    (2, "strides=[2] rounding=ceil padding=custom pads=[(1,1)]", 5, (1, 1), 3),
    (2, "strides=[2] rounding=ceil_always padding=custom pads=[(1,1)]", 5, (1, 1), 4),
    (2, "strides=[4] dilations=[2] rounding=ceil", 9, (0, 0), 3),
    (3, "strides=[2]", 2, (0, 0), 1),
    (3, "strides=[2]", 1, (0, 0), 0),
]
SPREADING = [
    (3, "strides=[2] padding=valid", 4, (0, 0), 9),
    (2, "strides=[3] padding=valid", 4, (0, 0), 11),
    (3, "strides=[2] dilations=[2] output_padding=[1]", 4, (0, 0), 12),
    (3, "strides=[2] padding=same", 4, (0, 1), 8),
    (3, "strides=[2] padding=same_lower", 4, (1, 0), 8),
    (3, "strides=[2] dilations=[2] padding=same", 4, (1, 2), 8),
    (3, "strides=[2] padding=same output_padding=[1]", 4, (1, 1), 8),
    (2, "strides=[3] padding=same", 4, (0, 0), 11),
    (3, "strides=[2] padding=same output_shape=[6]", 4, (1, 2), 6),
    (3, "strides=[2] padding=same_lower output_shape=[6]", 4, (2, 1), 6),
    (3, "strides=[2] padding=same output_shape=[10]", 4, (0, -1), 10),
    (3, "strides=[2] padding=custom pads=[(2,1)]", 4, (2, 1), 6),
]
WINDOWS = [
    pytest.param(layer.format(kernel=kernel, settings=settings), *rest, id=f"{name} {kernel} {settings} of {rest[0]}")
    for name, layer, cases in (
        ("conv", CONV, SLIDING),
        ("pool", POOL, SLIDING + ROUNDED),
        ("up", TRANSPOSED, SPREADING),
    )
    for kernel, settings, *rest in cases
]

BRANCHES = """
    %x = input : f32[1,1,h]
    %flag = input : bool[]
    %y = if %flag, %x then={
      %a = input : f32[1,1,h]
      %p = pool %a kind=max kernel=[3] strides=[2] padding=same
      return %p
    } otherwise={
      %a = input : f32[1,1,h]
      %q = pool %a kind=max kernel=[KERNEL] strides=[2] padding=PADDING
      return %q
    }
    return %y
"""
LOOP = """
    %x = input : f32[n,3]
    %trips = shape %x end=1
    %go = constant [true] : bool[]
    %last, %all = loop %trips, %go, %x, %x body={
      %trip = input : i64[]
      %going = input : bool[]
      %state = input : f32[?,?]
      %outer = input : f32[*]
      %next = NEXT
      %row = gather %outer, %trip
      return %going, %next, %row
    } carried=1
    return %last, %all
"""


def branches(kernel=2, padding="same_lower"):
    return BRANCHES.replace("KERNEL", str(kernel)).replace("PADDING", padding)


def types_of(graph):
    return [str(value.type) for value in graph.outputs]


@pytest.mark.parametrize(("layer", "size", "pads", "outputs"), WINDOWS)
def test_windows_at_fixed_and_free_sizes(layer, size, pads, outputs):
    free = graph_of(f"%x = input : f32[1,1,h]\n{layer}\nreturn %y")
    fixed = infer_shapes(free, {"x": (1, 1, size)})
    verify(fixed)
    assert (fixed.nodes[0].op.window.pads, fixed.outputs[0].shape) == ((pads,), (1, 1, outputs))
    assert fixed.nodes[0].op.window.padding is free.nodes[0].op.window.padding
    feeds = {"x": np.arange(size).reshape(1, 1, size)}
    assert_close(reference(free, feeds), reference(fixed, feeds))
    assert reference(free, feeds)["y"].shape == (1, 1, outputs)

    (node,) = infer_under_guards(free, {"h": size}).graph.nodes
    formulas = (*node.op.window.pads[0], node.output.shape[2])
    assert [value_at(formula, {"h": size}) for formula in formulas] == [*pads, outputs]


@pytest.mark.parametrize(
    ("settings", "filled"),
    [
        ("kernel=[3] strides=[2] padding=same", "pads=[(2*((h+1)//2)-h,1)] : f32[1,1,(h+1)//2]"),
        ("kernel=[3] strides=[2] padding=same_lower", "pads=[(1,2*((h+1)//2)-h)] : f32[1,1,(h+1)//2]"),
        ("kernel=[4] strides=[2] padding=same", "pads=[(1,2*((h+1)//2)+1-h)] : f32[1,1,(h+1)//2]"),
        ("kernel=[4] padding=same", "pads=[(1,2)] : f32[1,1,h]"),
        ("kernel=[1] strides=[2] padding=same", "pads=[(0,0)] : f32[1,1,(h+1)//2]"),
        ("kernel=[3] strides=[2] padding=valid", "pads=[(0,0)] : f32[1,1,(h+1)//2-1]"),
        ("kernel=[3] padding=custom pads=[(2,1)]", ": f32[1,1,h+1]"),
    ],
)
def test_the_dump_shows_the_formulas_and_parses(settings, filled):
    dump = str(graph_of(f"%x = input : f32[1,1,h]\n%y = pool %x kind=max {settings}\nreturn %y"))
    assert f"{settings} {filled}" in dump
    assert str(graph_of(dump)) == dump


def test_same_pads_stay_open_where_only_the_data_reveals_the_size():
    found = "%x = input : f32[1,4]\n%z = non_zero %x\n%u = unsqueeze %z, %[0]\n"
    for strides, pads in ((1, ((1, 1),)), (2, None)):
        graph = graph_of(f"{found}%y = pool %u kind=max kernel=[3] strides=[{strides}] padding=same\nreturn %y")
        assert graph.nodes[-1].op.window.pads == pads


def test_a_new_size_gives_new_pads_and_nothing_else_changes():
    before = (
        "%x = input : f32[1,1,h]\n%p = pool %x kind=max kernel=[3] strides=[2] padding=same\n%y = neg %p\nreturn %y"
    )
    after = "%p = pool %x kind=max kernel=[3] strides=[2] padding=same pads=[(0,1)]\n%y = neg %p"
    check_pass(lambda graph: infer_shapes(graph, {"x": (1, 1, 64)}), before, after)
    check_pass(infer_shapes, before, None)


def test_formulas_stay_short_after_a_hundred_same_layers():
    layers = [f"%x{n + 1} = pool %x{n} kind=max kernel=[3] strides=[2] padding=same" for n in range(100)]
    graph = graph_of("\n".join(["%x0 = input : f32[1,1,h]", *layers, "return %x100"]))
    assert types_of(graph) == [f"f32[1,1,(h+{2**100 - 1})//{2**100}]"]
    assert str(graph_of(str(graph))) == str(graph)


def test_a_size_left_free_without_a_name_gets_one():
    graph = infer_shapes(graph_of("%x = input : f32[2,3]\n%y = flatten %x\nreturn %y"), {"x": (None, 3)})
    assert types_of(graph) == ["f32[3*x_0]"]


def test_a_size_that_cannot_fit_names_the_layer_and_the_values():
    text = '%x = input : f32[n,4]\n%more = pad %x, %[0], %[1], %[0] mode=constant\n%y = concat %x, %more axis=1 @Concat("j")'
    with pytest.raises(nncc.ShapeError, match=r'layer "j" \(Concat\): cannot join n x 4, n\+1 x 4 along axis 1'):
        graph_of(f"{text}\nreturn %y")
    graph = graph_of(f"%x = input : f32[1,1,h]\n{CONV.format(kernel=5, settings='')}\nreturn %y")
    with pytest.raises(nncc.ShapeError, match=r'layer "y".*covers 5 cells, more than the input\'s 4'):
        infer_shapes(graph, {"x": (1, 1, 4)})


@pytest.mark.parametrize("backend", ["native", "interpreter"])
def test_axes_of_one_name_may_differ(backend):
    graph = graph_of("""
        %a = input : f32[n,2]
        %b = input : f32[n,2]
        %longer = pad %a, %[0], %[1], %[0] mode=constant
        %both = concat %longer, %b axis=1
        %sa = shape %a
        %sb = shape %b
        %gap = sub %sb, %sa
        return %both, %gap
    """)
    assert types_of(graph) == ["f32[n+1,4]", "i64[2]"]
    results = nncc.compile(graph, backend=backend).run({"a": np.ones((2, 2)), "b": np.ones((3, 2))})
    assert (results["both"].shape, results["gap"].tolist()) == ((3, 4), [1, 0])


def test_a_pinned_graph_takes_only_sizes_that_it_leaves_free():
    graph = graph_of("pinned\n%x = input : f32[n,3]\n%s = input : sequence<f32[2]>\n%y = neg %x\nreturn %y")
    narrowed = infer_shapes(graph, {"x": (5, 3)})
    assert (types_of(narrowed), narrowed.pinned) == (["f32[5,3]"], True)
    with pytest.raises(nncc.InputError, match="built into its layers"):
        infer_shapes(graph, {"x": (5, 4)})


def test_branches_are_typed_from_their_operands():
    assert types_of(graph_of(branches())) == ["f32[1,1,(h+1)//2]"]
    after = """
        %y = if %flag, %x then={
        %p = pool %a kind=max kernel=[3] strides=[2] padding=same pads=[(0,1)]
        return %p
        } otherwise={
        %q = pool %a kind=max kernel=[2] strides=[2] padding=same_lower pads=[(0,0)]
        return %q
        }
    """
    fixed = check_pass(lambda graph: infer_shapes(graph, {"x": (1, 1, 64)}), branches(), after)
    assert types_of(fixed) == ["f32[1,1,32]"]
    assert types_of(infer_shapes(fixed, {"x": (1, 1, "w")})) == ["f32[1,1,(w+1)//2]"]


def test_branches_that_disagree_give_an_unknown_size_unless_sizes_decide():
    assert types_of(graph_of(branches(5, "valid"))) == ["f32[1,1,?]"]
    condition = "%size = shape %x start=2\n%flag = less %size, %[6]"
    graph = graph_of(branches(5, "valid").replace("%flag = input : bool[]", condition))
    for size, outputs in ((3, 2), (5, 3), (6, 1), (9, 3)):
        assert value_at(graph.outputs[0].shape[2], {"h": size}) == outputs
        assert infer_shapes(graph, {"x": (1, 1, size)}).outputs[0].shape[2] == outputs


def test_a_branch_that_does_not_fit_is_a_fault_only_when_it_is_taken():
    fixed = infer_shapes(graph_of(branches(9, "valid")), {"x": (1, 1, 4)})
    verify(fixed)
    assert (types_of(fixed), fixed.pinned) == (["f32[1,1,2]"], True)
    assert reference(fixed, {"x": np.ones((1, 1, 4)), "flag": True})["y"].shape == (1, 1, 2)
    with pytest.raises(nncc.ShapeError, match=r'layer "q".*covers 9 cells'):
        reference(fixed, {"x": np.ones((1, 1, 4)), "flag": False})
    taken = branches(9, "valid").replace("input : bool[]", "constant [false] : bool[]")
    with pytest.raises(nncc.ShapeError, match=r'layer "y".*layer "q".*covers 9 cells'):
        infer_shapes(graph_of(taken), {"x": (1, 1, 4)})


def test_a_loop_keeps_the_sizes_that_no_trip_changes():
    steady, growing = (graph_of(LOOP.replace("NEXT", line)) for line in ("neg %state", "concat %state, %outer axis=0"))
    assert types_of(steady) == ["f32[n,3]", "f32[n,3]"]
    assert types_of(growing) == ["f32[?,3]", "f32[n,3]"]
    fixed = infer_shapes(growing, {"x": (2, 3)})
    body = subgraphs(fixed.nodes[-1].op)["body"]
    assert [str(value.type) for value in body.inputs[2:]] == ["f32[?,3]", "f32[2,3]"]
    assert (types_of(fixed), nodes_of(fixed)) == (["f32[?,3]", "f32[2,3]"], nodes_of(growing))
    assert reference(fixed, {"x": np.ones((2, 3))})["last"].shape == (6, 3)


@pytest.mark.parametrize("backend", ["native", "interpreter"])
def test_a_loop_without_trips_gives_the_inferred_shape(backend):
    graph = infer_shapes(graph_of(LOOP.replace("NEXT", "neg %state")), {"x": ("n", "m")})
    assert nncc.compile(graph, backend=backend).run({"x": np.ones((0, 5))})["all"].shape == (0, 5)


def test_a_body_that_does_not_fit_is_a_fault_only_if_the_loop_runs():
    graph = infer_shapes(graph_of(LOOP.replace("NEXT", "add %state, %[1.0,2.0,3.0]")), {"x": ("n", "m")})
    with pytest.raises(nncc.ShapeError, match="2x4 and 3 do not broadcast"):
        infer_shapes(graph, {"x": (2, 4)})
    assert reference(infer_shapes(graph, {"x": ("n", 4)}), {"x": np.ones((0, 4))})["last"].shape == (0, 4)


def test_under_guards_each_size_that_the_data_reveals_has_a_name():
    graph = graph_of("""
        %x = input : f32[d1]
        %a = non_zero %x
        %b = non_zero %x
        %y = concat %a, %b axis=1
        return %y
    """)
    case = infer_under_guards(graph, {})
    assert (types_of(graph), types_of(case.graph)) == (["i64[1,?]"], ['i64[1,"d1.1"+d2]'])
    assert {name: (value.name, axis) for name, (value, axis) in case.revealed.items()} == {
        "d1.1": ("a", 1),
        "d2": ("b", 1),
    }


def test_under_guards_axes_of_one_name_are_equal_and_each_case_is_recorded():
    graph = graph_of(
        "%a = input : f32[n]\n%b = input : f32[n]\n%c = input : f32[m]\n%s = add %a, %b\n%y = add %s, %c\nreturn %y"
    )
    assert types_of(graph) == ["f32[max(m,n)]"]
    for known, size, assumed in (
        ({}, "n", [True]),
        ({"n": 1, "m": 4}, "m", [False, True]),
        ({"n": 4, "m": 1}, "n", [False, False]),
    ):
        case = infer_under_guards(graph, known)
        required, *assumptions = case.guards
        assert (required.is_required, required.condition.spelt(str)) == (True, "m == 1 or m == n or n == 1")
        assert ([guard.expected for guard in assumptions], types_of(case.graph)) == (assumed, [f"f32[{size}]"])


def test_the_states_of_deeply_nested_loops_have_no_shape():
    """Finding one would type the innermost body twice as often for each further level."""
    line = "%z = identity %state"
    for _ in range(7):
        line = f"""%z = loop %(2), %going, %[1] body={{
            %trip = input : i64[]
            %going = input : bool[]
            %state = input : i64[?]
            {line}
            %y = concat %state, %z axis=0
            return %going, %y
        }} carried=1"""
    graph = graph_of(f"%going = input : bool[]\n{line}\nreturn %z")
    assert re.findall(r"%state = input : i64\[(.)\]", str(graph)) == ["?"] * 5 + ["*"] * 2
    assert reference(graph, {"going": np.array(False)})["z"].tolist() == [1]
