"""Attention as exporters spell it, which is one step on a device that wants it so."""

import numpy as np
import pytest

from harness import (
    ON_GPU,
    assert_close,
    check,
    instruction_sets,
    on_ort,
    on_strobe,
    plans_built,
)
from spelled_attention import MASKED, PRODUCT, SOFTMAX, TYPES, attention, feeds, kinds

pytestmark = pytest.mark.both_devices

# A GPU fuses float only with TF32, which these sessions do not allow.
FUSED = ["float16"] if ON_GPU else ["float", "float16"]

PLAIN = {
    "no scale": "m = MatMul(q, k) " + SOFTMAX,
    "divided": f"{PRODUCT} m = Div(s, three) {SOFTMAX}",
    "both scaled": f"a = Mul(q, half) b = Mul(k, half) m = MatMul(a, b) {SOFTMAX}",
    "softmax in parts": f"""{PRODUCT} m = Mul(half, s) top = ReduceMax(m, last) d = Sub(m, top)
        e = Exp(d) total = ReduceSum(e, last) p = Div(e, total)""",
}
APART = {
    "softmax over queries": "m = MatMul(q, k) p = Softmax<axis = 2>(m)",
    "scaled bias": f"{PRODUCT} t = Add(s, padding) m = Mul(t, half) {SOFTMAX}",
    "scores used twice": "m = MatMul(q, k) w = Softmax(m) p = Add(w, m)",
}


def checked(weights, type_name, *all_feeds):
    """Against ORT in float, which rounds nothing on the way."""
    ours, theirs = on_strobe(attention(weights, type_name)), on_ort(attention(weights, "float"))
    for given in all_feeds or [feeds(type_name)]:
        expected = theirs.run(None, {name: x.astype(np.float32) for name, x in given.items()})
        got = [x.astype(np.float32) for x in ours.run(None, given)]
        assert_close(got, expected, 1e-5 if type_name == "float" else 1e-2)
    return ours


@pytest.mark.parametrize("type_name", TYPES)
@pytest.mark.parametrize("spelling", PLAIN)
def test_heads_and_scales_are_part_of_the_step(spelling, type_name):
    steps = kinds(checked(PLAIN[spelling], type_name))
    assert ("attention" in steps) == (type_name in FUSED)
    if type_name in FUSED and (ON_GPU or type_name == "float"):  # The CPU widens halves first.
        assert steps == ["attention"]


@pytest.mark.parametrize("type_name", TYPES)
@pytest.mark.parametrize("spelling", MASKED)
def test_masks(spelling, type_name):
    steps = kinds(checked(MASKED[spelling], type_name))
    assert ("matmul" not in steps) == (type_name in FUSED)


@pytest.mark.parametrize("spelling", APART)
def test_what_is_not_attention_stays_apart(spelling):
    type_name = "float16" if ON_GPU else "float"
    assert "attention" not in kinds(checked(APART[spelling], type_name))


def test_lengths_share_a_plan():
    sizes = [(2, 5, 7), (3, 6, 9), (4, 3, 2), (2, 70, 33)]
    assert plans_built(checked(MASKED["added"], "float", *(feeds("float", *s) for s in sizes))) == 2


@pytest.mark.parametrize("sizes", [(1, 5, 7), (2, 1, 7), (2, 5, 1)])
def test_extents_of_one(sizes):
    checked(MASKED["added to a scaled query's"], "float", feeds("float", *sizes))


def test_a_hidden_key_may_be_nan():
    given = feeds("float")
    given["padding"][:, 0, 0, 3] = 0
    given["y"][:, 3] = np.nan
    (out,) = check(attention(MASKED["filled"], "float"), given).run(None, given)
    assert np.isfinite(out).all()


@pytest.mark.skipif(ON_GPU, reason="the CPU device's blocks")
@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("rows", [2, 410])
def test_many_blocks_of_rows_and_runs_of_keys(rows, isa):
    given = feeds("float", 2, rows, 600)
    given["y"] *= np.linspace(1, 4, 600, dtype=np.float32)[:, None]  # Later runs raise the peaks.
    given["padding"][0, ..., :300] = given["padding"][1] = -np.inf
    model = attention(MASKED["added"], "float")
    session = on_strobe(model, cpu_isa=isa)
    (got,), (expected,) = session.run(None, given), on_ort(model).run(None, given)
    assert kinds(session) == ["attention"]
    assert_close([got[0]], [expected[0]])
    assert np.isnan(got[1]).all()
