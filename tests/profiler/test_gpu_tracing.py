"""CUPTI's records and their nodes, checked against the simulated GPU's own log of launches."""

import gc
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from unittest import mock

import pytest

import models
import onnxruntime_ep_strobe as strobe
from fetching import fetch
from harness import assert_close, on_ort, on_strobe, session_options
from onnxruntime_ep_strobe.recording import profile
from simulator import (
    bound,
    counter,
    counts,
    cupti_with,
    failing,
    in_new_process,
    launch_log,
    needs_simulator,
    simulated_environment,
)
from tracing import (
    DEEP,
    DEEP_FEEDS,
    MODEL,
    STEPS,
    contains,
    finish,
    named,
    nodes,
    profiling,
    record,
    rows,
    saved,
    work,
)

pytestmark = [needs_simulator, pytest.mark.both_devices]


@pytest.fixture(autouse=True)
def _no_other_subscribers():
    gc.collect()  # A session that ORT profiles keeps CUPTI on for as long as it lives.


def planned_launches(model, feeds):
    """The nodes and, for a generated kernel, the name of each launch, planned with no profiler."""
    source = model.SerializeToString() if hasattr(model, "graph") else model
    session = strobe.session(
        source, "cpu", sess_options=session_options(), plan_for_arch=90, use_tf32=False
    )
    session.run(None, feeds)
    plan = strobe.inspect(session)["partitions"][0]["plans"][0]["gpu_plan"]
    launches = []
    for step in plan["steps"]:
        names = {plan["kernels"][each["kernel"]]["name"] for each in step["kernels"]}
        launches += [(step["nodes"], names)] * step["launches"]
    return launches


def check_against_log(trace, logged, expected):
    """`logged` has the simulator's entries for each of the session's Runs."""
    by_call = defaultdict(list)
    for event in sorted(trace.of("Kernel"), key=lambda event: event["ts"]):
        by_call[event["args"]["correlation"]].append(event)
    threads = {run["args"]["run"]: run["tid"] for run in trace.of("Run")}
    assert len(threads) == len(logged)
    for entries in logged:
        events = [by_call[entry["correlation"]].pop(0) for entry in entries]
        (run,) = {event["args"]["run"] for event in events}
        assert threads.pop(run) == entries[0]["thread"]
        kernels = []
        for entry, event in zip(entries, events, strict=True):
            args = event["args"]
            assert (args["stream"], args["graph"]) == (entry["stream"], entry["graph"])
            if entry["kind"] != "kernel":
                assert (args["kind"], args["bytes"], args["nodes"]) == (
                    "memcpy",
                    entry["bytes"],
                    [],
                )
                continue
            assert all(
                args[key] == entry[key]
                for key in ("grid_x", "block_x", "registers", "shared_bytes")
            )
            if args.get("planning"):
                assert args["nodes"]
            else:
                kernels.append((entry["name"], args["nodes"]))
        assert [found for _, found in kernels] == [wanted for wanted, _ in expected]
        for (name, _), (_, generated) in zip(kernels, expected, strict=True):
            assert name in generated or name.startswith("_ZN3sim")
    assert not any(by_call.values())
    assert trace.losses() == {}


def run_on_threads(sessions, feeds, threads, runs):
    """Thread t runs session t % 2. Returns each session's trace, and its Runs in the log."""
    barrier = threading.Barrier(threads)

    def run(number):
        barrier.wait()
        ends = [0]
        for _ in range(runs):
            sessions[number % 2].run(None, feeds)
            ends.append(counter("last_correlation"))
        return threading.get_native_id(), ends

    with launch_log() as log, ExitStack() as stack, ThreadPoolExecutor(threads) as pool:
        recordings = [stack.enter_context(profile(session)) for session in sessions]
        outcomes = list(pool.map(run, range(threads)))
    logged = [[], []]
    for number, (thread, ends) in enumerate(outcomes):
        own = [entry for entry in log if entry["thread"] == thread]
        logged[number % 2] += [
            [entry for entry in own if start < entry["correlation"] <= end]
            for start, end in pairwise(ends)
        ]
    return zip(map(saved, recordings), logged, strict=True)


