"""`./dev gpu-check` on the simulated GPU, and the parts of it that only a real one would reach."""

import base64
import json
import os
import re
import runpy
import subprocess
import sys
import sysconfig
import time
import zipfile
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

from gpu_check import accuracy, journal, report, runner, timing
from places import ROOT

BUILD = Path(os.environ.get("STROBE_BUILD", ROOT / "build/dev"))
environment = runpy.run_path(str(ROOT / "tests/sim/simulate.py"))["environment"]

PLANTED_TESTS = """
import ctypes, os
from gpu_check.nvidia import context_is_broken, driver
def test_wrong(): assert 1 + 1 == 3
def test_crash(): os.kill(os.getpid(), 9)
def test_parts(subtests):
    for part in "ab":
        with subtests.test(part): assert part == "b"
def test_breaks_cuda():
    driver().sim_fail(b"cuCtxSynchronize", ctypes.c_int64(1), ctypes.c_int64(1000))
    assert not context_is_broken()
def test_has_cuda_again(): assert not context_is_broken()
def test_device(): assert os.environ["STROBE_DEVICE"] == "cuda"
"""


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """The installed package as a wheel again. This Python has whatever else is needed."""
    folder = tmp_path_factory.mktemp("wheels")
    with zipfile.ZipFile(folder / "onnxruntime_ep_strobe-0-py3-none-any.whl", "w") as wheel:
        for file in metadata.files("onnxruntime-ep-strobe"):
            if file.parts[0].startswith("onnxruntime_ep_strobe") and file.suffix != ".pyc":
                wheel.write(file.locate(), file)
    return folder


def gpu_check(wheels, out, *arguments, **variables):
    simulated = environment(BUILD, Path(sysconfig.get_path("platlib")))
    variables |= {"OUT": str(out), "OPENBLAS_NUM_THREADS": "1"}  # Its idle threads spin.
    # As on a real machine, NVRTC is nowhere but in this Python's own packages.
    variables["LD_LIBRARY_PATH"] = str(BUILD / "sim")
    command = [sys.executable, ROOT / "dev", "gpu-check", "--wheels", wheels, *arguments]
    return subprocess.run(command, env=simulated | variables, capture_output=True, text=True)


def statuses(cases):
    return {name.split("::")[-1]: case["status"] for name, case in cases.items()}


def test_it_passes_on_the_simulated_gpu_and_gives_no_times(prepared, tmp_path):
    (tmp_path / "cudnn_device.json").write_text("from an earlier run")
    result = gpu_check(prepared, tmp_path, "--quick", PYTEST_ADDOPTS="--durations=0")
    assert result.returncode == 0, result.stdout + result.stderr

    files = {file.name: file.read_text() for file in tmp_path.iterdir()}
    assert set(files) == {
        "report.json",
        "log.txt",
        "cublaslt_heuristics.json",
        "cupti_buffers.json",
    }
    for text in [result.stdout, *files.values()]:
        assert not re.search(r"milliseconds|\bms\b|ratio\b|\d\.\d+s\b", text)

    saved = json.loads(files["report.json"])
    assert saved["passed"]
    assert saved["gpu"]["name"].startswith("Simulated")
    for library in ("driver_cuda", "nvrtc", "cublaslt", "cudnn", "onnxruntime"):
        assert re.fullmatch(r"\d+(\.\d+)+", saved["versions"][library])
    passes = {
        name: list(statuses(cases).values()).count("passed")
        for name, cases in saved["sections"].items()
    }
    assert passes == {
        "machine": 2,
        "fixtures": 1,
        "models": 11,
        "sharing": 5,
        "tracing": 5,
        "latency": 3,
        "operators": 4,
    }
    assert statuses(saved["sections"]["fixtures"])["cuDNN's device properties"] == "skipped"

    buffers = json.loads(files["cupti_buffers.json"])
    assert any(name.startswith("strobe_") for name in buffers["names"].values())
    assert all(len(base64.b64decode(each)) % 8 == 0 for each in buffers["buffers"])

    heuristics = json.loads(files["cublaslt_heuristics.json"])
    assert heuristics["gpu"]["simulated"]
    assert {bool(answer["candidates"]) for answer in heuristics["answers"]} == {True, False}


