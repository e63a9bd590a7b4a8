"""What lowering makes of a graph, in the plan's text."""

import textwrap

from nncc.native.plan.text import format_plan
from nncc.native.plan.verifier import verify
from tests.support.graphs import ROOT, assert_native_is_right, graph_of
from tests.support.plans import plan_of


def check_plan(graph, expected):
    """Compares all but the lines of the inputs and outputs, then runs the graph."""
    plan = plan_of(graph)
    verify(plan)
    lines = [line for line in format_plan(plan).splitlines()[1:] if not line.startswith("%")]
    assert lines == textwrap.dedent(expected).strip().splitlines()
    assert_native_is_right(graph_of(graph))


def test_the_text_starts_with_the_callers_arrays():
    text = format_plan(plan_of("%x = input : f32[4,16]\n%y = relu %x\nreturn %y"))
    assert text.splitlines()[:3] == [
        "plan lanes=8 threads=1",
        "%x = input : f32[4,16]",
        "%y = output : f32[4,16]",
    ]


def test_free_sizes_are_formulas_under_guards_and_what_has_no_kernel_is_a_host_step():
    lines = format_plan(plan_of("%x = input : f32[n,32]\n%r = relu %x\n%y = sin %r\nreturn %y")).splitlines()
    assert "\n".join(lines[:11]) in (ROOT / "docs/ir.md").read_text()
    assert lines[10] == "host host[n:32,32:1] = sin a1[n:32,32:1]"


def test_elementwise_layers_become_one_formula_that_computes_a_shared_term_once():
    check_plan(
        """
        %x = input : f32[4,16]
        %a = mul %x, %(2.0)
        %b = tanh %a
        %y = add %b, %a
        return %y
        """,
        """
        run "y" items=1  # elementwise
          map %y[64:1] = add(tanh(t1),t1) where t1=mul(%x[64:1],2)
        """,
    )


def test_the_parts_of_a_concatenation_are_computed_in_place():
    check_plan(
        """
        %x = input : f32[4,16]
        %a = relu %x
        %b = neg %x
        %y = concat %a, %b axis=1
        return %y
        """,
        """
        run "a" items=1  # elementwise
          map %y[4:32,16:1] = relu(%x[4:16,16:1])
        run "b" items=1  # elementwise
          map %y+16[4:32,16:1] = neg(%x[4:16,16:1])
        """,
    )


def test_a_slice_of_a_transpose_is_only_a_view():
    plan = plan_of(
        """
        %x = input : f32[6,4]
        %t = transpose %x perm=[1,0]
        %s = slice %t, %[1], %[1], %[6], %[2]
        %y = relu %s
        return %y
        """
    )
    assert len(plan.steps) == 2
    assert format_plan(plan).endswith("map %y[4:3,3:1] = relu(%x+4[4:1,3:8])")


def test_a_product_finishes_with_its_bias_and_activation():
    check_plan(
        """
        %x = input : f32[12,32]
        %w = constant : f32[32,16]
        %b = constant : f32[16]
        %m = mat_mul %x, %w
        %a = add %m, %b
        %y = relu %a
        return %y
        """,
        """
        c1 = constant : 64 bytes
        c2 = constant : 2048 bytes
        run "m" items=1  # matmul 6x2
          product<6x2> %y[12:16,16:1] = relu(add(result,c1[16:1]))  left=%x[12:32,32:1]  right=c2[512:1]
        """,
    )


def test_a_convolutions_input_is_computed_channels_last_inside_its_border():
    check_plan(
        """
        %x = input : f32[1,4,6]
        %a = relu %x
        %w = constant : f32[8,4,3]
        %y = conv %a, %w kernel=[3] padding=same
        return %y
        """,
        """
        a1 = arena+0 : 128 bytes
        c1 = constant : 8 bytes
        a2 = arena+128 : 192 bytes
        c2 = constant : 384 bytes
        sizes
          arena : 320 bytes
        run "a" items=1  # elementwise
          map a1+4[6:4,4:1] = relu(%x[6:1,4:6])
        run "y" items=1  # border
          map a1[4:1] = c1[]
        run "y" items=1  # border
          map a1+28[4:1] = c1[]
        run "y" items=1  # conv 6x1
          product<6x1> a2[6:8,8:1] = result  left=a1[6:4,12:1]  right=c2[96:1]
        run "y" items=1  # copy
          map %y[8:6,6:1] = a2[8:1,6:8]
        """,
    )


