"""What optimum imports to turn a `NodeArg`'s type into that of an array."""

import importlib
from typing import Any

from nncc.errors import quoted
from nncc.ir.types import DTYPE_NAMES
from nncc.onnxruntime.ends import type_name
from nncc.onnxruntime.errors import WrongValue

_DTYPES = {type_name(dtype): dtype for dtype in DTYPE_NAMES}


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        if ort_type not in _DTYPES:
            raise WrongValue(f"{quoted(ort_type)} is not the type of an array")
        return _DTYPES[ort_type].type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        """Its caller has PyTorch, which names the types as NumPy does."""
        return getattr(importlib.import_module("torch"), TypeHelper.ort_type_to_numpy_type(ort_type).__name__)
