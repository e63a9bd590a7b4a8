"""Times a decoder of SmolLM2-135M's sizes, and holds its tokens against the bandwidth of memory.

python benchmarks/text.py [CHART.svg]
"""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from charts import save_chart
from compare import ROUNDS, SETTLE_SECONDS
from onnx import TensorProto, helper, numpy_helper

import nncc

LAYERS, HEADS, SHARED_HEADS, WIDTH, INNER, WORDS = 30, 9, 3, 64, 1536, 49152
HIDDEN = HEADS * WIDTH
BLOCK, PROMPT, NEW_TOKENS, THREADS = 32, 64, 32, 2
CACHES = {f"past.{name}": f"present.{name}" for name in (f"{layer}.{kind}" for layer in range(LAYERS) for kind in "kv")}


class Decoder:
    """In ONNX Runtime's own operators, as its model builder writes them."""

    def __init__(self, form):
        self.form, self.nodes, self.weights, self.bytes_a_token = form, [], [], 0
        self.dtype = np.dtype(np.float16 if form == "float16" else np.float32)
        self.random = np.random.default_rng(0)

    def op(self, kind, *operands, outputs=None, **attributes):
        names = [operand if isinstance(operand, str) else self.stored(operand) for operand in operands]
        outputs = outputs or [f"v{len(self.nodes)}"]
        self.nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs[0]

    def own(self, kind, *operands, **attributes):
        return self.op(kind, *operands, domain="com.microsoft", **attributes)

    def stored(self, array):
        array = array.astype(self.dtype) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def linear(self, x, depth, columns, outputs=None):
        if self.form != "4 bits":
            self.bytes_a_token += depth * columns * self.dtype.itemsize
            weights = self.random.standard_normal((depth, columns), np.float32) / depth**0.5
            return self.op("MatMul", x, weights, outputs=outputs)
        codes = self.random.integers(0, 256, (columns, depth // BLOCK, BLOCK // 2), np.uint8)
        scales = self.random.standard_normal(codes.shape[:2], np.float32) / (4.6 * depth**0.5)
        self.bytes_a_token += codes.nbytes + scales.nbytes
        sizes = {"K": depth, "N": columns, "bits": 4, "block_size": BLOCK}
        return self.own("MatMulNBits", x, codes, scales, accuracy_level=4, outputs=outputs, **sizes)

    def norm(self, x):
        return self.op("SimplifiedLayerNormalization", x, np.ones(HIDDEN))

    def model(self):
        angles = np.outer(np.arange(1024), 1e5 ** -np.linspace(0, 1, WIDTH // 2))
        tables = self.stored(np.cos(angles)), self.stored(np.sin(angles))
        x = self.op("Gather", self.random.standard_normal((WORDS, HIDDEN), np.float32), "ids")
        for pasts in zip(*[iter(CACHES)] * 2, strict=True):
            packed = self.linear(self.norm(x), HIDDEN, HIDDEN + 2 * SHARED_HEADS * WIDTH)
            operands = packed, "", "", *pasts, "last", "total", *tables
            outputs = [f"mixed.{pasts[0]}", *map(CACHES.get, pasts)]
            heads = {"num_heads": HEADS, "kv_num_heads": SHARED_HEADS}
            mixed = self.own("GroupQueryAttention", *operands, outputs=outputs, do_rotary=1, **heads)
            x = self.op("Add", x, self.linear(mixed, HIDDEN, HIDDEN))
            normal = self.norm(x)
            gate, up = (self.linear(normal, HIDDEN, INNER) for _ in range(2))
            gated = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up)
            x = self.op("Add", x, self.linear(gated, INNER, HIDDEN))
        self.linear(self.norm(x), HIDDEN, WORDS, ["logits"])
        declare, floats = helper.make_tensor_value_info, helper.np_dtype_to_tensor_dtype(self.dtype)
        inputs = [declare("ids", TensorProto.INT64, [1, "new"])]
        inputs += [declare("last", TensorProto.INT32, [1]), declare("total", TensorProto.INT32, [])]
        inputs += [declare(name, floats, [1, SHARED_HEADS, "past", WIDTH]) for name in CACHES]
        outputs = [declare(name, floats, None) for name in ("logits", *CACHES.values())]
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(self.nodes, "decoder", inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def engines(path):
    """Each takes the inputs that it does not carry."""
    import onnxruntime

    options, state = onnxruntime.SessionOptions(), {}
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    session = onnxruntime.InferenceSession(path, options)

    def run(feeds):
        state.update(zip(CACHES, session.run(None, state | feeds)[1:], strict=True))

    return run, nncc.compile(path, threads=THREADS).stream(CACHES).run


def seconds_of_calls(run, dtype):
    """For a prompt, and then for each new token."""
    empty = dict.fromkeys(CACHES, np.zeros((1, SHARED_HEADS, 0, WIDTH), dtype))
    time.sleep(SETTLE_SECONDS)
    for start, end in itertools.pairwise([0, *range(PROMPT, PROMPT + NEW_TOKENS + 1)]):
        feeds = {"ids": np.arange(start, end)[None], "last": np.int32([end - 1]), "total": np.array(end, np.int32)}
        began = time.perf_counter()
        run(feeds if start else feeds | empty)
        yield time.perf_counter() - began


def bandwidth(folder):
    source, program = Path(__file__).with_name("bandwidth.c"), folder / "bandwidth"
    subprocess.run(["cc", "-O3", "-march=native", "-fopenmp", source, "-o", program], check=True)
    return float(subprocess.check_output(program, env={"OMP_NUM_THREADS": str(THREADS)}))


def main(path):
    most = bandwidth(path.parent)
    print(f"Memory gives {most / 1e9:.0f} GB/s\n")
    print("| Weights | Prompt: ONNX Runtime | nncc | New tokens: ONNX Runtime | nncc | Weights read | Of bandwidth |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios = {}
    for form in ("float32", "float16", "4 bits"):
        decoder = Decoder(form)
        path.write_bytes(decoder.model().SerializeToString())
        runners = engines(path)
        seconds = np.array([[list(seconds_of_calls(run, decoder.dtype)) for run in runners] for _ in range(ROUNDS + 1)])
        prompts, tokens = PROMPT / np.median(seconds[1:, :, 0], axis=0), 1 / np.median(seconds[1:, :, 1:], axis=(0, 2))
        cells, rate = " | ".join(f"{speed:.0f}" for speed in (*prompts, *tokens)), decoder.bytes_a_token * tokens[-1]
        print(f"| {form} | {cells} | {rate / 1e9:.0f} GB/s | {rate / most:.0%} |", flush=True)
        ratios[form] = [ours / peer for peer, ours in (prompts, tokens)]
    for chart in sys.argv[1:]:
        save_chart(chart, ratios, ["prompt", "new tokens"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "decoder.onnx"))
