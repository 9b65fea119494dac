"""Many Runs and many sessions, after which a process holds what it held near their start."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import onnxruntime_ep_strobe as strobe
from endurance import FULL_SIZE, heap_bytes, on_the_gpu, resident_bytes, threads_and_files
from harness import assert_close, ints, normal, on_ort, on_strobe, parse, plans_built
from simulator import bound, counts, needs_simulator
from tracing import finish, nodes, profiling, saved

pytestmark = pytest.mark.both_devices

MODEL = parse(
    """(float[n, 8] x, int64[1] i) => (y) {
        w = Neg(matrix) a = MatMul(x, w) b = Softmax(a) c = MatMul(b, matrix) d = Softmax(c)
        y = Gather<axis=1>(d, i)
    }""",
    matrix=normal(8, 8),
)
THREADS, PHASES, LAST_RUNS, MAX_ROWS = 4, 10, 50, 40
RUNS, SESSIONS = (100_000, 1_000) if FULL_SIZE else (1_200, 20)
# Over five phases. At full size the heap's allowance is less than malloc's smallest block for each
# Run.
HEAP_GROWTH, RESIDENT_GROWTH = 1 << 20, 16 << 20


def feeds_of(rows, index=3):
    return {"x": normal(rows, 8), "i": ints(index)}


def sample(**more):
    return {"heap": heap_bytes(), "resident": resident_bytes(), **on_the_gpu(), **more}


def growth(samples, name):
    """From the most of the first three to the least of the last three, as buffers come and go."""
    values = [each[name] for each in samples]
    return min(values[-3:]) - max(values[:3])


def assert_host_is_flat(samples, heap_growth=HEAP_GROWTH):
    print(*(f"\n{name:>14}: {[each[name] for each in samples]}" for name in samples[0]))
    if FULL_SIZE:
        assert growth(samples, "heap") < heap_growth
        assert growth(samples, "resident") < RESIDENT_GROWTH


def test_runs_from_four_threads_with_changing_shapes_and_a_flight_recorder():
    """Some Runs fail, and some bring a third family of shapes to a cache with room for two."""
    session, oracle = on_strobe(MODEL, max_plans=2), on_ort(MODEL)
    cases = [(feeds := feeds_of(rows), oracle.run(None, feeds)[0]) for rows in range(MAX_ROWS + 1)]
    for feeds, _ in cases:
        session.run(None, feeds)
    alone, planned = strobe.inspect(session)["memory"]["peak"], plans_built(session)
    each = RUNS // PHASES // THREADS

    def serve(seed):
        # Each shape comes five times, so that a GPU captures and replays graphs.
        rows = np.random.default_rng(seed).integers(2, MAX_ROWS + 1, each // 5).repeat(5)
        rows[::250] = seed % 2
        for turn, (feeds, expected) in enumerate(cases[count] for count in rows):
            if turn % 100 == 7:
                with pytest.raises(Fail, match="index 8 is out of range"):
                    session.run(None, feeds | {"i": ints(8)})
            else:
                assert np.abs(session.run(None, feeds)[0] - expected).max(initial=0) < 1e-5

    samples = []
    with strobe.profile(session, last_runs=LAST_RUNS) as recording:
        for phase in range(PHASES):
            with ThreadPoolExecutor(THREADS) as pool:
                list(pool.map(serve, range(phase * THREADS, (phase + 1) * THREADS)))
            trace = saved(recording)
            assert len(trace.runs()) == LAST_RUNS
            assert ["y"] in nodes(trace.work())
            held = strobe.inspect(session)["memory"]["held"]
            samples.append(sample(held=held, recorded=recording.statistics()["peak_bytes"]))
        assert recording.statistics()["runs"] == RUNS
    assert_host_is_flat(samples)
    assert planned < plans_built(session) < planned + RUNS // 10
    assert samples[-1]["held"] <= 2 * THREADS * alone
    assert samples[-1]["recorded"] < LAST_RUNS * 20_000


@needs_simulator
def test_a_thread_for_each_request_reuses_streams_arenas_and_graphs():
    """ORT gives each thread a stream, and releases it after the thread has ended."""
    session, feeds = on_strobe(MODEL), feeds_of(4)
    expected = on_ort(MODEL).run(None, feeds)

    def serve():
        for _ in range(30):
            with ThreadPoolExecutor(1) as pool:
                assert_close(pool.submit(session.run, None, feeds).result(), expected)

    serve()
    # ORT may see a thread's end late, and so need one stream more.
    found = counts(serve, "cuStreamCreate", "cuGraphInstantiateWithFlags", "cuGraphLaunch")
    assert found["cuStreamCreate"] <= 2
    assert found["cuGraphInstantiateWithFlags"] <= 6
    assert found["cuGraphLaunch"] >= 26


@needs_simulator
def test_a_long_run_of_another_session_holds_up_no_memory():
    """The simulated GPU does an unsynchronised Run's work only when someone waits for it."""
    slow, quick, feeds = on_strobe(MODEL), on_strobe(MODEL), feeds_of(4)
    expected, options = on_ort(MODEL).run(None, feeds), ort.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    binding, (output,) = bound(slow, feeds)
    for _ in range(3):
        quick.run(None, feeds)

    def serve():
        for _ in range(20):
            assert_close(quick.run(None, feeds), expected)

    assert counts(lambda: slow.run_with_iobinding(binding, options), "launches") == {"launches": 0}
    assert counts(serve, "allocations") == {"allocations": 0}
    assert_close([output.numpy()], expected)


def test_sessions_come_and_go(tmp_path):
    """Every other one is in ORT's profile, and each is recorded."""
    cases = [(feeds := feeds_of(rows), on_ort(MODEL).run(None, feeds)) for rows in (2, 3, 3, 3)]

    def live(is_profiled):
        session = on_strobe(MODEL, profiling(tmp_path) if is_profiled else None)
        with strobe.profile(session, last_runs=LAST_RUNS if is_profiled else None) as recording:
            for feeds, expected in cases:
                assert_close(session.run(None, feeds), expected)
        assert recording.statistics()["runs"] == len(cases)
        assert not is_profiled or finish(session)

    samples, held = [], []
    for _ in range(PHASES):
        for number in range(SESSIONS // PHASES):
            live(number % 2)
        samples.append(sample())
        held.append(on_the_gpu() | threads_and_files())
    assert_host_is_flat(samples, 15 << 10)
    assert held[-1] == held[0]
