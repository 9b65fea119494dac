"""Contractions of 8-bit codes on tensor cores, against NumPy and ORT."""

import ml_dtypes
import numpy as np
import pytest

import onnxruntime_ep_strobe as strobe
from harness import (
    ON_GPU,
    assert_close,
    check,
    choices,
    latest_plan,
    normal,
    on_ort,
    on_strobe,
    one_node,
    parse,
)
from simulator import needs_simulator, refusing

pytestmark = [pytest.mark.both_devices, pytest.mark.skipif(not ON_GPU, reason="for a GPU")]

u8, i8 = np.uint8, np.int8
E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def codes(dtype, *shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).integers(0, 256, shape)).astype(dtype)


def contraction_types(session):
    steps = latest_plan(session)["steps"]
    return [step["type"] for step in steps if step["name"].startswith(("matmul", "conv"))]


@pytest.mark.parametrize(
    ("left", "right", "right_zero", "constants"),
    [
        (u8, i8, np.zeros(24, i8), [1, 3]),
        (u8, u8, np.full(24, 128, u8), [1, 2, 3]),
        (i8, u8, codes(u8, 24), [1, 3]),
        (i8, i8, codes(i8), []),
    ],
)
def test_integer_sums_are_exact_with_any_zero_points(left, right, right_zero, constants):
    a, b, left_zero = codes(left, 2, 5, 2064), codes(right, 2064, 24), codes(left, seed=1)
    a[0, 0], b[:, 0] = np.iinfo(left).max, np.iinfo(right).min  # Beyond what a float holds.
    model, feeds = one_node("MatMulInteger", [a, b, left_zero, right_zero], constants=constants)
    session = on_strobe(model)
    expected = (np.int32(a) - np.int32(left_zero)) @ (np.int32(b) - np.int32(right_zero))
    assert_close(session.run(None, feeds), [expected])
    assert (contraction_types(session), list(choices(session))) == (["i8"], ["cublaslt"])


@needs_simulator
def test_the_generic_kernel_takes_bytes_that_cublaslt_refuses():
    with refusing("cublaslt", 2):
        session = check(*one_node("MatMulInteger", [codes(i8, 3, 16), codes(i8, 16, 8)]))
    assert (contraction_types(session), list(choices(session))) == (["i8"], ["generic_matmul"])


def test_dynamically_quantised_layers_share_one_matmul_and_stay_bytes():
    weights = {name: codes(i8, 256, 128, seed=seed) // 2 for seed, name in enumerate("ab")}
    model = parse(
        """(float[n, 256] x) => (y) { q, s, z = DynamicQuantizeLinear(x)
        c = MatMulInteger(q, a, z) d = MatMulInteger(q, b, z) e = Sub(c, d)
        f = Cast<to = 1>(e) y = Mul(f, s) }""",
        **weights,
    )
    session = check(model, {"x": normal(5, 256)})
    assert (contraction_types(session), len(latest_plan(session)["steps"])) == (["i8"], 3)
    assert strobe.inspect(session)["memory"]["weights"] < 1.1 * 2 * weights["a"].nbytes


def float8_layer(left, right):
    return parse(
        """(float[n, 32] x) => (y) { q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z)
        b = DequantizeLinear<axis = 1>(w, t) m = MatMul(a, b) y = Add(m, c) }""",
        s=np.float32(0.25),
        z=np.zeros((), left),
        w=normal(32, 16).astype(right),
        t=normal(16),
        c=normal(16, seed=1),
    )


@pytest.mark.parametrize(
    ("left", "right", "held", "choice"),
    [
        (E4M3, E4M3, ["f8e4m3"], "cublaslt"),
        (E5M2, E4M3, ["f8e5m2"], "cublaslt"),
        (E5M2, E5M2, [], "generic_quantized"),
    ],
)
@needs_simulator
def test_floats_of_eight_bits(left, right, held, choice):
    session = check(float8_layer(left, right), {"x": normal(5, 32)})
    assert (contraction_types(session), list(choices(session))) == (held, [choice])


@pytest.mark.parametrize("candidate", ["cudnn_conv", "mma_conv"])
@pytest.mark.parametrize(
    ("shape", "zero", "constants", "attributes"),
    [
        ((2, 16, 7, 9), u8(3), [1, 2], {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
        ((1, 48, 6, 6), u8(200), [1], {"pads": [2, 2, 2, 2], "dilations": [2, 2]}),
        ((1, 32, 70), i8(0), [1, 2], {"pads": [1, 1]}),
    ],
)
def test_integer_convolutions_are_exact(candidate, shape, zero, constants, attributes):
    x, w = codes(zero.dtype, *shape), codes(i8, 72, shape[1], *[3] * (len(shape) - 2))
    model, feeds = one_node("ConvInteger", [x, w, zero], constants=constants, **attributes)
    session = on_strobe(model, candidates=candidate)
    floats, given = one_node("Conv", [np.float32(x) - zero, np.float32(w)], **attributes)
    (expected,) = on_ort(floats).run(None, given)
    assert_close(session.run(None, feeds), [np.int32(expected)])
    assert (contraction_types(session), list(choices(session))) == (["i8"], [candidate])


def test_one_kernel_requantises_and_pads_between_two_convolutions():
    model = parse(
        """(uint8[1, 16, 9, 9] x) => (y) { a = DequantizeLinear(x, s, z)
        f = DequantizeLinear<axis = 0>(w, t) b = Conv(a, f) r = Relu(b) q = QuantizeLinear(r, u, z)
        c = DequantizeLinear(q, u, z) y = Conv<pads = [1, 1, 1, 1]>(c, f) }""",
        s=np.float32(1 / 64),
        u=np.float32(1 / 4),
        z=u8(7),
        w=codes(i8, 16, 16, 3, 3),
        t=np.full(16, 1 / 128, np.float32),
    )
    session = check(model, {"x": codes(u8, 1, 16, 9, 9)})
    assert (contraction_types(session), len(latest_plan(session)["steps"])) == (["i8"] * 2, 5)
