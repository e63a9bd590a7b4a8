"""Writes TFLite files with LiteRT's own schema, and runs them."""

import flatbuffers
import numpy as np

from tests.support.programs import module

_TYPES = {"float32": 0, "int32": 2, "uint8": 3, "int64": 4, "bool": 6, "int16": 7, "complex64": 8, "int8": 9}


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
        code.builtinCode = getattr(s.BuiltinOperator, kind)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex, operator.inputs = len(self.model.operatorCodes), inputs
        operator.outputs = self.graph.outputs = [self.tensor() if output is None else output]
        if options:
            operator.builtinOptionsType, operator.builtinOptions = (
                getattr(s.BuiltinOptions, options),
                getattr(s, f"{options}T")(),
            )
            vars(operator.builtinOptions).update(fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return operator.outputs[0]

    def save(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path


def in_litert(path, feeds, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES"):
    litert = module("ai_edge_litert.interpreter")
    interpreter = litert.Interpreter(str(path), experimental_op_resolver_type=litert.OpResolverType[kernels])
    interpreter.allocate_tensors()
    for input in interpreter.get_input_details():
        interpreter.set_tensor(input["index"], feeds[input["name"]])
    interpreter.invoke()
    return {output["name"]: interpreter.get_tensor(output["index"]) for output in interpreter.get_output_details()}
