"""Quantised operators. Integers must equal ORT's, except where a test says why they cannot."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx.helper import make_attribute

from harness import (
    ON_GPU,
    assert_close,
    check,
    ints,
    latest_plan,
    normal,
    on_ort,
    on_strobe,
    one_node,
    parse,
    plans_built,
    session_options,
)
from microsoft import int32, microsoft_node
from tracing import work

pytestmark = pytest.mark.both_devices

f32, u8, i8 = np.float32, np.uint8, np.int8


def integers(dtype, *shape, seed=0):
    limits = ml_dtypes.iinfo(dtype)
    random = np.random.default_rng([seed, *shape])
    return np.asarray(random.integers(limits.min, limits.max + 1, shape)).astype(dtype)


def scales(*shape):
    return f32(np.abs(normal(*shape)) / 50 + 0.01)


def small(*shape, seed=0):
    """Weights of 7 bits: on processors without VNNI, ORT's sums of two products saturate."""
    return integers(i8, *shape, seed=seed) // 2


GRANULARITIES = {
    "tensor": ((), {}),
    "axis": ((5,), {"axis": -2}),
    "block": ((2, 5, 3), {"axis": 2, "block_size": 4}),
    "outer block": ((2, 3, 10), {"block_size": 2}),
}


@pytest.mark.parametrize("dtype", [u8, i8, np.uint16, np.int16])
@pytest.mark.parametrize("granularity", GRANULARITIES)
def test_quantize_and_dequantize(granularity, dtype):
    shape, attributes = GRANULARITIES[granularity]
    parameters = [scales(*shape), integers(dtype, *shape)]
    check(*one_node("QuantizeLinear", [normal(2, 5, 10) * 3, *parameters], **attributes))
    check(*one_node("DequantizeLinear", [integers(dtype, 2, 5, 10), *parameters], **attributes))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("granularity", GRANULARITIES)
def test_weights_of_four_bits(granularity, dtype):
    shape, attributes = GRANULARITIES[granularity]
    arrays = [integers(dtype, 2, 5, 10), scales(*shape), integers(dtype, *shape)]
    check(*one_node("DequantizeLinear", arrays, constants=[0, 2], **attributes))


def test_ties_round_to_even_and_the_rest_saturates():
    x = f32([0.5, 1.5, 2.5, -0.5, -1.5, 1e10, -1e10, np.inf, -np.inf])
    model, feeds = one_node("QuantizeLinear", [x, f32(1), i8(1)], constants=[1, 2])
    assert_close(on_strobe(model).run(None, feeds), [i8([1, 3, 3, 1, -1, 127, -128, 127, -128])])


@pytest.mark.parametrize("opset", [10, 13, 19, 23])
def test_zero_points_may_be_left_out(opset):
    check(*one_node("QuantizeLinear", [normal(9), f32([0.01])], opset))
    check(*one_node("DequantizeLinear", [int32([-(2**31), 2**24 + 1, 7]), f32(0.3)], opset))


def test_halves_and_microsofts_spellings():
    x, scale = normal(4, 50, dtype=np.float16), np.float16(0.013)
    model, feeds = one_node("QuantizeLinear", [x, scale, u8(100)])
    # ORT 1.26 truncates halves where it should round them.
    assert_close(on_strobe(model).run(None, feeds), [u8(np.clip(np.rint(x / scale) + 100, 0, 255))])
    check(*one_node("DequantizeLinear", [integers(u8, 9), scale, u8(100)]))
    parameters = [scales(4), integers(np.int16, 4)]
    check(*microsoft_node("QuantizeLinear", [normal(4, 5), *parameters], axis=0))
    check(*microsoft_node("DequantizeLinear", [integers(np.int16, 4, 5), *parameters], axis=0))


def test_dynamic_quantization_at_changing_sizes():
    arrays = [normal(3, 70), np.abs(normal(5, 70)), -np.abs(normal(300, 70)), f32([[0] * 70] * 2)]
    model, _ = one_node("DynamicQuantizeLinear", arrays[:1], outputs=3)
    assert plans_built(check(model, *({"x0": x} for x in arrays), tolerance=0)) == 2


def kinds_of_steps(session):
    return {step["name"].split()[0] for step in latest_plan(session)["steps"]}


def extreme(dtype, *shape, seed=0):
    """So near the top of the type that long sums of products pass 2^24, and often odd."""
    return np.iinfo(dtype).max - (integers(u8, *shape, seed=seed) % 8).astype(dtype)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 40), (40, 5)),
        ((2, 3, 1536), (1536, 5)),
        ((3, 1031), (2, 1031, 5)),
        ((1031,), (1031, 5)),
    ],
)
@pytest.mark.parametrize("dtype", [u8, i8])
def test_integer_products_are_exact_beyond_a_floats_precision(dtype, left, right):
    a, b, zeros = extreme(u8, *left), extreme(dtype, *right), (np.arange(5) % 2).astype(dtype)
    model, feeds = one_node("MatMulInteger", [a, b, u8(1), zeros], constants=[1, 3])
    session = on_strobe(model, use_tf32=True)
    assert_close(session.run(None, feeds), [(int32(a) - 1) @ (int32(b) - zeros)])
    assert a.ndim == 1 or {"matmul", "quantized"} & kinds_of_steps(session)


