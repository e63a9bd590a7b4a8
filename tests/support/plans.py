"""Plans of small graphs, for one processor and one thread, so that they are the same on every host."""

from nncc.native.lowering.graph import lower
from nncc.native.lowering.memo import Memo
from nncc.native.target import TARGETS
from nncc.passes import optimize
from tests.support.graphs import graph_of


def plan_of(text):
    return lower(optimize(graph_of(text)), TARGETS["x86-64-avx2"], 1, Memo())
