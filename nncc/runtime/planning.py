"""Makes the plan for one signature. It is the only part of the runtime that imports the compiler."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from nncc import native, passes
from nncc.errors import located
from nncc.execution.program import Program
from nncc.ir.graph import Graph, Node, Value
from nncc.ir.ops import Loop
from nncc.ir.types import TensorType
from nncc.native.lowering.memo import Notes
from nncc.native.plan.text import format_plan
from nncc.native.plan.verifier import verify
from nncc.passes.dead_code import needed_nodes
from nncc.runtime.blueprint import Blueprint
from nncc.runtime.executor import Executor, Native, Stage, Stages
from nncc.runtime.header import FREE, Header, Port
from nncc.runtime.specialize import deciding_inputs, specialize
from nncc.runtime.stages import Interpreted, Repeated


def prepared(graph: Graph, *, optimize: bool) -> Blueprint:
    with located(graph.source):
        graph.require_weights()
        return _blueprint(passes.optimize(graph) if optimize else graph)


def _blueprint(graph: Graph) -> Blueprint:
    ports = tuple(map(_port, graph.inputs))
    output_names = tuple(value.name for value in graph.outputs)
    deciding = tuple(deciding_inputs(graph.nodes, graph.inputs))
    return Blueprint(Header(ports, output_names, deciding, graph.source), graph)


def _port(value: Value) -> Port:
    if value.shape is None:
        return Port(value.name, value.dtype, None)
    return Port(value.name, value.dtype, tuple(size if isinstance(size, int) else FREE for size in value.shape))


class _Division(NamedTuple):
    """A graph at one signature, in parts that run one after the other."""

    inputs: list[Value]
    parts: list[tuple[Graph, bool]]
    """Each with whether it is native."""
    rest: Executor | None
    """For what has to wait for sizes that only the run reveals."""
    passed: list[Value]
    """What the rest is given."""
    outputs: list[Value]


class Planner:
    def __init__(self, threads: int, notes: Notes | None = None) -> None:
        self.compiler = native.Compiler(threads)
        self._bodies: dict[Graph, Executor] = {}
        if notes:
            self.compiler.memo.adopt(notes)

    def plan(self, executor: Executor, operands: Sequence[Any]) -> Stages:
        division = _divided(executor, operands)
        slots = {value: index for index, value in enumerate(division.inputs)}

        def slots_of(values: Sequence[Value]) -> list[int]:
            return [slots.setdefault(value, len(slots)) for value in values]

        stages: list[tuple[Stage, list[int], list[int]]] = []
        fresh: set[Value] = set()
        for part, is_native in division.parts:
            stages.append((self._stage(part, is_native), slots_of(part.inputs), slots_of(part.outputs)))
            fresh.update(part.outputs if is_native else ())
        if division.rest:
            late = division.rest.blueprint.graph.outputs
            stages.append((division.rest, slots_of(division.passed), slots_of(late)))
            fresh.update(late)
        results = []
        for value, slot in zip(division.outputs, slots_of(division.outputs), strict=True):
            results.append((slot, value in fresh))
            fresh.discard(value)
        return Stages(stages, [value.data for value in slots][len(division.inputs) :], results)

    def text(self, blueprint: Blueprint, operands: Sequence[Any]) -> str:
        """The native parts as plans, which are verified, and the others as graphs. Nothing is compiled."""
        division = _divided(Executor(blueprint, name=None), operands)
        texts = []
        for part, is_native in division.parts:
            if is_native:
                plan = self.compiler.lower(part)
                verify(plan)
                texts.append(format_plan(plan))
            else:
                texts.append(f"# not native\n{part}")
        if division.rest:
            texts.append(f"# planned once the data has revealed its sizes\n{division.rest.blueprint.graph}")
        return "\n\n".join(texts) or "# nothing is computed"

    def _stage(self, graph: Graph, is_native: bool) -> Stage:
        if is_native:
            return Native(Program(self.compiler.compile(graph)))
        op = graph.nodes[0].op
        if not isinstance(op, Loop):
            return Interpreted(graph)
        if op.body not in self._bodies:
            self._bodies[op.body] = Executor(_blueprint(op.body), name=object())
        return Repeated(graph, op, self._bodies[op.body])


def _divided(executor: Executor, operands: Sequence[Any]) -> _Division:
    graph = executor.blueprint.graph
    specialized = specialize(graph.nodes, {**executor.known, **_bound(executor.blueprint, operands)})
    values = specialized.values
    deferred = needed_nodes(specialized.deferred, graph.outputs)
    waiting = {value for node in deferred for value in node.outputs}
    outputs = [value if value in waiting else values.get(value, value) for value in graph.outputs]

    read = dict.fromkeys(value for node in deferred for value in node.inputs if value in values)
    rest_inputs = tuple(value for value in read if values[value].data is None and value not in waiting)
    rest = None
    if deferred:
        late = tuple(dict.fromkeys(value for value in outputs if value in waiting))
        constants = {value: values[value] for value in read if values[value].data is not None}
        rest = Executor(_blueprint(Graph(rest_inputs, tuple(deferred), late)), object(), constants)
    passed = [values[value] for value in rest_inputs]

    wanted = [*outputs, *passed]
    parts = list(_partition(needed_nodes(specialized.ready, wanted), wanted))
    return _Division([values[value] for value in graph.inputs], parts, rest, passed, outputs)


def _bound(blueprint: Blueprint, operands: Sequence[Any]) -> Mapping[Value, Value]:
    """Each input with its operand's shape and, if the plan depends on them, its contents."""
    bound = {}
    for index, (value, operand) in enumerate(zip(blueprint.graph.inputs, operands, strict=True)):
        if index in blueprint.header.deciding:
            bound[value] = Value(value.name, TensorType.of(operand, operand.size), data=operand.copy())
        elif isinstance(value.type, TensorType):
            bound[value] = Value(value.name, value.type.with_shape(operand.shape))
        else:
            bound[value] = Value(value.name, value.type)
    return bound


def _partition(nodes: Sequence[Node], outputs: Sequence[Value]) -> Iterator[tuple[Graph, bool]]:
    """Graphs to run in order, each with whether it is native. A Loop is a graph of its own."""
    turns: dict[Value, int] = {}
    groups: defaultdict[int, list[Node]] = defaultdict(list)
    for node in nodes:
        earliest = max((turns.get(value, 0) for value in node.inputs), default=0)
        # Even turns are the interpreter's, odd ones are native.
        turn = earliest + (earliest % 2 != native.supports(node))
        groups[turn].append(node)
        turns.update(dict.fromkeys(node.outputs, turn))
    ordered = [(run, turn % 2 == 1) for turn in sorted(groups) for run in _apart_from_loops(groups[turn])]
    homes = {value: run for run, _ in ordered for node in run for value in node.outputs}
    crossing = {value for run, _ in ordered for node in run for value in node.inputs if homes.get(value) is not run}
    crossing.update(outputs)
    for run, is_native in ordered:
        read = dict.fromkeys(value for node in run for value in node.inputs)
        inputs = tuple(value for value in read if homes.get(value) is not run and value.data is None)
        results = tuple(value for node in run for value in node.outputs if value in crossing)
        yield Graph(inputs, tuple(run), results), is_native


def _apart_from_loops(nodes: list[Node]) -> Iterator[list[Node]]:
    run: list[Node] = []
    for node in nodes:
        if isinstance(node.op, Loop):
            yield from [run, [node]] if run else [[node]]
            run = []
        else:
            run.append(node)
    yield from [run] if run else []
