"""What Strobe claims, what it leaves to ORT, and how it says so."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnxruntime_ep_strobe as strobe
from harness import (
    DEVICE,
    ON_GPU,
    PROVIDER,
    assert_close,
    check,
    ints,
    normal,
    on_ort,
    on_strobe,
    parse,
    session_options,
    with_fallback,
)

pytestmark = pytest.mark.both_devices

REASON = "'b' (the operator ai.onnx.ml.Binarizer is not supported; leave classical"
DIAMOND = parse(
    "(float[4] x) => (y) { a = Neg(x) b = ai.onnx.ml.Binarizer(a) c = Exp(a) y = Add(b, c) }"
)


def partitions(session):
    return sorted(sorted(part["nodes"]) for part in strobe.inspect(session)["partitions"])


def check_split(model, *all_feeds):
    session = with_fallback(model)
    for feeds in all_feeds:
        assert_close(session.run(None, feeds), on_ort(model).run(None, feeds))
    assert all(part["runs"] > 0 for part in strobe.inspect(session)["partitions"])
    return session


def test_no_partition_surrounds_a_declined_node():
    assert partitions(check_split(DIAMOND, {"x": normal(4)})) == [["a", "c"], ["y"]]


def test_a_declined_node_beside_the_path_splits_nothing():
    model = parse("(float[4] x) => (y) { a = Neg(x) b = ai.onnx.ml.Binarizer(x) y = Add(a, b) }")
    assert partitions(check_split(model, {"x": normal(4)})) == [["a", "y"]]


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        ("(float[4] x) => (y) { y = ai.onnx.ml.Binarizer(x) }", "ml.Binarizer is not supported"),
        ("(string[4] x) => (y) { y = Identity(x) }", "'x' is not a tensor of bool, 8- to"),
        ("(float[4] x) => (seq(float) y) { y = SplitToSequence(x) }", "would have to leave"),
        ("(float[4] x, float r, bool t) => (y) { y = Dropout(x, r, t) }", "training_mode"),
    ],
)
def test_every_refusal_has_a_reason(graph, reason):
    (declined,) = strobe.inspect(with_fallback(parse(graph)))["declined"]
    assert declined["node"] == "y"
    assert reason in declined["reason"]


@pytest.mark.parametrize(
    ("between", "is_island"),
    [
        ("b = Neg(a)", True),
        ("p = Neg(a) q = Exp(p) r = Add(q, a) b = Tanh(r)", True),
        ("p = Neg(a) q = Exp(p) r = Add(q, a) s = Abs(r) b = Tanh(s)", False),
        ("b = MatMul(a, a)", False),
        # ORT's CPU provider has no Add for bfloat16.
        ("p = Cast<to=16>(a) q = Add(p, p) b = Cast<to=1>(q)", False),
    ],
)
def test_a_gpu_declines_an_island_that_is_not_worth_its_copies(between, is_island):
    declined = "ai.onnx.ml.Scaler<scale=[2.0], offset=[0.0]>"
    model = parse(f"(float[4, 4] x) => (y) {{ a = {declined}(x) {between} y = {declined}(b) }}")
    session, feeds = with_fallback(model, decline_islands=True), {"x": normal(4, 4)}
    assert_close(session.run(None, feeds), with_fallback(model).run(None, feeds))
    reasons = {node["node"]: node["reason"] for node in strobe.inspect(session)["declined"]}
    assert ("not worth copying 2 tensor(s)" in reasons.get("b", "")) == (is_island and ON_GPU)
    assert bool(partitions(session)) != (is_island and ON_GPU)


def test_strict_names_the_declined_nodes():
    with pytest.raises(strobe.StrobeError, match=r"declined \d node\(s\): 'b' \(the operator ai"):
        strobe.session(DIAMOND.SerializeToString(), DEVICE, strict=True)


def test_fallback_is_logged_once(capfd):
    session = strobe.session(DIAMOND.SerializeToString(), DEVICE)
    for _ in range(3):
        session.run(None, {"x": normal(4)})
    assert capfd.readouterr().err.count(REASON) == 1


def test_the_reason_is_logged_when_ort_refuses_fallback(capfd):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(Exception, match="fallback to CPU EP has been explicitly disabled"):
        ort.InferenceSession(DIAMOND.SerializeToString(), options, providers=[PROVIDER])
    assert REASON in capfd.readouterr().err


def test_shape_arithmetic_stays_in_one_partition_and_off_the_device():
    model = parse(
        """(float[b, n, 6] x) => (y) {
            shape = Shape(x) b = Gather(shape, first) n = Gather(shape, second) rows = Mul(b, n)
            narrow = Cast<to=6>(rows) wide = Cast<to=7>(narrow)
            target = Concat<axis=0>(wide, rest) flat = Reshape(x, target) y = Relu(flat)
        }""",
        first=ints(0),
        second=ints(1),
        rest=ints(-1),
    )
    (part,) = strobe.inspect(check(model, {"x": normal(2, 3, 6)}, {"x": normal(4, 5, 6)}))[
        "partitions"
    ]
    assert [[step["nodes"] for step in plan["steps"]] for plan in part["plans"]] == [[["y"]]] * 2


def test_a_shape_computed_from_data_ends_a_partition():
    model = parse(
        "(float[n] x) => (y) { end = ArgMax(x) head = Slice(x, start, end) y = Neg(head) }",
        start=ints(0),
    )
    feeds = [{"x": np.eye(9, dtype=np.float32)[peak]} for peak in (4, 7, 0, 1, 5)]
    assert partitions(check(model, *feeds)) == [["end"], ["head", "y"]]


def test_branches_run_on_strobe_with_their_own_weights():
    model = parse(
        """(float[3] x, bool c) => (float[3] y) {
            a = Neg(x)
            y = If(c) <
                then_branch = one () => (float[3] t) <float[3] w = {1, 2, 3}> { t = Mul(a, w) },
                else_branch = two () => (float[3] e) <float[3] w = {4, 5, 6}> {
                    p = Mul(a, w) e = Add(p, outer)
                }>
        }""",
        outer=normal(3, seed=1),
    )
    feeds = [{"x": normal(3), "c": np.array(flag)} for flag in (True, False)]
    assert len(partitions(check_split(model, *feeds))) == 3


def test_outputs_that_are_inputs_constants_or_each_other():
    model = parse(
        """(float[2, 3] x) => (a, b, c, d, e) {
            a = Identity(x) b = Exp(x) c = Identity(b) d = Transpose(w) e = Shape(x)
        }""",
        w=normal(2, 5),
    )
    check(model, {"x": normal(2, 3)})


def test_external_weights(tmp_path):
    weights = {"w": normal(300, 70), "table": normal(70, 70)}
    model = parse("(float[70, 300] x) => (y) { p = MatMul(x, w) y = Mul(p, table) }", **weights)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.bin")
    check(tmp_path / "m.onnx", {"x": normal(70, 300)})


def test_weights_outlive_the_memory_that_the_caller_lent():
    weight = normal(300, 300)
    model = parse("(float[300, 300] x) => (y) { y = Add(x, w) }", w=weight)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "absent.bin")
    model.graph.initializer[0].ClearField("raw_data")
    lent, options = weight.copy(), session_options()
    value = ort.OrtValue.ortvalue_from_numpy(lent)
    options.add_external_initializers(["w"], [value])
    session = on_strobe(model, options)
    lent[:] = 0
    assert_close(session.run(None, {"x": weight}), [2 * weight])


def test_one_buffer_bound_as_input_and_output():
    model = parse("(float[90, 90] x) => (y) { t = Transpose(x) y = Add(t, x) }")
    x = normal(90, 90)
    session, value = on_strobe(model), ort.OrtValue.ortvalue_from_numpy(x.copy())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    assert_close([value.numpy()], [x + x.T])


def test_what_depends_on_constants_alone_is_folded_where_it_is_used():
    model = parse(
        """(float[4] x) => (y) {
            t = Transpose(w) wide = Add(half, half) size = Cast<to = 7>(wide) rows = Abs(size)
            a = Neg(x) b = ai.onnx.ml.Binarizer(a) c = Reshape(b, rows) y = MatMul(c, t)
        }""",
        w=normal(3, 2),
        half=np.float32([1, 1]),
    )
    first, second = partitions(check_split(model, {"x": normal(4)}))
    # The planner cannot compute a shape from floats, so those stay in the earlier partition.
    assert {"a", "wide", "size"} <= set(first)
    assert {"t", "y"} <= set(second)
