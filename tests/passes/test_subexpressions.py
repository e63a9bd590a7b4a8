import pytest

from nncc.passes.subexpressions import merge_common_subexpressions
from tests.support.graphs import check_pass

X = "%x = input : f32[2,3]\n%z = input : f32[2,3]\n"


def test_equal_nodes_merge_and_then_their_readers():
    before = X + "%a = tanh %x\n%b = tanh %x\n%c = neg %a\n%d = neg %b\n%y = add %c, %d\nreturn %y"
    check_pass(merge_common_subexpressions, before, "%a = tanh %x\n%c = neg %a\n%y = add %c, %c")


def test_small_constants_count_as_equal_if_their_elements_are():
    before = X + "%a = mul %x, %(2.0)\n%b = mul %x, %(2.0)\n%y = add %a, %b\nreturn %y"
    check_pass(merge_common_subexpressions, before, "%a = mul %x, %(2.0)\n%y = add %a, %a")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("tanh %x", "tanh %z"),
        ("tanh %x", "neg %x"),
        ("sub %x, %z", "sub %z, %x"),
        ("softmax %x axes=[0]", "softmax %x axes=[1]"),
        ("mul %x, %(2.0)", "mul %x, %(3.0)"),
        ("div %x, %(0.0)", "div %x, %(-0.0)"),
        ("gather %x, %(1)", "gather %x, %[1]"),
        ("random %[3] normal=true seed=1", "random %[3] normal=true seed=1"),
    ],
)
def test_nodes_that_differ_or_draw_stay(first, second):
    check_pass(merge_common_subexpressions, f"{X}%a = {first}\n%b = {second}\n%y = max %a, %b\nreturn %y", None)


def test_an_output_keeps_its_node():
    check_pass(merge_common_subexpressions, X + "%a = tanh %x\n%y = tanh %x\n%n = neg %a\nreturn %y, %n", None)


def test_sizes_that_are_equal_only_for_now_stay_apart():
    before = X + "%s = shape %x\n%t = shape %z\n%a = neg %s\n%b = neg %t\n%y = add %a, %b\nreturn %y"
    check_pass(merge_common_subexpressions, before, None)


def test_large_constants_are_not_compared():
    weights = "".join(f"%{name} = constant : f32[3,40]\n" for name in ("v", "w"))
    before = (
        X + weights + "%p = abs %v\n%q = abs %v\n%a = mat_mul %x, %v\n%b = mat_mul %x, %w\n%y = add %a, %b\nreturn %y"
    )
    after = "%p = abs %v\n%a = mat_mul %x, %v\n%b = mat_mul %x, %w\n%y = add %a, %b"
    check_pass(merge_common_subexpressions, before, after)
