"""Boxes, masks and folders, from the command line."""

import io
import json
import os
import signal
import subprocess
import sys
import time
import zipfile

import flatbuffers
import numpy as np
import pytest
from PIL import Image

import nncc
from nncc.frontends.tflite.metadata import hints
from nncc.hints import Hint, Role
from nncc.jobs import cluster
from tests.support.graphs import DIGITS, ROOT, graph_of
from tests.support.programs import module, nncc_command

NET = DIGITS / "digits.prototxt", "--weights", DIGITS / "digits.caffemodel"
SEGMENTER = "%x = input : f32[1,3,40,40]\n%y = arg_max %x axis=1\nreturn %y"
# It finds the box round what is green.
DETECTOR = """
    %x = input : f32[1,3,40,40]
    %plane = gather %x, %(1) axis=1
    %green = less %(0.6), %plane
    %all = non_zero %green
    %places = gather %all, %[2,1]
    %real = cast %places to=f32
    %low = reduce %real, %[1] kind=min keep_axes=false
    %last = reduce %real, %[1] kind=max keep_axes=false
    %high = add %last, %(1.0)
    %head = constant [0,80,30] : f32[3]
    %row = concat %head, %low, %high axis=0
    %shares = div %row, %(40.0)
    %y = reshape %shares, %[1,1,1,7]
    return %y"""


@pytest.fixture
def photo(tmp_path):
    """Red, with a green patch."""
    image = Image.new("RGB", (160, 80), "red")
    image.paste((0, 255, 0), (64, 20, 104, 60))
    (tmp_path / "photos").mkdir()
    image.save(path := tmp_path / "photos/a.png")
    return path


def model_file(text, folder, **metadata):
    graph = graph_of(text)
    graph.metadata.update(metadata)
    nncc.save(graph, path := folder / "net.nncc")
    return path


@pytest.mark.parametrize("fit", ["stretch", "crop", "letterbox"])
def test_boxes_and_masks_lie_on_the_photo(fit, photo, tmp_path):
    detector = model_file(DETECTOR, tmp_path, names="a,b,leaf", **Hint.ROLE.stated({"y": Role.DETECTIONS}))
    printed = nncc_command("run", detector, photo, "--fit", fit, "-o", out := tmp_path / "out.png").stdout
    assert printed == "2\t0.75\t64.0\t20.0\t104.0\t60.0\tleaf\n"
    drawn = Image.open(out)
    assert drawn.getpixel((64, 50)) not in (drawn.getpixel((80, 50)), drawn.getpixel((50, 50)))
    nncc_command("run", model_file(SEGMENTER, tmp_path), photo, "--fit", fit, "-o", out)
    changed = (np.asarray(Image.open(out)) != np.asarray(Image.open(photo))).any(2)
    assert changed[20:60, 64:104].all()
    assert changed[20:].sum() == 40 * 40


def test_a_table_is_no_picture_until_the_user_says_what_it_is(photo, tmp_path):
    arguments = "run", model_file(DETECTOR, tmp_path), photo, "-o", tmp_path / "out.png"
    assert "--show" in nncc_command(*arguments, status=1).stderr
    assert not (tmp_path / "out.png").exists()
    assert nncc_command(*arguments, "--show", "boxes").stdout.startswith("2\t0.75\t64.0")


def test_a_folder_gives_drawings_and_rows_of_boxes(photo, tmp_path):
    Image.open(photo).save(photo.with_suffix(".bmp"))
    gallery = photo.parent / "drawn"
    for _ in range(2):
        nncc_command("run", model_file(DETECTOR, tmp_path), photo.parent, "--show", "boxes", "-o", gallery)
    assert sorted(path.name for path in gallery.iterdir()) == ["a.bmp.png", "a.png.png", "rows.jsonl"]
    rows = map(json.loads, (gallery / "rows.jsonl").read_text().splitlines())
    assert [row["boxes"] for row in rows] == [[{"class": 2, "score": 0.75, "box": [64, 20, 104, 60]}]] * 2
    assert "overwrite" in nncc_command("run", *NET, photo.parent, "-o", photo.parent, status=1).stderr


