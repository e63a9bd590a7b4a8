"""Times nncc beside ONNX Runtime, OpenVINO and ncnn, and prints a Markdown table.

pip install onnxruntime && pip install --no-deps openvino ncnn pnnx
python benchmarks/compare.py [NAME ...] [--threads 1 2] [--precision bf16] [--chart docs/charts/float32.svg]
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from charts import save_chart
from networks import NETWORKS

import nncc
from nncc.native.peak import peak_flops

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules.setdefault("openvino_telemetry", None)
ROUNDS, ROUND_SECONDS, SETTLE_SECONDS = 4, 0.15, 0.12
TOLERANCES = {"f32": 1e-4, "bf16": 3e-2}


def engines(path, threads, precision="f32"):
    import onnxruntime
    import openvino

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options)
    model = nncc.compile(path, threads=threads, precision=precision)
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY"}
    request = openvino.Core().compile_model(str(path), "CPU", settings).create_infer_request()
    return [
        lambda x: session.run(None, {"x": x})[0],
        lambda x: request.infer({"x": x}, share_inputs=True)[0],
        lambda x: next(iter(model.run({"x": x}).values())),
    ]


def in_ncnn(path, threads):
    """Its runner, unless it cannot load the network. Importing the converter would need PyTorch."""
    import ncnn

    converter = Path(importlib.util.find_spec("pnnx").origin).with_name("pnnx")
    subprocess.run([converter, path.name, "fp16=0"], cwd=path.parent, check=True, capture_output=True)
    net = ncnn.Net()
    net.opt.num_threads = threads
    for option in ("vulkan_compute", "bf16_storage", "fp16_packed", "fp16_storage", "fp16_arithmetic"):
        setattr(net.opt, f"use_{option}", False)
    if net.load_param(str(path.with_suffix(".ncnn.param"))) or net.load_model(str(path.with_suffix(".ncnn.bin"))):
        return []

    def run(sample):
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(sample))
            return np.array(extractor.extract("out0")[1])

    return [lambda x: list(map(run, x))]


def race(path, runners, tolerance):
    """Each engine's lower-quartile seconds. They take turns, once the last one's workers have stopped spinning."""
    x = np.random.default_rng(0).standard_normal(nncc.load(path).inputs[0].shape, np.float32)
    expected, times = runners[0](x), [[] for _ in runners]
    assert np.abs(runners[-1](x) - expected).max() <= tolerance * np.abs(expected).max()
    for _ in range(ROUNDS):
        for run, own in zip(runners, times, strict=True):
            time.sleep(SETTLE_SECONDS)
            run(x)
            deadline = time.perf_counter() + ROUND_SECONDS
            while (began := time.perf_counter()) < deadline:
                run(x)
                own.append(time.perf_counter() - began)
    return [np.quantile(own, 0.25) for own in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(NETWORKS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--precision", choices=list(TOLERANCES), default="f32")
    parser.add_argument("--chart", type=Path)
    arguments, ratios = parser.parse_args(), {}
    peak = max(peak_flops(1) for _ in range(10))
    print(f"Peak of one core: {peak / 1e9:.0f} GFLOP/s\n")
    print("| Model | Threads | ONNX Runtime | OpenVINO | ncnn | nncc | Ratio | Of peak |\n|---|" + "--:|" * 7)
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            path.write_bytes(NETWORKS[name]().SerializeToString())
            for threads in arguments.threads:
                *peers, ours = engines(path, threads, arguments.precision)
                times = race(path, [*peers, *in_ncnn(path, threads), ours], TOLERANCES[arguments.precision])
                ratios.setdefault(name, []).append(min(times[:-1]) / times[-1])
                share = nncc.inspect(path)["totals"]["flops"] / times[-1] / (peak * threads)
                *others, own = (f"{seconds * 1e3:.1f} ms" for seconds in times)
                cells = " | ".join([*[*others, "refuses"][:3], own])
                print(f"| {name} | {threads} | {cells} | {ratios[name][-1]:.2f} | {share:.0%} |", flush=True)
    print("\nGeometric means:", *(f"{mean:.2f}" for mean in np.exp(np.log(list(ratios.values())).mean(0))))
    if arguments.chart:
        save_chart(arguments.chart, ratios, [f"{count} thread{'s' * (count > 1)}" for count in arguments.threads])


if __name__ == "__main__":
    main()
