"""Element types, special values, empty tensors and long rows."""

import math

import numpy as np
import onnx
import pytest

from harness import (
    ON_GPU,
    assert_close,
    check,
    instruction_sets,
    ints,
    normal,
    on_ort,
    on_strobe,
    one_node,
    parse,
)

pytestmark = pytest.mark.both_devices

SETS = instruction_sets()
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
TYPES = [np.bool_, *INTEGERS, np.float16, np.float32, np.float64]
SPECIAL = [0, -0.0, 1, -1, 0.5, -2.5, 3.5, 1e-30, 1e-42, 20, -20, 88, -88, 100, -200, 1e4, -3e7]
SPECIAL += [1e30, -1e30, 8388609, np.inf, -np.inf, np.nan]


def run(op, arrays, isa="auto", **attributes):
    model, feeds = one_node(op, arrays, **attributes)
    return on_strobe(model, cpu_isa=isa).run(None, feeds)[0]


FUNCTIONS = {
    "Exp": np.exp,
    "Log": np.log,
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf),
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.round,
    "Sign": np.sign,
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(0, x),
}


@pytest.mark.parametrize("isa", SETS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", FUNCTIONS)
def test_functions_over_their_whole_range(op, dtype, isa):
    x = np.concatenate([SPECIAL, np.linspace(-10, 10, 1001)]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[op](x.astype(np.float64)).astype(dtype)
    rtol, atol = (1e-6 if dtype is np.float32 else 1e-14), np.finfo(dtype).eps
    np.testing.assert_allclose(run(op, [x], isa), expected, rtol=rtol, atol=atol, strict=True)


@pytest.mark.parametrize("isa", SETS)
@pytest.mark.parametrize(
    ("op", "function"), [("Pow", np.power), ("Min", np.minimum), ("Max", np.maximum)]
)
def test_pairs_of_special_values(op, function, isa):
    x = np.array(SPECIAL, np.float32)
    with np.errstate(all="ignore"):
        expected = function(x[:, None].astype(np.float64), x).astype(np.float32)
    np.testing.assert_allclose(run(op, [x[:, None], x], isa), expected, rtol=1e-6)


@pytest.mark.parametrize("source", TYPES)
@pytest.mark.parametrize("target", TYPES)
def test_casts(source, target):
    x = np.array([0, 1, 2.5, 7.9, 100, 127]).astype(source)
    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(target))
    assert_close([run("Cast", [x], to=to)], [x.astype(target)], 0)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_between_fused_steps(dtype):
    name = np.dtype(dtype).name
    model = parse(f"({name}[n] a, {name}[n] b) => ({name}[n] y) {{ p = Mul(a, b) y = Max(p, b) }}")
    limits = np.iinfo(dtype)
    a = np.array([limits.max, limits.min, limits.max // 2 + 1, 3], dtype)
    b = np.array([3, 3, 2, 5], dtype)
    assert_close(on_strobe(model).run(None, {"a": a, "b": b}), [np.maximum(a * b, b)])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division_never_traps(dtype):
    lowest = np.iinfo(dtype).min
    arrays = [np.array([7, -7, 5, lowest], dtype), np.array([2, 2, 0, -1], dtype)]
    assert run("Div", arrays).tolist() == [3, -3, 0, lowest]
    assert run("Mod", arrays).tolist() == [1, 1, 0, 0]


def test_an_explicit_cast_to_half_rounds():
    model = parse("(float[n] x) => (float[n] y) { h = Cast<to=10>(x) y = Cast<to=1>(h) }")
    x = np.array([1.0004, 2049, 70000, 1e-8], np.float32)
    assert on_strobe(model).run(None, {"x": x})[0].tolist() == [1, 2048, np.inf, 0]


def test_bfloat16_rounds_to_even():
    model = parse("(float[n] x) => (float[n] y) { h = Cast<to=16>(x) y = Cast<to=1>(h) }")
    x = np.array([257, 259, -1e38], np.float32)
    np.testing.assert_allclose(
        on_strobe(model).run(None, {"x": x})[0], [256, 260, -1e38], rtol=3.2e-3
    )


def test_a_spelled_out_norm_of_large_halves_does_not_overflow():
    model = parse(
        """(float16[2, 64] x) => (float16[2, 64] y) {
            square = Mul(x, x) mean = ReduceMean(square, axes) root = Sqrt(mean) y = Div(x, root)
        }""",
        axes=ints(-1),
    )
    (y,) = on_strobe(model).run(None, {"x": np.full((2, 64), 10_000, np.float16)})
    assert (y == 1).all()


@pytest.mark.parametrize(
    ("op", "parameters", "attributes"),
    [
        ("RMSNormalization", [8], {}),
        ("LayerNormalization", [8, 8], {}),
        ("InstanceNormalization", [4, 4], {}),
        ("GroupNormalization", [4, 4], {"num_groups": 2}),
        ("MeanVarianceNormalization", [], {"axes": [2]}),
        ("LpNormalization", [], {}),
        ("LRN", [], {"size": 3}),
    ],
)
def test_norms_of_halves_near_ten_thousand(op, parameters, attributes):
    x = 10_000 + 900 * normal(2, 4, 8, 1)[..., 0 if op != "LRN" else slice(None)]
    halves = [array.astype(np.float16) for array in (x, *map(normal, parameters))]
    model, feeds = one_node(op, halves, 23, **attributes)
    wide, given = one_node(op, [array.astype(np.float32) for array in halves], 23, **attributes)
    expected = on_ort(wide).run(None, given)[0].astype(np.float16)
    assert_close(on_strobe(model).run(None, feeds), [expected])


def test_variance_is_taken_after_centring():
    x = normal(3, 256) + 10_000
    exact = x.astype(np.float64)
    expected = (exact - exact.mean(1, keepdims=True)) / exact.std(1, keepdims=True)
    np.testing.assert_allclose(
        run("LayerNormalization", [x, np.ones(256, "f")]), expected, atol=5e-3
    )


@pytest.mark.parametrize("isa", SETS)
@pytest.mark.parametrize("length", [1, 3, 16, 45, 5000])
def test_nan_survives_reductions_and_epilogues(length, isa):
    x = normal(length, length if length < 100 else 2).T.copy()
    x[0, -1] = np.nan
    expected = [True] + [False] * (len(x) - 1)
    for op in ("ReduceMax", "ReduceMin"):
        assert np.isnan(run(op, [x, ints(1)], isa, keepdims=0)).tolist() == expected
    if ON_GPU:
        return  # The ReLU of NVIDIA's libraries turns NaN into 0.
    model = parse("(float[m, k] x) => (y) { p = MatMul(x, w) y = Relu(p) }", w=normal(length, 1))
    assert np.isnan(on_strobe(model, cpu_isa=isa).run(None, {"x": x})[0][:, 0]).tolist() == expected


def test_arg_max_of_ties_and_single_elements():
    x = np.array([[1, 3, 3], [2, 2, 2]], np.float32)
    assert run("ArgMax", [x], axis=1, keepdims=0).tolist() == [1, 0]
    assert run("ArgMax", [x], axis=1, keepdims=0, select_last_index=1).tolist() == [2, 2]
    assert run("ArgMax", [normal(32, 1)], axis=1).tolist() == [[0]] * 32


@pytest.mark.parametrize("shape", [(3, 20_000), (20_000, 3), (1, 70_001), (300, 2), (70, 33, 50)])
@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_over_long_and_short_rows(shape, axis):
    check(*one_node("Softmax", [normal(*shape)], axis=axis), tolerance=1e-4)


@pytest.mark.parametrize(
    ("op", "arrays", "attributes", "expected"),
    [
        ("Add", [normal(0, 3), normal(3)], {}, np.zeros((0, 3))),
        ("Add", [np.float32(2), np.float32(3)], {}, np.array(5)),
        ("MatMul", [normal(2, 0), normal(0, 3)], {}, np.zeros((2, 3))),
        ("ReduceSum", [normal(2, 0), ints(1)], {}, np.zeros((2, 1))),
        ("ReduceMax", [normal(2, 0), ints(1)], {}, np.full((2, 1), -np.inf)),
        ("Concat", [normal(0, 2), np.ones((1, 2), "f")], {"axis": 0}, np.ones((1, 2))),
        ("Pad", [normal(0), ints(1, 1)], {}, np.zeros(2)),
        ("Gather", [normal(3, 2), ints()], {}, np.zeros((0, 2))),
        ("Conv", [normal(0, 2, 5), normal(3, 2, 3)], {}, np.zeros((0, 3, 3))),
        ("Softmax", [normal(2, 0)], {}, np.zeros((2, 0))),
    ],
)
def test_empty_and_scalar_tensors(op, arrays, attributes, expected):
    assert_close([run(op, arrays, **attributes)], [expected.astype(np.float32)])


def test_indices_beyond_32_bits():
    model = parse(
        """(float[8] x) => (y) {
            far = Pad(x, pads) part = Slice(far, start, end, zero, step) y = Neg(part)
        }""",
        pads=ints(2**33, 2**33),
        start=ints(3),
        end=ints(2**35),
        zero=ints(0),
        step=ints(2**32),
    )
    x = np.arange(8, dtype=np.float32)
    assert on_strobe(model).run(None, {"x": x})[0].tolist() == [0, 0, -3, 0, 0]


def test_slice_with_the_ends_of_int64():
    low, high = np.iinfo(np.int64).min, np.iinfo(np.int64).max
    x = normal(5, 3)
    for start, end, step in [(high, low, -1), (low, high, 2), (1, high, high), (-2, low, low)]:
        got = run("Slice", [x, ints(start), ints(end), ints(0), ints(step)])
        assert_close([got], [x[start:end:step]])