def test_integer_products_of_changing_depth_with_a_zero_point_for_each_row():
    zeros = u8([0, 3, 9])
    model, _ = one_node("MatMulInteger", [integers(u8, 3, 4), integers(u8, 4, 2), zeros])
    session = on_strobe(model)
    for depth in (4, 700, 516, 1500, 0):
        a, b = extreme(u8, 3, depth), extreme(u8, depth, 2)
        got = session.run(None, {"x0": a, "x1": b, "x2": zeros})
        assert_close(got, [(int32(a) - zeros[:, None]) @ int32(b)])


CONVOLUTIONS = {
    "shallow": ((2, 4, 6, 5), (6, 2, 3, 3), {"group": 2, "pads": [1, 0, 1, 2], "strides": [2, 1]}),
    "depthwise": ((1, 4, 9), (4, 1, 3), {"group": 4, "dilations": [2], "pads": [2, 1]}),
    "deep": ((1, 96, 4, 4), (3, 96, 3, 3), {"pads": [1] * 4}),
    "deep groups of a prime": ((2, 134, 3, 4), (4, 67, 3, 3), {"group": 2}),
    "long window": ((1, 2, 604), (3, 2, 600), {}),
}


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_integer_convolutions_are_exact(case):
    image, filters, attributes = CONVOLUTIONS[case]
    arrays = [extreme(u8, *image), extreme(u8, *filters), u8(2), u8(1)]
    session = check(*one_node("ConvInteger", arrays, constants=[1, 3], **attributes), use_tf32=True)
    as_kernels = ("long window", "depthwise") if ON_GPU else ("long window",)
    assert case in as_kernels or "conv" in kinds_of_steps(session)


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("case", ["shallow", "deep"])
def test_qlinear_conv(case, channels_last):
    image, filters, attributes = CONVOLUTIONS[case]
    x, outputs = integers(u8, *image), filters[0]
    x = np.moveaxis(x, 1, -1).copy() if channels_last else x
    weights = [small(*filters), scales(outputs), np.zeros(outputs, i8)]
    arrays = [x, f32(0.02), u8(120), *weights, f32(0.5), u8(100), int32(small(outputs)) * 50]
    attributes = attributes | {"constants": range(1, 9)}
    if channels_last:
        check(*microsoft_node("QLinearConv", arrays, channels_last=1, **attributes))
    else:
        check(*one_node("QLinearConv", arrays, **attributes))


