"""What a model's nodes can call: nncc's importers, the model's own functions, and the functions that ONNX defines."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import onnx
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto

from nncc import limits
from nncc.errors import ModelError, UnsupportedError, quoted, suggestion
from nncc.frontends.onnx.operators import DOMAINS, OPERATORS, importer_for
from nncc.frontends.onnx.operators.registry import Importer
from nncc.frontends.onnx.tensors import ELEMENT_CODES, Tensors, text
from nncc.ir.graph import Origin, Value
from nncc.ir.types import OptionalType, SequenceType, Type

NEWEST_OPSET = 29
_IGNORED_ATTRIBUTE = "consumed_inputs"  # an old hint about memory
_ONNX_REFUSALS = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    ValueError,
    RuntimeError,
    IndexError,
)

Opsets: TypeAlias = Mapping[str, int]


def domain_of(proto: Any) -> str:
    return "" if proto.domain == "ai.onnx" else text(proto.domain)


def opsets_of(proto: ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in proto.opset_import}


def origin_of(node: NodeProto) -> Origin:
    name = node.name or next(filter(None, node.output), "")
    return Origin(text(name), text(node.op_type))


def importer_of(node: NodeProto, opsets: Opsets) -> Importer | None:
    importer = importer_for(domain_of(node), text(node.op_type), _opset_of(node, opsets))
    return None if importer and importer.most_outputs and any(node.output[importer.most_outputs :]) else importer


def _opset_of(node: NodeProto, opsets: Opsets) -> int:
    """ONNX Runtime takes its own operators even from a file that does not list their domain."""
    domain = domain_of(node)
    return opsets.get(domain, 1 if domain else 0)


def is_defined_as_function(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


class Library:
    def __init__(self, model: ModelProto, tensors: Tensors) -> None:
        self.tensors = tensors
        self.opsets = opsets_of(model) or {"": 1}
        self._problems_by_function: dict[int, list[tuple[Origin, str]]] = {}
        self._imported = 0
        self._functions: dict[tuple[str, str, str], FunctionProto] = {}
        for function in model.functions:
            self._functions[domain_of(function), function.name, function.overload] = function

    def count_node(self) -> None:
        """Functions that call functions can multiply a small file into any number of nodes."""
        self._imported += 1
        limits.NODES.check(self._imported, "the model, with its functions expanded,")

    def refusals(self, node: NodeProto) -> list[tuple[Origin, str]]:
        """Of a node of the main graph, and of those inside it."""
        return list(self._problems([node], self.opsets, depth=0))

    def local_function(self, node: NodeProto) -> FunctionProto | None:
        if not self._functions:
            return None
        return self._functions.get((domain_of(node), node.op_type, node.overload))

    def standard_function(
        self, node: NodeProto, opset: int, inputs: Sequence[Value | None]
    ) -> tuple[FunctionProto, list[AttributeProto]]:
        """ONNX's definition of an op for these inputs, and the defaults of its attributes."""
        schema: Any = _schema(node, opset)
        if schema is None or not is_defined_as_function(schema):
            raise UnsupportedError(f"the operator {quoted(text(node.op_type))} is not supported")
        try:
            _verify(node, opset)
            body = _definition(schema, node, opset, inputs)
        except _ONNX_REFUSALS as error:
            raise ModelError(str(error).partition("\n")[0]) from None
        if not body:
            raise ModelError("ONNX does not define it for these inputs and attributes")
        defaults = [attribute.default_value for attribute in schema.attributes.values()]
        return FunctionProto.FromString(body), [default for default in defaults if default.type]

    def _problems(self, nodes: Iterable[NodeProto], opsets: Opsets, depth: int) -> Iterator[tuple[Origin, str]]:
        limits.NESTING.check(depth, "the model")
        for node in nodes:
            for attribute in node.attribute:
                if attribute.type == AttributeProto.GRAPH:
                    yield from self._problems(attribute.g.node, opsets, depth + 1)
            function = self.local_function(node)
            if function is None:
                if reason := _why_unsupported(node, opsets):
                    yield origin_of(node), reason
            else:
                yield from self._problems_inside(function, opsets, depth + 1)

    def _problems_inside(self, function: FunctionProto, opsets: Opsets, depth: int) -> list[tuple[Origin, str]]:
        known = self._problems_by_function
        if id(function) not in known:
            known[id(function)] = []  # for a function that calls itself
            found = self._problems(function.node, {**opsets, **opsets_of(function)}, depth)
            known[id(function)] = list(dict.fromkeys(found))
        return known[id(function)]


