import pytest

from nncc.passes import unrolling
from nncc.passes.loops import simplify_loops
from nncc.passes.unrolling import unroll_loops
from tests.support.graphs import check_pass, graph_of, operations

START = """
    %x = input : f32[3,2,4]
    %h = input : f32[2,5]
    %w = constant : f32[4,5]
    %yes = constant [true] : bool[]
"""
COUNTERS = "%trip = input : i64[]\n%going = input : bool[]"


def test_a_state_that_never_changes_leaves_the_loop_and_a_constant_one_enters_its_body():
    before = f"""{START}
        %k = constant : f32[5]
        %y, %same, %kept = loop %(3), %yes, %h, %h, %k body={{
          {COUNTERS}
          %a = input : f32[2,5]
          %b = input : f32[2,5]
          %c = input : f32[5]
          %s = add %a, %b
          %m = mul %s, %c
          %again = identity %b
          return %going, %m, %again, %c
        }} carried=3
        return %y, %same, %kept"""
    after = """
        %y = loop %(3), %yes, %h, %h body={
          %s = add %state, %h
          %m = mul %s, %k
          return %going, %m
        } carried=1
        %same = identity %h
        %kept = identity %k"""
    check_pass(simplify_loops, before, after)


def test_states_that_trade_places_stay():
    before = f"""{START}
        %n = neg %h
        %y, %z = loop %(3), %yes, %h, %n body={{
          {COUNTERS}
          %a = input : f32[2,5]
          %b = input : f32[2,5]
          return %going, %b, %a
        }} carried=2
        return %y, %z"""
    check_pass(simplify_loops, before, None)


def recurrence(index="%trip", step="%(1)", gather="", matrix="%v = constant : f32[4,5]", x="f32[3,2,4]"):
    return f"""{START.replace("f32[3,2,4]", x)}
        %i, %y = loop %(2), %yes, %(0), %h, %x body={{
          {COUNTERS}
          %count = input : i64[]
          %state = input : f32[2,5]
          %all = input : {x}
          %next = add %count, {step}
          {matrix}
          %row = gather %all, {index} {gather}
          %term = mat_mul %row, %v
          %sum = add %term, %state
          return %going, %next, %sum
        }} carried=2
        return %y"""


@pytest.mark.parametrize(
    ("index", "axis", "x"),
    [("%trip", "", "f32[3,2,4]"), ("%count", "", "f32[3,2,4]"), ("%trip", "axis=1", "f32[2,3,4]")],
)
def test_the_rows_of_all_trips_are_multiplied_ahead(index, axis, x):
    after = f"""
        %t.1 = mat_mul %x, %t.2
        %i, %y = loop %(2), %yes, %(0), %h, %x, %t.1 body={{
          %next = add %count, %(1)
          %t.2 = gather %term.1, {index} {axis}
          %sum = add %t.2, %state
          return %going, %next, %sum
        }} carried=2"""
    check_pass(simplify_loops, recurrence(index, gather=axis, x=x), after)


@pytest.mark.parametrize(
    "reason",
    [
        {"index": "%count", "step": "%(2)"},
        {"index": "%(1)"},
        {"gather": "axis=2", "x": "f32[2,4,4]"},
        {"matrix": "%u = constant : f32[4,5]\n%f = cast %trip to=f32\n%v = mul %u, %f"},
        {"matrix": "%v = constant : f32[1,4,5]\n%s = constant : f32[1]", "x": "f32[3,4]", "index": "%[0,1]"},
    ],
    ids=["rows are skipped", "one row", "along the depth", "the matrix changes", "several rows"],
)
def test_products_that_stay_in_the_loop(reason):
    check_pass(simplify_loops, recurrence(**reason), None)


def nest(*counts):
    text = "%y = add %s, %(1.0)"
    for count in reversed(counts):
        text = f"""
            %yes = constant [true] : bool[]
            %y = loop %({count}), %yes, %s body={{
              {COUNTERS}
              %s = input : f32[2]
              {text}
              return %going, %y
            }} carried=1"""
    return f"%s = input : f32[2]\n{text}\nreturn %y"


def test_a_loop_is_written_out_with_its_trips_as_constants():
    before = f"""{START}
        %y = loop %(2), %yes, %x body={{
          {COUNTERS}
          %all = input : f32[3,2,4]
          %row = gather %all, %trip
          return %going, %row
        }} carried=0
        return %y"""
    after = """
        %row = gather %x, %(0)
        %t.1 = unsqueeze %row, %[0]
        %row.1 = gather %x, %(1)
        %t.2 = unsqueeze %row.1, %[0]
        %y = concat %t.1, %t.2 axis=0"""
    check_pass(unroll_loops, before, after)


def test_a_loop_without_trips_or_of_unknown_length_stays():
    check_pass(unroll_loops, nest(0), None)
    check_pass(unroll_loops, "%n = input : i64[]\n" + nest(1).replace("%(1)", "%n"), None)


def test_the_bound_is_for_the_whole_nest(monkeypatch):
    monkeypatch.setattr(unrolling, "MOST_UNROLLED_NODES", 300)
    assert operations(unroll_loops(graph_of(nest(3, 4)))).count("add") == 12
    unrolled = unroll_loops(graph_of(nest(10, 9, 8)))
    assert operations(unrolled) == ["loop"]
    assert str(unrolled).count(" = add ") == 72
