"""Every kind of layer writes straight into its reader's result, whatever strides that has."""

import pytest

from nncc.analysis.samples import sample_inputs
from tests.support.graphs import assert_native_is_right, graph_of

LAYERS = [
    "%values, %r = top_k %x, %[2] axis=2",
    "%values, %r = top_k %x, %[1] axis=0",
    "%r, %indices = top_k %x, %[3] axis=1",
    "%r = arg_max %x axis=1",
    "%r = cumulative %x, %(1)",
    "%r = reduce %x, %[2] kind=sum keep_axes=true",
    "%r = softmax %x axes=[2]",
    "%r = layer_norm %x epsilon=0.001",
    "%r = attention %x, %x, %x",
    "%r = gather %x, %[2,0] axis=1",
    "%r = pool %x kind=max kernel=[2]",
    "%turned = transpose %x perm=[0,2,1]\n%r = mat_mul %x, %turned",
]
READERS = [
    *(f"%y = concat %r, %r axis={axis}" for axis in range(3)),
    "%t = transpose %r perm=[2,0,1]\n%y = concat %t, %t axis=1",
    "%y = pad %r, %[1,2], %[1,2], %[0,1] mode=constant",
]


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_result_inside_another(layer, reader):
    text = f"%x = input : f32[3,9,20]\n{layer}\n{reader}\nreturn %y"
    feeds = sample_inputs(graph_of(text))
    for sizes in "3,9,20", "n,w,20":
        assert_native_is_right(graph_of(text.replace("3,9,20", sizes)), feeds)
