"""A report's models, workloads and spans, and how they share the recording's time."""

from dataclasses import dataclass

import numpy as np

from ..traces.trace import Array, Trace
from .activity import Role
from .grouped import Grouped
from .traffic import Traffic
from .workloads import Shapes, bounds, spelled, varying_inputs


@dataclass
class WorkloadSummary:
    """One workload, or a range of them."""

    name: str
    session: int
    # In a range they are those of its middle run, and `range` has the bounds, `from` and `to`.
    inputs: Shapes
    range: dict[str, Shapes] | None
    phase: str
    size: float
    runs: int
    timed_runs: int
    # Of the time of all runs.
    share: float
    latency_ms: dict[str, float]
    items_per_s: float
    peak_bytes: int | None = None


@dataclass
class SessionSummary:
    """The sessions of one model."""

    model: str
    device: str
    # These two count warm-up too. The share is of the time for which the recording went on.
    runs: int
    share: float
    total_ms: float
    latency_ms: dict[str, float]
    items_per_s: float
    # Of a decoder: `first_token_ms`, `tokens_per_s` and `prompt_tokens_per_s`, where known.
    generation: dict[str, float] | None
    settings: dict[str, str]
    weights_bytes: int | None = None


@dataclass
class SpanSummary:
    name: str
    count: int
    total_ms: float
    median_ms: float
    # Of its time, that in which a model of its process was running.
    in_runs_share: float


def latencies(nanoseconds: Array, workload: Array | None = None) -> dict[str, float]:
    """Percentiles are of all the runs. The spread is weighted over their workloads."""
    ms = nanoseconds / 1e6
    grouped = Grouped.of(np.zeros(len(ms), np.int64) if workload is None else workload, ms)
    median, p95, p99 = np.percentile(ms, (50, 95, 99)).tolist()
    return {
        "median": median,
        "p95": p95,
        "p99": p99,
        "min": float(ms.min()),
        "max": float(ms.max()),
        "mean": float(ms.mean()),
        "spread": grouped.spread(),
    }


def latency_of(traffic: Traffic, runs: Array) -> dict[str, float]:
    return latencies(traffic.times.wall[runs], traffic.workload[runs])


def _rate(traffic: Traffic, runs: Array, amounts: list[int]) -> float:
    """For each second in these runs, of an amount that each workload has."""
    seconds = traffic.typical(traffic.times.wall, runs) / 1e9
    return float(np.mean(np.array(amounts, float)[traffic.workload[runs]]) / (seconds or np.inf))


def items_per_s(traffic: Traffic, runs: Array) -> float:
    return _rate(traffic, runs, [each.items for each in traffic.workloads])


def _timed(traffic: Traffic, runs: Array) -> Array:
    """All of them, if all are warm-up."""
    timed: Array = runs & ~traffic.is_warmup
    return timed if timed.any() else runs


def summarise_workloads(traffic: Traffic) -> list[WorkloadSummary]:
    wall, shown, summaries = traffic.times.wall, traffic.range, []
    telling = [
        varying_inputs([each for each in traffic.workloads if each.model == model])
        for model in range(len(traffic.models))
    ]
    whole = wall[~traffic.is_warmup].sum() or np.inf
    for at, places in enumerate(traffic.ranges):
        members, runs = [traffic.workloads[place] for place in places], shown == at
        counts = np.bincount(traffic.workload[runs])[places]
        middle = members[int(np.searchsorted(np.cumsum(counts), counts.sum() / 2))]
        low, high = bounds(members)
        summaries.append(
            WorkloadSummary(
                name=spelled(members, telling[middle.model]),
                session=middle.model,
                inputs=middle.inputs,
                range={"from": low, "to": high} if len(members) > 1 else None,
                phase=middle.phase,
                size=middle.size,
                runs=int(runs.sum()),
                timed_runs=int((runs & ~traffic.is_warmup).sum()),
                share=float(wall[runs & ~traffic.is_warmup].sum() / whole),
                latency_ms=latency_of(traffic, _timed(traffic, runs)),
                items_per_s=items_per_s(traffic, _timed(traffic, runs)),
            )
        )
    return summaries


