"""Which memory a call touches, worked out from its arguments as its kernel reads them."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from nncc.ir.types import DTYPES, INT64
from nncc.native.codegen.quantized import TABLE_BYTES
from nncc.native.kernels.append import STARTS, AppendKernel
from nncc.native.kernels.attention import ROLES, AttentionKernel
from nncc.native.kernels.elementwise import Elementwise
from nncc.native.kernels.formula import Entry, Formula, Lookup
from nncc.native.kernels.narrow import BLOCK_TRAILER, NarrowProduct, Rounding
from nncc.native.kernels.norm import Norm
from nncc.native.kernels.operands import DETAIL_WORDS
from nncc.native.kernels.product import Product
from nncc.native.kernels.ranking import Best, Suppression, Truths
from nncc.native.kernels.reduction import ReductionKernel
from nncc.native.kernels.running_total import RunningTotal
from nncc.native.kernels.scatter import Scatter
from nncc.native.kernels.window import OuterAxis, WindowKernel
from nncc.native.kernels.winograd import Tiling, WinogradInput, WinogradOutput
from nncc.native.numbers import Number, ceil_div, least, less, most, product
from nncc.native.views import FLOAT_BYTES, Address, Axis, View, cells_of

Walk = list[tuple[Number, Number]]
"""From the outermost axis to the innermost, each one's size and stride, in elements."""


class Reach(NamedTuple):
    """The elements at each of the offsets, along all the axes."""

    address: Address
    axes: Walk
    itemsize: int = FLOAT_BYTES
    offsets: Sequence[Number] = (0,)

    @classmethod
    def of(cls, view: View) -> "Reach":
        return cls(view.address, list(zip(view.shape, view.strides, strict=True)), view.dtype.itemsize)


class Reaches(NamedTuple):
    operands: list[Reach]
    """The formula's, if there is one. The first is written, and all else is read."""
    others: dict[str, Reach]
    parts: Number
    """How many it takes to do all the work."""
    blockings: Sequence[tuple[Number, Number, Number]] = ()
    """An extent, a block's length, and how many blocks the kernel is told that this makes."""


@functools.singledispatch
def reaches(kernel: object, a: Any, lanes: int) -> Reaches:
    raise NotImplementedError(f"it is not known what {kernel} touches")


@reaches.register
def _elementwise(kernel: Elementwise, a: Any, lanes: int) -> Reaches:
    planes = _space(a.planes)
    operands = _operands(kernel.formula, a, [*planes, (a.rows, a.row_strides)], a.columns)
    blockings = (a.rows, a.block_rows, a.row_blocks), (a.columns, a.block_columns, a.column_blocks)
    return Reaches(operands, {}, cells_of(planes) * a.row_blocks * a.column_blocks, blockings)


@reaches.register
def _scatter(kernel: Scatter, a: Any, lanes: int) -> Reaches:
    operands = _operands(kernel.formula, a, _space(a.space), a.columns)
    return Reaches(operands, {"old": operands[0]}, less(0, a.rows * a.columns))


@reaches.register
def _reduction(kernel: ReductionKernel, a: Any, lanes: int) -> Reaches:
    _, *read = _operands(kernel.formula, a, [*_space(a.kept), *_space(a.reduced)], a.columns)
    # Even where there are no terms, the results are written.
    written, *_ = _operands(kernel.formula, a, _space(a.kept), 1 if kernel.reduces_columns else a.columns)
    return Reaches([written, *read], {}, ceil_div(a.results, a.block_results) * a.column_blocks)


@reaches.register
def _running_total(kernel: RunningTotal, a: Any, lanes: int) -> Reaches:
    space = _space(a.space)
    itemsize = DTYPES[kernel.dtype].itemsize
    destination = Reach(a.destination, _walk(space, 0), itemsize)
    source = Reach(a.source, _walk(space, 1), itemsize)
    return Reaches([destination], {"source": source}, cells_of(space[:-1]) * less(0, space[-1][0]))


