"""Small models that several tests share."""

import numpy as np
import onnx.parser

from nncc.frontends.wire import BYTES, VARINT, encoded

CLASSIFIER = """
    %x = input : f32[1,3,16,16]
    %w1 = constant : f32[16,3,3,3]
    %b1 = constant : f32[16]
    %c1 = conv %x, %w1, %b1  kernel=[3,3] strides=[2,2] padding=same
    %r1 = relu %c1
    %w2 = constant : f32[16,16,3,3]
    %c2 = conv %r1, %w2  kernel=[3,3] padding=same
    %sum = add %c2, %r1
    %p = pool %sum  kind=max kernel=[3,3] strides=[2,2] rounding=ceil
    %flat = flatten %p  start=1
    %w3 = constant : f32[256,10]
    %y = mat_mul %flat, %w3
    return %y
"""

QUANTIZED_CLASSIFIER = """
    %x = input : i8[1,3,16,16]
    %w1 = constant : i8[16,3,3,3]
    %b1 = constant : i32[16]
    %c1 = quantized %x, %(0.01), %(-3:i8), %w1, %(0.004), %(0:i8), %(0.03), %(-128:i8), %b1 \
        op=(conv kernel=[3,3] strides=[2,2] padding=same)
    %w2 = constant : i8[16,1,3,3]
    %c2 = quantized %c1, %(0.03), %(-128:i8), %w2, %(0.004), %(0:i8), %(0.05), %(4:i8) \
        op=(conv kernel=[3,3] padding=same groups=16)
    %sum = quantized %c2, %(0.05), %(4:i8), %c1, %(0.03), %(-128:i8), %(0.07), %(-20:i8) op=(add)
    %p = pool %sum  kind=max kernel=[2,2] strides=[2,2]
    %flat = flatten %p  start=1
    %w3 = constant : i8[256,10]
    %y = quantized %flat, %(0.07), %(-20:i8), %w3, %(0.002), %(0:i8), %(0.25), %(10:i8) op=(mat_mul)
    return %y
"""

ESPCN = """
    <ir_version: 9, opset_import: ["": 17]>
    espcn (float[1,1,h,w] x) => (float[1,1,?,?] y) {
        a = Conv <pads = [2,2,2,2]> (x, w1)
        t = Tanh(a)
        b = Conv <pads = [1,1,1,1]> (t, w2)
        d = DepthToSpace <blocksize = 2, mode = "CRD"> (b)
        y = Sigmoid(d)
    }
"""
ESPCN_WEIGHTS = {"w1": (8, 1, 5, 5), "w2": (4, 8, 3, 3)}


def onnx_model(text, **weights):
    """Each keyword is an initializer: an array, or a shape to fill with seeded numbers."""
    header = "" if text.lstrip().startswith("<") else '<ir_version: 9, opset_import: ["": 19]>'
    model, random = onnx.parser.parse_model(header + text), np.random.default_rng(1)
    for name, given in weights.items():
        array = given if isinstance(given, np.ndarray) else random.normal(0, 0.3, given).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def caffemodel(**layers):
    def blob(array):
        dims = b"".join(encoded(1, VARINT, bytes([size])) for size in np.shape(array))
        return encoded(7, BYTES, encoded(7, BYTES, dims) + encoded(5, BYTES, np.asarray(array, "<f4").tobytes()))

    return b"".join(
        encoded(100, BYTES, encoded(1, BYTES, name.encode()) + b"".join(map(blob, blobs)))
        for name, blobs in layers.items()
    )
