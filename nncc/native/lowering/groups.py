"""Finds a group's operands and the room for its result, and hands it to the lowering for its kind of layer."""

import functools
import math
from collections.abc import Sequence

from nncc.ir import ops
from nncc.ir.graph import Node, Value
from nncc.ir.layouts import channels_last
from nncc.ir.padding import Window
from nncc.native.lowering import bands, convolutions, lookups, maps, movement, products, windows, winograd
from nncc.native.lowering.expression import Expression
from nncc.native.lowering.fusion import Chain, Group
from nncc.native.lowering.placement import Placement
from nncc.native.lowering.schedule import Schedule, temporary
from nncc.native.lowering.winograd_choice import choose_schemes
from nncc.native.views import Region, View

_REDUCTIONS = {"sum": "add", "mean": "add", "product": "mul", "max": "max", "min": "min"}


def is_direct(schedule: Schedule, op: ops.Conv, node: Node) -> bool:
    """Whether `GroupLowering` will run a convolution as a plain matrix product."""
    data = node.inputs[1].data
    if data is None:
        return True
    weights = View.of(data)
    if convolutions.is_depthwise(weights, op.groups):
        return False
    return choose_schemes(schedule, op, weights, node.output.tensor.sizes) is None


class GroupLowering:
    """Each method that lowers a group gives the view of its result."""

    def __init__(self, schedule: Schedule, placement: Placement) -> None:
        self._schedule = schedule
        self._placement = placement
        self._view = placement.view
        self._channels_last: dict[Value, View] = {}

    def add(self, group: Group, chain: Chain | None) -> None:
        """`chain` ends in the group, if that is to run in bands."""
        self._schedule.layer = group.place.name
        value = group.output
        view = self._in_bands(chain) if chain else self._lower(group)
        self._placement.views[value] = view
        if value in self._placement.outputs:
            maps.copy(self._schedule, view, self._placement.outputs[value])

    def band_height(self, chain: Chain) -> int:
        pointwise, depthwise = chain
        depth = pointwise.node.inputs[0].tensor.sizes[1]
        return bands.band_height(self._schedule, pointwise.group.shape, depth, depthwise.op.window)

    def _lower(self, group: Group) -> View:
        layer = group.layer
        reserve = functools.partial(self._placement.reserve, group.output, any_order=True)
        if layer is None:
            destination = reserve(self._order(group))
            return self._compute(Expression([destination]), group, "elementwise")
        match op := layer.op:
            case ops.Conv() | ops.ConvTranspose():
                return self._convolve(group, op, layer)
            case ops.Pool():
                return self._pool(group, op, layer)
            case ops.MatMul():
                return self._matmul(group, layer)
            case ops.Reduce():
                return self._reduce(group, op, layer)
            case ops.Gather() | ops.GatherElements():
                x, indices = map(self._view, layer.inputs)
                return self._compute(lookups.gathered(op, x, indices, reserve), group, "gather")
            case ops.Resize():
                x = self._view(layer.inputs[0])
                resized = lookups.resized(self._schedule, op, x, layer.inputs[1], reserve)
                return self._compute(resized, group, "resize")
            case ops.Cumulative():
                x = self._view(layer.inputs[0])
                axis = layer.inputs[1].integers[0]
                destination = reserve(x.order)
                maps.running_totals(self._schedule, op, axis, x, destination)
                return destination
        return movement.move(self._schedule, self._placement, layer)

    def _compute(self, expression: Expression, group: Group, label: str) -> View:
        maps.compute(self._schedule, self._with_tail(expression, group), label)
        return expression.destination

    def _convolve(self, group: Group, op: ops.Conv | ops.ConvTranspose, layer: Node) -> View:
        schedule = self._schedule
        x = self._picture(layer.inputs[0])
        destination = self._reserve_picture(group)
        weights = self._view(layer.inputs[1])
        result = self._with_bias_and_tail(group, layer, destination)
        # Weights that are only a view of a constant were not yet known when the input's padding was decided.
        is_known = layer.inputs[1].data is not None
        if isinstance(op, ops.ConvTranspose):
            convolutions.transposed(schedule, x, weights, op.window, op.groups, result)
        elif is_known and convolutions.is_depthwise(weights, op.groups):
            windows.slide(schedule, "weigh", x, op.window, result, weights)
        elif is_known and (schemes := choose_schemes(schedule, op, weights, group.shape)):
            winograd.convolve(schedule, x, weights, op.window, schemes, result)
        else:
            grouped = convolutions.by_group(weights, op.groups)
            convolutions.direct(schedule, x, grouped, op.window, result)
        return destination

    def _pool(self, group: Group, op: ops.Pool, layer: Node) -> View:
        x = self._picture(layer.inputs[0])
        destination = self._reserve_picture(group)
        pooled = windows.pooled(op, x.shape[2:], destination)
        result = self._with_tail(pooled, group)
        is_max = op.kind is ops.Pooling.MAX
        windows.slide(self._schedule, "max" if is_max else "add", x, op.window, result)
        return destination

    def _matmul(self, group: Group, layer: Node) -> View:
        destination = self._placement.reserve(group.output, range(len(group.shape)))
        result = self._with_tail(Expression.of_result(destination), group)
        left, right = map(self._view, layer.inputs)
        products.matmul(self._schedule, left, right, result)
        return destination

    def _reduce(self, group: Group, op: ops.Reduce, layer: Node) -> View:
        shape = group.shape
        axes = _reduced_axes(layer, len(shape))
        kept = [axis for axis in range(len(shape)) if op.keep_axes or axis not in axes]
        # Reduced axes that stay have size 1, and go first so that they are not taken for the innermost.
        order = sorted(self._order(group), key=lambda axis: axis not in axes)
        kept_order = [kept.index(axis) for axis in order if axis in kept]
        destination = self._placement.reserve(layer.output, kept_order)

        full_rank = [1 if axis in axes else size for axis, size in enumerate(shape)]
        terms = Expression([destination.split(full_rank).broadcast(shape)])
        if group.elementwise:
            terms.extend(group.elementwise, {}, self._view)
        else:
            terms.load(self._view(layer.inputs[0]))
        count = math.prod(shape[axis] for axis in axes)
        divisor = count if op.kind is ops.Reduction.MEAN else 1
        maps.reduce(self._schedule, terms, _REDUCTIONS[op.kind.value], axes, divisor)
        return destination

    def _in_bands(self, chain: Chain) -> View:
        first, second = chain
        self._schedule.layer = first.group.place.name
        x = self._picture(first.node.inputs[0])
        matrix = convolutions.by_group(self._view(first.node.inputs[1]), 1)
        taps = self._view(second.node.inputs[1])
        destination = self._reserve_picture(second.group)
        # Each band puts its scratch in the place of this temporary, which so never gets room.
        expanded = self._with_bias_and_tail(first.group, first.node, temporary(first.group.shape))
        result = self._with_bias_and_tail(second.group, second.node, destination)

        def lower_band(sample: int, own: Schedule, between: View, needed: range, rows: range, window: Window) -> None:
            def band(cells: range, view: View) -> View:
                return view.sliced(0, range(sample, sample + 1)).sliced(2, cells)

            first_part = expanded.mapped(functools.partial(band, needed))
            first_part.views[0] = between
            convolutions.direct(own, band(needed, x), matrix, first.op.window, first_part)
            second_part = result.mapped(functools.partial(band, rows))
            windows.slide(own, "weigh", between, window, second_part, taps)

        samples, _, height, _ = second.group.shape
        band_rows = self.band_height(chain)
        for sample in range(samples):
            lower = functools.partial(lower_band, sample)
            bands.lower_in_bands(self._schedule, first.group.shape, height, band_rows, second.op.window, lower)
        return destination

    def _picture(self, value: Value) -> View:
        """The value with its channels innermost. If that takes a copy, all its readers share one."""
        if value not in self._channels_last:
            self._channels_last[value] = maps.with_innermost(self._schedule, self._view(value), 1)
        return self._channels_last[value]

    def _reserve_picture(self, group: Group) -> View:
        return self._placement.reserve(group.output, channels_last(len(group.shape)))

    def _with_bias_and_tail(self, group: Group, conv: Node, destination: View) -> Expression:
        bias = None
        if len(conv.inputs) > 2:
            bias = self._view(conv.inputs[2])
            bias = bias.split(bias.shape + (1,) * (destination.rank - 2))
        return self._with_tail(Expression.of_result(destination, bias), group)

    def _with_tail(self, expression: Expression, group: Group) -> Expression:
        known = {group.layer.output: expression.last} if group.layer else {}
        expression.extend(group.elementwise, known, self._view)
        return expression

    def _order(self, group: Group) -> Sequence[int]:
        """That of the largest operand, with the back end's own layouts before the caller's."""
        placed = self._placement.views
        operands = [value for node in group.elementwise for value in node.inputs]
        if not operands:  # a Reduce alone
            operands.append(group.last.inputs[0])
        views = [placed[value] for value in operands if value in placed]
        best = max(views, key=_precedence, default=None)
        if best is None or best.size < math.prod(group.shape):
            return range(len(group.shape))
        return best.broadcast(group.shape).order


def _precedence(view: View) -> tuple[int, bool]:
    return view.size, view.buffer.region is Region.ARENA


def _reduced_axes(reduce: Node, rank: int) -> Sequence[int]:
    if len(reduce.inputs) == 1:
        return range(rank)
    return [axis % rank for axis in reduce.inputs[1].integers]
