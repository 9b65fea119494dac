"""`strobe check`: the first node whose numbers go wrong."""

import json

import numpy as np
import onnx
import pytest

import onnxruntime_ep_strobe as strobe
from block_quantized import layer
from command import strobe_command
from harness import DEVICE, ON_GPU, normal, parse
from onnxruntime_ep_strobe.demo import demo_model
from onnxruntime_ep_strobe.diagnosis.engines import Engines
from onnxruntime_ep_strobe.diagnosis.numerics import examine
from onnxruntime_ep_strobe.feeds import InputRequest

pytestmark = pytest.mark.both_devices
once = pytest.mark.skipif(ON_GPU, reason="the search is the same on each device")

HALF = np.float16


def check(model, **feeds):
    return strobe.check(model.SerializeToString(), feeds, device=DEVICE, use_tf32=False)


def blamed(result):
    return result.passed, result.culprit.node, result.culprit.cause


@once
def test_a_sound_model_passes():
    result = strobe.check(demo_model(1, 32), device=DEVICE, dims={"sequence_length": 8})
    assert (result.passed, result.culprit) == (True, None)
    assert 0 < result.outputs[0].error < 1e-5
    assert "hidden_state agrees to" in str(result)


@once
@pytest.mark.parametrize(
    ("body", "tolerance"),
    [
        ("y = Neg(x)", 1e-3),
        ("h = Cast<to=10>(x) y = Neg(h)", 2e-2),
        ("q = QuantizeLinear(x, scale) y = DequantizeLinear(q, scale)", 0.1),
    ],
)
def test_the_tolerance_suits_the_precision(body, tolerance):
    result = check(parse(f"(float[4] x) => (y) {{ {body} }}", scale=np.float32(0.1)))
    assert (result.passed, result.tolerance) == (True, tolerance)


OVERFLOWS = {
    "into the output": "a = Neg(x) big = Mul(a, a) y = Add(big, x)",
    "into zeros": "big = Mul(x, x) m = ReduceMean(big) r = Sqrt(m) y = Div(x, r)",
    "in a product": "a = Abs(x) big = MatMul(a, a) y = Softmax(big)",
}


@pytest.mark.parametrize("ending", OVERFLOWS)
def test_a_planted_overflow_of_halves_is_named(ending):
    model = parse(f"(float16[4, 4] x) => (y) {{ {OVERFLOWS[ending]} }}")
    assert check(model, x=normal(4, 4, dtype=HALF)).passed
    result = check(model, x=np.full((4, 4), 300, HALF))
    assert blamed(result) == (False, "big", "overflow")
    assert "16 infinite of 16 values, beyond float16's largest, 65504" in result.culprit.explanation


@once
def test_the_first_nan_is_named_and_not_those_that_follow():
    model = parse("(float[8] x) => (y) { a = Neg(x) root = Sqrt(a) b = Exp(root) y = Log(b) }")
    result = check(model, x=normal(8))
    assert blamed(result) == (False, "root", "non-finite")
    assert "as has the reference" in result.outputs[0].problem


@once
def test_infinities_that_are_meant_are_no_fault():
    masked = parse(
        """(float16[4] x, bool[4] keep) => (y) {
            bias = Where(keep, zero, lowest) twice = Add(bias, bias)
            s = Add(x, twice) y = Softmax(s)
        }""",
        zero=HALF(0),
        lowest=np.finfo(HALF).min,
    )
    assert check(masked, x=normal(4, dtype=HALF), keep=np.arange(4) < 2).passed
    guarded = parse(
        "(float16[2] x) => (y) { r = Reciprocal(x) no = Equal(x, zero) y = Where(no, zero, r) }",
        zero=HALF(0),
    )
    assert check(guarded, x=np.array([0, 2], HALF)).passed


CHAIN = parse(
    """(float[4, 4] x) => (y) {
        a = Tanh(x) p = MatMul(a, a) b = Neg(p) c = Sin(b) q = MatMul(c, a) y = Add(q, x)
    }"""
)


class Faulty(Engines):
    """Strobe, but in sessions that `is_hit` chooses, the node `c` computes a cosine."""

    def __init__(self, is_hit):
        super().__init__(b"", DEVICE, None, {})
        self.is_hit, self.sessions = is_hit, 0

    def run(self, model, feeds, fusion=True):
        self.sessions += 1
        outcome, proto = super().run(model, feeds, fusion), onnx.load_from_string(model)
        if not self.is_hit(outcome.steps, [each.name for each in proto.graph.output]):
            return outcome
        for each in proto.graph.node:
            each.op_type = "Cos" if each.name == "c" else each.op_type
        return super().run(proto.SerializeToString(), feeds, fusion)


def examined(model, engines):
    return examine(model.SerializeToString(), "m", InputRequest(), engines, None)


@once
def test_a_node_that_is_wrong_by_itself():
    assert blamed(examined(CHAIN, Faulty(lambda steps, outputs: True))) == (False, "c", "node")


