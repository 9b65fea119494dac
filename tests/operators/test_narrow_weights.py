"""Weights of 4 bits and floats of 8, as ORT's quantisers spell them. They must stay narrow."""

import ml_dtypes
import numpy as np
import pytest
from onnxruntime.capi._pybind_state import get_all_operator_schema

import onnxruntime_ep_strobe as strobe
from compiled import compiled, memory
from harness import (
    ON_GPU,
    assert_close,
    check,
    instruction_sets,
    ints,
    latest_plan,
    normal,
    on_ort,
    on_strobe,
    parse,
    with_fallback,
)
from simulator import bound, counts, needs_simulator

pytestmark = [pytest.mark.both_devices, pytest.mark.newest]

E4M3, E5M2, E2M1 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn
INT4, UINT4 = ml_dtypes.int4, ml_dtypes.uint4
# One for each device's kernel for vectors, and one for matrices.
ROWS = [1, 20]


def codes(dtype, *shape, seed=0):
    """Any but those that are not finite."""
    every = np.arange(2 ** (8 if dtype in (E4M3, E5M2) else 4), dtype=np.uint8).view(dtype)
    finite = every[np.isfinite(every.astype(np.float32))]
    return finite[np.random.default_rng([seed, *shape]).integers(0, finite.size, shape)]


def scales(*shape):
    return np.asarray(np.abs(normal(*shape, seed=1)) / 50 + 0.01, np.float32)


def kinds(session):
    return [step["name"].split()[0] for step in latest_plan(session)["steps"]]


def needs(op):
    exists = any(schema.name == op for schema in get_all_operator_schema())
    return pytest.mark.skipif(not exists, reason=f"this ONNX Runtime has no {op}")


