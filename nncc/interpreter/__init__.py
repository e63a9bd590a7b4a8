"""The reference back end: one obvious NumPy rule per op, in one file per family. Constant folding uses it too."""

# Importing a family registers its rules.
from nncc.interpreter import (  # noqa: F401
    composites,
    containers,
    control,
    elementwise,
    indexing,
    movement,
    numerical,
    ordering,
    reductions,
    sampling,
    shaping,
    windowed,
)
from nncc.interpreter.evaluation import evaluate, interpret
from nncc.interpreter.folding import bounded_folding, fold
from nncc.interpreter.rules import Datum

__all__ = ["Datum", "bounded_folding", "evaluate", "fold", "interpret"]
