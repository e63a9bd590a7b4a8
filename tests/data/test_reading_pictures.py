"""Pictures as cameras and programs save them, and labels as people type them."""

import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

import nncc
from nncc.data.labels import own_labels, read_labels
from nncc.data.pictures import decode
from nncc.data.preparation import Preparation, prepare
from tests.support.graphs import graph_of

RAMP = np.linspace(0, 1, 12).reshape(3, 4)
COLOURS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def tensor_of(photo, type="f32[1,h,w,3]", **options):
    (input,) = graph_of(f"%x = input : {type}\nreturn %x").inputs
    return prepare(photo, input, Preparation(**options), None).tensor[0]


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_upright_once(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(saved(Image.fromarray(COLOURS), "PNG", exif=exif))))
    assert np.array_equal(decode(saved(Image.fromarray(COLOURS), format, exif=exif)), expected)


def test_a_mistyped_tag_is_no_fault():
    tags = struct.pack("<HHHIIHHI4sI", 2, 0x0112, 3, 1, 6, 0x011A, 2, 3, b"72", 0)
    assert decode(saved(Image.fromarray(COLOURS), "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)).size == (6, 10)


@pytest.mark.parametrize(
    ("format", "dtype", "black", "white"),
    [
        *(("TIFF", "float32", 0, white) for white in (1, 255, 1e6)),
        ("TIFF", "float32", -1000, 3000),
        *(("TIFF", "int32", 0, white) for white in (255, 65535, 2**31 - 1)),
        *((format, "uint16", 0, white) for format in ("PNG", "TIFF") for white in (255, 4095, 65535)),
    ],
)
def test_deep_pictures_keep_their_range(format, dtype, black, white):
    values = (black + RAMP * (white - black)).astype(dtype)
    expected = (values.astype(float) - black) / (white - black)
    np.testing.assert_allclose(tensor_of(decode(saved(Image.fromarray(values), format)))[..., 1], expected, atol=1e-6)


@pytest.mark.parametrize("ink", [0, 255])
def test_a_glyph_on_a_transparent_ground_stays_visible(ink):
    glyph = Image.new("LA", (2, 1), (ink, 0))
    glyph.putpixel((0, 0), (ink, 255))
    assert tensor_of(decode(saved(glyph, "PNG")), normalize="none")[0, :, 0].tolist() == [ink, 255 - ink]


def test_means_are_given_red_first_whatever_the_model_takes():
    found = tensor_of(Image.fromarray(COLOURS), mean=[1, 2, 3], std=[2, 4, 8], bgr=True)
    np.testing.assert_array_equal(found, ((COLOURS - np.array([1, 2, 3])) / [2, 4, 8])[..., ::-1])
    np.testing.assert_array_equal(tensor_of(Image.fromarray(COLOURS), mean=100), COLOURS - 100.0)
    np.testing.assert_array_equal(tensor_of(Image.fromarray(COLOURS), "u8[1,h,w,3]", bgr=True), COLOURS[..., ::-1])
    for wrong in {"std": 0}, {"mean": [1, 2]}, {"mean": "grey"}, {"mean": np.nan}, {"fit": "pad"}:
        with pytest.raises(nncc.InputError, match=next(iter(wrong))):
            tensor_of(Image.fromarray(COLOURS), **wrong)


def test_crop_and_letterbox_keep_proportions():
    photo = Image.fromarray(COLOURS)
    np.testing.assert_array_equal(tensor_of(photo, "u8[1,6,6,3]", fit="crop"), COLOURS[:, 2:8])
    padded = np.pad(COLOURS, [(2, 2), (0, 0), (0, 0)], constant_values=114)
    np.testing.assert_array_equal(tensor_of(photo, "u8[1,10,10,3]", fit="letterbox"), padded)
    assert tensor_of(photo, "u8[1,12,w,3]", fit="crop").shape == (12, 20, 3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("text", ["café\r\n[PAD]\r\n", '["café", "[PAD]"]', '{"1": "[PAD]", "0": ["n01", "café"]}'])
def test_labels_as_they_are_saved(encoding, text, tmp_path):
    (path := tmp_path / "labels.txt").write_bytes(text.encode(encoding))
    assert read_labels(path) == ["café", "[PAD]"]


@pytest.mark.parametrize("text", ['["cat",\n"dog",\n]', '["cat",\n"dog"', '{"1": "cat",\n"2": "dog"}'])
def test_broken_json_is_not_read_as_lines(text, tmp_path):
    (path := tmp_path / "labels.txt").write_text(text)
    with pytest.raises(nncc.InputError, match=r"labels\.txt.*JSON"):
        read_labels(path)


@pytest.mark.parametrize("metadata", [{"names": "{0: 'a', 1: 'b'}"}, {"labels": '["a", "b"]'}, {"classes": "a, b"}])
def test_class_names_in_metadata(metadata):
    assert own_labels(metadata, "y") == ["a", "b"]


def test_a_newline_in_the_name_of_a_size_adds_no_line():
    model = nncc.compile(graph_of('%x = input : f32["a\\nb",2]\n%y = relu %x\nreturn %y'))
    with pytest.raises(nncc.InputError) as raised:
        model.run({"x": np.zeros((1, 3))})
    assert "\n" not in str(raised.value)
