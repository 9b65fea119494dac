"""`strobe diff`: what changed between two traces."""

from __future__ import annotations

import math
import os
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..display.files import write_text
from ..errors import StrobeError
from ..traces.trace import Array
from ..wording import listed
from .differences import Setting, find_settings, weaknesses
from .grouped import distinct
from .matching import match
from .noise import MIN_NOISE, STEPS_FOR_A_DRIFT, Shift, Times, Verdict, machines_part, shift
from .pairing import Pair, PairedRuns, pair_models, pair_workloads
from .reporting import report
from .results import Report
from .summaries import latencies, latency_of

if TYPE_CHECKING:
    from ..graphs.model import ModelSource

# As a share of the run. Among hundreds of small steps, some always move.
_MIN_CHANGE = 0.01
# Above what is assumed of a single run.
_NOISY = 0.3


@dataclass
class Side:
    trace: str
    model: str
    device: str
    timed_runs: int
    latency_ms: dict[str, float]


@dataclass
class Change:
    """The steps of each side that work the same nodes. Times are medians of their sum."""

    nodes: list[str]
    ops_a: list[str]
    ops_b: list[str]
    a_us: float
    b_us: float
    change_us: float
    verdict: Verdict
    model: str = ""


@dataclass
class Compared:
    """A model, or one of its workloads, on both sides."""

    name: str
    model: str
    runs_a: int
    runs_b: int
    a_ms: float
    b_ms: float
    change_percent: float
    verdict: Verdict
    per_item: bool


@dataclass
class Unmatched:
    name: str
    op_name: str
    nodes: list[str]
    per_run_us: float
    model: str = ""


@dataclass(repr=False)
class Diff:
    """How B differs from A. docs/comparing.md describes each field."""

    verdict: Verdict
    change_percent: float
    noise_percent: float
    a: Side
    b: Side
    changes: list[Change]
    only_in_a: list[Unmatched]
    only_in_b: list[Unmatched]
    warnings: list[str]
    sessions: list[Compared]
    workloads: list[Compared]
    settings: list[Setting]
    per_item: bool

    def exceeds(self, percent: float) -> bool:
        """Whether B is slower than A by more than this, and by more than the noise."""
        return self.verdict == "slower" and self.change_percent > percent

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return asdict(self)

    def to_html(self) -> str:
        """One page that needs no network."""
        from .views.pages import diff_page

        return diff_page(self)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        write_text(Path(path), self.to_html())

    def _repr_html_(self) -> str:
        from ..display.html import framed

        return framed(self.to_html())

    def __repr__(self) -> str:
        from ..display.terminal import as_text
        from .views.diff_text import print_diff

        return as_text(lambda page: print_diff(page, self))


def diff(
    a: str | os.PathLike[str] | Report,
    b: str | os.PathLike[str] | Report,
    *,
    model: ModelSource | None = None,
    warmup: int | None = None,
    noise_percent: float = 100 * MIN_NOISE,
) -> Diff:
    """Compares two traces, or two reports. `model` and `warmup` are as for `report`.

    A change counts only above `noise_percent`, and above the spread of the runs.
    """
    if not 0 <= noise_percent < math.inf:
        raise StrobeError(f"the noise cannot be {noise_percent}%; give a number from 0")
    before, after = (
        each if isinstance(each, Report) else report(each, model=model, warmup=warmup)
        for each in (a, b)
    )
    sides = _Sides(before, after, noise_percent / 100)
    settings = find_settings(before, after, sides.models)
    warnings = weaknesses(before, after, sides.models, sides.pairs, sides.runs, settings)
    unprofiled = _unprofiled(sides, warnings)
    runs = unprofiled or sides.latencies
    rows, only_in_a, only_in_b = _match_steps(sides)
    machine = _machine(before, after, [moved for _, moved, _ in rows])
    whole = (sides.shift(*runs) or Shift(0, 0, 0)).without(machine)
    if abs(machine.median) > MIN_NOISE:
        warnings.append(
            f"the machine itself changed B's times by {math.expm1(machine.median):+.0%}, as fixed "
            "work between the runs confirms; the verdicts leave that out"
        )
    if whole.verdict() == "within noise" and whole.noise > math.log1p(
        max(_NOISY, sides.least_noise)
    ):
        warnings.append("with this much noise a real change may go unseen; quieten the machine")
    sessions, workloads = _compare_parts(sides, runs, machine)
    return Diff(
        verdict=whole.verdict(),
        change_percent=whole.change_percent,
        noise_percent=100 * abs(math.expm1(math.copysign(whole.noise, whole.median))),
        a=_side(before, unprofiled and unprofiled[0]),
        b=_side(after, unprofiled and unprofiled[1]),
        changes=_judge(rows, machine, whole),
        only_in_a=only_in_a,
        only_in_b=only_in_b,
        warnings=warnings,
        sessions=sessions,
        workloads=workloads,
        settings=settings,
        per_item=any(pair.per_item for pair in sides.pairs),
    )


