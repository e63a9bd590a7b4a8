"""One set of checks for ONNX Runtime and for the stand-in: what the first passes, the second must."""

import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from tests.support.models import onnx_model
from tests.support.programs import module

NET = """
    g (float[n,?,3] x, int64[1] k) => (float[n,rows,3] y, int64[width] twice, float total) {
        y = Relu(x)
        twice = Add(k, k)
        total = ReduceSum <keepdims = 0> (x)
    }
"""
X = np.float32([[[1, -2, 3], [-4, 5, 6]]])
FEEDS = {"x": X, "k": np.int64([4])}
RESULTS = [np.maximum(X, 0), np.int64([8]), np.float32(9)]


@pytest.fixture(params=["onnxruntime", "nncc.onnxruntime"])
def ort(request):
    return module(request.param)


@pytest.fixture
def state(ort):
    return ort.capi.onnxruntime_pybind11_state


@pytest.fixture
def session(ort):
    return session_of(ort, NET)


def session_of(ort, text, options=None, **weights):
    return ort.InferenceSession(onnx_model(text, **weights).SerializeToString(), options)


def assert_same(results, expected):
    assert len(results) == len(expected)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


def described(ends):
    return [(end.name, end.type, end.shape) for end in ends]


def test_a_session_comes_from_a_path_or_a_name(ort, tmp_path):
    onnx.save(onnx_model(NET), path := tmp_path / "net.onnx")
    for source in (path, str(path)):
        session = ort.InferenceSession(source, sess_options=ort.SessionOptions(), providers=["CPUExecutionProvider"])
        assert_same(session.run(None, FEEDS), RESULTS)
        assert session._model_path == str(path)


def test_outputs_come_in_the_order_asked_for(session):
    assert_same(session.run([], FEEDS), RESULTS)
    assert_same(session.run(output_names=["total", "y", "y"], input_feed=FEEDS), [RESULTS[2], RESULTS[0], RESULTS[0]])


def test_results_are_the_callers_own(session):
    kept = [session.run(None, FEEDS) for _ in range(12)]
    for result in kept.pop():
        result[...] = 0
    for results in [*kept, session.run(None, FEEDS)]:
        assert_same(results, RESULTS)


def test_feeds_may_be_lists_values_or_strided_arrays(ort, session):
    assert_same(session.run(None, {"x": X.tolist(), "k": [4]}), RESULTS)
    assert_same(session.run(None, {"x": np.asfortranarray(X), "k": np.int64([4, 0])[:1], "unused": None}), RESULTS)
    values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in FEEDS.items()}
    assert_same(session.run(None, values), RESULTS)
    assert_same([value.numpy() for value in session.run_with_ort_values(None, values)], RESULTS)


def test_ends_are_spelt_alike(session):
    assert described(session.get_inputs()) == [("x", "tensor(float)", ["n", None, 3]), ("k", "tensor(int64)", [1])]
    assert described(session.get_outputs()) == [
        ("y", "tensor(float)", ["n", "rows", 3]),
        ("twice", "tensor(int64)", [1]),
        ("total", "tensor(float)", []),
    ]
    assert str(session.get_inputs()[0]) == "NodeArg(name='x', type='tensor(float)', shape=['n', None, 3])"
    assert session.get_overridable_initializers() == []


@pytest.mark.parametrize("type", ["double", "float16", "bool", "uint8", "int32"])
def test_element_types_are_spelt_alike(ort, type):
    session = session_of(ort, f"g ({type}[2] x) => ({type}[2] y) {{ y = Identity(x) }}")
    assert session.get_inputs()[0].type == session.get_outputs()[0].type == f"tensor({type})"


def test_sequences_are_lists_and_optionals_may_be_left_out(ort):
    text = """g (seq(float[2]) s, optional(float[2]) o) => (seq(float[2]) t, bool has) {
        t = SequenceErase(s)
        has = OptionalHasElement(o)
    }"""
    session = session_of(ort, text)
    assert [end.type for end in session.get_inputs()] == ["seq(tensor(float))", "optional(tensor(float))"]
    shorter, has = session.run(None, {"s": [np.float32([1, 2]), np.float32([3, 4])]})
    assert_same([*shorter, has], [np.float32([1, 2]), np.False_])


