import numpy as np
import pytest
from PIL import Image

import nncc
from tests.support.graphs import graph_of
from tests.support.programs import nncc_command

COLOURS = """
    %x = input : i8[1,3,2,2]
    %flat = reduce %x, %[2,3] kind=max
    %y = quantized %flat, %(0.0078125), %(0:i8), %(0.0078125), %(-10:i8) op=(identity)
    return %y
"""


@pytest.fixture
def files(tmp_path):
    nncc.save(graph_of(COLOURS), tmp_path / "net.nncc")
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (4, 4), (51, 204, 0)).save(tmp_path / "photos/green.png")
    return tmp_path / "net.nncc", tmp_path / "photos/green.png"


@pytest.mark.parametrize(("flags", "score"), [((), (204 - 128) / 128), (("--normalize", "unit"), 0.8)])
def test_top_prints_real_scores_of_a_picture_that_is_normalised_on_request(files, flags, score):
    index, printed = nncc_command("run", *files, "--top", 1, *flags).stdout.split()
    assert (index, float(printed)) == ("1", pytest.approx(score, abs=0.004))


def test_arrays_keep_their_integers(files, tmp_path):
    nncc_command("run", *files, "--normalize", "unit", "-o", tmp_path / "y.npy")
    assert np.load(tmp_path / "y.npy").tolist() == [[16, 92, -10]]
    assert nncc.compile(files[0]).scales == {"x": (2**-7, 0), "y": (2**-7, -10)}


def test_a_folder_is_normalised_and_scored_like_one_picture(files, tmp_path):
    nncc_command("run", files[0], files[1].parent, "--normalize", "unit", "--top", 1, "-o", tmp_path / "rows.jsonl")
    assert "0.796875" in (tmp_path / "rows.jsonl").read_text()


def test_normalising_integers_without_a_scale_is_not_skipped_in_silence(files):
    nncc.save(graph_of("%x = input : u8[1,3,2,2]\n%y = cast %x to=f32\nreturn %y"), files[0])
    assert "--normalize is not applied" in nncc_command("run", *files, "--normalize", "imagenet").stderr


def test_inspect_prints_scales(files):
    assert "output y: int8 1x3, scale 0.0078125, zero point -10" in nncc_command("inspect", files[0]).stdout
