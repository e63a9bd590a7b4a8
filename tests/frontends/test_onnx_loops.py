"""Where ONNX Runtime reads a Loop otherwise than ONNX's text does."""

import numpy as np
import pytest

import nncc
from tests.support.graphs import assert_close
from tests.support.models import onnx_model
from tests.support.programs import in_onnxruntime

FEEDS = {"x": np.arange(12, dtype=np.float32).reshape(6, 2)}


def summing(operands, again, shape=""):
    text = f"""g (float[6,2] x) => (float[] y, float[] rows) {{
        y, rows = Loop ({operands}, zero) <body = b (int64{shape} i, bool{shape} go, float[] sum) => (bool{shape} again, float[] next, float[] row) {{
            row = Gather(x, i)
            next = Add(sum, row)
            again = {again}
        }}>
    }}"""
    numbers = {"five": np.array(5), "two": np.array(2), "yes": np.full([1] if shape else [], True)}
    return onnx_model(text, zero=np.zeros((1, 2), np.float32), **numbers)


@pytest.mark.parametrize("backend", ["native", "interpreter"])
@pytest.mark.parametrize("shape", ["", "[1]"])
@pytest.mark.parametrize("operands", ['five, ""', "five, yes", '"", yes', '"", ""'])
def test_a_loop_stops_when_its_body_says_so_and_counts_in_the_declared_shape(operands, shape, backend):
    model = summing(operands, "Less(i, two)", shape)
    results = nncc.compile(model, backend=backend).run(FEEDS)
    assert results["rows"].shape == ((3, 1, 2) if shape else (3, 2))
    assert_close(results, in_onnxruntime(model, FEEDS))


@pytest.mark.parametrize("shape", ["", "[1]"])
def test_a_condition_that_is_handed_on_leaves_the_trips_known(shape):
    assert nncc.load(summing('five, ""', "Identity(go)", shape)).outputs[1].shape[0] == 5


def test_a_loop_that_nothing_can_end_is_refused():
    with pytest.raises(nncc.ModelError, match="it would never end"):
        nncc.load(summing('"", ""', "Identity(go)"))
