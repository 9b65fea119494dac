"""Maps of floats as the CPU device runs them, several to a pass, on each instruction set."""

import math

import numpy as np
import pytest

from harness import check, instruction_sets, ints, normal, on_strobe, one_node, parse

pytestmark = pytest.mark.parametrize("isa", instruction_sets())


def run(op, arrays, isa):
    model, feeds = one_node(op, arrays)
    return on_strobe(model, cpu_isa=isa).run(None, feeds)[0]


@pytest.mark.parametrize(
    ("op", "function", "end"),
    [("Exp", np.exp, 87.3), ("Erf", np.vectorize(math.erf), 6), ("Tanh", np.tanh, 12)],
)
def test_relative_error_of_the_fitted_functions(op, function, end, isa):
    x = np.concatenate([np.linspace(-end, end, 100_000), np.geomspace(1e-30, 1, 1000)], dtype="f4")
    np.testing.assert_allclose(run(op, [x], isa), function(x.astype(np.float64)), rtol=5e-7)


def test_tails_are_exact(isa):
    """Or GELU, which multiplies them by x, would grow without bound."""
    far = np.float32([12, 1e3, 1e30, np.inf])
    for op in ("Erf", "Tanh"):
        assert run(op, [np.append(far, -far)], isa).tolist() == [1] * 4 + [-1] * 4
    assert run("Exp", [np.float32([0, -200, 88.73])], isa).tolist() == [1, 0, np.inf]
    assert run("Exp", [np.float32([88.72])], isa) == pytest.approx(math.exp(np.float32(88.72)))


def test_division_by_one_number_for_each_row_rounds_correctly(isa):
    special = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 3e38, -3e38, 1e-25])
    x = np.concatenate([np.tile(special, 16), np.arange(1024), normal(1024)], dtype="f4")
    divisors = np.concatenate([special, np.arange(1, 200), np.exp(9 * normal(200))], dtype="f4")
    with np.errstate(all="ignore"):
        expected = x / divisors[:, None]
    got = run("Div", [x, divisors[:, None]], isa)
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (40, 31), (3, 255), (70, 130)])
def test_operands_on_either_side_and_results_used_twice(shape, isa):
    model = parse(
        """(float[m, n] x, float[m, 1] r, float[n] c) => (d, y, both) {
            a = Sub(r, x) b = Sub(c, a) s = Mul(b, b) t = Add(s, s) u = Exp(r) v = Add(t, u)
            d = Div(x, v) less = Less(c, d) e = Where(less, d, b) most = GreaterOrEqual(e, r)
            f = Where(most, c, e) flag = LessOrEqual(f, x) g = Where(flag, f, r) y = Min(c, g)
            both = Not(flag)
        }"""
    )
    feeds = {"x": normal(*shape), "r": normal(shape[0], 1, seed=1), "c": normal(shape[1], seed=2)}
    check(model, feeds, cpu_isa=isa)


@pytest.mark.parametrize("shape", [(2, 3000, 5), (3, 700, 96), (1, 9, 5000), (500, 7, 2)])
def test_a_norm_down_the_rows(shape, isa):
    model = parse(
        """(float[b, m, n] x) => (y, top) {
            mean = ReduceMean(x, one) d = Sub(x, mean) a = Abs(d) top = ReduceMax(a, one)
            y = Div(d, top)
        }""",
        one=ints(1),
    )
    check(model, {"x": normal(*shape)}, cpu_isa=isa)


@pytest.mark.parametrize("axis", [0, 2])
@pytest.mark.parametrize("parts", [3, 70])
def test_a_padded_concatenation_is_cut_into_boxes(parts, axis, isa):
    negated = " ".join(f"p{i} = {'Neg' if i % 2 else 'Abs'}(x)" for i in range(parts))
    model = parse(
        f"""(float[a, b, c] x) => (y) {{
            {negated} j = Concat<axis = {axis}>({", ".join(f"p{i}" for i in range(parts))})
            y = Pad(j, pads, fill)
        }}""",
        pads=ints(1, 0, 2, 0, 3, -1),
        fill=np.float32(7),
    )
    check(model, *({"x": normal(*s)} for s in [(2, 90, 1), (3, 5, 40), (4, 2, 3)]), cpu_isa=isa)
