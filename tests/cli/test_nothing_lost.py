"""What the commands do to files when they are misused, fail or are interrupted."""

import contextlib
import json
import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnxruntime_ep_strobe as strobe
from command import STROBE, profile_json, strobe_command
from harness import normal, on_strobe, parse
from onnxruntime_ep_strobe.feeds import read_arrays


def model():
    return parse("(float[n, 4] x) => (y) { a = MatMul(x, w) y = Tanh(a) }", w=normal(4, 4))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(folder / "m.ort")
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    ort.InferenceSession(model().SerializeToString(), options, ["CPUExecutionProvider"])
    external = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(model(), folder / "m.bin", "protobuf", **external)
    with (folder / "inputs").open("wb") as file:
        np.savez(file, x=normal(2, 4))
    (folder / "soft").symlink_to("weights")
    (folder / "hard").hardlink_to(folder / "m.bin")
    Path(profile_json(folder, "m.bin")["trace"]).rename(folder / "trace")
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "arguments",
    [
        "profile m.bin --inputs inputs --csv inputs",
        "profile m.bin --html weights",
        "profile m.bin --html soft",
        "profile m.bin --csv hard",
        "profile --html m.ort",
        "profile --html page --csv ./page",
        "report trace --csv trace",
        "report trace --model m.bin --html m.bin",
        "report trace --model m.bin --html soft",
    ],
)
def test_no_output_replaces_what_is_read(folder, arguments):
    before = contents(folder)
    result = strobe_command(folder, *arguments.split())
    assert (result.returncode, "would overwrite" in result.stderr) == (2, True)
    assert contents(folder) == before


def test_a_failed_write_leaves_the_old_file(folder, tmp_path):
    (tmp_path / "page.html").write_text("old")
    result = subprocess.run(
        [STROBE, "report", folder / "trace", "--html", tmp_path / "page.html"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, "cannot write" in result.stderr) == (2, True)
    assert contents(tmp_path) == {tmp_path / "page.html": b"old"}


def test_a_link_a_mode_and_a_pipe_stay_what_they_are(folder, tmp_path):
    (tmp_path / "page").touch(0o600)
    (tmp_path / "link").symlink_to("page")
    result = strobe_command(
        tmp_path, "report", folder / "trace", "--html=link", "--csv=/dev/stdout"
    )
    assert result.stdout.startswith('\ufeff"')
    assert (tmp_path / "link").is_symlink()
    assert "<html" in (tmp_path / "page").read_text()
    assert (tmp_path / "page").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_any_damage_to_an_npz_is_one_message(tmp_path, save):
    save(path := tmp_path / "in.npz", x=normal(40, 4))
    whole, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for at in random.integers(0, len(whole), 300):
        path.write_bytes(whole[:at] + random.bytes(2) + whole[at + 2 :])
        try:
            read_arrays(path)
        except strobe.StrobeError as error:
            refused += "numpy.savez" in str(error)
    assert refused > 200


def test_an_ort_file_is_called_what_it_is(folder, tmp_path):
    assert profile_json(tmp_path, folder / "m.ort")["steps"]
    (tmp_path / "renamed.onnx").write_bytes((folder / "m.ort").read_bytes())
    for arguments in (["check", folder / "m.ort"], ["profile", "renamed.onnx"]):
        result = strobe_command(tmp_path, *arguments)
        assert (result.returncode, "ONNX Runtime's .ort format" in result.stderr) == (2, True)


def test_a_summary_names_its_device_once():
    session = on_strobe(model())
    with strobe.profile(session) as recording:
        session.run(None, {"x": normal(2, 4)})
    assert recording.summary().device == strobe.inspect(session)["device"]


ENDLESS = "(float[n, 1] x) => (y) { t = Transpose(x) a = Add(x, t) b = Sin(a) y = ReduceSum(b) }"


def interrupted(folder, is_under_way, *arguments):
    """The traces that Ctrl-C leaves. Without it, the command would run for many minutes."""
    onnx.save(parse(ENDLESS), folder / "m.onnx")
    (folder / "tmp").mkdir()
    command = [STROBE, "profile", "m.onnx", "--device=auto", "--threads=1", *arguments]
    with subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder / "tmp")},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        try:
            while not any(map(is_under_way, folder.glob("strobe-out/*"))):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    assert process.wait(0.05) is None
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
    assert not [path for path in folder.glob("tmp/*") if path.is_dir()]
    return list(folder.glob("strobe-out/*"))


def test_ctrl_c_ends_a_run_and_leaves_no_empty_trace(tmp_path):
    assert interrupted(tmp_path, Path.exists, "--dim=n=500000", "--runs=1000") == []


def test_nor_with_another_provider(tmp_path):
    arguments = ["--dim=n=300", "--runs=1000000000", "--provider=CPUExecutionProvider"]
    assert interrupted(tmp_path, Path.exists, *arguments) == []


def test_the_runs_before_ctrl_c_are_kept(tmp_path):
    def has_a_run(path):
        return b'"Run"' in path.read_bytes()

    (trace,) = interrupted(tmp_path, has_a_run, "--dim=n=300", "--runs=1000000000")
    assert json.loads(trace.read_text())["traceEvents"]
    assert strobe.report(trace).runs > 0
