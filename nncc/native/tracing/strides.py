"""A convolution of stride 2 as a sum of convolutions of stride 1, one for each phase, so that Winograd serves it."""

import itertools

from nncc.ir import ops
from nncc.ir.graph import Node, Value
from nncc.ir.ops import PadMode
from nncc.ir.padding import Window
from nncc.ir.types import FLOAT32
from nncc.native.tracing.draft import Draft, shape_of
from nncc.native.tracing.movement import with_borders
from nncc.native.tracing.primitives import Strided
from nncc.native.tracing.windows import pads_of, typical_shape
from nncc.native.tracing.winograd_choice import pays_by_phases


def by_phases(b: Draft, op: ops.Conv, node: Node) -> Value | None:
    x, weights, *bias = node.inputs
    window = op.window
    is_plain = x.dtype == FLOAT32 and op.groups == 1 and window.strides == (2, 2) and window.kernel == window.spans
    if not is_plain or weights.data is None or min(window.kernel) < 2 or node.output.name in b.delicate:
        return None
    phases = {
        (row, column): weights.data[..., row::2, column::2] for row, column in itertools.product(range(2), repeat=2)
    }
    if not pays_by_phases(b.target, op, weights.data, list(phases.values()), typical_shape(node.output)):
        return None
    padded = with_borders(b, x, PadMode.CONSTANT, pads_of(window, x))
    sizes = shape_of(node.output)[2:]
    terms: list[Value] = []
    for first, taps in phases.items():
        kernel = taps.shape[2:]
        shape = *shape_of(x)[:2], *(size + count - 1 for size, count in zip(sizes, kernel, strict=True))
        cells = b.emit(Strided((0, 0, *first), (1, 1, 2, 2)), [padded], x.tensor.with_shape(shape))
        term = b.apply(ops.Conv(Window(kernel)), cells, taps.copy(), *(() if terms else bias))
        terms.append(b.add(term, terms[-1]) if terms else term)
    return terms[-1]
