"""Matmuls, convolutions and pools at the edges of their tiles, on each instruction set."""

import numpy as np
import onnx
import pytest

import onnxruntime_ep_strobe as strobe
from convolutions import CONVOLUTIONS
from harness import (
    ON_GPU,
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

pytestmark = pytest.mark.both_devices

SETS = instruction_sets()
WEIGHTS = pytest.mark.parametrize("constants", [(), (1,)], ids=["input", "initializer"])


@pytest.mark.parametrize("isa", SETS)
@WEIGHTS
@pytest.mark.parametrize(
    ("a", "b"),
    [
        *(((m, 9), (9, n)) for m, n in zip(range(1, 14), range(1, 130, 10), strict=True)),
        ((401, 2500), (2500, 70)),
        ((7,), (7,)),
        ((7,), (3, 7, 5)),
        ((3, 5, 7), (7,)),
        ((5, 1), (1, 5)),
        ((4, 1, 7), (7, 20)),
        ((2, 1, 5, 7), (3, 7, 20)),
        *(((13, 101), (101, n)) for n in range(1, 5)),
        ((130, 3, 7), (130, 7, 20)),
    ],
)
def test_matmul(a, b, constants, isa):
    check(*one_node("MatMul", [normal(*a), normal(*b, seed=1)], constants=constants), cpu_isa=isa)


@pytest.mark.parametrize("isa", SETS)
@WEIGHTS
@pytest.mark.parametrize(("x", "w", "attributes"), CONVOLUTIONS)
def test_conv(x, w, attributes, constants, isa):
    arrays = [normal(*x), normal(*w, seed=1), normal(w[0])]
    check(*one_node("Conv", arrays, constants=constants, **attributes), cpu_isa=isa)


@pytest.mark.parametrize("isa", SETS)
@pytest.mark.parametrize("size", [1, 2, 4, 8])
def test_a_nan_stays_in_its_group(size, isa):
    x = normal(1, 9 * size, 4, 4)
    x[0, 3 * size, 1, 1] = np.nan
    model, feeds = one_node("Conv", [x, normal(9 * size, size, 3, 3)], constants=(1,), group=9)
    (y,) = on_strobe(model, cpu_isa=isa).run(None, feeds)
    assert np.flatnonzero(np.isnan(y).any((0, 2, 3))).tolist() == list(range(3 * size, 4 * size))


@pytest.mark.parametrize("isa", SETS)
@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 70, 333), (1, 1, 9), (1, 50, 1), (11, 90, 3)])
def test_one_row_or_few_columns_with_a_whole_epilogue(m, k, n, transposed, isa):
    model = parse(
        f"""(float[] a, float[] b, float[{m}, {n}] r) => (y) {{
            p = Gemm<transB={transposed}>(a, b) s = Mul(p, c) t = Add(s, c)
            u = Add(t, r) y = Relu(u)
        }}""",
        c=normal(n),
    )
    b = normal(n, k, seed=1) if transposed else normal(k, n, seed=1)
    check(model, {"a": normal(m, k), "b": b, "r": normal(m, n, seed=2)}, cpu_isa=isa)


@pytest.mark.parametrize(("x", "w", "attributes"), CONVOLUTIONS)
def test_conv_of_doubles_takes_the_generic_path(x, w, attributes):
    arrays = [normal(*x), normal(*w, seed=1)]
    floats, feeds = one_node("Conv", arrays, **attributes)
    (expected,) = on_ort(floats).run(None, feeds)
    doubles, feeds = one_node("Conv", [a.astype(np.float64) for a in arrays], **attributes)
    assert_close(on_strobe(doubles).run(None, feeds), [expected.astype(np.float64)])


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64])
def test_matmul_of_other_types(dtype):
    arrays = [(normal(2, 5, 33) * 9).astype(dtype), (normal(33, 20) * 9).astype(dtype)]
    check(*one_node("MatMul", arrays), tolerance=1e-12)


@pytest.mark.parametrize(
    "attributes",
    [
        {"strides": [2, 2], "ceil_mode": 1},
        {"strides": [3, 2], "ceil_mode": 1, "pads": [1, 1, 1, 1]},
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"dilations": [2, 1], "pads": [2, 0, 1, 1]},
    ],
)
@pytest.mark.parametrize(
    ("op", "more"),
    [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})],
)
def test_pools_at_many_sizes(op, more, attributes):
    model, _ = one_node(op, [normal(1, 3, 9, 9)], 19, kernel_shape=[3, 3], **attributes, **more)
    check(model, *({"x0": normal(2, 3, side, side + 1)} for side in range(5, 14)))


