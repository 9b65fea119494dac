"""GroupQueryAttention with caches that slide or are quantised, with sinks, and with its norms."""

import numpy as np
import onnx
import pytest

import onnxruntime_ep_strobe as strobe
from group_query import attention
from harness import (
    ON_GPU,
    assert_close,
    check,
    choices,
    instruction_sets,
    normal,
    on_ort,
    on_strobe,
    with_fallback,
)
from in_place import run_in_place
from microsoft import needs

pytestmark = [pytest.mark.both_devices, pytest.mark.newest]
on_the_cpu = pytest.mark.skipif(ON_GPU, reason="the GPU's kernels have no further case here")

SHARED = {"y1": "x3", "y2": "x4"}
OP = "GroupQueryAttention"


def with_constants(model, first, **arrays):
    inputs = model.graph.node[0].input
    inputs.extend([""] * (first - len(inputs)) + list(arrays))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in arrays.items())


def quantised(lasts, length, past, bits, kind, size=16, **form):
    needs(OP, "sliding_window_cache")  # ORT's kernel for the CPU is as recent.
    given = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    model, feeds = attention(lasts, length, past, size, **given, **form)
    count = 2 * size if kind == "PER_CHANNEL" else 1
    # Powers of two leave no tie to the way of dividing. The finest saturate.
    k, v = (np.float32(2.0 ** (np.arange(i, count + i) % 3 + 1 - bits)) for i in (0, 1))
    with_constants(model, 12, k_scale=k, v_scale=v)
    dtype = np.dtype("u1" if bits == 4 else "i1")
    for each in filter(lambda each: each.name in SHARED.values(), model.graph.input):
        each.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
        shape = (len(lasts), 2, past, size * bits // 8)
        feeds[each.name] = (
            np.random.default_rng(int(each.name[1])).integers(0, 256, shape).astype(dtype)
        )
    return model, feeds


@pytest.mark.parametrize(
    ("bits", "kind", "form"),
    [
        (4, "PER_CHANNEL", {"size": 32}),
        (8, "PER_TENSOR", {"dtype": "f2", "packed": True}),
        pytest.param(8, "PER_CHANNEL", {"extra": ["sinks"]}, marks=on_the_cpu),
        pytest.param(4, "PER_TENSOR", {"size": 8, "local_window_size": 3}, marks=on_the_cpu),
    ],
    ids=str,
)
def test_a_quantised_cache(bits, kind, form):
    steps = [([6], 3, 4), ([70, 9], 1, 80), ([4, 4], 5, 0), ([0], 1, 0)][: 2 if ON_GPU else 4]
    made = [quantised(*step, bits, kind, **form) for step in steps]
    tolerance = 2e-3 if "dtype" in form else 1e-5
    session = check(made[0][0], *(feeds for _, feeds in made), tolerance=tolerance)
    assert "decode_attention" in choices(session)


@on_the_cpu
@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("bits", [4, 8])
def test_codes_on_each_instruction_set(isa, bits):
    check(*quantised([40, 2], 1, 48, bits, "PER_CHANNEL", size=24), cpu_isa=isa)


@pytest.mark.parametrize("isa", instruction_sets())
def test_a_cache_of_float8_is_its_numbers(isa):
    """The graph casts, since NumPy has no such type. ORT has only a kernel for CUDA."""
    kind = onnx.TensorProto.FLOAT8E4M3FN
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind)
    plain, feeds = attention([37], 1, 37)
    for name in ("x1", "x2", "x3", "x4"):
        feeds[name] = (feeds[name] ** 3).astype(dtype).astype("f4") / 2
    model, _ = attention([37], 1, 37, k_quant_type="PER_TENSOR", v_quant_type="PER_TENSOR")
    with_constants(model, 12, k_scale=np.float32([0.5]), v_scale=np.float32([0.5]))
    node = model.graph.node.pop()
    make = onnx.helper.make_node
    before = [
        make("QuantizeLinear", [f"x{i}", "k_scale"], [f"p{i}"], output_dtype=kind) for i in (3, 4)
    ]
    after = [make("DequantizeLinear", [f"q{i}", "k_scale"], [f"y{i}"]) for i in (1, 2)]
    node.input[3:5], node.output[1:] = ["p3", "p4"], ["q1", "q2"]
    model.graph.node.extend([*before, node, *after])
    assert_close(on_strobe(model, cpu_isa=isa).run(None, feeds), on_ort(plain).run(None, feeds))