def test_a_depthwise_convolution_needs_no_border_and_hands_on_its_layout():
    check_plan(
        """
        %x = input : f32[1,16,9]
        %w = constant : f32[16,1,3]
        %c = conv %x, %w kernel=[3] groups=16 padding=same
        %y = reduce %c, %[2] kind=mean
        return %y
        """,
        """
        a1 = arena+0 : 576 bytes
        a2 = arena+576 : 576 bytes
        c1 = constant : 256 bytes
        c2 = constant : 192 bytes
        sizes
          arena : 1152 bytes
        run "c" items=1  # transpose
          map a1[9:16,16:1] = %x[9:1,16:9]
        run "c" items=1  # depthwise
          window<weigh,5> a2[9:16,16:1] = result  source=a1[9:16,16:1]  padding=c1[8:1]  weights=c2[48:1]
        run "y" items=1  # reduce
          reduce<add> %y[16:1] = a2[9:16,16:1]
        """,
    )


def test_a_gather_is_a_term_of_its_readers_formula():
    check_plan(
        """
        %i = input : i64[3]
        %w = constant : f32[5,16]
        %g = gather %w, %i
        %y = neg %g
        return %y
        """,
        """
        c1 = constant : 320 bytes
        run "g" items=1  # gather
          map %y[3:16,16:1] = neg(lookup(c1[5:16,16:1],%i[3:1]))
        """,
    )


def test_shared_weights_are_packed_once_and_a_dead_buffers_room_is_used_again():
    check_plan(
        """
        %x = input : f32[4,16]
        %w = constant : f32[16,16]
        %a = mat_mul %x, %w
        %b = mat_mul %a, %w
        %c = mat_mul %b, %w
        %y = mat_mul %c, %w
        return %y
        """,
        """
        a1 = arena+0 : 256 bytes
        c1 = constant : 1024 bytes
        a2 = arena+256 : 256 bytes
        a3 = arena+0 : 256 bytes
        sizes
          arena : 512 bytes
        run "a" items=1  # matmul 4x2
          product<4x2> a1[4:16,16:1] = result  left=%x[4:16,16:1]  right=c1[256:1]
        run "b" items=1  # matmul 4x2
          product<4x2> a2[4:16,16:1] = result  left=a1[4:16,16:1]  right=c1[256:1]
        run "c" items=1  # matmul 4x2
          product<4x2> a3[4:16,16:1] = result  left=a2[4:16,16:1]  right=c1[256:1]
        run "y" items=1  # matmul 4x2
          product<4x2> %y[4:16,16:1] = result  left=a3[4:16,16:1]  right=c1[256:1]
        """,
    )


def test_winograds_three_parts_are_one_step_that_meets_in_scratch_memory():
    check_plan(
        """
        %x = input : f32[1,16,16,16]
        %w = constant : f32[16,16,3,3]
        %y = conv %x, %w kernel=[3,3] padding=same
        return %y
        """,
        """
        a1 = arena+0 : 16384 bytes
        s1 = scratch+0 : 39168 bytes
        c1 = constant : 64 bytes
        s2 = scratch+39168 : 39168 bytes
        c2 = constant : 36864 bytes
        a2 = arena+16384 : 16384 bytes
        sizes
          scratch : 78336 bytes
          arena : 32768 bytes
        run "y" items=1  # transpose
          map a1[256:16,16:1] = %x[256:1,16:256]
        run "y" items=1  # winograd F(4,3)
          transform_input s1[36:272,16:16,16:1] = result  source=a1[16:256,16:16,16:1]  padding=c1[16:1]
          product<4x2> s2[36:272,16:16,16:1] = result  left=s1[36:272,16:16,16:1]  right=c2[36:256,256:1]
          transform_output a2[16:256,16:16,16:1] = result  source=s2[36:272,16:16,16:1]
        run "y" items=1  # copy
          map %y[16:256,256:1] = a2[16:1,256:16]
        """,
    )


def test_a_reversed_running_total_walks_backwards():
    check_plan(
        """
        %x = input : f32[3,5]
        %y = cumulative %x, %(1) reverse=true
        return %y
        """,
        """
        run "y" items=1  # running total
          running<add> %y+4[3:5,5:-1] = result  source=%x+4[3:5,5:-1]
        """,
    )