class _Sides:
    """Two reports, with their runs paired."""

    def __init__(self, before: Report, after: Report, least_noise: float) -> None:
        self.reports, self.least_noise = (before, after), least_noise
        self.traffic = before.evidence.traffic, after.evidence.traffic
        self.models = pair_models(*self.traffic)
        if not self.models:
            raise StrobeError(
                f"the traces have no model in common: A has {before.model}, and B {after.model}; "
                "compare recordings of the same program"
            )
        self.pairs: list[Pair] = [
            pair for models in self.models for pair in pair_workloads(*self.traffic, models)
        ]
        self.runs = (
            PairedRuns.of(self.traffic[0], [pair.a for pair in self.pairs], self.pairs),
            PairedRuns.of(self.traffic[1], [pair.b for pair in self.pairs], self.pairs),
        )
        a, b = self.traffic
        self.latencies = self.runs[0].times(a.times.wall), self.runs[1].times(b.times.wall)

    def shift(self, a: Times, b: Times) -> Shift | None:
        is_rounded = any("ort" in each.timing for each in self.reports)
        return shift(a, b, self.least_noise, 1000 if is_rounded else 1)

    def times_of(self, side: int, steps: list[int]) -> Times:
        """The sum of these steps, in each run that had any."""
        cells, runs = self.reports[side].evidence.table.cells, self.runs[side]
        starts = np.append(cells.times.first, len(cells.runs))
        spans = (starts[np.searchsorted(cells.step, [at, at + 1])] for at in steps)
        samples = np.concatenate([np.arange(*span) for span in spans])
        run, place = distinct(cells.runs[samples])
        return runs.times(np.bincount(place, cells.times.values[samples]), run)


def _machine(before: Report, after: Report, steps: list[Shift]) -> Shift:
    """Nothing, unless `strobe profile` made both traces on one host's CPU, with one provider."""
    a, b = (Times.alike(_saved(side, "yardstick_ns")) for side in (before, after))
    places = {(side.device, each.host) for side in (before, after) for each in side.traces}
    yardstick = shift(a, b, 0, 0) if len(places) == 1 else None
    return machines_part(yardstick, steps) if yardstick else Shift(0, 0, 0)


def _saved(side: Report, key: str) -> Array:
    notes = [each.trace.note("strobe_profile") for each in side.evidence.traffic.activities]
    return np.array([number for note in notes for number in note.numbers(key)])


def _side(side: Report, unprofiled: Times | None) -> Side:
    paths, traffic = listed([each.path for each in side.traces]), side.evidence.traffic
    if unprofiled:
        return Side(paths, side.model, side.device, len(unprofiled.ns), latencies(unprofiled.ns))
    return Side(
        paths, side.model, side.device, side.timed_runs, latency_of(traffic, traffic.chosen)
    )


def _unprofiled(sides: _Sides, warnings: list[str]) -> tuple[Times, Times] | None:
    """Two profilers slow a run by different amounts. `strobe profile` saves unprofiled runs too."""
    by_ort = [any(model.is_profiled_by_ort for model in side.models) for side in sides.traffic]
    if by_ort[0] == by_ort[1]:
        return None
    a, b = (Times.alike(_saved(side, "unprofiled_ms") * 1e6) for side in sides.reports)
    cause = "ONNX Runtime's profiler slows one side more than Strobe's recorder does the other"
    if not (a.ns.size and b.ns.size and len(sides.pairs) == 1):
        warnings.append(f"{cause}, by several us a node; strobe profile times a model without it")
        return None
    warnings.append(f"{cause}; the verdict is from their unprofiled runs")
    for times, runs in zip((a, b), sides.runs, strict=True):
        times.ns /= runs.items[runs.pair == 0].mean()
    return a, b


