"""Values that have one right answer, which float arithmetic or a literal reading would miss."""

import itertools
import math
from fractions import Fraction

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
    parse,
    plans_built,
)

pytestmark = pytest.mark.both_devices

SETS = instruction_sets()


def run(model, feeds, **options):
    return on_strobe(model, **options).run(None, feeds)[0]


@pytest.mark.parametrize("end", [-(2**63), 1 - 2**63, -(2**31)])
def test_a_reversal_after_an_axis_has_been_shortened(end):
    model = parse(
        "(float[n] x) => (y) { a = Slice(x, two, far) y = Slice(a, last, end, axis, last) }",
        **{"two": ints(2), "far": ints(2**63 - 1), "last": ints(-1)},
        **{"end": ints(end), "axis": ints(0)},
    )
    assert plans_built(check(model, *({"x": normal(n)} for n in (6, 9, 40, 7)))) <= 2


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_powers_of_integers_are_exact_and_wrap(dtype):
    random = np.random.default_rng(0)
    base = np.r_[3, -3, np.iinfo(dtype).max, 0, random.integers(-50, 50, 60)].astype(dtype)
    exponent = np.r_[39, 19, 1, 0, random.integers(0, 40, 60)].astype(dtype)
    for given in (exponent, np.float32(exponent)):
        assert_close([run(*one_node("Pow", [base, given]))], [base**exponent])


def test_negative_powers_of_integers_are_truncated():
    got = run(*one_node("Pow", [ints(1, -1, -1, 2, -7), ints(-5, -3, -2, -1, -2)]))
    assert got.tolist() == [1, -1, 1, 0, 0]


def test_a_large_odd_exponent_keeps_the_sign():
    got = run(*one_node("Pow", [np.float32([-1, -1]), ints(2**24 + 1, 2**24 + 2)]))
    assert got.tolist() == [-1, 1]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("op", ["Neg", "Abs", "Floor", "Ceil", "Round", "Sqrt"])
def test_zeros_have_their_sign(op, dtype):
    x = np.tile(np.array([0, -0.0, 0.25, -0.25 if op != "Sqrt" else 0], dtype), 9)
    exact = getattr(np, {"Neg": "negative"}.get(op, op.lower()))
    for isa in SETS:
        got = run(*one_node(op, [x]), cpu_isa=isa)
        assert np.signbit(got).tolist() == np.signbit(exact(x)).tolist()


@pytest.mark.parametrize("fusion", [True, False])
def test_atan_of_a_div_has_atan2s_answer(fusion):
    model = parse("(float[n] a, float[n] b) => (y, slope) { slope = Div(a, b) y = Atan(slope) }")
    a, b = np.float32([0, 1, -1, 0, np.inf, 2, np.nan]), np.float32([0, 0, 0, 3, np.inf, 2, 1])
    y, slope = on_strobe(model, fusion=fusion).run(None, {"a": a, "b": b})
    assert_close([y], [np.arctan2(a, b)])
    assert np.isnan(slope[0])


def test_the_phase_of_a_negative_real_bin_is_pi_as_exporters_spell_atan2():
    model = parse(
        """(float[1, n, 1] x) => (y) { s = STFT(x, step, window)
        re = Gather<axis=3>(s, first) im = Gather<axis=3>(s, second) slope = Div(im, re)
        a = Atan(slope) up = Add(a, pi) down = Sub(a, pi) above = Greater(im, zero)
        left = Less(re, zero) turned = Where(above, up, down) y = Where(left, turned, a) }""",
        step=np.int64(5),
        window=np.ones(20, np.float32),
        first=np.int64(0),
        second=np.int64(1),
        pi=np.float32(np.pi),
        zero=np.float32(0),
    )
    x = normal(1, 200, 1)
    bins = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(x[..., 0], 20, 1)[:, ::5])
    assert (bins[..., [0, -1]].real < 0).any((0, 1)).all()
    assert_close(on_strobe(model).run(None, {"x": x}), [np.float32(np.angle(bins))], 1e-4)


PLACES = {
    "half_pixel": lambda at, old, new: Fraction((2 * at + 1) * old - new, 2 * new),
    "asymmetric": lambda at, old, new: Fraction(at * old, new),
    "align_corners": lambda at, old, new: Fraction(at * (old - 1), new - 1),
}
ROUNDINGS = {
    "round_prefer_floor": lambda place: math.ceil(place - Fraction(1, 2)),
    "round_prefer_ceil": lambda place: math.floor(place + Fraction(1, 2)),
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("transformation", PLACES)
def test_the_nearest_pixel_at_a_tie(transformation, rounding):
    modes = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
    model, _ = one_node("Resize", [normal(2), None, None, ints(3)], **modes)
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_value = 1
    session = on_strobe(model)
    some = [(22, 13), (20, 6), (7, 2), (14, 27)]
    for old, new in some if ON_GPU else itertools.product(range(2, 30), repeat=2):
        places = [PLACES[transformation](at, old, new) for at in range(new)]
        (got,) = session.run(None, {"x0": np.arange(old, dtype=np.float32), "x3": ints(new)})
        assert got.tolist() == [min(max(ROUNDINGS[rounding](p), 0), old - 1) for p in places]


@pytest.mark.parametrize("isa", SETS)
def test_a_norm_after_a_convolution_keeps_its_precision_on_a_large_page(isa):
    side, channels = (96, 4) if ON_GPU else (768, 16)
    page = np.where(normal(1, 1, side, side) > 2.5, 0, 0.97).astype(np.float32)
    w, one = normal(channels, 1, 1, 1), np.ones(channels, np.float32)
    model = parse(
        """(float[1, 1, h, w] x) => (y, mean) {
            c = Conv(x, filters) y = InstanceNormalization(c, one, one) mean = GlobalAveragePool(c)
        }""",
        filters=w,
        one=one,
    )
    c = np.float64(page * w.reshape(1, -1, 1, 1))
    mean, variance = c.mean((2, 3), keepdims=True), c.var((2, 3), keepdims=True)
    expected = [np.float32((c - mean) / np.sqrt(variance + 1e-5) + 1), np.float32(mean)]
    assert_close(
        on_strobe(model, cpu_isa=isa).run(None, {"x": page}), expected, 2e-5 if ON_GPU else 3e-6
    )


def test_a_mean_keeps_its_precision_as_its_length_grows():
    session = on_strobe(parse("(float[n, 4] x) => (y) { y = ReduceMean(x, a) }", a=ints(0)))
    for length in (2, 3, 70, 1000, 20_000):
        (mean,) = session.run(None, {"x": np.full((length, 4), 0.97, np.float32)})
        assert_close([mean], [np.full((1, 4), 0.97, np.float32)], 1e-6)
