"""`strobe report`: from traces to a Report."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from ..errors import StrobeError
from ..model_source import locate
from ..providers import ORT_CPU
from ..traces.trace import Array, Trace, read_trace
from ..wording import listed
from . import roofline
from .activity import Activity, interpret
from .attribution import Attribution, attribute, identity
from .findings import find
from .groups import GROUPINGS, add_up, module_of
from .results import Evidence, Report, TraceSummary
from .roofline import Ceilings
from .runs import RunTimes, count_warmup, time_runs
from .steps import Step, tabulate

if TYPE_CHECKING:
    from ..graphs.model import ModelSource

_RENAMED = re.compile(r"_nchwc$|_token_\d+$|Fusion/?$|^fused ")
_MOSTLY = 0.9


def report(
    *traces: str | os.PathLike[str],
    model: ModelSource | None = None,
    warmup: int | None = None,
    ceilings: Ceilings | Literal["measure"] | None = None,
) -> Report:
    """Where the time goes in traces of Strobe's or of ONNX Runtime's, merged if there are several.

    `model`, as for `session`, maps renamed and fused nodes back to its own. `warmup` is how many
    runs of each trace to set apart; by default the first and the slow ones after it. `ceilings`
    are for the roofline; "measure" takes those of this machine's CPU.
    """
    if not traces:
        raise StrobeError("there is nothing to report on; give at least one trace")
    source = locate(model)
    return analyse([read_trace(Path(path)) for path in traces], source, warmup, ceilings)


def analyse(
    traces: list[Trace],
    model: ModelSource | None,
    warmup: int | None,
    ceilings: Ceilings | Literal["measure"] | None,
) -> Report:
    activities = [interpret(trace) for trace in traces]
    all_times = [time_runs(activity) for activity in activities]
    measured = [_measured(*each, warmup) for each in zip(activities, all_times, strict=True)]
    times = RunTimes.joined([t.only(m) for t, m in zip(all_times, measured, strict=True)])
    table = tabulate(activities, all_times, measured)
    notes = [trace.note("strobe_profile") for trace in traces]
    saved = Attribution.from_note(notes[0].child("attribution"))
    attribution = saved if model is None else attribute(table, model)
    attribution.apply(table)

    steps = sorted(table.steps, key=lambda step: -step.per_run_us)
    for step in steps:
        step.module = module_of(step.chief)
    # The ceilings are the device's, so they say nothing of the nodes that fell back to the CPU.
    on_device = [step for step in steps if step.provider != ORT_CPU] or steps
    if roof := _ceilings(ceilings, traces[0], on_device):
        for step in on_device:
            roofline.place(step, roof)
    strangers = set(attribution.strangers)
    unattributed = [
        step.share
        for step, key in zip(table.steps, table.keys, strict=True)
        if not step.nodes or identity(key) in strangers
    ]
    lost = [trace.note("strobe_dropped") for trace in traces]
    warnings = [
        f"{activity.trace.path}: {warning}" if len(traces) > 1 else warning
        for activity in activities
        for warning in activity.warnings
    ]
    inputs = notes[0].child("inputs")
    result = Report(
        model=_distinct(map(_model_name, traces)) or _file_name(model),
        device=_distinct(map(_device_name, traces)),
        timing=_distinct(map(_timing, activities)),
        inputs={name: tuple(map(int, inputs.numbers(name))) for name in inputs},
        runs=sum(map(len, measured)),
        warmup=sum(int((~each).sum()) for each in measured),
        timed_runs=len(times.wall),
        latency_ms=latencies(times.wall / 1e6) | {"first": float(all_times[0].wall[0]) / 1e6},
        split_ms=_split(times),
        steps=steps,
        groups={grouping: add_up(steps, grouping) for grouping in GROUPINGS},
        findings=[],
        ceilings=roof,
        unattributed_share=min(1.0, sum(unattributed, 0.0)),
        outside_steps_share=1 - float(times.in_steps.sum() / max(times.wall.sum(), 1)),
        dropped_steps=sum(each.count("steps") for each in lost),
        dropped_records=sum(each.count("records") for each in lost),
        untimed_records=sum(each.count("untimed") for each in lost),
        unattributed_records=sum(each.count("unattributed") for each in lost),
        declined=_declined(traces),
        traces=_summaries(traces, all_times, measured, warnings),
        warnings=warnings,
        evidence=Evidence(activities, measured, times, table, attribution),
    )
    result.findings = find(result)
    warnings += _doubts(result, has_model=model is not None or "attribution" in notes[0])
    return result


def latencies(milliseconds: Array) -> dict[str, float]:
    low, median, high, p95 = np.percentile(milliseconds, (25, 50, 75, 95)).tolist()
    return {
        "median": median,
        "p95": p95,
        "min": float(milliseconds.min()),
        "max": float(milliseconds.max()),
        "mean": float(milliseconds.mean()),
        "spread": (high - low) / median if median else 0.0,
    }


def _measured(activity: Activity, times: RunTimes, warmup: int | None) -> Array:
    note, count = activity.trace.note("strobe_profile"), len(times.wall)
    if warmup is None:
        warmup = note.count("warmup") if "warmup" in note else count_warmup(activity, times)
        warmup = min(warmup, count - 1)
    if not 0 <= warmup < count:
        raise StrobeError(
            f"{activity.trace.path} has {count} run(s), so {warmup} cannot be warm-up; "
            f"give a warm-up from 0 to {count - 1}"
        )
    return np.arange(count) >= warmup


def _split(times: RunTimes) -> dict[str, float]:
    """That of the median run, or the mean of the middle two, so that it adds up to the median."""
    count = len(times.wall)
    middle = times.only(np.argsort(times.wall, kind="stable")[[(count - 1) // 2, count // 2]])
    parts = {
        "host": middle.wall - middle.device - middle.copies - middle.waiting,
        "copies": middle.copies,
        "device": middle.device,
        "waiting": middle.waiting,
    }
    return {name: float(part.mean()) / 1e6 for name, part in parts.items()}


def _ceilings(
    wanted: Ceilings | Literal["measure"] | None, trace: Trace, steps: list[Step]
) -> Ceilings | None:
    if wanted == "measure":
        return roofline.at_least(roofline.measured(), steps)
    if wanted and not (
        isinstance(wanted, Ceilings) and min(wanted.gflops, wanted.gbytes_per_s) > 0
    ):
        raise StrobeError(f'ceilings must be "measure" or two rates above 0, not {wanted}')
    if not wanted and (saved := Ceilings.from_note(trace.note("strobe_profile").child("ceilings"))):
        return roofline.at_least(saved, steps)
    return wanted or roofline.queried(trace.header.child("device")) or roofline.observed(steps)


def _distinct(texts: Iterable[str]) -> str:
    return listed(list(dict.fromkeys(filter(None, texts))))


def _model_name(trace: Trace) -> str:
    return trace.note("strobe_profile").text("model") or trace.header.child("model").text("name")


def _file_name(model: ModelSource | None) -> str:
    return "" if model is None or isinstance(model, bytes) else Path(model).name


def _device_name(trace: Trace) -> str:
    if name := trace.note("strobe_profile").text("device"):
        return name
    device = trace.header.child("device")
    kind, name = device.text("kind"), device.text("name")
    if name.startswith(f"{kind} ("):  # The CPU's name starts with its kind.
        return name
    if kind:
        kind += f":{device.text('ordinal')}" if "ordinal" in device else ""
        return f"{kind} ({name})" if name else kind
    return " + ".join(sorted({label.provider for label in trace.labels} - {""}))


def _timing(activity: Activity) -> str:
    """Which clock timed the steps."""
    trace = activity.trace
    if stated := trace.header.text("timing") or trace.note("strobe_timing").text("timing"):
        return stated
    if activity.on_gpu.any():
        return "cupti"
    return "host" if any(label.step or label.kind for label in trace.labels) else "ort"


def _declined(traces: list[Trace]) -> list[dict[str, str]]:
    nodes = [each for trace in traces for each in trace.header.children("declined")]
    rows = dict.fromkeys(
        (each.text("node"), each.text("op"), each.text("reason")) for each in nodes
    )
    return [{"node": node, "op": op, "reason": reason} for node, op, reason in rows]


def _summaries(
    traces: list[Trace], times: list[RunTimes], measured: list[Array], warnings: list[str]
) -> list[TraceSummary]:
    starts = [trace.start_unix_ns() for trace in traces]
    earliest = min((start for start in starts if start is not None), default=0)
    if len(traces) > 1 and None in starts:
        unplaced = [str(t.path) for t, start in zip(traces, starts, strict=True) if start is None]
        warnings.append(
            f"no wall clock is known for {listed(unplaced)}, so the timeline starts them with the "
            "earliest; keep the date in the name that ONNX Runtime gives a profile"
        )
    return [
        TraceSummary(
            path=str(trace.path),
            host=trace.header.text("host"),
            runs=len(chosen),
            warmup=int((~chosen).sum()),
            median_ms=float(np.median(time.wall[chosen])) / 1e6,
            offset_ms=0.0 if start is None else (start - earliest) / 1e6,
        )
        for trace, time, chosen, start in zip(traces, times, measured, starts, strict=True)
    ]


def _doubts(result: Report, has_model: bool) -> list[str]:
    traces = [activity.trace for activity in result.evidence.activities]
    doubts = []
    for trace in traces:
        if note := trace.header.text("timing_note") or trace.note("strobe_timing").text(
            "timing_note"
        ):
            doubts.append(f"steps are timed by CUDA events, with the gap before each: {note}")
    if not result.steps:
        doubts.append("the timed runs hold no step and no node, so only their latency is known")
    if result.dropped_steps or result.dropped_records:
        doubts.append(
            f"the recording filled up and lost {result.dropped_steps} step(s) and "
            f"{result.dropped_records} GPU record(s); record fewer runs, or raise its limit"
        )
    if len({_model_name(trace) for trace in traces} - {""}) > 1:
        doubts.append("the traces are of different models, so their latencies are mixed")
    if result.timed_runs == 1 and result.evidence.activities[0].starts_cold and not result.warmup:
        doubts.append("the only run is the session's first, which is slower than later ones")
    if not has_model and any(_RENAMED.search(step.name) for step in result.steps):
        doubts.append("ONNX Runtime has renamed or fused nodes; give --model to see your own names")
    if has_model and result.unattributed_share > _MOSTLY:
        doubts.append(
            "hardly any step names a node of the model: either the trace is of another model, or "
            "its nodes were inlined or compiled into partitions that hide them"
        )
    return list(dict.fromkeys(doubts))
