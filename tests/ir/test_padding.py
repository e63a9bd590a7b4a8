"""The window's rules, against counting windows one by one."""

import itertools

import pytest

from nncc import ShapeError
from nncc.ir.dims import UNKNOWN, named
from nncc.ir.padding import Padding, Rounding, Window


def counted(size, span, stride, before, after, rounding):
    """The starts of a pool's windows, counted in the padded input."""
    padded = before + size + after
    starts = [start for start in range(0, padded + 2 * stride, stride) if start + span - padded < stride]
    whole = [start for start in starts if start + span <= padded]
    if rounding is Rounding.FLOOR and whole:
        return len(whole)
    is_last_empty = bool(starts) and starts[-1] >= before + size
    return len(starts) - (rounding is Rounding.CEIL and is_last_empty)


def test_pools_give_as_many_outputs_as_there_are_windows():
    for kernel, stride, before, after, rounding in itertools.product((1, 2, 4), (1, 2, 3), (0, 1), (0, 1, 4), Rounding):
        window = Window((kernel,), (stride,), rounding=rounding, padding=Padding.CUSTOM, pads=((before, after),))
        for size in range(max(kernel - before - after - stride, 1), 8):
            expected = counted(size, kernel, stride, before, after, rounding)
            assert window.output_sizes((size,), clip=True) == (expected,), (window, size)


def test_same_pads_are_the_least_that_give_a_window_for_each_stride():
    for size, kernel, stride, dilation in itertools.product(range(1, 8), (1, 2, 3), (1, 2, 4), (1, 2)):
        last, first = (Window((kernel,), (stride,), (dilation,), padding=p) for p in (Padding.SAME, Padding.SAME_LOWER))
        ((before, after),) = last.filled((size,)).pads
        starts = range(0, size, stride)
        assert last.output_sizes((size,)) == (len(starts),)
        assert before + after == max(starts[-1] + (kernel - 1) * dilation + 1 - size, 0)
        assert after - before in (0, 1)
        assert first.filled((size,)).pads == ((after, before),)


@pytest.mark.parametrize(("size", "clip"), [(9, False), (7, True)])
def test_a_kernel_larger_than_the_input_is_refused(size, clip):
    window = Window((10,), (2,))
    assert window.output_sizes((size + 1,), clip=clip) == (int(not clip),)
    with pytest.raises(ShapeError, match=f"covers 10 cells, more than the input's {size}"):
        window.output_sizes((size,), clip=clip)


def test_a_convolution_rounds_down_exactly_at_free_sizes():
    assert Window((3,), (2,)).output_sizes((named("n"),)) == ((named("n") - 1) // 2,)
    assert Window((3,)).output_sizes((named("n"),), clip=True) == (named("n") - 2,)


def test_what_a_window_tells_of_itself():
    window = Window((2, 3), (3, 1), (4, 2))
    assert (window.rank, window.taps, window.spans, window.reach((4, 2))) == (2, 6, (5, 5), (14, 6))
    assert (Window((2, 3)).strides, Window((2, 3)).dilations) == ((1, 1), (1, 1))


def test_pads_are_fixed_only_if_all_are_numbers():
    window = Window((3, 3), (2, 2), padding=Padding.SAME)
    assert (window.fixed_pads, window.filled((8, 7)).fixed_pads) == (None, ((0, 1), (1, 1)))
    assert window.filled((8, named("w"))).fixed_pads is None
    assert window.filled((8, UNKNOWN)).pads is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": ()}, "at least one spatial axis"),
        ({"kernel": (3, 0)}, "kernel .* each at least 1"),
        ({"kernel": (3,), "strides": (1, 1)}, "strides .* must be 1 numbers"),
        ({"kernel": (3,), "dilations": (0,)}, "dilations"),
        ({"kernel": (3,), "padding": Padding.CUSTOM}, "needs 1 pairs"),
        ({"kernel": (3,), "padding": Padding.CUSTOM, "pads": ((0, 0), (0, 0))}, "needs 1 pairs"),
        ({"kernel": (3,), "padding": Padding.CUSTOM, "pads": ((0, -1),)}, "must not be negative"),
    ],
)
def test_windows_that_make_no_sense(settings, message):
    with pytest.raises(ShapeError, match=message):
        Window(**settings)


def test_a_transposed_window_must_leave_an_output():
    def cropped_by(after):
        return Window((3,), (2,), padding=Padding.CUSTOM, pads=((2, after),)).transposed((2,), (0,), None)[1]

    assert cropped_by(2) == (1,)
    with pytest.raises(ShapeError, match="crop all of the 5 output"):
        cropped_by(3)


def test_a_wanted_output_may_be_less_than_a_stride_too_long():
    window = Window((3,), (2,), padding=Padding.SAME)
    assert window.transposed((2,), (0,), (6,))[0].pads == ((0, -1),)
    with pytest.raises(ShapeError, match="a stride or more above the full 5"):
        window.transposed((2,), (0,), (7,))
