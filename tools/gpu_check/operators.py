"""The operator suite on the GPU, through pytest, whose workers are replaced when they crash."""

import os
from pathlib import Path

import pytest

from . import machine
from .journal import SECTION, read, record
from .settings import ROOT, Settings

_SUITE = (
    "onnx_suite",
    "decoding",
    "block_quantized",
    "narrow_weights",
    "narrow_caches",
    "experts",
    "linear_attention",
    "random",
    "diffusion",
    "exports",
    "plan_cache",
    "empty_attention_rows",
    "exact_values",
    "ort_options",
    "opsets",
    "numerics",
    "contractions",
    "fusion",
    "attention_fusion",
    "tensor_cores",
    "gpu_steps",
    "partitioning",
    "run_errors",
    "random_graphs",
)
_QUICK_SUITE = ("fusion", "run_errors")
_QUICK_TESTS_PER_FILE = 2
# The simulator needs longer than the budget for all of them, and `./dev test` runs them there.
_SIMULATED_TESTS_PER_FILE = 8
# Each worker has a CUDA context, which costs about half a gigabyte with its libraries.
_MAX_WORKERS = 12
_MAX_CRASHES = 200
_LONGEST_TRACEBACK = 3000


class _Recorder:
    """A pytest plugin, in the process that directs the workers."""

    def __init__(self, journal: Path) -> None:
        self.journal = journal

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        record(self.journal, nodeid, "started")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        name = report.nodeid
        if isinstance(report, pytest.SubtestReport):
            name += f" [{report.context.msg}]"
        if report.failed:
            text = report.longreprtext
            reason = getattr(getattr(report.longrepr, "reprcrash", None), "message", text)
            record(self.journal, name, "failed", reason=reason, trace=text[-_LONGEST_TRACEBACK:])
        elif report.skipped:
            why = report.longrepr[2] if isinstance(report.longrepr, tuple) else "expected to fail"
            record(self.journal, name, "skipped", reason=why)
        elif report.when == "call":
            record(self.journal, name, "passed")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            record(self.journal, report.nodeid, "failed", reason=report.longreprtext)


def run(settings: Settings) -> None:
    journal = Path(settings.journal)
    if read(journal):
        record(journal, SECTION, "failed", reason="pytest itself died; see the log")
        return
    os.environ |= {"STROBE_DEVICE": "cuda", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    os.environ.pop("PYTEST_ADDOPTS", None)  # The caller's could leave tests out, or print times.
    workers = 1 if settings.quick else min(len(os.sched_getaffinity(0)), _MAX_WORKERS)
    arguments = [
        *("-p", "xdist.plugin", "-p", "gpu_check.pytest_worker", "-p", "no:cacheprovider"),
        f"--numprocesses={workers}",
        f"--max-worker-restart={_MAX_CRASHES}",
        "--maxschedchunk=1",  # A test that hangs then holds up only one other.
        "--continue-on-collection-errors",
        "--tb=short",
        "-qq",  # This drops the closing line, which gives a time.
        *_selection(settings),
    ]
    status = pytest.main(arguments, [_Recorder(journal)])
    has_failure = any(result["status"] == "failed" for result in read(journal).values())
    if status == pytest.ExitCode.OK or (status == pytest.ExitCode.TESTS_FAILED and has_failure):
        record(journal, SECTION, "passed")
    else:
        reason = f"pytest ended with {pytest.ExitCode(status).name}; see the log"
        record(journal, SECTION, "failed", reason=reason)


def _selection(settings: Settings) -> list[str]:
    def files(names: tuple[str, ...]) -> list[str]:
        return [str(next(ROOT.glob(f"tests/*/test_{name}.py"))) for name in names]

    if settings.tests:
        return settings.tests
    if settings.quick:
        return [*files(_QUICK_SUITE), f"--tests-per-file={_QUICK_TESTS_PER_FILE}"]
    if machine.is_simulated():
        # Without ONNX's suite, where each test is dozens of cases.
        return [*files(_SUITE[1:]), f"--tests-per-file={_SIMULATED_TESTS_PER_FILE}"]
    return files(_SUITE)
