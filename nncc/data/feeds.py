"""Reads a model's inputs from files."""

import io
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image

from nncc import limits
from nncc.data import pictures
from nncc.data.preparation import Preparation, Prepared, check_input, prepare
from nncc.errors import InputError, located, quoted
from nncc.files import files_below, read_bytes
from nncc.ir.graph import Value
from nncc.ir.scales import Scale
from nncc.ir.types import Array

Content: TypeAlias = Array | dict[str, Array] | Image.Image
"""What a .npy, a .npz or a picture file holds."""

_NUMPY_SIGNATURES = (b"\x93NUMPY", b"PK")

# A damaged file surfaces as the error of whichever reader under NumPy meets it: of the zip, or of the header's text.
_DAMAGE = (
    ValueError,
    OSError,
    EOFError,
    RuntimeError,
    SyntaxError,
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
)


@dataclass
class Feeds:
    preparation: Preparation
    metadata: Mapping[str, str]
    scales: Mapping[str, Scale]
    arrays: dict[str, Array] = field(default_factory=dict)
    seen: Prepared | None = None
    """The first picture that was read."""


def read_feeds(
    inputs: Sequence[Value],
    arguments: Sequence[str | Path],
    preparation: Preparation,
    metadata: Mapping[str, str],
    scales: Mapping[str, Scale],
) -> Feeds:
    """An argument is a file, or `NAME=file`. Files without a name go to the remaining inputs, in order."""
    feeds = Feeds(preparation, metadata, scales)
    by_name = {value.name: value for value in inputs}
    unnamed: list[tuple[Path, Content]] = []
    for argument in arguments:
        name, path = (None, argument) if isinstance(argument, Path) else _split(argument, by_name)
        with located(path):
            content = _read(path)
            if name is not None:
                _assign(feeds, by_name[name], content)
            elif isinstance(content, dict) and _names_inputs(content, by_name):
                feeds.arrays |= content
            else:
                unnamed.append((path, content))

    remaining = [value for value in inputs if value.name not in feeds.arrays]
    if len(unnamed) > len(remaining):
        last, _ = unnamed[-1]
        raise InputError(f"{last}: the model has only {len(inputs)} inputs; to run many pictures, give their folder")
    for value, (path, content) in zip(remaining, unnamed, strict=False):
        with located(path):
            _assign(feeds, value, content)
    return feeds


def sample_files(path: Path) -> list[Path]:
    """The file itself, or the pictures and arrays below a folder."""
    if not path.is_dir():
        return [path]
    files = [file for file in files_below(path) if pictures.is_picture(file) or file.suffix.lower() in (".npy", ".npz")]
    if not files:
        raise InputError(f"{path}: this folder holds no pictures, .npy or .npz files")
    return files


def _split(argument: str, names: Collection[str]) -> tuple[str | None, Path]:
    """Both a name and a path may hold "=", so the longest name that fits is taken."""
    fitting = [name for name in names if argument.startswith(f"{name}=")]
    if fitting:
        name = max(fitting, key=len)
        return name, Path(argument.removeprefix(f"{name}="))
    if "=" in argument and not Path(argument).exists():
        unknown = argument.partition("=")[0]
        raise InputError(f"there is no input {quoted(unknown)}; the inputs are {', '.join(map(quoted, names))}")
    return None, Path(argument)


def _names_inputs(arrays: dict[str, Array], names: Collection[str]) -> bool:
    """A lone array under some other name, such as NumPy's own `arr_0`, counts as having none."""
    return len(arrays) != 1 or set(arrays) <= set(names)


def _assign(feeds: Feeds, input: Value, content: Content) -> None:
    if isinstance(content, dict):
        feeds.arrays[input.name] = _array_for(input.name, content)
    elif isinstance(content, Image.Image):
        preparation, scale = feeds.preparation.for_input(input, feeds.metadata), feeds.scales.get(input.name)
        check_input(input, preparation, scale)
        seen = prepare(content, input, preparation, scale)
        feeds.arrays[input.name] = seen.tensor
        feeds.seen = feeds.seen or seen
    else:
        feeds.arrays[input.name] = content


def _array_for(name: str, arrays: dict[str, Array]) -> Array:
    if name in arrays:
        return arrays[name]
    if len(arrays) != 1:
        raise InputError(f"it holds no array named {quoted(name)}")
    (only,) = arrays.values()
    return only


def _read(path: Path) -> Content:
    data = read_bytes(path)
    if data.startswith(_NUMPY_SIGNATURES):
        return _unpacked(data)
    if path.suffix.lower() in (".npy", ".npz"):
        raise InputError("it is not a file that NumPy saved")
    return pictures.decode(data)


def _unpacked(data: bytes) -> Array | dict[str, Array]:
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        size = sum(entry.file_size for entry in loaded.zip.infolist())
        limits.UNPACKED_BYTES.check(size, "unpacking the file")
        return {name: np.asarray(array) for name, array in loaded.items()}
    except _DAMAGE as error:
        if "pickle" in str(error):
            raise InputError("it holds Python objects, which are never unpickled") from None
        raise InputError(f"it is damaged: {error}") from None
