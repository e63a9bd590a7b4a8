"""What a model's outputs say about a photo: boxes, a mask, or another picture."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from nncc.data import boxes, masks, overlays
from nncc.data.labels import own_labels
from nncc.data.layout import MODES, Layout
from nncc.data.pictures import in_mode
from nncc.data.preparation import Preparation, Prepared
from nncc.data.results import as_reals
from nncc.errors import InputError, printable, quoted
from nncc.hints import LEAST_SCORE, Hint, Role
from nncc.ir.dims import describe
from nncc.ir.scales import Scale
from nncc.ir.types import Array, kind_of

KINDS = ("boxes", "mask", "picture")
_MOST_ASPECT = 8
"""Of a picture that is made from no photo. A longer output is more likely a table."""
_BACKGROUND = 0


@dataclass(frozen=True)
class _Named:
    seen: Prepared
    labels: Sequence[str]

    def entry(self, number: int, **figures: object) -> dict[str, Any]:
        return {"class": number, **figures, **({"label": self.labels[number]} if self._has(number) else {})}

    def name(self, number: int) -> str:
        return printable(self.labels[number]) if self._has(number) else f"class {number}"

    def _has(self, number: int) -> bool:
        return 0 <= number < len(self.labels)


@dataclass(frozen=True)
class Detections(_Named):
    found: list[boxes.Box]
    key = "boxes"

    def entries(self) -> list[dict[str, Any]]:
        return [self.entry(number, score=score, box=corners) for number, score, corners in self.found]

    def drawn(self) -> Image.Image:
        return overlays.with_boxes(self.seen.photo, self.found, self.name)


@dataclass(frozen=True)
class Segments(_Named):
    classes: Array
    key = "classes"

    def entries(self) -> list[dict[str, Any]]:
        """Largest first, each with its share of the photo."""
        numbers, counts = np.unique(self.classes[self.classes != masks.UNSEEN], return_counts=True)
        shares = zip(numbers.tolist(), (counts / self.classes.size).tolist(), strict=True)
        return [self.entry(number, share=share) for number, share in sorted(shares, key=lambda pair: -pair[1])]

    def drawn(self) -> Image.Image:
        listed = [entry["class"] for entry in self.entries() if entry["class"] != _BACKGROUND]
        return overlays.with_mask(self.seen.photo, self.classes, listed, self.name)


@dataclass(frozen=True)
class Viewer:
    metadata: Mapping[str, str]
    scales: Mapping[str, Scale]
    kind: str | None = None
    """As the user has said."""
    labels: Sequence[str] | None = None
    least_score: float = LEAST_SCORE

    def __post_init__(self) -> None:
        if self.kind not in (None, *KINDS):
            raise InputError(f"show must be one of {', '.join(KINDS)}, not {quoted(str(self.kind))}")

    def findings(self, outputs: Mapping[str, Any], seen: Prepared | None) -> Detections | Segments | None:
        if self.kind == "picture" or (seen is None and self.kind is None):
            return None
        if seen is None:
            raise InputError(f"--show {self.kind} needs a picture as the input")
        reals = {name: array for name, array in as_reals(outputs, self.scales).items() if isinstance(array, np.ndarray)}
        found = reals and (self._detections(reals, seen) or self._segments(reals, seen))
        if self.kind and not found:
            wanted = "rows of 6 or 7 numbers, or boxes, classes and scores" if self.kind == "boxes" else "a map"
            raise InputError(f"--show {self.kind} needs {wanted}, but {_shapes(reals)}; --fetch chooses outputs")
        return found or None

    def picture(self, outputs: Mapping[str, Any], seen: Prepared | None, preparation: Preparation) -> Image.Image:
        """The only output's first sample, with the normalisation undone."""
        preparation = seen.preparation if seen else preparation
        name, array = next(iter((as_reals(outputs, self.scales) if preparation.has_statistics else outputs).items()))
        if len(outputs) > 1 or not isinstance(array, np.ndarray):
            raise InputError(
                f"a picture holds one output, but there are {', '.join(map(quoted, outputs))}; use .npz or --fetch"
            )
        layout = Layout.of(array.shape, f"output {quoted(name)}")
        if not array.size:
            raise InputError(f"output {quoted(name)} is empty, so it makes no picture; use a .npy file")
        planes = layout.pixels_of(array[0] if array.ndim == 4 else array)
        sides = planes.shape[:2]
        if not (
            self.kind or (masks.has_proportions(planes, seen) if seen else max(sides) <= _MOST_ASPECT * min(sides))
        ):
            advice = "use a .npy file, or say what it is with --show"
            raise InputError(
                f"output {quoted(name)} has shape {describe(array.shape)}, which looks like no picture; {advice}"
            )
        return _like_the_photo(planes, seen) if seen else _as_image(preparation.restored(planes))

    def _detections(self, reals: Mapping[str, Array], seen: Prepared) -> Detections | None:
        if self.kind == "mask":
            return None
        names = {str(role): name for name, role in Hint.ROLE.read(self.metadata).items() if name in reals}
        rows = boxes.stated_rows({role: reals[name] for role, name in names.items()})
        if rows is None and self.kind:
            rows = boxes.guessed_rows(reals, seen)
        if rows is None:
            return None
        labels = self.labels or own_labels(self.metadata, names.get(Role.CLASSES, next(iter(reals))))
        return Detections(seen, labels or (), boxes.on_photo(rows, seen, self.least_score))

    def _segments(self, reals: Mapping[str, Array], seen: Prepared) -> Segments | None:
        name, array = next(iter(reals.items()))
        planes = masks.planes_of(array, seen)
        if planes is None or self.kind == "boxes":
            return None
        labels = list(self.labels or own_labels(self.metadata, name) or ())
        if not (self.kind or (len(reals) == 1 and self._is_surely_a_mask(name, planes, seen, len(labels)))):
            return None
        labels = ["background", *labels] if len(labels) == planes.shape[2] == 1 else labels
        return Segments(seen, labels, masks.on_photo(masks.classes_of(planes), seen))

    def _is_surely_a_mask(self, name: str, planes: Array, seen: Prepared, labels: int) -> bool:
        height, width, channels = planes.shape
        are_classes = channels == 1 and kind_of(planes.dtype) == "i" and planes.dtype.itemsize > 1
        are_scores = channels == labels or (channels not in MODES and (width, height) == seen.size)
        is_stated = Hint.ROLE.read(self.metadata).get(name) == Role.MASK
        return (are_classes or are_scores or is_stated) and masks.has_proportions(planes, seen)


