import numpy as np
import pytest

import nncc
from nncc.exporters.preparation import in_plain_ops
from nncc.passes import infer_shapes, optimize
from nncc.passes.constants import fold_constants
from tests.support.graphs import check_pass, operations
from tests.support.models import onnx_model

RESHAPED = "%s = shape %x start=1\n%t = concat %[-1], %s axis=0\n%y = reshape %x, %t\nreturn %y"


def test_arithmetic_on_constants_folds_and_keeps_its_name():
    before = "%x = input : f32[2]\n%w = constant : f32[2]\n%a = exp %w\n%b = neg %a\n%y = add %x, %b\nreturn %y, %a"
    folded = check_pass(fold_constants, before, "%y = add %x, %b")
    assert folded.outputs[1].is_constant


def test_fixed_sizes_fold_and_pin_the_graph():
    folded = check_pass(fold_constants, f"%x = input : f32[n,3,4]\n{RESHAPED}", "%y = reshape %x, %[-1,3,4]", pins=True)
    with pytest.raises(nncc.InputError, match="built into its layers"):
        infer_shapes(folded, {"x": (1, 3, 5)})


def test_free_sizes_stay():
    check_pass(fold_constants, f"%x = input : f32[2,3,w]\n{RESHAPED}", None)


def test_what_holds_at_every_size_folds():
    before = """
        %x = input : f32[n]
        %s = shape %x
        %open = equal %s, %[-1]
        %t = select %open, %[1], %s
        %y = broadcast %(1.5), %t
        return %y
    """
    after = "%s = shape %x\n%t = select %open, %[1], %s\n%y = broadcast %(1.5), %t"
    check_pass(fold_constants, before, after, pins=True)


@pytest.mark.parametrize(
    "text",
    [
        "%a = input : f32[n]\n%b = input : f32[n]\n%s = shape %a\n%t = shape %b\n%y = sub %s, %t",
        "%a = input : f32[n]\n%s = shape %a\n%y = less %[0], %s",
        "%a = input : f32[n,m,6]\n%s = shape %a end=2\n%t = slice %s, %[0], %[-1], %[-9], %[-1]\n"
        "%u = concat %t, %[-1] axis=0\n%r = reshape %a, %u copy_zeros=true\n%y = shape %r start=2",
    ],
    ids=["axes of one name may differ", "a size may be 0", "a 0 would copy a size"],
)
def test_what_only_usually_holds_stays(text):
    check_pass(fold_constants, f"{text}\nreturn %y", None)


def test_draws_stay():
    check_pass(fold_constants, "%x = input : f32[3]\n%y = random %[3] normal=true seed=1\nreturn %y", None)


def test_a_node_stays_whole_if_only_some_results_are_known():
    branch = "{\n%x = input : f32[3]\n%s = shape %x\n%n = neg %x\nreturn %s, %n\n}"
    before = (
        f"%x = input : f32[3]\n%yes = constant [true] : bool[]\n%a, %b = if %yes, %x then={branch} otherwise={branch}"
    )
    folded = "{\n%n = neg %x\nreturn %[3], %n\n}"
    check_pass(
        fold_constants, f"{before}\nreturn %a, %b", f"%a, %b = if %yes, %x then={folded} otherwise={folded}", pins=True
    )


def folded_bytes(graph):
    return sum(value.data.nbytes for value in graph.values() if value.data is not None)


def test_folding_is_bounded_in_total_and_the_rest_is_computed_at_run_time(monkeypatch):
    monkeypatch.setenv("NNCC_MAX_FOLDED_BYTES", "100000")
    nodes = "\n".join(f"c{number + 1} = Add(c{number}, one)" for number in range(100))
    text = f"g (float[1] x) => (float[?] y) {{ c0 = Expand(one, size)\n {nodes}\n y = Mul(c100, x) }}"
    graph = nncc.load(onnx_model(text, one=np.ones(1, np.float32), size=np.array([25_000])))
    assert 300_000 < folded_bytes(graph) < 500_000
    assert len(optimize(graph).nodes) > 90
    assert nncc.compile(graph).run({"x": [2]})["y"].mean() == 202


def test_real_weights_earn_the_room_for_their_own_conversion(monkeypatch):
    monkeypatch.setenv("NNCC_MAX_FOLDED_BYTES", "100000")
    weights = {f"w{number}": np.full(25_000, number, np.int8) for number in range(20)}
    nodes = "\n".join(f"d{name} = DequantizeLinear({name}, scale, zero)" for name in weights)
    text = f"g (float[1] x) => (float[?] y) {{ {nodes}\n y = Sum(x, {', '.join(f'd{name}' for name in weights)}) }}"
    graph = nncc.load(onnx_model(text, scale=np.array(0.5, np.float32), zero=np.array(3, np.int8), **weights))
    assert set(operations(optimize(graph))) == {"dequantize", "add"}
    assert set(operations(in_plain_ops(graph))) == {"add"}
