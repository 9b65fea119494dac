"""Running a model for `strobe profile`: a profiled pass, then an unprofiled one for latency."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from . import sessions
from .analysis import roofline
from .analysis.noise import yardstick_ns
from .analysis.reporting import analyse, report
from .analysis.results import Report
from .analysis.summaries import latencies
from .command_sessions import quiet_options, time_run
from .devices import Device, choose_device
from .errors import StrobeError
from .feeds import Feeds, InputRequest, make_feeds
from .graphs.ort_format import is_ort_format
from .graphs.steering import steering_notes
from .interrupts import finally_call, scratch_folder
from .progress import Progress
from .providers import ORT_CPU, session_on
from .recording import profile
from .traces.saving import append_note, copy_repaired, reserve_trace, writing_to
from .traces.trace import read_trace
from .traces.untrusted import Untrusted

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

# Enough for a median, and few enough to stay far from ONNX Runtime's cap on events.
_RUNS_FOR_DECLINED_NODES = 10


@dataclass
class Job:
    model: Path | bytes
    name: str
    inputs: InputRequest
    out: Path
    device: str
    provider: str | None
    runs: int
    warmup: int
    threads: int
    strict: bool
    optimise: bool
    provider_options: Mapping[str, str] = field(default_factory=dict)


@dataclass
class _Passes:
    trace: Path
    device: str
    feeds: Feeds
    profiled_ms: list[float]
    # After each profiled run, so that `strobe diff` can tell when the machine has changed.
    yardstick_ns: list[int]
    unprofiled_ms: list[float]
    warnings: list[str]
    declined_times: list[dict[str, object]] = field(default_factory=list)


def measure(job: Job, progress: Progress) -> Report:
    progress.stage("Loading the model")
    passes = _observe(job, job.provider, progress) if job.provider else _record(job, progress)
    # What only this command knows goes into the trace, so that `strobe report` says the same.
    note: dict[str, Any] = {
        "model": job.name,
        "device": passes.device,
        "inputs": {name: list(array.shape) for name, array in passes.feeds.items()},
        "warmup": job.warmup,
        "unprofiled_ms": [round(each, 6) for each in passes.unprofiled_ms],
        "declined_times": passes.declined_times,
        "settings": {"threads": job.threads, **job.provider_options},
    }
    if passes.device.startswith(("cpu", ORT_CPU)):
        note["yardstick_ns"] = passes.yardstick_ns
        progress.stage("Measuring the processor")
        note["ceilings"] = asdict(roofline.measured(job.threads))
    progress.stage("Reading the trace")
    trace = read_trace(passes.trace)
    trace.notes.append(Untrusted({"name": "strobe_profile", "args": note}))
    result = analyse([trace], None if is_ort_format(job.model) else job.model, None, None)
    note["attribution"] = asdict(result.evidence.attributions[0])
    with writing_to(job.out):
        append_note(passes.trace, "strobe_profile", note)

    profiled = float(np.median(passes.profiled_ms))
    result.latency_ms |= latencies(np.array(passes.unprofiled_ms) * 1e6) | {
        "profiled_median": profiled
    }
    result.overhead = profiled / result.latency_ms["median"] - 1
    result.trace = str(passes.trace)
    result.warnings[:0] = passes.warnings + steering_notes(job.model, passes.feeds, job.inputs)
    return result


def _options(job: Job, profile_in: Path | None = None) -> SessionOptions:
    options = quiet_options(job.optimise and not job.provider)
    options.intra_op_num_threads = job.threads
    if profile_in:
        options.enable_profiling = True
        options.profile_file_prefix = str(profile_in / "profile")
    return options


def _record(job: Job, progress: Progress) -> _Passes:
    device = choose_device(job.device, job.provider_options.get("device_id"))
    # The trace then shows what planning, compiling and tuning cost.
    cold = {"warm_up": "0", **job.provider_options}
    session = sessions.create(job.model, device, _options(job), job.strict, cold)
    feeds, warnings = make_feeds(session, job.inputs)
    with _new_trace(job) as path:
        recording = profile(session, path)

        def finish() -> None:
            recording.stop()
            if not recording.statistics()["runs"]:
                path.unlink(missing_ok=True)

        with finally_call(finish):
            profiled, yardstick = _profiled_pass(session, feeds, job, progress)
    unprofiled = _time_runs(session, feeds, job.runs, "Timing", progress)
    made = sessions.inspect(session)
    del session

    warnings = ([device.note] if device.note else []) + warnings + made["warnings"]
    passes = _Passes(path, made["device"], feeds, profiled, yardstick, unprofiled, warnings)
    if made["declined"]:
        warnings.append(sessions.describe_declined(made["declined"]))
        passes.declined_times = _time_declined(job, device, feeds, progress)
    return passes


def _time_declined(
    job: Job, device: Device, feeds: Feeds, progress: Progress
) -> list[dict[str, object]]:
    """Only ONNX Runtime's profiler sees the nodes that it runs itself."""
    with scratch_folder() as scratch:
        session = sessions.create(
            job.model, device, _options(job, scratch), False, job.provider_options
        )
        runs = 1 + min(job.runs, _RUNS_FOR_DECLINED_NODES)
        _time_runs(session, feeds, runs, "Timing declined nodes", progress)
        steps = report(session.end_profiling()).steps
    # A node that takes under a microsecond is shown as taking none.
    return [
        {"node": step.name, "op": step.op_name, "us": max(step.per_run_us, 0.5)}
        for step in steps
        if step.provider == ORT_CPU
    ]


def _observe(job: Job, provider: str, progress: Progress) -> _Passes:
    with scratch_folder() as scratch:
        options = _options(job, scratch)
        if job.strict and provider != ORT_CPU:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        session = session_on(provider, job.model, options, job.provider_options, observed=True)
        feeds, warnings = make_feeds(session, job.inputs)
        with _new_trace(job) as path:
            profiled, yardstick = _profiled_pass(session, feeds, job, progress)
            with writing_to(job.out):
                copy_repaired(Path(session.end_profiling()), path)
    unprofiled = _time_runs(session, feeds, job.runs, "Timing", progress)
    return _Passes(path, provider, feeds, profiled, yardstick, unprofiled, warnings)


def _profiled_pass(
    session: InferenceSession, feeds: Feeds, job: Job, progress: Progress
) -> tuple[list[float], list[int]]:
    _time_runs(session, feeds, job.warmup, "Warming up", progress)
    counted = progress.count("Profiling", job.runs)
    times = [(time_run(session, feeds), yardstick_ns()) for _ in counted]
    return [run for run, _ in times], [yardstick for _, yardstick in times]


def _time_runs(
    session: InferenceSession, feeds: Feeds, count: int, label: str, progress: Progress
) -> list[float]:
    return [time_run(session, feeds) for _ in progress.count(label, count)]


@contextmanager
def _new_trace(job: Job) -> Iterator[Path]:
    """An empty file, which a failure removes."""
    path = reserve_trace(job.out, Path(job.name).stem)

    def remove_if_empty() -> None:
        with suppress(FileNotFoundError):
            if not path.stat().st_size:
                path.unlink()

    try:
        with finally_call(remove_if_empty):
            yield path
    except StrobeError:
        path.unlink(missing_ok=True)
        raise
