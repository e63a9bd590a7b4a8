"""What stands for a layer that could not be imported. It may be cut off or shown, but is never run or saved."""

from dataclasses import dataclass

from nncc.errors import NnccError
from nncc.ir.graph import Graph, Origin
from nncc.ir.op import Op
from nncc.ir.types import Type


@dataclass(frozen=True, eq=False)
class Opaque(Op, family=True):
    """With neither refusals nor a fault, the layer is only out of reach, behind one that has them."""

    types: tuple[Type, ...]
    """A guess."""
    refusals: tuple[tuple[Origin, str], ...] = ()
    """Its own, or those of the layers inside it."""
    fault: NnccError | None = None

    folds = False
    takes_only_tensors = False

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        return self.types


def refusals_in(graph: Graph) -> list[tuple[Origin, str]]:
    return [refusal for node in graph.nodes if isinstance(node.op, Opaque) for refusal in node.op.refusals]
