"""GroupQueryAttention, and whole decoders token by token."""

import runpy

import numpy as np
import onnx
import pytest

import onnxruntime_ep_strobe as strobe
from decoders import Shape, decoder, random_weights
from group_query import attention
from harness import (
    ON_GPU,
    assert_close,
    check,
    choices,
    instruction_sets,
    latest_plan,
    on_ort,
    on_strobe,
    plans_built,
)
from in_place import run_in_place
from places import ROOT
from simulator import IS_SIMULATED, counts, needs_simulator

pytestmark = [pytest.mark.both_devices, pytest.mark.newest]

Decoder = runpy.run_path(str(ROOT / "examples" / "generate.py"))["Decoder"]
SHARED = {"y1": "x3", "y2": "x4"}


@pytest.mark.parametrize(
    "form",
    [
        {"packed": True, "do_rotary": 1, "local_window_size": 3, "softcap": 1.5, "scale": 0.4},
        {"size": 32, "do_rotary": 1, "rotary_interleaved": 1, "extra": ["positions"]},
        {"size": 40, "dtype": "f2"},
        {"extra": ["bias", "sinks"]},
    ],
    ids=str,
)
def test_a_prompt_its_continuation_and_single_tokens(form):
    steps = [([4, 4], 5, 0), ([6], 3, 4), ([7, 2], 1, 7), ([0], 1, 0), ([40, 9], 1, 64)]
    if ON_GPU and "packed" not in form:
        steps = steps[::2]  # Each plan has a dozen kernels to compile.
    all_feeds = [attention(*step, **form)[1] for step in steps]
    check(attention(*steps[0], **form)[0], *all_feeds, tolerance=2e-3 if "dtype" in form else 1e-5)


def test_a_head_too_wide_for_a_gpus_kernel_with_a_constant_length():
    model, feeds = attention([4], 1, 4, size=528)
    model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop("x5"), "x5"))
    model.graph.input.remove(next(each for each in model.graph.input if each.name == "x5"))
    assert ("decode_attention" in choices(check(model, feeds))) != ON_GPU


def test_without_a_past_and_with_a_smooth_softmax():
    check(*attention([3], 4, None, smooth_softmax=1))


@pytest.mark.parametrize("isa", instruction_sets())
def test_a_long_cache_is_shared_among_blocks(isa):
    model, feeds = attention([900, 2], 1, 900, size=24)
    session = check(model, feeds, cpu_isa=isa)
    if IS_SIMULATED:  # A second launch joins the blocks' parts.
        assert counts(lambda: session.run(None, feeds), "launches") == {"launches": 2}


def test_a_large_batch_reads_each_key_once_for_its_group():
    model, feeds = attention([1023, 0, *range(3, 33)], 1, 1024, size=8)
    session = check(model, feeds)
    if IS_SIMULATED:
        feeds["x5"][:] = 1023
        read = counts(lambda: run_in_place(session, feeds, SHARED), "bytes")["bytes"]
        assert read < 1.5 * 2 * feeds["x3"].nbytes


def test_padding_leaves_the_real_tokens_of_a_prompt_alone():
    model, feeds = attention([4, 1], 5, 0)
    ours, theirs = (each(model).run(None, feeds)[0] for each in (on_strobe, on_ort))
    assert_close([ours[0], ours[1, :2]], [theirs[0], theirs[1, :2]])


@pytest.mark.parametrize(("lasts", "length"), [([5, 2], 1), ([6], 3)])
def test_a_shared_cache_is_only_added_to(lasts, length):
    model, feeds = attention(lasts, length, 16)
    expected = on_ort(model).run(None, feeds)
    for sequence, last in enumerate(lasts):
        for name, present in zip(("x3", "x4"), expected[1:], strict=True):
            feeds[name][sequence, :, last + 1 - length :] = np.nan
            present[sequence, :, last + 1 :] = np.nan
    assert_close(run_in_place(on_strobe(model), feeds, SHARED), expected)


@pytest.mark.parametrize(
    ("length", "last", "message"),
    [(1, 9, "the past length 9 .* from 0 to 5"), (2, 0, "seqlens_k 0 .* from 1 to 5")],
)
def test_a_length_that_does_not_fit_is_named(length, last, message):
    model, feeds = attention([5], length, 6 - length)
    session = on_strobe(model)
    with pytest.raises(Exception, match=rf"\(GroupQueryAttention\): {message}"):
        session.run(None, feeds | {"x5": np.int32([last])})
    assert_close(session.run(None, feeds), on_ort(model).run(None, feeds))


def tiny(layers=2, **form):
    shape = Shape(layers)
    return decoder(shape, random_weights(shape), **form)


def tokens(*shape):
    return np.random.default_rng(shape).integers(0, Shape.vocabulary, shape)


@pytest.mark.parametrize(
    ("form", "capacity", "steps"),
    [({"q4": True}, 1024, 1000), ({"form": "separate"}, None, 140), ({"form": "plain"}, None, 140)],
    ids=str,
)
def test_decoding_plans_thrice_at_most_and_soon_stops_compiling(form, capacity, steps):
    model = tiny(1, **form)
    session = on_strobe(model, kernel_cache_bytes=0)
    ours, theirs = Decoder(session, capacity), Decoder(on_ort(model), capacity)
    for step, token in enumerate(tokens(steps, 1, 1)):
        assert_close([ours.step(token)], [theirs.step(token)])
        if step == 3:
            compiled = strobe.inspect(session)["compilations"]
    assert plans_built(session) <= 3
    assert strobe.inspect(session)["compilations"] == compiled
    assert (compiled > 0) == ON_GPU


@pytest.mark.parametrize(("form", "most"), [({"q4": True}, 9), ({"form": "separate"}, 10)], ids=str)
def test_launches_for_each_layer(form, most):
    def launches(layers):
        state = Decoder(on_strobe(tiny(layers, **form)), 8)
        state.step(tokens(1, 1))
        if IS_SIMULATED:
            return counts(lambda: state.step(tokens(1, 1)), "launches")["launches"]
        return len(latest_plan(state.session)["steps"])

    # The CPU device merges no products.
    assert launches(2) - launches(1) <= (most if ON_GPU else most + 3)


@needs_simulator
def test_a_token_on_a_shared_cache_is_replayed_and_copies_no_cache():
    def measure(capacity):
        state = Decoder(on_strobe(tiny(q4=True)), capacity)
        for token in tokens(6, 1, 1):
            state.step(token)
        names = ("host_launches", "cuGraphLaunch", "allocations", "cuMemcpyDtoDAsync", "bytes")
        return counts(lambda: state.step(tokens(1, 1)), *names)

    short, long = measure(16), measure(512)
    assert (long["cuGraphLaunch"], long["allocations"], long["cuMemcpyDtoDAsync"]) == (1, 0, 0)
    assert long["host_launches"] <= 10
    assert long["bytes"] == short["bytes"]


@pytest.mark.parametrize("capacity", [None, 16])
def test_the_caller_may_rewind_and_reorder(capacity):
    model = tiny(1, q4=True)
    prompts, last = tokens(3, 5), tokens(3, 1)
    ours = Decoder(on_strobe(model), capacity, batch=3)
    ours.step(prompts)
    ours.step(tokens(3, 1) // 2)
    ours.rewind(4)
    ours.reorder([2, 2, 0])
    afresh = Decoder(on_ort(model), batch=3).step(np.hstack([prompts[[2, 2, 0], :4], last]))
    assert_close([ours.step(last)], [afresh[:, -1:]])
