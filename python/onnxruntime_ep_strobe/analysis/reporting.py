"""`strobe report`: from traces to a Report."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ..errors import StrobeError
from ..model_source import locate
from ..names import module_of
from ..providers import ORT_CPU
from ..traces.outline import Outline
from ..traces.trace import Trace, read_trace
from ..traces.untrusted import Untrusted
from ..wording import listed
from . import roofline
from .activity import Activity, NoRunsError, interpret
from .attribution import Attribution, attribute, identity
from .findings import find
from .groups import GROUPINGS, add_up
from .memory import follow_memory, weights_of
from .models import Model
from .modules import find_modules
from .replicas import find_slowdown
from .results import Evidence, Report, TraceSummary
from .roofline import Ceilings
from .selection import select
from .steps import StepTable, tabulate, weigh
from .summaries import (
    items_per_s,
    latency_of,
    summarise_sessions,
    summarise_spans,
    summarise_workloads,
)
from .traffic import Traffic, find_traffic

if TYPE_CHECKING:
    from ..graphs.model import ModelSource

_RENAMED = re.compile(r"_nchwc$|_token_\d+$|Fusion/?$|^fused |^_inlfunc_")
_MOSTLY = 0.9


def report(
    *traces: str | os.PathLike[str] | Mapping[str, bytes],
    model: ModelSource | None = None,
    warmup: int | None = None,
    ceilings: Ceilings | Literal["measure"] | None = None,
    session: int | str | None = None,
    workload: int | str | None = None,
) -> Report:
    """Where the time goes in traces of Strobe's or of ONNX Runtime's, merged if there are several.

    A folder stands for the traces in it, and a mapping gives names to what `Recording.to_bytes`
    returned. `model`, as for `session`, maps renamed and fused nodes back to its own.
    `warmup` is how many runs of each session to set apart; by default the first and the slow ones
    after it. `ceilings` are for the roofline; "measure" takes those of this machine's CPU.
    `session` and `workload` narrow the report, by an index or a part of a name.
    """
    source = locate(model)
    if not (read := [trace for given in traces for trace in _read(given)]):
        raise StrobeError("there is nothing to report on; give at least one trace")
    return analyse(read, source, warmup, ceilings, session, workload)


def _read(given: str | os.PathLike[str] | Mapping[str, bytes]) -> list[Trace]:
    if isinstance(given, Mapping):
        return [_read_bytes(str(name), content) for name, content in given.items()]
    return [read_trace(path) for path in trace_files([Path(given)])]


def _read_bytes(name: str, content: bytes) -> Trace:
    if not isinstance(content, bytes):
        raise StrobeError(
            f"the trace {name!r} is a {type(content).__name__}; give Recording.to_bytes()"
        )
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "trace.json")).write_bytes(content)
        try:
            trace = read_trace(file)
        except StrobeError as error:
            raise StrobeError(str(error).replace(str(file), name)) from error
    trace.path = Path(name)
    return trace


def trace_files(paths: Iterable[Path]) -> list[Path]:
    files = []
    for path in paths:
        inside = sorted(path.iterdir()) if path.is_dir() else []
        inside = [each for each in inside if each.name.lower().endswith((".json", ".json.gz"))]
        if path.is_dir() and not inside:
            raise StrobeError(f"the folder {path} holds no .json file; give the path of a trace")
        files += inside or [path]
    return files


def analyse(
    traces: list[Trace],
    model: ModelSource | None,
    warmup: int | None,
    ceilings: Ceilings | Literal["measure"] | None,
    session: int | str | None = None,
    workload: int | str | None = None,
) -> Report:
    activities, idle = _interpret_all(traces)
    traffic = find_traffic(activities, warmup)
    workloads = summarise_workloads(traffic)
    selection = select(traffic, workloads, session, workload)
    table = tabulate(traffic)
    warnings = [
        f"{activity.trace.path}: {warning}" if len(traces) > 1 else warning
        for activity in activities
        for warning in activity.warnings
    ]
    warnings += [f"{trace.path} holds no run" for trace in idle]
    attributions, has_model = _attribute_all(traffic, table, model, warnings)
    weigh(table)

    order = sorted(range(len(table.steps)), key=lambda at: -table.steps[at].per_run_us)
    steps, rank = [table.steps[at] for at in order], np.argsort(order).tolist()
    named = [_name_modules(*each) for each in zip(traffic.models, attributions, strict=True)]
    outlines, modules = [each[0] for each in named], [each[1] for each in named]
    for step in steps:
        step.module = modules[step.session].get(step.chief) or module_of(step.chief)
    timing = _distinct(timing for each in activities for timing in _timings(each))
    roof = _place_on_roofline(ceilings, traffic, table, 1000 if "ort" in timing else 0)
    strangers = [set(each.strangers) for each in attributions]
    unattributed = [
        step.share
        for step, keys in zip(table.steps, table.keys, strict=True)
        if not step.nodes or identity(keys[0]) in strangers[step.session]
    ]

    sessions, recorded_ms, outside_share = summarise_sessions(traffic)
    memories = follow_memory(traffic, table, rank)
    for each, weights in zip(sessions, weights_of(traffic), strict=True):
        each.weights_bytes = weights
    for shown, memory in zip(workloads, memories, strict=True):
        if memory:
            shown.peak_bytes = memory.peak_bytes
            memory.weights_bytes = sessions[shown.session].weights_bytes or 0
    chosen, times = traffic.chosen, traffic.times
    present = np.unique(traffic.model[chosen]).tolist()
    largest = max(filter(None, memories), key=lambda each: each.peak_bytes, default=None)
    all_weights = sum(sessions[at].weights_bytes or 0 for at in present)
    counted = np.isin(traffic.range, traffic.range[chosen]) if selection else chosen | True
    only = [traffic.workloads[at] for at in np.unique(traffic.workload[chosen])]
    lost = [trace.note("strobe_dropped") for trace in traces]
    result = Report(
        model=_distinct(traffic.models[at].name for at in present) or _file_name(model),
        device=_distinct(traffic.models[at].device for at in present),
        timing=timing,
        inputs=only[0].inputs if len(only) == 1 and only[0].is_recorded else {},
        runs=int(counted.sum()),
        warmup=int((counted & traffic.is_warmup).sum()),
        timed_runs=int(chosen.sum()),
        latency_ms=latency_of(traffic, chosen) | {"first": float(times.wall[counted][0]) / 1e6},
        split_ms=_split(traffic),
        steps=steps,
        groups={grouping: add_up(steps, grouping) for grouping in GROUPINGS},
        findings=[],
        ceilings=roof,
        unattributed_share=min(1.0, sum(unattributed, 0.0)),
        outside_steps_share=1
        - float(times.in_steps[chosen].sum() / max(times.wall[chosen].sum(), 1)),
        dropped_steps=sum(each.count("steps") for each in lost),
        dropped_records=sum(each.count("records") for each in lost),
        untimed_records=sum(each.count("untimed") for each in lost),
        unattributed_records=sum(each.count("unattributed") for each in lost),
        declined=_declined(traffic, present),
        traces=_summaries(traffic, warnings),
        warnings=warnings,
        sessions=sessions,
        workloads=workloads,
        spans=summarise_spans(traffic, idle),
        recorded_ms=recorded_ms,
        outside_share=outside_share,
        typical_ms=traffic.typical(times.wall) / 1e6,
        items_per_s=items_per_s(traffic, chosen),
        memory=largest and replace(largest, weights_bytes=all_weights),
        selection=selection,
        evidence=Evidence(traffic, table, rank, memories, attributions, outlines, modules),
    )
    result.findings = find(result)
    warnings += _doubts(result, has_model)
    return result


def _interpret_all(traces: list[Trace]) -> tuple[list[Activity], list[Trace]]:
    """With the traces that have no runs, such as that of a process that only starts workers."""
    activities, idle, refusals = [], [], []
    for trace in traces:
        try:
            activities.append(interpret(trace))
        except NoRunsError as error:
            idle.append(trace)
            refusals.append(error)
    if not activities:
        raise refusals[0]
    return activities, idle


def _attribute_all(
    traffic: Traffic, table: StepTable, given: ModelSource | None, warnings: list[str]
) -> tuple[list[Attribution], list[bool]]:
    """For each model, with whether it was at hand."""
    models, found, was_known = traffic.models, [], []
    meant = [
        len(models) == 1 or Path(each.sessions[0].of_model("name")).name == _file_name(given)
        for each in models
    ]
    if given is not None and not any(meant):
        if any(each.sessions[0].of_model("name") for each in models):
            names = listed([each.name for each in models])
            warnings.append(f"the model is not used, since its file is called as none of {names}")
        else:
            meant = [True] * len(models)
    for at, model in enumerate(models):
        rows = [row for row, step in enumerate(table.steps) if step.session == at]
        note = model.sessions[0].trace.note("strobe_profile")
        attribution = Attribution.from_note(note.child("attribution"))
        is_known = "attribution" in note
        if rows and given is not None and meant[at]:
            attribution, is_known = attribute(table, rows, given), True
        elif rows and (file := _observed_file(model)):
            with contextlib.suppress(StrobeError):  # It is no longer a model.
                attribution, is_known = attribute(table, rows, file), True
        if "graphs" in model.facts and not model.is_observed:
            attribution.graphs = []  # The trace's own has the nodes of functions too.
        attribution.apply(table, rows)
        found.append(attribution)
        was_known.append(is_known)
    return found, was_known


def _observed_file(model: Model) -> Path | None:
    """The model of a session in which ONNX Runtime renamed nodes, if it is on this machine."""
    session = model.sessions[0]
    is_here = session.trace.header.text("host") == socket.gethostname()
    path = Path(session.of_model("path"))
    return path if is_here and model.is_observed and path.is_file() else None


def _name_modules(model: Model, attribution: Attribution) -> tuple[Outline, dict[str, str]]:
    outline = Outline(list(map(Untrusted, attribution.graphs)) or model.facts.children("graphs"))
    noted = model.facts.child("modules")
    return outline, find_modules(outline, attribution.modules or {n: noted.text(n) for n in noted})


def _split(traffic: Traffic) -> dict[str, float]:
    """The median, in the proportions of each workload's median run, weighted by their runs."""
    times, grouped = traffic.times.only(traffic.chosen), traffic.by_workload(traffic.times.wall)
    parts = {
        "host": times.wall - times.device - times.copies - times.waiting,
        "copies": times.copies,
        "device": times.device,
        "waiting": times.waiting,
    }
    lower, upper = grouped.middle(), grouped.middle(upper=True)
    whole = grouped.mean_of(times.wall[lower] + times.wall[upper])
    scale = float(np.median(times.wall)) / whole if whole else 0
    return {
        n: grouped.mean_of(part[lower] + part[upper]) * scale / 1e6 for n, part in parts.items()
    }


