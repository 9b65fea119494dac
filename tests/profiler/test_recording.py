"""strobe.profile: Strobe's own trace, with ORT's profiler off."""

import copy
import gc
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import onnx
import onnxruntime as ort
import pytest

import onnxruntime_ep_strobe as strobe
from harness import ON_GPU, ints, normal, on_strobe, parse, session_options, with_fallback
from onnxruntime_ep_strobe.recording import profile
from places import SUPPORT
from tracing import GRAPH, MODEL, STEPS, Trace, contains, named, nodes, record, rows, saved

pytestmark = pytest.mark.both_devices
on_the_cpu = pytest.mark.skipif(ON_GPU, reason="the device makes no difference")

DECLINED = "(float[4] x) => (y) { a = Neg(x) b = ai.onnx.ml.Binarizer(a) y = Exp(b) }"


def chain(steps):
    """With fusion off, each node is a step."""
    body = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(steps))
    return on_strobe(parse(f"(float[4] v0) => (v{steps}) {{ {body} }}"), fusion=False)


def test_the_header_says_what_ran_where_and_when(tmp_path):
    onnx.save(parse(DECLINED), tmp_path / "m.onnx")
    before = time.time_ns()
    header = record(with_fallback(tmp_path / "m.onnx", max_plans=3), {"x": normal(4)}).header
    assert (header["format"], header["version"]) == (2, strobe.__version__)
    assert before - 10**6 <= header["start_unix_ns"] <= time.time_ns()
    assert header["pid"] == os.getpid()
    assert header["model"] == {"name": "m.onnx", "path": str(tmp_path / "m.onnx")}
    assert (header["device"]["kind"], header["timing"]) == (
        ("cuda", "cupti") if ON_GPU else ("cpu", "host")
    )
    assert header["libraries"]["onnxruntime"] == ort.__version__
    assert {"driver", "nvrtc", "cupti"} <= set(header["libraries"]) or not ON_GPU
    assert header["options"]["max_plans"] == "3"
    assert [(node["node"], node["op"]) for node in header["declined"]] == [("b", "Binarizer")]


def test_it_holds_just_the_runs_between_start_and_stop():
    session = on_strobe(MODEL)
    session.run(None, rows(8))
    with profile(session) as recording:
        for count in (8, 500, 500):
            session.run(None, rows(count))
    session.run(None, rows(8))
    trace = saved(recording)
    assert trace.runs() == [2, 3, 4]
    assert recording.statistics().items() >= {"runs": 3, "steps": 6, "dropped_steps": 0}.items()
    for run in trace.of("Run"):
        assert nodes(work := trace.work(run["args"]["run"])) == STEPS
        assert all(contains(run, step, slack=5 if ON_GPU else 0.002) for step in work)
    product = trace.work(4)[0]["args"]
    assert (product["step_name"], product["op_name"]) == ("matmul p", "MatMul+Relu")
    assert (product["shape"], product["flops"]) == ("500x32x64", 2 * 500 * 64 * 32)
    assert product["bytes"] == 4 * (500 * 64 + 64 * 32 + 500 * 32)
    assert any(event["dur"] % 1 for event in trace.work())
    misses = [event["args"] for event in named(trace.events, "strobe_plan")]
    assert [(miss["run"], miss["input_shapes"]) for miss in misses] == [(3, "(500x64)")]
    assert trace.losses() == {}


def test_every_track_has_a_name_and_memory_a_counter():
    trace = record(on_strobe(MODEL), rows(8), rows(5000))
    names = {(e["pid"], e["tid"]) for e in named(trace.events, "thread_name")}
    assert {(e["pid"], e["tid"]) for e in trace.events if e["ph"] == "X"} <= names
    assert {pid for pid, _ in names} == {e["pid"] for e in named(trace.events, "process_name")}
    first, second = (event["args"] for event in trace.of("Memory"))
    assert second["held"] >= second["used"] >= first["used"] + 4990 * 32 * 4


