"""Each call of the driver, the libraries and CUPTI fails in turn, in a small profiled session."""

import faulthandler
import re
import sys
from contextlib import suppress
from functools import cache
from itertools import count

import onnxruntime as ort
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

import onnxruntime_ep_strobe as strobe
from endurance import FULL_SIZE, on_the_gpu
from harness import assert_close, ints, normal, on_ort, parse, with_fallback
from places import ROOT
from simulator import counter, cupti_with, driver, failing, in_new_process, needs_simulator
from tracing import finish, profiling, saved, work

pytestmark = [needs_simulator, pytest.mark.both_devices]

# Both libraries, a folded constant, a checked index, a shape that is read, and a declined node.
MODEL = parse(
    """(float[n, 2, 3, 4] x, int64[2] i, int64[2] shape) => (y) {
        a = Conv<pads=[1, 1, 1, 1]>(x, filters, bias) b = Relu(a) c = Softmax(b) w = Neg(matrix)
        d = MatMul(c, w) e = Softmax(d) f = MatMul(e, matrix) g = Gather<axis=1>(f, i)
        h = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(g) j = Reshape(h, shape) y = Tanh(j)
    }""",
    filters=normal(4, 2, 3, 3),
    bias=normal(4),
    matrix=normal(4, 4),
)
# Planning, capture, replay, and then another plan.
FEEDS = [{"x": normal(n, 2, 3, 4), "i": ints(3, 0), "shape": ints(n, -1)} for n in (2, 2, 2, 3)]
ERRORS = (strobe.StrobeError, ort_errors.Fail, ort_errors.RuntimeException)
MAX_SECONDS = 600
# If one of these fails, a Run goes on without some of its records.
FOR_TRACING = "cupti|cuEvent|cuStreamGetCaptureInfo|cuGraphNodeGetDependencies"

API = ROOT / "src/cuda/api"
PREFIXES = {"driver": "cu", "cublaslt": "cublasLt", "cudnn": "cudnn", "cupti": "cupti"}
FUNCTIONS = [
    prefix + name
    for library, prefix in PREFIXES.items()
    for name in re.findall(r"^  X\((\w+)", (API / f"{library}.h").read_text(), re.M)
]


@pytest.fixture(autouse=True)
def _without_warnings():
    """Each of thousands of sessions would log its declined node."""
    ort.set_default_logger_severity(3)
    yield
    ort.set_default_logger_severity(2)


@cache
def expected():
    return [on_ort(MODEL).run(None, feeds) for feeds in FEEDS]


def serve(folder, stop_failing=lambda: None):
    """A session's whole life. Returns the errors that it met, and the work in its traces."""
    errors, traced = [], []
    try:
        session = with_fallback(MODEL, profiling(folder))
    except ERRORS as error:
        return [str(error)], traced
    with strobe.profile(session) as recording:
        for feeds, outputs in zip(FEEDS, expected(), strict=True):
            try:
                assert_close(session.run(None, feeds), outputs)
            except ERRORS as error:
                errors.append(str(error))
        if errors:
            stop_failing()
            assert_close(session.run(None, FEEDS[0]), expected()[0])
    traced = saved(recording).work() + work(finish(session))
    for file in folder.iterdir():
        file.unlink()
    with suppress(strobe.StrobeError):
        strobe.trim(session)
    del session
    return errors, traced


def steps_of(traced):
    """Each kernel that is attributed, as its step's name and its nodes."""
    found = [event["args"] for event in traced if "step_name" in event["args"]]
    return {(each["step_name"], *each["nodes"]) for each in found}


class Sweep:
    def __init__(self, folder):
        self.folder = folder
        # Pinned memory is the process's, and any session can give back what is idle.
        self.bystander = with_fallback(MODEL)
        serve(folder)
        strobe.trim(self.bystander)
        self.held = on_the_gpu()
        driver().sim_reset_counters()
        errors, traced = serve(folder)
        self.calls = {name: counter(name) for name in FUNCTIONS if counter(name)}
        self.steps = steps_of(traced)
        assert errors == []
        assert ("conv a", "a", "b") in self.steps

    def fail(self, function, nth):
        """The errors that the failure caused, or None if there is no such call."""
        driver().sim_reset_counters()
        faulthandler.dump_traceback_later(MAX_SECONDS, exit=True, file=sys.__stderr__)
        try:
            with failing(function, nth):
                errors, traced = serve(self.folder, lambda: driver().sim_fail(b"", 0, 0))
        finally:
            faulthandler.cancel_dump_traceback_later()
        where = f"call {nth} of {function}"
        strobe.trim(self.bystander)
        assert on_the_gpu() == self.held, where
        injected = counter("injected_failures")
        undestroyed = injected if re.match("(cublasLt|cudnn).*Destroy", function) else 0
        assert counter("library_objects") == undestroyed, where
        assert steps_of(traced) <= self.steps, where
        if not errors and not re.match(FOR_TRACING, function):
            assert steps_of(traced) == self.steps, where
        assert len(errors) <= injected, (where, errors)
        assert not (errors and function.startswith("cupti")), (where, errors)
        return errors if injected else None


@pytest.mark.parametrize("timing", ["cupti", "cuda_events"])
def test_no_failure_crashes_hangs_leaks_or_gives_a_wrong_answer(tmp_path, timing):
    """The short form fails the middle and the last call of each of the driver's functions."""
    with cupti_with(busy=timing == "cuda_events"):
        sweep = Sweep(tmp_path)
        functions = sweep.calls
        if timing == "cuda_events":
            functions = {name: n for name, n in functions.items() if name.startswith("cuEvent")}
        outcomes = []
        for function, calls in functions.items():
            short = {(calls + 1) // 2, calls} if re.match("cu[A-Z]", function) else {calls}
            for nth in count(1) if FULL_SIZE else sorted(short):
                if (errors := sweep.fail(function, nth)) is None:
                    break
                outcomes.append(errors)
    failed = sum(map(bool, outcomes))
    print(f"\n{timing}: {len(outcomes)} calls of {len(functions)} functions; {failed} were errors")
    assert len(outcomes) >= len(functions) >= 5
    assert timing == "cuda_events" or 0 < failed < len(outcomes)


# Registering, and all else that a process does once, up to its first recorded Run.
FIRST_USE = """
from simulator import counter, failing
from tracing import saved
model, feeds = one_node("Softmax", [normal(2, 3)])
expected, source = on_ort(model).run(None, feeds), model.SerializeToString()
def use(nth):
    with failing("", nth):
        try:
            session = strobe.session(source)
            with strobe.profile(session):
                assert_close(session.run(None, feeds), expected)
        except (strobe.StrobeError, ort.capi.onnxruntime_pybind11_state.Fail):
            pass
    return 0 if counter("injected_failures") else 2
result = []
while result[-1:] != [2]:
    if (child := os.fork()) == 0:
        raise SystemExit(use(len(result) + 1))
    result.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.skipif(not FULL_SIZE, reason="takes a process for each call")
def test_nor_does_a_failure_while_the_process_starts():
    *statuses, _ = in_new_process(FIRST_USE)
    print(f"\nfirst use: {len(statuses)} calls")
    assert set(statuses) == {0}
    assert len(statuses) > 50