A, B = [integers(u8, 2, 3, 600), f32(0.02), u8(131)], [small(600, 8), scales(8), small(8) // 8]
RESULT = [f32(0.7), u8(90)]


def test_qlinear_matmul():
    check(*one_node("QLinearMatMul", [*A, *B, *RESULT], constants=range(1, 8)))


@pytest.mark.parametrize("result", [RESULT, []], ids=["integers", "floats"])
def test_qgemm(result):
    arrays = [A[0][0].T.copy(), *A[1:], B[0].T.copy(), *B[1:], int32(small(8)) * 99, *result]
    check(*microsoft_node("QGemm", arrays, transA=1, transB=1, alpha=0.6))


def test_products_that_give_floats():
    check(*microsoft_node("MatMulIntegerToFloat", [A[0], B[0], A[1], B[1], A[2], B[2], normal(8)]))
    check(*microsoft_node("DynamicQuantizeMatMul", [normal(2, 3, 600), *B, normal(8)]))


def test_quantized_attention():
    x, weights, mask = integers(u8, 2, 3, 8), small(8, 24), int32([5, 3])
    arrays = [x, weights, normal(24), f32(0.01), scales(24), mask, u8(128), small(24) // 8]
    arrays.append(normal(2, 2, 2, 2, 4))
    check(*microsoft_node("QAttention", arrays, outputs=2, num_heads=2, unidirectional=1))


def test_quantized_embedding():
    ids = int32([[0, 1, 1], [1, 0, 1]])
    tables = [integers(u8, *shape) for shape in [(5, 8), (4, 8), (2, 8), (8,)]]
    arrays = [ids * 4, ids, *tables, integers(u8, 8, seed=1), ids, *scales(5), *integers(u8, 5)]
    check(*microsoft_node("QEmbedLayerNormalization", arrays, constants=range(2, 7), outputs=2))


X, Y = ([integers(u8, 2, 4, 5, 6, seed=seed), f32(0.03), u8(120 + seed)] for seed in range(2))
OUT = [f32(0.041), u8(110)]
FUNCTIONS = [
    ("QLinearAdd", [*X, Y[0][0, 0], *Y[1:], *OUT], {}),
    ("QLinearMul", [*X, *Y, *OUT], {}),
    ("QLinearSigmoid", [*X, f32(1 / 256), u8(0)], {}),
    ("QLinearLeakyRelu", [*X, *OUT], {"alpha": 0.2}),
    ("QLinearSoftmax", [*X, f32(1 / 256), u8(0)], {"axis": 2, "opset": 13}),
    ("QLinearSoftmax", [*X, f32(1 / 256), u8(0)], {"axis": 2, "opset": 11}),
    ("QLinearGlobalAveragePool", [*X, *OUT], {}),
    ("QLinearGlobalAveragePool", [*X, *OUT], {"channels_last": 1}),
    ("QLinearAveragePool", [*X, *OUT], {"kernel_shape": [3, 3], "pads": [1] * 4}),
    ("QLinearConcat", [*OUT, *X, *Y], {"axis": -1}),
    ("QLinearWhere", [normal(5, 6) > 0, *X, *Y, *OUT], {}),
]


@pytest.mark.parametrize(("op", "arrays", "attributes"), FUNCTIONS, ids=[f[0] for f in FUNCTIONS])
def test_quantized_functions(op, arrays, attributes):
    """ORT orders their arithmetic differently, so a near tie may round the other way."""
    model, feeds = microsoft_node(op, arrays)
    model.graph.node[0].attribute.extend(make_attribute(*each) for each in attributes.items())
    (got,), (want,) = on_strobe(model).run(None, feeds), on_ort(model).run(None, feeds)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    difference = np.abs(int32(got) - want)
    assert difference.max() <= 1
    assert difference.mean() < 0.02


INDICES = ints([0, 5], [-1, 2])


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_rows_of_a_table_of_bytes(bits, has_zeros):
    zeros = [integers(u8, 6, 4 * bits // 8)] if has_zeros else []
    arrays = [integers(u8, 6, 64 * bits // 8), INDICES, scales(6, 4), *zeros]
    options = {"bits": bits, "block_size": 16, "constants": [0, 2, 3][: len(arrays) - 1]}
    check(*microsoft_node("GatherBlockQuantized", arrays, **options))


def test_each_row_of_packed_zero_points_starts_a_byte():
    """ORT 1.26 runs them together, which later releases mend."""
    zeros = u8([[0x21, 0x03], [0x54, 0x06]])
    arrays = [np.zeros((2, 24), u8), ints(0, 1), np.ones((2, 3), f32), zeros]
    model, feeds = microsoft_node(
        "GatherBlockQuantized", arrays, constants=[0, 2, 3], block_size=16
    )
    assert_close(on_strobe(model).run(None, feeds), [-f32([[1, 2, 3], [4, 5, 6]]).repeat(16, 1)])


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("gathered", "blocked"), [(0, 1), (1, 0), (0, 0)])
def test_rows_of_a_table_of_four_bits(gathered, blocked, dtype):
    shape = (2, 40) if blocked == 0 else (20, 3)
    arrays = [integers(dtype, 20, 40), INDICES, scales(*shape), integers(dtype, *shape)]
    axes = {"gather_axis": gathered, "quantize_axis": blocked, "block_size": 16}
    check(*microsoft_node("GatherBlockQuantized", arrays, constants=[0, 2, 3], **axes))


def test_a_table_of_four_bits_is_not_widened_whole(tmp_path):
    arrays = [integers(ml_dtypes.int4, 4000, 64), INDICES, scales(4000, 2)]
    model, feeds = microsoft_node("GatherBlockQuantized", arrays, constants=[0, 2], block_size=32)
    options = session_options()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = check(model, feeds, options=options)
    events = json.loads(Path(session.end_profiling()).read_text())
    assert 0 < max(int(event["args"]["bytes"]) for event in work(events)) < 10_000


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({}, r"shape \[3\] and must have \[5\]"),
        ({"block_size": 2}, r"of shape \[2, 3\], not \[3\]"),
    ],
)
def test_scales_that_do_not_fit_are_named(attributes, message):
    model, feeds = one_node("QuantizeLinear", [normal(2, 5), scales(3)], **attributes)
    with pytest.raises(Exception, match=f"'node'.*{message}"):
        on_strobe(model).run(None, feeds)


def test_a_quantise_and_dequantise_pair_never_goes_through_integers():
    model = parse(
        "(float[100] x) => (y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }",
        s=np.float32(0.1),
        z=np.uint8(9),
    )
    text = latest_plan(check(model, {"x": normal(100)}, keep_plan_text=True))["text"]
    assert "u8" not in text.partition("== steps")[2]
