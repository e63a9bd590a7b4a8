"""The operators of ONNX Runtime's own domain, which its quantisers and its optimiser write."""

# Importing a family registers its operators.
from nncc.frontends.onnx.operators.microsoft import attention, blocks, fused, normalization, products, qlinear  # noqa: F401