def _place_on_roofline(
    wanted: Ceilings | Literal["measure"] | None, traffic: Traffic, table: StepTable, tick_ns: int
) -> Ceilings | None:
    """The ceilings are of one device, that with the most time, and say nothing of the others."""
    if wanted not in (None, "measure") and not (
        isinstance(wanted, Ceilings) and min(wanted.gflops, wanted.gbytes_per_s) > 0
    ):
        raise StrobeError(f'ceilings must be "measure" or two rates above 0, not {wanted}')
    time = np.bincount(traffic.model[traffic.chosen], traffic.times.wall[traffic.chosen])
    chief = traffic.models[int(np.argmax(time))]
    alike = [model.device == chief.device for model in traffic.models]
    here = np.array([alike[step.session] for step in table.steps], bool)
    accelerated = here & np.array([step.provider != ORT_CPU for step in table.steps], bool)
    here = accelerated if accelerated.any() else here
    widths = np.array([roofline.dot_width(step, chief.device) for step in table.steps], int)
    best = roofline.observed(table.cells, here[table.cells.step], widths[table.cells.step], tick_ns)
    saved = Ceilings.from_note(chief.sessions[0].trace.note("strobe_profile").child("ceilings"))
    if isinstance(wanted, Ceilings):
        roof: Ceilings | None = wanted
    elif known := roofline.measured() if wanted else saved:
        roof = roofline.at_least(known, best)
    else:
        roof = roofline.queried(chief.facts.child("device")) or best
    if roof:
        roof = roofline.with_dot_products(roof, table.steps, chief.device)
    for step, is_here in zip(table.steps, here, strict=True):
        if roof and is_here:
            # Another provider does not say whether it rounds, and ONNX Runtime's does by default.
            may_round = step.type == "f32" and not step.provider.startswith("Strobe")
            if (
                may_round
                and "tf32" in roof.gflops_by_type
                and re.search("MatMul|Gemm|Conv", step.op_name)
            ):
                step.type = "tf32"
            roofline.place(step, roof)
    return roof


