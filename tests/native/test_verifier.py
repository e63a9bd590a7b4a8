"""The verifier finds each kind of fault in a plan that was right before it was tampered with."""

import pytest

from nncc.native.plan.verifier import PlanError, verify
from nncc.native.views import Region
from tests.support.plans import plan_of


@pytest.fixture
def plan():
    plan = plan_of(
        """
        %x = input : f32[4,16]
        %w = constant : f32[16,16]
        %a = mat_mul %x, %w
        %b = mat_mul %a, %w
        %y = mat_mul %b, %w
        return %y
        """
    )
    verify(plan)
    return plan


def written_by(step):
    return step.calls[0].arguments.addresses[0].buffer


def test_an_access_beyond_a_buffer(plan):
    written_by(plan.steps[1]).nbytes -= 4
    with pytest.raises(PlanError, match=r"of 'a': it touches the bytes from 0 to 256 of a buffer of 252"):
        verify(plan)


def test_a_read_before_the_write(plan):
    plan.steps[1:] = plan.steps[:0:-1]
    with pytest.raises(PlanError, match=r"of 'y': it reads what has not been written"):
        verify(plan)


def test_a_write_to_a_constant(plan):
    written_by(plan.steps[1]).region = Region.CONSTANT
    with pytest.raises(PlanError, match="it writes to an input or a constant"):
        verify(plan)


def test_live_buffers_that_overlap(plan):
    written_by(plan.steps[2]).place = written_by(plan.steps[1]).place + 64
    with pytest.raises(PlanError, match="live buffers overlap"):
        verify(plan)


def test_an_arena_that_is_too_small(plan):
    (need,) = plan.steps[0].needs
    plan.steps[0].needs = [need._replace(nbytes=need.nbytes - 4)]
    with pytest.raises(PlanError, match="leaves its room"):
        verify(plan)


def test_an_output_that_is_not_written(plan):
    plan.steps.pop()
    with pytest.raises(PlanError, match="not all of the output 'y' is written"):
        verify(plan)


def test_more_items_than_there_is_work(plan):
    plan.steps[1].items += 1
    with pytest.raises(PlanError, match="its 2 items run 1 parts of a kernel that has 1"):
        verify(plan)