@reaches.register
def _pick(kernel: Best | Suppression | Truths, a: Any, lanes: int) -> Reaches:
    destination, source, *others = a.addresses
    itemsize = DTYPES[kernel.dtype].itemsize
    read = {"source": Reach(source, [(a.lines * a.length, 1)], itemsize)}
    if others:
        read["boxes"] = Reach(others[0], [(a.lines // most(a.group, 1) * a.length * 4, 1)])
    return Reaches([Reach(destination, [(a.lines * a.most, 1)], INT64.itemsize)], read, a.lines * less(0, a.most))


@reaches.register
def _product(kernel: Product, a: Any, lanes: int) -> Reaches:
    space = _space(a.space)
    width = kernel.vectors * lanes
    dot = kernel.dot
    coding = kernel.coding if isinstance(kernel, NarrowProduct) else None
    depth = a.tap_count * (ceil_div(a.depth, dot.count) + (coding.header_words if coding else 0))
    run = a.depth + (BLOCK_TRAILER if coding and coding.byte_dot else 0)
    matrix = [(depth, a.right_stride), (a.columns, 1)]
    if kernel.is_packed:
        panel_width = width // kernel.panels
        matrix = [(ceil_div(a.columns, panel_width), a.right_stride), (depth * panel_width, 1)]
    others = {
        "left": Reach(a.left, [*_walk(space, -2), (run, 1)], DTYPES[dot.left].itemsize, a.taps),
        "right": Reach(a.right, [*_walk(space, -1), *matrix], dot.word_bytes),
    }
    parts = cells_of(space) // most(a.rows, 1) * a.row_blocks * a.panel_blocks
    blockings = (a.rows, a.block_rows, a.row_blocks), (a.columns, a.block_panels * width, a.panel_blocks)
    return Reaches(_operands(kernel.formula, a, space, a.columns), others, parts, blockings)


@reaches.register
def _rounding(kernel: Rounding, a: Any, lanes: int) -> Reaches:
    rows = _space(a.space)
    destination = Reach(a.destination, [*_walk(rows, 0), (a.blocks * (kernel.block + BLOCK_TRAILER), 1)], 1)
    source = Reach(a.source, [*_walk(rows, 1), (a.blocks * kernel.block, 1)])
    return Reaches([destination], {"source": source}, cells_of(rows))


@reaches.register
def _norm(kernel: Norm, a: Any, lanes: int) -> Reaches:
    rows = _space(a.space)
    named = enumerate(zip(("source", "residual"), a.sources, strict=False), len(a.addresses))
    sources = {role: Reach(start, [*_walk(rows, number), (kernel.columns, 1)]) for number, (role, start) in named}
    return Reaches(_operands(kernel.formula, a, rows, kernel.columns), sources, ceil_div(a.rows, a.block_rows))


@reaches.register
def _append(kernel: AppendKernel, a: Any, lanes: int) -> Reaches:
    space = _space(a.space)
    cache, past, new = (
        Reach(a.addresses[role], [*_walk(space, role), cells, (a.cell_size, 1)], kernel.itemsize)
        for role, cells in enumerate(zip(a.lengths, a.cell_strides, strict=True))
    )
    starts = {"starts": Reach(a.addresses[STARTS], _walk(space, STARTS), INT64.itemsize)} if kernel.has_starts else {}
    return Reaches([cache], {"past": past, "new": new, **starts}, cells_of(space))


@reaches.register
def _attention(kernel: AttentionKernel, a: Any, lanes: int) -> Reaches:
    space = _space(a.space)
    stored = DTYPES[kernel.stored].itemsize
    matrices = [
        (a.queries, kernel.width, FLOAT_BYTES),
        (a.queries, kernel.depth, FLOAT_BYTES),
        (a.keys, kernel.depth, stored),
        (a.keys, kernel.width, stored),
        (a.queries, a.keys, FLOAT_BYTES),
        *[(a.queries, 1, INT64.itemsize)] * 2,
    ]
    result, *read = (
        Reach(a.addresses[n], [*_walk(space, n), (rows, a.row_strides[n]), (columns, a.column_strides[n])], itemsize)
        for n, (rows, columns, itemsize) in enumerate(matrices)
    )
    return Reaches([result], dict(zip(ROLES[1:], read, strict=True)), cells_of(space) * a.query_blocks)


@reaches.register
def _window(kernel: WindowKernel, a: Any, lanes: int) -> Reaches:
    """The source is given whole, though a stride may skip some of its cells."""
    outer = [OuterAxis(*words) for words in _rows_of(a.axes, len(OuterAxis._fields))]
    samples = a.lines // most(product(axis.outputs for axis in outer), 1)
    lines = [(samples, a.sample_stride), *((axis.inputs, axis.input_stride) for axis in outer)]
    cells = [*lines, (a.inputs, a.pixel_strides[-1]), (kernel.stack, a.stack_stride), (a.channels, 1)]
    itemsize = DTYPES[kernel.dtype].itemsize
    others = {
        "source": Reach(a.source, cells, itemsize),
        "padding": Reach(a.padding, [(least(a.channels, lanes), 1)], itemsize),
    }
    if kernel.operation == "weigh":
        words = ceil_div(a.channels, lanes) * lanes * a.tap_count
        others["weights"] = Reach(a.weights, [(words, 1)], kernel.dot.word_bytes)
    operands = _operands(kernel.formula, a, [*_space(a.space), (a.outputs, a.pixel_strides)], a.channels)
    return Reaches(operands, others, ceil_div(a.lines, a.block_lines) * less(0, a.outputs))


@reaches.register
def _winograd_input(kernel: WinogradInput, a: Any, lanes: int) -> Reaches:
    itemsize = DTYPES[kernel.dtype].itemsize
    others = {
        "source": Reach(a.addresses[0], [*_walk(_picture(a), 0), (a.channels, 1)], itemsize),
        "padding": Reach(a.zeros, [(a.channels, 1)], itemsize),
    }
    return Reaches(
        [_transformed(kernel, a)._replace(itemsize=max(itemsize, 2))], others, ceil_div(a.tiles, a.block_tiles)
    )


@reaches.register
def _winograd_output(kernel: WinogradOutput, a: Any, lanes: int) -> Reaches:
    operands = _operands(kernel.formula, a, _picture(a), a.channels)
    return Reaches(operands, {"source": _transformed(kernel, a)}, ceil_div(a.tiles, a.block_tiles))


def _picture(a: Any) -> list[Axis]:
    down, across = (Tiling(*words) for words in _rows_of(a.tilings, len(Tiling._fields)))
    sizes = a.tiles // most(down.tiles * across.tiles, 1), down.size, across.size
    strides = zip(*_rows_of(a.strides, len(sizes)), strict=True)
    return list(zip(sizes, strides, strict=True))


def _transformed(kernel: WinogradInput | WinogradOutput, a: Any) -> Reach:
    """Without a stride between them, all blocks take turns in the room of one."""
    positions = math.prod(scheme.cells for scheme in kernel.schemes)
    tiles = a.tiles if a.block_stride != 0 else least(a.block_tiles, a.tiles)
    return Reach(a.transformed, [(positions, a.position_stride), (tiles, a.channels), (a.channels, 1)])


def _operands(formula: Formula, a: Any, space: Sequence[Axis], columns: Number) -> list[Reach]:
    details = _rows_of(a.details, DETAIL_WORDS)
    operands = []
    for number, (access, (step, _, _)) in enumerate(zip(formula.accesses, details, strict=True)):
        rows = [] if access.is_fixed else _walk(space, number)
        axes = [*rows, (columns, step if access.step is None else access.step)]
        operands.append(Reach(a.addresses[number], axes, DTYPES[access.dtype].itemsize))
    for lookup in (term for term in formula.terms if isinstance(term, Lookup)):
        # An index may point anywhere along its axis.
        for table in lookup.tables:
            _, stride, size = details[table]
            operands[lookup.operand].axes.insert(0, (size, stride))
    for entry in (term for term in formula.terms if isinstance(term, Entry)):
        operands[entry.operand].axes.append((TABLE_BYTES, 1))
    return operands


def _space(words: Sequence[Any]) -> list[Axis]:
    """The reverse of `space_words`."""
    rank, *rest = words
    axes = _rows_of(rest, len(rest) // rank) if rank else []
    return [(size, tuple(strides)) for size, *strides in reversed(axes)]


def _walk(space: Sequence[Axis], operand: int) -> Walk:
    return [(size, strides[operand]) for size, strides in space]


def _rows_of(words: Sequence[Number], length: int) -> list[Sequence[Number]]:
    return [words[start : start + length] for start in range(0, len(words), length)]
