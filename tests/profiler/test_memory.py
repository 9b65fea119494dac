"""Memory by node: weights, activations and workspace."""

import numpy as np
import pytest

import onnxruntime_ep_strobe as strobe
from harness import ON_GPU, ints, normal, on_strobe, parse, with_fallback
from simulator import needs_simulator
from tracing import recording_of, rows

pytestmark = pytest.mark.both_devices

# For each row of x, `early` takes 256 bytes, `wide` 4,096 and `narrow` 256.
WEIGHTS = {"a": normal(64, 64), "b": normal(64, 1024), "c": normal(1024, 64)}
WEIGHT_BYTES = sum(each.nbytes for each in WEIGHTS.values())


def bottleneck(middle="narrow = MatMul(wide, c)"):
    # No epilogue takes a Pow, so `y` is a step of its own.
    body = f"early = MatMul(x, a) wide = MatMul(early, b) {middle} y = Pow(early, narrow)"
    return parse(f"(float[n, 64] x) => (y) {{ {body} }}", **WEIGHTS)


def report_of(session, *counts):
    return recording_of(session, *map(rows, counts)).summary()


def tensors(memory):
    return [(each.nodes, each.bytes) for each in memory.at_peak if each.kind != "workspace"]


def test_the_peak_and_its_holders_are_those_of_the_largest_run():
    report = report_of(on_strobe(bottleneck()), 4, 32, 8)
    memory = report.memory
    assert tensors(memory) == [(["wide"], 32 * 4096), (["early"], 32 * 256), (["narrow"], 32 * 256)]
    assert memory.peak_bytes == sum(each.bytes for each in memory.at_peak)
    assert (report.steps[memory.step].nodes, memory.inputs_bytes) == (["narrow"], 32 * 256)
    assert [each["activation_bytes"] // 32 for each in memory.curve] == [256, 4352, 4608, 768]
    assert memory.weights_bytes == WEIGHT_BYTES
    assert [each.peak_bytes for each in report.workloads] == sorted(
        each.peak_bytes for each in report.workloads
    )
    step = report.steps[memory.step]
    assert [(each["kind"], each["name"], each["shape"]) for each in step.reads] == [
        ("temporary", "wide", [32, 1024]),
        ("weight", "c", [1024, 64]),
    ]


def test_a_tensor_is_followed_across_a_declined_node():
    model = bottleneck("odd = ai.onnx.ml.Binarizer(wide) narrow = MatMul(odd, c)")
    memory = report_of(with_fallback(model), 8).memory
    assert tensors(memory)[:3] == [([], 8 * 4096), (["early"], 8 * 256), (["narrow"], 8 * 256)]
    assert memory.at_peak[0].name == "odd"


@pytest.mark.skipif(ON_GPU, reason="the libraries choose their own")
def test_a_steps_workspace_counts():
    model = parse("(float[n, 64] x) => (y) { t = Transpose(x) y = MatMul(x, t) }")
    memory = report_of(on_strobe(model), 256).memory
    assert [(each.kind, each.bytes) for each in memory.at_peak] == [
        ("output", 256 * 256 * 4),
        ("workspace", 256 * 64 * 4),
    ]


def test_inspect_has_the_weights_before_and_after_they_are_packed():
    session = on_strobe(bottleneck())
    assert strobe.inspect(session)["memory"]["weights"] == WEIGHT_BYTES
    session.run(None, {"x": normal(8, 64)})
    memory = strobe.inspect(session)["memory"]
    assert memory["weights"] == WEIGHT_BYTES
    assert (memory["used"] > WEIGHT_BYTES) == ON_GPU  # On the CPU it is still only the arenas.


GROWN = parse(
    """(float[1, 64] x, int64[2] size) => (y) {
    tall = Expand(x, size) wide = MatMul(tall, b) y = MatMul(wide, c) }""",
    **WEIGHTS,
)


def test_a_run_that_has_no_room_names_the_largest_holders():
    session = on_strobe(GROWN, gpu_mem_limit=64 << 20)
    count = 100_000 if ON_GPU else 500_000_000
    size = "410 MB" if ON_GPU else "2.05 TB"
    holders = rf"holders: {size} for f32 \[{count}, 1024\] made by 'wide'.* for the weights"
    with pytest.raises(Exception, match=f"out of .*{holders}"):
        session.run(None, {"x": normal(1, 64), "size": ints(count, 64)})
    assert np.isfinite(session.run(None, {"x": normal(1, 64), "size": ints(2, 64)})).all()


@needs_simulator
def test_so_does_one_whose_weights_do_not_fit():
    with pytest.raises(Exception, match="largest holders: 541 kB for the weights"):
        on_strobe(bottleneck(), gpu_mem_limit=300_000).run(None, {"x": normal(1, 64)})
