"""A model's outputs as classes, as text, and as files."""

import json
import math
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nncc.data import pictures
from nncc.data.labels import own_labels
from nncc.errors import InputError, printable, quoted
from nncc.files import write_whole
from nncc.ir.dims import describe
from nncc.ir.scales import Scale
from nncc.ir.types import DTYPES, FLOAT32, Array, kind_of

_MOST_SHOWN = 10
"""A summary spells out this many numbers, which fit on a line, and gives the range of more."""


def as_reals(outputs: Mapping[str, Any], scales: Mapping[str, Scale]) -> dict[str, Any]:
    return {name: scales[name].real(result) if name in scales else result for name, result in outputs.items()}


def top_classes(
    outputs: Mapping[str, Any], count: int, labels: Sequence[str] | None, metadata: Mapping[str, str]
) -> list[list[dict[str, Any]]]:
    """For each sample of the first output that is a list of scores, its best classes."""
    name, scores = _first_scores(outputs)
    samples = len(scores) if scores.ndim > 1 else 1
    rows = scores.reshape(samples, -1).astype(np.float64)
    classes = rows.shape[1]
    if labels is not None and len(labels) != classes:
        raise InputError(f"there are {len(labels)} labels, but output {quoted(name)} has {classes} classes")
    if labels is None and len(own := own_labels(metadata, name) or []) == classes:
        labels = own
    return [_best_classes(row, count, labels) for row in rows]


def _first_scores(outputs: Mapping[str, Any]) -> tuple[str, Array]:
    shapes = []
    for name, result in outputs.items():
        is_tensor = isinstance(result, np.ndarray)
        if is_tensor and result.size and is_a_list(result.shape):
            return name, result
        shapes.append(f"{quoted(name)} is {describe(result.shape if is_tensor else None)}")
    raise InputError(f"--top needs an output with one score for each class, but {', '.join(shapes)}")


def is_a_list(sizes: Sequence[int]) -> bool:
    """Whether each sample of this shape has one long axis at most."""
    return sum(size != 1 for size in sizes[1:]) <= 1


def _best_classes(scores: Array, count: int, labels: Sequence[str] | None) -> list[dict[str, Any]]:
    classes = []
    for index in np.argsort(-scores, kind="stable")[:count]:
        score = FLOAT32.type(scores[index])
        entry = {"class": int(index), "score": plain(score)}
        if labels:
            entry["label"] = labels[index]
        classes.append(entry)
    return classes


def summary(name: str, result: Any) -> str:
    if result is None:
        return f"{printable(name)}: nothing"
    if not isinstance(result, np.ndarray):
        return f"{printable(name)}: a sequence of {len(result)} tensors"
    return f"{printable(name)}: {result.dtype} {describe(result.shape)}  {_digest(result)}"


def _digest(array: Array) -> str:
    numbers = array.astype(np.float64).ravel()
    if numbers.size <= _MOST_SHOWN:
        return " ".join(f"{number:.6g}" for number in numbers)
    with np.errstate(all="ignore"):
        return f"min {numbers.min():.6g}  max {numbers.max():.6g}  mean {numbers.mean():.6g}"


def plain(result: Any) -> Any:
    """As JSON can hold it, which has no NaN or infinity: those become null."""
    if isinstance(result, np.ndarray | np.generic):
        if kind_of(result.dtype) != "f":
            return result.tolist()
        numbers = result.astype(np.float64).tolist()
        return numbers if np.isfinite(result).all() else plain(numbers)
    if isinstance(result, list):
        return list(map(plain, result))
    return None if isinstance(result, float) and not math.isfinite(result) else result


def check_destination(path: Path) -> None:
    holds_numbers = path.suffix.lower() in (".npy", ".npz", ".json", ".jsonl")
    if not holds_numbers and not pictures.can_be_written(path):
        raise InputError(f"{path}: outputs can be written as .npz, .npy, .json, or a picture such as .png")


def write_results(path: Path, outputs: Mapping[str, Any]) -> None:
    suffix = path.suffix.lower()
    if suffix in (".json", ".jsonl"):
        _write_json(path, outputs)
        return
    if not all(isinstance(result, np.ndarray) for result in outputs.values()):
        raise InputError(f"{path}: only .json can hold a sequence or an empty optional")
    if suffix == ".npz":
        _write_archive(path, outputs)
        return
    if len(outputs) > 1:
        names = ", ".join(map(quoted, outputs))
        raise InputError(f"{path} holds one output, but there are {names}; use .npz or --fetch")
    (array,) = outputs.values()
    with write_whole(path) as file:
        np.save(file, _storable(array))


def _write_json(path: Path, outputs: Mapping[str, Any]) -> None:
    text = json.dumps({name: plain(result) for name, result in outputs.items()})
    with write_whole(path) as file:
        file.write(f"{text}\n".encode())


def _write_archive(path: Path, arrays: Mapping[str, Array]) -> None:
    # Not numpy.savez, whose own keywords would clash with an output named "file".
    with write_whole(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{printable(name)}.npy", "w", force_zip64=True) as entry:
                np.save(entry, _storable(array))


def _storable(array: Array) -> Array:
    """NumPy's files have no name for bfloat16."""
    return array.astype(FLOAT32) if array.dtype == DTYPES["bf16"] else array
