"""A segmenter's output as a class for each pixel of the photo."""

import numpy as np
from PIL import Image

from nncc.data.preparation import Prepared
from nncc.ir.types import Array, kind_of

UNSEEN = -1
"""The class of what a crop has cut off."""


def planes_of(output: Array, seen: Prepared) -> Array | None:
    """The first sample as height, width and channels. They lie as the input's do, unless its proportions say no."""
    if output.ndim not in (2, 3, 4) or not output.size:
        return None
    is_batched = output.ndim == 4 or (output.ndim == 3 and len(output) == len(seen.tensor) and seen.tensor.ndim == 4)
    sample = output[0] if is_batched else output
    if sample.ndim == 2:
        return sample[..., None]
    ways = [sample, sample.transpose(1, 2, 0)][:: 1 if (seen.layout.channel or 0) > seen.layout.width else -1]
    return next((planes for planes in ways if has_proportions(planes, seen)), ways[0])


def has_proportions(planes: Array, seen: Prepared) -> bool:
    """Whether it could show what the input shows, though the network has scaled or trimmed it."""
    (height, width), (across, down) = planes.shape[:2], seen.size
    factors = width / across, height / down
    return factors == (1, 1) or (min(height, width) > 1 and max(factors) <= 2 * min(factors) >= 1 / 16)


def classes_of(planes: Array) -> Array:
    """One plane holds classes already, or else the probability or the logit of class 1."""
    if planes.shape[2] > 1:
        return np.asarray(planes.argmax(2))
    plane = np.nan_to_num(planes[..., 0])
    if kind_of(plane.dtype) != "f" or (plane == np.rint(plane)).all():
        return np.asarray(plane.astype(np.int64))
    are_probabilities = plane.min() >= 0 and plane.max() <= 1
    return np.asarray(plane > 0.5 * are_probabilities, np.int64)


def on_photo(classes: Array, seen: Prepared) -> Array:
    left, top, width, height = seen.region
    across, down = classes.shape[1] / width, classes.shape[0] / height
    mapping = across, 0, -left * across, 0, down, -top * down
    plane = Image.fromarray(classes.astype(np.int32))
    return np.asarray(plane.transform(seen.photo.size, Image.Transform.AFFINE, mapping, fillcolor=UNSEEN))
