"""Kernel events in ORT's own profile."""

import json
import os
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import onnxruntime as ort
import pytest

import onnxruntime_ep_strobe as strobe
import tracing
from harness import ON_GPU, ints, normal, on_strobe, parse, with_fallback
from places import ROOT
from tracing import GRAPH, MODEL, STEPS, contains, finish, named, nodes, work

pytestmark = pytest.mark.both_devices

HOST = ROOT / "build/dev/tests/host/profile_runs"


@pytest.fixture
def profiling(tmp_path):
    return partial(tracing.profiling, tmp_path)


def is_within(inner, outer):
    """A GPU's kernels are on no thread, and their times come from another clock."""
    if inner["tid"] == -1:
        return contains(outer, inner, slack=5)
    return inner["tid"] == outer["tid"] and contains(outer, inner)


def of_step(events, name):
    return [event for event in work(events) if event["args"]["step_name"] == name]


def kernels_by_run(events):
    return [
        [kernel for kernel in work(events) if is_within(kernel, run)]
        for run in named(events, "model_run")
    ]


def test_events_name_their_nodes_costs_and_parent(profiling):
    session = on_strobe(MODEL, profiling())
    for rows in (8, 8, 500):
        session.run(None, {"x": normal(rows, 64)})
    events = finish(session)
    runs = kernels_by_run(events)
    assert [nodes(run) for run in runs] == [STEPS] * 3

    product, softmax = runs[2]
    args = product["args"]
    assert (args["step_name"], args["op_name"]) == ("matmul p", "MatMul+Relu")
    assert int(args["flops"]) == 2 * 500 * 64 * 32
    assert int(args["bytes"]) == 4 * (500 * 64 + 64 * 32 + 500 * 32)
    assert int(args["dur_ns"]) > 0
    assert abs(int(args["dur_ns"]) / 1000 - product["dur"]) <= 2
    assert product["ts"] + product["dur"] <= softmax["ts"]
    assert product["pid"] == (-1 if ON_GPU else os.getpid())
    parent = named(events, args["parent_name"])[2]
    assert int(args["parent_ts"]) == parent["ts"]
    assert ON_GPU or (product["name"] == "matmul p" and is_within(product, parent))
    ids = [{kernel["args"]["ort_correlation_id"] for kernel in run} for run in runs]
    assert [len(each) for each in ids] == [1, 1, 1]
    assert len(set.union(*ids)) == 3

    misses = named(events, "strobe_plan")
    assert [miss["args"]["input_shapes"] for miss in misses] == ["(8x64)", "(500x64)"]


def test_each_thread_gets_its_own_events(profiling):
    session = on_strobe(MODEL, profiling())

    def run(rows):
        for _ in range(50):
            session.run(None, {"x": normal(rows, 64)})
        return threading.get_native_id(), str(2 * rows * 64 * 32)

    with ThreadPoolExecutor(4) as pool:
        expected = Counter(pool.map(run, [10, 20, 30, 40]))
    products = of_step(events := finish(session), "matmul p")
    # On a GPU, the thread is that of the call which launched it.
    calls = {e["args"].get("correlation"): e["tid"] for e in events if e["cat"] == "Api"}
    threads = [calls[e["args"]["correlation"]] if ON_GPU else e["tid"] for e in products]
    found = Counter(zip(threads, (e["args"]["flops"] for e in products), strict=True))
    assert found == dict.fromkeys(expected, 50)
    runs = named(events, "model_run")
    assert all(any(is_within(kernel, run) for run in runs) for kernel in work(events))


def test_sessions_do_not_share_events(profiling):
    first, second = on_strobe(MODEL, profiling("first")), on_strobe(MODEL, profiling("second"))
    for session in (first, second, on_strobe(MODEL), second):
        session.run(None, {"x": normal(8, 64)})
    assert [len(work(finish(session))) for session in (first, second)] == [2, 4]


def test_parallel_execution_mode(profiling):
    options = profiling()
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    session = with_fallback(
        parse("(float[4] x) => (y) { a = Neg(x) b = ai.onnx.ml.Binarizer(a) y = Exp(b) }"), options
    )
    session.run(None, {"x": normal(4)})
    assert nodes(work(finish(session))) == [["a"], ["y"]]


def test_ending_the_profile_while_other_threads_run(profiling):
    session, stop, started = on_strobe(MODEL, profiling()), threading.Event(), threading.Barrier(4)

    def run():
        session.run(None, {"x": normal(300, 64)})
        started.wait()
        while not stop.is_set():
            session.run(None, {"x": normal(300, 64)})
        return session.run(None, {"x": normal(300, 64)})[0].shape

    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(run) for _ in range(3)]
        started.wait()
        events = finish(session)
        stop.set()
    assert [future.result() for future in futures] == [(300, 32)] * 3
    assert len(of_step(events, "matmul p")) == len(of_step(events, "reduce y")) >= 3


def test_a_failed_run_keeps_the_steps_that_finished(profiling):
    model = parse(
        "(float[4, 4] x, int64[1] i) => (y) { p = MatMul(x, x) y = Gather(p, i) }",
    )
    session = on_strobe(model, profiling())
    with pytest.raises(Exception, match="out of range"):
        session.run(None, {"x": normal(4, 4), "i": ints(9)})
    session.run(None, {"x": normal(4, 4), "i": ints(1)})
    failed = [["p"], ["y"]] if ON_GPU else [["p"]]  # A GPU finishes, and reports afterwards.
    assert nodes(work(finish(session))) == [*failed, ["p"], ["y"]]


def test_events_beyond_the_cap_are_counted(profiling):
    session = on_strobe(MODEL, profiling(), max_profiled_steps=5)
    for _ in range(4):
        session.run(None, {"x": normal(8, 64)})
    events = finish(session)
    assert len(work(events)) == 4
    assert [event["args"]["steps"] for event in named(events, "strobe_dropped")] == ["4"]


@pytest.mark.parametrize("name", ['a"b\\q', "line\nbreak\t\x01", "結果 é 🙂", "[1,", "{", "\\u00"])
def test_any_node_name_gives_valid_json_and_comes_back_exactly(profiling, name):
    model = parse(GRAPH, w=normal(64, 32))
    model.graph.node[0].name = name
    session = on_strobe(model, profiling())
    session.run(None, {"x": normal(8, 64)})
    assert nodes(work(finish(session))) == [[name, "r"], ["y"]]


def test_a_name_that_is_not_utf8(profiling):
    model = parse("(float[4] x) => (y) { y = Exp(x) }")
    model.graph.node[0].name = "bad??"
    session = on_strobe(model.SerializeToString().replace(b"bad??", b"bad\xff!"), profiling())
    session.run(None, {"x": normal(4)})
    assert nodes(work(finish(session))) == [["bad\ufffd!"]]


def test_run_level_profiles_from_several_threads(tmp_path):
    """Python cannot profile a single Run, so a C++ host does. Thread t profiles t + 1 rows."""
    (tmp_path / "model.onnx").write_bytes(MODEL.SerializeToString())
    (runtime,) = (Path(ort.__file__).parent / "capi").glob("libonnxruntime.so.*")
    subprocess.run([HOST, runtime, strobe.get_library_path(), tmp_path], check=True)
    profiles = sorted(tmp_path.glob("*.json"))
    assert len(profiles) == 4 * 5
    for profile in profiles:
        events = json.loads(profile.read_text())
        (run,) = kernels_by_run(events)
        assert nodes(run) == nodes(work(events)) == STEPS
        rows = int(profile.name.split("-")[0]) + 1
        assert int(run[0]["args"]["flops"]) == 2 * rows * 64 * 32
