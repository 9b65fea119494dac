"""MatMulNBits."""

import ml_dtypes
import numpy as np
import pytest

import onnxruntime_ep_strobe as strobe
from block_quantized import layer
from harness import (
    ON_GPU,
    assert_close,
    check,
    choices,
    instruction_sets,
    ints,
    normal,
    on_strobe,
    parse,
    step_nodes,
    with_fallback,
)

pytestmark = pytest.mark.both_devices


@pytest.mark.parametrize(
    "form",
    [
        {"depth": 320, "columns": 75},
        {"depth": 90, "columns": 17, "block": 16, "zeros": "packed", "bias": True},
        {"depth": 96, "columns": 70, "zeros": "real", "bias": True, "dtype": np.float16},
        {"depth": 600, "columns": 3, "bits": 8, "block": 512, "zeros": "packed"},
        {"depth": 64, "columns": 40, "scale_type": ml_dtypes.bfloat16, "level": 4},
        {"depth": 48, "columns": 1, "bits": 2, "block": 16, "zeros": "packed"},
    ],
    ids=str,
)
def test_one_row_a_few_and_many(form):
    text, weights, expected = layer(**form)
    dtype = form.get("dtype", np.float32)
    kind = "float" if dtype == np.float32 else "float16"
    model = parse(f"({kind}[a, m, k] x) => (y) {{ y = {text} }}", **weights)
    for isa in instruction_sets():
        session = on_strobe(model, cpu_isa=isa)
        for shape in [(1, 1), (1, 3), (2, 10)]:
            x = normal(*shape, form["depth"], dtype=dtype)
            assert_close(session.run(None, {"x": x}), [expected(x)])


@pytest.mark.skipif(ON_GPU, reason="the CPU device's microkernel")
@pytest.mark.parametrize(
    "form",
    [
        {"depth": 320, "columns": 75},
        {"depth": 256, "columns": 130, "block": 128, "zeros": "packed", "bias": True},
        {"depth": 90, "columns": 17, "zeros": "real", "scale_type": ml_dtypes.bfloat16},
    ],
    ids=str,
)
def test_rows_are_rounded_to_bytes_only_if_the_model_and_the_precision_allow(form):
    def in_bytes(x):
        blocks = np.pad(x, [(0, 0), (0, -x.shape[1] % 32)]).reshape(len(x), -1, 32)
        peaks = np.abs(blocks).max(-1, keepdims=True)
        rounded = np.rint(blocks * (np.float32(127) / peaks)) * (peaks / np.float32(127))
        return rounded.reshape(len(x), -1)[:, : x.shape[1]]

    settings = [(4, "auto", isa) for isa in instruction_sets(with_dot_products=True)]
    for level, precision, isa in [*settings, (4, "exact", "auto"), (0, "auto", "auto")]:
        text, weights, expected = layer(**form, level=level)
        model = parse(f"(float[m, k] x) => (y) {{ y = {text} }}", **weights)
        session = on_strobe(model, precision=precision, cpu_isa=isa)
        rounds = (level, precision) == (4, "auto")
        for rows in (1, 2, 9, 10, 11, 200):
            x = normal(rows, form["depth"])
            assert_close(session.run(None, {"x": x}), [expected(in_bytes(x) if rounds else x)])
        assert ("nibble_matmul" in choices(session)) == rounds
        assert ("half_scales" in choices(session)) == ("scale_type" in form)


def test_weights_that_are_inputs():
    text, weights, _ = layer(64, 20, zeros="packed")
    inputs = "float[m, 64] x, uint8[20, 2, 16] b, float[20, 2] s, uint8[20, 1] z"
    model = parse(f"({inputs}) => (y) {{ y = {text} }}")
    check(model, {"x": normal(1, 64)} | weights, {"x": normal(5, 64)} | weights)


