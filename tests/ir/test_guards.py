import pytest

from nncc import ShapeError
from nncc.ir import guards
from nncc.ir.dims import UNKNOWN, at_least, equal, named, usually

n, m = named("n"), named("m")


def recorded(recording):
    return [(guard.condition.spelt(str), guard.is_required, guard.expected) for guard in recording.guards]


def test_a_requirement_raises_only_if_it_provably_fails():
    for condition in (True, UNKNOWN, at_least(n, 5), equal(usually(n), n + 1)):
        guards.require(condition, lambda: "never said")
    with pytest.raises(ShapeError, match="too small"):
        guards.require(at_least(n, n + 1), lambda: "too small")


def test_nothing_is_assumed_unless_it_is_recorded():
    assert (guards.assume(at_least(n, 5)), guards.assume(at_least(n, 0))) == (None, True)
    assert guards.provided(at_least(n, 5), n - 5) == usually(n - 5)
    assert [guards.is_negative(size) for size in (n, -1 - n, n - 5, -n)] == [0, 1, usually(0), usually(1)]
    assert str(guards.is_negative(n - m)) == "min(max(m,n),n+1)-n"


def test_a_recording_keeps_each_guard_once_and_in_order():
    with guards.recording(known={"m": 3}, typical={}) as recording:
        guards.require(at_least(n, 2), str)
        answers = [guards.assume(c) for c in (at_least(m, 5), at_least(n, 5), equal(n, 1), equal(n, m), at_least(m, 5))]
        assert guards.provided(at_least(m, 5), m, 7) == 7
    assert answers == [False, True, False, True, False]
    assert recorded(recording) == [
        ("n >= 2", True, True),
        ("m >= 5", False, False),
        ("n >= 5", False, True),
        ("n == 1", False, False),
        ("m == n", False, True),
    ]
    assert guards.assume(at_least(n, 5)) is None


def test_what_a_branch_requires_is_kept_apart():
    with guards.recording({}, {}) as recording:
        with guards.branch() as needs:
            guards.require(at_least(n, 2), str)
        guards.require(at_least(m, 3), str)
    assert (needs, recorded(recording)) == ([at_least(n, 2)], [("m >= 3", True, True)])


def test_a_typical_size_leaves_no_guard():
    with guards.recording({"n": 9}, typical={"n": 1}) as recording:
        assert [guards.typical(size) for size in (7, n, n * m + 1, UNKNOWN)] == [7, 1, 257, 256]
    assert not recording.guards
