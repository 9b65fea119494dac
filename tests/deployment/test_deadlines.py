"""The run option strobe.deadline_ms."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnxruntime as ort
import pytest

import onnxruntime_ep_strobe as strobe
from compiled import stack
from gpu_counts import kernels_skipped
from harness import ON_GPU, assert_close, normal, on_ort, on_strobe, parse
from simulator import counts, needs_simulator, on_device
from tracing import saved

pytestmark = pytest.mark.both_devices

STOPPED = r"stopped after [\d.]+ ms, since its deadline was .*raise strobe\.deadline_ms"
FEEDS = {"h0": normal(3, 64)}


def within(milliseconds):
    options = ort.RunOptions()
    options.log_severity_level = 4
    options.add_run_config_entry("strobe.deadline_ms", str(milliseconds))
    return options


def test_a_run_past_its_deadline_fails_and_leaves_the_session_and_other_runs_alone():
    session, expected = on_strobe(stack(64)), on_ort(stack(64)).run(None, FEEDS)

    def run(number):
        if number % 3 != 0:
            return assert_close(
                session.run(None, FEEDS, within(" 1e6 ") if number % 2 else None), expected
            )
        with pytest.raises(Exception, match=STOPPED):
            session.run(None, FEEDS, within(1e-6))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, range(60)))
    assert strobe.inspect(session)["partitions"][0]["runs"] == 40


@pytest.mark.skipif(ON_GPU, reason="the simulated GPU would take minutes")
def test_it_stops_between_the_steps_of_one_partition():
    """All its steps are 300 GFLOP, which no two cores do in the time."""
    layers = " ".join(f"h{i + 1} = MatMul(h{i}, w)" for i in range(1200))
    model = parse(f"(float[512, 512] h0) => (h1200) {{ {layers} }}", w=np.eye(512, dtype="f4"))
    session = on_strobe(model)
    with strobe.profile(session) as recording, pytest.raises(Exception, match=STOPPED):
        session.run(None, {"h0": normal(512, 512)}, within(50))
    assert len(saved(recording).work()) < 1200


def test_it_ends_a_loop_that_would_not():
    model = parse(
        """(float[2] x, bool on) => (y) { y = Loop("", on, x) <body =
            b (int64 i, bool go, float[2] h) => (bool still, float[2] next) {
                still = Identity(go) next = Neg(h) }> }"""
    )
    with pytest.raises(Exception, match=STOPPED):
        on_strobe(model).run(None, {"x": normal(2), "on": np.array(True)}, within(30))


@pytest.mark.parametrize("text", ["0", "-5", "soon", "5ms", "1,5", "nan", " "])
def test_a_bad_deadline_is_refused(text):
    session = on_strobe(stack(64))
    with pytest.raises(Exception, match=r"strobe\.deadline_ms must be a number of milliseconds"):
        session.run(None, FEEDS, within(text))
    assert_close(session.run(None, FEEDS), on_ort(stack(64)).run(None, FEEDS))


@needs_simulator
def test_a_gpu_waits_only_within_a_long_run_with_a_deadline():
    layers = " ".join(f"h{i + 1} = MatMul(h{i}, w)" for i in range(12))
    model = parse(f"(float[n, 2048] h0) => (h12) {{ {layers} }}", w=normal(2048, 2048))

    def waits(rows, options):
        session, zeros = on_strobe(model), np.zeros((rows, 2048), np.float32)
        bound = session.io_binding()
        bound.bind_ortvalue_input("h0", on_device(zeros))
        bound.bind_ortvalue_output("h12", on_device(zeros))
        run = partial(session.run_with_iobinding, bound, options)
        with kernels_skipped():
            return [counts(run, "synchronisations", "cuGraphLaunch") for _ in range(3)][-1]

    assert waits(1, within(1e6)) == waits(1, None)
    free, bounded = waits(4096, None), waits(4096, within(1e6))
    assert free["cuGraphLaunch"] == 1
    assert bounded == {"synchronisations": free["synchronisations"] + 3, "cuGraphLaunch": 0}