def test_a_folder_loses_nothing(photo, tmp_path):
    root, other = photo.parent, tmp_path / "other"
    other.mkdir()
    Image.open(photo).save(other / "b.avif")
    (root / "linked").symlink_to(other)
    (other / "back").symlink_to(root)
    (root / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    (root / "notes.txt").write_text("")
    done = nncc_command("run", *NET, root, "--top", 1, status=1)
    assert [json.loads(line)["path"] for line in done.stdout.splitlines()] == [str(photo), str(root / "linked/b.avif")]
    assert "phone.HEIC" in done.stderr
    assert "1 other files" in done.stderr


def test_resuming_from_anywhere_doubles_no_row_and_spares_other_files(photo, tmp_path, monkeypatch):
    model, rows = nncc.compile(NET[0], weights=NET[2]), tmp_path / "rows.jsonl"
    (photo.parent / "sub").mkdir()
    places = [(tmp_path, "photos"), (photo.parent, "."), (photo.parent / "sub", ".."), (ROOT, photo.parent)]
    for first in places:
        rows.unlink(missing_ok=True)
        for working, folder in first, *places:
            monkeypatch.chdir(working)
            nncc.run_folder(model, folder, rows, top=1, resume=True)
        assert rows.read_text().count("\n") == 1
    whole = rows.read_text()
    for length in range(len(whole)):
        rows.write_text(whole[:length])
        nncc.run_folder(model, photo.parent, rows, top=1, resume=True)
        assert rows.read_text() == whole
    for foreign in "my notes", '{"path": "a.png"}', '{"path": "a.png"}\n', '{"a": 1}':
        rows.write_text(foreign)
        with pytest.raises(nncc.InputError, match="line 1 is not a row"):
            nncc.run_folder(model, photo.parent, rows, resume=True)
        assert rows.read_text() == foreign


def test_a_cluster_without_workers_or_without_nncc_says_so(photo, tmp_path, monkeypatch):
    model = nncc.compile(NET[0], weights=NET[2])
    monkeypatch.setattr(cluster, "_WORKERLESS_SECONDS", 3)
    distributed = module("distributed")
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as local:
        arguments = model, photo.parent, tmp_path / "rows.jsonl"
        with pytest.warns(nncc.NnccWarning, match="waiting"), pytest.raises(nncc.NnccError, match="no workers"):
            nncc.run_folder(*arguments, scheduler=local.scheduler_address)
        local.scale(1)
        with distributed.Client(local, set_as_default=False) as client:
            client.wait_for_workers(1)
            client.run(exec, "import sys; sys.modules['nncc.jobs.cluster'] = None")
        with pytest.raises(nncc.NnccError, match="cannot import nncc"):
            nncc.run_folder(*arguments, scheduler=local.scheduler_address)


def test_jobs_that_take_turns_on_a_worker_compile_once_each(monkeypatch):
    loaded = []
    monkeypatch.setattr(cluster, "_makers", {})
    monkeypatch.setattr(cluster.pickle, "loads", loaded.append)
    for job in "ababab":
        cluster.rows_of(job, [job.encode()], [])
    assert loaded == [b"a", b"b"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process without a signal")
def test_sigterm_leaves_no_draft(tmp_path):
    script = "import os, time, nncc.cli; os.fsync = lambda _: time.sleep(60); nncc.cli.main()"
    with subprocess.Popen(
        [sys.executable, "-c", script, "compile", *NET, "-o", tmp_path / "net.onnx"], cwd=ROOT
    ) as run:
        while run.poll() is None and not list(tmp_path.glob(".nncc-*/*")):
            time.sleep(0.05)
        run.terminate()
    assert (run.returncode, list(tmp_path.iterdir())) == (128 + signal.SIGTERM, [])


@pytest.mark.parametrize("command", [["inspect"], ["bench", "--profile", "--runs", 1]])
def test_tables_fit_the_terminal(command, tmp_path):
    name = f'"{"scope/" * 60}end"'
    text = (
        f"%x = input : f32[1,2,8,8]\n%w = constant : f32[2,2,3,5]\n%{name} = conv %x, %w kernel=[3,5]\nreturn %{name}"
    )
    printed = nncc_command(*command, model_file(text, tmp_path), env=os.environ | {"COLUMNS": "80"}).stdout
    assert max(map(len, printed.splitlines())) <= 80
    assert any("end" in line and "3x5" in line and "float32" in line for line in printed.splitlines())


def test_a_layer_whose_result_is_constant_has_its_row_and_box(tmp_path):
    (net := tmp_path / "net.prototxt").write_text("""
        input: "x" input_shape { dim: [1, 3, 4, 4] }
        layer { name: "priors" type: "PriorBox" bottom: ["x", "x"] top: "y" prior_box_param { min_size: 2 } }""")
    assert [row["type"] for row in nncc.inspect(net, svg=tmp_path / "net.svg")["layers"]] == ["PriorBox"]
    assert "PriorBox" in (tmp_path / "net.svg").read_text()


def packed_metadata():
    b = flatbuffers.Builder()

    def table(**fields):
        b.StartObject(8)
        for key, value in fields.items():
            (b.PrependUint8Slot if key[0] == "b" else b.PrependUOffsetTRelativeSlot)(int(key[1]), value, 0)
        return b.EndObject()

    def listed(item):
        b.StartVector(4, 1, 4)
        b.PrependUOffsetTRelative(item)
        return b.EndVector()

    options = table(o0=b.CreateNumpyVector(np.float32([100])), o1=b.CreateNumpyVector(np.float32([1, 2, 4])))
    input = table(o4=listed(table(b0=1, o1=options)))
    output = table(o6=listed(table(o0=b.CreateString("labels.txt"), b2=2)))
    b.Finish(table(o3=listed(table(o2=listed(input), o3=listed(output)))))
    return bytes(b.Output())


def test_a_tflite_files_own_labels_and_normalisation_serve_unless_the_user_gives_others(photo, tmp_path):
    with zipfile.ZipFile(file := io.BytesIO(b"the model"), "a") as archive:
        archive.writestr("labels.txt", "red\r\ngreen\r\nblue\r\n")
    stated = hints(packed_metadata(), file.getbuffer(), ["x"], ["y"])
    model = model_file(
        "%x = input : f32[1,h,w,3]\n%y = reduce %x, %[1,2] kind=max keep_axes=false\nreturn %y", tmp_path, **stated
    )
    assert nncc_command("run", model, photo, "--top", 2).stdout == "0\t155\tred\n1\t77.5\tgreen\n"
    assert nncc_command("run", model, photo, "--top", 1, "--mean", "9, 5, 0").stdout == "1\t250\tgreen\n"
    with pytest.warns(nncc.NnccWarning, match="damaged"):
        assert hints(packed_metadata()[:40], file.getbuffer(), ["x"], ["y"]) == {}


def test_run_folder_reads_labels_from_a_path_and_needs_somewhere_to_write(tmp_path):
    model = nncc.compile(DIGITS / "digits.prototxt", weights=DIGITS / "digits.caffemodel")
    (labels := tmp_path / "labels.txt").write_text("\n".join(f"digit {number}" for number in range(10)))
    for given in labels, str(labels):
        nncc.run_folder(model, DIGITS, rows := tmp_path / "rows.jsonl", top=1, labels=given)
        assert '"digit 7"' in rows.read_text()
    with pytest.raises(nncc.InputError, match="a path is needed"):
        nncc.run_folder(model, DIGITS, None)
