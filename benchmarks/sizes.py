"""Times calls at sizes that an engine has never seen, and shows that memory stays flat over thousands of them.

python benchmarks/sizes.py [CHART.svg]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from charts import THREADS, save_chart
from compare import ROUNDS, SETTLE_SECONDS, engines
from networks import NETWORKS

WARMING, TIMED, MANY = 3, 40, 3000


def save_with_free_sizes(name, path):
    model = NETWORKS[name]()
    _, _, height, width = model.graph.input[0].type.tensor_type.shape.dim
    height.dim_param, width.dim_param = "height", "width"
    path.write_bytes(model.SerializeToString())


def pictures(count, sides):
    """Each has a size of its own."""
    random = np.random.default_rng(0)
    for number in random.choice(len(sides) ** 2, count, replace=False):
        height, width = divmod(number, len(sides))
        yield random.standard_normal((1, 3, sides[height], sides[width]), np.float32)


def mean_seconds(runners):
    inputs, totals = list(pictures(WARMING + TIMED, range(128, 320))), np.zeros(len(runners))
    for run in runners:
        list(map(run, inputs[:WARMING]))
    for turn in range(ROUNDS):
        for index, run in enumerate(runners):
            time.sleep(SETTLE_SECONDS)
            began = time.perf_counter()
            list(map(run, inputs[WARMING + turn :: ROUNDS]))
            totals[index] += time.perf_counter() - began
    return totals / TIMED


def resident_mebibytes():
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def main(path):
    print("| Model | ONNX Runtime | OpenVINO | nncc | Ratio |\n|---|--:|--:|--:|--:|")
    ratios = {}
    for name in ("ResNet-18", "MobileNetV2"):
        save_with_free_sizes(name, path)
        runners = engines(path, threads=2)
        *peers, ours = times = mean_seconds(runners)
        cells = " | ".join(f"{seconds * 1e3:.1f} ms" for seconds in times)
        print(f"| {name} | {cells} | {min(peers) / ours:.2f} |", flush=True)
        ratios[name] = [min(peers) / ours]
    for chart in sys.argv[1:]:
        save_chart(chart, ratios, THREADS[1:])
    before = resident_mebibytes()
    for picture in pictures(MANY, range(32, 128)):
        runners[-1](picture)
    print(f"\n{MANY} more sizes change the resident size by {resident_mebibytes() - before:.1f} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "model.onnx"))
