import pytest

from nncc.passes import optimize
from nncc.passes.subgraphs import inline_decided_branches
from tests.support.graphs import check_pass

BRANCHES = """
    %r = if %flag, %x then={
      %a = input : f32[?]
      %x = mul %a, %(2.0)
      return %x
    } otherwise={
      %a = input : f32[?]
      return %a
    }
"""


def text(condition, end="%y = neg %r\nreturn %y"):
    return f"%x = input : f32[3]\n{condition}\n{BRANCHES}\n{end}"


@pytest.mark.parametrize(
    ("flag", "after"), [("true", "%x.1 = mul %x, %(2.0)\n%y = neg %x.1"), ("false", "%y = neg %x")]
)
def test_a_constant_condition_gives_way_to_its_branch(flag, after):
    check_pass(inline_decided_branches, text(f"%flag = constant [{flag}] : bool[]"), after)


def test_a_condition_on_fixed_sizes_does_too_and_pins_them():
    condition = "%s = shape %x\n%flag = less %s, %[3]"
    check_pass(inline_decided_branches, text(condition), f"{condition}\n%y = neg %x", pins=True)


def test_an_output_keeps_its_name():
    check_pass(inline_decided_branches, text("%flag = constant [false] : bool[]", "return %r"), "%r = identity %x")


def test_a_condition_on_data_stays():
    check_pass(inline_decided_branches, text("%flag = input : bool[]"), None)


def test_a_condition_on_free_sizes_stays():
    check_pass(inline_decided_branches, text("%s = shape %x\n%flag = less %s, %[3]").replace("f32[3]", "f32[n]"), None)


def test_every_pass_runs_inside_nested_subgraphs():
    before = """
        %x = input : f32[2,3]
        %flag = input : bool[]
        %y = loop %(2), %flag, %x, %flag body={
          %trip = input : i64[]
          %going = input : bool[]
          %state = input : f32[2,3]
          %flag = input : bool[]
          %next = if %flag, %state then={
            %a = input : f32[2,3]
            %one = exp %(0.0)
            %t = transpose %a perm=[1,0]
            %m = mul %t, %one
            %u = transpose %m perm=[1,0]
            %p = tanh %u
            %q = tanh %u
            %dead = neg %q
            %sum = add %p, %q
            return %sum
          } otherwise={
            %a = input : f32[2,3]
            return %a
          }
          return %going, %next
        } carried=1
        return %y
    """
    after = """
        %y = loop %(2), %flag, %x, %flag body={
        %next = if %flag, %state then={
        %p = tanh %a
        %sum = add %p, %p
        return %sum
        } otherwise={
        return %a
        }
        return %going, %next
        } carried=1
    """
    check_pass(optimize, before, after)
