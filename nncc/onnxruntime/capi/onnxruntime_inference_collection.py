"""The classes that ONNX Runtime writes in Python."""

from nncc.onnxruntime.binding import IOBinding
from nncc.onnxruntime.session import InferenceSession
from nncc.onnxruntime.values import OrtDevice, OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session"]
