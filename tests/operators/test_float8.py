"""8-bit floats, against ml_dtypes."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from harness import assert_close, check, instruction_sets, normal, on_strobe, parse, with_fallback

pytestmark = [pytest.mark.both_devices, pytest.mark.newest]

EACH_TYPE = pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])


def code_of(dtype):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def every_value(dtype):
    return np.arange(256, dtype=np.uint8).view(dtype)


def assert_same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)
    is_number = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(got[is_number]), np.signbit(expected[is_number]))


@EACH_TYPE
@pytest.mark.parametrize("saturate", [0, 1])
def test_rounding_at_every_value_and_between_neighbours(dtype, saturate):
    values = every_value(dtype).astype(np.float32)
    finite = np.sort(values[np.isfinite(values)])
    beyond = finite[-1] + (finite[-1] - finite[-2]) * np.float32([0.25, 0.5, 1, 1e9])
    points = np.concatenate([values, (finite[1:] + finite[:-1]) / 2, beyond, -beyond])
    x = np.concatenate(
        [points, *(np.nextafter(points, np.float32(end)) for end in (-np.inf, np.inf))]
    )
    model = parse(
        f"""(float[n] x) => (y) {{
        c = Cast<to = {code_of(dtype)}, saturate = {saturate}>(x) y = Cast<to = 1>(c) }}"""
    )
    with np.errstate(invalid="ignore", over="ignore"):
        expected = (x.clip(finite[0], finite[-1]) if saturate else x).astype(dtype)
    for isa in instruction_sets():
        for fusion in (True, False):  # In registers, and through memory.
            (got,) = on_strobe(model, cpu_isa=isa, fusion=fusion).run(None, {"x": x})
            assert_same(got, expected.astype(np.float32))


@EACH_TYPE
def test_every_code_of_a_weight(dtype):
    model = parse("(float s) => (y) { y = DequantizeLinear(w, s) }", w=every_value(dtype))
    (got,) = on_strobe(model).run(None, {"s": np.array(1, np.float32)})
    assert_same(got, every_value(dtype).astype(np.float32))


@EACH_TYPE
def test_a_quantised_layer(dtype):
    model = parse(
        """(float[n, 24] x) => (y) {
        q = QuantizeLinear(x, s, z) t = Transpose(q) u = Transpose(t) a = DequantizeLinear(u, s, z)
        b = DequantizeLinear(w, scales) y = MatMul(a, b) }""",
        s=np.float32(0.004),
        z=np.zeros((), dtype),
        w=(normal(24, 10) * 50).astype(dtype),
        scales=np.linspace(0.01, 0.02, 10, dtype=np.float32),
    )
    check(model, {"x": normal(5, 24)})


def test_qlinear_matmul():
    dtype = ml_dtypes.float8_e4m3fn
    x, w = (np.round(normal(*shape) * 3).astype(dtype) for shape in [(4, 9), (9, 5)])
    model = parse(
        f"""(float[4, 9] x) => (y) {{ a = Cast<to = {code_of(dtype)}>(x)
        q = QLinearMatMul(a, s, z, w, s, z, s, z) y = Cast<to = 1>(q) }}""",
        s=np.float32(0.5),
        z=np.zeros((), dtype),
        w=w,
    )
    x, w = np.float32(x), np.float32(w)
    expected = (x @ w / 2).astype(dtype).astype(np.float32)
    assert_close(on_strobe(model).run(None, {"x": x}), [expected])


def test_the_formats_without_a_negative_zero_are_declined():
    model = parse("(float[3] x) => (y) { c = Cast<to = 18>(x) y = Cast<to = 1>(c) }")
    with pytest.raises(Exception, match="float8e4m3fn or float8e5m2"):
        with_fallback(model, strict=True)
