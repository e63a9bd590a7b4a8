"""A few small models through the JIT and the cache, for a system on which pytest is too slow or is not to be had.

python -m tests.portable cold FOLDER, and then the same with warm
"""

import os
import sys
from pathlib import Path

import numpy as np

import nncc

MODELS = {
    "classifier": """
        %x = input : f32[1,3,16,16]
        %w = constant : f32[16,3,3,3]
        %c = conv %x, %w kernel=[3,3] strides=[2,2] padding=same
        %d = constant : f32[16,1,3,3]
        %e = conv %c, %d kernel=[3,3] groups=16 padding=same
        %p = pool %e kind=max kernel=[2,2] strides=[2,2]
        %m = reduce %p, %[2,3] kind=mean
        %y = softmax %m axes=[1]
        return %y""",
    "winograd": """
        %x = input : f32[1,32,24,n]
        %w = constant : f32[32,32,3,3]
        %c = conv %x, %w kernel=[3,3] padding=same
        %y = tanh %c
        return %y""",
    "embedding": """
        %i = input : i64[40]
        %t = constant : f32[300,256]
        %g = gather %t, %i
        %w = constant : f32[256,250]
        %m = mat_mul %g, %w
        %f = floor %g
        %y = erf %m
        return %y, %f""",
    "int8": """
        %x = input : f32[1,6,9,9]
        %q = quantize %x, %(0.03125), %(5:i8)
        %w = constant : i8[20,6,3,3]
        %c = quantized %q, %(0.03125), %(5:i8), %w, %(0.0078125), %(0:i8), %(0.125), %(9:i8) op=(conv kernel=[3,3])
        %d = constant : i8[20,1,3,3]
        %y = quantized %c, %(0.125), %(9:i8), %d, %(0.0078125), %(0:i8), %(0.25), %(0:i8) \
            op=(conv kernel=[3,3] groups=20 padding=same)
        return %y""",
    "attention": """
        %x = input : f32[1,2,21,16]
        %n = layer_norm %x epsilon=0.001 rms=true
        %h = constant : f16[16,16]
        %w = cast %h to=f32
        %q = mat_mul %n, %w
        %a = attention %q, %x, %n
        %y = gelu %a
        return %y""",
    "loop": """
        %x = input : f32[n,5]
        %yes = constant [true] : bool[]
        %s = loop %(6), %yes, %x body={
          %trip = input : i64[]
          %going = input : bool[]
          %state = input : f32[n,5]
          %next = tanh %state
          return %going, %next
        } carried=1
        %y = arg_max %s axis=1
        return %y""",
}


def cold(folder):
    from nncc.analysis.samples import sample_inputs
    from tests.support.graphs import graph_of, reference

    for name, text in MODELS.items():
        graph = graph_of(text)
        feeds = sample_inputs(graph)
        nncc.save(graph, folder / f"{name}.onnx")
        np.savez(folder / f"{name}.npz", **feeds, **reference(graph, feeds))
    for name in MODELS:
        check(folder, name)


def warm(folder):
    for name in MODELS:
        check(folder, name)
    assert not {"onnx", "llvmlite"} & set(sys.modules), "the cache was not used"


def check(folder, name):
    model = nncc.compile(folder / f"{name}.onnx", threads=2)
    arrays = np.load(folder / f"{name}.npz")
    feeds = {tensor.name: arrays[tensor.name] for tensor in model.inputs}
    for output, result in model.run(feeds).items():
        np.testing.assert_allclose(result, arrays[output], rtol=1e-4, atol=1e-4, err_msg=name)
    assert {step.backend for step in model.profile(feeds)} == {"native"}


if __name__ == "__main__":
    start, folder = sys.argv[1], Path(sys.argv[2])
    os.environ["NNCC_CACHE_DIR"] = str(folder / "cache")
    {"cold": cold, "warm": warm}[start](folder)
    print(f"{start}: {len(MODELS)} models are right")
