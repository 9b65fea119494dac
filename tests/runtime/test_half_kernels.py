"""The CPU device with 16 bits: bfloat16 microkernels, and weights that stay halves."""

import ml_dtypes
import numpy as np
import pytest

import onnxruntime_ep_strobe as strobe
from harness import (
    assert_close,
    check,
    choices,
    instruction_sets,
    normal,
    on_ort,
    on_strobe,
    one_node,
    parse,
)

needs_bfloat16 = pytest.mark.skipif(
    "avx512_bf16" not in instruction_sets(with_dot_products=True),
    reason="this processor has no bfloat16",
)


def rounded(*shape, seed=0):
    """Numbers that bfloat16 holds, so that only results are rounded."""
    return np.float32(normal(*shape, seed=seed).astype(ml_dtypes.bfloat16))


@needs_bfloat16
@pytest.mark.parametrize("seed", range(12))
def test_random_matmuls(seed):
    random = np.random.default_rng(seed)
    rows, columns = int(random.integers(1, 80)), int(random.integers(8, 150))
    depth = 2 * int(random.integers(8, 100 if seed % 4 else 2000))
    transposed = seed // 2 % 2
    b = rounded(columns, depth) if transposed else rounded(depth, columns)
    arrays = [rounded(rows, depth, seed=1), b, normal(columns)]
    model, feeds = one_node("Gemm", arrays, constants=[1, 2][seed % 2 :], transB=transposed)
    assert "bfloat16_matmul" in choices(check(model, feeds, precision="bf16"))


@needs_bfloat16
@pytest.mark.parametrize(
    ("x", "w", "window", "candidate"),
    [
        (
            (2, 18, 9, 11),
            (37, 18, 3, 3),
            {"pads": [1, 2, 0, 1], "strides": [1, 2]},
            "bfloat16_conv",
        ),
        ((1, 3, 16, 16), (24, 3, 4, 4), {"strides": [4, 4]}, "bfloat16_conv"),
        ((1, 132, 20), (20, 66, 3), {"group": 2, "dilations": [2]}, "bfloat16_conv"),
        ((1, 150, 9, 31), (150, 1, 5, 5), {"group": 150, "pads": [2] * 4}, "depthwise_conv"),
        ((1, 128, 30, 30), (128, 128, 3, 3), {"pads": [1] * 4}, "winograd_conv"),
        ((1, 3, 12, 12), (16, 3, 3, 3), {}, "dense_conv"),
    ],
)
@pytest.mark.parametrize(
    "tail",
    [
        "y = Identity(c)",
        "g = Gelu(c) y = Conv(g, mix)",
        "r = Relu(c) m = Conv(r, mix) s = Add(m, r) y = Conv(s, mix)",
    ],
)
def test_convolutions(x, w, window, candidate, tail):
    attributes = ", ".join(f"{name} = {value}" for name, value in {"group": 1, **window}.items())
    model = parse(
        f"(float{list(x)} x) => (y) {{ c = Conv<{attributes}>(x, w, b) {tail} }}",
        w=rounded(*w) / 8,
        b=normal(w[0]),
        mix=rounded(w[0], w[0], *[1] * (len(w) - 2)) / 8,
    )
    tolerance = 1e-2 if "mix" in tail else 1e-5
    session = check(model, {"x": rounded(*x)}, precision="bf16", tolerance=tolerance)
    assert candidate in choices(session)


