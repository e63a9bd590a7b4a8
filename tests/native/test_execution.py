"""The kernel cache, the processor count, and ahead-of-time objects."""

import os
import sys

import numpy as np
import pytest

import nncc
from nncc.analysis.samples import sample_inputs
from nncc.native.execution import processors
from tests.support.graphs import DIGITS, ROOT, assert_close, graph_of, reference
from tests.support.models import CLASSIFIER
from tests.support.programs import execute, nncc_command, program


def test_a_damaged_or_unusable_cache_costs_only_time(tmp_path):
    def run(cache):
        arguments = DIGITS / "digits.prototxt", DIGITS / "seven.png", "--weights", DIGITS / "digits.caffemodel"
        return nncc_command("run", *arguments, env=os.environ | {"NNCC_CACHE_DIR": str(cache)}).stdout

    cold = run(tmp_path)
    entries = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path, data in entries.items():
        path.write_bytes(data[:200] + bytes(len(data) - 200))
    assert run(tmp_path) == run(next(iter(entries)) / "inside-a-file") == cold
    assert entries == {path: path.read_bytes() for path in tmp_path.iterdir()}


@pytest.mark.parametrize(("quota", "expected"), [("150000 100000", 1), ("400000 100000", 4), ("max 100000", 6)])
def test_threads_respect_affinity_and_quota(tmp_path, monkeypatch, quota, expected):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(processors, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(6)), raising=False)
    assert processors.usable_processors() == expected


@pytest.mark.parametrize("target", ["host", "x86-64", "aarch64"])
def test_a_built_model_runs_from_c(tmp_path, target):
    graph = graph_of(CLASSIFIER)
    feeds = sample_inputs(graph)
    objects = [nncc.build(graph, tmp_path, name=name, target=target)[0] for name in ("net", "second")]
    compiler = program("cc")
    runner = []
    if target == "aarch64":
        compiler = program("aarch64-linux-gnu-gcc")
        runner = [program("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu"]
    options = ["-Wall", "-Werror", "-Wl,--fatal-warnings", f"-I{tmp_path}"]
    execute(compiler, *options, ROOT / "examples/c/main.c", *objects, "-lm", "-o", tmp_path / "main")
    raw = execute(*runner, tmp_path / "main", "raw", input=feeds["x"].tobytes())
    assert_close({"y": np.frombuffer(raw, np.float32)[None]}, reference(graph, feeds))


def test_avx512_code_is_generated_on_any_host(tmp_path):
    code, header = nncc.build(graph_of(CLASSIFIER), tmp_path, target="x86-64-avx512")
    assert b"zmm" in execute(program("objdump"), "-d", code)
    assert "#define NET_INPUT0_SHAPE {1, 3, 16, 16}" in header.read_text()


def test_a_name_stays_text_in_the_header(tmp_path):
    graph = graph_of('%"*/ \\"\\n#error" = input : f32[4]\n%y = relu %"*/ \\"\\n#error"\nreturn %y')
    execute(program("cc"), "-fsyntax-only", "-xc", nncc.build(graph, tmp_path)[1])
    assert "\\052/ \\042\\012\\043error" in (tmp_path / "net.h").read_text()


def test_an_op_without_a_kernel_is_refused_by_name(tmp_path):
    with pytest.raises(nncc.UnsupportedError, match="no native kernel for atanh"):
        nncc.build(graph_of("%x = input : f32[4]\n%y = atanh %x\nreturn %y"), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_caffe_dump_loads_neither_onnx_nor_llvm():
    script = f"import nncc, sys; str(nncc.load(r'{DIGITS}/digits.prototxt')); print({{'onnx', 'llvmlite'}} & set(sys.modules))"
    assert execute(sys.executable, "-c", script, cwd=ROOT).strip() == b"set()"