def test_every_node_has_a_fate():
    graph = """(float[2, 6] x) => (y) { k = Add(one, one) s = Shape(x) v = Reshape(x, s)
        e = Exp(v) y = Mul(e, k) }"""
    trace = record(on_strobe(parse(graph, one=normal(6))), *[{"x": normal(2, 6)}] * 2)
    (plan,) = trace.of("Plan")
    fates = {node["name"]: (node["fate"], node["steps"]) for node in plan["args"]["nodes"]}
    assert fates.keys() == {"k", "s", "v", "e", "y"}
    assert (fates["s"], fates["e"], fates["y"]) == (("folded", []), ("step", [0]), ("step", [0]))
    assert {stage["args"]["plan"] for stage in trace.of("Stage")} == {plan["args"]["plan"]}


@pytest.mark.parametrize("mode", ["ORT_SEQUENTIAL", "ORT_PARALLEL"])
def test_stages_around_a_declined_node_belong_to_one_run(mode):
    options = session_options()
    options.execution_mode = getattr(ort.ExecutionMode, mode)
    trace = record(with_fallback(parse(DECLINED), options), *[{"x": normal(4)}] * 2)
    assert [nodes(trace.work(run)) for run in trace.runs()] == [[["a"], ["y"]]] * 2
    assert len({stage["args"]["stage"] for stage in trace.of("Stage")}) == 2