@needs_bfloat16
@pytest.mark.parametrize(("rows", "keys", "depth"), [(5, 7, 2), (50, 301, 34), (400, 400, 80)])
@pytest.mark.parametrize("mask", ["none", "causal", "padding"])
def test_attention(rows, keys, depth, mask):
    q, k, v = (
        rounded(2, 3, rows, depth),
        rounded(2, 3, keys, depth, seed=1),
        rounded(2, 3, keys, 19),
    )
    shown = np.arange(keys) < np.reshape([keys, keys // 2], (2, 1, 1, 1))
    arrays = [q, k, v, *[np.broadcast_to(shown, (2, 1, rows, keys))] * (mask == "padding")]
    model, feeds = one_node("Attention", arrays, opset=23, is_causal=int(mask == "causal"))
    session = check(model, feeds, precision="bf16", tolerance=1e-2)
    assert "bfloat16_attention" in choices(session)


@needs_bfloat16
def test_tensors_between_layers_have_16_bits():
    model = parse(
        """(float[40, 64] x) => (y) { n = LayerNormalization(x, b) p = MatMul(n, w) q = Add(p, b)
        g = Gelu(q) r = MatMul(g, w) s = Add(r, q) t = LayerNormalization(s, b)
        y = MatMul(t, w) }""",
        w=normal(64, 64) / 8,
        b=normal(64),
    )
    session = check(
        model, {"x": normal(40, 64)}, precision="auto", tolerance=2e-2, keep_plan_text=True
    )
    (partition,) = strobe.inspect(session)["partitions"]
    held = [line for line in partition["plans"][0]["text"].splitlines() if "= arena" in line]
    assert len(held) >= 4
    assert sum(": bf16[" not in line for line in held) == 1  # The residual stream.


@needs_bfloat16
def test_a_residual_stream_keeps_what_is_small_beside_what_is_large():
    model = parse(
        """(float[4, 16] x, float[4, 16] h) => (y) { up = MatMul(x, large) a = Add(h, up)
        down = MatMul(x, opposite) b = Add(a, down) y = LayerNormalization(b, ones) }""",
        large=np.eye(16, dtype="f4") * 1024,
        opposite=np.eye(16, dtype="f4") * -1024,
        ones=np.ones(16, "f4"),
    )
    feeds = {"x": rounded(4, 16), "h": normal(4, 16, seed=1)}
    assert "bfloat16_matmul" in choices(check(model, feeds, precision="bf16", tolerance=1e-3))


@needs_bfloat16
def test_a_rough_gelu_keeps_its_tails():
    x = np.float32(np.geomspace(1e-3, 1e30, 256).astype(ml_dtypes.bfloat16)).reshape(16, 16)
    x = np.concatenate([x, -x, np.linspace(-4, 4, 129)[1:].reshape(8, 16)], dtype=np.float32)
    model = parse(
        "(float[40, 16] x) => (y) { p = MatMul(x, w) g = Gelu(p) y = MatMul(g, w) }",
        w=np.eye(16, dtype="f4"),
    )
    (got,), (expected,) = (
        each.run(None, {"x": x}) for each in (on_strobe(model, precision="bf16"), on_ort(model))
    )
    np.testing.assert_allclose(got, expected, rtol=2**-8, atol=4e-4)


def test_attention_over_keys_and_values_that_are_16_bit_weights():
    model = parse(
        "(float16[9, 16] q) => (y) { s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }",
        k=normal(16, 20, dtype=np.float16) / 4,
        v=normal(20, 8, dtype=np.float16),
    )
    check(model, {"q": normal(9, 16, dtype=np.float16)}, tolerance=4e-3)


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("columns", [3, 700])
def test_a_16_bit_model_keeps_its_weights_so(dtype, columns, isa):
    code = 10 if dtype == np.float16 else 16
    w = (normal(600, columns) / 16).astype(dtype)
    model = parse(
        f"""(float[m, 600] x) => (y) {{ h = Cast<to = {code}>(x) p = MatMul(h, w)
        y = Cast<to = 1>(p) }}""",
        w=w,
    )
    session = on_strobe(model, cpu_isa=isa)
    for rows in (1, 2, 30):
        x = np.float32(normal(rows, 600).astype(dtype))
        with strobe.profile(session) as recording:
            assert_close(
                session.run(None, {"x": x}), [x @ np.float32(w)], float(ml_dtypes.finfo(dtype).eps)
            )
        assert recording.summary(warmup=0).memory.weights_bytes < 1.5 * w.nbytes
    assert "half_weights" in choices(session)


@pytest.mark.parametrize("isa", instruction_sets())
def test_a_transpose_of_two_byte_elements_keeps_every_one(isa):
    random = np.random.default_rng(0)
    shapes = [(1, 8, 8), (1, 64, 256), (2, 7, 40), *random.integers(1, [3, 90, 90], (12, 3))]
    for kind in (np.float16, np.uint16):
        arrays = [random.integers(0, 2048, shape).astype(kind) for shape in shapes]
        model, _ = one_node("Transpose", arrays[:1], perm=[0, 2, 1])
        session = on_strobe(model, cpu_isa=isa)
        for x in arrays:
            np.testing.assert_array_equal(session.run(None, {"x0": x})[0], x.transpose(0, 2, 1))
