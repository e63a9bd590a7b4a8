"""What only the stand-in does: its refusals, and taking the real module's place."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest

import nncc
import nncc.onnxruntime as ort
from nncc.onnxruntime.capi import onnxruntime_pybind11_state as state
from nncc.onnxruntime.transformers.io_binding_helper import TypeHelper
from tests.support.models import onnx_model
from tests.support.programs import python

DOUBLE = onnx_model("g (float[n] x) => (float[n] y) { y = Add(x, x) }").SerializeToString()


def launched(folder, *arguments):
    command = [sys.executable, "-m", "nncc.onnxruntime", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=folder, timeout=120)


def test_a_model_is_refused_at_once_with_its_operators():
    text = "g (float[n] x) => (float[n] y) { a = my.Spin(x)\n y = my.Twirl(a) }"
    with pytest.raises(state.NotImplemented, match=r"(?s)Spin.*Twirl") as caught:
        ort.InferenceSession(onnx_model(text).SerializeToString())
    assert isinstance(caught.value, nncc.UnsupportedError)


@pytest.mark.parametrize(
    "fault",
    [
        lambda: ort.InferenceSession(None),
        lambda: ort.InferenceSession(b"junk"),
        lambda: ort.InferenceSession(DOUBLE, providers=[3]),
        lambda: ort.InferenceSession(DOUBLE).run(None, {}),
        lambda: ort.InferenceSession(DOUBLE).run(None, [1.0]),
        lambda: ort.InferenceSession(DOUBLE).run(None, {"x": [[1.0], [1.0, 2.0]]}),
        lambda: ort.InferenceSession(DOUBLE).io_binding().bind_output("y", "cuda"),
        lambda: ort.InferenceSession(DOUBLE).io_binding().bind_input("x", "cpu", 0, np.float32, [2], 0),
        lambda: ort.OrtValue.ortvalue_from_numpy(np.ones(2)).update_inplace(np.ones(1)),
        lambda: ort.SessionOptions().add_initializer("w", None),
        lambda: ort.SessionOptions().register_custom_ops_library("ops.so"),
        lambda: ort.RunOptions().add_active_adapter(None),
    ],
)
def test_every_fault_is_an_nncc_error(fault):
    with pytest.raises(nncc.NnccError):
        fault()


def test_an_entry_that_would_change_results_is_refused():
    options = ort.SessionOptions()
    options.add_session_config_entry("optimization.enable_gelu_approximation", "0")
    ort.InferenceSession(DOUBLE, options)
    options.add_session_config_entry("optimization.enable_gelu_approximation", "1")
    with pytest.raises(state.NotImplemented, match="enable_gelu_approximation"):
        ort.InferenceSession(DOUBLE, options)


def test_the_thread_count_is_honoured():
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    assert ort.InferenceSession(DOUBLE, options)._compiled.threads == 1
    assert ort.InferenceSession(DOUBLE)._compiled.threads == nncc.compile(DOUBLE).threads


def test_a_seed_makes_draws_repeat(monkeypatch):
    monkeypatch.setattr("nncc.interpreter.numerical._seeds", None)
    text = "g (float[n] x) => (float[n] y) { y = RandomNormalLike(x) }"
    session = ort.InferenceSession(onnx_model(text).SerializeToString())
    draws = []
    for _ in range(2):
        ort.set_seed(7)
        draws.append([session.run(None, {"x": [0.0] * 4})[0].tolist() for _ in range(2)])
    assert draws[0] == draws[1]
    assert draws[0][0] != draws[0][1]


def test_type_names_lead_back_to_types():
    assert TypeHelper.ort_type_to_numpy_type("tensor(float)") is np.float32


def test_after_install_the_name_leads_to_the_stand_in_and_a_warm_start_is_light(tmp_path):
    (tmp_path / "net.onnx").write_bytes(DOUBLE)
    script = f"""
        import importlib.metadata, importlib.util, sys, numpy
        import nncc.onnxruntime
        nncc.onnxruntime.install()
        nncc.onnxruntime.install()
        import onnxruntime
        import onnxruntime.capi._pybind_state
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        assert onnxruntime is nncc.onnxruntime and InvalidArgument is onnxruntime.capi._pybind_state.InvalidArgument
        assert importlib.util.find_spec("onnxruntime") and not importlib.util.find_spec("onnxruntime.quantization")
        record = importlib.metadata.distribution("onnxruntime")
        assert record.version == onnxruntime.__version__ and "nncc" in record.metadata["Summary"]
        session = onnxruntime.InferenceSession(r"{tmp_path / "net.onnx"}")
        assert session.run(None, {{session.get_inputs()[0].name: numpy.float32([1, 2])}})[0].tolist() == [2, 4]
        assert not any("site-packages/onnxruntime" in str(module) for module in list(sys.modules.values()))
        print("nncc.ir" in sys.modules)
    """
    assert [python(script), python(script)] == ["True", "False"]


def test_installing_too_late_warns():
    script = """
        import warnings, onnxruntime, nncc.onnxruntime
        with warnings.catch_warnings(record=True) as caught:
            nncc.onnxruntime.install()
        import onnxruntime
        print(onnxruntime is nncc.onnxruntime, caught[0].message)
    """
    assert python(script).startswith("True ONNX Runtime is already imported")


@pytest.mark.parametrize("way", [["tools/job.py"], ["-m", "tools.job"]], ids=["script", "module"])
def test_a_program_and_its_workers_run_on_the_stand_in(way, tmp_path):
    program = """
        import multiprocessing, sys
        import onnxruntime

        def engine():
            return onnxruntime.__name__

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(engine(), pool.apply(engine), *sys.argv[1:])
            if not __package__:
                import beside
            sys.exit(3)
    """
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/job.py").write_text(textwrap.dedent(program))
    (tmp_path / "tools/beside.py").touch()
    done = launched(tmp_path, *way, "-m", "--help")
    assert (done.returncode, done.stdout, done.stderr) == (3, "nncc.onnxruntime nncc.onnxruntime -m --help\n", "")


@pytest.mark.parametrize("arguments", [[], ["-m"], ["missing.py"], ["-m", "missing.job"], ["-m", ".job"]])
def test_a_missing_program_gets_a_message(arguments, tmp_path):
    done = launched(tmp_path, *arguments)
    assert done.returncode == 2
    assert done.stderr.startswith("error: ")