def _shapes(outputs: Mapping[str, Array]) -> str:
    return ", ".join(f"{quoted(name)} is {describe(array.shape)}" for name, array in outputs.items())


def _as_image(pixels: Array) -> Image.Image:
    return Image.fromarray(pixels if pixels.shape[2] > 1 else pixels[..., 0])


def _like_the_photo(planes: Array, seen: Prepared) -> Image.Image:
    """Without a letterbox's bars. If the model made luma from luma, the photo's colour is put back."""
    # An output with other channels than the input is a mask or a map, to which the input's statistics do not apply.
    is_alike = planes.shape[2] == seen.layout.channels(seen.tensor.shape)
    image = _as_image((seen.preparation if is_alike else Preparation()).restored(planes))
    left, top, width, height = seen.region
    if min(left, top) < 0:
        x, y = round(-left / width * image.width), round(-top / height * image.height)
        across, down = round(seen.photo.width / width * image.width), round(seen.photo.height / height * image.height)
        image = image.crop((x, y, x + max(across, 1), y + max(down, 1)))
    if not (is_alike and image.mode == "L" and seen.photo.mode.startswith("RGB")):
        return image
    shown = max(left, 0), max(top, 0), min(left + width, seen.photo.width), min(top + height, seen.photo.height)
    _, *chroma = in_mode(seen.photo, "RGB").convert("YCbCr").split()
    resized = [plane.resize(image.size, Image.Resampling.BICUBIC, shown) for plane in chroma]
    return Image.merge("YCbCr", [image, *resized]).convert("RGB")
