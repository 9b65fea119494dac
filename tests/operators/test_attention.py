"""Attention and rotary embeddings, in ai.onnx and com.microsoft. ONNX's own cases are in
test_onnx_suite.py."""

import numpy as np
import pytest

import onnxruntime_ep_strobe as strobe
from harness import (
    assert_close,
    check,
    ints,
    normal,
    on_ort,
    on_strobe,
    one_node,
    plans_built,
    step_nodes,
    with_fallback,
)
from microsoft import int32, microsoft_node

pytestmark = pytest.mark.both_devices

BATCH, HEADS, LENGTH, PAST, SIZE = 2, 2, 3, 2, 4
WIDTH, TOTAL = HEADS * SIZE, PAST + LENGTH
Q, K, V = (normal(BATCH, LENGTH, WIDTH, seed=seed) for seed in range(3))
PAST_K, PAST_V = (normal(BATCH, HEADS, PAST, SIZE, seed=seed) for seed in range(2))
WEIGHTS, BIAS = normal(WIDTH, 3 * WIDTH) / 3, normal(3 * WIDTH)
MASKS = {
    "none": None,
    "ends": int32([TOTAL, 2]),
    "ends and offsets": int32([4, 2, 0, 3, 6, 0, 5, 10]),
    "keys": int32([[1, 1, 1, 1, 0], [0, 0, 0, 1, 1]]),
    "queries and keys": int32(normal(BATCH, LENGTH, TOTAL) > 0),
}
SELF_MASKS = MASKS | {"ends and starts": int32([5, 4, 1, 2]), "one column": int32([[1], [0]])}
# So mild that a key which it hides differs from one in the future.
MILD = {"mask_filter_value": -1.5, "num_heads": HEADS}


def run(model, feeds):
    return on_strobe(model).run(None, feeds)


def by_heads(x):
    return x.reshape(BATCH, -1, HEADS, SIZE).transpose(0, 2, 1, 3).copy()


def with_room(cache):
    return np.concatenate([cache, normal(*cache.shape[:-2], 6, SIZE)], axis=-2)


def test_grouped_heads_with_a_growing_cache_share_plans():
    def arrays(past):
        q, k, v = normal(2, 1, 16), normal(2, 1, 8), normal(2, 1, 8, seed=1)
        return [q, k, v, normal(2, 1, 1, past + 1) < 1, *[normal(2, 2, past, 4)] * 2]

    heads = {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1}
    steps = [one_node("Attention", arrays(n), 23, outputs=3, **heads) for n in range(2, 8)]
    assert plans_built(check(steps[0][0], *(feeds for _, feeds in steps))) == 2


def test_causal_queries_are_the_last_tokens_of_an_outside_cache():
    q, k, v = by_heads(Q), with_room(PAST_K), with_room(PAST_V)
    lengths = ints(7, 4)
    mask = np.arange(8) <= lengths[:, None, None, None] - LENGTH + np.arange(LENGTH)[:, None]
    explicit, feeds = one_node("Attention", [q, k, v, mask], 24)
    got = run(*one_node("Attention", [q, k, v, None, None, None, lengths], 24, is_causal=1))
    assert_close(got, on_ort(explicit).run(None, feeds))


def test_scores_of_halves_do_not_overflow_before_they_are_scaled():
    q, v = np.full((1, 1, 2, 64), 40, np.float16), normal(1, 1, 2, 64, dtype=np.float16)
    (got,) = run(*one_node("Attention", [q, q, v], 23))
    assert_close([got], [np.broadcast_to(v.mean(2, keepdims=True), v.shape)])


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", SELF_MASKS)
def test_self_attention(mask, causal):
    arrays = [Q, WEIGHTS, BIAS, SELF_MASKS[mask], np.stack([PAST_K, PAST_V])]
    options = {"unidirectional": causal, "outputs": 2, **MILD}
    check(*microsoft_node("Attention", arrays, constants=[1, 2], **options))


def test_self_attention_with_wider_values_a_scale_and_a_bias_on_scores():
    arrays = [Q, normal(WIDTH, 20) / 3, normal(20), None, None, normal(1, 2, 3, 3)]
    check(*microsoft_node("Attention", arrays, num_heads=2, qkv_hidden_sizes=[4, 4, 12], scale=0.3))


def test_megatrons_mask_is_cut_to_the_tokens():
    square = int32(normal(BATCH, 1, 8, 8) > -0.5)
    arrays = [Q, WEIGHTS, BIAS, square[:, 0, PAST:TOTAL, :TOTAL], np.stack([PAST_K, PAST_V])]
    cut, feeds = microsoft_node("Attention", arrays, outputs=2, **MILD)
    arrays[3] = square
    got = run(*microsoft_node("Attention", arrays, outputs=2, **MILD))
    assert_close(got, on_ort(cut).run(None, feeds))


def test_self_attention_fills_a_shared_cache():
    past = np.stack([PAST_K, PAST_V])
    options = {"num_heads": HEADS, "unidirectional": 1, "outputs": 2}
    plain, feeds = microsoft_node("Attention", [Q, WEIGHTS, BIAS, None, past], **options)
    result, present = on_ort(plain).run(None, feeds)
    cache = with_room(past)
    arrays = [Q, WEIGHTS, BIAS, None, cache, None, int32(PAST)]
    got = run(*microsoft_node("Attention", arrays, past_present_share_buffer=1, **options))
    assert_close(got, [result, np.concatenate([present, cache[..., TOTAL:, :]], axis=3)])


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", MASKS)
def test_multi_head_attention(mask, causal):
    arrays = [Q, K, V, BIAS, MASKS[mask], normal(BATCH, 1, LENGTH, TOTAL), PAST_K, PAST_V]
    options = {"unidirectional": causal, "outputs": 3, **MILD}
    check(*microsoft_node("MultiHeadAttention", arrays, **options))


