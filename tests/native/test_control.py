"""Branches and loops as jumps, sizes that the data reveals, and host steps."""

import signal

import numpy as np
import pytest

import nncc
from nncc.native.plan import Jump
from tests.passes.test_loops import nest
from tests.support.graphs import graph_of
from tests.support.models import onnx_model
from tests.support.plans import check_calls, check_sizes, feeds_at, host_steps

ROWS = [{"n": n} for n in (4, 1, 9, 2)]


def loop(body, *, operands="%x", results="%y", carried=1, trips="%count", x="f32[n,3]"):
    return f"""
        %x = input : {x}
        %rows = shape %x end=1
        %count = reshape %rows, %[]
        %yes = constant [true] : bool[]
        {results} = loop {trips}, %yes, {operands} body={{
          %trip = input : i64[]
          %going = input : bool[]
          {body}
        }} carried={carried}
        return {results}"""


def branch(then, otherwise, after="%y = neg %r"):
    return f"""
        %x = input : f32[n,3]
        %total = reduce %x kind=sum
        %flag = less %total, %(0.0)
        %r = if %flag, %x then={{
          %a = input : f32[n,3]
          {then}
          return %b
        }} otherwise={{
          %a = input : f32[n,3]
          {otherwise}
          return %b
        }}
        {after}
        return %y"""


def both_ways(*rows):
    return [{"x": np.full((n, 3), sign, np.float32).cumsum(0)} for n in rows for sign in (1, -1)]


@pytest.mark.parametrize(
    ("then", "otherwise", "hosted"),
    [
        ("%b = exp %a", "%b = identity %a", []),
        ("%b = concat %a, %a axis=0", "%b = transpose %a perm=[1,0]", []),
        ("%b = reduce %a, %[0] kind=max", "%b = tanh %a", ["neg"]),
        ("%b = reshape %a, %[2,-1]", "%b = atan %a", ["atan"]),
    ],
    ids=["one shape", "two shapes", "two ranks", "one fits only some sizes"],
)
def test_a_branch_on_data_is_a_jump(then, otherwise, hosted):
    (plan,) = check_calls(graph_of(branch(then, otherwise)), both_ways(2, 1, 5, 0))
    assert host_steps(plan) == hosted
    assert any(isinstance(step, Jump) for step in plan.steps)


def test_a_branch_that_never_fits_is_a_fault_only_if_it_is_taken():
    text = "g (float[n,3] x) => (float[?,?] y) { t = ReduceSum<keepdims=0>(x)\n c = Less(t, zero)\n y = If(c) <{}> }"
    branches = (
        "then_branch = a () => (float[] p) { p = MatMul(x, w) }, else_branch = b () => (float[] q) { q = Abs(x) }"
    )
    model = onnx_model(text.replace("{}", branches), w=(4, 4), zero=np.array(0, np.float32))
    assert len(check_calls(nncc.load(model), both_ways(2, 3))) == 1


def test_a_branch_on_a_small_input_is_a_variant():
    text = branch("%b = exp %a", "%b = reduce %a kind=max").replace("%total = reduce %x kind=sum", "%k = input : i64[]")
    graph = graph_of(text.replace("less %total, %(0.0)", "less %k, %(100)"))
    plans = check_calls(graph, [feeds_at(graph, n=2) | {"k": np.array(k)} for k in (5, 200, 6, 300, 0)])
    assert [[step for step in plan.steps if isinstance(step, Jump)] + host_steps(plan) for plan in plans] == [[], []]


def test_states_may_trade_places_and_be_views_of_each_other():
    body = "%a = input : f32[3,3]\n%b = input : f32[3,3]\n%t = transpose %a perm=[1,0]\nreturn %going, %b, %t, %a"
    text = loop(body, operands="%p, %q", results="%y, %z, %all", carried=2)
    check_sizes("%p = input : f32[3,3]\n%q = input : f32[3,3]" + text, *ROWS, {"n": 0})


def test_a_state_may_grow():
    body = """
        %past = input : f32[?,3]
        %all = input : f32[n,3]
        %row = gather %all, %trip
        %new = unsqueeze %row, %[0]
        %longer = concat %past, %new, %past axis=0
        %mean = reduce %longer, %[0] kind=mean
        return %going, %longer, %mean"""
    text = loop(body, operands="%none, %x", results="%y, %means")
    check_sizes("%none = constant [] : f32[0,3]" + text, *ROWS, {"n": 0}, {"n": 14})


