"""If, Loop and Scan, and the sequences and optionals that they pass around."""

import functools
from collections.abc import Sequence
from typing import Any

from nncc.errors import ModelError, ShapeError, UnsupportedError
from nncc.frontends.onnx.operators.registry import Ints, Subgraph, imports
from nncc.frontends.onnx.tensors import dtype_of
from nncc.ir import compose, ops, scan
from nncc.ir.builder import Builder
from nncc.ir.dims import differ
from nncc.ir.graph import Value
from nncc.ir.ops.control import without_identities
from nncc.ir.scan import Body, either_way
from nncc.ir.types import BOOL, INT64, OptionalType, SequenceType, TensorType


@imports("If")
def branch(b: Builder, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Value]:
    if condition.data is not None and condition.data.size == 1:
        b.pinned = True
        return (then_branch if condition.data.item() else else_branch).build(b, [])
    reserved = [*then_branch.names, *else_branch.names]
    return either_way(
        b, condition, lambda body: then_branch.build(body, []), lambda body: else_branch.build(body, []), reserved
    )


@imports("Loop")
def loop(b: Builder, trips: Value | None, going: Value | None, *carried: Value, body: Subgraph) -> Sequence[Value]:
    if body.output_count <= len(carried):
        raise ModelError(f"its body gives {body.output_count} values, too few for a condition and {len(carried)} more")

    def trip(inner: Body, index: Value, condition: Value, before: Sequence[Value]) -> Any:
        counters = [index, condition]
        for number, rank in enumerate(body.input_ranks[:2]):
            if rank == 1:
                counters[number] = inner.apply(ops.Unsqueeze(), counters[number], [0])
        again, *results = body.build(inner, [*counters, *before])
        # ONNX's text ignores `again` if there is no cond input. Its runtimes do not, and exporters rely on that.
        always_goes_on = without_identities(again) is counters[1] or again.number == 1
        if always_goes_on and trips is None and going is None:
            raise ModelError("it has neither a trip count nor a condition, so it would never end")
        return condition if always_goes_on else again, results[: len(carried)], results[len(carried) :]

    return scan.loop(b, trip, trips or b.constant(ops.END, INT64), going or b.constant(True, BOOL), carried, body.names)


@imports("Scan", since=9)
def scan_along_axes(
    b: Builder,
    *operands: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> Sequence[Value]:
    count = _state_count(operands, num_scan_inputs, body)
    sequences = []
    for x, axis, backward in _with_settings(operands[count:], scan_input_axes, scan_input_directions):
        x = compose.move_axis(b, x, axis, 0) if axis else x
        sequences.append(compose.flip(b, x, 0) if backward else x)
    if any(x.shape and sequences[0].shape and differ(x.shape[0], sequences[0].shape[0]) for x in sequences):
        raise ShapeError("the scanned inputs differ in length")

    def step(inner: Body, states: Sequence[Value], items: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        results = body.build(inner, [*states, *items])
        return results[:count], results[count:]

    results = scan.scan(b, step, operands[:count], sequences, body.names)
    outputs = list(results[:count])
    for y, axis, backward in _with_settings(results[count:], scan_output_axes, scan_output_directions):
        y = compose.flip(b, y, 0) if backward else y
        outputs.append(compose.move_axis(b, y, 0, axis) if axis else y)
    return outputs


@imports("Scan", since=8)
def scan_each_sample(
    b: Builder, lengths: Value | None, *operands: Value, body: Subgraph, num_scan_inputs: int, directions: Ints = ()
) -> Sequence[Value]:
    if lengths:
        raise UnsupportedError("sequence_lens is not supported; export the model for opset 9 or later")
    _state_count(operands, num_scan_inputs, body)

    def sample(inner: Body, states: Sequence[Value], items: Sequence[Value]) -> tuple[list[Value], Sequence[Value]]:
        return [], scan_along_axes(
            inner, *items, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )

    return scan.scan(b, sample, [], operands)


def _state_count(operands: Sequence[Value], scanned: int, body: Subgraph) -> int:
    if not 0 < scanned <= len(operands) or body.output_count < len(operands) - scanned:
        raise ModelError(f"num_scan_inputs {scanned} does not fit its {len(operands)} inputs and its body")
    return len(operands) - scanned


def _with_settings(values: Sequence[Value], axes: Ints, directions: Ints) -> list[tuple[Value, int, int]]:
    if {len(axes), len(directions)} - {0, len(values)}:
        raise ModelError(f"it needs one axis and one direction for each of {len(values)} scanned values")
    return list(zip(values, axes or [0] * len(values), directions or [0] * len(values), strict=True))


@imports("SequenceEmpty", since=11)
def sequence_empty(b: Builder, *, dtype: int = 1) -> Value:
    return b.apply(ops.Empty(SequenceType(TensorType(dtype_of(dtype), None))))


@imports("SequenceConstruct", since=11)
def sequence_construct(b: Builder, first: Value, *others: Value) -> Value:
    empty = b.apply(ops.Empty(SequenceType(first.tensor.with_shape(first.shape))))
    return functools.reduce(functools.partial(b.apply, ops.SequenceInsert()), (first, *others), empty)


@imports("SequenceInsert", since=11)
def sequence_insert(b: Builder, sequence: Value, item: Value, position: Value | None = None) -> Value:
    return b.apply(ops.SequenceInsert(), sequence, item, *filter(None, [position]))


@imports("SequenceErase", since=11)
def sequence_erase(b: Builder, sequence: Value, position: Value | None = None) -> Value:
    return b.apply(ops.SequenceErase(), sequence, position or -1)


@imports("SequenceAt", since=11)
def sequence_at(b: Builder, sequence: Value, position: Value) -> Value:
    return b.apply(ops.SequenceAt(), sequence, position)


@imports("SequenceLength", since=11)
def sequence_length(b: Builder, sequence: Value) -> Value:
    return b.apply(ops.SequenceLength(), sequence)


@imports("ConcatFromSequence", since=11)
def concat_from_sequence(b: Builder, sequence: Value, *, axis: int, new_axis: bool = False) -> Value:
    return b.apply(ops.SequenceJoin(axis, new_axis), sequence)


@imports("SplitToSequence", since=11)
def split_to_sequence(
    b: Builder, x: Value, split: Value | None = None, *, axis: int = 0, keepdims: bool = True
) -> Value:
    return b.apply(ops.SequenceSplit(axis), x, *([split] if split else [1] if keepdims else []))


@imports("Optional", since=15)
def optional(b: Builder, content: Value | None = None, *, type: Any = None) -> Value:
    if content:
        return b.apply(ops.OptionalOf(), content)
    if not isinstance(type, TensorType | SequenceType):
        raise ModelError("it needs an input or a type")
    return b.apply(ops.Empty(OptionalType(type)))


@imports("OptionalHasElement", since=15)
def optional_has_element(b: Builder, optional: Value | None = None) -> Value:
    return b.apply(ops.OptionalHas(), optional) if optional else b.constant(False, BOOL)


@imports("OptionalGetElement", since=15)
def optional_get_element(b: Builder, optional: Value) -> Value:
    return b.apply(ops.OptionalGet(), optional)
