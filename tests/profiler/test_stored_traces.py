"""A trace that Strobe saved must open, whole, in every later release.

Each of STORED holds three runs of MatMul, Relu, a declined node and Softmax on [8, 64], the
first a warm-up.
"""

import json
from pathlib import Path

import pytest

import onnxruntime_ep_strobe as strobe

TRACES = Path(__file__).with_name("traces")

# The median microseconds of the product, the declined node and the softmax, and the clock.
STORED = {
    "ort_profile.json": ((1.202, 3.5, 2.0525), "host"),
    "format1_cpu.json": ((2.033, 8.856, 2.2095), "host"),
    "format1_simulated_gpu.json": ((20.588, 100.7545, 124.658), "cupti"),
    "format2_cpu.json": ((1.5075, 8.3845, 2.1935), "host"),
    "format2_simulated_gpu.json": ((11.9425, 58.3105, 51.787), "cupti"),
}
PROGRAM = "format2_program.json"


@pytest.mark.parametrize("name", sorted({path.name for path in TRACES.iterdir()} - {PROGRAM}))
def test_it_opens(name):
    report, (times, timing) = strobe.report(TRACES / name), STORED[name]
    assert (report.runs, report.warmup, report.timing, report.warnings) == (3, 1, timing, [])
    steps = {tuple(step.nodes): step for step in report.steps}
    product, declined, softmax = steps.pop(("p", "r")), steps.pop(("a",)), steps.pop(("y",))
    assert [step.median_us for step in (product, declined, softmax)] == pytest.approx(times)
    assert (product.flops, softmax.flops, steps) == (32768, 1288, {})
    if name.startswith("format2"):
        assert (report.inputs, report.memory.weights_bytes) == ({"x": (8, 64)}, 8192)
        assert [each.bytes for each in report.memory.at_peak] == [1024, 1024]


def test_that_of_a_program_opens():
    """Twice, in a span: an observed Neg, and a Scan on Strobe."""
    report = strobe.report(TRACES / PROGRAM)
    assert [(each.device, each.runs) for each in report.sessions] == [
        ("CPUExecutionProvider", 2),
        ("cpu (avx2)", 2),
    ]
    assert [each.name for each in report.workloads] == ["x 2x64", "x 3x64", "all 2x4", "all 3x4"]
    times = {each.op_name: each.total_us for each in report.steps}
    assert times == pytest.approx({"Scan": 107.037, "Neg": 86.998, "Add": 3.809})
    assert [(each.name, each.count) for each in report.spans] == [("page", 2)]


@pytest.mark.parametrize("respell", [float, str])
def test_whole_numbers_may_have_been_saved_again_in_another_form(respell, tmp_path):
    source, copy = TRACES / "format2_cpu.json", tmp_path / "copy.json"
    copy.write_text(json.dumps(json.loads(source.read_text(), parse_int=respell)))
    report, original = strobe.report(copy), strobe.report(source)
    assert report.memory.peak_bytes == 2048
    assert (report.steps, report.memory) == (original.steps, original.memory)
