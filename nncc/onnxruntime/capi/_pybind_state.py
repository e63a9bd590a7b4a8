"""The compiled module's other name."""

from nncc.onnxruntime.capi.onnxruntime_pybind11_state import *
