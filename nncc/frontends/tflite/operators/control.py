"""Operators that run other subgraphs."""

from collections.abc import Sequence

from nncc.errors import ModelError
from nncc.frontends.tflite.operators.registry import Call, imports
from nncc.ir import compose, ops
from nncc.ir.builder import Builder
from nncc.ir.graph import Value
from nncc.ir.scan import Body, Way, either_way, loop
from nncc.ir.types import BOOL


@imports("IF")
def branch(
    b: Builder, condition: Value, *inputs: Value, call: Call, then_subgraph_index: int, else_subgraph_index: int
) -> Sequence[Value]:
    def way(index: int) -> Way:
        return lambda body: call(body, index, list(map(body.capture, inputs)))

    return either_way(b, condition, way(then_subgraph_index), way(else_subgraph_index))


@imports("WHILE")
def repeat(b: Builder, *inputs: Value, call: Call, cond_subgraph_index: int, body_subgraph_index: int) -> list[Value]:
    """All that the body reads is among its inputs. What it hands on unchanged, such as weights, is not carried."""

    def goes_on(b: Builder, values: Sequence[Value]) -> Value:
        verdicts = call(b, cond_subgraph_index, values)
        if len(verdicts) != 1 or verdicts[0].dtype != BOOL:
            raise ModelError("its condition must give one bool")
        return compose.scalar(b, verdicts[0])

    def with_carried(values: Sequence[Value], carried: Sequence[Value]) -> list[Value]:
        replaced = dict(zip(changing, carried, strict=True))
        return [replaced.get(index, value) for index, value in enumerate(values)]

    def trip(
        body: Body, number: Value, going: Value, before: Sequence[Value]
    ) -> tuple[Value, list[Value], list[Value]]:
        captured = [value if index in changing else body.capture(value) for index, value in enumerate(inputs)]
        after = call(body, body_subgraph_index, with_carried(captured, before))
        if len(after) != len(inputs):
            raise ModelError(f"its body takes {len(inputs)} values, but gives {len(after)}")
        return goes_on(body, after), [after[index] for index in changing], []

    changing = call.changed_places(body_subgraph_index, len(inputs))
    if not changing:
        raise ModelError("its body changes nothing, so it would never end")
    last = loop(b, trip, b.constant(ops.END), goes_on(b, inputs), [inputs[index] for index in changing])
    return with_carried(inputs, last)


@imports("STABLEHLO_COMPOSITE")
def composite(b: Builder, *inputs: Value, call: Call, decomposition_subgraph_index: int) -> Sequence[Value]:
    """Its name is only a hint for delegates."""
    return call(b, decomposition_subgraph_index, inputs)
