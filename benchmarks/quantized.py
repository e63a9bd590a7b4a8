"""Times int8 networks, as ONNX Runtime's quantiser writes them, and prints a Markdown table.

python benchmarks/quantized.py [CHART.svg]
"""

import logging
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from charts import THREADS, save_chart
from compare import engines, race
from networks import NETWORKS

import nncc

NAMES = ("ResNet-18", "ResNet-50", "MobileNetV2", "EfficientNet-B0", "U-Net", "Tiny detector")
TOLERANCE = 0.1
"""Engines round ties differently, and each layer spreads that."""


def quantize(source, target):
    """QDQ, with uint8 activations and int8 weights by channel."""
    from onnxruntime import quantization

    pictures = np.random.default_rng(0).standard_normal((2, *nncc.load(source).inputs[0].shape), np.float32)
    feeds = ({"x": picture} for picture in pictures)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    types = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
    # Without 7-bit weights, the peers' sums saturate on a processor that lacks VNNI.
    quantization.quantize_static(source, target, reader, per_channel=True, reduce_range=True, **types)


def main(folder):
    logging.disable(logging.WARNING)
    print("| Model | Threads | ONNX Runtime | OpenVINO | nncc | Ratio |\n|---|--:|--:|--:|--:|--:|")
    source, target = folder / "float.onnx", folder / "int8.onnx"
    ratios = {name: [] for name in NAMES}
    for name in NAMES:
        source.write_bytes(NETWORKS[name]().SerializeToString())
        quantize(source, target)
        for threads in (1, 2):
            *peers, ours = times = race(target, engines(target, threads), TOLERANCE)
            cells = " | ".join(f"{seconds * 1e3:.2f} ms" for seconds in times)
            print(f"| {name} | {threads} | {cells} | {min(peers) / ours:.2f} |", flush=True)
            ratios[name].append(min(peers) / ours)
    for chart in sys.argv[1:]:
        save_chart(chart, ratios, THREADS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
