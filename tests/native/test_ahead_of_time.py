"""Object files, linked and run from C."""

import platform
import sys

import numpy as np
import pytest

import nncc
from nncc.analysis.samples import sample_inputs
from tests.support.graphs import ROOT, assert_close, graph_of, reference
from tests.support.models import CLASSIFIER
from tests.support.programs import execute, program, python


def toolchain(target):
    """The C compiler for a target, and the emulator that runs what it makes, unless this machine is of that kind."""
    machine = {"x86-64": "x86_64"}.get(target, target)
    if target == "host" or (sys.platform, platform.machine()) == ("linux", machine):
        return program("cc"), []
    return program(f"{machine}-linux-gnu-gcc"), [program(f"qemu-{machine}"), "-L", f"/usr/{machine}-linux-gnu"]


@pytest.mark.parametrize("target", ["host", "x86-64", "aarch64"])
def test_a_built_model_runs_from_c(tmp_path, target):
    graph = graph_of(CLASSIFIER)
    feeds = sample_inputs(graph)
    objects = [nncc.build(graph, tmp_path, name=name, target=target)[0] for name in ("net", "second")]
    compiler, runner = toolchain(target)
    options = ["-Wall", "-Werror", "-Wl,--fatal-warnings", f"-I{tmp_path}"]
    execute(compiler, *options, ROOT / "examples/c/main.c", *objects, "-lm", "-o", tmp_path / "main")
    raw = execute(*runner, tmp_path / "main", "raw", input=feeds["x"].tobytes())
    assert_close({"y": np.frombuffer(raw, np.float32)[None]}, reference(graph, feeds))


def test_avx512_code_is_generated_on_any_host(tmp_path):
    code, header = nncc.build(graph_of(CLASSIFIER), tmp_path, target="x86-64-avx512")
    assert b"zmm" in execute(program("x86_64-linux-gnu-objdump"), "-d", code)
    assert "#define NET_INPUT0_SHAPE {1, 3, 16, 16}" in header.read_text()


def test_a_name_stays_text_in_the_header(tmp_path):
    graph = graph_of('%"*/ \\"\\n#error" = input : f32[4]\n%y = relu %"*/ \\"\\n#error"\nreturn %y')
    execute(program("cc"), "-fsyntax-only", "-xc", nncc.build(graph, tmp_path)[1])
    assert "\\052/ \\042\\012\\043error" in (tmp_path / "net.h").read_text()


def test_an_op_without_a_kernel_is_refused_by_name(tmp_path):
    with pytest.raises(nncc.UnsupportedError, match="no native kernel for atanh"):
        nncc.build(graph_of("%x = input : f32[4]\n%y = atanh %x\nreturn %y"), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's count of memory")
def test_building_takes_a_few_times_the_weights(tmp_path):
    grown = python(f"""
        from tests.support.graphs import graph_of
        from tests.support.memory import peak_bytes
        import nncc

        def build(size):
            graph = graph_of(f"%x = input : f32[1,{{size}}]\\n%w = constant : f32[{{size}},{{size}}]\\n%y = mat_mul %x, %w\\nreturn %y")
            nncc.build(graph, r"{tmp_path}")
            return peak_bytes()

        print(-build(64) + build(4096))
    """)
    assert int(grown) < 4 * 4096 * 4096 * 4