def test_threads_sessions_and_recordings_keep_to_their_own():
    first, second = on_strobe(MODEL), on_strobe(MODEL)

    def run(count):
        for _ in range(20):
            (first, second)[count % 2].run(None, rows(count))
        return threading.get_native_id()

    with (
        profile(first) as a,
        profile(first) as b,
        profile(second) as c,
        ThreadPoolExecutor(4) as pool,
    ):
        threads = dict(zip((10, 11, 12, 13), pool.map(run, (10, 11, 12, 13)), strict=True))
    for trace, counts in ((saved(a), (10, 12)), (saved(b), (10, 12)), (saved(c), (11, 13))):
        assert trace.runs() == list(range(1, 41))
        seen = []
        for run in trace.of("Run"):
            product, softmax = trace.work(run["args"]["run"])
            seen.append(count := product["args"]["flops"] // (2 * 64 * 32))
            assert (run["tid"], softmax["args"]["shape"]) == (threads[count], f"{count}x32")
        assert sorted(seen) == sorted(counts * 20)


def test_a_failed_run_is_recorded_as_far_as_it_got():
    session = on_strobe(
        parse("(float[4, 4] x, int64[1] i) => (y) { p = MatMul(x, x) y = Gather(p, i) }")
    )
    with pytest.raises(Exception, match="out of range"), profile(session) as recording:
        session.run(None, {"x": normal(4, 4), "i": ints(9)})
    trace = saved(recording)
    assert (trace.runs(), nodes(trace.work())) == ([1], [["p"], ["y"]] if ON_GPU else [["p"]])


def test_a_flight_recorder_keeps_the_last_runs_and_goes_on_after_saving():
    session = on_strobe(MODEL)
    with profile(session, last_runs=3) as recording:
        for last in (10, 20):
            for _ in range(10):
                session.run(None, rows(8))
            trace = saved(recording)
            assert trace.runs() == [last - 2, last - 1, last]
            assert nodes(trace.work()) == STEPS * 3
            assert len(trace.of("Plan")) == 1


@on_the_cpu
@pytest.mark.parametrize("streamed", [True, False])
def test_a_long_capture_loses_nothing_and_stays_under_its_cap(tmp_path, streamed):
    session, cap, path = chain(100), 64 << 10, tmp_path / "trace.json"
    with profile(session, path if streamed else None, max_bytes=cap) as recording:
        for _ in range(300):
            session.run(None, {"v0": normal(4)})
    statistics = recording.statistics()
    assert statistics["peak_bytes"] <= cap < statistics["bytes"] / 4
    assert statistics["bytes"] / statistics["steps"] <= 16
    for trace in [saved(recording), *([Trace(path)] if streamed else [])]:
        assert (trace.runs(), len(trace.work())) == (list(range(1, 301)), 30_000)


@on_the_cpu
def test_a_flight_recorder_gives_up_its_oldest_runs_for_its_cap():
    trace = record(chain(100), *[{"v0": normal(4)}] * 200, last_runs=150, max_bytes=64 << 10)
    assert 20 < len(trace.runs()) < 150
    assert (trace.runs()[-1], trace.losses()) == (200, {})


@on_the_cpu
def test_a_killed_process_leaves_a_trace_that_opens(tmp_path):
    code = f"""
from tracing import *
from harness import on_strobe
import time
session = on_strobe(MODEL)
recording = profile(session, {str(tmp_path / "trace.json")!r})
while True:
    session.run(None, rows(8))
    time.sleep(0.005)
"""
    process = subprocess.Popen([sys.executable, "-c", code], cwd=SUPPORT)
    path = tmp_path / "trace.json"
    try:
        while not path.exists() or path.read_text().count('"cat":"Run"') < 30:
            assert process.poll() is None
            time.sleep(0.02)
    finally:
        process.kill()
    assert process.wait() == -signal.SIGKILL
    trace = Trace(path)
    assert len(trace.runs()) >= 30
    assert nodes(trace.work()) == STEPS * len(trace.runs())


def test_a_recording_outlives_its_session():
    session = on_strobe(MODEL)
    recording = profile(session)
    session.run(None, rows(8))
    del session
    gc.collect()
    assert nodes(saved(recording).work()) == STEPS
    recording.stop()
    recording.stop()


@pytest.mark.parametrize("name", ['a"b\\q', "line\nbreak\t\x01", "結果 é 🙂", "{", "\\u00"])
def test_any_node_name_comes_back_exactly(name):
    model = parse(GRAPH, w=normal(64, 32))
    model.graph.name = model.graph.node[0].name = name
    trace = record(on_strobe(model), rows(8))
    assert nodes(trace.work()) == [[name, "r"], ["y"]]
    assert trace.header["model"]["name"] == trace.of("Plan")[0]["args"]["nodes"][0]["name"] == name


@on_the_cpu
@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"last_runs": 0}, "last_runs must be a whole number"),
        ({"last_runs": 2.5}, "last_runs must be a whole number"),
        ({"max_bytes": 100}, "max_bytes must be at least 65536"),
        ({"path": "t.json", "last_runs": 2}, "leave out the path"),
        ({"path": "no/such/t.json"}, "No such file or directory; choose a writable file"),
        ({"path": "."}, "not a regular file"),
        ({"path": ""}, "is not a path"),
    ],
)
def test_bad_requests(tmp_path, monkeypatch, keywords, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(strobe.StrobeError, match=message):
        profile(on_strobe(MODEL), **keywords)
    assert list(tmp_path.iterdir()) == []


@on_the_cpu
def test_a_failed_save_loses_nothing(tmp_path):
    session = on_strobe(MODEL)
    with profile(session) as recording:
        session.run(None, rows(8))
    with pytest.raises(strobe.StrobeError, match="choose a writable file"):
        recording.save(tmp_path / "missing" / "t.json")
    with pytest.raises(strobe.StrobeError, match="cannot be copied"):
        copy.copy(recording)
    (tmp_path / "link.json").symlink_to("é.json")
    (tmp_path / "é.json").write_text("old")
    recording.save(tmp_path / "link.json")
    assert json.loads((tmp_path / "é.json").read_text())["traceEvents"]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["link.json", "é.json"]


@on_the_cpu
def test_a_session_of_another_provider_is_refused():
    session = ort.InferenceSession(MODEL.SerializeToString(), providers=["CPUExecutionProvider"])
    with pytest.raises(strobe.StrobeError, match="does not use Strobe"):
        profile(session)
