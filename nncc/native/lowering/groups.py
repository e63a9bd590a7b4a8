"""Finds a group's operands and the room for its result, and hands it to the lowering for its kind of layer."""

import functools
from collections.abc import Sequence

from nncc.errors import located
from nncc.ir import ops
from nncc.ir.graph import Node, Value
from nncc.ir.layouts import channels_last
from nncc.native.lowering.expression import Expression
from nncc.native.lowering.fusion import Chain, Group, chains, fuse
from nncc.native.lowering.layers import (
    bands,
    convolutions,
    lookups,
    maps,
    movement,
    narrow,
    picks,
    products,
    reductions,
    transformer,
    windows,
    winograd,
)
from nncc.native.lowering.placement import Placement
from nncc.native.lowering.schedule import Schedule
from nncc.native.numbers import Number, product, typical
from nncc.native.tracing.primitives import (
    Appended,
    Attended,
    Counting,
    NarrowMatMul,
    Normalized,
    Picked,
    Resample,
    RoundedToBytes,
    Slide,
    Winograd,
)
from nncc.native.views import Region, View

_REDUCTIONS = {"sum": "add", "mean": "add", "product": "mul", "max": "max", "min": "min"}


class GroupLowering:
    """Each method that lowers a group gives the view of its result."""

    def __init__(self, schedule: Schedule, placement: Placement) -> None:
        self._schedule = schedule
        self._placement = placement
        self._view = placement.view
        self._shape = schedule.variables.shape
        self._channels_last: dict[Value, View] = {}

    def add(self, nodes: Sequence[Node]) -> None:
        """The nodes between two barriers."""
        placement = self._placement
        placement.horizon = set(nodes)
        for shape, dtype in dict.fromkeys((self._shape(node.output), node.output.dtype) for node in nodes):
            self._schedule.require_allowed(shape, dtype)
        groups = fuse(nodes, placement.readers, placement.results)
        # Both layers of a chain that may run in bands are lowered when the second one's turn comes.
        candidates = chains(groups, placement.readers, placement.results)
        banded = [chain for chain in candidates if self._band_rows(chain) != 0]
        chain_ending_in = {chain.depthwise: chain for chain in banded}
        postponed = {chain.pointwise for chain in banded}
        for group in groups:
            if group not in postponed:
                chain = chain_ending_in.get(group)
                with located(group.place):
                    self._finish(group.output, self._chain(chain) if chain else self._lower(group))

    def _finish(self, value: Value, view: View) -> None:
        self._placement.put(value, view)
        room = self._placement.rooms.get(value)
        if room and isinstance(wanted := room(), View):
            maps.copy(self._schedule, view, wanted)
            self._placement.delivered[value] = room

    def _lower(self, group: Group) -> View:
        schedule = self._schedule
        schedule.layer = group.place.name
        layer = group.layer
        reserve = functools.partial(self._placement.reserve, group.output, any_order=True)
        if layer is None:
            destination = reserve(self._order(group))
            return self._compute(Expression([destination]), group, "elementwise")
        match op := layer.op:
            case ops.Conv() | ops.ConvTranspose() | Winograd() | Slide():
                return self._windowed(group, layer)
            case ops.MatMul() | NarrowMatMul() | Normalized():
                return self._by_rows(group, layer)
            case Attended() | Appended() | RoundedToBytes() | Picked():
                return self._without_tail(layer)
            case ops.Reduce():
                return self._reduce(group, op, layer)
            case ops.Gather() | ops.GatherElements() | ops.GatherNd():
                x, indices = map(self._view, layer.inputs)
                return self._compute(lookups.gathered(op, x, indices, reserve), group, "gather")
            case ops.ScatterElements() | ops.ScatterNd():
                x, indices, updates = map(self._view, layer.inputs)
                destination = reserve(x.order)
                lookups.scatter(schedule, op, x, indices, updates, destination)
                return destination
            case Resample():
                x, *tables = map(self._view, layer.inputs)
                return self._compute(lookups.resampled(schedule, op, x, tables, reserve), group, "resize")
            case Counting():
                numbers = Expression([reserve([0])])
                numbers.count(0, layer.output.dtype)
                return self._compute(numbers, group, "range")
            case ops.Cumulative():
                x = self._view(layer.inputs[0])
                destination = reserve(x.order)
                reductions.running_totals(schedule, op, layer.inputs[1].integers[0], x, destination)
                return destination
        return movement.move(schedule, self._placement, layer)

    def _compute(self, expression: Expression, group: Group, label: str) -> View:
        maps.compute(self._schedule, self._with_tail(expression, group), label)
        return expression.destination

    def _windowed(self, group: Group, layer: Node) -> View:
        schedule = self._schedule
        x = self._picture(layer.inputs[0])
        destination = self._reserve_picture(group)
        weights = [self._view(value) for value in layer.inputs[1:2]]
        result = self._with_bias_and_tail(group, destination)
        match op := layer.op:
            case Slide():
                windows.slide(schedule, op, x, self._pads(op), result, *weights)
            case Winograd():
                winograd.convolve(schedule, x, weights[0], op, self._pads(op), result)
            case ops.ConvTranspose():
                convolutions.transposed(schedule, x, weights[0], op.window, op.groups, result)
            case ops.Conv():
                convolutions.direct(schedule, x, weights[0].divided(0, op.groups), op.window, result)
        return destination

    def _pads(self, op: Slide | Winograd) -> list[Number]:
        """Those before each spatial axis."""
        return [self._schedule.variables.number(before) for before, _ in op.window.pads or ()]

    def _by_rows(self, group: Group, layer: Node) -> View:
        destination = self._placement.reserve(group.output, range(len(group.shape or ())))
        result = self._with_tail(Expression.of_result(destination), group)
        operands = list(map(self._view, (group.residual or layer).inputs))
        match op := layer.op:
            case NarrowMatMul():
                narrow.matmul(self._schedule, operands[0], op.matrix, result)
            case Normalized():
                transformer.normalize(self._schedule, op, operands, result)
            case _:
                products.matmul(self._schedule, operands[0], operands[1], result)
        return destination

    def _without_tail(self, layer: Node) -> View:
        destination = self._placement.reserve(layer.output, range(len(layer.output.shape or ())))
        operands = list(map(self._view, layer.inputs))
        match op := layer.op:
            case Attended():
                transformer.attend(self._schedule, op.op, operands, destination, has_bias=layer.inputs[3].number != 0)
            case Appended():
                past, new, *starts = operands
                transformer.append(self._schedule, op.axis, past, new, next(iter(starts), None), destination)
            case Picked():
                picks.pick(self._schedule, op.kernel, operands, destination)
            case RoundedToBytes():
                narrow.round_to_bytes(self._schedule, op.block, operands[0], destination)
        return destination

    def _reduce(self, group: Group, op: ops.Reduce, layer: Node) -> View:
        shape = self._shape(layer.inputs[0])
        axes = _reduced_axes(layer, len(shape))
        kept = [axis for axis in range(len(shape)) if op.keep_axes or axis not in axes]
        # Reduced axes that stay have size 1, and go first so that they are not taken for the innermost.
        order = sorted(self._order(group), key=lambda axis: axis not in axes)
        kept_order = [kept.index(axis) for axis in order if axis in kept]
        destination = self._placement.reserve(layer.output, kept_order)

        strides = [0 if axis in axes else destination.strides[kept.index(axis)] for axis in range(len(shape))]
        terms = Expression([destination.laid_out(shape, strides)])
        if group.elementwise:
            terms.extend(group.elementwise, {}, self._view)
        else:
            terms.load(self._view(layer.inputs[0]))
        divisor = product(shape[axis] for axis in axes) if op.kind is ops.Reduction.MEAN else 1
        reductions.reduce(self._schedule, terms, _REDUCTIONS[op.kind.value], axes, divisor)
        return destination

    def _band_rows(self, chain: Chain) -> Number:
        pointwise, depthwise = map(_layer_of, chain)
        assert isinstance(depthwise.op, Slide)
        depth = pointwise.inputs[1].tensor.sizes[1]
        return bands.band_rows(self._schedule, self._shape(chain.pointwise.output), depth, depthwise.op.window)

    def _chain(self, chain: Chain) -> View:
        schedule = self._schedule
        pointwise, depthwise = map(_layer_of, chain)
        assert isinstance(depthwise.op, Slide)
        schedule.layer = chain.pointwise.place.name
        x = self._picture(pointwise.inputs[0])
        destination = self._reserve_picture(chain.depthwise)
        rows = self._band_rows(chain)
        for in_bands in schedule.cases(bands.pays(rows)):
            if not in_bands:
                self._placement.put(chain.pointwise.output, self._lower(chain.pointwise))
                self._lower(chain.depthwise)
                continue
            # Each band puts its scratch in the place of this temporary, which so never gets room.
            between = schedule.temporary(self._shape(chain.pointwise.output))
            first = self._banded_layer(chain.pointwise, between)
            second = self._banded_layer(chain.depthwise, destination)
            bands.lower(schedule, x, first, second, depthwise.op.window, self._pads(depthwise.op), rows)
        return destination

    def _banded_layer(self, group: Group, destination: View) -> bands.Layer:
        weights = self._view(_layer_of(group).inputs[1])
        return bands.Layer(weights, self._with_bias_and_tail(group, destination))

    def _picture(self, value: Value) -> View:
        """The value with its channels innermost. If that takes a copy, all its readers share one."""
        if value not in self._channels_last:
            self._channels_last[value] = maps.with_innermost(self._schedule, self._view(value), 1)
        return self._channels_last[value]

    def _reserve_picture(self, group: Group) -> View:
        return self._placement.reserve(group.output, channels_last(len(group.shape or ())))

    def _with_bias_and_tail(self, group: Group, destination: View) -> Expression:
        bias = None
        for value in _layer_of(group).inputs[2:]:
            bias = self._view(value)
            bias = bias.with_ones(bias.shape + (1,) * (destination.rank - 2))
        return self._with_tail(Expression.of_result(destination, bias), group)

    def _with_tail(self, expression: Expression, group: Group) -> Expression:
        known = {group.layer.output: expression.last} if group.layer else {}
        expression.extend(group.elementwise, known, self._view)
        return expression

    def _order(self, group: Group) -> Sequence[int]:
        """That of the largest operand, with the back end's own layouts before the caller's."""
        shape = list(map(self._schedule.variables.number, group.shape or ()))
        operands = [value for node in group.elementwise for value in node.inputs]
        if not operands:  # a Reduce alone
            operands.append(group.last.inputs[0])
        views = [self._view(value) for value in operands if self._placement.has(value)]
        best = max(views, key=_precedence, default=None)
        if best is None or typical(best.size) < typical(product(shape)):
            return range(len(shape))
        return best.broadcast(shape).order


def _layer_of(group: Group) -> Node:
    assert group.layer is not None
    return group.layer


def _precedence(view: View) -> tuple[int, bool]:
    return typical(view.size), view.buffer.region is Region.ARENA


def _reduced_axes(reduce: Node, rank: int) -> Sequence[int]:
    if len(reduce.inputs) == 1:
        return range(rank)
    return [axis % rank for axis in reduce.inputs[1].integers]
