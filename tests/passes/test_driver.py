import pytest

import nncc
from nncc.ir.ops import Binary, Identity, Unary
from nncc.passes.driver import apply_rewrites, rewrite
from tests.support.graphs import check_pass, graph_of

X = "%x = input : f32[3]\n"


@rewrite
def cancel_negations(b, op: Unary, node):
    """Only where nothing else reads the first."""
    first = b.only_use(node.inputs[0])
    return first.inputs[0] if first and op is first.op is Unary.NEG else None


@rewrite
def subtract_by_adding(b, op: Binary, node):
    return b.add(node.inputs[0], b.apply(Unary.NEG, node.inputs[1])) if op is Binary.SUB else None


@rewrite
def drop_identity(b, op: Identity, node):
    return node.inputs[0]


def test_a_rule_gets_the_ops_that_its_annotation_names():
    seen = []

    @rewrite
    def look(b, op: Binary | Identity, node):
        seen.append((op, node.output.name))

    graph = graph_of(X + "%a = neg %x\n%b = add %a, %x\n%y = identity %b\nreturn %y")
    assert apply_rewrites(graph, [look]) is graph
    assert seen == [(Binary.ADD, "b"), (Identity(), "y")]


def test_rewrites_go_on_until_nothing_changes_and_a_replacement_takes_the_name():
    before = X + "%n = neg %x\n%d = sub %x, %n\n%y = tanh %d\nreturn %y"
    check_pass([subtract_by_adding, cancel_negations], before, "%d = add %x, %x\n%y = tanh %d")


def test_new_nodes_name_the_layer_that_they_replace():
    result = apply_rewrites(graph_of(X + '%y = sub %x, %x @Sub("minus")\nreturn %y'), [subtract_by_adding])
    assert [(node.output.name, node.origin.name) for node in result.nodes] == [("minus.1", "minus"), ("y", "minus")]


def test_what_a_declining_rule_built_is_thrown_away():
    @rewrite
    def hesitate(b, op: Binary, node):
        b.apply(Unary.EXP, node.inputs[1])

    before = X + "%n = neg %x\n%y = sub %x, %n\nreturn %y"
    check_pass([hesitate, subtract_by_adding, cancel_negations], before, "%y = add %x, %x")


def test_an_output_keeps_its_name_through_one_identity():
    before = X + "%a = neg %x\n%y = neg %a\n%i = identity %x\n%z = identity %i\nreturn %y, %z"
    check_pass([cancel_negations, drop_identity], before, "%y = identity %x\n%z = identity %x")


def test_another_rule_may_replace_the_identity_of_an_output():
    @rewrite
    def copy_by_arithmetic(b, op: Identity, node):
        return b.mul(node.inputs[0], 1)

    check_pass([drop_identity, copy_by_arithmetic], X + "%y = identity %x\nreturn %y", "%y = mul %x, %t.1")


@pytest.mark.parametrize(
    ("lines", "readers"),
    [
        ("%y = exp %a\nreturn %y", 1),
        ("%y = exp %a\nreturn %y, %a", 2),
        ("%b = add %a, %a\n%y = exp %a\nreturn %y, %b", 3),
        ("%i = identity %a\n%y = exp %i\nreturn %y", 1),
        ("%i = identity %a\n%y = exp %i\n%z = add %i, %a\nreturn %y, %z", 3),
        ("%d = sub %a, %a\n%y = exp %a\nreturn %y, %d", 3),
        ("%n = neg %a\n%m = neg %n\n%y = exp %m\nreturn %y", 1),
        ("%n = neg %a\n%i = identity %n\n%y = exp %a\nreturn %y, %n", 2),
    ],
)
def test_readers_are_counted_rightly_in_the_middle_of_a_sweep(lines, readers):
    seen = []

    @rewrite
    def count(b, op: Unary, node):
        if op is Unary.EXP:
            seen.append(b.uses[node.inputs[0]])

    apply_rewrites(graph_of(f"{X}%a = tanh %x\n{lines}"), [count, drop_identity, subtract_by_adding, cancel_negations])
    assert set(seen) == {readers}


def test_a_fault_in_a_rule_names_the_layer():
    @rewrite
    def misfit(b, op: Unary, node):
        return b.add(node.inputs[0], b.constant([1.0, 2.0], node.output.dtype))

    with pytest.raises(nncc.ShapeError, match=r'layer "first" \(Neg\): the shapes 3 and 2'):
        apply_rewrites(graph_of(X + '%y = neg %x @Neg("first")\nreturn %y'), [misfit])
