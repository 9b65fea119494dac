"""A full disk or a read-only folder costs only the kernel cache or the trace, with a message."""

import ctypes
import resource
import subprocess
from contextlib import contextmanager

import pytest

import onnxruntime_ep_strobe as strobe
from command import STROBE
from harness import ON_GPU, assert_close, check, normal, on_ort, on_strobe, one_node
from simulator import in_new_process
from tracing import MODEL, STEPS, Trace, nodes, rows, saved

pytestmark = pytest.mark.both_devices
with_a_kernel_cache = pytest.mark.skipif(not ON_GPU, reason="only a GPU has a kernel cache")
on_the_cpu = pytest.mark.skipif(ON_GPU, reason="the device makes no difference")


@contextmanager
def disk_with_room_for(size):
    """A write beyond it fails. Python ignores the signal that comes too."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def read_only(folder):
    """Root ignores permissions, so this thread, and those that it starts, do without privileges."""
    libc, version = ctypes.CDLL(None), 0x20080522
    header, before = (ctypes.c_uint32 * 2)(version, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, before) == 0
    plain = (ctypes.c_uint32 * 6)(*before)
    plain[0] &= ~(1 << 1)  # CAP_DAC_OVERRIDE, of the effective set.
    assert libc.capset(header, plain) == 0
    folder.chmod(0o555)
    try:
        yield
    finally:
        folder.chmod(0o755)
        libc.capset(header, before)


def serve(session, runs):
    feeds = rows(8)
    expected = on_ort(MODEL).run(None, feeds)
    for _ in range(runs):
        assert_close(session.run(None, feeds), expected)


def compile_in(folder, op):
    """How many kernels were compiled, and the warnings, once the answer has been checked."""
    found = strobe.inspect(check(*one_node(op, [normal(5)]), kernel_cache_dir=folder))
    return found["compilations"], found["warnings"]


@with_a_kernel_cache
def test_a_full_disk_costs_only_the_kernel_cache(tmp_path):
    """In a new process, since a log that fails to reach a file stays silent ever after."""
    code = f"""
import sys; sys.path.append("../endurance")
from test_disk_faults import compile_in, disk_with_room_for
with disk_with_room_for(100):
    result = compile_in({str(tmp_path)!r}, "Exp")
"""
    _, (warning,) = in_new_process(code)
    assert f"cannot write to the kernel cache '{tmp_path}'" in warning
    assert list(tmp_path.iterdir()) == []
    assert compile_in(tmp_path, "Exp") == (1, [])


@with_a_kernel_cache
def test_a_read_only_kernel_cache_is_still_read(tmp_path):
    assert compile_in(tmp_path, "Exp") == (1, [])
    with read_only(tmp_path):
        assert compile_in(tmp_path, "Exp") == (0, [])
        compiled, (warning,) = compile_in(tmp_path, "Neg")
    assert compiled == 1
    assert "set the option kernel_cache_dir" in warning
    assert len(list(tmp_path.iterdir())) == 1


def test_a_full_disk_costs_a_streamed_trace_no_run_and_no_record(tmp_path):
    session, path = on_strobe(MODEL), tmp_path / "trace.json"
    serve(session, 1)
    with disk_with_room_for(5000):
        recording = strobe.profile(session, path)
        serve(session, 30)
        with pytest.raises(strobe.StrobeError, match=r"File too large.*save the recording there"):
            recording.stop()
    assert Trace(path).header["format"] == 2
    assert saved(recording).runs() == list(range(2, 32))


@on_the_cpu
def test_a_full_disk_costs_a_flight_recorder_one_save(tmp_path):
    session, path = on_strobe(MODEL), tmp_path / "trace.json"
    path.write_text("earlier")
    with strobe.profile(session, last_runs=20) as recording:
        serve(session, 20)
        with disk_with_room_for(5000), pytest.raises(strobe.StrobeError, match="disk with room"):
            recording.save(path)
        assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")
        serve(session, 5)
        recording.save(path)
    assert Trace(path).runs() == list(range(6, 26))


@on_the_cpu
@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_records_dropped_for_want_of_a_temporary_file_are_told(tmp_path, monkeypatch, fault):
    session, feeds = on_strobe(MODEL), rows(8)
    with monkeypatch.context() as patch:
        patch.setenv("TMPDIR", str(tmp_path))
        with disk_with_room_for(5000) if fault == "full" else read_only(tmp_path):
            recording = strobe.profile(session, max_bytes=64 << 10)
            for _ in range(2000):
                session.run(None, feeds)
            with pytest.raises(strobe.StrobeError, match=f"dropped.*set TMPDIR.*{tmp_path}"):
                recording.stop()
    serve(session, 1)
    trace, dropped = saved(recording), recording.statistics()["dropped_steps"]
    assert trace.losses() == {"steps": dropped}
    assert nodes(trace.work()) == STEPS * (2000 - dropped // len(STEPS))


@on_the_cpu
def test_a_read_only_folder_refuses_the_trace_at_once(tmp_path):
    session = on_strobe(MODEL)
    with read_only(tmp_path), pytest.raises(strobe.StrobeError, match="Permission denied; choose"):
        strobe.profile(session, tmp_path / "trace.json")
    serve(session, 1)


@on_the_cpu
@pytest.mark.parametrize("arguments", [[], ["--provider=CPUExecutionProvider"]])
def test_the_command_says_that_the_disk_is_full(tmp_path, arguments):
    (tmp_path / "m.onnx").write_bytes(MODEL.SerializeToString())
    command = [STROBE, "profile", "m.onnx", "--dim=n=8"]
    with disk_with_room_for(0):
        finished = subprocess.run(
            [*command, "--out=traces", *arguments],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
            restore_signals=False,
        )
    assert finished.returncode == 2, finished.stderr
    assert "strobe: error: " in finished.stderr
    assert "room" in finished.stderr
    assert list(tmp_path.glob("traces/*")) == []
