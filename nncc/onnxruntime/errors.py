"""ONNX Runtime's exceptions, each of which is an `NnccError` too."""

from nncc.errors import DamagedError, InputError, MisfitError, ModelError, NnccError, ShapeError, UnsupportedError


class StatusError(NnccError):
    status = "1 : FAIL"

    def __str__(self) -> str:
        """Programs look for the status in the text."""
        return f"[ONNXRuntimeError] : {self.status} : {super().__str__()}"


class Fail(StatusError):
    pass


class InvalidArgument(StatusError, InputError):
    status = "2 : INVALID_ARGUMENT"


class NoSuchFile(StatusError):
    status = "3 : NO_SUCHFILE"


class RuntimeException(StatusError):
    status = "6 : RUNTIME_EXCEPTION"


class InvalidProtobuf(StatusError, ModelError):
    status = "7 : INVALID_PROTOBUF"


class NotImplemented(StatusError, UnsupportedError):
    status = "9 : NOT_IMPLEMENTED"


class InvalidGraph(StatusError, ModelError):
    status = "10 : INVALID_GRAPH"


class NeverRaised(StatusError):
    """Stands for the exceptions of devices and of compiled contexts, which programs name in order to catch them."""


class ShapeFail(Fail, ShapeError):
    pass


class Misfit(InvalidArgument, Fail, RuntimeException, MisfitError):
    """ONNX Runtime raises any of the three for arrays that do not fit a layer, as each kernel sees fit."""


class WrongType(InputError, TypeError):
    pass


class WrongValue(InvalidArgument, ValueError):
    pass


class WrongUse(InputError, RuntimeError):
    pass


_COUNTERPARTS: dict[type[NnccError], type[StatusError]] = {
    MisfitError: Misfit,
    ShapeError: ShapeFail,
    DamagedError: InvalidProtobuf,
    ModelError: InvalidGraph,
    UnsupportedError: NotImplemented,
    InputError: InvalidArgument,
    NnccError: Fail,
}


def translated(error: NnccError) -> StatusError:
    counterpart = next(_COUNTERPARTS[kind] for kind in type(error).__mro__ if kind in _COUNTERPARTS)
    return counterpart(*error.args)
