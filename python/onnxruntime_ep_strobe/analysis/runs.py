"""Each run's time, split by what it was spent on."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from ..traces.trace import Array
from .activity import COPY_OPS, Activity, Role
from .intervals import covered, latest

# A launch takes microseconds. A longer gap has another cause, such as a node on the CPU.
_LONGEST_LAUNCH_GAP_NS = 200_000
_SHORTEST_STRETCH = 3
# Dismissing the threads of a stage takes microseconds, unless one has lost its core.
_LONGEST_DISMISSAL_NS = 50_000


@dataclass
class RunTimes:
    """Nanoseconds, for each run."""

    wall: Array
    # These three and the host's time, which is the rest, never overlap.
    device: Array
    copies: Array
    waiting: Array
    in_steps: Array
    # In no stage of Strobe's, and not waiting for one: ONNX Runtime's, with the declined nodes.
    outside_stages: Array
    planning: Array
    # Copies that belong to no step: around all the work on the device, and in the midst of it.
    io_copies: Array
    inner_copies: Array
    launch_gaps: Array
    # The part of `waiting` that is for threads which had no core.
    for_threads: Array

    def only(self, chosen: Array) -> Self:
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        return cls(*map(np.concatenate, columns))


def time_runs(activity: Activity) -> RunTimes:
    trace, role, count = activity.trace, activity.role, len(activity.run_start)
    end = trace.start + trace.duration
    in_run = activity.run >= 0

    def union(chosen: Array) -> Array:
        at = np.flatnonzero(chosen & in_run)
        bounds = activity.run_start, activity.run_end
        return covered(activity.run[at], trace.start[at], end[at], *bounds)

    def widened(time: Array, chosen: Array, more: Array) -> Array:
        return union(chosen | more) if (more & ~chosen).any() else time

    is_device, is_copy, is_wait = role == Role.DEVICE, role == Role.COPY, role == Role.WAIT
    device = union(is_device)
    busy = widened(device, is_device, is_copy)
    not_host = widened(busy, is_device | is_copy, is_wait)
    is_step = activity.step >= 0
    wall = (activity.run_end - activity.run_start).astype(float)

    copies = np.flatnonzero(is_copy & in_run & ~(is_step & activity.on_gpu))
    inner = np.zeros(len(copies), bool)
    if copies.size:
        work = np.flatnonzero(is_device & in_run)
        first, last = np.full(count, np.inf), np.full(count, -np.inf)
        np.minimum.at(first, activity.run[work], trace.start[work])
        np.maximum.at(last, activity.run[work], trace.start[work])
        run, start = activity.run[copies], trace.start[copies]
        of_a_node = trace.where([label.op_name in COPY_OPS for label in trace.labels])
        inner = of_a_node[copies] | ((first[run] < start) & (start < last[run]))

    def total(events: Array, amounts: Array) -> Array:
        return np.bincount(activity.run[events], amounts, count).astype(float)

    starved, gaps, _ = launch_bound(activity)
    for_threads = np.minimum(total(*_waits_for_threads(activity)), wall - not_host)
    not_orts = np.isin(role, (Role.STAGE, Role.PLAN, Role.CONTROL))
    return RunTimes(
        wall=wall,
        device=device,
        copies=busy - device,
        waiting=not_host - busy + for_threads,
        in_steps=widened(device, is_device, is_step),
        outside_stages=wall - widened(not_host, is_device | is_copy | is_wait, not_orts),
        planning=union(role == Role.PLAN),
        io_copies=total(copies[~inner], trace.duration[copies[~inner]]),
        inner_copies=total(copies[inner], trace.duration[copies[inner]]),
        launch_gaps=total(starved, gaps),
        for_threads=for_threads,
    )


def _waits_for_threads(activity: Activity) -> tuple[Array, Array]:
    """The stages on the CPU that ended long after their last step, and how long."""
    trace = activity.trace
    stages = np.flatnonzero((activity.role == Role.STAGE) & (activity.run >= 0))
    if not stages.size:
        return stages, stages
    steps = np.flatnonzero((activity.role == Role.DEVICE) & ~activity.on_gpu)
    if not steps.size:
        return steps, steps
    end = trace.start + trace.duration
    last = latest(trace.track[steps], trace.start[steps], trace.track[stages], end[stages] - 1)
    step = steps[last]
    wait = end[stages] - end[step]
    is_own = (last >= 0) & (trace.start[step] >= trace.start[stages])
    chosen = is_own & (wait > _LONGEST_DISMISSAL_NS)
    return stages[chosen], wait[chosen]


def launch_bound(activity: Activity) -> tuple[Array, Array, Array]:
    """Kernels in stretches where the GPU waits longer for each than it takes to run it.

    Gives their events, the gap before each, and a number for the stretch that each is in.
    """
    trace = activity.trace
    kernels = np.flatnonzero(activity.on_gpu & (activity.step >= 0))
    kernels = kernels[np.lexsort((trace.start[kernels], activity.run[kernels]))]
    start, duration, run = trace.start[kernels], trace.duration[kernels], activity.run[kernels]
    gap = start[1:] - (start + duration)[:-1]
    starved = (run[1:] == run[:-1]) & (gap > duration[1:]) & (gap < _LONGEST_LAUNCH_GAP_NS)
    stretch = np.cumsum(~starved)
    length = np.bincount(stretch[starved], minlength=len(kernels))
    chosen = starved & (length[stretch] >= _SHORTEST_STRETCH)
    return kernels[1:][chosen], gap[chosen], stretch[chosen]
