"""Objects whose sizes come from the call or from the data, lent threads, and narrow weights."""

import ctypes
import functools
import re
import threading

import numpy as np
import pytest

import nncc
from nncc.analysis.samples import sample_inputs
from nncc.execution.memory import aligned_zeros
from nncc.native.numbers import Variable, least, most, value_of
from nncc.native.objects.bounds import Bounds
from tests.support.graphs import assert_close, graph_of, reference
from tests.support.models import CLASSIFIER, onnx_model
from tests.support.objects import BAD_SIZE, SMALL_ARENA, Sized, address

FILTER = """
    %x = input : f32[n,16,h,w]
    %w = constant : f32[32,16,3,3]
    %c = conv %x, %w kernel=[3,3]
    %y = pool %c kind=max kernel=[2,2] strides=[2,2]
    return %y"""
DETECTOR = """g (float[1,n,4] boxes, float[1,2,n] scores) => (float[1,?,4] y, float[?] s) {
    most = Constant<value_ints=[5]>()  overlap = Constant<value_floats=[0.4]>()  least = Constant<value_floats=[0.5]>()
    two = Constant<value_int=2>()
    rows = NonMaxSuppression(boxes, scores, most, overlap, least)
    kept = Gather<axis=1>(rows, two)
    y = Gather<axis=1>(boxes, kept)
    found = GatherND(scores, rows)
    s = Sigmoid(found) }"""


def picture(*shape):
    return {"x": np.random.default_rng(0).normal(size=shape).astype("f")}


def test_one_object_serves_every_size_and_a_bad_one_is_a_status(tmp_path):
    net = Sized(graph := graph_of(FILTER), tmp_path)
    for shape in (1, 16, 4, 4), (3, 16, 9, 31), (1, 16, 70, 5):
        assert_close(net(picture(*shape)), reference(graph, picture(*shape)))
    for shape in (1, 16, 2, 9), (1, 15, 9, 9), (-1, 16, 9, 9), (1, 16, 2**31 - 1, 2**31 - 1), (2**62, 16, 9, 9):
        assert net.measure(shape)[0] == BAD_SIZE
    assert net(picture(1, 16, 9, 9), missing_bytes=1) == SMALL_ARENA
    assert "net_run(" not in net.header


def test_a_free_batch_has_both_ways_in(tmp_path):
    net = Sized(graph := graph_of(CLASSIFIER.replace("f32[1,3", "f32[n,3")), tmp_path)
    for batch in (1, 3):
        assert_close(net(picture(batch, 3, 16, 16)), reference(graph, picture(batch, 3, 16, 16)))
    assert "NET_INPUT0_SHAPE {1, 3, 16, 16}" in net.header
    assert "net_run(" in net.header


def test_a_detector_is_built_whole(tmp_path):
    net = Sized(graph := nncc.load(onnx_model(DETECTOR)), tmp_path)
    random = np.random.default_rng(0)
    counts = set()
    for boxes, highest in (1, 9), (3, 0.7), (40, 0.4), (40, 0.52), (200, 1):
        feeds = {"boxes": random.random((1, boxes, 4), "f"), "scores": random.random((1, 2, boxes), "f") * highest}
        assert_close(results := net(feeds), reference(graph, feeds))
        counts.add(len(results["s"]))
    assert counts > {0, 10}


def test_lent_threads_give_the_same_bytes(tmp_path):
    net = Sized(graph_of(FILTER), tmp_path, threads=3)
    pool = aligned_zeros(int(re.search(r"POOL_BYTES (\d+)", net.header)[1]))
    feeds, is_over = picture(2, 16, 60, 60), threading.Event()

    def work(number):
        while not is_over.is_set():
            net.library.net_work(address(pool), ctypes.c_int64(number))

    run = functools.partial(net.library.net_run_shared, address(pool))
    results = [net(feeds, run=run)]  # nobody has come yet
    workers = [threading.Thread(target=work, args=[number]) for number in (1, 2)]
    for worker in workers:
        worker.start()
    results += [net(feeds, run=run) for _ in range(5)]
    is_over.set()
    for worker in workers:
        worker.join()
    assert {result["y"].tobytes() for result in results} == {net(feeds)["y"].tobytes()}


@pytest.mark.parametrize("target", ["host", "x86-64"])
@pytest.mark.parametrize(
    ("form", "bytes_each"), [("int8", 1.2), ("f16-weights", 2.1), ("int8-weights", 1.1), ("int4-weights", 0.7)]
)
def test_narrow_weights_stay_narrow(target, form, bytes_each, tmp_path):
    whole = graph_of(FILTER.replace("16", "64").replace("32,", "256,"))
    graph = nncc.quantize(whole, [picture(1, 64, 8, 8)] if form == "int8" else (), to=form)
    assert nncc.build(graph, tmp_path, target=target).footprint.weight_bytes < bytes_each * 256 * 64 * 9
    feeds = sample_inputs(graph)
    assert_close(Sized(graph, tmp_path, target=target)(feeds), nncc.compile(graph).run(feeds))


def test_bounds_hold_whatever_the_data_says():
    size, count = Variable("size", 5, 0), Variable("count", 5, 1)
    count.highest = 2 * size.number
    n = count.number
    for number in n * n - 3 * n, (n + 7) // 4 * 4, least(n, 6) * most(9 - n, 1), 100 // n, (size.number - n) // (n - 2):
        for given in range(8):
            highest = value_of(Bounds().highest(number), {size: given})
            assert max(value_of(number, {size: given, count: found}) for found in range(2 * given + 1)) <= highest
