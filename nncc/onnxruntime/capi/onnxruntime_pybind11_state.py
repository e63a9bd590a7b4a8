"""The names of ONNX Runtime's compiled module."""

from nncc.onnxruntime.ends import NodeArg
from nncc.onnxruntime.environment import (
    get_all_providers,
    get_available_providers,
    get_device,
    set_default_logger_severity,
    set_seed,
)
from nncc.onnxruntime.errors import (
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NeverRaised,
    NoSuchFile,
    NotImplemented,
    RuntimeException,
)
from nncc.onnxruntime.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from nncc.onnxruntime.session import ModelMetadata
from nncc.onnxruntime.values import OrtDevice, OrtValue

DeviceReset = EngineError = EPFail = NoModel = NotFound = NeverRaised
ModelLoadCanceled = ModelLoaded = ModelRequiresCompilation = NeverRaised
