"""Well-known architectures as ONNX models with seeded weights, so that the benchmarks download nothing."""

import itertools

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Net:
    def __init__(self, *shape):
        self.shape, self.nodes, self.weights, self.channels = shape, [], [], {"x": shape[1]}
        self.random = np.random.default_rng(0)

    def constant(self, data, dtype=np.float32):
        self.weights.append(numpy_helper.from_array(np.asarray(data, dtype), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, *shape, scale):
        return self.constant(self.random.standard_normal(shape, np.float32) * scale)

    def op(self, kind, *inputs, channels=None, **attributes):
        name = f"{kind.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        self.channels[name] = channels or self.channels[inputs[0]]
        return name

    def conv(self, x, outputs, kernel=1, stride=1, groups=1, then="Relu", pad=None):
        depth, pads = self.channels[x] // groups, [kernel // 2 if pad is None else pad] * 4
        weights = self.normal(outputs, depth, kernel, kernel, scale=(1.3 / depth) ** 0.5 / kernel)
        y = self.op(
            "Conv",
            x,
            weights,
            self.normal(outputs, scale=0.1),
            channels=outputs,
            strides=[stride] * 2,
            pads=pads,
            group=groups,
        )
        if then == "Relu6":
            return self.op("Clip", y, self.constant(0), self.constant(6))
        if then == "Swish":
            return self.op("Mul", y, self.op("Sigmoid", y))
        return self.op(then, y) if then else y

    def pool(self, x, kernel=2):
        return self.op("MaxPool", x, kernel_shape=[kernel] * 2, strides=[2, 2], pads=[(kernel - 1) // 2] * 4)

    def join(self, *parts):
        return self.op("Concat", *parts, axis=1, channels=sum(self.channels[part] for part in parts))

    def doubled(self, x):
        return self.op("Resize", x, "", self.constant([1, 1, 2, 2]))

    def classify(self, x):
        flat = self.op("Flatten", self.op("GlobalAveragePool", x))
        return self.model(self.op("Gemm", flat, self.normal(1000, self.channels[x], scale=0.03), transB=1))

    def model(self, y):
        ends = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
            for name, shape in (("x", self.shape), (y, None))
        ]
        graph = helper.make_graph(self.nodes, "net", ends[:1], ends[1:], self.weights)
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


def resnet(blocks, bottleneck, batch=1, groups=1):
    n = Net(batch, 3, 224, 224)
    x = n.pool(n.conv("x", 64, 7, 2), 3)
    for stage, count in enumerate(blocks):
        width, outputs = (64 if groups == 1 else 4 * groups) << stage, (256 if bottleneck else 64) << stage
        for stride in [1 + (stage > 0)] + [1] * (count - 1):
            y = n.conv(n.conv(x, width) if bottleneck else x, width, 3, stride, groups)
            y = n.conv(y, outputs, 1 if bottleneck else 3, then=None)
            x = n.op(
                "Relu", n.op("Add", y, x if n.channels[x] == outputs else n.conv(x, outputs, 1, stride, then=None))
            )
    return n.classify(x)


def mobilenet_v1():
    n = Net(1, 3, 224, 224)
    x = n.conv("x", 32, 3, 2)
    for outputs, count in (64, 1), (128, 2), (256, 2), (512, 6), (1024, 2):
        for stride in [1 + (outputs > 64)] + [1] * (count - 1):
            x = n.conv(n.conv(x, n.channels[x], 3, stride, n.channels[x]), outputs)
    return n.classify(x)


def inverted_residuals(stages, activation, *, excite=False):
    n = Net(1, 3, 224, 224)
    x = n.conv("x", 32, 3, 2, then=activation)
    for expansion, outputs, count, first_stride, kernel in stages:
        for stride in [first_stride] + [1] * (count - 1):
            wide = n.channels[x] * expansion
            y = n.conv(n.conv(x, wide, then=activation) if expansion > 1 else x, wide, kernel, stride, wide, activation)
            if excite:
                squeezed = n.conv(n.op("GlobalAveragePool", y), n.channels[x] // 4, then=activation)
                y = n.op("Mul", y, n.conv(squeezed, wide, then="Sigmoid"))
            y = n.conv(y, outputs, then=None)
            x = n.op("Add", x, y) if stride == 1 and n.channels[x] == outputs else y
    return n.classify(n.conv(x, 1280, then=activation))


def mobilenet_v2():
    table = zip(
        [1] + [6] * 6,
        (16, 24, 32, 64, 96, 160, 320),
        (1, 2, 3, 4, 3, 3, 1),
        (1, 2, 2, 2, 1, 2, 1),
        [3] * 7,
        strict=True,
    )
    return inverted_residuals(table, "Relu6")


def efficientnet_b0():
    sizes = (16, 24, 40, 80, 112, 192, 320), (1, 2, 2, 3, 3, 4, 1), (1, 2, 2, 2, 1, 2, 1), (3, 3, 5, 3, 5, 5, 3)
    return inverted_residuals(zip([1] + [6] * 6, *sizes, strict=True), "Swish", excite=True)


def unet():
    n, x, skips = Net(1, 3, 256, 256), "x", []
    for width in (16, 32, 64, 128):
        skips.append(n.conv(n.conv(x, width, 3), width, 3))
        x = n.pool(skips[-1])
    x = n.conv(x, 256, 3)
    for skip in reversed(skips):
        width = n.channels[skip]
        x = n.op("ConvTranspose", x, n.normal(n.channels[x], width, 2, 2, scale=0.1), channels=width, strides=[2, 2])
        x = n.conv(n.conv(n.join(x, skip), width, 3), width, 3)
    return n.model(n.conv(x, 1, then="Sigmoid"))


def tiny_detector():
    n, x = Net(1, 3, 320, 320), "x"
    for width in (16, 32, 64, 128):
        x = n.pool(n.conv(x, width, 3, then="LeakyRelu"))
    fine = n.conv(x, 256, 3, then="LeakyRelu")
    coarse = n.conv(n.conv(n.pool(fine), 512, 3, then="LeakyRelu"), 128, then="LeakyRelu")
    return n.model(n.conv(n.conv(n.join(n.doubled(coarse), fine), 256, 3, then="LeakyRelu"), 255, then=None))


def style_transfer():
    n = Net(1, 3, 224, 224)

    def layer(x, outputs, kernel, stride=1):
        padded = n.op("Pad", x, n.constant([0, 0, kernel // 2, kernel // 2] * 2, np.int64), mode="reflect")
        return n.conv(padded, outputs, kernel, stride, then=None, pad=0)

    def normalized(x, then="Relu"):
        y = n.op("InstanceNormalization", x, *(n.normal(n.channels[x], scale=1) for _ in range(2)))
        return n.op(then, y) if then else y

    x = normalized(layer(normalized(layer(normalized(layer("x", 32, 9)), 64, 3, 2)), 128, 3, 2))
    for _ in range(5):
        x = n.op("Add", x, normalized(layer(normalized(layer(x, 128, 3)), 128, 3), None))
    for width in (64, 32):
        x = normalized(layer(n.doubled(x), width, 3))
    return n.model(layer(x, 3, 9))


def espcn():
    n = Net(1, 1, 360, 640)
    x = n.conv(n.conv(n.conv("x", 64, 5, then="Tanh"), 32, 3, then="Tanh"), 4, 3, then=None)
    return n.model(n.op("Sigmoid", n.op("DepthToSpace", x, blocksize=2)))


def chain(nodes):
    n, x = Net(1, 16, 8, 8), "x"
    for _ in range(nodes // 2):
        x = n.conv(x, 16, 3, then="Tanh")
    return n.model(x)


def fan(nodes):
    n = Net(1, 16, 8, 8)
    return n.model(n.join(*(n.conv("x", 8) for _ in range(nodes // 2))))


def heavy(megabytes):
    n, x = Net(1, 1600), "x"
    for _ in itertools.repeat(None, megabytes // 10):
        x = n.op("MatMul", x, n.normal(1600, 1600, scale=0.025))
    return n.model(x)


NETWORKS = {
    "ResNet-18": lambda: resnet((2, 2, 2, 2), bottleneck=False),
    "ResNet-50": lambda: resnet((3, 4, 6, 3), bottleneck=True),
    "ResNet-50, batch 8": lambda: resnet((3, 4, 6, 3), bottleneck=True, batch=8),
    "ResNeXt-50": lambda: resnet((3, 4, 6, 3), bottleneck=True, groups=32),
    "MobileNetV1": mobilenet_v1,
    "MobileNetV2": mobilenet_v2,
    "EfficientNet-B0": efficientnet_b0,
    "U-Net": unet,
    "Tiny detector": tiny_detector,
    "Style transfer": style_transfer,
    "ESPCN 640x360": espcn,
}