def test_siblings_are_one_launch_and_only_their_codes_are_kept():
    (first, a, f), (second, b, g) = (layer(1024, n, name=str(n)) for n in (256, 257))
    model = parse(
        f"(float[1, 1024] x) => (y) {{ p = {first} q = {second} y = Concat<axis=1>(p, q) }}",
        **a,
        **b,
    )
    session, x = on_strobe(model), normal(1, 1024)
    assert_close(session.run(None, {"x": x}), [np.concatenate([f(x), g(x)], 1)])
    assert step_nodes(session)[0] == (["p", "q", "y"] if ON_GPU else step_nodes(session)[0][:1])
    held = sum(each.nbytes for each in (a | b).values())
    assert strobe.inspect(session)["memory"]["used"] < 1.2 * held


def test_a_group_index_is_declined():
    text, weights, _ = layer(32, 4)
    text = text.replace('s, "", ""', 's, "", g')
    model = parse(f"(float[1, 32] x) => (y) {{ y = {text} }}", **weights, g=np.zeros(32, "i4"))
    with pytest.raises(Exception, match="g_idx is not supported"):
        with_fallback(model, strict=True)


@pytest.mark.parametrize("zeros", ["", ", z"])
def test_a_dequantised_matrix_of_that_form_takes_the_same_kernel(zeros):
    random = np.random.default_rng(0)
    codes = {"w": (24, 64), "z": (24, 2)}
    weights = {
        k: random.integers(0, 16, shape).astype(ml_dtypes.uint4) for k, shape in codes.items()
    }
    model = parse(
        f"""(float[2, 64] x) => (y) {{
        b = DequantizeLinear<axis = 1, block_size = 32>(w, s{zeros})
        y = Gemm<transB = 1>(x, b) }}""",
        s=normal(24, 2),
        **weights,
    )
    chosen = choices(check(model, {"x": normal(2, 64)}))
    assert ("generic_quantized" if ON_GPU else "blocked_matmul") in chosen


def test_siblings_merge_though_only_one_has_a_bias():
    (first, a, f), (second, b, g) = (layer(64, n, name=str(n), bias=n == 9) for n in (8, 9))
    body = f"p = {first} q = {second} y = Concat<axis=1>(p, q)"
    session, x = on_strobe(parse(f"(float[1, 64] x) => (y) {{ {body} }}", **a, **b)), normal(1, 64)
    assert_close(session.run(None, {"x": x}), [np.concatenate([f(x), g(x)], 1)])
    assert len(step_nodes(session)) == (1 if ON_GPU else 3)


@pytest.mark.skipif(ON_GPU, reason="a GPU's kernels take only a bias")
@pytest.mark.parametrize("rows", [2, 50])
def test_an_activation_and_a_residual_are_in_the_epilogue(rows):
    text, weights, expected = layer(64, 75, bias=True)
    body = f"p = {text} q = Add(p, r) y = Tanh(q)"
    session = on_strobe(parse(f"(float[m, 64] x, float[m, 75] r) => (y) {{ {body} }}", **weights))
    x, r = normal(rows, 64), normal(rows, 75)
    assert_close(session.run(None, {"x": x, "r": r}), [np.tanh(expected(x) + r)], 1e-4)
    assert step_nodes(session) == [["p", "q", "y"]]


def test_rows_that_a_reshape_has_stacked():
    text, weights, expected = layer(64, 20, bias=True)
    body = f"""count = Shape<end = 1>(frames) to = Concat<axis = 0>(count, rest)
        x = Reshape(frames, to) y = {text}"""
    session = on_strobe(
        parse(f"(float[b, n, 16] frames) => (y) {{ {body} }}", rest=ints(-1, 64), **weights)
    )
    for batch, length in [(2, 12), (3, 8), (4, 12)]:
        frames = normal(batch, length, 16)
        assert_close(
            session.run(None, {"frames": frames}), [expected(frames.reshape(batch, -1, 64))]
        )


def test_a_vector_and_its_bias_are_one_step():
    text, weights, _ = layer(64, 20, bias=True)
    model = parse(f"(float[64] x) => (y) {{ y = {text} }}", **weights)
    assert step_nodes(check(model, {"x": normal(64)})) == [["y"]]
