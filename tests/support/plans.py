"""Plans of small graphs, and holding one plan to the interpreter at many sizes."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

import nncc
from nncc.analysis.samples import sample_inputs
from nncc.native import compiler
from nncc.native.lowering.graph import lower
from nncc.native.lowering.memo import Memo
from nncc.native.plan import Host
from nncc.native.plan.verifier import verify
from nncc.native.target import TARGETS
from nncc.native.tracing.graph import trace
from nncc.passes import optimize
from nncc.runtime.engine import Engine
from tests.support.graphs import assert_close, graph_of, reference


def plan_of(text):
    """For one processor and one thread, so that it is the same on every host."""
    graph, target = optimize(graph_of(text)), TARGETS["x86-64-avx2"]
    return lower(trace(graph, list(sample_inputs(graph).values()), target), target, 1, Memo())


@contextmanager
def watched_plans():
    """Gives the list of the plans that are made inside."""
    plans = []
    with mock.patch.object(compiler, "lower", lambda *arguments: plans.append(lower(*arguments)) or plans[-1]):
        yield plans


def host_steps(plan):
    return [node.op.mnemonic for step in plan.steps if isinstance(step, Host) for node in step.graph.nodes]


def feeds_at(graph, seed=0, **sizes):
    """Seeded floats, and small whole numbers that are not negative."""
    random, feeds = np.random.default_rng(seed), {}
    for value in graph.inputs:
        shape = [size if isinstance(size, int) else sizes[size.name] for size in value.shape]
        data = random.normal(size=shape) if value.dtype.kind == "f" else random.integers(0, 2, shape)
        feeds[value.name] = np.asarray(data).astype(value.dtype)
    return feeds


def check_calls(graph, calls, *, may_fall_back=False, tolerance=1e-4, **options):
    """One model gives the interpreter's results or errors, and its plans are verified at each call. Gives the plans."""
    fallback = Engine._interpreted

    def only_for_errors(*arguments):
        results = fallback(*arguments)
        assert may_fall_back, "the interpreter has served a call that has no fault"
        return results

    random = np.random.default_rng(0)
    with watched_plans() as plans, mock.patch.object(Engine, "_interpreted", only_for_errors):
        model = nncc.compile(graph, **options)
        for feeds in calls:
            try:
                expected = reference(graph, feeds)
            except nncc.NnccError as error:
                with pytest.raises(type(error)):
                    model.run(feeds)
            else:
                assert_close(model.run(feeds), expected, tolerance)
            operands = [feeds[value.name] for value in graph.inputs]
            for plan in plans:
                if [np.ndim(given) for given, value in zip(operands, plan.inputs, strict=True) if value.shape] == [
                    len(value.shape) for value in plan.inputs if value.shape
                ]:
                    verify(plan, operands, lambda: int(random.choice([0, 1, 1, 1, 2, 3])))
    return plans


def check_sizes(text, *cases, hosted=(), variants=1, **options):
    """Each case maps the free sizes' names to numbers."""
    graph = graph_of(text)
    plans = check_calls(graph, [feeds_at(graph, seed, **sizes) for seed, sizes in enumerate(cases)], **options)
    assert len(plans) == variants
    assert host_steps(plans[0]) == list(hosted)
    return plans
