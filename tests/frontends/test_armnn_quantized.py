from pathlib import Path

import numpy as np
import pytest

import nncc
from nncc.passes import optimize
from tests.support.graphs import assert_within_steps, operations
from tests.support.programs import execute, with_armnn


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    return with_armnn(Path(__file__).with_name("quantized_in_armnn.cpp"), tmp_path_factory.mktemp("armnn"))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_network_that_armnn_wrote_gives_its_integers(tmp_path, writer, dtype):
    x = np.random.default_rng(0).standard_normal((1, 8, 8, 3), np.float32)
    raw = execute(writer, tmp_path / "net.armnn", dtype, input=x.tobytes())
    results = nncc.compile(tmp_path / "net.armnn").run({"x": x})
    assert_within_steps(results, {"y": np.frombuffer(raw, dtype).reshape(1, 9, 9, 4)})
    assert "conv" not in operations(optimize(nncc.load(tmp_path / "net.armnn")))
