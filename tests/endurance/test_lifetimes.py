"""Profiling while sessions, libraries and processes come and go, and NVTX. Each has a process."""

import os
import subprocess
import sys

import pytest

from harness import ON_GPU, SANITIZER
from places import SUPPORT
from tracing import BUILD, STEPS, Trace, nodes

pytestmark = pytest.mark.both_devices

PRELUDE = """
import ctypes, gc, os, sys, threading
from harness import *
from tracing import *
folder = Path(sys.argv[1])
strobe.register()
def both(options, **chosen):
    providers = [(PROVIDER, chosen), OBSERVER]
    return ort.InferenceSession(MODEL.SerializeToString(), options, providers, enable_fallback=0)
"""


def finished(code, folder, **variables):
    """It must end by itself, with status 0."""
    result = subprocess.run(
        [sys.executable, "-c", PRELUDE + code, folder],
        cwd=SUPPORT,
        # Freed memory is overwritten, so that a later use of it shows.
        env=os.environ | {"MALLOC_PERTURB_": "165"} | variables,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return result


def test_verbose_logging_during_teardown_and_unregistering_under_a_live_session(tmp_path):
    code = """
ort.set_default_logger_severity(0)
options = profiling(folder)
options.log_severity_level, options.log_verbosity_level = 0, 4
session, other = both(options), both(options)
recording = profile(session, folder / "trace.json")
session.run(None, rows(8))
del other
ort.unregister_execution_provider_library("strobe")
session.run(None, rows(8))
assert nodes(work(finish(session))) == STEPS * 2
"""
    assert "[V:onnxruntime" in finished(code, tmp_path).stderr
    assert nodes(Trace(tmp_path / "trace.json").work()) == STEPS * 2


def test_exit_with_a_leaked_session_and_recording(tmp_path):
    code = """
from onnxruntime_ep_strobe import library, sessions
session = both(profiling(folder))
with sessions.named(session) as name:
    library.start_recording(name, folder / "trace.json", 0, 0)
for _ in range(3):
    session.run(None, rows(8))
ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))
"""
    finished(code, tmp_path)
    assert Trace(tmp_path / "trace.json").header["format"] == 2


def test_starting_and_ending_profiles_while_threads_run(tmp_path):
    code = """
session, stop = both(profiling(folder)), threading.Event()
def run():
    while not stop.is_set():
        session.run(None, rows(8))
threads = [threading.Thread(target=run) for _ in range(3)]
[thread.start() for thread in threads]
try:
    for turn in range(6):
        with profile(session, last_runs=5 if turn % 2 else None) as recording:
            while recording.statistics()["runs"] < 8:
                session.run(None, rows(8))
            during = saved(recording)
        for trace in (during, saved(recording)):
            assert len(trace.runs()) >= 5
            for number in trace.runs():
                assert nodes(trace.work(number)) == STEPS, (turn, number, trace.losses())
        if turn == 2:
            assert work(finish(session))
finally:
    stop.set()
[thread.join() for thread in threads]
"""
    finished(code, tmp_path)


def test_fork_after_use(tmp_path):
    """The child cannot use the parent's recordings, and does them no harm by trying or ending."""
    code = """
options = profiling(folder)
options.intra_op_num_threads = 1
session = both(options)
recording = profile(session, folder / "trace.json")
session.run(None, rows(8))
if (child := os.fork()) == 0:
    try:
        recording.stop()
    except strobe.StrobeError as error:
        print(error)
    try:
        print(nodes(record(session, rows(8)).work()))
    except Exception as error:
        print(error)
    sys.exit(0)
assert os.waitpid(child, 0)[1] == 0
session.run(None, rows(8))
recording.stop()
"""
    refusal, outcome = finished(code, tmp_path).stdout.splitlines()
    assert "belongs to the parent process" in refusal
    assert "'spawn'" in outcome if ON_GPU else outcome == str(STEPS)
    assert nodes(Trace(tmp_path / "trace.json").work()) == STEPS * 2


def test_nvtx_ranges(tmp_path):
    code = """
def section(session, runs):
    print("nvtx\\tsection", flush=True)
    for _ in range(runs):
        session.run(None, rows(8))
    ctypes.CDLL(None).fflush(None)
section(on_strobe(MODEL), 1)
section(on_strobe(MODEL, nvtx=1), 3)
providers = ["CPUExecutionProvider", (OBSERVER, {"nvtx": 1})]
observed = ort.InferenceSession(MODEL.SerializeToString(), profiling(folder), providers)
ctypes.CDLL(None).fflush(None)
section(observed, 1)
"""
    tool = BUILD / "tests/host/libnvtx_tool.so"
    printed = finished(code, tmp_path, NVTX_INJECTION64_PATH=str(tool)).stdout
    off, ours, observer = (
        [tuple(line.split("\t")[1:]) for line in section.splitlines() if line]
        for section in printed.split("nvtx\tsection")[1:]
    )
    pop = ("pop", "0", "")
    assert off == []
    assert ours[0] == ("domain", "0", "Strobe")
    steps = [("push", "0", "p, r"), pop, ("push", "1", "y"), pop]
    assert ours[1:19] == [line for run in "123" for line in [("push", run, "run"), *steps, pop]]

    stack, marked = [], []
    for what, payload, name in observer:
        if what == "push":
            stack.append((name, payload))
        elif what == "pop":
            stack.pop()
        else:
            assert stack[-1] == ("ORT event", payload)
            marked.append((name, ("run", "1") in stack))
    assert stack == []
    assert marked[:3] == [(f"{node}_kernel_time", True) for node in "pry"]
    assert marked[-1] == ("model_run", False)


@pytest.mark.skipif(ON_GPU, reason="the device makes no difference")
def test_analysis_leaves_orts_log_level_alone(tmp_path):
    code = """
session = on_strobe(MODEL)
with profile(session) as recording:
    session.run(None, rows(8))
recording.summary()
strobe.check(MODEL.SerializeToString(), device="cpu")
declined = parse("(float[4] x) => (y) { y = ai.onnx.ml.Binarizer(x) }").SerializeToString()
strobe.session(declined, "cpu").run(None, {"x": normal(4)})
"""
    assert "Strobe declined 1 node" in finished(code, tmp_path).stderr


def test_packed_weights_are_held_once_even_if_ort_took_them_from_the_heap(tmp_path):
    """With this setting malloc keeps them, as it does after a process has freed a large block."""
    code = """
from endurance import resident_bytes
names = [f"w{i}" for i in range(16)]
body = " ".join(f"y{i} = MatMul(x{i}, {name})" for i, name in enumerate(names))
inputs, outputs = (", ".join(f"{each}{i}" for i in range(16)) for each in ("float[1, 1024] x", "y"))
weights = {name: np.full((1024, 1024), i, "f4") for i, name in enumerate(names)}
onnx.save(parse(f"({inputs}) => ({outputs}) {{ {body} }}", **weights), folder / "m.onnx")
session = on_strobe(folder / "m.onnx")
ctypes.CDLL(None).malloc_trim(0)
before = resident_bytes()
session.run(None, {f"x{i}": normal(1, 1024) for i in range(16)})
assert resident_bytes() - before < 32 << 20
"""
    if ON_GPU:
        pytest.skip("the simulated GPU's memory is the host's")
    if SANITIZER:
        pytest.skip("a sanitizer replaces malloc, and holds freed memory back")
    finished(code, tmp_path, MALLOC_MMAP_THRESHOLD_="33554432", MALLOC_TRIM_THRESHOLD_="1000000000")
