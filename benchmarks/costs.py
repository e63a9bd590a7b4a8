"""Measures what is not latency: starting, memory, growth with a model's size, and ESPCN beside FFmpeg.

python benchmarks/costs.py start [CHART.svg] | growth | ffmpeg
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import networks
import numpy as np
from charts import save_chart

import nncc

# Each runs in a new process.
PEAK = 'print(f\'{open("/proc/self/status").read().split("VmHWM:")[1].split()[0]} kB\')'
PRELUDE = (
    "import sys, time, numpy as np; path, marks = sys.argv[1], []\ndef mark(): marks.append(time.perf_counter())\n"
)
COMPILER = "import nncc.api, nncc.frontends.onnx, nncc.runtime.planning\n"
TIMES = "print(*(f'{seconds:.2f} s' for seconds in np.diff(marks)), sep=' | ', end=' | ')\n"
PICTURE = "{'x': np.zeros((1, 3, 224, 224), 'f')}"


def measure(label, script, path, cache):
    environment = os.environ | {"NNCC_CACHE_DIR": str(cache), "ORT_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-c", f"{PRELUDE}{script}; mark()\n{TIMES}{PEAK}", path]
    times, _, peak = subprocess.check_output(command, env=environment, text=True).rpartition(" | ")
    print(f"| {label} | {times} | {int(peak.split()[0]) // 1024} MiB |", flush=True)
    return float(times.split()[0]), int(peak.split()[0])


def start(path):
    path.write_bytes(networks.NETWORKS["ResNet-50"]().SerializeToString())
    figures = {"cold": [], "cached": [], "peer": []}
    for attempt in range(3):
        for label in ("cold", "cached"):
            ours = f"mark(); import nncc; nncc.compile(path).run({PICTURE})"
            figures[label].append(measure(f"nncc, {label}", ours, path, path.parent / str(attempt)))
        peer = f"mark(); import onnxruntime; onnxruntime.InferenceSession(path).run(None, {PICTURE})"
        figures["peer"].append(measure("ONNX Runtime", peer, path, ""))
    theirs = np.median(figures.pop("peer"), 0)
    for chart in sys.argv[2:]:
        save_chart(chart, {label: theirs / np.median(own, 0) for label, own in figures.items()}, ["time", "memory"])


def growth(path):
    steps = "mark(); g = nncc.load(path); mark(); g = nncc.passes.optimize(g); mark(); nncc.compile(g, optimize=False)"
    for make, sizes in (
        (networks.chain, (1000, 10_000)),
        (networks.fan, (1000, 10_000)),
        (networks.heavy, (100, 1000)),
    ):
        for size in sizes:
            path.write_bytes(make(size).SerializeToString())
            measure(f"{make.__name__} {size}", COMPILER + steps, path, path.parent)


def ffmpeg(path):
    graph, path = nncc.load(networks.espcn()), path.with_suffix(".model")
    with warnings.catch_warnings(action="ignore"):
        nncc.save(graph, path)
    network = f"dnn_processing=dnn_backend=native:model={path}:input=x:output={graph.outputs[0].name}"
    source, began = ["-f", "lavfi", "-i", "testsrc=size=640x360", "-frames:v", "1"], time.perf_counter()
    subprocess.run(
        ["ffmpeg", "-v", "error", *source, "-vf", f"format=grayf32,{network}", "-f", "null", "-"], check=True
    )
    print(f"FFmpeg: {time.perf_counter() - began:.1f} s a frame")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        {"start": start, "growth": growth, "ffmpeg": ffmpeg}[sys.argv[1]](Path(folder, "model.onnx"))
