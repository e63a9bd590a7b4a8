"""Caffe's layers, one file per family."""

# Importing a family registers its layers.
from nncc.frontends.caffe.layers import (  # noqa: F401
    activations,
    arithmetic,
    detection,
    enlarging,
    learned,
    normalization,
    proposals,
    recurrent,
    shaping,
    volumes,
    windowed,
    yolo,
)
from nncc.frontends.caffe.layers.registry import LAYERS, Layer, importer_name

__all__ = ["LAYERS", "Layer", "importer_name"]
