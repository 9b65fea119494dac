"""The option `precision`: what is rounded to 16 bits, and what must not be."""

import json

import ml_dtypes
import numpy as np
import pytest

import onnxruntime_ep_strobe as strobe
from command import strobe_command
from harness import (
    DEVICE,
    ON_GPU,
    check,
    instruction_sets,
    latest_plan,
    normal,
    on_strobe,
    one_node,
    parse,
)
from onnxruntime_ep_strobe.demo import demo_model

pytestmark = pytest.mark.both_devices
on_gpu = pytest.mark.skipif(not ON_GPU, reason="the GPU's plans")

HALVES = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16}
HAS_BFLOAT16 = "avx512_bf16" in instruction_sets(with_dot_products=True)


@pytest.mark.parametrize("precision", HALVES)
def test_operands_and_results_are_rounded_and_sums_are_not(precision):
    def rounded(array):
        return np.float64(array.astype(HALVES[precision]))

    x, w = normal(5, 2048), normal(2048, 8)
    # Straight after a matmul, an output need not be rounded at all.
    model = parse("(float[5, 2048] x) => (y) { p = MatMul(x, w) y = Concat<axis=0>(p, p) }", w=w)
    output = on_strobe(model, precision=precision.upper()).run(None, {"x": x})[0][:5]
    assert output.dtype == np.float32
    # A sum in floats may fall on the other side of a tie, but hardly ever.
    assert np.mean(output == rounded(rounded(x) @ rounded(w))) > 0.9


def test_auto_is_the_fastest_type_in_hardware_and_a_missing_one_is_told():
    model, feeds = one_node("MatMul", [normal(3, 32), normal(32, 8)])
    sessions = {name: on_strobe(model, precision=name) for name in ("exact", *HALVES, "auto")}
    outputs = {name: each.run(None, feeds)[0].tobytes() for name, each in sessions.items()}
    assert outputs["exact"] != outputs["fp16"]
    assert outputs["auto"] == outputs["fp16" if ON_GPU else "bf16" if HAS_BFLOAT16 else "exact"]
    told = {name for name, each in sessions.items() if strobe.inspect(each)["warnings"]}
    assert told == (set() if ON_GPU else {"fp16"} if HAS_BFLOAT16 else set(HALVES))


@pytest.mark.skipif(ON_GPU, reason="the CPU device's instruction sets")
def test_without_bfloat16_auto_stays_exact_and_a_request_is_told():
    model, feeds = one_node("MatMul", [normal(3, 32), normal(32, 8)])
    plain = instruction_sets()[0]
    assert not strobe.inspect(check(model, feeds, precision="auto", cpu_isa=plain))["warnings"]
    (warning,) = strobe.inspect(on_strobe(model, precision="bf16", cpu_isa=plain))["warnings"]
    assert f"cpu ({plain}) cannot multiply in bf16" in warning


def test_an_unknown_precision_is_refused():
    with pytest.raises(strobe.StrobeError, match="must be exact, fp16, bf16 or auto, not 'Half'"):
        on_strobe(one_node("Relu", [normal(2)])[0], precision="Half")


def test_positions_and_sums_of_integers_stay_exact():
    positions = np.float32(np.arange(4000, 4008))[:, None]
    check(*one_node("MatMul", [positions, normal(1, 8)]), precision="bf16", tolerance=1e-7)
    codes = np.full((2, 35), 101, np.int8)
    check(*one_node("MatMulInteger", [codes, codes.T]), precision="bf16")


def test_a_mask_of_the_lowest_float_stays_finite():
    model = parse(
        """(float[1, 16] q, float[16, 4] k, float[1, 4] m) => (y) {
        s = MatMul(q, k) t = Add(s, m) y = Softmax(t) }"""
    )
    feeds = {"q": normal(1, 16), "k": normal(16, 4), "m": np.full((1, 4), np.finfo("f4").min)}
    check(model, feeds, precision="fp16")


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 3e-3), ("bf16", 3e-2)])
def test_an_encoder_takes_no_more_steps(precision, tolerance):
    mask = np.int64(np.arange(9) < [[9], [4]])
    feeds = {"input_ids": np.arange(18).reshape(2, 9), "attention_mask": mask}
    halved, exact = (
        latest_plan(
            check(demo_model(1, 32, 2), feeds, tolerance=tolerance, use_tf32=True, precision=each)
        )["steps"]
        for each in (precision, "exact")
    )
    if ON_GPU:
        assert len(halved) == len(exact)
        types = {
            step["type"] for step in halved if step["name"].startswith(("matmul", "attention"))
        }
        assert types == {precision.replace("fp", "f")}


@on_gpu
def test_tensors_between_convolutions_are_halves():
    model = parse(
        """(float[1, 8, 8, 8] x) => (y) { a = Conv<pads = [1, 1, 1, 1]>(x, w, b) r = Relu(a)
        c = Conv<pads = [1, 1, 1, 1]>(r, w, b) d = Add(c, r) e = Concat<axis = 1>(d, r)
        y = Conv(e, v) }""",
        w=normal(8, 8, 3, 3) / 8,
        b=normal(8),
        v=normal(8, 16, 1, 1),
    )
    session = check(
        model, {"x": normal(1, 8, 8, 8)}, tolerance=3e-3, precision="fp16", keep_plan_text=1
    )
    steps = latest_plan(session)["steps"]
    assert [step["name"].split()[0] for step in steps] == [
        "map",
        "conv",
        "conv",
        "map",
        "conv",
        "map",
    ]
    joined = f"{steps[3]['name']}: 0 flops, {2 * 2 * 16 * 64} bytes"
    assert joined in latest_plan(session)["text"]


def overflowing(body):
    weights = {"w": normal(16, 16), "big": normal(16, 16) * 2e4, "huge": np.float32(1e5)}
    weights["big"] = weights["big"].clip(-6e4, 6e4)
    return parse(
        f"(float[4, 16] x) => (y) {{ a = MatMul(x, w) {body} y = Div(c, huge) }}", **weights
    )


@pytest.mark.parametrize(
    ("body", "node"),
    [("b = MatMul(a, big) c = Neg(b)", "b"), ("b = Mul(a, huge) c = MatMul(b, w)", "b")],
)
def test_check_names_the_first_node_that_overflows(body, node):
    model = overflowing(body).SerializeToString()
    result = strobe.check(model, device=DEVICE, precision="fp16", autotune=False)
    assert (result.passed, result.culprit.node, result.culprit.cause) == (False, node, "overflow")
    assert "precision=bf16" in result.culprit.remedy
    wider = strobe.check(model, device=DEVICE, precision="bf16", autotune=False)
    assert wider.passed
    assert wider.outputs[0].error > 1e-4


@pytest.mark.skipif(ON_GPU, reason="flags are the same on each device")
def test_the_flag_reaches_the_session_and_the_traces_header(tmp_path):
    (tmp_path / "m.onnx").write_bytes(overflowing("c = MatMul(a, big)").SerializeToString())
    checked = strobe_command(tmp_path, "check", "m.onnx", "--precision", "FP16", "--json")
    assert (checked.returncode, json.loads(checked.stdout)["culprit"]["node"]) == (1, "c")
    strobe_command(tmp_path, "profile", "m.onnx", "--precision=bf16", "--runs=1", "--warmup=0")
    (trace,) = (tmp_path / "strobe-out").glob("*.json")
    assert '"precision":"bf16"' in trace.read_text()
    twice = strobe_command(tmp_path, "check", "--precision=bf16", "--option=precision=fp16")
    assert (twice.returncode, "two precisions" in twice.stderr) == (2, True)