def dequantised(dtype, layout, depth=64, columns=37):
    """A layer, and its weights as floats."""
    w = codes(dtype, depth, columns)
    shape, attributes = {
        "tensor": ((), ""),
        "column": ((columns,), "<axis=1>"),
        "block": ((depth // 32, columns), "<axis=0, block_size=32>"),
    }[layout]
    s = scales(*shape)
    z = codes(dtype, *shape, seed=1) if dtype in (INT4, UINT4) else np.zeros(shape, dtype)
    model = parse(
        f"""(float[n, {depth}] x) => (y) {{
        b = DequantizeLinear{attributes}(w, s, z) y = MatMul(x, b) }}""",
        23 if dtype is E2M1 else 21,
        w=w,
        s=s,
        z=z,
    )
    spread = (lambda each: each.repeat(32, 0)) if layout == "block" else np.asarray
    return model, (np.float32(w) - spread(np.float32(z))) * spread(s)


@pytest.mark.parametrize("layout", ["tensor", "column", "block"])
@pytest.mark.parametrize("dtype", [INT4, UINT4, E4M3, E5M2, E2M1])
def test_a_matmul_reads_the_codes_in_one_step(dtype, layout):
    model, weights = dequantised(dtype, layout)
    for isa in instruction_sets() if layout == "block" else ["auto"]:
        session = on_strobe(model, cpu_isa=isa)
        for rows in ROWS[::-1] if layout == "block" else [1]:
            x = normal(rows, 64)
            assert_close(session.run(None, {"x": x}), [x @ weights])
        assert kinds(session) == ["quantized"]


@pytest.mark.parametrize("dtype", [INT4, E4M3, E2M1])
@pytest.mark.parametrize("depth", [512, 500])  # No block divides the second.
def test_weights_are_not_held_as_floats(dtype, depth):
    model, weights = dequantised(dtype, "column", depth, 300)
    session, x = on_strobe(model), normal(1, depth)
    assert_close(session.run(None, {"x": x}), [x @ weights])
    # The host has them as they came, and as the kernel reads them.
    stored = weights.size / (1 if dtype is E4M3 else 2)
    assert memory(session)["weights"] < (1.2 if ON_GPU else 2.3) * stored


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
def test_every_float8_is_decoded(dtype):
    w = np.zeros((16, 256), np.uint8)
    w[np.arange(256) % 16, np.arange(256)] = np.arange(256)
    model = parse(
        "(float[1, 16] x) => (y) { b = DequantizeLinear(w, s) y = MatMul(x, b) }",
        w=w.view(dtype),
        s=np.float32(1),
    )
    for isa in instruction_sets():
        (y,) = on_strobe(model, cpu_isa=isa).run(None, {"x": np.ones((1, 16), np.float32)})
        np.testing.assert_array_equal(y[0], np.float32(np.arange(256, dtype=np.uint8).view(dtype)))


@pytest.mark.parametrize("seed", range(6 if ON_GPU else 60))
def test_any_spelling_of_a_layer(seed):
    pick = lambda *options: options[random.integers(len(options))]  # noqa: E731
    random = np.random.default_rng(seed)
    dtype, real = pick(INT4, UINT4, E4M3, E2M1), pick("float", "float16")
    depth, columns, block = pick(16, 48, 64, 75), pick(1, 2, 17, 70), pick(0, 0, 8, 16)
    is_transposed, axis = pick(False, True), pick(0, 1)
    w = codes(dtype, *((columns, depth) if is_transposed else (depth, columns)))
    shape = list(w.shape) if block else [w.shape[axis]]
    if block:
        shape[axis] = -(-shape[axis] // block)
    s = scales(*shape).astype("f4" if real == "float" else "f2")
    z = codes(dtype, *shape, seed=1)
    model = parse(
        f"""({real}[k, n, {depth}] x) => (y) {{
        b = DequantizeLinear<axis={axis}, block_size={block}>(w, s, z)
        t = {"Transpose" if is_transposed else "Identity"}(b)
        p = MatMul(x, t) y = Add(p, bias) }}""",
        23 if dtype is E2M1 else 21,
        w=w,
        s=s,
        z=(z := z if pick(False, dtype is not E4M3) else np.zeros_like(z)),
        bias=(bias := normal(columns, dtype=s.dtype)),
    )

    def spread(each):
        if block:
            return np.float32(each).take(np.arange(w.shape[axis]) // block, axis)
        return np.expand_dims(np.float32(each), 1 - axis)

    weights, session = (np.float32(w) - spread(z)) * spread(s), on_strobe(model)
    for x in (normal(*rows, depth, dtype=s.dtype) for rows in [(1, 1), (2, 9)]):
        expected = x @ (weights.T if is_transposed else weights) + bias
        assert_close(session.run(None, {"x": x}), [expected.astype(s.dtype)])


@needs_simulator
def test_a_steady_run_of_each_kind_is_one_graph():
    model = parse(
        """(float[1, 32] x) => (y) {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) a = DequantizeLinear(u, s, z)
        h = MatMul(d, a) b = DequantizeLinear(v, s) m = MatMul(h, b)
        y = com.microsoft.MatMulBnb4<K=32, N=32, block_size=32, quant_type=0>(m, w, absmax) }""",
        s=np.float32(0.01),
        z=np.zeros((), E4M3),
        u=codes(E4M3, 32, 32),
        v=codes(INT4, 32, 32),
        w=codes(E4M3, 512).view(np.uint8),
        absmax=scales(32),
    )
    session = check(model, feeds := {"x": normal(1, 32)})
    binding, _ = bound(session, feeds)
    for _ in range(2):
        session.run_with_iobinding(binding)
    found = counts(lambda: session.run_with_iobinding(binding), "cuGraphLaunch", "cuLaunchKernel")
    assert found == {"cuGraphLaunch": 1, "cuLaunchKernel": 0}


@pytest.mark.parametrize("dtype", [INT4, E4M3, E2M1])
@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_a_lower_precision(dtype, precision):
    (model, weights), x = dequantised(dtype, "block"), normal(5, 64)
    session = on_strobe(model, precision=precision)
    assert_close(session.run(None, {"x": x}), [x @ weights], 2e-2)
    if dtype is INT4 and not ON_GPU:
        assert "nibble_matmul" in strobe.inspect(session)["choices"]


def test_siblings_of_different_types_stay_apart():
    model = parse(
        """(float[1, 32] x) => (y) {
        a = DequantizeLinear(u, s) b = DequantizeLinear(v, s) c = DequantizeLinear(w, s)
        p = MatMul(x, a) q = MatMul(x, b) r = Gemm<transB=1>(x, c) y = Sum(p, q, r) }""",
        u=codes(E4M3, 32, 8),
        v=(normal(32, 8) * 99).astype(E5M2),
        w=codes(E4M3, 8, 32),
        s=np.float32(0.01),
    )
    check(model, {"x": normal(1, 32)})


@pytest.mark.parametrize("dtype", [INT4, E4M3])
@pytest.mark.parametrize(("axis", "extent"), [(0, ()), (0, (300,)), (1, (256,))])
def test_only_the_rows_that_are_gathered_are_dequantised(dtype, axis, extent):
    model = parse(
        f"(int64[n, 2] i) => (y) {{ t = DequantizeLinear<axis={axis}>(w, s) y = Gather(t, i) }}",
        w=codes(dtype, 300, 256),
        s=scales(*extent),
    )
    session = check(model, feeds := {"i": ints(0, -1, 7, 7).reshape(2, 2)})
    with strobe.profile(session) as recording:
        session.run(None, feeds)
    assert sum(step.bytes for step in recording.summary(warmup=0).steps) < 300 * 256 / 2
    with pytest.raises(Exception, match="index 300 is out of range"):
        session.run(None, {"i": ints(0, 300, 7, 7).reshape(2, 2)})


def four_bit_activations(dtype, result="y"):
    return parse(
        f"""(float[n, 32] x) => ({result}) {{
        q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) b = DequantizeLinear(w, s, z)
        m = MatMul(a, b) r = QuantizeLinear(m, t, u) y = DequantizeLinear(r, t, u) }}""",
        s=np.float32(0.25),
        z=np.array(3, dtype),
        w=codes(dtype, 32, 9),
        t=np.full(9, 1.37, np.float32),
        u=codes(dtype, 9),
    )


@pytest.mark.parametrize("dtype", [INT4, UINT4])
def test_activations_of_four_bits(dtype, tmp_path):
    model, feeds = four_bit_activations(dtype), {"x": normal(5, 32) * 2}
    expected = check(model, feeds).run(None, feeds)
    assert_close(on_strobe(compiled(model, tmp_path)).run(None, feeds), expected)


def test_activations_of_four_bits_are_declined_as_an_output():
    session = with_fallback(four_bit_activations(INT4, "y, r"))
    reasons = {each["node"]: each["reason"] for each in strobe.inspect(session)["declined"]}
    assert reasons.keys() == {"r", "y"}
    assert "dequantise it first" in reasons["r"]


def bnb4(kind, depth, columns=37, transposed=1, block=32):
    random = np.random.default_rng(depth)
    return parse(
        f"""(float[n, {depth if transposed else columns}] x) => (y) {{
        y = com.microsoft.MatMulBnb4<K={depth}, N={columns}, block_size={block},
            quant_type={kind}, transB={transposed}>(x, w, s) }}""",
        w=random.integers(0, 256, (depth * columns + 1) // 2, np.uint8),
        s=scales(-(-depth * columns // 32)),
    )


@pytest.mark.parametrize("kind", [0, 1])
def test_fp4_and_nf4_of_bitsandbytes(kind):
    for isa in instruction_sets():
        session = check(bnb4(kind, 96), *({"x": normal(n, 96)} for n in ROWS[::-1]), cpu_isa=isa)
        assert kinds(session) == ["quantized"]


def test_blocks_that_run_on_into_the_next_column_and_a_product_the_other_way():
    check(bnb4(0, 45), {"x": normal(2, 45)})
    # ORT's CPU provider gets transB=0 wrong, so the weights are read from its other product.
    (transposed,) = on_ort(bnb4(1, 64, 48)).run(None, {"x": np.eye(64, dtype=np.float32)})
    x = normal(2, 48)
    assert_close(on_strobe(bnb4(1, 64, 48, 0)).run(None, {"x": x}), [x @ transposed.T])
    with pytest.raises(Exception, match="absmax has the shape"):
        on_strobe(bnb4(0, 64, block=64)).run(None, {"x": normal(2, 64)})


@needs("MatMulBlockQuantizedFp8Weight")
@pytest.mark.parametrize("rounds", [False, True])
def test_blocks_of_float8(rounds):
    w, s, bias = codes(E4M3, 24, 64), scales(24, 2) / 300, normal(24, dtype="f2")
    model = parse(
        f"""(float16[n, 64] x) => (y) {{ y = com.microsoft.MatMulBlockQuantizedFp8Weight
        <block_size=32>(x, w, s, {"k" if rounds else '""'}, bias) }}""",
        w=w,
        s=s,
        bias=bias / 100,
        **({"k": np.float32(0.5)} if rounds else {}),
    )
    x = normal(3, 64, dtype="f2")
    a = np.float32((x * 2).astype(E4M3)) / 2 if rounds else np.float32(x)
    expected = a @ (np.float32(w) * s.repeat(32, 1)).T + bias / 100
    assert_close((session := on_strobe(model)).run(None, {"x": x}), [np.float16(expected)])
    assert "quantized" in kinds(session)


def in_pairs(nibbles):
    return nibbles.view(np.uint8)[:, ::2] | nibbles.view(np.uint8)[:, 1::2] << 4


@needs("MatMulBlockQuantizedFp4Weight")
def test_nvfp4():
    w, s = codes(E2M1, 64, 64), codes(E4M3, 64, 4)
    model = parse(
        """(float16[n, 64] x) => (y) {
        y = com.microsoft.MatMulBlockQuantizedFp4Weight(x, w, s, all) }""",
        w=in_pairs(w),
        s=s.view(np.uint8),
        all=np.float32(0.01),
    )
    session = on_strobe(model)
    for x in (normal(rows, 64, dtype="f2") for rows in ROWS[::-1]):
        expected = np.float32(x) @ (np.float32(w) * np.float32(s).repeat(16, 1) * 0.01).T
        assert_close(session.run(None, {"x": x}), [np.float16(expected)])
    assert "quantized" in kinds(session)


@needs("MatMulBlockQuantizedFp4Weight")  # Which came with these types of table.
@pytest.mark.parametrize("dtype", [E4M3, E2M1])
@pytest.mark.parametrize("block", [0, 16])
def test_a_table_of_floats_in_blocks(dtype, block):
    model = parse(
        f"""(int64[n] i) => (y) {{
        y = com.microsoft.GatherBlockQuantized<block_size={block}>(w, i, s) }}""",
        w=codes(dtype, 9, 32),
        s=scales(9, 2 if block else 1),
    )
    check(model, {"i": ints(8, 0, -2)})


@pytest.mark.parametrize("dtype", [INT4, E4M3, E2M1, None])
def test_a_compiled_model_keeps_them(dtype, tmp_path):
    model = dequantised(dtype, "block")[0] if dtype else bnb4(1, 64)
    feeds = {"x": normal(2, 64)}
    loaded = on_strobe(compiled(model, tmp_path))
    assert_close(loaded.run(None, feeds), on_strobe(model).run(None, feeds))
    assert kinds(loaded) == ["quantized"]
