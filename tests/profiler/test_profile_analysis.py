"""The analysis of real recordings: Strobe's own on each device, and other providers' observed."""

import json
import os
from pathlib import Path

import onnx
import pytest

import onnxruntime_ep_strobe as strobe
from command import profile_json
from harness import DEVICE, ON_GPU, normal, on_strobe, parse, session_options, with_fallback
from places import ROOT
from simulator import cupti_with, needs_simulator

pytestmark = pytest.mark.both_devices
once = pytest.mark.skipif(ON_GPU, reason="needs no device, so once is enough")

BUILD = ROOT / "build/dev"
MODEL = parse(
    "(float[n, 16] x) => (y) { p = MatMul(x, w) r = Relu(p) y = Softmax(r) }", w=normal(16, 16)
)


def test_a_recording_summarises_and_displays_itself(tmp_path):
    session = on_strobe(MODEL)
    with strobe.profile(session) as recording:
        assert recording._repr_html_() is None
        for _ in range(6):
            session.run(None, {"x": normal(4, 16)})
    summary = recording.summary()
    assert (summary.runs, summary.warmup, summary.warnings) == (6, 1, [])
    assert sorted(step.nodes for step in summary.steps) == [["p", "r"], ["y"]]
    assert {step.chief: step.flops for step in summary.steps}["p"] == 2 * 4 * 16 * 16
    assert summary.timing == ("cupti" if ON_GPU else "host")
    assert (summary.split_ms["copies"] > 0) == ON_GPU
    assert "MatMul+Relu" in str(summary)
    assert recording._repr_html_().startswith("<iframe sandbox")

    recording.save(tmp_path / "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    work = [e for e in events if e.get("cat") == "Kernel" and "step" in e["args"]]
    total = sum(event["dur"] for event in work if event["args"]["run"] > 1)
    assert sum(step.total_us for step in summary.steps) == pytest.approx(total)


def test_a_new_shape_after_warm_up_is_a_finding():
    session = on_strobe(MODEL)
    with strobe.profile(session) as recording:
        for rows in (4, 4, 4, 4, 9, 9):
            session.run(None, {"x": normal(rows, 16)})
    findings = {each.kind: each for each in recording.summary().findings}
    assert "1 of 5 runs planned" in findings["replanning"].evidence
    assert "9x16" in findings["replanning"].evidence


def test_strobes_events_in_orts_profile_beside_a_declined_node(tmp_path):
    model = parse("(float[64] x) => (y) { a = Exp(x) b = ai.onnx.ml.Binarizer(a) y = Neg(b) }")
    options = session_options()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "p")
    session = with_fallback(model, options)
    for _ in range(3):
        session.run(None, {"x": normal(64)})
    report = strobe.report(session.end_profiling())
    assert sorted((step.nodes, step.runs) for step in report.steps) == [
        (["a"], 2),
        (["b"], 2),
        (["y"], 2),
    ]
    assert (report.evidence.times.inner_copies > 0).all() == ON_GPU


@once
def test_orts_cpu_provider_is_observed_and_compared_with_strobe(tmp_path):
    model = parse(
        "(float[1, 16, 8, 8] x) => (y) { c = Conv(x, w) r = Relu(c) y = Softmax(r) }",
        w=normal(16, 16, 3, 3),
    )
    model.graph.node[2].name = 'soft"max\\'
    onnx.save(model, tmp_path / "m.onnx")
    theirs = profile_json(tmp_path, "m.onnx", "--provider=CPUExecutionProvider", "--html=p.html")
    assert (theirs["device"], theirs["timing"]) == ("CPUExecutionProvider", "host")
    expected = [["c", "r"], ['soft"max\\']]
    assert sorted(step["nodes"] for step in theirs["steps"] if step["nodes"]) == expected
    assert json.loads(Path(theirs["trace"]).read_text())
    assert (tmp_path / "p.html").exists()

    # The trace keeps what the model said, so the comparison needs none.
    diff = strobe.diff(theirs["trace"], profile_json(tmp_path, "m.onnx")["trace"])
    assert sorted(change.nodes for change in diff.changes) == expected
    assert diff.a.latency_ms["median"] == pytest.approx(theirs["latency_ms"]["median"], abs=1e-5)


def test_an_installed_plugin_wheel_is_found_and_observed(tmp_path, monkeypatch):
    library = BUILD / ("tests/host/libgpu_example_ep.so" if ON_GPU else "examples/libexample_ep.so")
    (tmp_path / "onnxruntime_ep_broken.py").write_text("raise OSError('no such library')")
    (tmp_path / "onnxruntime_ep_example.py").write_text(
        f"def get_library_path(): return {str(library)!r}\n"
        "def get_ep_names(): return ['ExampleExecutionProvider']"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    onnx.save(parse("(float[64] x) => (y) { r = Relu(x) y = Sin(r) }"), tmp_path / "m.onnx")
    report = profile_json(tmp_path, "m.onnx", "--provider=ExampleExecutionProvider")
    assert {step["provider"]: (step["nodes"], step["calls"]) for step in report["steps"]} == {
        "ExampleExecutionProvider": (["r"], 1),
        "CPUExecutionProvider": (["y"], 1),
    }
    assert report["timing"] == ("cupti" if ON_GPU else "host")


@once
def test_weights_that_are_also_inputs_are_a_finding(tmp_path):
    weights = {"w": normal(512, 512), "scale": normal(512)}
    model = parse(
        """(float[1, 512] x, float[512, 512] w, float[512] scale) => (y) {
            scaled = Mul(w, scale) y = MatMul(x, scaled)
        }""",
        **weights,
    )
    # The CPU device folds those that are in the model's own file.
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    report = profile_json(tmp_path, "m.onnx", f"--device={DEVICE}")
    (finding,) = (each for each in report["findings"] if each["kind"] == "overridable_weights")
    assert [report["steps"][at]["nodes"] for at in finding["steps"]] == [["scaled"]]


@needs_simulator
def test_steps_timed_by_cuda_events_are_labelled():
    session = on_strobe(MODEL)
    with cupti_with(busy=1), strobe.profile(session) as recording:
        for _ in range(3):
            session.run(None, {"x": normal(4, 16)})
    summary = recording.summary()
    assert (summary.timing, len(summary.steps)) == ("cuda_events", 2)
    assert "error 39" in summary.warnings[0]
    assert "timed by CUDA events" in str(summary)
