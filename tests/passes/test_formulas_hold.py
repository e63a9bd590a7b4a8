"""On random graphs, typing with numbers gives what the formulas give."""

from hypothesis import assume, given, reject, strategies

from nncc import InputError, ShapeError
from nncc.ir.dims import Symbol, is_exact, is_static, value_at
from nncc.ir.ops import Windowed
from nncc.ir.verifier import verify
from nncc.passes.shape_inference import infer_under_guards, retype
from tests.support.free_graphs import INPUTS, drawn_sizes, free_graph
from tests.support.graphs import graph_of

seeds = strategies.integers(0, 2**32)


def with_numbers(graph, sizes, twin_sizes):
    """None if the sizes do not fit."""
    shapes = [[(twin_sizes if name == "twin" else sizes).get(s, s) for s in shape] for name, shape in INPUTS.items()]
    types = [value.tensor.with_shape(shape) for value, shape in zip(graph.inputs, shapes, strict=True)]
    try:
        fixed = retype(graph, types)
    except ShapeError:
        return None
    except InputError:
        reject()  # a size was divided by zero
    assume(all(is_static(value.shape) for value in fixed.outputs))  # else a loop without trips has a body that misfits
    return fixed


def figures(graph):
    """Every size, pad and known integer, with its place."""
    for node in graph.nodes:
        for value in node.outputs:
            yield from (((value.name, "axis", axis), size) for axis, size in enumerate(value.shape))
            contents = value.type.contents if value.dtype.kind != "f" else None
            yield from (((value.name, "element", index), element) for index, element in enumerate(contents or ()))
        pads = node.op.window.pads if isinstance(node.op, Windowed) else None
        yield from (((node.output.name, "pad", index), pad) for index, pad in enumerate(sum(pads or (), ())))


def assert_exact_figures_hold(free, fixed, sizes):
    numbers = dict(figures(fixed))
    for place, size in figures(free):
        if is_exact(size) and (not isinstance(size, Symbol) or size.names <= sizes.keys()):
            assert value_at(size, sizes) == numbers[place], f"{place} is {size}, at {sizes}, in\n{free}"


def first_failed(case, sizes):
    """None if all guards hold. A guard on a size that only the data reveals cannot be judged."""
    for guard in case.guards:
        if not all(gap.names <= sizes.keys() for gap in guard.condition.gaps()):
            return "cannot tell"
        if guard.condition.holds(sizes) != guard.expected:
            return "requirement" if guard.is_required else "assumption"
    return None if case.graph else "requirement"


@given(seeds)
def test_what_is_exact_holds_at_every_size_that_fits_even_where_axes_of_one_name_differ(seed):
    graph = free_graph(seed)
    verify(graph)
    draws = list(drawn_sizes(seed, 6))
    for sizes, twin_sizes in zip(draws, [*draws[:4], *draws[:2]], strict=True):
        if fixed := with_numbers(graph, sizes, twin_sizes):
            assert_exact_figures_hold(graph, fixed, sizes)


@given(seeds)
def test_the_guards_tell_the_sizes_that_fit_and_there_the_formulas_hold(seed):
    graph = free_graph(seed)
    usual = infer_under_guards(graph, {})
    for sizes in drawn_sizes(seed, 4):
        fixed, case = with_numbers(graph, sizes, sizes), usual
        if first_failed(usual, sizes) == "assumption":
            case = infer_under_guards(graph, sizes)
        failed = first_failed(case, sizes)
        assert failed != "assumption"
        if failed == "requirement":
            assert fixed is None, f"{sizes} fit\n{graph}"
        elif failed is None and not case.revealed:
            assert fixed is not None, f"{sizes} do not fit\n{graph}"
            assert_exact_figures_hold(case.graph, fixed, sizes)
            assert all(is_exact(*value.shape) for value in case.graph.outputs)


@given(seeds)
def test_formulas_print_and_parse(seed):
    text = str(free_graph(seed))
    assert str(graph_of(text)) == text