def _distinct(texts: Iterable[str]) -> str:
    return listed(list(dict.fromkeys(filter(None, texts))))


def _file_name(model: ModelSource | None) -> str:
    return "" if model is None or isinstance(model, bytes) else Path(model).name


def _timings(activity: Activity) -> list[str]:
    """Which clocks timed the steps."""
    trace = activity.trace
    stated = [
        each.text("timing") for each in (*activity.sessions.values(), trace.note("strobe_timing"))
    ]
    if any(stated):
        return stated
    if activity.on_gpu.any():
        return ["cupti"]
    return ["host" if any(label.step or label.kind for label in trace.labels) else "ort"]


def _declined(traffic: Traffic, models: list[int]) -> list[dict[str, Any]]:
    rows = dict.fromkeys(
        (each.text("node"), each.text("op"), each.text("reason"), at)
        for at in models
        for session in traffic.models[at].sessions
        for each in session.facts.children("declined")
    )
    return [dict(zip(("node", "op", "reason", "session"), row, strict=True)) for row in rows]


def _summaries(traffic: Traffic, warnings: list[str]) -> list[TraceSummary]:
    traces = [activity.trace for activity in traffic.activities]
    starts = [trace.start_unix_ns() for trace in traces]
    earliest = min((start for start in starts if start is not None), default=0)
    if len(traces) > 1 and None in starts:
        unplaced = [str(t.path) for t, start in zip(traces, starts, strict=True) if start is None]
        warnings.append(
            f"no wall clock is known for {listed(unplaced)}, so the timeline starts them with the "
            "earliest; keep the date in the name that ONNX Runtime gives a profile"
        )
    summaries = []
    for at, (trace, start) in enumerate(zip(traces, starts, strict=True)):
        wall, warm = traffic.times.wall[traffic.runs_of(at)], traffic.is_warmup[traffic.runs_of(at)]
        summaries.append(
            TraceSummary(
                path=str(trace.path),
                host=trace.header.text("host"),
                runs=len(wall),
                warmup=int(warm.sum()),
                median_ms=float(np.median(wall[~warm])) / 1e6,
                offset_ms=0.0 if start is None else (start - earliest) / 1e6,
                pid=trace.header.count("pid") or None,
                slowdown=slowdown.factor if (slowdown := find_slowdown(traffic, at)) else None,
            )
        )
    return summaries


