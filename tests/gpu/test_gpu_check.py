"""`./dev gpu-check` on the simulated GPU, and the parts of it that only a real one would reach."""

import base64
import json
import math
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
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import harness
from gpu_check import (
    accuracy,
    contenders,
    journal,
    latency,
    machine,
    races,
    referee,
    report,
    runner,
    targets,
    tensorrt,
    timing,
    workloads,
)
from gpu_check.settings import Settings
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
    # In place of the other packages' wheels, which an earlier --prepare may have left elsewhere.
    others = folder / f"python{sysconfig.get_python_version()}"
    others.mkdir()
    zipfile.ZipFile(others / "nothing-0-py3-none-any.whl", "w").close()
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
        assert not re.search(r"seconds|\bms\b|ratio\b|\d\.\d+s\b", text)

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
        "models": 16,
        "sharing": 5,
        "tracing": 5,
        "latency": 4,
        "operators": 4,
    }
    assert statuses(saved["sections"]["fixtures"])["cuDNN's device properties"] == "skipped"
    assert [figure["measured"] for figure in saved["summary"].values()] == [None] * 4
    assert result.stdout.count("not measured") == 4
    models = saved["sections"]["models"]
    assert models["int8 encoder, float32, use_tf32=0"]["choices"]
    assert models["tuning, resnet"]["tuning"]["warm"]["choices"]
    errors = saved["sections"]["latency"]["resnet, float16, batch 1"]["errors"]
    assert "Strobe on float32 with precision=fp16, bound I/O" in errors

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


def run_section(folder, script, seconds=600, **options):
    file = folder / "journal"
    header = "import os, pathlib, signal; from gpu_check.journal import *\n"
    command = [sys.executable, "-c", f"{header}journal = pathlib.Path({str(file)!r})\n{script}"]
    variables = {**os.environ, "PYTHONPATH": str(ROOT / "tools")}
    deadline = time.monotonic() + seconds
    return runner.run_section(command, variables, file, folder / "log", deadline, **options)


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


def test_a_section_that_may_run_out_of_time_keeps_its_results_and_failures(tmp_path):
    journal.record(tmp_path / "journal", "built", "passed")
    journal.record(tmp_path / "journal", "building", "started")
    assert statuses(run_section(tmp_path, "signal.pause()", 0, may_run_out=True)) == {
        "built": "passed",
        "building": "skipped",
        journal.SECTION: "skipped",
    }
    (tmp_path / "journal").unlink()
    crashed = run_section(tmp_path, "os._exit(3)", may_run_out=True)
    assert statuses(crashed) == {journal.SECTION: "failed"}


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


def test_the_yolo_has_the_published_size_of_yolov8n():
    (yolo,) = (each for each in workloads.choose(False, False) if each.name == "yolo")
    model = onnx.load_model_from_string(yolo.model("float16"))
    onnx.checker.check_model(model, full_check=True)
    weights = {name for node in model.graph.node if node.op_type == "Conv" for name in node.input}
    sizes = [math.prod(each.dims) for each in model.graph.initializer if each.name in weights]
    assert sum(sizes) == 3_151_904
    assert yolo.expected(1).shape == (1, 84, 8400)


def timed(ratios):
    times = {name: {"milliseconds": 1, "ratio": ratio} for name, ratio in ratios.items()}
    return {"status": "passed", "times": times}


def test_the_summary_takes_the_best_rival_with_the_same_io():
    sections = {
        "machine": {},
        "latency": {
            "a, batch 1": timed(
                {
                    "Strobe without graphs, host I/O": 0.1,
                    "ORT CUDA, host I/O": 4,
                    "ORT CUDA, bound I/O": 3,
                    "ORT CUDA graphed, bound I/O": 0.5,
                    "ORT CUDA NHWC, bound I/O": 2,
                    "PyTorch eager, bound I/O": 0.2,
                    "PyTorch graphed, bound I/O": 0.9,
                }
            ),
            "a, four lengths in turn": timed(
                {"ORT CUDA, host I/O": 1, "ORT CUDA, bound I/O": 8, "PyTorch graphed, bound I/O": 3}
            ),
            "Strobe did not run": {
                "status": "passed",
                "times": {"ORT CUDA, host I/O": {"milliseconds": 1}},
            },
        },
        "tensorrt": {
            "a, batch 1": timed({"TensorRT graphed, bound I/O": 0.5}),
            "a, four lengths in turn": timed({"TensorRT, bound I/O": 0.98}),
            "b, batch 1": {"status": "skipped"},
        },
    }
    figures = targets.assess(sections)
    assert {key: (each["measured"], each["met"]) for key, each in figures.items()} == {
        "ort_cuda": (pytest.approx(2), True),
        "ort_cuda_mixed_lengths": (pytest.approx(8**0.5), True),
        "graphed_pytorch": (0.9, False),
        "tensorrt": (pytest.approx(0.7), None),
    }
    assert [line.split(":")[1].strip() for line in report.summarize_targets(figures).splitlines()][
        1:
    ] == [
        "2.00x over 2 case(s); target 1.5x, met",
        "2.83x over 1 case(s); target 2x, met",
        "0.90x over 2 case(s); target 1x, MISSED",
        "0.70x over 2 case(s); no target",
    ]
    assert report.has_passed(sections)