CASES = {
    "deep": lambda: (DEEP, DEEP_FEEDS),
    "minilm": lambda: (fetch(models.minilm), models.minilm_feeds(1, 8)),
    "resnet50": lambda: (fetch(models.resnet50), models.CASES["resnet50"].feeds()),
}


@pytest.mark.parametrize("case", CASES)
def test_every_kernel_is_traced_to_its_nodes_with_two_sessions_on_four_threads(case):
    """One session replays and the other does not."""
    model, feeds = CASES[case]()
    expected = planned_launches(model, feeds)
    sessions = [on_strobe(model), on_strobe(model, enable_cuda_graph=False)]
    # Of four Runs on two threads, at least two have the same frame.
    results = run_on_threads(sessions, feeds, threads=4, runs=2)
    for replays, (trace, logged) in zip((True, False), results, strict=True):
        check_against_log(trace, logged, expected)
        assert any(event["args"]["graph"] for event in trace.work()) == replays


def test_a_graph_captured_before_the_recording_is_traced_too():
    session, expected = on_strobe(DEEP), planned_launches(DEEP, DEEP_FEEDS)
    assert len(expected) > len({tuple(found) for found, _ in expected})
    binding, _ = bound(session, DEEP_FEEDS)
    for _ in range(2):
        for _ in range(3):
            session.run_with_iobinding(binding)
        with profile(session) as recording:
            for _ in range(2):
                session.run_with_iobinding(binding)
        trace = saved(recording)
        assert nodes(trace.work()) == [found for found, _ in expected] * 2
        assert all(event["args"]["graph"] for event in trace.work())
        # With no copy to the host, only the end of the Run waits.
        for run in trace.of("Run"):
            assert all(contains(run, kernel, slack=5) for kernel in trace.work(run["args"]["run"]))
    launches = Counter(event["args"]["launch"] for event in trace.work())
    assert len(launches) == 2 * len({event["args"]["step"] for event in trace.work()})


@pytest.mark.parametrize("rate", [1, 3])
def test_calls_and_flows_are_on_the_hosts_clock(rate):
    with cupti_with(clock_rate=rate):
        trace = record(on_strobe(MODEL), rows(8), rows(8))
    assert trace.work(2)[0]["name"] == "sim::cublasLtMatmul(int)"
    run = trace.of("Run")[1]
    calls = [e for e in trace.of("Api") if e["args"].get("run") == 2]
    assert all(contains(run, call, slack=5) and call["tid"] == run["tid"] for call in calls)
    assert {call["name"]: call["args"]["waits"] for call in calls} == {
        "cuMemcpyHtoDAsync": False,
        "cudaLaunchKernel": False,
        "cuLaunchKernel": False,
        "cuMemcpyDtoHAsync": True,
        "cuStreamSynchronize": True,
    }
    ends = {(e["id"], e["ph"]): e for e in trace.of("Flow")}
    flows = {(e["tid"], e["ts"]): ends[e["id"], "s"] for e in ends.values() if e["ph"] == "f"}
    by_call = {e["args"].get("correlation"): e for e in trace.of("Api")}
    for event in trace.of("Kernel"):
        assert contains(by_call[event["args"]["correlation"]], flows[event["tid"], event["ts"]])
    copies = [
        e for e in trace.of("Kernel") if e["args"]["kind"] == "memcpy" and e["args"]["run"] == 2
    ]
    assert {e["name"]: e["args"]["bytes"] for e in copies} == {
        "MemcpyHostToDevice": 8 * 64 * 4,
        "MemcpyDeviceToHost": 8 * 32 * 4,
    }


def test_compilations_are_shown(tmp_path):
    notes = [
        named(
            record(on_strobe(MODEL, kernel_cache_dir=tmp_path), rows(8), rows(8)).events,
            "strobe_compile",
        )
        for _ in range(2)
    ]
    assert [[note["args"] for note in each] for each in notes] == [
        [{"session": mock.ANY, "run": 1, "stage": 0, "compiled": compiled, "cached": 1 - compiled}]
        for compiled in (1, 0)
    ]