def test_the_trip_may_decide_sizes():
    body = """
        %all = input : f32[n,3]
        %end = unsqueeze %trip, %[0]
        %before = slice %all, %[0], %[0], %end
        %sum = reduce %before, %[0] kind=sum
        %next = add %end, %(1)
        %row = slice %all, %[0], %end, %next
        return %going, %sum, %row"""
    check_sizes(loop(body, results="%sums, %rows_again", carried=0), *ROWS)


def test_trips_that_give_different_shapes_are_an_error():
    body = "%r = range %(0), %trip, %(1)\nreturn %going, %r"
    graph = graph_of(loop(body, results="%y", carried=0).replace(", %x body", " body"))
    check_calls(graph, [feeds_at(graph, n=n) for n in (1, 3, 1)])


def test_a_loop_ends_when_its_body_says_so():
    body = """
        %a = input : f32[n,3]
        %half = mul %a, %(0.5)
        %size = abs %half
        %largest = reduce %size kind=max
        %again = less %(0.001), %largest
        return %again, %half, %half"""
    check_sizes(loop(body, results="%y, %all", trips="%(END)"), *ROWS, {"n": 3000})


def test_a_sequence_is_carried_by_host_steps():
    body = "%list = input : sequence<f32[?]>\n%all = input : f32[n,3]\n%row = gather %all, %trip\n%e = exp %row"
    text = loop(f"{body}\n%more = sequence_insert %list, %e\nreturn %going, %more", operands="%none, %x")
    text = text.replace("return %y", "%joined = sequence_join %y axis=0\n%z = neg %joined\nreturn %z")
    hosted = ["empty", "sequence_insert", "sequence_join"]
    check_sizes("%none = empty type=sequence<f32[3]>" + text, *ROWS, hosted=hosted)


def test_loops_in_loops_are_not_unrolled():
    model = nncc.compile(graph_of(nest(100, 90, 80)))
    assert model.run({"s": [0, 1]})["y"].tolist() == [720_000, 720_001]


@pytest.mark.parametrize(("layer", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_are_native_at_any_length(layer, gates):
    node = f'y, h = {layer}<hidden_size=5, direction="bidirectional">(x, w, r, b, lengths)'
    text = f"g (float[t,n,4] x, int32[n] lengths) => (float[?,?,?,?] y, float[?,?,?] h) {{ {node} }}"
    graph = nncc.load(onnx_model(text, w=(2, 5 * gates, 4), r=(2, 5 * gates, 5), b=(2, 10 * gates)))
    sizes = [(7, 2), (1, 1), (60, 1), (3, 9)]
    calls = [feeds_at(graph, t=t, n=n) | {"lengths": np.arange(t, t - n, -1, np.int32).clip(0)} for t, n in sizes]
    assert list(map(host_steps, check_calls(graph, calls))) == [[]]


def test_an_interrupt_stops_an_endless_loop():
    model, handler = nncc.compile(graph_of(nest("END"))), signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.05, 2)
        model.run({"s": [0, 1]})
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, handler)


FOUND = """
    %x = input : f32[n,3]
    %positive = less %(0.0), %x
    %found = non_zero %positive
    %places = transpose %found perm=[1,0]
    %picked = gather_nd %x, %places
"""


def test_sizes_from_data_need_no_new_plan():
    text = f"{FOUND}\n%c = unsqueeze %picked, %[1]\n%y = mul %c, %picked\n%mean = reduce %y kind=mean\nreturn %y, %mean"
    check_sizes(text, *ROWS, {"n": 0}, {"n": 200})


def test_a_size_may_be_computed_from_data_without_a_host_step():
    text = "%x = input : i64[n]\n%length = reduce %x kind=sum\n%y = range %(0), %length, %(1)\nreturn %y"
    check_sizes(text, *ROWS, {"n": 0}, {"n": 500})


def test_a_wrong_guess_about_data_makes_that_node_a_host_step_once():
    graph = graph_of(f"{FOUND}\n%first = gather %x, %(0)\n%sum = add %picked, %first\n%y = neg %sum\nreturn %y")
    three, one, two = ({"x": np.float32([row])} for row in ([1, 2, 3], [0, 0, 4], [1, 1, 0]))
    plans = check_calls(graph, [three, one, three, two, one, three])
    assert list(map(host_steps, plans)) == [[], ["add"]]


def test_a_profile_adds_up_the_trips():
    body = "%a = input : f32[n,3]\n%w = constant : f32[3,3]\n%m = mat_mul %a, %w\n%s = sin %m\nreturn %going, %s"
    graph = graph_of(loop(body))
    steps = {step.layer: step for step in nncc.compile(graph).profile(feeds_at(graph, n=5))}
    assert (steps["m"].flops, steps["s"].backend) == (5 * 2 * 5 * 3 * 3, "interpreter")
