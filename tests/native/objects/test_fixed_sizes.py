"""Object files, linked and run from C."""

import ctypes
import platform
import re
import sys

import numpy as np
import pytest

import nncc
from nncc.analysis.samples import sample_inputs
from nncc.execution.memory import aligned_zeros
from tests.native.test_control import both_ways, branch, loop
from tests.support.graphs import ROOT, assert_close, graph_of, reference
from tests.support.models import CLASSIFIER, QUANTIZED_CLASSIFIER
from tests.support.programs import execute, program, python


def toolchain(target):
    """The C compiler for a target, and the emulator that runs what it makes, unless this machine is of that kind."""
    machine = "x86_64" if target == "x86-64" else target.removesuffix("-dotprod")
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


def built_from_c(graph, folder):
    """A function from arrays to the status and the outputs."""
    code, header = nncc.build(graph, folder)
    execute(program("cc"), "-shared", code, "-o", folder / "net.so")
    run = ctypes.CDLL(str(folder / "net.so")).net_run
    arena = aligned_zeros(int(re.search(r"ARENA_BYTES (\d+)", header.read_text())[1]))

    def call(*inputs):
        outputs = {value.name: np.empty(value.shape, value.dtype) for value in graph.outputs}
        return run(*(ctypes.c_void_p(array.ctypes.data) for array in (*inputs, *outputs.values(), arena))), outputs

    return call


SUMMING = """
    %state = input : f32[4,3]
    %next = add %state, %state
    %sum = reduce %next kind=sum
    %small = less %sum, %(100.0)
    return %small, %next"""
GROWING = """
    %state = input : f32[?,3]
    %next = concat %state, %state axis=0
    return %going, %next"""


@pytest.mark.parametrize(
    "text",
    [
        branch("%b = exp %a", "%b = abs %a", after="%y = arg_max %r axis=1").replace("n,3", "4,3"),
        loop(SUMMING, x="f32[4,3]", trips="%(9)"),
        loop(GROWING, x="f32[4,3]", trips="%(2)").replace("return %y", "%z = reduce %y kind=max\nreturn %z"),
    ],
    ids=["a branch", "a loop that the data ends", "a loop that must be unrolled"],
)
def test_control_flow_is_built_in(tmp_path, text):
    graph = graph_of(text)
    call = built_from_c(graph, tmp_path)
    for feeds in both_ways(4):
        status, outputs = call(feeds["x"])
        assert status == 0
        assert_close(outputs, reference(graph, feeds))


def test_a_division_by_zero_is_a_status(tmp_path):
    call = built_from_c(graph_of("%a = input : i32[2]\n%b = input : i32[2]\n%y = div %a, %b\nreturn %y"), tmp_path)
    assert call(np.int32([7, 8]), np.int32([2, 0]))[0] == 1
    status, outputs = call(np.int32([7, 8]), np.int32([2, -1]))
    assert (status, outputs["y"].tolist()) == (0, [3, -8])


def test_a_size_from_data_is_refused_by_name(tmp_path):
    graph = graph_of("%k = input : f32[]\n%n = cast %k to=i64\n%r = range %(0), %n, %(1)\n%y = neg %r\nreturn %y")
    with pytest.raises(nncc.UnsupportedError, match=r'"r".*its sizes depend on the data'):
        nncc.build(graph, tmp_path)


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


@pytest.mark.parametrize("target", ["x86-64", "aarch64", "aarch64-dotprod"])
def test_integers_have_the_same_bits_on_other_processors(tmp_path, target):
    layers = QUANTIZED_CLASSIFIER.replace("%x = input : i8[1,3,16,16]", "").replace("return %y", "")
    graph = graph_of(f"""
        %real = input : f32[1,3,16,16]
        %x = quantize %real, %(0.01), %(-3:i8)
        {layers}
        %scores = dequantize %y, %(0.25), %(10:i8)
        return %scores""")
    feeds = sample_inputs(graph)
    compiler, runner = toolchain(target)
    code, _ = nncc.build(graph, tmp_path, target=target)
    execute(compiler, f"-I{tmp_path}", ROOT / "examples/c/main.c", code, "-lm", "-o", tmp_path / "main")
    raw = execute(*runner, tmp_path / "main", "raw", input=feeds["real"].tobytes())
    assert raw == reference(graph, feeds)["scores"].tobytes()
