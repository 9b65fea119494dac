"""What `strobe report` finds, as plain data."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ..display.files import write_text
from ..providers import ORT_CPU
from ..traces.outline import Outline
from .attribution import Attribution
from .groups import Group
from .memory import Memory
from .roofline import Ceilings
from .runs import RunTimes
from .steps import Step, StepTable
from .summaries import SessionSummary, SpanSummary, WorkloadSummary
from .traffic import Traffic


@dataclass
class Finding:
    kind: str
    title: str
    # In each run. It is the most that the remedy could save.
    at_stake_us: float
    evidence: str
    remedy: str
    # Indices into the report's steps.
    steps: list[int] = field(default_factory=list)


@dataclass
class TraceSummary:
    """One of the traces in a report."""

    path: str
    host: str
    runs: int
    warmup: int
    median_ms: float
    # When its clock began, after that of the earliest trace.
    offset_ms: float
    pid: int | None = None
    # Its runs' time over that of the other traces for the same workloads, if they compare.
    slowdown: float | None = None


@dataclass
class Evidence:
    """The arrays behind a report."""

    traffic: Traffic
    table: StepTable
    # The place of each of the table's steps in the report.
    rank: list[int]
    # For each of the report's workloads.
    memories: list[Memory | None]
    # For each of its sessions.
    attributions: list[Attribution]
    outlines: list[Outline]
    modules: list[dict[str, str]]

    @property
    def times(self) -> RunTimes:
        """Of the runs that the report's figures are of."""
        return self.traffic.times.only(self.traffic.chosen)


@dataclass(repr=False)
class Report:
    """Where the time of some traces goes. docs/report.md describes each field."""

    model: str
    device: str
    timing: str
    inputs: dict[str, tuple[int, ...]]
    runs: int
    warmup: int
    timed_runs: int
    latency_ms: dict[str, float]
    split_ms: dict[str, float]
    steps: list[Step]
    groups: dict[str, list[Group]]
    findings: list[Finding]
    ceilings: Ceilings | None
    unattributed_share: float
    outside_steps_share: float
    dropped_steps: int
    dropped_records: int
    untimed_records: int
    unattributed_records: int
    declined: list[dict[str, Any]]
    traces: list[TraceSummary]
    warnings: list[str]
    sessions: list[SessionSummary]
    workloads: list[WorkloadSummary]
    spans: list[SpanSummary]
    recorded_ms: float
    outside_share: float
    # The median of each workload, weighted by its runs. It is what the steps' times add up to.
    typical_ms: float
    items_per_s: float
    memory: Memory | None
    # In words, if the report is of only some of its sessions or workloads.
    selection: str
    evidence: Evidence
    # Only from `strobe profile`: what profiling adds to the median, as a share of it, and the file.
    overhead: float | None = None
    trace: str | None = None

    def fell_back(self) -> Callable[[Step], bool]:
        """Tells whether a step is ONNX Runtime's CPU provider's in a session that has another."""
        mixed = {each["session"] for each in self.declined}
        mixed |= {step.session for step in self.steps if step.provider != ORT_CPU}
        return lambda step: step.provider == ORT_CPU and step.session in mixed

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""

        def plain(value: Any) -> Any:
            if isinstance(value, list):
                return [plain(each) for each in value]
            if isinstance(value, dict):
                return {key: plain(each) for key, each in value.items()}
            return plain(vars(value)) if hasattr(value, "__dataclass_fields__") else value

        left_out = {"evidence"} if self.trace else {"evidence", "overhead", "trace"}
        return {
            f.name: plain(getattr(self, f.name)) for f in fields(self) if f.name not in left_out
        }

    def to_html(self) -> str:
        """One page that needs no network."""
        from .views.pages import report_page

        return report_page(self)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        write_text(Path(path), self.to_html())

    def save_csv(self, path: str | os.PathLike[str]) -> None:
        from .views.csv_file import steps_csv

        # Excel takes a file for UTF-8 only if it has the mark.
        write_text(Path(path), steps_csv(self.steps), "utf-8-sig")

    def __repr__(self) -> str:
        from ..display.terminal import as_text
        from .views.report_text import print_report

        return as_text(lambda page: print_report(page, self))

    def _repr_html_(self) -> str:
        from ..display.html import framed

        return framed(self.to_html())
