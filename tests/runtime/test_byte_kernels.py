"""The CPU device's integer microkernels, on each instruction set. Their results are exact."""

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
    step_nodes,
)
from onnxruntime_ep_strobe.analysis.roofline import Ceilings

SETS = instruction_sets(with_dot_products=True)
TYPES = (np.uint8, np.int8)


def codes(random, dtype, *shape):
    """Half of them are at the ends of the range, where a pair of products passes 16 bits."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    spread = random.integers(low - 128, high + 128, shape)
    return np.asarray(np.clip(spread, low, high), dtype)


def expect_on_each_set(model, feeds, expected, candidate):
    for isa in SETS:
        session = on_strobe(model, cpu_isa=isa)
        assert_close(session.run(None, feeds), [expected])
        assert candidate in choices(session)


@pytest.mark.parametrize("seed", range(24))
def test_random_matmuls(seed):
    random = np.random.default_rng(seed)
    rows, depth, columns = (int(random.integers(1, most)) for most in (70, 300, 150))
    depth *= 1 if seed % 8 else 31
    left, right = TYPES[seed % 2], TYPES[seed // 2 % 2]
    a, b = codes(random, left, 2, rows, depth), codes(random, right, depth, columns)
    a_zero = codes(random, left)
    b_zero = [right(0), codes(random, right), codes(random, right, columns)][seed % 3]
    constants = [i for i in (1, 2, 3) if random.random() < 0.6]
    model, feeds = one_node("MatMulInteger", [a, b, a_zero, b_zero], constants=constants)
    expected = (np.int32(a) - a_zero) @ (np.int32(b) - b_zero)
    expect_on_each_set(model, feeds, expected, "byte_matmul")


@pytest.mark.parametrize(("depth", "columns"), [(1, 1), (37, 150), (2050, 333)])
@pytest.mark.parametrize("constants", [[], [1, 2, 3]])
def test_one_row(depth, columns, constants):
    random = np.random.default_rng(depth)
    a, b = codes(random, np.int8, 1, depth), codes(random, np.uint8, depth, columns)
    a_zero, b_zero = codes(random, np.int8), codes(random, np.uint8, columns)
    model, feeds = one_node("MatMulInteger", [a, b, a_zero, b_zero], constants=constants)
    expect_on_each_set(model, feeds, (np.int32(a) - a_zero) @ (np.int32(b) - b_zero), "byte_matmul")


@pytest.mark.parametrize("seed", range(48))
def test_random_convolutions(seed):
    random = np.random.default_rng(seed)
    rank = (2, 2, 1, 3)[seed // 3 % 4]
    channels = int(random.integers(2, 150 if rank < 3 else 20))
    groups, depth, outputs = [(1, channels // 3 + 1, 21), (channels, 1, 1), (2, 5, 9)][seed % 3]
    taps = random.choice([1, 2, 3, 3, 5, 7] if rank < 3 else [1, 3], rank)
    dilations = random.choice([1, 1, 1, 2], rank)
    space = (taps - 1) * dilations + random.integers(1, 33 if rank < 3 else 5, rank)
    window = {
        "group": groups,
        "dilations": dilations,
        "strides": random.choice([1, 1, 2, 2, 3], rank),
        "pads": random.integers(0, 4, 2 * rank),
    }
    left, right = TYPES[seed % 2], TYPES[seed // 2 % 2]
    x = codes(random, left, 2, groups * depth, *space)
    w = codes(random, right, groups * outputs, depth, *taps)
    x_zero = codes(random, left) * left(seed % 4 != 0)
    w_zero = codes(random, right, len(w)) * right(random.random() < 0.5)
    constants = [i for i in (1, 2, 3) if random.random() < 0.6]
    model, feeds = one_node("ConvInteger", [x, w, x_zero, w_zero], constants=constants, **window)
    # Doubles hold these sums exactly, and take the generic kernel.
    centred = [np.float32(x) - x_zero, np.float32(w) - w_zero.reshape(-1, *[1] * (rank + 1))]
    in_doubles, reals = one_node("Conv", [np.float64(each) for each in centred], **window)
    expected = on_strobe(in_doubles).run(None, reals)[0].astype(np.int32)
    expect_on_each_set(model, feeds, expected, "depthwise_conv" if seed % 3 == 1 else "byte_conv")


def qdq(name, result, zero):
    """A pair whose scale is a power of two, so that every engine rounds alike."""
    return f"""{result}_q = QuantizeLinear({name}, scale, {zero})
        {result} = DequantizeLinear({result}_q, scale, {zero}) """


def network(nodes, dtype, outputs="y_q"):
    """`x` has 24 channels. `dense` and `each` are filters for all channels and for each alone."""
    random = np.random.default_rng(0)
    text = f"""({np.dtype(dtype).name}[1, 24, 13, 17] x_q) => ({outputs}) {{
        x = DequantizeLinear(x_q, scale, zero)
        dense = DequantizeLinear<axis = 0>(dense_q, small)
        each = DequantizeLinear<axis = 0>(each_q, large)
        {nodes} }}"""
    weights = {
        "dense_q": codes(random, np.int8, 24, 24, 3, 3),
        "each_q": codes(random, np.int8, 24, 1, 3, 3),
        "small": np.float32(2.0 ** -random.integers(10, 13, 24)),
        "large": np.float32(2.0 ** -random.integers(7, 10, 24)),
        "bias": np.float32(random.integers(-40, 40, 24) / 16),
        "scale": np.float32(1 / 16),
        "zero": dtype(np.iinfo(dtype).min + 100),
        "other": dtype(np.iinfo(dtype).min + 141),
        "twice": np.float32([1, 1, 2, 2]),
    }
    return parse(text, **weights), {"x_q": codes(random, dtype, 1, 24, 13, 17)}


DENSE = "c = Conv<pads = [1, 1, 1, 1]>(x, dense, bias) "
EACH = "e = Conv<pads = [1, 1, 1, 1], group = 24>(a, each, bias) "
# The nodes, the path that the last epilogue takes, and the number of convolutions.
NETWORKS = {
    "plain": (
        DENSE + "r = Relu(c)" + qdq("r", "a", "zero") + EACH + qdq("e", "y", "other"),
        "epilogue_quantize",
        2,
    ),
    "activation": (
        DENSE
        + qdq("c", "a", "zero")
        + "s = Softsign(a)"
        + qdq("s", "g", "other")
        + "m = Mul(a, g)"
        + qdq("m", "y", "zero"),
        "epilogue_table",
        1,
    ),
    "residual": (
        DENSE
        + qdq("c", "a", "zero")
        + EACH
        + qdq("e", "b", "other")
        + "s = Add(b, a)"
        + qdq("s", "y", "zero"),
        "epilogue_pipeline",
        2,
    ),
    "two branches": (
        DENSE
        + qdq("c", "a", "zero")
        + "d = Conv<pads = [0, 0, 2, 2]>(x, dense)"
        + qdq("d", "b", "other")
        + "s = Add(a, b)"
        + qdq("s", "y", "zero"),
        "epilogue_pipeline",
        2,
    ),
}


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", NETWORKS)
def test_activations_stay_bytes_between_layers(name, dtype):
    nodes, path, convolutions = NETWORKS[name]
    model, feeds = network(nodes, dtype)
    for isa in SETS:
        session = check(model, feeds, cpu_isa=isa, keep_plan_text=True)
        assert path in choices(session)
        steps = steps_text(session)
        assert steps.count("\nconv ") == convolutions
        assert "\nmap " not in steps
        assert not [line for line in steps.splitlines() if ": f32[" in line and "arena" in line]


def steps_text(session):
    (partition,) = strobe.inspect(session)["partitions"]
    return partition["plans"][0]["text"].partition("== steps")[2]


def test_bytes_that_are_only_moved_are_never_floats():
    nodes = 'r = Resize<mode = "nearest">(x, "", twice) t = Transpose(r)' + qdq("t", "y", "zero")
    moved = check(*network(nodes, np.uint8), keep_plan_text=True)
    assert "Round" not in steps_text(moved)
    assert "Round" in steps_text(
        check(*network("t = Transpose(x)" + qdq("t", "y", "other"), np.uint8), keep_plan_text=True)
    )


def test_weights_stay_bytes_and_can_be_had_again():
    random = np.random.default_rng(0)
    b = codes(random, np.uint8, 1022, 1000)
    model = parse("(uint8[m, 1022] a) => (y) { y = MatMulInteger(a, b) }", b=b)
    session = on_strobe(model)
    for rows in (1, 3, 9):
        a = codes(random, np.uint8, rows, 1022)
        with strobe.profile(session) as recording:
            assert_close(session.run(None, {"a": a}), [np.int32(a) @ np.int32(b)])
        assert recording.summary(warmup=0).memory.weights_bytes < 1.03 * b.nbytes


def test_a_report_holds_bytes_to_the_rate_of_their_dot_products():
    model, feeds = one_node("MatMulInteger", [np.ones((64, 64), np.uint8)] * 2)
    for isa in SETS:
        session = on_strobe(model, cpu_isa=isa)
        with strobe.profile(session) as recording:
            session.run(None, feeds)
        ceilings = recording.summary(warmup=0, ceilings=Ceilings(100, 10)).ceilings
        assert ceilings.gflops_by_type == ({"u8": 400} if "_" in isa else {})


def test_a_scaled_sum_does_not_wrap():
    model = parse(
        """(uint8[1, 40000] a) => (y) { x = DequantizeLinear(a, one) w = DequantizeLinear(b, one)
        y = MatMul(x, w) }""",
        b=np.full((40000, 2), 255, np.uint8),
        one=np.float32(1),
    )
    check(model, {"a": np.full((1, 40000), 255, np.uint8)}, tolerance=1e-3)


MAKERS = {
    "matmul": "m = MatMul(x, w) z = Relu(m)",
    "convolution": "z = Conv(x, filters)",
    "attention": """k = Transpose<perm = [0, 2, 1]>(x) s = MatMul(x, k) p = Softmax(s)
        z = MatMul(p, x)""",
    "norm": "z = LayerNormalization(x, gain)",
}


@pytest.mark.parametrize("maker", MAKERS)
def test_a_range_is_found_by_the_step_that_makes_the_tensor(maker):
    model = parse(
        f"""(float[3, 70, 90] x) => (z, y, scale, zero) {{ {MAKERS[maker]}
        y, scale, zero = DynamicQuantizeLinear(z) }}""",
        w=normal(90, 83),
        filters=normal(41, 70, 3),
        gain=normal(90),
    )
    x = normal(3, 70, 90) / 3
    for isa in instruction_sets():
        session = on_strobe(model, cpu_isa=isa)
        z, *quantized = session.run(None, {"x": x})
        alone, feeds = one_node("DynamicQuantizeLinear", [z], outputs=3)
        assert_close(quantized, on_ort(alone).run(None, feeds), 0)
        assert any({"z", "y"} <= set(nodes) for nodes in step_nodes(session))
        assert ("range_in_epilogue" in choices(session)) == (maker != "norm")


def test_a_nan_reaches_both_ends_of_a_range():
    model = parse(
        """(float[40, 30] x) => (low, high) { z = MatMul(x, w) low = ReduceMin(z)
        high = ReduceMax(z) }""",
        w=normal(30, 50),
    )
    x = normal(40, 30)
    session = check(model, {"x": x})
    x[17, 3] = np.nan
    assert np.isnan(session.run(None, {"x": x})).all()
    assert "range_in_epilogue" in choices(session)