def _generation(traffic: Traffic, runs: Array) -> dict[str, float] | None:
    workloads = traffic.workloads
    if not any(workloads[at].phase for at in np.unique(traffic.workload[runs])):
        return None
    phase = np.array([each.phase for each in workloads])[traffic.workload]
    tokens = [each.items * each.tokens for each in workloads]
    figures = {}
    if (prefill := runs & (phase == "prefill")).any():
        # A long prompt may come in pieces, each of which goes on where the last one ended.
        prompts: list[list[int]] = []
        latest: dict[int, list[int]] = {}
        for run in np.flatnonzero(prefill).tolist():
            piece, earlier = workloads[traffic.workload[run]], latest.get(traffic.session[run])
            so_far = workloads[traffic.workload[earlier[-1]]].context if earlier else -1
            if not earlier or piece.context != so_far + piece.tokens:
                prompts.append(earlier := [])
            earlier.append(run)
            latest[traffic.session[run]] = earlier
        warm = [each for each in prompts if not traffic.is_warmup[each].any()] or prompts
        waits = [traffic.times.wall[each].sum() for each in warm]
        figures["first_token_ms"] = float(np.median(waits)) / 1e6
        figures["prompt_tokens_per_s"] = _rate(traffic, _timed(traffic, prefill), tokens)
    if (decode := runs & (phase == "decode")).any():
        figures["tokens_per_s"] = _rate(traffic, _timed(traffic, decode), tokens)
    return figures


class _Clock:
    """Counts the time of one trace in which a run was open, shared among those that overlap."""

    def __init__(self, start: Array, end: Array) -> None:
        edges = np.concatenate([start, end])
        order = np.argsort(edges, kind="stable")
        self._edges = edges[order]
        self._open = np.cumsum(np.where(order < len(start), 1, -1))[:-1]

    def _between(self, start: Array, end: Array, rate: Array) -> Array:
        so_far = np.append(0, np.cumsum(np.diff(self._edges) * rate))
        until, since = (np.interp(each, self._edges, so_far) for each in (end, start))
        passed: Array = until - since
        return passed

    def busy(self, start: Array, end: Array) -> Array:
        return self._between(start, end, self._open > 0)

    def own(self, start: Array, end: Array) -> Array:
        return self._between(start, end, (self._open > 0) / np.maximum(self._open, 1))


def summarise_sessions(traffic: Traffic) -> tuple[list[SessionSummary], float, float]:
    """With the milliseconds for which the traces went on, and the share that was in no run."""
    own, whole = [], 0.0
    for activity in traffic.activities:
        trace, spans = activity.trace, activity.role == Role.SPAN
        start, end = activity.run_start, activity.run_end
        own.append(_Clock(start, end).own(start, end))
        ends = [
            each.number("ts") * 1000 for each in trace.notes if each.text("name") == "strobe_end"
        ]
        first = 0 if ends else min(start.min(), trace.start[spans].min(initial=start.min()))
        last = (trace.start[spans] + trace.duration[spans]).max(initial=end.max())
        whole += max([last, *ends]) - min(first, start.min())
    shares = np.bincount(traffic.model, np.concatenate(own)) / (whole or np.inf)
    summaries = []
    for at, model in enumerate(traffic.models):
        runs = traffic.model == at
        summaries.append(
            SessionSummary(
                model=model.name,
                device=model.device,
                runs=int(runs.sum()),
                share=float(shares[at]),
                total_ms=float(traffic.times.wall[runs].sum()) / 1e6,
                latency_ms=latency_of(traffic, _timed(traffic, runs)),
                items_per_s=items_per_s(traffic, _timed(traffic, runs)),
                generation=_generation(traffic, runs),
                settings=model.settings,
            )
        )
    return summaries, whole / 1e6, max(0.0, 1 - float(shares.sum()))


def summarise_spans(traffic: Traffic, idle: list[Trace]) -> list[SpanSummary]:
    """`idle` are the traces that have no runs."""
    clocks = {id(each.trace): _Clock(each.run_start, each.run_end) for each in traffic.activities}
    names: dict[str, int] = {}
    columns = []
    for trace in [each.trace for each in traffic.activities] + idle:
        name_of = [
            names.setdefault(label.name, len(names)) if label.category == "Span" else -1
            for label in trace.labels
        ]
        if max(name_of, default=-1) < 0:
            continue
        name = np.array(name_of)[trace.label]
        start, length = trace.start[name >= 0], trace.duration[name >= 0]
        busy = clock.busy(start, start + length) if (clock := clocks.get(id(trace))) else 0 * start
        columns.append((name[name >= 0], length, busy))
    if not columns:
        return []
    name, length, busy = map(np.concatenate, zip(*columns, strict=True))
    grouped, total = Grouped.of(name, length), np.bincount(name, length)
    figures = grouped.count, total / 1e6, grouped.quantile(0.5) / 1e6
    inside = np.bincount(name, busy) / np.maximum(total, 1)
    rows = zip(names, *(each.tolist() for each in (*figures, inside)), strict=True)
    return sorted((SpanSummary(*row) for row in rows), key=lambda each: -each.total_ms)
