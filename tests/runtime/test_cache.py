"""Models that come from the cache. Within one process too, a model from a file is whatever the cache gives."""

import os
import pickle
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import nncc
from nncc import watching
from nncc.analysis.samples import sample_inputs
from nncc.execution import cache
from nncc.frontends import loading
from nncc.native import code, compiler, target
from nncc.native.lowering.layers import products
from nncc.runtime import blueprint, planning
from tests.support.graphs import DIGITS, assert_close, graph_of, reference
from tests.support.models import CLASSIFIER, ESPCN, ESPCN_WEIGHTS, caffemodel, onnx_model
from tests.support.programs import python
from tests.support.tflite_files import TfliteFile

SCALED = "g (float[n,64] x) => (float[n,64] y) { m = MatMul(x, w)\n y = Relu(m) }"
ONES = {"x": np.ones((3, 64), np.float32)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NNCC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def work(monkeypatch):
    """The names of the costly steps that have run."""
    done = []

    def counted(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **named: done.append(name) or function(*given, **named))

    counted(loading, "load_model")
    counted(planning.Planner, "plan")
    counted(products, "packed_panels")
    return done


def scaled(path, factor, **options):
    """A model whose outputs for `ONES` are all `64 * factor`."""
    onnx.save(onnx_model(SCALED, w=np.full((64, 64), factor, np.float32)), path, **options)
    return path


def first_output(path, **options):
    return next(iter(nncc.compile(path, **options).run(ONES).values())).flat[0] / 64


def entries(folder, kind):
    return sorted(folder.glob(f"{kind}-*"))


def in_place(path, old, new):
    """Changes a file without changing its length, its inode or its time of writing."""
    before = path.stat()
    with path.open("r+b") as file:
        contents = file.read().replace(np.float32(old).tobytes(), np.float32(new).tobytes())
        file.seek(0)
        file.write(contents)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.filterwarnings("ignore::nncc.NnccWarning")
@pytest.mark.parametrize("suffix", [".onnx", ".nncc", ".model", ".armnn", ".prototxt", ".tflite"])
def test_a_warm_start_loads_no_frontend_no_ir_and_no_llvm(tmp_path, suffix):
    path, weights, shape = tmp_path / f"net{suffix}", None, (1, 1, 12, 10)
    if suffix == ".prototxt":
        path, weights, shape = DIGITS / "digits.prototxt", str(DIGITS / "digits.caffemodel"), (1, 1, 8, 8)
    elif suffix == ".tflite":
        file = TfliteFile()
        file.add("TANH", [file.input((3, 20))])
        file.save(path)
    else:
        nncc.save(nncc.load(onnx_model(ESPCN, **ESPCN_WEIGHTS), input_shapes={"x": shape}), path)
    (first,) = nncc.load(path).inputs
    script = f"""
        import sys, numpy as np, nncc
        model = nncc.compile(r"{path}", weights={weights!r})
        x = np.linspace(0, 1, np.prod({first.shape}), dtype="f").reshape({first.shape})
        (result,) = model.run({{"{first.name}": x}}).values()
        heavy = ["onnx", "llvmlite", "tflite", "nncc.frontends", "nncc.ir", "nncc.native"]
        print(result.tobytes().hex(), *(name for name in heavy if name in sys.modules))
    """
    cold, warm = python(script).split(), python(script).split()
    assert "nncc.frontends" in cold
    assert warm == cold[:1]


def test_a_warm_start_serves_any_size_without_the_compiler(tmp_path):
    script = f"""
        import sys, numpy as np, nncc
        model = nncc.compile(r"{scaled(tmp_path / "net.onnx", 2)}")
        print([model.run({{"x": np.ones((rows, 64), "f")}})["y"].sum().item() / 64 for rows in ROWS])
        print([name for name in ("onnx", "llvmlite", "nncc.ir") if name in sys.modules])
    """
    python(script.replace("ROWS", "[30]"))
    assert python(script.replace("ROWS", "[7, 1, 0, 500]")) == "[896.0, 128.0, 0.0, 64000.0]\n[]"


def test_a_warm_start_does_no_work(tmp_path, work):
    path = scaled(tmp_path / "net.onnx", 2)
    assert first_output(path) == 2
    model = nncc.compile(path)
    assert [model.run({"x": np.ones((rows, 64))})["y"].mean() for rows in (3, 500)] == [128, 128]
    assert work == ["load_model", "plan", "packed_panels"]


def test_variants_are_stored_and_share_their_packed_weights(tmp_path, folder, work):
    text = "g (float[n,64] x, float[m,64] b) => (float[?,64] y) { p = MatMul(x, w)\n y = Add(p, b) }"
    onnx.save(onnx_model(text, w=np.ones((64, 64), np.float32)), tmp_path / "net.onnx")

    def means():
        model = nncc.compile(tmp_path / "net.onnx")
        calls = ({"x": np.ones((n, 64)), "b": np.ones((m, 64))} for n, m in ((5, 5), (6, 1), (7, 7), (9, 1)))
        return [model.run(feeds)["y"].mean() for feeds in calls]

    assert means() == means() == [65] * 4
    assert work == ["load_model", "plan", "packed_panels", "plan"]
    max(entries(folder, "plans"), key=lambda entry: entry.stat().st_size).unlink()
    assert means() == [65] * 4


def test_large_packed_weights_are_an_entry_of_their_own_that_may_be_lost(tmp_path, folder, work):
    path, feeds = tmp_path / "net.onnx", {"x": np.ones((3, 1024), np.float32)}
    for seed in (0, 1):
        weights = np.random.default_rng(seed).random((1024, 1024), np.float32)
        onnx.save(onnx_model(SCALED.replace("64", "1024"), w=weights), path)
        for packings in (1, 0, 1):
            work.clear()
            assert_close(nncc.compile(path).run(feeds), {"y": feeds["x"] @ weights})
            assert work.count("packed_panels") == packings
            (packed,), (plans,) = entries(folder, "weights"), entries(folder, "plans")
            assert plans.stat().st_size < weights.nbytes < packed.stat().st_size
            if not packings:
                packed.unlink()


@pytest.mark.parametrize(
    "text",
    [
        "g (float[n,64] x) => (float[?] y) { i = NonZero(x)\n t = Transpose(i)\n v = GatherND(x, t)\n y = Exp(v) }",
        "g (float[n,64] x) => (float[?,?,?,?] y) { u = Unsqueeze(x, one)\n y = RNN<hidden_size=4>(u, wi, wr) }",
        "g (float[n,64] x) => (float[n,64] y) { a = Atan(x)\n y = MatMul(a, w) }",
    ],
    ids=["sizes from data", "a loop", "an interpreted step"],
)
def test_every_kind_of_step_comes_back(tmp_path, work, text):
    model = onnx_model(text, w=(64, 64), wi=(1, 4, 64), wr=(1, 4, 4), one=np.array([1]))
    onnx.save(model, tmp_path / "net.onnx")
    feeds, other = ({"x": np.random.default_rng(0).random((rows, 64), np.float32)} for rows in (200, 300))
    cold = nncc.compile(tmp_path / "net.onnx").run(feeds)
    work.clear()
    warm = nncc.compile(tmp_path / "net.onnx")
    assert_close(warm.run(feeds), cold, 0)
    results = warm.run(other)
    assert work == []
    assert_close(results, reference(model, other))


def test_a_model_outlives_its_file_and_its_cache(tmp_path, folder):
    path = tmp_path / "net.nncc"
    nncc.save(graph_of("%i = input : i64[n]\n%w = constant : f32[5,16]\n%y = gather %w, %i\nreturn %y"), path)
    expected = reference(nncc.load(path), {"i": [1, 4]})
    nncc.compile(path).run({"i": [0]})
    model = nncc.compile(path)
    model.run({"i": [0]})
    for file in (path, *folder.iterdir()):
        file.unlink()
    assert_close(model.run({"i": [1, 4]}), expected, 0)
    assert_close(pickle.loads(pickle.dumps(model)).run({"i": [1, 4]}), expected, 0)
    with pytest.raises(nncc.ShapeError, match=r'net.nncc: layer "y".*index 9 is out of range'):
        model.run({"i": [9]})


def test_a_file_that_changes_at_once_and_leaves_no_other_trace_is_read_again(tmp_path, folder):
    path = scaled(tmp_path / "net.onnx", 2)
    for factor in range(2, 8):
        assert first_output(path) == factor
        in_place(path, factor, factor + 1)
    assert (len(entries(folder, "model")), len(entries(folder, "plans"))) == (1, 1)


def test_so_is_its_external_data_also_through_a_link(tmp_path):
    path = scaled(tmp_path / "net.onnx", 2, save_as_external_data=True, location="data")
    data = tmp_path / "data"
    assert first_output(path) == 2
    in_place(data, 2, 3)
    data.rename(tmp_path / "three")
    (tmp_path / "four").write_bytes(np.full((64, 64), 4, np.float32).tobytes())
    for name, factor in (("three", 3), ("four", 4), ("three", 3)):
        data.unlink(missing_ok=True)
        data.symlink_to(name)
        assert first_output(path) == first_output(path) == factor


def test_so_is_a_weights_file_and_warnings_are_given_again(tmp_path, work):
    layer = 'layer { name: "s" type: "Scale" bottom: "x" top: "y" odd_field: 1 }'
    (tmp_path / "net.prototxt").write_text(f'input: "x" input_shape {{ dim: 3 dim: 64 }}\n{layer}')
    weights = tmp_path / "net.caffemodel"
    weights.write_bytes(caffemodel(s=[np.full(64, 128)]))
    for factor in (2, 2, 4):
        if factor == 4:
            in_place(weights, 128, 256)
        with pytest.warns(nncc.NnccWarning, match="odd_field"):
            assert first_output(tmp_path / "net.prototxt", weights=weights) == factor
    assert work.count("load_model") == 2


def test_a_file_that_changes_while_it_is_compiled_is_not_stored(tmp_path, folder, monkeypatch):
    path, prepared = scaled(tmp_path / "net.onnx", 2), planning.prepared
    with monkeypatch.context() as patch:
        patch.setattr(planning, "prepared", lambda graph, **options: in_place(path, 2, 3) or prepared(graph, **options))
        assert first_output(path) == 2
    assert (entries(folder, "model"), first_output(path)) == ([], 3)


def test_a_fresh_file_on_a_disk_that_counts_whole_seconds_is_not_stored(tmp_path, folder, monkeypatch):
    stamp = watching._stamp
    monkeypatch.setattr(
        watching, "_stamp", lambda path: stamp(path)._replace(changed=stamp(path).changed // 10**9 * 10**9)
    )
    assert (first_output(scaled(tmp_path / "net.onnx", 2)), entries(folder, "model")) == (2, [])


def test_each_option_has_its_own_entry(tmp_path):
    path = scaled(tmp_path / "net.onnx", -2)
    for _ in range(2):
        assert (first_output(path), first_output(path, outputs="m")) == (0, -2)
        assert [nncc.compile(path, threads=count).threads for count in (1, 3)] == [1, 3]
        for shape in ((3, 64), ("rows", 64), np.array([5, 64])):
            assert str(nncc.compile(path, input_shapes={"x": shape}).inputs[0].shape[0]) == str(shape[0])
    assert len({blueprint._key(blueprint.Request(None, [path], ()), optimize) for optimize in (True, False)}) == 2


@pytest.mark.parametrize("change", ["processor", "sources", "vectors", "limits"])
def test_another_processor_or_another_nncc_compiles_anew(tmp_path, monkeypatch, work, change):
    path = scaled(tmp_path / "net.onnx", 2)
    first_output(path)
    match change:
        case "processor":
            monkeypatch.setattr(blueprint, "processor_identity", lambda: ("another",))
        case "sources":
            monkeypatch.setattr(cache, "_sources_digest", lambda: "another")
        case "vectors":
            monkeypatch.setenv("NNCC_VECTOR_BITS", "256" if os.environ.get("NNCC_VECTOR_BITS") == "128" else "128")
        case "limits":
            monkeypatch.setenv("NNCC_MAX_NODES", "500000")
    assert (first_output(path), work.count("plan")) == (2, 2)


def test_weights_that_were_packed_for_other_vectors_are_not_borrowed(tmp_path, monkeypatch):
    graph = graph_of("""
        %x = input : f32[1,64,16,16]
        %w = constant : f32[64,64,3,3]
        %winograd = conv %x, %w kernel=[3,3] padding=same
        %d = constant : f32[64,1,3,3]
        %depthwise = conv %winograd, %d kernel=[3,3] groups=64
        %p = constant : f32[64,64,1,1]
        %y = conv %depthwise, %p kernel=[1,1]
        return %y""")
    nncc.save(graph, tmp_path / "net.nncc")
    feeds = sample_inputs(graph)
    for lanes in (4, 8, 16):
        monkeypatch.setenv("NNCC_VECTOR_BITS", str(32 * lanes))
        monkeypatch.setattr(compiler, "host", lambda lanes=lanes: replace(target.host(), lanes=lanes))
        assert_close(nncc.compile(tmp_path / "net.nncc").run(feeds), reference(graph, feeds))


@pytest.mark.parametrize("kind", ["model", "plans", "kernel"])
@pytest.mark.parametrize("harm", ["one bit", "cut", "emptied", "another's contents", "open to others"])
def test_a_damaged_entry_costs_only_time(tmp_path, folder, monkeypatch, kind, harm):
    monkeypatch.setattr(code, "_codes", {})
    path = scaled(tmp_path / "net.onnx", 2)
    first_output(path)
    entry = entries(folder, kind)[0]
    sound = entry.read_bytes()
    contents = {
        "one bit": sound[:100] + bytes([sound[100] ^ 64]) + sound[101:],
        "cut": sound[: len(sound) // 2],
        "emptied": b"",
        "another's contents": entries(folder, "kernel")[-1].read_bytes(),
    }
    entry.unlink()
    entry.write_bytes(contents.get(harm, sound))
    entry.chmod(0o666 if harm == "open to others" else 0o600)
    if kind == "kernel":
        code._codes.clear()
        entries(folder, "plans")[0].unlink()
    assert first_output(path) == 2
    assert cache.open_file(entry.name) is not None
    assert stat.S_IMODE(entry.stat().st_mode) == 0o600


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a file's size")
@pytest.mark.parametrize("obstacle", ["a file in the way", "a full disk", "off"])
def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, folder, obstacle):
    path = scaled(tmp_path / "net.onnx", 2)
    script = f"""
        import resource, numpy as np, nncc
        if {obstacle == "a full disk"}:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        print(nncc.compile(r"{path}").run({{"x": np.ones((3, 64))}})["y"].mean())
    """
    place = path / "inside" if obstacle == "a file in the way" else folder
    assert python(script, NNCC_CACHE_DIR=place, NNCC_CACHE_BYTES="0" if obstacle == "off" else "") == "128.0"
    assert list(folder.glob("*")) == []


def test_the_cache_is_private_and_bounded_and_keeps_what_was_used_last(tmp_path, folder, monkeypatch, work):
    paths = [scaled(tmp_path / f"{factor}.onnx", factor) for factor in (1, 2, 3)]
    first_output(paths[0])
    one_model = sum(entry.stat().st_size for kind in ("model", "plans") for entry in entries(folder, kind))
    bound = int(2.4 * one_model)
    monkeypatch.setenv("NNCC_CACHE_BYTES", str(bound))
    (folder / "notes.txt").write_text("mine")
    for number in (1, 0, 2):
        for entry in folder.glob("*-*"):
            os.utime(entry, (entry.stat().st_mtime - 10,) * 2)
        assert first_output(paths[number]) == number + 1
        assert sum(entry.stat().st_size for entry in folder.glob("*-*")) <= bound
    work.clear()
    assert ([first_output(paths[number]) for number in (0, 2)], work) == ([1, 3], [])
    assert (folder / "notes.txt").exists()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    monkeypatch.setenv("NNCC_CACHE_BYTES", "1000")
    assert (first_output(paths[1]), len(entries(folder, "model"))) == (2, 2)


def test_processes_that_start_together_agree(tmp_path, folder):
    nncc.save(graph_of(CLASSIFIER), tmp_path / "net.nncc")
    script = f"import nncc, numpy; print(nncc.compile(r'{tmp_path}/net.nncc').run({{'x': numpy.ones((1, 3, 16, 16))}}))"
    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(python, [script] * 4))) == 1
    assert (len(entries(folder, "model")), len(entries(folder, "plans")), list(folder.glob("*.*"))) == (1, 1, [])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's list of mappings")
def test_the_weights_are_pages_of_the_cache_from_the_first_start_on(tmp_path, folder):
    model = nncc.compile(scaled(tmp_path / "net.onnx", 2), input_shapes={"x": (3, 64)})
    (program,) = model._engine._variants.programs
    (weights,) = program.image.table.constants
    mappings = [line.split() for line in Path("/proc/self/maps").read_text().splitlines() if str(folder) in line]
    spans = [[int(end, 16) for end in line[0].split("-")] for line in mappings if line[1] == "r--s"]
    assert any(start <= weights.ctypes.data < end for start, end in spans)
