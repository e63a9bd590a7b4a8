"""ONNX's operators, one file per family. One that has no importer is expanded from ONNX's own definition of it."""

# Importing a family registers its operators.
from nncc.frontends.onnx.operators import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    boxes,
    control,
    einsum,
    generators,
    indexing,
    microsoft,
    normalization,
    quantized,
    recurrent,
    reductions,
    sampling,
    shaping,
    spectral,
    windowed,
    withdrawn,
)
from nncc.frontends.onnx.operators.registry import DOMAINS, MICROSOFT, OPERATORS, Subgraph, importer_for

__all__ = ["DOMAINS", "MICROSOFT", "OPERATORS", "Subgraph", "importer_for"]