@pytest.fixture
def card(monkeypatch, tmp_path):
    """The quick settings on a made-up card, where Strobe takes 1 ms and the others 2."""

    def contender(race, *_, **__):
        return contenders.Contender(lambda: None, lambda: race.sized[-1].expected(race.batch))

    def with_pytorch(workload, *_):
        return contenders.Contender(lambda: None, lambda: workload.expected(1))

    def interleave(runs):
        return {name: [1 if name.startswith("Strobe") else 2] for name in runs}

    monkeypatch.setattr(machine, "is_simulated", lambda: False)
    monkeypatch.setattr(timing, "interleave", interleave)
    monkeypatch.setitem(
        sys.modules, "gpu_check.pytorch", SimpleNamespace(with_pytorch=with_pytorch)
    )
    for module in (latency, tensorrt):
        monkeypatch.setattr(module, "is_met", lambda _: True)
        monkeypatch.setattr(module, "with_strobe", contender)
    monkeypatch.setattr(latency, "with_strobe_in_half", contender)
    monkeypatch.setattr(latency, "with_ort_cuda", contender)
    monkeypatch.setattr(tensorrt, "with_session", lambda _, race, bound: contender(race))
    return Settings("", str(tmp_path / "journal"), str(tmp_path), quick=True, tests=[])


def run_cases(section, settings):
    file = Path(settings.out, section.__name__)
    journal.run_cases(section.cases(settings), file)
    return journal.read(file)


def test_each_contender_of_equal_precision_reaches_the_summary(card, monkeypatch):
    monkeypatch.setattr(tensorrt, "whole_session", lambda *_: None)
    sections = {"latency": run_cases(latency, card), "tensorrt": run_cases(tensorrt, card)}
    figures = targets.assess(sections)
    assert {key: (each["measured"], each["cases"]) for key, each in figures.items()} == {
        "ort_cuda": (pytest.approx(2), 4),
        "ort_cuda_mixed_lengths": (pytest.approx(2), 1),
        "graphed_pytorch": (2, 3),  # Without the decoder.
        "tensorrt": (pytest.approx(2), 4),
    }
    printed = report.summarize("latency", sections["latency"])
    assert re.search(r"PyTorch graphed with float16 weights, .*another precision", printed)


def test_a_wrong_contender_fails_its_case_and_an_unavailable_one_does_not(card):
    race, findings = races.choose(card)[0], {}

    def refuse():
        raise journal.UnavailableError("no graph")

    def giving(factor):
        return lambda: contenders.Contender(
            lambda: None, lambda: race.workload.expected(1) * factor
        )

    makers = {"wrong": giving(2), "absent": refuse, "right": giving(1)}
    with pytest.raises(RuntimeError, match=r"^wrong: the output is off[^;]*$"):
        referee.hold(race, makers, findings)
    assert list(findings["times"]) == ["right"]
    assert findings["unavailable"] == {"absent": "no graph"}


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_the_cpu_provider_does_not_pass_for_tensorrt(card):
    result = run_cases(tensorrt, card)["resnet, float16, batch 1"]
    assert result["status"] == "skipped"
    assert result["reason"].endswith("could not load its TensorrtExecutionProvider")


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_must_take_the_whole_model():
    def load(nodes):
        model = harness.parse(f"(float[n] x) => (float[m] y) {{ {nodes} }}")
        return tensorrt.whole_session(model.SerializeToString(), harness.CPU_PROVIDER, {})

    assert harness.CPU_PROVIDER in load("y = Neg(x)").get_providers()
    with pytest.raises(journal.UnavailableError, match=r"does not take Binarizer$"):
        load("minus = Neg(x) y = ai.onnx.ml.Binarizer(minus)")


def test_tensorrts_profile_spans_the_lengths(card):
    (mixed,) = (race for race in races.choose(card) if race.is_mixed)
    assert tensorrt.profile(mixed.requests()) == {
        "trt_profile_min_shapes": "input_ids:1x2,attention_mask:1x2",
        "trt_profile_opt_shapes": "input_ids:1x5,attention_mask:1x5",
        "trt_profile_max_shapes": "input_ids:1x8,attention_mask:1x8",
    }


def test_slow_tuning_is_reported_and_tuning_with_a_warm_cache_fails(card, monkeypatch):
    def on_cpu(model, **_):
        return ort.InferenceSession(model, providers=["CPUExecutionProvider"])

    def tune(*seconds):
        reports = ({"warnings": [], "choices": {}, "tuning_seconds": each} for each in seconds)
        monkeypatch.setattr(accuracy.strobe, "inspect", lambda _: next(reports))
        findings = {"status": "passed"}
        accuracy.cases(card)["tuning, resnet"](findings)
        return report.summarize("models", {"tuning": findings})

    monkeypatch.setattr(accuracy, "on_strobe", on_cpu)
    assert re.search(r"cold.* 2\.50 s; target 2 s, MISSED\n.*warm.*, met", tune(2.5, 0))
    with pytest.raises(AssertionError, match="with a warm cache"):
        tune(1, 0.01)