@pytest.mark.parametrize(
    ("mischief", "loss"), [("drop_every", "records"), ("untime_every", "untimed")]
)
def test_lost_records_are_counted(mischief, loss):
    session = on_strobe(MODEL)
    session.run(None, rows(8))
    with cupti_with(**{mischief: 5}):
        trace = record(session, *[rows(8)] * 10)
    assert (len(trace.of("Kernel")), trace.losses()) == (32, {loss: 8})


def test_graph_nodes_that_cannot_be_identified_are_shown_as_unattributed():
    session = on_strobe(DEEP)
    session.run(None, DEEP_FEEDS)
    with failing("cuptiGetGraphNodeId", nth=2):
        trace = record(session, DEEP_FEEDS)
    right = [found for found, _ in planned_launches(DEEP, DEEP_FEEDS)]
    lost = [event["args"].get("unattributed", False) for event in trace.work()]
    assert 0 < sum(lost) < len(lost)
    assert nodes(trace.work()) == [
        [] if gone else found for gone, found in zip(lost, right, strict=True)
    ]
    assert trace.losses() == {"unattributed": sum(lost)}


def test_the_work_of_others_is_counted_but_not_shown():
    ours, theirs = on_strobe(MODEL), on_strobe(MODEL)
    theirs.run(None, rows(9))
    with profile(ours) as recording:
        ours.run(None, rows(8))
        theirs.run(None, rows(9))
    trace = saved(recording)
    assert (nodes(trace.work()), trace.losses()) == (STEPS, {"foreign": 4})


def test_when_another_tool_owns_cupti_events_time_the_steps(tmp_path):
    with cupti_with(busy=1):
        trace = record(on_strobe(DEEP), *[DEEP_FEEDS] * 3)
        session = on_strobe(MODEL, profiling(tmp_path))
        session.run(None, rows(8))
        events = finish(session)
    assert trace.header["timing"] == "cuda_events"
    assert "error 39" in trace.header["timing_note"]
    assert {event["args"]["kind"] for event in trace.of("Kernel")} == {"step"}
    assert nodes(trace.work(3)) == [["a"], *nodes(trace.work(1))[1:]]
    assert all(event["dur"] > 0 for event in trace.work())
    assert nodes(work(events)) == STEPS
    assert named(events, "strobe_timing")[0]["args"]["timing"] == "cuda_events"


def test_a_failed_event_costs_only_the_times():
    session = on_strobe(MODEL)
    for function in ("cuEventCreate", "cuEventRecord", "cuEventSynchronize", "cuEventElapsedTime"):
        with cupti_with(busy=1), failing(function):
            trace = record(session, rows(8), rows(8))
        assert (nodes(trace.work()), trace.losses()) == (STEPS, {"steps": 2})


CUPTI_CALLS = [
    *("Subscribe", "Unsubscribe", "GetTimestamp", "GetGraphNodeId", "ActivityRegisterCallbacks"),
    *("ActivityEnable", "ActivityDisable", "ActivityFlushAll", "ActivityGetNumDroppedRecords"),
    *("ActivityPushExternalCorrelationId", "ActivityPopExternalCorrelationId"),
]


@pytest.mark.parametrize(
    "function",
    [
        *(f"cupti{name}" for name in CUPTI_CALLS),
        "cuStreamGetCaptureInfo",
        "cuGraphNodeGetDependencies",
    ],
)
def test_no_failure_of_the_profiler_fails_a_run_or_names_a_wrong_node(function):
    session, expected = on_strobe(DEEP), on_ort(DEEP).run(None, DEEP_FEEDS)
    right = {e["args"]["step"]: e["args"]["nodes"] for e in record(session, DEEP_FEEDS).work()}
    for nth, times in ((1, 1), (1, 1000), (2, 1), (3, 2)):
        before = counter("injected_failures")
        with failing(function, nth, times), profile(session) as recording:
            for _ in range(3):
                assert_close(session.run(None, DEEP_FEEDS), expected)
        assert nth > 1 or counter("injected_failures") > before
        for event in saved(recording).work():
            assert event["args"]["nodes"] == right.get(event["args"].get("step"), [])
    assert record(session, DEEP_FEEDS).losses() == {}


def test_cupti_is_left_alone_while_nothing_is_recorded():
    session = on_strobe(DEEP)
    record(session, DEEP_FEEDS)
    assert counts(lambda: session.run(None, DEEP_FEEDS), "cupti_calls") == {"cupti_calls": 0}


