"""TFLite's operators, one file per family."""

# Importing a family registers its operators.
from nncc.frontends.tflite.operators import (  # noqa: F401
    arithmetic,
    audio,
    control,
    detection,
    indexing,
    learned,
    numerical,
    pictures,
    recurrent,
    shaping,
)
from nncc.frontends.tflite.operators.registry import OPERATORS

__all__ = ["OPERATORS"]