@once
def test_a_fault_that_only_fusion_causes_is_not_hidden():
    """Showing `b` would have made it vanish, since then it would have been stored."""
    engines = Faulty(
        lambda steps, outputs: "b" not in outputs and any({"b", "c"} <= set(s) for s in steps)
    )
    result = examined(CHAIN, engines)
    assert blamed(result) == (False, "c", "fusion")
    assert result.culprit.fused_with == ["b"]


ROOT_OF_SINE = parse(
    """(float[4] x) => (y) {
        small = Sigmoid(x) far = Mul(small, three) b = Neg(far) n = Neg(b) c = Sin(n)
        root = Sqrt(c) y = Add(root, x)
    }""",
    three=np.float32(3),
)


@once
def test_a_nan_that_the_reference_lacks_comes_before_an_earlier_difference():
    result = examined(ROOT_OF_SINE, Faulty(lambda steps, outputs: True))
    assert blamed(result) == (False, "root", "non-finite")
    assert result.culprit.explanation.endswith("The reference is finite there")
    assert any("before that, at node 'c' (Sin)" in note for note in result.warnings)


@once
def test_so_does_one_that_vanishes_when_every_tensor_is_shown():
    result = examined(ROOT_OF_SINE, Faulty(lambda steps, outputs: "b" not in outputs))
    assert result.culprit.node == "root"
    assert "NaN" in result.culprit.explanation


def test_auto_is_allowed_the_rounding_that_it_may_do():
    model = parse("(float[9, 64] x) => (y) { p = MatMul(x, w) y = MatMul(p, w) }", w=normal(64, 64))
    result = strobe.check(model.SerializeToString(), device=DEVICE, precision="auto")
    assert (result.passed, result.tolerance) == (True, 0.02 if ON_GPU else 0.1)


def test_orts_rounding_of_activations_is_explained_and_is_no_fault():
    text, weights, _ = layer(128, 16, level=4)
    result = check(parse(f"(float[2, 128] x) => (y) {{ y = {text} }}", **weights))
    assert (result.passed, result.tolerance) == (True, 1e-3)
    assert result.outputs[0].error < 1e-5
    (note,) = [each for each in result.warnings if "accuracy_level=4 on 1 MatMulNBits" in each]
    assert float(note.partition("outputs by ")[2].split()[0].rstrip(".")) > 1e-3


@pytest.mark.skipif(not ON_GPU, reason="only a GPU has TF32")
def test_tf32_is_spared_only_a_mild_difference_on_generated_inputs():
    def result(gain, feeds=None, **options):
        model = parse(
            "(float[64, 64] x) => (y) { p = MatMul(x, w) y = Sin(p) }", w=normal(64, 64) * gain
        )
        return strobe.check(model.SerializeToString(), feeds, device=DEVICE, **options)

    spared = result(5)
    assert (spared.passed, spared.tolerance) == (True, 1e-3)
    assert "TF32 moves the outputs by 0.0" in spared.warnings[-1]
    for failed in (result(50), result(5, {"x": normal(64, 64)}), result(5, use_tf32=True)):
        assert blamed(failed) == (False, "y", "accumulation")


@once
def test_the_search_halves_the_model():
    before = " ".join(f"t{at + 1} = Neg(t{at})" for at in range(100))
    after = " ".join(f"u{at + 1} = Neg(u{at})" for at in range(50))
    model = parse(f"(float[4] t0) => (u50) {{ {before} c = Sin(t100) u0 = Neg(c) {after} }}")
    nodes = list(model.graph.node)[::-1]  # ONNX Runtime takes nodes in any order.
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    engines = Faulty(lambda steps, outputs: True)
    assert examined(model, engines).culprit.node == "c"
    assert engines.sessions <= 12


@once
def test_a_node_that_magnifies_rounding_is_told_from_a_wrong_one():
    model = parse(
        "(float[256] x) => (y) { t = Erf(x) far = Mul(t, scale) y = Sin(far) }",
        scale=np.float32(1e6),
    )
    assert blamed(check(model, x=normal(256))) == (False, "y", "accumulation")


@once
def test_the_command_with_external_data_subgraphs_and_no_names(tmp_path):
    model = parse(
        """(float16[4, 64] x, bool go) => (y) {
            p = MatMul(x, w)
            r = If(go) <then_branch = t () => (a) { a = Abs(p) },
                        else_branch = e () => (b) { b = Neg(p) }>
            y = Exp(r)
        }""",
        w=normal(64, 64, dtype=HALF),
    )
    for each in model.graph.node:
        each.name = ""
    (tmp_path / "sub").mkdir()
    onnx.save(model, tmp_path / "sub/m.onnx", save_as_external_data=True)
    failed = strobe_command(tmp_path, "check", "sub/m.onnx", "--json")
    assert (failed.returncode, json.loads(failed.stdout)["culprit"]["node"]) == (1, "Exp_2")
    np.savez(tmp_path / "in.npz", go=False, x=normal(4, 64, dtype=HALF) / 100)
    passed = strobe_command(tmp_path, "check", "sub/m.onnx", "--inputs=in.npz")
    assert (passed.returncode, "Verdict  passed" in passed.stdout) == (0, True)
