import pytest

import nncc
from nncc.passes.dead_code import remove_dead_code, select_outputs
from tests.support.graphs import check_pass, graph_of, nodes_of

CHAIN = "%x = input : f32[3]\n%a = neg %x\n%b = tanh %a\n%c = exp %b\n%y = relu %a\nreturn %y"


def test_what_no_output_needs_goes():
    check_pass(remove_dead_code, CHAIN, "%a = neg %x\n%y = relu %a")


def test_a_node_stays_if_any_of_its_results_is_needed():
    check_pass(remove_dead_code, "%x = input : f32[3]\n%best, %y = top_k %x, %[2] axis=0\nreturn %y", None)


def test_it_goes_inside_branches_too():
    before = """
        %x = input : f32[3]
        %flag = input : bool[]
        %r = if %flag, %x then={
        CHAIN
        } otherwise={
          %x = input : f32[3]
          return %x
        }
        %z = abs %r
        return %z
    """
    after = "%r = if %flag, %x then={\n%a = neg %x\n%y = relu %a\nreturn %y\n} otherwise={\nreturn %x\n}\n%z = abs %r"
    check_pass(remove_dead_code, before.replace("CHAIN", CHAIN), after)


def test_outputs_are_chosen_by_name_each_once():
    chosen = select_outputs(graph_of(CHAIN), ["b", "x", "b"])
    assert ([value.name for value in chosen.outputs], nodes_of(chosen)) == (["b", "x"], ["%a = neg %x", "%b = tanh %a"])


@pytest.mark.parametrize(("names", "message"), [(["b", "bb"], 'no value "bb".*did you mean "b"'), ([], "at least one")])
def test_outputs_that_cannot_be_chosen(names, message):
    with pytest.raises(nncc.InputError, match=message):
        select_outputs(graph_of(CHAIN), names)
