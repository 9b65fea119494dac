"""A report's events, laid out in the rows of a timeline and packed for the page."""

from typing import Any

import numpy as np

from ...traces.trace import Array, Label
from ..activity import Activity, Role
from ..intervals import depths, in_outer_first_order
from ..results import Report
from .page_data import packed

_LEVELS = {
    "Span": 0,
    "Run": 1,
    "Session": 1,
    "Control": 2,
    "Stage": 3,
    "Node": 3,
    "Launch": 4,
    "Kernel": 5,
}
_OTHER_LEVEL = 6
_DEEPEST = 7
# A canvas may be no higher than about 16,000 pixels.
_MAX_LANES = 300


def _level(label: Label) -> int:
    """Kinds of events that nest get rows of their own. -1 is for those that say nothing."""
    if label.category != "Span" and label.name.endswith(
        ("_fence_before", "_fence_after", "Executor::Execute")
    ):
        return -1
    return _LEVELS.get(label.category, _OTHER_LEVEL)


def _track_names(activity: Activity) -> list[str]:
    trace = activity.trace
    given = {
        (note.text("pid"), note.text("tid")): note.child("args").text("name")
        for note in trace.notes
        if note.text("name") == "thread_name"
    }
    on_gpu = np.bincount(trace.track, activity.on_gpu, len(trace.tracks)) > 0
    return [
        given.get((track.text("pid"), track.text("tid")))
        or (f"GPU stream {track.text('stream')}" if gpu else f"thread {track.text('tid')}")
        for track, gpu in zip(trace.tracks, on_gpu, strict=True)
    ]


def _lanes(activity: Activity) -> list[tuple[str, Array]]:
    """The name of each row's track, and its events in the order of their starts."""
    trace, names = activity.trace, _track_names(activity)
    level = np.array([_level(label) for label in trace.labels])[trace.label]
    # An observed node is drawn once, as its finer event.
    observed = {label.parent for label in trace.labels if label.kind == "node"}
    level[trace.where([label.name in observed for label in trace.labels])] = -1
    # ONNX Runtime rounds starts down, so neighbours seem to overlap by up to a microsecond.
    slack = 0 if "format" in trace.header else 1000
    shown = np.flatnonzero(level >= 0)
    number = {name: at for at, name in enumerate(names)}
    track = np.array([number[name] for name in names])[trace.track] + activity.on_gpu * len(names)
    key = (track * (_OTHER_LEVEL + 1) + level)[shown]
    order = np.argsort(key, kind="stable")
    lanes = []
    for events in np.split(shown[order], np.flatnonzero(np.diff(key[order])) + 1)[:_MAX_LANES]:
        events = events[in_outer_first_order(trace.start[events], trace.duration[events])]
        start, length = trace.start[events], trace.duration[events] - slack
        depth = np.clip(depths(start, start + np.maximum(length, 1)), 0, _DEEPEST)
        lanes += [(names[trace.track[events[0]]], events[depth == d]) for d in np.unique(depth)]
    return lanes


def timeline(report: Report) -> dict[str, Any]:
    """`events` holds, for all lanes in turn: each start's distance from the last in nanoseconds as
    float64, then each duration as float32, then each index into `kinds` as int32."""
    evidence = report.evidence
    traffic, ranks = evidence.traffic, [*evidence.rank, -1]
    lanes: list[dict[str, object]] = []
    kinds: list[tuple[str, str, int, str]] = []
    none: Array = np.zeros(0)
    starts, durations, kind_of = [none], [none], [none]
    for activity, summary, models, step_of in zip(
        traffic.activities,
        report.traces,
        traffic.model_of_session,
        evidence.table.step_of,
        strict=True,
    ):
        trace, offset = activity.trace, summary.offset_ms * 1e6
        # Events are of one kind if they have the same label and step, or are spans with equal args.
        variant = np.where(activity.role == Role.SPAN, trace.detail, step_of + 1)
        _, first, kind = np.unique(trace.label.astype(np.int64) << 32 | variant, True, True)
        source = f"{_source(report, activity)}: " if len(report.traces) > 1 else ""
        for name, events in _lanes(activity)[: _MAX_LANES - len(lanes)]:
            lanes.append({"track": source + name, "count": len(events)})
            starts.append(trace.start[events] + offset)
            durations.append(trace.duration[events])
            kind_of.append(kind[events] + len(kinds))
        for event in first.tolist():
            label, role = trace.labels[trace.label[event]], Role(activity.role[event])
            name = label.name.removesuffix("_kernel_time")
            if role == Role.RUN:
                name = report.sessions[models[label.session]].model or name
            args = trace.details[trace.detail[event]].child("args").members
            note = ", ".join(f"{key}={value}" for key, value in args.items())
            kinds.append((name, role.name.lower(), ranks[step_of[event]], note))
    return {
        "lanes": lanes,
        "kinds": kinds,
        "is_cut": len(lanes) == _MAX_LANES,
        "events": packed(
            np.diff(np.concatenate(starts), prepend=0).astype("<f8"),
            np.concatenate(durations).astype("<f4"),
            np.concatenate(kind_of).astype("<i4"),
        ),
    }


def _source(report: Report, activity: Activity) -> str:
    """What tells this trace from the report's others."""
    header = activity.trace.header
    if len({each.host for each in report.traces}) == len(report.traces) and "host" in header:
        return header.text("host")
    return f"process {header.text('pid')}" if "pid" in header else activity.trace.path.name
