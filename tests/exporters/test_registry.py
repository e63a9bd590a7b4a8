from nncc.exporters.registry import Registry
from nncc.ir import ops
from nncc.ir.ops import Binary, Compare, Unary


def test_the_most_specific_rule_is_found():
    exports = Registry()

    @exports.only(Unary.NEG)
    def negate(op: Unary): ...

    @exports
    def elementwise(op: Unary | Binary): ...

    @exports
    def flatten(op: ops.Flatten): ...

    @exports
    def reshaping(op: ops.Reshaping): ...

    assert exports.find(Unary.NEG) is negate
    assert exports.find(Unary.ABS) is elementwise
    assert exports.find(Binary.ADD) is elementwise
    assert exports.find(ops.Flatten(1)) is flatten
    assert exports.find(ops.Squeeze()) is reshaping
    assert exports.find(Compare.LESS) is None
