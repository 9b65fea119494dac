"""Kernels large enough for the CPU device to unroll, share out or move in special ways."""

import numpy as np
import pytest

from harness import (
    assert_close,
    check,
    choices,
    instruction_sets,
    ints,
    normal,
    on_strobe,
    one_node,
    parse,
)

pytestmark = pytest.mark.parametrize("isa", instruction_sets())


@pytest.mark.parametrize("shape", [(9001, 3), (5003, 37), (700, 300)])
def test_threads_share_the_passes_of_a_reduction_down_columns(shape, isa):
    model = parse(
        """(float[m, n] x) => (y, e, top) {
            e = Exp(x) top = ReduceMax(e, zero) mean = ReduceMean(x, zero) d = Sub(x, mean)
            s = Mul(d, d) v = ReduceMean(s, zero) y = Div(d, v)
        }""",
        zero=ints(0),
    )
    assert "shared_reduction" in choices(check(model, {"x": normal(*shape)}, cpu_isa=isa))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMin", "ArgMax"])
def test_threads_share_one_long_row(op, dtype, isa):
    session = check(*one_node(op, [np.round(normal(300_001) * 3).astype(dtype)]), cpu_isa=isa)
    assert "shared_reduction" in choices(session)


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_norm_is_shared_unless_it_stores_its_statistics(outputs, isa):
    arrays = [normal(1, 200_001), normal(200_001, seed=1)]
    session = check(
        *one_node("LayerNormalization", arrays, outputs=outputs), tolerance=1e-4, cpu_isa=isa
    )
    assert ("shared_reduction" in choices(session)) == (outputs == 1)


@pytest.mark.parametrize("op", ["Softmax", "LpNormalization", "ArgMin"])
@pytest.mark.parametrize(("shape", "axis"), [((3001, 2), 1), ((5, 3001), 0), ((40, 16, 50), 1)])
def test_short_reductions(op, shape, axis, isa):
    session = check(*one_node(op, [normal(*shape)], axis=axis), cpu_isa=isa)
    assert "unrolled_reduction" in choices(session)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("stride", [1, 2])
def test_pools_in_both_layouts(op, stride, isa):
    pool = f"{op}<kernel_shape=[3, 3], pads=[1, 1, 1, 1], strides=[{stride}, {stride}]>"
    model = parse(
        f"(float[] x) => (y, z) {{ y = {pool}(x) c = Conv(x, w) p = {pool}(c) z = Conv(p, w) }}",
        w=normal(24, 24, 1, 1),
    )
    session = check(model, {"x": normal(2, 24, 37, 41)}, cpu_isa=isa)
    assert {"boxes", "unrolled_reduction"} <= choices(session).keys()


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.float16])
@pytest.mark.parametrize("few", [2, 3, 4, 5])
def test_colours_between_planes_and_pixels(few, dtype, isa):
    for shape in ((few, 3001), (3001, few)):
        check(*one_node("Transpose", [(normal(*shape) * 20 + 99).astype(dtype)]), cpu_isa=isa)


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_padding_long_rows_with_their_own_elements(mode, isa):
    x = normal(3, 20, 700)
    model, feeds = one_node("Pad", [x, ints(0, 2, 1, 0, 0, 3)], constants=(1,), mode=mode)
    expected = np.pad(x, [(0, 0), (2, 0), (1, 3)], mode)
    assert_close(on_strobe(model, cpu_isa=isa).run(None, feeds), [expected], 0)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [1, 40])
def test_top_k_passes_over_no_nan_and_keeps_the_first_of_equals(k, largest, isa):
    x = np.round(normal(3, 2000) * 4)
    x[1, 1500] = x[2, :1990] = np.nan
    model, feeds = one_node("TopK", [x, ints(k)], constants=(1,), outputs=2, largest=largest)
    keys = np.nan_to_num(x, nan=1e9)
    expected = np.argsort(-keys if largest else keys, kind="stable")[:, :k]
    np.testing.assert_array_equal(on_strobe(model, cpu_isa=isa).run(None, feeds)[1], expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("flags", [{}, {"exclusive": 1}, {"exclusive": 1, "reverse": 1}])
def test_running_sums_of_rows_of_any_width(flags, dtype, isa):
    arrays = [(normal(5, 300, width) * 9).astype(dtype) for width in (1, 3, 16, 37)]
    model, _ = one_node("CumSum", [arrays[0], np.int64(1)], constants=(1,), **flags)
    check(model, *({"x0": x} for x in [*arrays, arrays[1][:, :1]]), tolerance=0, cpu_isa=isa)


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_integers_divide_exactly_on_both_sides_of_32_bits(op, isa):
    edges = ints(1, 2, 3, 7, 46341, 2**31 - 2, 2**31 - 1, 2**31, 2**53 + 1, -1, -7)
    x = np.repeat(edges, 64)[:, None] - np.arange(64 * len(edges))[:, None] % 2
    model, _ = one_node(op, [x, edges[:1]])
    check(model, *({"x0": x, "x1": ints(divisor)} for divisor in edges), cpu_isa=isa)