def _why_unsupported(node: NodeProto, opsets: Opsets) -> str | None:
    domain = domain_of(node)
    if domain not in DOMAINS:
        return f"operators of the domain {quoted(domain)} are not supported; export the model with standard ones"
    opset = _opset_of(node, opsets)
    if not domain and not 1 <= opset <= NEWEST_OPSET:
        advice = "export it for one of them"
        raise UnsupportedError(f"it uses opset {opset}, but nncc knows opsets 1 to {NEWEST_OPSET}; {advice}")
    if importer := importer_of(node, opsets):
        known = [*importer.attributes, _IGNORED_ATTRIBUTE]
    elif domain:
        return f"this operator of the domain {quoted(domain)} is not supported; export the model with standard ones"
    elif (schema := _schema(node, opset)) is None:
        hint = "" if node.op_type in OPERATORS else suggestion(text(node.op_type), OPERATORS)
        return f"opset {opset} has no such operator{hint}"
    elif is_defined_as_function(schema):
        known = list(schema.attributes)
    else:
        return "this operator is not supported"
    unknown = [attribute.name for attribute in node.attribute if attribute.name not in known]
    if not unknown:
        return None
    listed = ", ".join(quoted(text(name)) for name in unknown)
    return f"opset {opset} gives it no attribute {listed} that nncc can honour"


def _schema(node: NodeProto, opset: int) -> Any:
    name = text(node.op_type)
    is_known = name.isascii() and onnx.defs.has(name, opset)
    return onnx.defs.get_schema(name, opset) if is_known else None


def _definition(schema: Any, node: NodeProto, opset: int, inputs: Sequence[Value | None]) -> Any:
    """The serialised function, which may depend on the node's attributes and on the types of its inputs."""
    if not schema.has_context_dependent_function:
        version = _nearest_version(schema.function_opset_versions, opset)
        return schema.get_function_with_opset_version(version)
    version = _nearest_version(schema.context_dependent_function_opset_versions, opset)
    protos = [type_proto(value.type) if value else onnx.TypeProto() for value in inputs]
    types = [proto.SerializeToString() for proto in protos]
    return schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)


def _nearest_version(versions: Sequence[int], opset: int) -> int:
    """The newest that is not above the opset, or else the oldest."""
    reached = [version for version in versions if version <= opset]
    return max(reached, default=min(versions))


def _verify(node: NodeProto, opset: int) -> None:
    """The code that builds a definition trusts its node. It cannot check subgraphs, which read outer names."""
    if all(attribute.type != AttributeProto.GRAPH for attribute in node.attribute):
        context = onnx.checker.C.CheckerContext()
        context.ir_version = onnx.IR_VERSION
        context.opset_imports = {"": opset, "ai.onnx": opset}
        onnx.checker.check_node(node, context)


def type_proto(type: Type) -> onnx.TypeProto:
    if isinstance(type, SequenceType):
        return onnx.helper.make_sequence_type_proto(type_proto(type.element))
    if isinstance(type, OptionalType):
        return onnx.helper.make_optional_type_proto(type_proto(type.element))
    dims = None
    if type.shape is not None:
        dims = [dim if isinstance(dim, int) else None for dim in type.shape]
    return onnx.helper.make_tensor_type_proto(ELEMENT_CODES[type.dtype], dims)
