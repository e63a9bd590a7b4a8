"""Writes TFLite files with LiteRT's own schema, and runs them."""

from contextlib import contextmanager

import flatbuffers
import numpy as np

from tests.support.programs import module

_TYPES = {
    "float32": 0,
    "int32": 2,
    "uint8": 3,
    "int64": 4,
    "bool": 6,
    "int16": 7,
    "complex64": 8,
    "int8": 9,
    "float16": 1,
    "resource": 13,
    "uint32": 15,
    "int4": 17,
}


class TfliteFile:
    def __init__(self):
        self.schema = s = module("ai_edge_litert.schema_py_generated")
        self.model, self.graph = s.ModelT(), s.SubGraphT()
        self.model.version, self.model.buffers, self.model.operatorCodes, self.model.subgraphs = (
            3,
            [s.BufferT()],
            [],
            [self.graph],
        )
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []

    @contextmanager
    def subgraph(self):
        """Gives its number. What is added inside goes to it."""
        outer, self.graph = self.graph, self.schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs, self.graph.outputs = [], [], [], []
        self.model.subgraphs.append(self.graph)
        yield len(self.model.subgraphs) - 1
        self.graph = outer

    def state(self, shape, dtype="float32", **quantization):
        number = self.tensor(shape, dtype, **quantization)
        self.graph.tensors[number].isVariable = True
        return number

    def tensor(self, shape=(), dtype="float32", data=None, scale=None, zero=0, axis=0):
        tensor = self.schema.TensorT()
        tensor.name, tensor.shape, tensor.type = f"t{len(self.graph.tensors)}", list(shape), _TYPES[dtype]
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(self.schema.BufferT())
            self.model.buffers[-1].data = np.frombuffer(data.tobytes(), np.uint8)
        if scale is not None:
            tensor.quantization = q = self.schema.QuantizationParametersT()
            q.scale, q.zeroPoint, q.quantizedDimension = np.ravel(scale).tolist(), [zero] * np.size(scale), axis
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, shape, dtype="float32", **quantization):
        self.graph.inputs.append(self.tensor(shape, dtype, **quantization))
        return self.graph.inputs[-1]

    def constant(self, data, dtype="int32", **quantization):
        return self.tensor(np.shape(data), dtype, np.asarray(data, dtype), **quantization)

    def add(self, kind, inputs, options=None, output=None, **fields):
        s = self.schema
        code, operator = s.OperatorCodeT(), s.OperatorT()
        code.builtinCode = getattr(s.BuiltinOperator, kind, s.BuiltinOperator.CUSTOM)
        code.customCode = None if hasattr(s.BuiltinOperator, kind) else kind
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex, operator.inputs = len(self.model.operatorCodes), inputs
        operator.outputs = output if isinstance(output, list) else [self.tensor() if output is None else output]
        self.graph.outputs = operator.outputs or self.graph.outputs
        if isinstance(options, bytearray):
            operator.customOptions = list(options)
        elif hasattr(s.BuiltinOptions2, options or ""):
            operator.builtinOptions2Type = getattr(s.BuiltinOptions2, options)
            operator.builtinOptions2 = getattr(s, f"{options}T")()
            vars(operator.builtinOptions2).update(fields)
        elif options:
            operator.builtinOptionsType, operator.builtinOptions = (
                getattr(s.BuiltinOptions, options),
                getattr(s, f"{options}T")(),
            )
            vars(operator.builtinOptions).update(fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return operator.outputs[0] if operator.outputs else None

    def save(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path


def in_litert(path, feeds, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES"):
    return litert_stream(path, kernels)(feeds)


def litert_stream(path, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES"):
    """A function that runs the file, and keeps its state from call to call."""
    litert = module("ai_edge_litert.interpreter")
    interpreter = litert.Interpreter(str(path), experimental_op_resolver_type=litert.OpResolverType[kernels])
    interpreter.allocate_tensors()

    def run(feeds):
        for input in interpreter.get_input_details():
            interpreter.set_tensor(input["index"], feeds[input["name"]])
        interpreter.invoke()
        return {output["name"]: interpreter.get_tensor(output["index"]) for output in interpreter.get_output_details()}

    return run


def operators_in(path):
    s = module("ai_edge_litert.schema_py_generated")
    model = s.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    names = {number: name for name, number in vars(s.BuiltinOperator).items()}
    return [names[model.operatorCodes[operator.opcodeIndex].builtinCode] for operator in model.subgraphs[0].operators]
