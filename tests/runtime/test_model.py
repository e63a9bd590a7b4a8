import gc
import multiprocessing
import pickle
import signal
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nncc
from nncc.analysis.samples import sample_inputs
from nncc.execution import pool, table
from nncc.native import code
from tests.support.graphs import assert_close, graph_of, reference
from tests.support.models import CLASSIFIER, ESPCN, ESPCN_WEIGHTS, onnx_model

GRAPH = graph_of(CLASSIFIER.replace("f32[1,3,16,16]", "f32[16,3,16,16]"))
FEEDS = sample_inputs(GRAPH)
EXPECTED = reference(GRAPH, FEEDS)


def frame(height, width):
    return {"x": np.random.default_rng(0).random((1, 1, height, width), np.float32)}


def test_one_model_serves_every_size_and_compiles_nothing_new(monkeypatch):
    graph = nncc.load(onnx_model(ESPCN, **ESPCN_WEIGHTS))
    model = nncc.compile(graph)
    model.run(frame(40, 50))
    monkeypatch.setattr(code, "_compile", None)
    for size in ((17, 23), (64, 31), (40, 50)):
        assert_close(model.run(frame(*size)), reference(graph, frame(*size)))


def test_sizes_that_depend_on_data():
    model = nncc.compile(
        onnx_model("g (float[n] x) => (float[?] y) { i = NonZero(x)\n g = Gather(x, i)\n y = Exp(g) }")
    )
    for x in ([0, 1, 0, 2], [0, 0, 0, 0], [3, 1, 1, 2]):
        np.testing.assert_allclose(model.run({"x": x})["y"][0], np.exp([n for n in x if n]), rtol=1e-6)


def test_inner_tensors_can_be_fetched():
    results = nncc.compile(GRAPH, outputs=["c2", "r1", "sum"]).run(FEEDS)
    np.testing.assert_allclose(results["c2"] + results["r1"], results["sum"], atol=1e-5)
    with pytest.raises(nncc.InputError, match='did you mean "flat"'):
        nncc.compile(GRAPH, outputs=["flta"])


@pytest.mark.parametrize("backend", ["native", "interpreter"])
def test_results_are_the_callers_own(backend):
    model = nncc.compile(
        graph_of("%x = input : f32[2]\n%c = constant [1,2] : f32[2]\n%i = identity %x\nreturn %i, %c"), backend=backend
    )
    x = np.ones(2, np.float32)
    for result in model.run({"x": x}).values():
        result[:] = 9
    assert (x.tolist(), model.run({"x": x})["c"].tolist()) == ([1, 1], [1, 2])


def test_inputs_as_people_have_them():
    model, x = nncc.compile(GRAPH), FEEDS["x"]
    read_only = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for variant in (x.astype(np.float64), np.asfortranarray(x), x.astype(">f4"), read_only, x.tolist()):
        assert_close(model.run({"x": variant}), EXPECTED)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, '"x" is missing'),
        ({"y": 1}, 'no input "y"'),
        ({"x": np.ones((1, 3, 9, 9))}, "--input-shape 1,3,9,9"),
        ([], "takes a dict"),
    ],
)
def test_wrong_inputs(feeds, message):
    with pytest.raises(nncc.InputError, match=message):
        nncc.compile(GRAPH).run(feeds)


def test_many_threads_share_a_model_while_others_are_dropped():
    model = nncc.compile(GRAPH, threads=2)

    def call(number):
        return (nncc.compile(GRAPH, threads=3) if number % 20 == 0 else model).run(FEEDS)

    with ThreadPoolExecutor(4) as threads:
        for results in threads.map(call, range(200)):
            assert_close(results, EXPECTED)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_after_a_fork_and_after_pickling():
    model = nncc.compile(GRAPH, threads=2)
    model.run(FEEDS)
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_close(model.run(FEEDS), EXPECTED))
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert_close(pickle.loads(pickle.dumps(model)).run(FEEDS), EXPECTED)


def test_an_interrupt_leaves_the_model_right_and_the_pool_free():
    model, handler = nncc.compile(GRAPH, threads=2), signal.signal(signal.SIGALRM, signal.default_int_handler)
    for number in range(30):
        with pytest.raises(KeyboardInterrupt):
            # The timer repeats, because Python drops an interrupt that arrives inside a finalizer.
            signal.setitimer(signal.ITIMER_REAL, 0.002 + number * 1e-4, 2)
            while True:
                model.run(FEEDS)
        signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, handler)
    assert not pool.pool()._state.words[table.JOB]
    assert_close(model.run(FEEDS), EXPECTED)


def test_changing_sizes_do_not_grow_memory():
    model = nncc.compile(onnx_model(ESPCN, **ESPCN_WEIGHTS))

    def held_after(heights):
        for height in heights:
            model.run(frame(height, 20))
        gc.collect()
        sys._clear_type_cache()  # Python keeps up to 4,096 names of attributes there
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    before, after = held_after(range(1100, 1000, -1)), held_after(range(1000, 0, -1))
    tracemalloc.stop()
    assert after < before + 20_000
