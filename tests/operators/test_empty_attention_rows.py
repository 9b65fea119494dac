"""A query that may see no key, in each operator and spelling, against its own definition."""

import numpy as np
import pytest

from harness import (
    ON_GPU,
    assert_close,
    check,
    instruction_sets,
    ints,
    normal,
    on_strobe,
    one_node,
)
from microsoft import int32, microsoft_node
from spelled_attention import MASKED, attention, feeds, kinds

pytestmark = [pytest.mark.both_devices, pytest.mark.newest]


def defined(q, k, v, visible):
    scores = np.float64(q) @ np.float64(k).swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    powers = np.exp(scores) * visible
    total = powers.sum(-1, keepdims=True)
    return (powers / np.where(total > 0, total, 1) @ v).astype(q.dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("mask_type", [bool, float])
@pytest.mark.parametrize("length", [5, 70])
def test_the_padding_of_a_left_padded_batch_gives_zeros(length, mask_type, dtype):
    q, k, v = (normal(3, 2, length, 8, seed=seed, dtype=dtype) for seed in range(3))
    is_real = np.arange(length) >= ints(0, length - 2, length)[:, None, None, None]
    is_real = np.broadcast_to(is_real, (3, 1, length, length))
    mask = is_real if mask_type is bool else np.where(is_real, 0, -np.inf).astype(dtype)
    model, given = one_node("Attention", [q, k, v, np.ascontiguousarray(mask)], 23, is_causal=1)
    expected = defined(q, k, v, is_real & np.tri(length, dtype=bool))
    for isa in instruction_sets():
        for fusion in (True,) if ON_GPU else (True, False):
            session = on_strobe(model, cpu_isa=isa, fusion=fusion)
            (got,) = session.run(None, given)
            assert_close([got], [expected])
            assert not got[1, :, :-2].any()
            assert not got[2].any()
            assert ON_GPU or ("attention" in kinds(session)) == fusion


def test_an_outside_cache_of_no_length_gives_zeros():
    q, k, v = (normal(2, 2, 3, 8, seed=seed) for seed in range(3))
    model, given = one_node("Attention", [q, k, v, None, None, None, ints(0, 2)], 24)
    visible = np.arange(3) < ints(0, 2)[:, None, None, None]
    assert_close(on_strobe(model).run(None, given), [defined(q, k, v, visible)])


def test_a_finite_penalty_on_every_key_hides_none():
    q, k, v = (normal(1, 2, 3, 8, seed=seed) for seed in range(3))
    model, given = one_node("Attention", [q, k, v, np.full((3, 3), -8, np.float32)], 23)
    assert_close(on_strobe(model).run(None, given), [defined(q, k, v, True)])


def test_a_plain_softmax_over_nothing_stays_nan_when_fused():
    given = feeds("float")
    given["padding"][0] = -np.inf
    session = check(attention(MASKED["added"], "float"), given)
    (got,) = session.run(None, given)
    assert np.isnan(got[0]).all()
    assert np.isfinite(got[1]).all()
    assert ON_GPU or "attention" in kinds(session)


Q, K, V = (normal(1, 3, 8, seed=seed) for seed in range(3))


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", [[[0, 0, 0]], [[0, 1, 1]], [0]], ids=str)
def test_orts_operators_only_penalise_padding(mask, causal):
    options = {"num_heads": 2, "unidirectional": causal, "mask_filter_value": -20.0}
    check(*microsoft_node("MultiHeadAttention", [Q, K, V, None, int32(mask)], **options))
    arrays = [Q, normal(8, 24) / 3, normal(24), int32(mask)]
    check(*microsoft_node("Attention", arrays, **options))


@pytest.mark.parametrize("op", ["MultiHeadAttention", "GroupQueryAttention"])
def test_orts_operators_give_zeros_for_a_row_of_minus_infinity(op):
    bias = np.zeros((1, 1, 3, 3), np.float32)
    bias[..., 1, :] = -np.inf
    visible = np.isfinite(bias[0])
    if op == "MultiHeadAttention":
        model, given = microsoft_node(op, [Q, K, V, None, None, bias], num_heads=1)
    else:
        arrays = [Q, K, V, None, None, int32([2]), int32(3), None, None, None, bias]
        model, given = microsoft_node(op, arrays, num_heads=1, kv_num_heads=1, outputs=3)
        visible &= np.tri(3, dtype=bool)
    assert_close(on_strobe(model).run(None, given)[:1], [defined(Q, K, V, visible)])
