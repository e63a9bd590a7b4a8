"""The table of rules, and what they share. A rule gives how its node's first result is held."""

from collections.abc import Sequence
from typing import NamedTuple

from nncc.errors import UnsupportedError
from nncc.exporters.registry import Registry
from nncc.exporters.tflite.network import Held, Network, Perm
from nncc.exporters.tflite.tables import Tensor
from nncc.frontends.tflite.quantization import Activation
from nncc.ir.graph import Value
from nncc.ir.types import INT8
from nncc.passes.activations import Clamp, clamp_after

exports = Registry[Held]()

_CLAMPS: dict[tuple[float | None, float | None], Activation] = {
    (0, None): Activation.RELU,
    (0, 6): Activation.RELU6,
    (-1, 1): Activation.RELU_N1_TO_1,
}


class Tail(NamedTuple):
    """The activation that an operator takes over from the nodes after it, and the values on the way."""

    activation: Activation
    values: list[Value]

    def hold(self, net: Network, y: Tensor, perm: Perm) -> Held:
        net.held |= dict.fromkeys(self.values, Held(y, perm))
        return Held(y, perm)


def tail_of(net: Network, *values: Value) -> Tail:
    tail = tail_from(clamp_after(values[-1], net.only_reader))
    return tail._replace(values=[*values, *tail.values])


def tail_from(clamp: Clamp | None) -> Tail:
    if clamp and (clamp.low, clamp.high) in _CLAMPS:
        return Tail(_CLAMPS[clamp.low, clamp.high], [node.output for node in clamp.nodes])
    return Tail(Activation.RELU, [clamp.nodes[0].output]) if clamp and clamp.low == 0 else Tail(Activation.NONE, [])


def operands_and_pattern(
    net: Network, operands: Sequence[Value], perm: Perm, result: Value, *, has_integer_kernel: bool
) -> tuple[list[Tensor], Tensor]:
    """As bytes if all come as bytes and the result is rounded anyway. The pattern is for the result."""
    scale = net.wanted_scale(result)
    if has_integer_kernel and scale and all(map(net.is_scaled, operands)):
        dtype = next((net.held[value].tensor.dtype for value in operands if value in net.held), INT8)
        return [net.scaled(value, perm, dtype) for value in operands], net.of_type(dtype, scale)
    return [net.plain(value, perm) for value in operands], net.of_type(result.dtype)


def require(condition: object, what: str) -> None:
    if not condition:
        raise UnsupportedError(f"TFLite has no {what}")


def constant_integers(value: Value, role: str) -> list[int]:
    require(value.data is not None, f"operator for it with computed {role}")
    return value.integers
