"""A trace of either format, as columns of events and what the file says about itself."""

import contextlib
import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import StrobeError
from .native import parse
from .untrusted import Untrusted

Array = NDArray[Any]

NEWEST_FORMAT = 2
_ORT_EVENT_CAP = 1_000_000
_ORT_CATEGORIES = ("Session", "Node")
_WHAT_TO_GIVE = "give a trace from strobe.profile, or from SessionOptions.enable_profiling"


@dataclass(frozen=True, slots=True)
class Label:
    """What an event is. All executions of one thing share a label."""

    category: str
    name: str
    # Its number, in a format that has several.
    session: str
    kind: str
    op_name: str
    provider: str
    nodes: tuple[str, ...]
    # The index of a step of Strobe's in its plan, and its name.
    step: str
    step_name: str
    # The event of ONNX Runtime's within which this work was queued.
    parent: str
    waits: bool
    # Whether it computed constants for a new plan.
    planning: bool


@dataclass
class Trace:
    """Times are nanoseconds from the trace's own start. Each array has an entry for each event."""

    path: Path
    start: Array
    duration: Array
    # These three are -1 where the event does not say.
    parent_start: Array
    launch: Array
    run: Array
    # Indices into the lists below.
    track: Array
    label: Array
    detail: Array
    tracks: list[Untrusted]
    labels: list[Label]
    details: list[Untrusted]
    # Empty in ONNX Runtime's format.
    header: Untrusted
    notes: list[Untrusted]
    repaired: int
    warnings: list[str]

    def note(self, name: str) -> Untrusted:
        """The args of the latest event of that name among those that describe the trace."""
        named = [note for note in self.notes if note.text("name") == name]
        return max(reversed(named), key=lambda n: n.number("ts"), default=Untrusted({})).child(
            "args"
        )

    def sessions(self) -> dict[str, Untrusted]:
        """What is known of each session that has events. In older formats the header says it."""
        said = [note.child("args") for note in self.notes if note.text("name") == "strobe_session"]
        known = {each.text("session"): each for each in said}
        numbers = [label.session for label in self.labels if label.category != "Span"]
        return {number: known.get(number, self.header) for number in numbers}

    def where(self, chosen: list[bool]) -> Array:
        """From a flag for each label to one for each event."""
        flags: Array = np.array(chosen, bool)[self.label]
        return flags

    def start_unix_ns(self) -> int | None:
        if start := self.header.count("start_unix_ns"):
            return start
        for note in self.notes:
            if parent_unix_us := note.child("args").count("ort_correlation_id"):
                return (parent_unix_us - note.child("args").count("parent_ts")) * 1000
        # ONNX Runtime names its file after the local time at which profiling began.
        if named := re.search(r"(\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d)(?:_(\d{3}))?", self.path.name):
            with contextlib.suppress(ValueError, OverflowError, OSError):
                seconds = int(datetime.strptime(named[1], "%Y-%m-%d_%H-%M-%S").timestamp())
                return seconds * 10**9 + int(named[2] or 0) * 10**6
        return None


def read_trace(path: Path) -> Trace:
    parsed = parse(path)
    tables = Untrusted(parsed.tables)
    trace = Trace(
        path=path,
        **parsed.columns,
        tracks=tables.children("tracks"),
        labels=[_label(each) for each in tables.children("labels")],
        details=tables.children("details"),
        header=tables.child("metadata").child("strobe"),
        notes=tables.children("notes"),
        repaired=tables.count("repaired"),
        warnings=[],
    )
    _check_origin(trace, tables)
    trace.warnings = _losses(trace, tables)
    return trace


def _label(fields: Untrusted) -> Label:
    return Label(
        category=fields.text("cat"),
        name=fields.text("name"),
        session=fields.text("session"),
        kind=fields.text("kind"),
        op_name=fields.text("op_name", "ort_op_name", "ov_node_type"),
        provider=fields.text("provider"),
        nodes=tuple(fields.texts("nodes")),
        step=fields.text("step"),
        step_name=fields.text("step_name"),
        parent=fields.text("parent_name", "ort_event_name", "parent_ort_event_name"),
        waits=fields.flag("waits"),
        planning=fields.flag("planning"),
    )


def _check_origin(trace: Trace, tables: Untrusted) -> None:
    if trace.header.count("format") > NEWEST_FORMAT:
        raise StrobeError(
            f"{trace.path} has format {trace.header.count('format')}, and this Strobe reads up to "
            f"{NEWEST_FORMAT}; run: pip install --upgrade onnxruntime-ep-strobe"
        )
    categories = list(dict.fromkeys(label.category for label in trace.labels))
    if "format" in trace.header or {"Run", *_ORT_CATEGORIES} & set(categories):
        return
    keys = tables.texts("keys")
    if named := [repr(each[:30]) for each in categories if each]:
        cause = f"is another tool's trace, with events of the categories {', '.join(named[:5])}"
    elif tables.flag("cut"):
        cause = "is cut short or damaged before its first event"
    elif keys and "traceEvents" not in keys:
        cause = f"is JSON but no trace: its keys are {', '.join(repr(k[:30]) for k in keys)}"
    else:
        cause = "holds no events of Strobe's or of ONNX Runtime's"
    raise StrobeError(f"{trace.path} {cause}; {_WHAT_TO_GIVE}")


def _losses(trace: Trace, tables: Untrusted) -> list[str]:
    warnings = []
    if trace.repaired:
        warnings.append(
            f"{trace.repaired} event(s) held text that ONNX Runtime had not escaped; "
            "they were repaired, and nothing was lost"
        )
    if damaged := tables.count("damaged"):
        warnings.append(
            f"{damaged} damaged event(s) were skipped, the first at byte "
            f"{tables.count('first_damage')}; their time is missing"
        )
    if tables.flag("cut"):
        warnings.append(
            f"the file is cut short after {len(trace.start)} events; all that followed is lost"
        )
    if tables.flag("trailing"):
        warnings.append("the file goes on after the trace's end, and that part was not read")
    of_ort = trace.where([label.category in _ORT_CATEGORIES for label in trace.labels])
    dropped = trace.note("profile_truncated").count("dropped_event_count")
    # An observed provider may add events of these categories, but then not exactly so many.
    if dropped or of_ort.sum() == _ORT_EVENT_CAP:
        warnings.append(
            f"ONNX Runtime reached its cap on events and dropped {dropped or 'all'} later ones, "
            "so the last runs are missing; profile fewer runs, or use strobe.profile"
        )
    return warnings
