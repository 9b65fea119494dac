"""The runs of some traces: each one's model and workload, and whether it counts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..errors import StrobeError
from ..graphs.costs import tensors_in
from ..traces.trace import Array
from ..traces.untrusted import Untrusted
from .activity import Activity
from .grouped import Grouped, distinct
from .models import Model, find_models
from .runs import RunTimes, time_runs
from .workloads import Shapes, Workload, into_ranges, measure

_SLOW_START = 1.5


@dataclass
class Traffic:
    activities: list[Activity]
    models: list[Model]
    # For each trace, the model of each of its sessions by its number, or -1 if it has no run.
    model_of_session: list[dict[str, int]]
    workloads: list[Workload]
    # The workloads that are shown as one.
    ranges: list[list[int]]
    # The arrays have an entry for each run, trace after trace. Each trace's start here.
    first_runs: list[int]
    times: RunTimes
    model: Array
    workload: Array
    # Unique among the traces.
    session: Array
    is_warmup: Array
    # Those that the report's figures are of.
    chosen: Array

    def runs_of(self, trace: int) -> slice:
        return slice(self.first_runs[trace], self.first_runs[trace + 1])

    @cached_property
    def range_of_workload(self) -> Array:
        place = np.zeros(len(self.workloads), np.int64)
        for at, members in enumerate(self.ranges):
            place[members] = at
        return place

    @cached_property
    def range(self) -> Array:
        """Of each run."""
        found: Array = self.range_of_workload[self.workload]
        return found

    def by_workload(self, values: Array, runs: Array | None = None) -> Grouped:
        runs = self.chosen if runs is None else runs
        return Grouped.of(self.workload[runs], values[runs])

    def typical(self, values: Array, runs: Array | None = None) -> float:
        """The median within each workload, weighted by their runs."""
        grouped = self.by_workload(values, runs)
        return grouped.mean_of(grouped.quantile(0.5))


def find_traffic(activities: list[Activity], warmup: int | None) -> Traffic:
    models, model_of_session = find_models(activities)
    known: dict[tuple[int, object], int] = {}
    workloads: list[Workload] = []
    workload_of, session_of, sessions = [], [], 0
    for activity, places in zip(activities, model_of_session, strict=True):
        workload = np.zeros(len(activity.run_start), np.int64)
        for at, model in enumerate(places.values()):
            if (runs := np.flatnonzero(activity.run_session == at)).size:
                found, kind = _workloads(activity, runs, model)
                for key, each in found:
                    if known.setdefault((model, key), len(workloads)) == len(workloads):
                        workloads.append(each)
                workload[runs] = np.array([known[model, key] for key, _ in found])[kind]
        workload_of.append(workload)
        session_of.append(activity.run_session + sessions)
        sessions += len(places)
    for at, each_model in enumerate(models):
        own = [each for each in workloads if each.model == at]
        if len(own) == 1 and not own[0].is_recorded:
            own[0].inputs = {}
        declared = each_model.facts.child("inputs")
        measure(own, {name: declared.texts(name) for name in declared})

    workload = np.concatenate(workload_of)
    traffic = Traffic(
        activities=activities,
        models=models,
        model_of_session=model_of_session,
        workloads=workloads,
        ranges=into_ranges(workloads),
        first_runs=np.cumsum([0, *map(len, workload_of)]).tolist(),
        times=RunTimes.joined([time_runs(activity) for activity in activities]),
        model=np.array([each.model for each in workloads])[workload],
        workload=workload,
        session=np.concatenate(session_of),
        is_warmup=np.zeros(len(workload), bool),
        chosen=np.ones(len(workload), bool),
    )
    for at in range(len(activities)):
        _set_warmup_apart(traffic, at, warmup)
    traffic.chosen = ~traffic.is_warmup
    return traffic


def _shapes(inputs: Untrusted) -> Shapes:
    return {name: inputs.shape(name) for name in inputs}


def _workloads(
    activity: Activity, runs: Array, model: int
) -> tuple[list[tuple[object, Workload]], Array]:
    """Those of one session, each with what tells it from others, and an index for each run."""
    trace = activity.trace
    details, kind = np.unique(activity.run_detail[runs], return_inverse=True)
    said = [trace.details[at] if at >= 0 else Untrusted({}) for at in details]
    given = trace.note("strobe_profile").child("inputs")
    shapes = [_shapes(each.child("inputs") if "inputs" in each else given) for each in said]
    if not any(shapes):
        return _by_sizes_of_steps(activity, runs, model)
    return [(tuple(each.items()), Workload(model, each, True)) for each in shapes], kind


def _by_sizes_of_steps(
    activity: Activity, runs: Array, model: int
) -> tuple[list[tuple[object, Workload]], Array]:
    """For a trace with no inputs. Runs are alike if the steps that all have move equal bytes."""
    trace = activity.trace
    place = np.full(len(activity.run_start) + 1, -1, np.int32)
    place[runs] = np.arange(len(runs))
    run = place[activity.run]
    events = np.flatnonzero((activity.step >= 0) & (run >= 0))
    names: dict[str, int] = {}
    name_of = [names.setdefault(key.name, len(names)) for key in activity.keys]
    name, run = np.array(name_of, np.int64)[activity.step[events]], run[events]
    counts = np.bincount(distinct(name * len(runs) + run)[0] // len(runs))
    is_common = (counts == counts.max(initial=0))[name]
    events, name, run = events[is_common], name[is_common], run[is_common]
    keys = ("bytes", "activation_size", "output_size")
    moved = np.array([sum(map(each.number, keys)) or _elements(each) for each in trace.details])
    moved = moved[activity.detail[events]]
    sizes, sample, kind = np.unique(np.bincount(run, moved, len(runs)), True, True)

    shapes: list[Shapes] = [{} for _ in sizes]
    if len(sizes) > 1:
        per_name = [np.bincount(name, moved * (run == at), len(names)) for at in sample[[0, -1]]]
        witness = name[np.argmax((per_name[0] != per_name[1])[name])]
        for event, at in zip(events[name == witness], kind[run[name == witness]], strict=True):
            key = activity.keys[activity.step[event]]
            label = key.nodes[0] if key.nodes else key.name
            shapes[at] = shapes[at] or {label: _shape(trace.details[activity.detail[event]])}
    pairs = zip(sizes.tolist(), shapes, strict=True)
    return [(n, Workload(model, s, False, size=n, size_unit="bytes moved")) for n, s in pairs], kind


def _elements(sizes: Untrusted) -> int:
    return sum(each.elements for each in tensors_in(sizes, "output_type_shape"))


def _shape(sizes: Untrusted) -> tuple[int, ...]:
    if outputs := tensors_in(sizes, "output_type_shape"):
        return outputs[0].shape
    return tuple(int(each) for each in sizes.text("shape")[:200].split("x") if each.isdecimal())


def _set_warmup_apart(traffic: Traffic, trace: int, asked: int | None) -> None:
    activity, span = traffic.activities[trace], traffic.runs_of(trace)
    note = activity.trace.note("strobe_profile")
    most = int(np.bincount(activity.run_session).max())
    if asked is not None and not 0 <= asked < most:
        raise StrobeError(
            f"{activity.trace.path} has {most} run(s), so {asked} cannot be warm-up; "
            f"give a warm-up from 0 to {most - 1}"
        )
    count = note.count("warmup") if asked is None and "warmup" in note else asked
    wall, workload, shown = traffic.times.wall[span], traffic.workload[span], traffic.range[span]
    grouped = Grouped.of(workload, wall)
    median = grouped.quantile(0.5)[np.searchsorted(grouped.keys, workload)]
    is_slow = (wall > _SLOW_START * median) | (traffic.times.planning[span] > 0)
    for at, starts_cold in enumerate(activity.starts_cold):
        runs = np.flatnonzero(activity.run_session == at)
        if count is not None:
            traffic.is_warmup[span][runs[:-1][:count]] = True
            continue
        # The session's first run and the slow ones that follow it, up to a quarter of all. But no
        # workload loses its last run, as a decoder's only prompt would.
        left = np.bincount(shown[runs])
        for number, run in enumerate(runs):
            if not ((number == 0 and starts_cold) or (number < len(runs) // 4 and is_slow[run])):
                break
            if left[shown[run]] > 1:
                left[shown[run]] -= 1
                traffic.is_warmup[span][run] = True