def flops_of_steps(session, feeds):
    with strobe.profile(session) as recording:
        session.run(None, feeds)
    return [step.flops for step in recording.summary(warmup=0).steps]


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_windows_that_overlap_much_are_pooled_one_axis_at_a_time(op):
    model, feeds = one_node(op, [normal(1, 3, 11, 12)], kernel_shape=[5, 4], pads=[2, 1, 2, 0])
    session = check(model, {"x0": normal(2, 3, 3, 20)}, feeds)
    assert max(flops_of_steps(session, feeds)) < 5 * 4 * 3 * 11 * 10


@pytest.mark.parametrize("counts_padding", [0, 1])
def test_a_window_far_larger_than_the_input_costs_no_more_than_the_input(counts_padding):
    """As Transformers exports EfficientNet's pool. PyTorch gives the mean."""
    x = normal(1, 8, 7, 7)
    window = {"kernel_shape": [1280, 1280], "strides": [1280, 1280], "ceil_mode": 1}
    model, feeds = one_node("AveragePool", [x], count_include_pad=counts_padding, **window)
    session = on_strobe(model)
    assert_close(session.run(None, feeds), [x.mean((2, 3), keepdims=True)])
    assert sum(flops_of_steps(session, feeds)) < 2 * x.size


@pytest.mark.parametrize(
    ("op", "x", "w"), [("MatMul", (9, 24), (24, 16)), ("Conv", (1, 8, 6, 6), (8, 8, 3, 3))]
)
def test_bfloat16(op, x, w):
    def model(code):
        body = f"a = Cast<to={code}>(x) b = Cast<to={code}>(w) c = {op}(a, b) y = Cast<to=1>(c)"
        return parse(f"(float[] x) => (y) {{ {body} }}", 22, w=normal(*w))

    feeds = {"x": normal(*x)}
    halves, floats = model(onnx.TensorProto.BFLOAT16), model(onnx.TensorProto.FLOAT)
    assert_close(on_strobe(halves).run(None, feeds), on_ort(floats).run(None, feeds), 2e-2)


@pytest.mark.skipif(ON_GPU, reason="the CPU device's candidates")
@pytest.mark.parametrize("isa", SETS)
@pytest.mark.parametrize(
    ("op", "shapes", "constants", "attributes", "expected"),
    [
        ("MatMul", [(1, 70), (70, 33)], (), {}, "gemv"),
        ("MatMul", [(1, 70), (70, 33)], (1,), {}, "dense_matmul"),
        ("MatMul", [(13, 400), (400, 2)], (1,), {}, "narrow_matmul"),
        ("Conv", [(1, 40, 9, 9), (70, 40, 1, 1)], (1,), {}, "dense_conv"),
        ("Conv", [(1, 70, 7, 5), (2, 70, 3, 3)], (1,), {}, "narrow_conv"),
        ("Conv", [(1, 21, 9, 9), (21, 1, 3, 3)], (1,), {"group": 21}, "depthwise_conv"),
        ("Conv", [(1, 11, 9, 9), (22, 1, 3, 3)], (1,), {"group": 11}, "grouped_conv"),
        ("Conv", [(1, 32, 32, 32), (64, 32, 3, 3)], (1,), {}, "winograd_conv"),
    ],
)
def test_each_candidate_takes_its_case(op, shapes, constants, attributes, expected, isa):
    arrays = [normal(*shape) for shape in shapes]
    session = check(*one_node(op, arrays, constants=constants, **attributes), cpu_isa=isa)
    assert choices(session) == {expected: 1}


def test_a_clamp_of_doubles_is_not_rounded_to_float():
    model = parse("(double[2, 2] x) => (y) { p = MatMul(x, x) y = Max(p, low) }", low=0.1)
    assert (on_strobe(model).run(None, {"x": np.zeros((2, 2))})[0] == 0.1).all()


def test_a_residual_is_computed_in_the_layout_of_its_convolution():
    model = parse(
        "(float[1, 4, 6, 6] x, float[1, 8, 6, 6] r) => (y)"
        "{ a = Exp(r) c = Conv(x, w) y = Add(c, a) }",
        w=normal(8, 4, 1, 1),
    )
    session = check(model, {"x": normal(1, 4, 6, 6), "r": normal(1, 8, 6, 6)})
    # Besides these, only the input and the output change their layout.
    assert len(step_nodes(session)) == 4
    assert ["c", "y"] in step_nodes(session)
