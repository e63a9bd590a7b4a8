"""Caffe's layers, one file per family."""

# Importing a family registers its layers.
from nncc.frontends.caffe.layers import (  # noqa: F401
    activations,
    arithmetic,
    detection,
    learned,
    normalization,
    recurrent,
    shaping,
    windowed,
)
from nncc.frontends.caffe.layers.registry import LAYERS, Layer

__all__ = ["LAYERS", "Layer"]
