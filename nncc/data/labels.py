"""Class names, from a file or from a model's metadata."""

import ast
import contextlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nncc.errors import InputError, located
from nncc.files import read_text
from nncc.hints import Hint

_LISTING = re.compile(r"""\s*(\[\s*["'\[{]|\{\s*(["']|\d+\s*:))""")
"""A first line such as [PAD] is a label."""
_METADATA_KEYS = ("names", "labels", "classes", "class_names", "id2label")


def read_labels(path: Path) -> list[str]:
    """One label a line, or JSON: a list, or an object keyed by class index."""
    text = read_text(path)
    with located(path):
        if _LISTING.match(text) or (path.suffix.lower() == ".json" and text.lstrip().startswith(("[", "{"))):
            return _listed(text)
    return [line.strip() for line in re.split(r"\r\n|\r|\n", text.rstrip())]


def own_labels(metadata: Mapping[str, str], output: str) -> list[str] | None:
    if isinstance(packed := Hint.LABELS.read(metadata).get(output), list):
        return list(map(str, packed))
    for text in filter(None, map(metadata.get, _METADATA_KEYS)):
        with contextlib.suppress(InputError):
            separator = "\n" if "\n" in text.strip() else ","
            return _listed(text) if _LISTING.match(text) else [name.strip() for name in text.strip().split(separator)]
    return None


def _listed(text: str) -> list[str]:
    listed = _parsed(text)
    if isinstance(listed, dict):
        by_index = {str(key): entry for key, entry in listed.items()}
        for index in range(len(listed)):
            if str(index) not in by_index:
                raise InputError(f"its JSON object must be keyed by class index, but has no class {index}")
        listed = [by_index[str(index)] for index in range(len(listed))]
    # An entry may be a list that ends in the name, as in ImageNet's pairs of an id and a name.
    return [str(entry[-1] if isinstance(entry, list) and entry else entry) for entry in listed]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        if "'" in text.partition('"')[0]:  # as Python prints a list or a dict, which is what Ultralytics stores
            with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                return ast.literal_eval(text.strip())
        raise InputError(f"it is not valid JSON: {error}") from None