def _doubts(result: Report, has_model: list[bool]) -> list[str]:
    traffic, doubts = result.evidence.traffic, []
    cold = []
    for at, activity in enumerate(traffic.activities):
        for facts in (*activity.sessions.values(), activity.trace.note("strobe_timing")):
            if note := facts.text("timing_note"):
                doubts.append(f"steps are timed by CUDA events, with the gap before each: {note}")
        sessions, firsts = np.unique(activity.run_session, return_index=True)
        cold += (firsts[np.array(activity.starts_cold)[sessions]] + traffic.first_runs[at]).tolist()
    cold = [run for run in cold if traffic.chosen[run]]
    if not result.steps:
        doubts.append("the timed runs hold no step and no node, so only their latency is known")
    if result.dropped_steps or result.dropped_records:
        doubts.append(
            f"the recording filled up and lost {result.dropped_steps} step(s) and "
            f"{result.dropped_records} GPU record(s); record fewer runs, or raise its limit"
        )
    if cold and result.timed_runs == 1:
        doubts.append("the only run is the session's first, which is slower than later ones")
    elif alone := [at for at in traffic.range[cold] if result.workloads[at].timed_runs == 1]:
        names = listed([result.workloads[at].name for at in alone], "; ")
        doubts.append(f"a session's first run, which is slower than later ones, is all of {names}")
    if any(not has_model[step.session] and _RENAMED.search(step.name) for step in result.steps):
        doubts.append("ONNX Runtime has renamed or fused nodes; give --model to see your own names")
    if any(has_model) and result.unattributed_share > _MOSTLY:
        doubts.append(
            "hardly any step names a node of the model: either the trace is of another model, or "
            "its nodes were compiled into partitions that hide them"
        )
    return list(dict.fromkeys(doubts))
