"""ONNX's own node tests, through its own runner. They are also the interpreter's tests, op by op."""

import re
import unittest
import warnings

import pytest
from onnx.backend.test import BackendTest

import nncc.onnx_backend

# A random draw has no right value; the others store noise, or a precision or a divisor that runtimes do not share.
# The runner cannot compare the scalar in the sequence of loop16_seq_none. One result was rounded to float16 after
# every op, and nncc computes in float32 between a graph's ends.
UNFAIR = "4d_causal_fp16_expanded|loop16_seq_none|bernoulli|training_dropout|small_log_probability.*expanded|dft_inverse|3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
REFUSED = r"knows opsets|element type|of the domain|\((ImageDecoder|String\w+|RegexFullMatch|TfIdfVectorizer|DequantizePacked)\)"


@pytest.mark.parametrize("backend", ["native", "interpreter"])
def test_node_tests(backend):
    class Backend(nncc.onnx_backend.Backend):
        @classmethod
        def prepare(cls, model, device="CPU", **options):
            return super().prepare(model, device, backend=backend)

    with warnings.catch_warnings(action="ignore"):
        case = BackendTest(Backend).test_cases["OnnxBackendNodeModelTest"]
    passed, wrong = 0, {}
    for name in unittest.defaultTestLoader.getTestCaseNames(case):
        if name.endswith("_cpu") and not re.search(UNFAIR, name):
            try:
                getattr(case(name), name)()
                passed += 1
            except (AssertionError, nncc.NnccError) as error:
                if not (isinstance(error, nncc.UnsupportedError) and re.search(REFUSED, str(error))):
                    wrong[name] = str(error)[:200]
    assert not wrong
    assert passed > 1500