@pytest.mark.parametrize("causal", [0, 1])
def test_cross_attention_gives_its_scores(causal):
    arrays = [Q, normal(BATCH, 5, WIDTH), normal(BATCH, 5, 6), normal(22), MASKS["keys"]]
    options = {"unidirectional": causal, "outputs": 4, "float_outputs": [3], "scale": 0.7}
    check(*microsoft_node("MultiHeadAttention", arrays, **options, **MILD))


def test_keys_that_come_by_heads_have_their_bias_already():
    check(*microsoft_node("MultiHeadAttention", [Q, PAST_K, PAST_V, BIAS], num_heads=HEADS))


@pytest.mark.parametrize("bias", [None, BIAS], ids=["no bias", "bias"])
def test_packed_inputs_match_separate_ones(bias):
    packed = np.stack([x.reshape(BATCH, LENGTH, HEADS, SIZE) for x in (Q, K, V)], axis=3)
    separate, feeds = microsoft_node("MultiHeadAttention", [Q, K, V, bias], num_heads=HEADS)
    for arrays in ([packed, None, None, bias], [Q, packed[:, :, :, 1:].copy(), None, bias]):
        got = run(*microsoft_node("MultiHeadAttention", arrays, num_heads=HEADS))
        assert_close(got, on_ort(separate).run(None, feeds))


def test_beams_read_each_others_part_of_a_shared_cache():
    caches, beams = [with_room(PAST_K), with_room(PAST_V)], int32([[[1, 0] * 4, [1, 1] * 4]])
    token = [x[:, :1].copy() for x in (Q, K, V)]
    steps = [
        microsoft_node(
            "MultiHeadAttention",
            [*token, None, None, None, *caches, int32([past]), beams],
            num_heads=HEADS,
            outputs=3,
        )
        for past in (2, 3, 4, 5)
    ]
    assert plans_built(check(steps[0][0], *(feeds for _, feeds in steps))) == 2


ROTARY = {
    "heads from the caches": (normal(2, 3, 16), 4, {}),
    "interleaved": (normal(2, 2, 3, 8), 4, {"interleaved": 1}),
    "partial": (normal(2, 3, 16), 2, {"num_heads": 2, "rotary_embedding_dim": 4}),
    "halves": (normal(2, 2, 3, 8, dtype=np.float16), 4, {}),
}


@pytest.mark.parametrize("positions", [ints(2), ints([0, 1, 2], [6, 4, 5])], ids=["first", "each"])
@pytest.mark.parametrize("case", ROTARY)
def test_rotary_embedding(case, positions):
    x, pairs, attributes = ROTARY[case]
    caches = [normal(7, pairs, seed=seed, dtype=x.dtype) for seed in range(2)]
    arrays = [x, positions, *caches]
    session = check(*microsoft_node("RotaryEmbedding", arrays, constants=[2, 3], **attributes))
    assert case == "partial" or len(step_nodes(session)) == 1


CACHES = [normal(4, 2)] * 2
FAULTS = [
    ("MultiHeadAttention", [Q, K, V, None, int32([[1, 1]] * 2)], r"mask of shape \[2, 2\]"),
    ("MultiHeadAttention", [Q, K, normal(2, 4, 8)], r"values \[2, 2, 4, 4\] do not fit"),
    ("MultiHeadAttention", [Q, K, V, normal(20)], r"bias of shape \[20\]"),
    ("MultiHeadAttention", [normal(2, 3, 7), K, V], r"\[2, 3, 7\] cannot be split into 2 heads"),
    (
        "MultiHeadAttention",
        [Q, K, V, None, None, None, PAST_K, PAST_V, int32([1])],
        "4 tokens do not fit a cache",
    ),
    ("Attention", [Q, normal(8, 20), normal(20)], "20 columns cannot be split"),
    ("RotaryEmbedding", [Q, ints(2), *CACHES], "index 4 is out of range"),
]


@pytest.mark.parametrize(("op", "arrays", "message"), FAULTS, ids=[f[2] for f in FAULTS])
def test_inputs_that_do_not_fit_are_named(op, arrays, message):
    with pytest.raises(Exception, match=f"'node'.*{message}"):
        run(*microsoft_node(op, arrays, num_heads=HEADS))


def test_a_cache_of_the_wrong_rank_is_named():
    arrays = [by_heads(Q), by_heads(K), by_heads(V), None, PAST_K, normal()]
    model, feeds = one_node("Attention", arrays, 23, outputs=3)
    model.graph.input[-1].type.tensor_type.ClearField("shape")
    with pytest.raises(Exception, match=r"'node'.*past_value has the shape \[\]"):
        run(model, feeds)


def test_rotation_inside_attention_is_declined():
    model, _ = microsoft_node("Attention", [Q, WEIGHTS, BIAS], num_heads=HEADS, do_rotary=1)
    (declined,) = strobe.inspect(with_fallback(model))["declined"]
    assert "do_rotary" in declined["reason"]