def test_cupti_is_not_even_loaded_until_then():
    """The real one is found, and does not work with the simulated driver."""
    code = """
from tracing import *
loaded = lambda: "libcupti" in Path("/proc/self/maps").read_text()
session = on_strobe(MODEL)
session.run(None, rows(8))
before = loaded()
trace = record(session, rows(8))
result = before, loaded(), trace.header["timing"], trace.header["timing_note"], nodes(trace.work())
"""
    variables = simulated_environment(STROBE_SIM_WITHOUT="cupti")
    variables["LD_LIBRARY_PATH"] = variables["LD_LIBRARY_PATH"].partition(":")[2]
    before, after, timing, note, steps = in_new_process(code, **variables)
    assert (before, after, timing, steps) == (False, True, "cuda_events", STEPS)
    assert "CUPTI failed to start" in note


@pytest.mark.parametrize(("release", "driver"), [("12.9", "12020"), ("13.2", "13020")])
def test_other_releases(release, driver):
    """Their records have other lengths. The older driver also has other calls for graphs."""
    code = """
from simulator import launch_log
from tracing import *
body = " ".join(f"v{i + 1} = Softmax<axis={i % 2}>(v{i})" for i in range(5))
session = on_strobe(parse("(float[4, 4] v0) => (v5) {" + body + "}"))
with launch_log() as log:
    trace = record(session, *[{"v0": normal(4, 4)}] * 2)
assert any(entry["graph"] for entry in log)
surplus = len(trace.of("Kernel")) - len(log)
result = nodes(trace.work()), surplus, trace.losses(), trace.header["timing"]
"""
    variables = simulated_environment(STROBE_SIM_CUPTI=release, STROBE_SIM_DRIVER=driver)
    found, surplus, losses, timing = in_new_process(code, **variables)
    assert [step[-1] for step in found] == [f"v{i + 1}" for i in range(5)] * 2
    assert (surplus, losses, timing) == (0, {}, "cupti")


def test_both_outlets_at_once(tmp_path):
    session = on_strobe(DEEP, profiling(tmp_path))
    trace = record(session, *[DEEP_FEEDS] * 3)
    in_ort = work(finish(session))
    assert [
        (int(e["args"]["correlation"]), e["args"]["step"])
        for e in in_ort
        if e["args"]["graph"] == "false"
    ] == [
        (e["args"]["correlation"], str(e["args"]["step"]))
        for e in trace.work()
        if not e["args"]["graph"]
    ]
    assert Counter(map(tuple, nodes(in_ort))) == Counter(map(tuple, nodes(trace.work())))


def test_orts_profile_has_the_form_of_its_cuda_providers(tmp_path):
    from onnxruntime.transformers import profile_result_processor as ort_tool

    session = on_strobe(MODEL, profiling(tmp_path))
    for _ in range(3):
        session.run(None, rows(8))
    events = finish(session)
    kernels = [event for event in events if event["cat"] == "Kernel"]
    for event in kernels:
        args = event["args"]
        assert (event["pid"], event["tid"], event["ph"]) == (-1, -1, "X")
        assert event["dur"] - int(args["dur_ns"]) // 1000 in (0, 1)
        sizes = [args[f"{what}_{axis}"] for what in ("grid", "block") for axis in "xyz"]
        assert all(isinstance(value, str) for value in [*sizes, args["stream"], args["op_name"]])
        assert (set(sizes) == {"-1"}) == event["name"].startswith("Memcpy")
    runs = named(events, "model_run")
    outputs = named(kernels, "MemcpyDeviceToHost")
    assert [int(copy["args"]["parent_ts"]) for copy in outputs] == [run["ts"] for run in runs]
    assert all(contains(run, copy, slack=5) for run, copy in zip(runs, outputs, strict=True))

    table = [line.split("\t") for line in ort_tool.parse_kernel_results(events)]
    assert [row[2].strip() for row in table if row[-1] == "sim::cublasLtMatmul(int)"] == ["3"]
    assert {"MatMul+Relu", "Softmax", "(MemcpyDeviceToHost)"} <= {row[-1] for row in table}
