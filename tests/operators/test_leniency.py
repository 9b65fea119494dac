"""What ORT runs beyond the specification, and models that need its optimiser."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnxruntime_ep_strobe as strobe
from command import profile_json, strobe_command
from harness import (
    DEVICE,
    ON_GPU,
    assert_close,
    check,
    ints,
    normal,
    on_strobe,
    one_node,
    parse,
    session_options,
    with_fallback,
)
from stale_shapes import STALE

pytestmark = [pytest.mark.both_devices, pytest.mark.newest]

X, SCALAR, IMAGE = normal(2, 3, 4), np.float32(3), normal(1, 2, 2, 4)
TOO_TALL = {"kernel_shape": [3, 2], "strides": [3, 2]}


@pytest.mark.parametrize(
    ("op", "arrays", "keywords"),
    [
        ("Slice", [X, ints(-1), ints(2**63 - 1), ints(1), ints(-1)], {}),
        ("Slice", [X, ints(-1), ints(2**31 - 1), ints(1), ints(-1)], {}),
        ("Concat", [normal(1, 0, 4), X], {"axis": 1}),
        ("Clip", [SCALAR, np.float32([0]), np.float32([1])], {}),
        ("ReduceSum", [X, ints(1, -2)], {}),
        ("ReduceMean", [SCALAR, ints(-1)], {}),
        ("ArgMax", [SCALAR], {}),
        ("Squeeze", [X[:1], ints(0, 0)], {}),
        ("Gemm", [normal(4), normal(4, 3)], {}),
        ("MeanVarianceNormalization", [normal(2, 3, 2, 2)], {"opset": 8}),
        ("MeanVarianceNormalization", [IMAGE], {"opset": 8, "across_channels": 1}),
        ("MeanVarianceNormalization", [IMAGE], {"opset": 8, "normalize_variance": 0}),
        ("MaxPool", [IMAGE], TOO_TALL),
        ("AveragePool", [IMAGE], TOO_TALL),
        ("AveragePool", [IMAGE], TOO_TALL | {"count_include_pad": 1}),
        ("AveragePool", [IMAGE], TOO_TALL | {"count_include_pad": 1, "opset": 11}),
    ],
)
def test_strobe_follows_ort(op, arrays, keywords):
    model, feeds = one_node(op, arrays, **keywords)
    for each in model.graph.input:
        each.type.tensor_type.ClearField("shape")  # Or ONNX's inference would refuse the model.
    check(model, feeds)


def test_a_run_that_needs_the_optimiser_says_so():
    x = normal(3, 2)
    with pytest.raises(Exception, match="ORT_ENABLE_BASIC"):
        on_strobe(STALE).run(None, {"x": x})
    options = session_options()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    assert_close(on_strobe(STALE, options).run(None, {"x": x}), [np.maximum(x, 0)])


@pytest.mark.skipif(ON_GPU, reason="the commands are the same on each device")
def test_the_commands_have_a_flag_for_it(tmp_path):
    onnx.save(STALE, tmp_path / "m.onnx")
    for command in ("profile", "check"):
        refused = strobe_command(tmp_path, command, "m.onnx", "--dim=n=3")
        assert refused.returncode == 2
        assert "--optimise" in refused.stderr
    assert profile_json(tmp_path, "m.onnx", "--dim=n=3", "--strict", "--optimize")["steps"]
    assert strobe.check(tmp_path / "m.onnx", dims={"n": 3}, device=DEVICE, optimise=True).passed


def test_a_model_that_loads_only_with_the_optimiser_gets_it(caplog):
    """No provider has the branch that is never taken."""
    model = parse(
        """(float[2] x) => (y) <bool go = {1}> {
            y = If(go) <then_branch = t () => (float[2] a) { a = Neg(x) },
                        else_branch = e () => (float[2] b) { b = com.microsoft.BiasSoftmax<
                            is_inner_broadcast = 0>(x, x) }>
        }"""
    )
    options = session_options()
    session = with_fallback(model, options)
    assert_close(session.run(None, {"x": normal(2)}), [-normal(2)])
    assert [part["runs"] for part in strobe.inspect(session)["partitions"]] == [1]
    assert "does not load without it" in caplog.text
    assert options.graph_optimization_level == ort.GraphOptimizationLevel.ORT_ENABLE_ALL
