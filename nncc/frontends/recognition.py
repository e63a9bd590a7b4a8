"""Tells which format a file has, and what it is if it is no model."""

import re
import zipfile
from contextlib import suppress

from nncc.errors import DamagedError
from nncc.files import Readable, decode, read_bytes, reading

SUFFIXES = {
    ".onnx": "onnx",
    ".prototxt": "caffe",
    ".caffemodel": "caffemodel",
    ".tflite": "tflite",
    ".model": "ffmpeg",
    ".armnn": "armnn",
    ".nncc": "nncc",
}
_TEXT_SUFFIXES = (".txt", ".pbtxt", ".pt", ".proto")  # which people also give a prototxt
_HEAD_BYTES = 4096
_FLATBUFFER_MARKS = {b"TFL3": "tflite", b"ARMN": "armnn"}

# The tags with which a protobuf file starts: Caffe's name, layer or layers, and ONNX's ir_version.
_CAFFEMODEL_STARTS = (b"\x0a", b"\xa2\x06", b"\x12")
_ONNX_START = b"\x08"

_CONTROL_CHARACTER = r"[\0-\x08\x0e-\x1f]"
_IR_START = r'(\s|#.*\n)*(pinned\s+)?%[\w"]'
_PROTOTXT_LINE = r"(?m)^\s*(layers?\s*:?\s*[{<]|input\s*:|name\s*:)"

_UNPACK = "unpack it and give the model inside"
_CHECKPOINT = "a PyTorch checkpoint or another pickle, which nncc never opens; export the model with torch.onnx.export"
_IMPOSTORS = {
    rb"version https://git-lfs": "a Git LFS pointer, not the file itself; fetch that with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml|body)": "an HTML page, not a model; download the raw file",
    rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd": f"a compressed archive; {_UNPACK}",
    rb"(?s).{257}ustar": f"a tar archive; {_UNPACK}",
    rb"(?s)\x80[\x02-\x05][\x8a\x95c}\](]": _CHECKPOINT,
    rb"(?s).{4}ORTM": "in ONNX Runtime's private .ort format; give the .onnx file that it was made from",
    rb"\x89HDF": "an HDF5 file, such as Keras writes; convert the model to ONNX or TFLite",
    rb"\x89PNG|\xff\xd8\xff": "a picture, not a model; the model comes first on the command line",
    rb"\x93NUMPY": "a NumPy array, not a model; the model comes first on the command line",
    rb'(?s).{5}\0\0\0\{"|GGUF': "safetensors or GGUF, which hold weights but no graph; export the model to ONNX",
}


def recognize(path: Readable, otherwise: str = "") -> str:
    """The format's name. Contents count before the suffix, where they tell."""
    head = read_bytes(path, _HEAD_BYTES)
    if not head and otherwise:
        return otherwise  # the weights of a net that has none
    if not head:
        raise DamagedError(f"{path}: the file is empty; download or export it again")
    if marked := _marked_format(path, head):
        return marked
    # No text starts as ONNX does, and decoding would only slow a cold start.
    text = "\0" if head.startswith(_ONNX_START) else decode(head)
    is_text = not re.search(_CONTROL_CHARACTER, text)
    if is_text and re.match(_IR_START, text):
        return "text"
    if is_text and re.search(_PROTOTXT_LINE, text):
        return "caffe"
    suffix = path.suffix.lower()
    by_suffix = SUFFIXES.get(suffix)
    if by_suffix == "caffe" and not is_text and head.startswith(_CAFFEMODEL_STARTS):
        return "caffemodel"
    if by_suffix or otherwise:
        return by_suffix or otherwise
    if is_text and suffix in _TEXT_SUFFIXES:
        return "caffe"
    if head.startswith(_ONNX_START):
        return "onnx"
    raise DamagedError(f"{path}: its format is not one that nncc reads ({', '.join(SUFFIXES)})")


def _marked_format(path: Readable, head: bytes) -> str | None:
    """The format that the first bytes name, if they do. Refuses a file that they show to be no model."""
    if format := _FLATBUFFER_MARKS.get(head[4:8]):
        return format
    if head.startswith(b"FFMPEGDNNNATIVE"):
        return "ffmpeg"
    if head.startswith(b"PK\x03\x04"):
        return _zip_format(path)
    for pattern, description in _IMPOSTORS.items():
        if re.match(pattern, head):
            raise DamagedError(f"{path}: this is {description}")
    return None


def _zip_format(path: Readable) -> str:
    names = []
    with reading(path) as file, suppress(zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        names = zipfile.ZipFile(file).namelist()
    if any(name.endswith(".pkl") for name in names):
        raise DamagedError(f"{path}: this is {_CHECKPOINT}")
    if "nncc-format" in names or (not names and path.suffix.lower() == ".nncc"):
        return "nncc"
    raise DamagedError(f"{path}: this is a zip archive; {_UNPACK}")
