import itertools
import runpy

import numpy as np
import pytest

import nncc
from tests.support.graphs import ROOT, assert_close, graph_of
from tests.support.plans import watched_plans

DECODER = """
    %ids = input : i64[b,n]
    %past = input : TYPE[b,2,p,8]
    %count = input : f32[b]
    %table = constant : TYPE[30,2,8]
    %rows = gather %table, %ids
    %new = transpose %rows perm=[0,2,1,3]
    %present = concat %past, %new axis=2
    %y = attention %new, %present, %present
    %later = add %count, %(1.0)
    %seen = identity %later
    return %y, %present, %later, %seen
"""
APPENDING = DECODER.replace(
    "%present = concat %past, %new axis=2",
    """%held = shape %past start=2 end=3
    %batch = shape %ids start=0 end=1
    %starts = broadcast %held, %batch
    %added = shape %ids start=1
    %total = add %held, %added
    %length = squeeze %total
    %present = append %past, %new, %starts, %length axis=2""",
)
CARRIED = {"past": "present", "count": "later"}


def decoder(text=DECODER, dtype="f32", **options):
    return nncc.compile(graph_of(text.replace("TYPE", dtype)), **options)


def tokens(count, seed=0):
    return {"ids": np.random.default_rng(seed).integers(0, 30, (2, count))}


@pytest.mark.parametrize("backend", ["native", "interpreter"])
@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize("text", [DECODER, APPENDING], ids=["concat", "append"])
def test_a_stream_gives_what_feeding_back_gives(text, dtype, backend):
    model = decoder(text, dtype, backend=backend, threads=2)
    stream = model.stream(CARRIED)
    state = {"past": np.zeros((2, 2, 0, 8)), "count": np.zeros(2)}
    for seed, count in enumerate([7, 1, 1, 9, *[1] * 30, 40]):
        expected = model.run(state | tokens(count, seed))
        state = {input: expected.pop(output) for input, output in CARRIED.items()}
        assert_close(stream.run(tokens(count, seed)), expected, 0)


@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize("text", [DECODER, APPENDING], ids=["concat", "append"])
def test_a_cache_grows_in_place_under_one_plan(text, dtype):
    stream, homes = decoder(text, dtype).stream(CARRIED), []
    with watched_plans() as plans:
        for _ in range(200):
            stream.run(tokens(1))
            homes.append(stream._state["past"].base)
    assert len(plans) == 1
    assert len(set(map(id, homes))) < 10


def test_a_given_state_replaces_the_old_one_and_is_not_written_to():
    stream = decoder().stream(CARRIED)
    room = np.ones((2, 2, 9, 8), np.float32)
    stream.run(tokens(3))
    first = stream.run(tokens(1) | {"past": room[:, :, :4]})
    assert first["seen"].tolist() == [2, 2]
    assert (room == 1).all()
    assert_close({"y": stream.run(tokens(1) | {"past": room[:, :, :4]})["y"]}, {"y": first["y"]}, 0)
    stream.reset()
    assert stream.run(tokens(1))["seen"].tolist() == [1, 1]


@pytest.mark.parametrize(
    "fault",
    [
        {"ids": [[30], [0]]},
        {"ids": [[0]]},
        {"past": np.zeros((2, 3, 4, 8))},
        {"past": np.zeros((5, 2, 4, 8))},
        {"unknown": [0]},
    ],
    ids=["beyond a table", "another batch", "other heads", "a past of another batch", "an unknown name"],
)
def test_a_fault_is_the_inputs_and_leaves_the_state(fault):
    model = decoder()
    stream, undisturbed = model.stream(CARRIED), model.stream(CARRIED)
    for each in (stream, undisturbed):
        each.run(tokens(3))
    with pytest.raises(nncc.InputError):
        stream.run(tokens(1) | fault)
    assert_close(stream.run(tokens(1)), undisturbed.run(tokens(1)), 0)


def test_a_state_of_fixed_size_starts_at_zero():
    text = "%x = input : f32[3]\n%state = input : f32[3]\n%next = add %state, %x\n%y = neg %next\nreturn %y, %next"
    stream = nncc.compile(graph_of(text)).stream({"state": "next"})
    assert [stream.run({"x": np.ones(3, np.float32)})["y"][0] for _ in range(20)] == list(range(-1, -21, -1))


@pytest.mark.parametrize(
    ("carried", "message"),
    [
        ({"pasts": "present"}, 'no input "pasts" to carry; did you mean "past"'),
        ({"past": "future"}, 'no output "future"'),
        ({"ids": "later"}, 'output "later".*cannot feed input "ids"'),
        (["past"], "takes a dict"),
    ],
)
def test_what_cannot_be_carried(carried, message):
    with pytest.raises(nncc.InputError, match=message):
        decoder().stream(carried)


def test_streams_and_plain_calls_share_a_cached_model(tmp_path):
    nncc.save(graph_of(DECODER.replace("TYPE", "f32")), tmp_path / "net.nncc")
    empty = {"past": np.zeros((2, 2, 0, 8)), "count": np.zeros(2)}
    for _ in ("cold", "warm"):
        model = nncc.compile(tmp_path / "net.nncc")
        streamed = model.stream(CARRIED).run(tokens(3))
        plain = model.run(tokens(3) | empty)
        assert plain["present"].base is None
        assert_close({"y": streamed["y"]}, {"y": plain["y"]}, 0)


def test_the_example_continues_a_text_as_whole_calls_would():
    text = """
        %input_ids = input : i64[1,n]
        %past_key_values.0 = input : f32[1,1,p,8]
        %table = constant : f32[30,1,8]
        %rows = gather %table, %input_ids
        %new = transpose %rows perm=[0,2,1,3]
        %present.0 = concat %past_key_values.0, %new axis=2
        %mixed = attention %new, %present.0, %present.0 scale=-9.0
        %far = mul %mixed, %(30.0)
        %erratic = sin %far
        %flat = reshape %erratic, %[1,-1,8]
        %words = constant : f32[8,30]
        %logits = mat_mul %flat, %words
        return %logits, %present.0"""
    model, expected = decoder(text), [3, 1, 4]
    continuation = runpy.run_path(str(ROOT / "examples/generate.py"))["continuation"](model, list(expected))
    for token in itertools.islice(continuation, 12):
        logits = model.run({"input_ids": [expected], "past_key_values.0": np.zeros((1, 1, 0, 8))})["logits"]
        expected.append(logits[0, -1].argmax())
        assert token == expected[-1]
    assert len(set(expected[3:])) > 1