def _compare_parts(
    sides: _Sides, runs: tuple[Times, Times], machine: Shift
) -> tuple[list[Compared], list[Compared]]:
    """Each model, and each of A's workloads or ranges of them."""
    before = sides.reports[0]
    shown = sides.traffic[0].range_of_workload[[pair.a[0] for pair in sides.pairs]]
    model = np.array([before.workloads[at].session for at in shown])

    def compare(name: str, session: int, pairs: Array) -> Compared:
        a, b = (
            Times(each.ns, np.where(np.isin(each.pair, pairs), each.pair, -1), each.weight)
            for each in runs
        )
        moved = (sides.shift(a, b) or Shift(0, 0, 0)).without(machine)
        return Compared(
            name=name,
            model=before.sessions[session].model,
            runs_a=int((a.pair >= 0).sum()),
            runs_b=int((b.pair >= 0).sum()),
            a_ms=moved.a_ns / 1e6,
            b_ms=moved.b_ns / 1e6,
            change_percent=moved.change_percent,
            verdict=moved.verdict(),
            per_item=any(sides.pairs[at].per_item for at in pairs),
        )

    return [
        compare(before.sessions[at].model, at, np.flatnonzero(model == at))
        for at in np.unique(model)
    ], [
        compare(
            before.workloads[at].name, before.workloads[at].session, np.flatnonzero(shown == at)
        )
        for at in np.unique(shown)
    ]


def _match_steps(
    sides: _Sides,
) -> tuple[list[tuple[Change, Shift, float]], list[Unmatched], list[Unmatched]]:
    """Each match comes with its shift, and the least change in microseconds that counts."""
    tables = [each.evidence.table.steps for each in sides.reports]
    matched: list[set[int]] = [set(), set()]
    rows = []
    for models in sides.models:
        own = [
            [at for at, s in enumerate(t) if s.session == m]
            for t, m in zip(tables, models, strict=True)
        ]
        paired = [
            times.ns[(traffic.model == m) & (times.pair >= 0)]
            for times, traffic, m in zip(sides.latencies, sides.traffic, models, strict=True)
        ]
        least_us = _MIN_CHANGE * min(float(np.median(each)) for each in paired) / 1000
        for group in match([tables[0][at] for at in own[0]], [tables[1][at] for at in own[1]]):
            in_a, in_b = ([own[side][at] for at in group[side]] for side in (0, 1))
            moved = in_a and in_b and sides.shift(sides.times_of(0, in_a), sides.times_of(1, in_b))
            if not moved:
                continue
            matched[0].update(in_a)
            matched[1].update(in_b)
            steps_a, steps_b = [tables[0][at] for at in in_a], [tables[1][at] for at in in_b]
            longest_first = sorted(steps_a + steps_b, key=lambda step: -step.per_run_us)
            names = [
                name for step in longest_first for name in [step.chief or step.name, *step.nodes]
            ]
            change = Change(
                nodes=list(dict.fromkeys(names)),
                ops_a=[step.op_name for step in steps_a],
                ops_b=[step.op_name for step in steps_b],
                a_us=moved.a_ns / 1000,
                b_us=moved.b_ns / 1000,
                change_us=(moved.b_ns - moved.a_ns) / 1000,
                verdict="within noise",
                model=sides.reports[0].sessions[models[0]].model,
            )
            rows.append((change, moved, least_us))
    return rows, _unmatched(sides.reports[0], matched[0]), _unmatched(sides.reports[1], matched[1])


def _judge(rows: list[tuple[Change, Shift, float]], machine: Shift, whole: Shift) -> list[Change]:
    shifts = [moved.without(machine) for _, moved, _ in rows]
    # What moved every step alike was the machine, unless the whole run has really changed.
    is_drift = whole.verdict() == "within noise" and len(shifts) >= STEPS_FOR_A_DRIFT
    drift = statistics.median(each.median for each in shifts) if is_drift else 0.0
    for (change, _, least_us), moved in zip(rows, shifts, strict=True):
        is_large = change.a_us * abs(math.expm1(moved.median)) > least_us
        if is_large and moved.verdict() == moved.verdict(drift):
            change.verdict = moved.verdict()
    changes = [change for change, _, _ in rows]
    return sorted(changes, key=lambda each: (each.verdict == "within noise", -abs(each.change_us)))


def _unmatched(side: Report, matched: set[int]) -> list[Unmatched]:
    steps = [step for at, step in enumerate(side.evidence.table.steps) if at not in matched]
    return [
        Unmatched(
            step.name, step.op_name, step.nodes, step.per_run_us, side.sessions[step.session].model
        )
        for step in sorted(steps, key=lambda step: -step.per_run_us)
    ]
