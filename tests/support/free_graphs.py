"""Random graphs with free sizes, made of the ops that change shapes and of the arithmetic that exporters write."""

import contextlib

import numpy as np

from nncc import NnccError
from nncc.ir import compose, ops, scan
from nncc.ir.input_shapes import override_shapes
from nncc.ir.ops import Binary, Compare, Unary
from nncc.ir.types import BOOL, FLOAT32, INT32, INT64, TensorType
from tests.support.random_graphs import Maker

INPUTS = {"x": ("n", 2, "h", "w"), "twin": ("n", 2, "h", "w"), "other": (1, 2, "m", 1)}
ARITHMETIC = [Binary(name) for name in ("add", "sub", "mul", "div", "mod", "rem", "min", "max")]


class FreeMaker(Maker):
    def number(self, depth=2):
        """A list of one integer, mostly computed from sizes."""
        b = self.b
        if depth == 0:
            return self.pick([compose.size(b, self.pick(self.made), self.pick([0, 2, 2, 3, 3]))] * 2 + [self.literal()])
        first = self.number(depth - 1)
        return self.pick(
            [
                lambda: first,
                lambda: first,
                lambda: b.apply(self.pick(ARITHMETIC), first, self.pick([self.literal(), self.number(0)])),
                lambda: b.apply(self.pick(ARITHMETIC), first, self.pick([1, 2, 3])),
                lambda: b.apply(self.pick([Unary.NEG, Unary.ABS]), first),
                lambda: b.cast(b.cast(first, INT32), INT64),
                lambda: compose.where(b, self.flag(first), first, self.literal()),
                lambda: self.through_floats(first),
            ]
        )()

    def literal(self):
        return self.b.constant([self.pick([-3, -1, 0, 1, 1, 2, 2, 3, 5])], INT64)

    def flag(self, number):
        flag = self.b.apply(self.pick(Compare), number, self.pick([self.literal(), self.number(0)]))
        return self.pick([flag, self.b.apply(Unary.NOT, flag)])

    def through_floats(self, number):
        b = self.b
        op = self.pick([Binary.MUL, Binary.DIV, Binary.ADD, Binary.SUB])
        real = b.apply(op, b.cast(number, FLOAT32), self.pick([0.5, 1.5, 2.0, 3.0] + [0.7] * (op is Binary.MUL)))
        return b.cast(self.pick([real, b.apply(Unary.FLOOR, real), b.apply(Unary.CEIL, real)]), INT64)

    def windowed(self, x):
        b, weights = self.b, lambda window: self.weights(2, 2, *window.kernel)
        match self.pick(["conv", "transposed", "pool", "pool"]):
            case "conv":
                window = self.window(2)
                return b.apply(ops.Conv(window), x, weights(window))
            case "transposed":
                window = self.window(2)
                wanted = self.pick([None, None, (9, 12)]) if window.padding.is_same else None
                return b.apply(ops.ConvTranspose(window, output_shape=wanted), x, weights(window))
        return b.apply(ops.Pool(ops.Pooling.MAX, self.window(2, pooling=True)), x)

    def sliced(self, x):
        far = [self.b.constant([bound], INT64) for bound in (ops.END, -ops.END, 10**9)]
        start, end = self.pick([self.number(1), far[1]]), self.pick([self.number(), self.number(), self.pick(far)])
        return self.b.apply(ops.Slice(), x, [self.pick([2, 3])], start, end, [self.pick([1, 1, 2, -1, -3])])

    def padded(self, x):
        return self.b.apply(ops.Pad(self.pick(ops.PadMode)), x, [self.pick([2, 3])], self.number(1), self.literal())

    def reshaped(self, x):
        b = self.b
        n, _, h, w = (compose.size(b, x, axis) for axis in range(4))
        parts = self.pick(
            [(n, 2, w, h), (0, 0, -1, 2), (-1, 2, h, w), (n, 2, b.mul(h, w), 1), (0, 2, self.number(), -1)]
        )
        return b.apply(ops.Reshape(copy_zeros=self.pick([True, True, False])), x, compose.joined(b, *parts))

    def joined(self, x):
        return self.b.apply(ops.Concat(self.pick([0, 2, 3])), x, self.pick(self.made))

    def added(self, x):
        return self.b.add(x, self.pick(self.made))

    def expanded(self, x):
        b = self.b
        shape = compose.joined(b, self.number(1), self.pick([1, -1]))
        return b.apply(ops.Broadcast(), x, compose.where(b, b.apply(Compare.EQUAL, shape, -1), 1, shape))

    def counted(self, x):
        b = self.b
        start, end = (compose.scalar(b, self.number(1)) for _ in range(2))
        return b.mul(x, b.cast(b.apply(ops.Range(), start, end, self.pick([1, 1, 2, -1])), FLOAT32))

    def tiled(self, x):
        return self.b.apply(ops.Tile(), x, compose.joined(self.b, 1, 1, 1, self.number(1)))

    def resized(self, x):
        op = ops.Resize((2,), ops.Interpolation.NEAREST, ops.Coordinates.ASYMMETRIC)
        scale = self.b.constant([self.pick([0.5, 0.7, 1.5, 2])], FLOAT32)
        return self.b.apply(op, x, self.pick([scale, self.number()]))

    def branched(self, x):
        condition, branches = self.flag(self.number(1)), []
        for _ in range(2):
            body = scan.Body(self.b)
            op = ops.Pool(ops.Pooling.MAX, self.window(2, pooling=True))
            branches.append(body.finish([body.apply(op, body.capture(x))]))
        return self.b.apply(ops.If(*branches), condition, x)

    def looped(self, x):
        op = ops.Pool(ops.Pooling.MAX, self.window(2, pooling=True))

        def trip(body, index, going, states):
            return going, [body.apply(Unary.NEG, states[0])], [body.apply(op, states[0])]

        _, stacked = scan.loop(self.b, trip, compose.scalar(self.b, self.number(1)), self.b.constant(True, BOOL), [x])
        return self.b.apply(ops.Flatten(0, 2), stacked)

    def free_graph(self, layers):
        kinds = [self.windowed] * 3 + [self.sliced] * 2 + [self.padded, self.reshaped, self.joined, self.added]
        kinds += [self.expanded, self.counted, self.tiled, self.resized, self.branched, self.looped]
        declared = {name: TensorType(FLOAT32, None) for name in INPUTS}
        types = override_shapes(declared, INPUTS)
        self.made = [self.b.input(name, type) for name, type in types.items()]
        while len(self.made) < len(INPUTS) + layers:
            count = len(self.b.nodes)
            with contextlib.suppress(NnccError):
                self.made.append(self.pick(kinds)(self.pick([self.made[-1], self.pick(self.made)])))
                count = len(self.b.nodes)
            del self.b.nodes[count:]
        return self.b.finish(self.made[len(INPUTS) :])


def free_graph(seed, layers=3):
    return FreeMaker(seed).free_graph(layers)


def drawn_sizes(seed, count):
    """Small ones above all, since formulas have their cases there."""
    random = np.random.default_rng(seed)
    choices = [0, 1, 1, 2, 3, 4, 5, 6, 7, 9, 10, 12, 20, 31]
    for _ in range(count):
        n, h, w, m = (int(random.choice(options)) for options in ([0, 1, 1, 2], choices, choices, choices))
        yield {"n": n, "h": h, "w": w, "m": int(random.choice([h, h, 1, m]))}
