"""TFLite, with builtin operators only."""

from nncc.exporters.tflite.model import save

__all__ = ["save"]
