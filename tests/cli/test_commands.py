import json
import os
import resource
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

from nncc.cli.options import parse_shapes
from tests.support.graphs import DIGITS, ROOT
from tests.support.models import onnx_model
from tests.support.programs import nncc_command, python

PROTOTXT = DIGITS / "digits.prototxt"
WEIGHTS = DIGITS / "digits.caffemodel"
NET = PROTOTXT, "--weights", WEIGHTS


def test_compile_dumps_and_converts(tmp_path):
    assert "placeholder" in nncc_command("compile", PROTOTXT, "-O0").stdout
    dump = nncc_command("compile", *NET, "--input-shape", "5x1x8x8", "--dump-after", "ShapeInference").stdout
    assert "rounding=ceil_always padding=custom pads=[(0,0),(0,0)] : f32[5,16,4,4]" in dump
    assert "largest difference" in nncc_command("compile", *NET, "-o", tmp_path / "net.onnx").stderr
    assert nncc_command("diff", tmp_path / "net.onnx", *NET).stdout.startswith("same")


def test_run_classifies_with_labels_and_fetches(tmp_path):
    names = "zero,one,two,three,four,five,six,sieben ü,eight,nine"
    labels = tmp_path / "labels.txt"
    labels.write_text(names.replace(",", "\r\n"), "utf-16")
    done = nncc_command("run", *NET, DIGITS / "seven.png", "--top", 1, "--labels", labels)
    index, _, label = done.stdout.split("\t")
    assert (index, label) == ("7", "sieben ü\n")
    np.save(tmp_path / "x.npy", np.zeros((1, 1, 8, 8)))
    nncc_command("run", *NET, f"data={tmp_path}/x.npy", "--fetch", "pool", "-o", tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz")["pool"].shape == (1, 16, 4, 4)


def test_a_one_channel_model_works_on_luma_and_the_colour_comes_back(tmp_path):
    text = 'g (float[1,1,h,w] x) => (float[1,1,?,?] y) { y = Resize(x, "", s) }'
    model = onnx_model(text, s=np.float32([1, 1, 2, 2]))
    onnx.save(model, tmp_path / "twice.onnx")
    colour = (200, 40, 90)
    small, large = tmp_path / "in.png", tmp_path / "out.png"
    Image.new("RGB", (6, 4), colour).save(small)
    nncc_command("run", tmp_path / "twice.onnx", small, "--normalize", "signed", "-o", large)
    pixels = np.asarray(Image.open(large))
    np.testing.assert_allclose(pixels, np.full((8, 12, 3), colour), atol=3)


def test_inspect_bench_and_build(tmp_path):
    assert "custom (1,1)(1,1)" in nncc_command("inspect", PROTOTXT).stdout
    report = json.loads(nncc_command("inspect", *NET, "--json").stdout)
    assert report["totals"]["parameters"] == 5050
    assert "GFLOP/s" in nncc_command("bench", *NET, "--profile", "--runs", 2).stdout
    nncc_command("build", *NET, "-o", tmp_path / "out", "--name", "digits")
    header = (tmp_path / "out/digits.h").read_text()
    assert "int digits_run(const float *input0, float *output0, void *arena);" in header


def test_exit_statuses(tmp_path):
    assert "missing.onnx: cannot be read" in nncc_command("run", "missing.onnx", status=1).stderr
    nncc_command("run", *NET, "--top", 0, status=2)
    assert "Missing argument" in nncc_command("run", status=2).stderr
    nncc_command("diff", "missing.onnx", status=2)
    (tmp_path / "other.prototxt").write_text(PROTOTXT.read_text().replace("pool: MAX", "pool: AVE"))
    assert 'layer "pool"' in nncc_command("diff", *NET, tmp_path / "other.prototxt", status=1).stdout


SPELLINGS = ["1,3,224,224", "1x3x224x224", "[1, 3, 224, 224]", "(1 3 224 224)", "1\u00d73\u00d7224\u00d7224"]


@pytest.mark.parametrize("text", SPELLINGS)
def test_shapes_as_people_type_them(text):
    sizes = [1, 3, 224, 224]
    assert parse_shapes([text, f"a=b={text}"]) == {"": sizes, "a=b": sizes}


def test_a_full_disk_leaves_the_old_file_whole(tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    (tmp_path / "net.nncc").write_text("old")
    done = nncc_command("compile", *NET, "-o", tmp_path / "net.nncc", status=1, preexec_fn=limit_files)
    assert "net.nncc: cannot be written" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_closed_pipe_is_quiet():
    command = [sys.executable, "-m", "nncc", "compile", PROTOTXT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=ROOT) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_caffe_dump_loads_neither_onnx_nor_llvm():
    script = f"import nncc, sys; str(nncc.load(r'{DIGITS}/digits.prototxt')); print({{'onnx', 'llvmlite'}} & set(sys.modules))"
    assert python(script) == "set()"


def test_the_plan_can_be_dumped(tmp_path):
    (tmp_path / "net.txt").write_text("%x = input : f32[n,w]\n%a = atanh %x\n%y = relu %a\nreturn %y")
    text = nncc_command("compile", tmp_path / "net.txt", "--dump-after", "lowering").stdout
    assert "host host[n:w,w:1] = atanh %x[n:w,w:1]" in text
    assert "map %y[n*w:1] = relu(host[n*w:1])" in text


def test_the_cache_is_shown_and_cleared_without_harm_to_other_files(tmp_path):
    def cache(*flags):
        return nncc_command("cache", *flags, env=os.environ | {"NNCC_CACHE_DIR": str(tmp_path)}).stdout

    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / f"model-{'0' * 32}").write_bytes(bytes(2048))
    assert f"folder: {tmp_path}\nholds: 2.0 KiB; models: 1, kernels: 0\nbound: 4.0 GiB" in cache()
    assert "removed: 2.0 KiB\nholds: 0 B; models: 0" in cache("--clear")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