def test_metadata(ort):
    model = onnx_model(NET)
    assert ort.InferenceSession(model.SerializeToString()).get_modelmeta().version == 2**63 - 1
    model.MergeFrom(onnx.ModelProto(producer_name="maker", domain="org.example", doc_string="Notes", model_version=3))
    model.graph.doc_string = "More notes"
    onnx.helper.set_model_props(model, {"character": "a\né\n字"})
    meta = ort.InferenceSession(model.SerializeToString()).get_modelmeta()
    assert meta.custom_metadata_map == {"character": "a\né\n字"}
    assert (meta.producer_name, meta.domain, meta.description, meta.version) == ("maker", "org.example", "Notes", 3)
    assert (meta.graph_name, meta.graph_description) == ("g", "More notes")


def test_another_provider_warns_and_the_cpu_runs(ort):
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="Specified provider 'CUDAExecutionProvider' is not in available") as caught:
        session = ort.InferenceSession(onnx_model(NET).SerializeToString(), providers=providers)
    assert len(caught) == 1
    session.set_providers(["CPUExecutionProvider"], [{"arena_extend_strategy": "kSameAsRequested"}])
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}
    assert_same(session.run(None, FEEDS), RESULTS)


def test_defaults_and_switches(ort):
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    assert [options.enable_cpu_mem_arena, options.enable_mem_pattern, options.enable_mem_reuse] == [True] * 3
    assert [options.enable_profiling, options.use_deterministic_compute, run_options.terminate] == [False] * 3
    assert (options.intra_op_num_threads, options.inter_op_num_threads) == (0, 0)
    assert (options.logid, options.optimized_model_filepath, options.log_severity_level) == ("", "", -1)
    assert options.graph_optimization_level == ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    assert options.execution_mode == ort.ExecutionMode.ORT_SEQUENTIAL
    assert options.execution_order == ort.ExecutionOrder.DEFAULT
    assert [int(level) for level in ort.GraphOptimizationLevel.__members__.values()] == [0, 1, 2, 3, 99]
    assert (ort.get_device(), ort.get_version_string()) == ("CPU", ort.__version__)
    assert "CPUExecutionProvider" in ort.get_available_providers()
    assert ort.disable_telemetry_events() is ort.set_default_logger_severity(3) is None
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1


def test_options_that_tune_speed_change_nothing(ort):
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    session = session_of(ort, NET, options)
    assert_same(session.run(None, FEEDS, run_options), RESULTS)
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert run_options.get_run_config_entry("disable_synchronize_execution_providers") == "1"
    with pytest.raises(RuntimeError, match="missing"):
        options.get_session_config_entry("missing")


def test_a_named_size_may_be_fixed(ort, state):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("n", 1)
    session = session_of(ort, NET, options)
    assert (session.get_inputs()[0].shape, session.get_outputs()[0].shape) == ([1, None, 3], [1, "rows", 3])
    assert_same(session.run(None, FEEDS), RESULTS)
    with pytest.raises(state.InvalidArgument):
        session.run(None, FEEDS | {"x": X.reshape(2, 1, 3)})


def test_the_optimised_model_is_written_where_asked(ort, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "net.optimized")
    session_of(ort, NET, options)
    assert_same(ort.InferenceSession(options.optimized_model_filepath).run(None, FEEDS), RESULTS)


@pytest.mark.parametrize(
    "change",
    [{"x": X.astype(np.float64)}, {"k": np.int32([4])}, {"x": X[0]}, {"x": X[..., :2]}, {"z": X}],
    ids=["double", "int32", "rank", "size", "name"],
)
def test_a_feed_that_does_not_fit_is_an_invalid_argument(state, session, change):
    with pytest.raises(state.InvalidArgument, match=r"\[ONNXRuntimeError\] : 2 : INVALID_ARGUMENT : "):
        session.run(None, FEEDS | change)