def test_the_suite_goes_on_past_a_failure_and_a_crash(prepared, tmp_path):
    planted = tmp_path / "test_planted.py"
    planted.write_text(PLANTED_TESTS)
    result = gpu_check(prepared, tmp_path, "--quick", "--only", "operators", "--tests", planted)
    assert result.returncode == 1
    assert re.search(r"failed: \S*test_wrong: assert", result.stdout), result.stdout
    saved = json.loads((tmp_path / "report.json").read_text())
    assert not saved["passed"]
    assert statuses(saved["sections"]["operators"]).items() >= {
        ("test_wrong", "failed"),
        ("test_crash", "failed"),
        ("test_parts [a]", "failed"),
        ("test_parts [b]", "passed"),
        ("test_breaks_cuda", "failed"),
        ("test_has_cuda_again", "passed"),
        ("test_device", "passed"),
    }


def test_without_a_gpu_it_fails_and_says_why(prepared, tmp_path):
    result = gpu_check(prepared, tmp_path, CUDA_VISIBLE_DEVICES="-1")
    assert result.returncode == 1
    assert re.search("failed: gpu: .*GPU", result.stdout), result.stdout
    assert list(json.loads((tmp_path / "report.json").read_text())["sections"]) == ["machine"]


def test_without_wheels_it_says_what_to_run(tmp_path):
    result = gpu_check(tmp_path, tmp_path)
    assert result.returncode == 1
    assert "./dev gpu-check --prepare" in result.stderr


def run_section(folder, script, seconds=600):
    file = folder / "journal"
    header = "import os, pathlib, signal; from gpu_check.journal import *\n"
    command = [sys.executable, "-c", f"{header}journal = pathlib.Path({str(file)!r})\n{script}"]
    variables = {**os.environ, "PYTHONPATH": str(ROOT / "tools")}
    return runner.run_section(command, variables, file, folder / "log", time.monotonic() + seconds)


def test_a_section_goes_on_past_a_failure_and_a_crash(tmp_path):
    script = """run_cases({
        "wrong": lambda found: found.update(seen=1) or 1 / 0,
        "crash": lambda found: os.kill(os.getpid(), 9),
        "right": lambda found: None,
    }, journal)"""
    assert run_section(tmp_path, script) == {
        "wrong": {"status": "failed", "reason": "ZeroDivisionError: division by zero", "seen": 1},
        "crash": {"status": "failed", "reason": "the process was killed (Killed) during this case"},
        "right": {"status": "passed"},
    }


@pytest.mark.parametrize(
    ("script", "seconds", "reason"),
    [
        ("signal.pause()", 0, "budget ran out with cases left"),
        ("import absent", 600, "exited with status 1 with cases left"),
        ("run_cases({}, journal); os._exit(3)", 600, "exited with status 3 after the last case"),
    ],
)
def test_a_section_that_ends_badly_is_a_failure(tmp_path, script, seconds, reason):
    result = run_section(tmp_path, script, seconds)[journal.SECTION]
    assert result["status"] == "failed"
    assert reason in result["reason"]


@pytest.mark.parametrize("wrong", [1.001, np.nan])
def test_a_wrong_output_is_noticed(wrong):
    with pytest.raises(AssertionError, match="the output is off"):
        accuracy.checked_error(np.array([0, wrong]), np.array([0.0, 1.0]), "float32", use_tf32=0)


def test_contenders_take_turns_and_are_summarized_as_ratios():
    costs = []
    runs = {"ours": lambda: costs.append(1), "theirs": lambda: costs.append(3)}
    turns = timing.interleave(runs, clock=lambda: sum(costs) / 1000)
    assert costs != sorted(costs)
    times = {name: timing.compare(own, turns["ours"]) for name, own in turns.items()}
    summary = report.summarize("latency", {"model": {"status": "passed", "times": times}})
    assert re.search(r"ours +1\.000 +1\.00x\n +theirs +3\.000 +3\.00x", summary)
