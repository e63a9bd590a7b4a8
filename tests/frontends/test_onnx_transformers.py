"""ONNX Runtime's transformer operators, against that engine. Each also converts to standard ones, and runs there."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import nncc
from tests.support.graphs import assert_close
from tests.support.programs import in_onnxruntime

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(0, 0.7, shape).astype(np.float32)


def ints(numbers, dtype=np.int32):
    return np.array(numbers, dtype)


def codes(*shape):
    return RANDOM.integers(0, 256, shape, np.uint8)


class Stored:
    """Marks an operand as an initializer."""

    def __init__(self, array):
        self.array = array


def model_of(kind, *operands, outputs=1, domain="com.microsoft", **attributes):
    """With its feeds. `outputs` is their number, or a list of names."""
    names = ["" if operand is None else f"x{place}" for place, operand in enumerate(operands)]
    results = [f"y{place}" for place in range(outputs)] if isinstance(outputs, int) else outputs
    feeds = {name: operand for name, operand in zip(names, operands, strict=True) if isinstance(operand, np.ndarray)}
    graph = helper.make_graph(
        [helper.make_node(kind, names, results, "layer", domain=domain, **attributes)],
        "g",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        [
            numpy_helper.from_array(x.array, name)
            for name, x in zip(names, operands, strict=True)
            if isinstance(x, Stored)
        ],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def grouped(new, past, lasts, *, total=None, packed=False, pairs=8, positions=None, bias=None, **attributes):
    """Four heads share two, of width 16."""
    batch, total = len(lasts), total or max(lasts) + 1
    fresh = [floats(batch, new, 128), None, None] if packed else [floats(batch, new, size) for size in (64, 32, 32)]
    pasts = [None if past is None else floats(batch, 2, past, 16) for _ in range(2)]
    tables = [Stored(floats(40, pairs)) if attributes.get("do_rotary") else None for _ in range(2)]
    operands = *fresh, *pasts, ints(lasts), ints(total), *tables, positions, bias
    return model_of("GroupQueryAttention", *operands, outputs=3, num_heads=4, kv_num_heads=2, **attributes)


def self_attention(mask=None, past=None, bias=None, width=48, **attributes):
    operands = floats(2, 5, 12), Stored(floats(12, width)), Stored(floats(width)), mask, past, bias
    return model_of("Attention", *operands, outputs=1 + (past is not None), num_heads=2, **attributes)


def multi_head(new, keys, *others, bias=True, **attributes):
    operands = floats(2, new, 16), floats(2, keys, 16), floats(2, keys, 16), Stored(floats(48)) if bias else None
    return model_of("MultiHeadAttention", *operands, *others, num_heads=2, **attributes)


def rotary(x, positions, pairs, **attributes):
    return model_of("RotaryEmbedding", x, ints(positions, np.int64), floats(9, pairs), floats(9, pairs), **attributes)


def nbits(depth, block, bits=4, zeros=None, **attributes):
    blocks = -(-depth // block)
    zero = {None: None, "packed": Stored(codes(21, -(-blocks * bits // 8))), "float": Stored(floats(21, blocks) + 8)}
    weights = Stored(codes(21, blocks, block * bits // 8)), Stored(floats(21 * blocks) / 2**bits), zero[zeros]
    sizes = {"K": depth, "N": 21, "bits": bits, "block_size": block}
    return model_of("MatMulNBits", floats(2, 3, depth), *weights, None, Stored(floats(21)), **sizes, **attributes)


def embedding(*others, **attributes):
    tables = [Stored(floats(rows, 8)) for rows in (20, 9, 2)]
    ids = ints([[3, 19, 0], [7, 7, 1]]), ints([[0, 1, 1], [0, 0, 1]])
    return model_of("EmbedLayerNormalization", *ids, *tables, floats(8), floats(8), *others, **attributes)


def quantized_embedding(segments):
    def five(make):
        made = [Stored(make(shape)) for shape in [(20, 8), (9, 8), (2, 8), (8,), (8,)]]
        return [*made[:2], made[2] if segments else None, *made[3:]]

    ids = ints([[3, 19, 0]]), ints([[0, 1, 1]]) if segments else None
    stored, scales = five(lambda shape: codes(*shape)), five(lambda _: np.float32(RANDOM.uniform(0.005, 0.02)))
    operands = *ids, *stored, ints([[1, 1, 0]]), *scales, *five(lambda _: codes())
    return model_of("QEmbedLayerNormalization", *operands, outputs=2, epsilon=1e-5)


def sub_bytes(dtype, *shape):
    return Stored(RANDOM.integers(0, 8, shape).astype(helper.tensor_dtype_to_np_dtype(dtype)))


PADDING = ints([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]])
INT4, UINT4 = onnx.TensorProto.INT4, onnx.TensorProto.UINT4
CASES = {
    "a prompt": grouped(9, 0, [8], do_rotary=1, packed=True),
    "no past": grouped(7, None, [6, 6]),
    "a token": grouped(1, 20, [20, 20], do_rotary=1, rotary_interleaved=1, scale=0.4),
    "tokens of unequal texts": grouped(1, 9, [9, 4], do_rotary=1),
    "a later prompt": grouped(7, 5, [11], do_rotary=1),
    "a cache of fixed length": grouped(1, 30, [6], do_rotary=1),
    "a prompt into a cache of fixed length": grouped(7, 30, [6], do_rotary=1),
    "a sliding window": grouped(19, 0, [18], local_window_size=4),
    "a token in a sliding window": grouped(1, 19, [19], local_window_size=4, softcap=1.5),
    "a softcap and a bias": grouped(8, 3, [10], softcap=2.0, bias=floats(1, 4, 8, 11)),
    "given positions": grouped(1, 5, [5, 5], do_rotary=1, positions=ints([[17], [2]], np.int64)),
    "positions of a prompt": grouped(3, 0, [2], do_rotary=1, positions=ints([[7, 8, 9]], np.int64)),
    "both ways": grouped(7, 0, [6], causal=0),
    "ends": self_attention(ints([3, 5])),
    "ends and starts": self_attention(ints([4, 5, 0, 2]), scale=0.2),
    "a sample of padding": self_attention(ints([0, 5]), mask_filter_value=-20.0),
    "a padding mask and a bias": self_attention(PADDING, bias=floats(1, 2, 5, 5)),
    "a mask for each query": self_attention(ints(RANDOM.random((2, 5, 5)) < 0.7) | np.eye(5, dtype=np.int32)),
    "causal with a past": self_attention(ints([8, 7]), floats(2, 2, 2, 3, 8), unidirectional=1),
    "wider values": self_attention(width=56, qkv_hidden_sizes=[16, 16, 24]),
    "cross attention": multi_head(7, 5, PADDING),
    "cross attention, causal": multi_head(3, 5, unidirectional=1),
    "a lone causal query": multi_head(1, 5, unidirectional=1, bias=False),
    "heads with a past": multi_head(
        2, 2, None, floats(2, 1, 2, 6), floats(2, 2, 4, 8), floats(2, 2, 4, 8), outputs=3, unidirectional=1
    ),
    "cached keys": model_of(
        "MultiHeadAttention", floats(2, 1, 16), floats(2, 2, 5, 8), floats(2, 2, 5, 8), num_heads=2
    ),
    "quantised attention": model_of(
        "QAttention",
        codes(2, 5, 12),
        Stored(codes(12, 48).view(np.int8) // 2),
        Stored(floats(48)),
        np.array(0.01, np.float32),
        Stored(abs(floats(48)) / 99),
        PADDING,
        ints(128, np.uint8),
        num_heads=2,
    ),
    "rotary from an offset": rotary(floats(2, 3, 24), [4], 4),
    "rotary by heads": rotary(floats(2, 3, 2, 8), [[8, 0], [1, 5]], 4, interleaved=1),
    "partly rotary": rotary(floats(1, 2, 24), [[3, 1]], 2, num_heads=3, rotary_embedding_dim=4),
    "a skip": model_of(
        "SkipLayerNormalization",
        floats(2, 3, 20),
        floats(3, 20),
        *(floats(20) for _ in range(3)),
        outputs=["y", "", "", "sum"],
    ),
    "a simplified skip": model_of(
        "SkipSimplifiedLayerNormalization", floats(2, 3, 70), floats(2, 3, 70), floats(70), floats(70)
    ),
    "a simplified norm": model_of(
        "SimplifiedLayerNormalization", floats(2, 3, 4), floats(3, 4), domain="", axis=1, outputs=2
    ),
    "an embedding": embedding(ints([[1, 1, 0], [1, 0, 0]]), outputs=2),
    "an embedding at positions": embedding(None, ints([[8, 2, 3]]), outputs=3, epsilon=0.1),
    "a quantised embedding": quantized_embedding(segments=True),
    "a quantised embedding without segments": quantized_embedding(segments=False),
    **{kind: model_of(kind, floats(3, 20), floats(20)) for kind in ("BiasGelu", "FastGelu")},
    "QuickGelu": model_of("QuickGelu", floats(3, 20), alpha=1.3),
    "FusedConv": model_of(
        "FusedConv",
        floats(1, 2, 5, 5),
        Stored(floats(3, 2, 3, 3)),
        Stored(floats(3)),
        floats(1, 3, 3, 3),
        activation="HardSigmoid",
        activation_params=[0.3, 0.4],
    ),
    "FusedGemm": model_of(
        "FusedGemm", floats(4, 3), floats(4, 5), floats(5), transA=1, activation="LeakyRelu", activation_alpha=0.2
    ),
    "FusedMatMul": model_of("FusedMatMul", floats(4, 2, 3), floats(2, 4, 5), transBatchA=1, transA=1, alpha=0.5),
    "4 bits": nbits(96, 32),
    "4 bits, ragged, with zero points": nbits(40, 16, zeros="packed"),
    "4 bits in a long block": nbits(40, 128),
    "4 bits with float zero points": nbits(64, 32, zeros="float"),
    "2 bits": nbits(96, 32, bits=2, zeros="packed"),
    "8 bits": nbits(70, 32, bits=8, zeros="packed"),
    "4 bits by bytes": nbits(96, 32, accuracy_level=4),
    "4 bits by bytes, ragged": nbits(72, 16, zeros="packed", accuracy_level=4),
    "a table of 4 bits": model_of(
        "GatherBlockQuantized",
        Stored(codes(9, 24)),
        ints([[8, -1], [0, 3]]),
        Stored(floats(9, 3)),
        Stored(codes(9, 2)),
        block_size=16,
    ),
    "a table of int4": model_of(
        "GatherBlockQuantized",
        sub_bytes(INT4, 9, 32),
        ints([8, 0]),
        Stored(floats(9, 2)),
        sub_bytes(INT4, 9, 2),
        block_size=16,
    ),
    "a table by columns": model_of(
        "GatherBlockQuantized",
        sub_bytes(UINT4, 32, 7),
        ints([6, 2]),
        Stored(floats(2, 7)),
        block_size=16,
        gather_axis=1,
        quantize_axis=0,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_operators_match_onnxruntime_before_and_after_a_conversion(tmp_path, name):
    model, feeds = CASES[name]
    expected = in_onnxruntime(model, feeds)
    tolerance = 0.05 if "by bytes" in name else 1e-4  # it rounds on some processors only
    for options in ({}, {"optimize": False}, {"backend": "interpreter"}):
        assert_close(nncc.compile(model, **options).run(feeds), expected, tolerance)
    assert {step.backend for step in nncc.compile(model).profile(feeds)} == {"native"}
    for opset in (None, 25 if name == "2 bits" else 21):
        nncc.save(nncc.load(model), tmp_path / "out.onnx", opset=opset)
        converted = onnx.load(tmp_path / "out.onnx")
        onnx.checker.check_model(converted, full_check=True)
        assert_close(in_onnxruntime(converted, feeds), expected, tolerance)
    nncc.convert(model, tmp_path / "out.nncc", verify=False)
    assert_close(nncc.compile(tmp_path / "out.nncc").run(feeds), expected, tolerance)


@pytest.mark.parametrize(
    ("case", "named"),
    [
        (grouped(1, 3, [3], smooth_softmax=1), "smooth_softmax"),
        (grouped(1, 3, [3], k_quant_type="PER_TENSOR"), "k_quant_type"),
        (grouped(1, 3, [3], sliding_window_cache=1), "sliding_window_cache"),
        (self_attention(do_rotary=1), "do_rotary"),
        (self_attention(past_present_share_buffer=1), "past_present_share_buffer"),
        (multi_head(1, 1, None, None, None, None, ints([0])), "past_sequence_length"),
        (nbits(32, 32, weight_prepacked=1), "weight_prepacked"),
        (model_of("FusedGemm", floats(2, 2), floats(2, 2), activation="Swish"), "Swish"),
    ],
)
def test_what_is_not_honoured_is_refused_by_name(case, named):
    with pytest.raises(nncc.UnsupportedError, match=f'"layer".*{named}'):
        nncc.load(case[0])


@pytest.mark.parametrize("backend", ["native", "interpreter"])
@pytest.mark.parametrize(
    ("case", "message"),
    [
        (grouped(1, 3, [9]), "cannot start at 9, after a past of 3"),
        (grouped(1, 40, [40], do_rotary=1), "index 40 is out of range"),
        (rotary(floats(1, 1, 8), [[-1]], 4), "out of range"),
    ],
)
def test_positions_that_do_not_fit_are_faults_of_the_input(case, message, backend):
    with pytest.raises(nncc.InputError, match=f'"layer".*{message}'):
        nncc.compile(case[0], backend=backend).run(case[1])


def test_a_refusal_counts_layers_by_operator():
    model, _ = model_of("MoE", floats(2))
    model.graph.node.extend(
        helper.make_node(kind, ["x0"], [f"{kind}{number}"], domain="com.microsoft")
        for kind in ("MoE", "QMoE")
        for number in range(200)
    )
    with pytest.raises(
        nncc.UnsupportedError, match=r'401 layers.*\n  201 MoE \("layer", "MoE0", and 199 more\), 200 QMoE'
    ) as refusal:
        nncc.load(model)
    assert len(str(refusal.value)) < 300
