"""Calls that repeat their shapes take a shorter way, which must not show."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nncc
from nncc.execution.replay import Replay
from tests.support.graphs import graph_of

QUOTIENT = "%a = input : i32[n,3]\n%b = input : i32[n,3]\n%sum = add %a, %b\n%y = div %sum, %b\nreturn %y"


def feeds(seed, rows=4):
    return dict(zip("ab", np.random.default_rng(seed).integers(1, 99, (2, rows, 3), np.int32), strict=True))


def check(model, given):
    assert (model.run(given)["y"] == (np.asarray(given["a"]) + given["b"]) // given["b"]).all()


@pytest.fixture
def model():
    warm = nncc.compile(graph_of(QUOTIENT), threads=2)
    for seed in range(12):
        check(warm, feeds(seed))
    return warm


def test_repeated_shapes_are_replayed_into_new_arrays(model, monkeypatch):
    served, run = [], Replay.run
    monkeypatch.setattr(Replay, "run", lambda *arguments: served.append(run(*arguments)) or served[-1])
    first, second = model.run(feeds(0)), model.run(feeds(1))
    assert served[0] is first
    assert not np.shares_memory(first["y"], second["y"])


def test_other_feeds_take_the_usual_way(model):
    check(model, feeds(0, rows=900))
    check(model, {name: array.tolist() for name, array in feeds(1).items()})
    check(model, {name: np.asfortranarray(array) for name, array in feeds(2).items()})
    check(model, {name: array.astype(">i4") for name, array in feeds(3).items()})
    check(model, feeds(4))
    with pytest.raises(nncc.InputError, match='"c"'):
        model.run({"a": feeds(0)["a"], "c": feeds(0)["b"]})


def test_a_fault_is_reported_and_forgotten(model):
    with pytest.raises(nncc.NnccError, match="zero"):
        model.run(feeds(0) | {"b": np.zeros((4, 3), np.int32)})
    check(model, feeds(1))


def test_many_callers(model):
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(lambda seed: check(model, feeds(seed)), range(2000)))
