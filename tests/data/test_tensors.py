import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from nncc import InputError
from nncc.data import pictures
from nncc.data.preparation import Preparation, prepare
from nncc.data.showing import Viewer
from nncc.ir.graph import Value
from nncc.ir.types import FLOAT32, TensorType

GREY = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10


def tensor(image, shape=(1, 3, 4, 6), normalize="none", format="TIFF", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    decoded = pictures.decode(file.getvalue())
    return prepare(decoded, Value("x", TensorType(FLOAT32, shape)), Preparation(normalize), None).tensor


@pytest.mark.parametrize("mode", ["L", "P", "LA", "RGB", "RGBA", "CMYK", "I;16"])
def test_every_kind_of_picture_gives_the_same_tensor(mode):
    pixels = GREY.astype(np.uint16) * 257 if mode == "I;16" else GREY
    image = Image.fromarray(pixels).convert(mode)
    np.testing.assert_array_equal(tensor(image), np.broadcast_to(GREY, (1, 3, 4, 6)))


def test_a_picture_is_turned_upright():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # to be turned a quarter clockwise
    sideways = Image.fromarray(np.rot90(GREY))
    array = tensor(sideways, (1, 4, 6, 1), format="PNG", exif=exif)
    np.testing.assert_array_equal(array[0, ..., 0], GREY)


@pytest.mark.parametrize(
    ("normalize", "expected"),
    [
        ("unit", [1, 0, 0.2]),
        ("signed", [1, -1, -0.6]),
        ("caffe", [-52.939, -116.779, 131.32]),
        ("imagenet", [2.2489, -2.0357, -0.9156]),
    ],
)
def test_normalizations_and_their_inverses(normalize, expected):
    colour = (255, 0, 51)
    image = Image.new("RGB", (9, 9), colour)
    array = tensor(image, (1, 2, 2, 3), normalize)
    np.testing.assert_allclose(array[0, 0, 0], expected, atol=1e-3)
    restored = Viewer({}, {}).picture({"y": array}, None, Preparation(normalize))
    assert restored.getpixel((0, 0)) == colour


def test_an_empty_output_is_no_picture():
    with pytest.raises(InputError, match='output "y" is empty'):
        Viewer({}, {}).picture({"y": np.zeros((0, 4), np.float32)}, None, Preparation())
