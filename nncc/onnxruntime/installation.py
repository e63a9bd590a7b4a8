"""Puts this package in the place of `onnxruntime`, for this process and those that `multiprocessing` starts."""

import sys
import warnings
from pathlib import Path

from nncc.errors import NnccWarning

_OWN_NAME = "nncc.onnxruntime"
_TAKEN_NAME = "onnxruntime"

_SITE = str(Path(__file__).with_name("site"))
"""Holds the record that `importlib.metadata` looks for, and a module by which a child process installs this too."""


def install() -> None:
    """From now on `import onnxruntime` gives the stand-in. Call it before the packages that use it are imported."""
    stand_in = sys.modules[_OWN_NAME]
    earlier = sys.modules.get(_TAKEN_NAME)
    if earlier is stand_in:
        return
    if hasattr(earlier, "InferenceSession"):
        message = "ONNX Runtime is already imported, and what imported it keeps it; call install() before that"
        warnings.warn(message, NnccWarning, stacklevel=2)
    for name in _modules_of(_TAKEN_NAME):
        del sys.modules[name]
    for name in _modules_of(_OWN_NAME):
        sys.modules[name.replace(_OWN_NAME, _TAKEN_NAME)] = sys.modules[name]
    if _SITE not in sys.path:
        sys.path.insert(0, _SITE)


def _modules_of(package: str) -> list[str]:
    return [name for name in list(sys.modules) if f"{name}.".startswith(f"{package}.")]
