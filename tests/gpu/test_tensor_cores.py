"""Strobe's own kernels for tensor cores, against NumPy in doubles, on a real or simulated GPU."""

import json

import numpy as np
import pytest

import onnxruntime_ep_strobe as strobe
from block_quantized import layer
from harness import ON_GPU, assert_close, normal, on_strobe, parse

pytestmark = [pytest.mark.both_devices, pytest.mark.skipif(not ON_GPU, reason="for a GPU")]

# The types, with the errors that rounding each operand of a product to them may cause.
TYPES = {"float": (1, 2e-3), "float16": (10, 3e-3), "bfloat16": (16, 2e-2)}
MASKS = {
    "none": "m = Identity(t)",
    "added": "wide = CastLike(mask, t) m = Add(t, wide)",
    "filled": "hidden = IsInf(mask) fill = CastLike(penalty, t) m = Where(hidden, fill, t)",
}
SCALE, PENALTY = 0.25, -3


def traced(session, feeds, folder):
    """A Run's first output, and the names of the kernels that it launched."""
    with strobe.profile(session, folder / "trace.json"):
        output = session.run(None, feeds)[0]
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    return output, [event["name"] for event in events if event.get("cat") == "Kernel"]


def attention(type_name, mask, keys_are_transposed=False):
    """Its inputs and output are floats, since NumPy has no bfloat16."""
    to = TYPES[type_name][0]
    order = [0, 1, 2, 3] if keys_are_transposed else [0, 1, 3, 2]
    model = parse(
        f"""(float[b, h, n, d] x, float[b, g, k1, k2] y, float[b, g, m, e] z,
             float[m0, m1, m2, m] mask) => (out) {{
        q = Cast<to = {to}>(x) k = Cast<to = {to}>(y) v = Cast<to = {to}>(z)
        kt = Transpose<perm = {order}>(k) s = MatMul(q, kt)
        factor = CastLike(scale, s) t = Mul(s, factor) {MASKS[mask]}
        p = Softmax(m) o = MatMul(p, v) out = Cast<to = 1>(o) }}""",
        scale=np.float32(SCALE),
        penalty=np.float32(PENALTY),
    )
    return on_strobe(model, use_tf32=True, enable_cudnn=False)


def attended(feeds, mask):
    q, k, v, terms = (np.float64(each) for each in feeds.values())
    scores = q @ k.swapaxes(-1, -2) * SCALE
    if mask != "none":
        scores = scores + terms if mask == "added" else np.where(np.isinf(terms), PENALTY, scores)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return np.float32(powers / powers.sum(-1, keepdims=True) @ v)


def operands(rows, keys, depth, value_depth, key_heads=2, mask_shape=(2, 1, 1)):
    mask = normal(*mask_shape, keys)
    mask[..., 1:][mask[..., 1:] < -0.5] = -np.inf
    rising = np.linspace(0.5, 2, keys, dtype=np.float32)[:, None]  # Later tiles raise the peaks.
    return {
        "x": normal(2, 2, rows, depth),
        "y": normal(2, key_heads, keys, depth, seed=1) * rising,
        "z": normal(2, key_heads, keys, value_depth, seed=2),
        "mask": mask,
    }


@pytest.mark.parametrize("type_name", TYPES)
@pytest.mark.parametrize(
    ("mask", "sizes"),
    [
        ("none", (70, 130, 32, 32)),
        ("added", (5, 64, 64, 64)),
        ("added", (17, 75, 24, 40, 1, (1, 2, 17))),
        ("filled", (9, 67, 5, 3, 2, (2, 1, 9))),
        ("filled", (33, 37, 128, 128, 1, (1, 1, 33))),
    ],
    ids=str,
)
def test_attention(type_name, mask, sizes, tmp_path):
    feeds = operands(*sizes)
    output, kernels = traced(attention(type_name, mask), feeds, tmp_path)
    assert kernels.count("strobe_flash_attention") == 1
    assert_close([output], [attended(feeds, mask)], TYPES[type_name][1] * (1 + sizes[2] / 32))


def test_keys_that_lie_transposed(tmp_path):
    feeds = operands(20, 67, 16, 16)
    given = feeds | {"y": np.ascontiguousarray(feeds["y"].swapaxes(2, 3))}
    output, kernels = traced(attention("float", "added", keys_are_transposed=True), given, tmp_path)
    assert "strobe_flash_attention" in kernels
    assert_close([output], [attended(feeds, "added")], 3e-3)


def test_masks_that_hide_whole_tiles_and_whole_rows():
    feeds = operands(4, 150, 16, 16, mask_shape=(2, 1, 4))
    mask = feeds["mask"][:, 0]
    mask[:, 0, :140], mask[:, 0, 140] = -np.inf, 0
    mask[:, 1] = -np.inf
    mask[:, 2] = np.finfo(np.float32).min  # It swallows the scores, so all keys weigh the same.
    feeds["x"][0, 0, 3, 0] = np.nan
    (output,) = attention("float", "added").run(None, feeds)
    with np.errstate(invalid="ignore"):
        assert_close([output], [attended(feeds, "added")], 3e-3)
    assert np.isnan(output).all(-1).sum() == 5


def test_memory_is_linear_in_the_length():
    def peak(length):
        session = attention("float16", "added")
        session.run(None, operands(length, length, 8, 8))
        return strobe.inspect(session)["memory"]["peak"]

    assert peak(512) <= 2 * peak(256)


@pytest.mark.parametrize(
    "form",
    [
        {"depth": 32, "columns": 5},
        {"depth": 1216, "columns": 37, "block": 64, "zeros": "packed", "bias": True},
        {"depth": 4640, "columns": 16},
        {"depth": 160, "columns": 4300, "zeros": "real", "bias": True},
    ],
    ids=str,
)
def test_four_bit_weights(form, tmp_path):
    text, weights, expected = layer(**form, dtype=np.float16)
    session = on_strobe(parse(f"(float16[m, k] x) => (y) {{ y = {text} }}", **weights))
    for rows in (1, 8, 11, 32):
        x = normal(rows, form["depth"], dtype=np.float16)
        output, kernels = traced(session, {"x": x}, tmp_path)
        assert kernels.count("strobe_quantized_mma") == 1
        assert_close([output], [expected(x)])