def test_other_faults_of_a_run(ort, state, session):
    with pytest.raises(ValueError, match=r"Required inputs \(\['k'\]\) are missing"):
        session.run(None, {"x": X})
    with pytest.raises(state.InvalidArgument, match="nothing"):
        session.run(["nothing"], FEEDS)
    with pytest.raises(state.Fail):
        session_of(ort, "g (float[a] x, float[b] z) => (float[?] y) { y = Add(x, z) }").run(
            None, {"x": np.ones(2, "f"), "z": np.ones(3, "f")}
        )
    stopped = ort.RunOptions()
    stopped.terminate = True
    with pytest.raises(state.Fail, match="terminate"):
        session.run(None, FEEDS, stopped)


def test_faults_of_a_model(ort, state, tmp_path):
    with pytest.raises(TypeError):
        ort.InferenceSession(3)
    with pytest.raises(state.NoSuchFile, match="missing"):
        ort.InferenceSession(tmp_path / "missing.onnx")
    for contents in (b"<html>Not found</html>", onnx_model(NET).SerializeToString()[:50]):
        (tmp_path / "bad.onnx").write_bytes(contents)
        with pytest.raises(state.InvalidProtobuf):
            ort.InferenceSession(tmp_path / "bad.onnx")
    with pytest.raises(state.Fail):
        session_of(ort, "g (float[2,3] x) => (float[2,3] y) { y = MatMul(x, x) }")


def test_many_threads_share_a_session(session):
    def total(rows):
        return session.run(["total"], FEEDS | {"x": np.ones((2, rows, 3), np.float32)})[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(1, 200))) == [6 * rows for rows in range(1, 200)]


def test_a_run_may_report_to_a_callback(ort):
    options, reports = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = session_of(ort, NET, options)
    session.run_async(["y"], FEEDS, lambda *report: reports.put(report), "mine")
    results, user_data, fault = reports.get(timeout=60)
    assert_same(results, RESULTS[:1])
    assert (user_data, fault) == ("mine", "")


def test_a_value_shares_its_array(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array, "cpu", 0)
    assert (value.shape(), value.data_type(), value.element_type()) == ([1, 2, 3], "tensor(float)", 1)
    assert (value.device_name(), value.data_ptr(), value.tensor_size_in_bytes()) == ("cpu", array.ctypes.data, 24)
    assert value.is_tensor() and value.has_value() and not value.is_tensor_sequence() and not value.is_sparse_tensor()
    value.update_inplace(2 * X)
    assert_same([array, value.numpy(), np.asarray(value), np.from_dlpack(value)], [2 * X] * 4)
    for element_type in (np.int64, onnx.TensorProto.INT64):
        assert ort.OrtValue.ortvalue_from_shape_and_type([2, 0], element_type).data_type() == "tensor(int64)"


def test_a_binding_reads_and_writes_the_callers_memory(ort, session):
    x, y = X.copy(), np.empty_like(X)
    twice = ort.OrtValue.ortvalue_from_shape_and_type([1], np.int64)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("k", FEEDS["k"])
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    binding.bind_ortvalue_output("twice", twice)
    binding.bind_output("total")
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    assert_same([y, twice.numpy(), binding.get_outputs()[2].numpy()], RESULTS)
    assert_same(binding.copy_outputs_to_cpu(), RESULTS)
    x *= 2
    session.run_with_iobinding(binding)
    assert_same([y], [2 * RESULTS[0]])


def test_faults_of_a_binding(ort, session):
    binding = session.io_binding()
    with pytest.raises(RuntimeError):
        binding.bind_cpu_input("z", X)
    for name, array in FEEDS.items():
        binding.bind_cpu_input(name, array)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([4, 2, 3], np.float32))
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    binding.clear_binding_outputs()
    binding.bind_output("y")
    binding.clear_binding_inputs()
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