def held(tokens, capacity, window):
    return (
        tokens if tokens <= capacity else window + (tokens - capacity - 1) % (capacity - window + 1)
    )


@pytest.mark.parametrize(
    ("capacity", "window", "form", "steps"),
    [
        (
            6,
            4,
            {"extra": ["sinks"], "do_rotary": 1},
            [([2, 5], 1), ([6, 40], 1), ([12], 9), ([8], 9)],
        ),
        (600, 600, {"size": 8}, [([599, 600], 1)]),
        (5, 5, {"size": 528}, [([11], 1)]),
        pytest.param(1, 1, {}, [([0], 1), ([3], 1), ([4], 2)], marks=on_the_cpu),
        pytest.param(
            9,
            4,
            {"bits": 4, "kind": "PER_CHANNEL", "size": 32},
            [([9], 1), ([22], 7)],
            marks=on_the_cpu,
        ),
    ],
    ids=str,
)
def test_a_sliding_cache_holds_what_orts_does(capacity, window, form, steps):
    needs(OP, "sliding_window_cache")
    make = quantised if "bits" in form else attention
    form = form | {"local_window_size": window, "sliding_window_cache": 1}
    model, _ = make(*steps[0], capacity, **form)
    ours, theirs = on_strobe(model), on_ort(model)
    for lasts, length in steps:
        _, feeds = make(lasts, length, capacity, **form)
        expected = theirs.run(None, feeds)
        for got in ours.run(None, feeds), run_in_place(ours, feeds, SHARED):
            for i, last in enumerate(lasts):
                rows = held(last + 1, capacity, window)
                assert_close([got[0][i, : last + 1]], [expected[0][i, : last + 1]])
                assert_close(
                    *([each[i, :, :rows] for each in side[1:]] for side in (got, expected))
                )


@on_the_cpu
def test_padding_never_enters_a_sliding_cache():
    needs(OP, "sliding_window_cache")
    model, feeds = attention([11, 7], 12, 6, local_window_size=4, sliding_window_cache=1)
    _, keys, _ = on_strobe(model).run(None, feeds)
    given = feeds["x1"].reshape(2, 12, 2, 16).transpose(0, 2, 1, 3)
    assert_close([keys[0], keys[1, :, :5]], [given[0, :, 6:], given[1, :, 3:8]])


@on_the_cpu
def test_a_sliding_cache_must_hold_its_window():
    needs(OP, "sliding_window_cache")
    model, feeds = attention([9], 1, 3, local_window_size=4, sliding_window_cache=1)
    session = on_strobe(model)
    with pytest.raises(Exception, match="a sliding cache of 3 tokens must hold local_window_size"):
        session.run(None, feeds)
    with pytest.raises(Exception, match="the past length -1 is out of range"):
        session.run(None, attention([9], 1, 4)[1] | {"x5": np.int32([-1])})


@pytest.mark.parametrize("form", [{"extra": ["sinks"]}, {"smooth_softmax": 1}], ids=str)
def test_one_token_with_sinks_is_one_step(form):
    assert "decode_attention" in choices(check(*attention([700, 0], 1, 700, **form)))


@pytest.mark.parametrize(("lasts", "length", "past"), [([5, 2], 1, 6), ([3], 4, 0)])
def test_queries_and_keys_are_normalised_before_they_turn(lasts, length, past):
    needs(OP, "q_norm_weight", "k_norm_epsilon")
    plain, feeds = attention(lasts, length, past, do_rotary=1)
    model, _ = attention(lasts, length, past, do_rotary=1, qk_norm_epsilon=0.5, k_norm_epsilon=0.25)
    weights = {"q_norm": normal(16), "k_norm": normal(16, seed=1)}
    with_constants(model, 14, **weights)
    normalised = dict(feeds)
    for name, weight, epsilon in zip(("x0", "x1"), weights.values(), (0.5, 0.25), strict=True):
        heads = feeds[name].reshape(-1, 16)
        scaled = heads / np.sqrt((heads**2).mean(1, keepdims=True) + epsilon) * weight
        normalised[name] = scaled.reshape(feeds[name].shape)
    assert_close(on_strobe(model).run(None, feeds), on_ort(plain).run(None, normalised))


@on_the_cpu
def test_a_cache_whose_type_and_attributes_disagree_is_declined():
    model, _ = attention([3], 1, 3, k_quant_type="PER_TENSOR")
    with pytest.raises(strobe.StrobeError, match=r"k_quant_type does not fit .* and else NONE"):
        with_fallback(model, strict=True)
