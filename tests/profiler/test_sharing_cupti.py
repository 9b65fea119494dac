"""Recording beside torch.profiler, whose use of CUPTI is played here call for call."""

import pytest

from simulator import in_new_process, needs_simulator, simulated_environment
from tracing import STEPS

pytestmark = [needs_simulator, pytest.mark.both_devices]

TORCH = """
import ctypes, sys, types
from tracing import *

session = on_strobe(MODEL)
session.run(None, rows(8))
cupti = ctypes.CDLL("libcupti.so.13")
# Copies, fills, driver and runtime calls, kernels, correlations; and one that Strobe does not use.
KINDS = 1, 2, 4, 5, 10, 39, 38
torch = sys.modules["torch.autograd.profiler"] = types.SimpleNamespace(_is_profiler_enabled=False)
room, delivered = ctypes.create_string_buffer(1 << 20), []
size, pointer = ctypes.c_size_t, ctypes.c_void_p

@ctypes.CFUNCTYPE(None, ctypes.POINTER(pointer), ctypes.POINTER(size), ctypes.POINTER(size))
def lend(buffer, length, most):
    buffer[0], length[0], most[0] = ctypes.addressof(room), len(room), 0

@ctypes.CFUNCTYPE(None, pointer, ctypes.c_uint32, pointer, size, size)
def take(context, stream, buffer, length, valid):
    delivered.append(valid)

def subscribe():
    assert cupti.cuptiSubscribe(ctypes.byref(pointer()), None, None) == 0

def start():
    torch._is_profiler_enabled = True
    assert cupti.cuptiActivityRegisterCallbacks(lend, take) == 0
    for kind in KINDS:
        assert cupti.cuptiActivityEnable(kind) == 0

def stop():
    for kind in KINDS:
        assert cupti.cuptiActivityDisable(kind) == 0
    assert cupti.cuptiActivityFlushAll(1) == 0
    torch._is_profiler_enabled = False
"""
RESULT = (
    '\nresult = trace.header["timing"], nodes(trace.work()), trace.losses(), sum(delivered) > 0'
)


def outcome(code, release):
    variables = simulated_environment(STROBE_SIM_CUPTI=release)
    return in_new_process(TORCH + code + RESULT, **variables)


@pytest.mark.parametrize("release", ["13.0", "13.2"])
def test_an_old_one_stays_subscribed_after_its_trace_and_is_no_obstacle(release):
    code = "subscribe(); start(); stop(); trace = record(session, rows(8))"
    assert outcome(code, release) == ["cupti", STEPS, {}, False]


@pytest.mark.parametrize(
    ("release", "before"), [("13.0", ""), ("13.2", "sys.modules.pop('torch.autograd.profiler')")]
)
def test_a_new_one_traces_without_subscribing_and_keeps_its_records(release, before):
    code = f"{before}\nstart(); trace = record(session, rows(8)); stop()"
    assert outcome(code, release) == ["cuda_events", STEPS, {}, True]


@pytest.mark.parametrize("release", ["13.0", "13.2"])
def test_one_that_starts_later_is_not_stopped_and_the_loss_is_counted(release):
    code = """
with strobe.profile(session) as recording:
    start()
    session.run(None, rows(8))
trace = saved(recording)
cupti.cuptiActivityFlushAll(1)
delivered.clear()
session.run(None, rows(8))
stop()
"""
    _, steps, losses, still_traces = outcome(code, release)
    assert (steps, still_traces) == ([], True)
    assert losses["records"] > 0


def test_tracing_resumes_after_one_has_come_and_gone():
    code = """
import time
kinds, most, count = (ctypes.c_int * 64)(), ctypes.c_uint32(64), ctypes.c_uint32()
with strobe.profile(session) as recording:
    start()
    stop()
    deadline = time.monotonic() + 120
    while count.value < len(KINDS) - 1 and time.monotonic() < deadline:
        time.sleep(0.01)
        cupti.cuptiActivityGetEnabledKinds(None, kinds, ctypes.byref(most), ctypes.byref(count))
    session.run(None, rows(8))
trace = saved(recording)
"""
    assert outcome(code, "13.2")[:3] == ["cupti", STEPS, {}]
