"""A flight recorder that saves itself."""

import re
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import onnxruntime_ep_strobe as strobe
from harness import ON_GPU, normal, on_strobe, parse
from simulator import in_new_process
from tracing import MODEL, STEPS, Trace, nodes, rows

pytestmark = pytest.mark.both_devices


def saving(session, out, above_ms=0, last_runs=5):
    return strobe.profile(session, last_runs=last_runs, save_above_ms=above_ms, out=out)


def traces_in(folder):
    return sorted((Trace(file) for file in folder.iterdir()), key=Trace.runs)


def wait_for(recording, key):
    deadline = time.monotonic() + 60
    while not recording.statistics()[key]:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_slow_run_is_saved_with_those_before_it(tmp_path):
    session = on_strobe(
        parse(
            """(int64 trips, float[4] x) => (y) { y = Loop(trips, "", x) <body = body
            (int64 i, bool go, float[4] v) => (bool on, float[4] w) {
            on = Identity(go) w = Neg(v) }> }"""
        )
    )

    def run(trips):
        start = time.perf_counter()
        session.run(None, {"trips": np.array(trips), "x": normal(4)})
        return (time.perf_counter() - start) * 1000

    trips, earlier = 16, 2
    run(1)
    while run(trips) < 300:
        trips, earlier = 2 * trips, earlier + 1
    with saving(session, tmp_path / "slow", 100, last_runs=3) as recording:
        for each in [1] * 5 + [trips] + [1] * 50:
            run(each)
        wait_for(recording, "saved_traces")
    # A busy machine may make another Run slow too.
    traces = traces_in(tmp_path / "slow")
    assert [earlier + 4, earlier + 5, earlier + 6] in [each.runs() for each in traces]
    assert all(each.of("Run")[-1]["dur"] > 100_000 for each in traces)


def test_fast_runs_save_nothing(tmp_path):
    session = on_strobe(MODEL)
    with saving(session, tmp_path / "a" / "b", 3_600_000) as recording:
        session.run(None, rows(2))
    assert list((tmp_path / "a" / "b").iterdir()) == []
    assert recording.statistics().items() >= {"runs": 1, "slow_runs": 0, "saved_traces": 0}.items()


def test_a_storm_is_rationed_and_each_file_has_its_run_whole(tmp_path):
    session, runs = on_strobe(MODEL), 50 if ON_GPU else 2000
    session.run(None, rows(2))
    start = time.monotonic()
    with saving(session, tmp_path, last_runs=1) as recording:
        for _ in range(runs):
            session.run(None, rows(2))
    traces = traces_in(tmp_path)
    assert len(traces) <= 3 + (time.monotonic() - start) // 10
    assert [each.runs() for each in traces[:3]] == [[2], [3], [4]]
    assert all(nodes(each.work()) == STEPS for each in traces)
    expected = {"slow_runs": runs, "saved_traces": len(traces), "save_error": ""}
    assert recording.statistics().items() >= expected.items()
    assert len(strobe.report(tmp_path).steps) == len(STEPS)


def test_processes_share_a_folder_and_finish_their_files_as_they_exit(tmp_path):
    program = f"""import os, tracing
session = on_strobe(tracing.MODEL)
kept = [strobe.profile(session, last_runs=5, save_above_ms=0, out={str(tmp_path)!r}) for _ in "ab"]
session.run(None, tracing.rows(2))
result = os.getpid()"""
    processes = [in_new_process(program) for _ in range(2)]
    assert sorted(each.header["pid"] for each in traces_in(tmp_path)) == sorted(2 * processes)


def test_the_folder_stays_where_it_was_and_is_made_again(tmp_path, monkeypatch):
    session = on_strobe(MODEL)
    monkeypatch.chdir(tmp_path)
    with saving(session, "slow/"):
        shutil.rmtree("slow")
        monkeypatch.chdir(tmp_path.parent)
        session.run(None, rows(2))
    (file,) = (tmp_path / "slow").iterdir()
    assert re.fullmatch(r"slow-\d+-\d+-\w{8}\.json", file.name)


def test_a_failed_save_fails_no_run_and_is_raised_at_the_end(tmp_path):
    session = on_strobe(MODEL)
    recording = saving(session, out := tmp_path / "slow")
    out.rmdir()
    out.touch()
    session.run(None, rows(2))
    wait_for(recording, "save_error")
    session.run(None, rows(2))
    with pytest.raises(strobe.StrobeError, match="slow Run was not saved: cannot write the trace"):
        recording.stop()
    assert recording.summary().runs == 2


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"last_runs": None}, "together"),
        ({"save_above_ms": None}, "together"),
        ({"out": None}, "together"),
        ({"path": "trace.json"}, "leave out the path"),
        *(({"save_above_ms": bad}, "from 0 up") for bad in (-1, float("nan"), "200", True)),
        ({"out": 7}, "path of a folder"),
        ({"out": ""}, "give that of a folder"),
        ({"out": "file"}, "cannot make the folder 'file'"),
        ({"out": "file/below"}, "cannot make the folder"),
        ({"out": "/proc"}, "cannot write the trace in '/proc'"),
    ],
)
def test_bad_arguments_are_refused_at_once(changed, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    arguments = {"last_runs": 5, "save_above_ms": 1, "out": "slow"} | changed
    with pytest.raises(strobe.StrobeError, match=message):
        strobe.profile(on_strobe(MODEL), **arguments)
    assert [each.name for each in tmp_path.iterdir()] == ["file"]
