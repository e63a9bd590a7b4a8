"""Graphs from text, and holding one way of running a graph against the interpreter."""

import itertools
import re
import textwrap
import zlib
from pathlib import Path

import numpy as np

import nncc
from nncc.analysis.samples import sample_inputs
from nncc.interpreter import fold
from nncc.ir.builder import Builder
from nncc.ir.ops import END, Placeholder
from nncc.ir.rebuild import keep, rebuild
from nncc.ir.text.parser import parse
from nncc.ir.verifier import verify
from nncc.passes.driver import apply_rewrites
from nncc.passes.subgraphs import enters_subgraphs

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples/digits"


def graph_of(text):
    """The IR's text, with two conveniences.

    An operand may be a constant: `%[1,2]` is a list and `%(3)` a scalar, of int64, or of float32 if it has a point,
    or of the type that follows, as in `%(3:u8)`.
    A constant whose elements are left out gets seeded ones. They are positive if its name ends in `.var`, and span
    the range of bytes if they are integers.
    """
    numbers, lines = itertools.count(), []

    def declared(literal):
        name, (elements, _, dtype) = f"%literal.{next(numbers)}", literal[2].partition(":")
        dtype = dtype or ("f32" if re.search(r"\.|inf", elements) else "i64")
        count = "" if literal[1] == "(" else len(re.findall("[^,]+", elements))
        lines.append(f"{name} = constant [{elements.replace('END', str(END))}] : {dtype}[{count}]")
        return name

    for line in textwrap.dedent(text).splitlines():
        lines.append(re.sub(r"%([\[(])(.*?)[\])]", declared, line))
    return _with_weights(parse("\n".join(lines), fold=fold))


@enters_subgraphs
def _with_weights(graph):
    return rebuild(Builder(fold), graph, _drawn)


def _drawn(b, node, operands):
    if not isinstance(node.op, Placeholder):
        return keep(b, node, operands)
    name, type = node.output.name, node.op.type
    random = np.random.default_rng(zlib.crc32(name.encode()))
    if type.dtype.kind in "iu":
        return [b.constant(random.integers(-128, 128, type.shape).astype(type.dtype), type.dtype, name)]
    data = random.normal(0, 0.3, type.shape)
    return [b.constant(abs(data) + 0.5 if name.endswith(".var") else data, type.dtype, name)]


def reference(graph, feeds):
    return nncc.compile(graph, backend="interpreter", optimize=False).run(feeds)


def assert_close(results, expected, tolerance=1e-4):
    assert list(results) == list(expected)
    for name, wanted in expected.items():
        assert (results[name].shape, results[name].dtype) == (wanted.shape, wanted.dtype), name
        largest = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)
        np.testing.assert_allclose(
            results[name], wanted, rtol=tolerance, atol=tolerance * min(largest, 100) / 4 + 1e-6, err_msg=name
        )


def assert_within_steps(results, expected, steps=1):
    """For integers. Most must be equal, since only a tie may round the other way."""
    assert list(results) == list(expected)
    for name, wanted in expected.items():
        assert (results[name].shape, results[name].dtype) == (wanted.shape, wanted.dtype), name
        gaps = np.abs(results[name].astype(np.int64) - wanted)
        assert gaps.max() <= steps, name
        assert (gaps > 0).mean() < 0.1, name
        assert len(np.unique(wanted)) > 3, "the test's scales leave nothing to compare"


def assert_native_is_right(graph, feeds=None, **options):
    feeds = feeds or sample_inputs(graph)
    model = nncc.compile(graph, **options)
    assert_close(model.run(feeds), reference(graph, feeds))
    return model.profile(feeds)


def operations(graph):
    return [node.op.mnemonic for node in graph.nodes]


def check_pass(run, before, after, *, pins=False):
    """Compares the text, then runs both graphs.

    `run` is a pass or a list of rewrites. `after` is None if nothing may change, and else the new nodes as `nodes_of`
    gives them. `pins` says whether the new graph holds only for these input sizes.
    """
    graph = graph_of(before)
    text = str(graph)
    result = run(graph) if callable(run) else apply_rewrites(graph, run)
    verify(result)
    assert str(graph) == text
    assert _renumbered(nodes_of(result)) == _renumbered(nodes_of(graph) if after is None else _lines(after))
    assert result.pinned == (pins or graph.pinned)
    for seed in (0, 1):
        feeds = sample_inputs(graph, seed)
        # The second run takes the other side of each branch.
        feeds |= {name: ~flag for name, flag in feeds.items() if flag.dtype == bool and seed}
        assert_close(reference(result, feeds), reference(graph, feeds), 1e-5)
    return result


def nodes_of(graph):
    """The lines of the nodes and of a subgraph's `return`, without types. Constant settings stand in place."""
    literals, lines = {}, []
    for line in _lines(str(graph))[:-1]:
        if constant := re.fullmatch(r"(%\S+) = constant \[(.*)\] : (\w+)\[(\d*)\]", line):
            name, elements, dtype, count = constant.groups()
            if dtype == "i64" or name.startswith("%literal"):
                literals[name] = f"%[{elements}]" if count else f"%({elements})"
        elif not re.match(r"pinned|%\S+ = (input|constant) ", line):
            untyped = re.sub(r" : .*", "", line)
            lines.append(re.sub(r"%[\w.]+", lambda name: literals.get(name[0], name[0]), untyped))
    return lines


def _renumbered(lines):
    """Which numbers the builder gives to new values does not matter."""
    numbers = {}
    return [
        re.sub(r"%\w+\.\d+", lambda name: f"%t.{numbers.setdefault(name[0], len(numbers))}", line) for line in lines
    ]


def _lines(text):
    return [" ".join(line.split()) for line in text.strip().splitlines()]


def shape_of(text):
    """The first output's shape, as the IR spells it."""
    return str(graph_of(text).outputs[0].type).partition("[")[2][:-1]
