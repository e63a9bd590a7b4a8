"""Target-independent passes. Each takes a graph and gives a new one, which may share nodes with the old."""

from nncc.passes.pipeline import optimize
from nncc.passes.shape_inference import infer_shapes

__all__ = ["infer_shapes", "optimize"]
