"""What is worth doing about a report, ranked by the time at stake."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from ..graphs.costs import CONTROL_OPS, MOVING_OPS, is_product
from ..registration import GPU_PROVIDER
from ..traces.trace import Array
from ..wording import duration, listed, plural
from .activity import COPY_OPS, Role
from .replicas import find_slowdown
from .results import Finding, Report
from .runs import launch_bound
from .steps import Step

# Shares of the typical run. Less than the first is lost in the noise between two sessions.
_MIN_AT_STAKE = 0.02
_NOTABLE = 0.1
_FAR_BELOW_ROOFLINE = 0.2
# A shorter step's time is mostly the fixed cost of starting it.
_SHORTEST_JUDGED_US = 20
_UNSTEADY = 1.5
_RUNS_FOR_A_TAIL = 20
# Like processes differ by a tenth or so.
_SLOW_REPLICA = 1.3
_BEYOND_CHANCE = 3  # Standard errors.
_LAYOUT_OPS = MOVING_OPS - {*COPY_OPS, "Gather", "GatherBlockQuantized"}


def find(report: Report) -> list[Finding]:
    rules: Iterable[Callable[[Report], Finding | None]] = (
        _fallback,
        _replanning,
        _launch_bound,
        _unbound_io,
        _overridable_weights,
        _below_roofline,
        _data_movement,
        _busy_cores,
        _control_flow,
        _host_overhead,
        _unsteady,
        _slow_replica,
    )
    least = _MIN_AT_STAKE * _run_us(report)
    found = [each for rule in rules if (each := rule(report)) and each.at_stake_us > least]
    return sorted(found, key=lambda each: -each.at_stake_us)


def _run_us(report: Report) -> float:
    return report.typical_ms * 1000


def _typical_us(report: Report, nanoseconds: Array) -> float:
    """Of a time that each run has."""
    return report.evidence.traffic.typical(nanoseconds) / 1000


def _chosen(report: Report, test: Callable[[Step], bool]) -> tuple[list[int], list[Step], float]:
    indices = [at for at, step in enumerate(report.steps) if test(step)]
    steps = [report.steps[at] for at in indices]
    return indices, steps, sum(step.per_run_us for step in steps)


def _by_operator(steps: list[Step]) -> str:
    times: dict[str, float] = defaultdict(float)
    for step in steps:
        times[step.op_name] += step.per_run_us
    return listed(
        [
            f"{name} ({duration(us)})"
            for name, us in sorted(times.items(), key=lambda each: -each[1])
        ]
    )


def _fallback(report: Report) -> Finding | None:
    indices, steps, us = _chosen(report, report.fell_back())
    if not steps:
        return None
    copies = _typical_us(report, report.evidence.traffic.times.inner_copies)
    evidence = f"The CPU provider runs {_by_operator(steps)}."
    if copies:
        evidence += f" Copies to and from it take {duration(copies)} more."
    if reasons := list(dict.fromkeys(each["reason"] for each in report.declined)):
        evidence += f" Strobe declined because {listed(reasons, '; ')}."
    return Finding(
        "declined",
        f"{plural(sum(len(step.nodes) for step in steps), 'node')} left to ORT's CPU provider",
        us + copies,
        evidence,
        "Use operators and types that the provider takes, or move such nodes to the "
        "model's start or end, where they split no partition.",
        indices,
    )


def _replanning(report: Report) -> Finding | None:
    traffic = report.evidence.traffic
    planning = report.evidence.times.planning
    if not planning.any():
        return None
    shapes = []
    for trace, activity in enumerate(traffic.activities):
        measured = traffic.chosen[traffic.runs_of(trace)]
        plans = (activity.role == Role.PLAN) & np.append(measured, False)[activity.run]
        details = np.unique(activity.trace.detail[plans])
        shapes += [activity.trace.details[at].text("input_shapes") for at in details]
    # A decoder has dozens of caches, all alike.
    shapes = [" ".join(dict.fromkeys(each.split(", "))) for each in shapes]
    shapes = list(dict.fromkeys(filter(None, shapes)))
    return Finding(
        "replanning",
        "Plans are still being made after warm-up",
        float(planning.mean()) / 1000,
        f"{np.count_nonzero(planning)} of {len(planning)} runs planned or compiled, for up to "
        f"{duration(planning.max() / 1000)}"
        + (f", at shapes {listed(shapes)}." if shapes else "."),
        "Warm up with two sizes of each axis that varies, which makes one plan for all its sizes. "
        "If the same shapes keep coming back, raise the option max_plans.",
    )


def _launch_bound(report: Report) -> Finding | None:
    evidence, traffic = report.evidence, report.evidence.traffic
    if not (us := _typical_us(report, traffic.times.launch_gaps)):
        return None
    stretches = []
    for trace, activity in enumerate(traffic.activities):
        measured, step_of = traffic.chosen[traffic.runs_of(trace)], evidence.table.step_of[trace]
        events, gaps, stretch = launch_bound(activity)
        gaps = gaps * measured[activity.run[events]]
        if gaps.any():
            longest = stretch == np.bincount(stretch, gaps).argmax()
            busy = activity.trace.duration[events[longest]].sum()
            stretches.append((gaps[longest].sum(), busy, step_of[events[longest]].tolist()))
    idle, busy, members = max(stretches)
    steps = [evidence.table.steps[at] for at in members]
    ours = steps[0].provider == GPU_PROVIDER
    return Finding(
        "launch_bound",
        "The GPU waits for launches",
        us,
        f"In the worst stretch, {len(steps)} kernels from {steps[0].chief or steps[0].name} to "
        f"{steps[-1].chief or steps[-1].name} run for {duration(busy / 1000)}, and the GPU is "
        f"idle between them for {duration(idle / 1000)}.",
        (
            "Keep shapes and bound buffers the same from run to run, with enable_cuda_graph on, "
            "so that the launches are replayed as a graph. "
            if ours
            else "Set the provider's enable_cuda_graph, with bound inputs and outputs. "
        )
        + "A larger batch gives each launch more work.",
        sorted({evidence.rank[at] for at in members}),
    )


def _unbound_io(report: Report) -> Finding | None:
    us = _typical_us(report, report.evidence.traffic.times.io_copies)
    return Finding(
        "unbound_io",
        "Inputs and outputs are copied in every run",
        us,
        f"Copies before the first kernel and after the last take {duration(us)}.",
        "Keep them on the device with session.io_binding() and OrtValues on 'cuda', above all "
        "state that one run hands to the next.",
    )


def _overridable_weights(report: Report) -> Finding | None:
    attributions = report.evidence.attributions
    foldable = [set(each.foldable) for each in attributions]
    count = sum(each.overridable_weights for each in attributions)
    indices, steps, us = _chosen(report, lambda s: set() < set(s.nodes) <= foldable[s.session])
    return Finding(
        "overridable_weights",
        "Weights are listed as inputs, so they cannot be folded",
        us,
        f"{count} initializers are also graph inputs, which any Run may "
        f"replace. That keeps {plural(len(steps), 'step')} in every run: {_by_operator(steps)}.",
        "Remove them from graph.input, or export with keep_initializers_as_inputs=False.",
        indices,
    )


def _only_moves(step: Step) -> bool:
    return step.name.startswith("copy ") or _LAYOUT_OPS.issuperset(step.op_name.split("+"))


def _below_roofline(report: Report) -> Finding | None:
    def is_slow(step: Step) -> bool:
        judged = step.median_us >= _SHORTEST_JUDGED_US * step.calls and step.flops > 0
        return judged and (step.roofline_share or 1) < _FAR_BELOW_ROOFLINE

    indices, steps, _ = _chosen(report, is_slow)
    if not steps or not report.ceilings:
        return None
    worst = steps[0]
    if is_product(worst.op_name) or "Conv" in worst.op_name:
        remedy = (
            "Small, thin or grouped products leave the device's units idle. Use a larger batch, "
            "or channel counts that are multiples of 16."
        )
    else:
        remedy = (
            "Such steps are held back by strided access, short rows or costly functions. Remove "
            "transposes around them, reduce along the last axis, or use a cheaper function."
        )
    return Finding(
        "below_roofline",
        f"{plural(len(steps), 'step')} far below the roofline",
        sum(step.per_run_us * (1 - (step.roofline_share or 0)) for step in steps),
        f"Each reaches under {_FAR_BELOW_ROOFLINE:.0%} of the {report.ceilings.source} ceilings: "
        f"{_by_operator(steps)}. The longest, {worst.chief or worst.name}, is at "
        f"{worst.roofline_share:.1%} of the {worst.bound} ceiling.",
        remedy,
        indices,
    )


def _data_movement(report: Report) -> Finding | None:
    indices, steps, us = _chosen(report, _only_moves)
    if us < _NOTABLE * _run_us(report):
        return None
    return Finding(
        "data_movement",
        "Time goes to rearranging data",
        us,
        f"Nothing is computed in {plural(len(steps), 'step')}: {_by_operator(steps)}.",
        "Export in the layout and type that the next operator wants, so that these cancel.",
        indices,
    )


def _busy_cores(report: Report) -> Finding | None:
    waits = report.evidence.times.for_threads / 1000
    if np.count_nonzero(waits) < _NOTABLE * len(waits):  # Any machine is busy now and then.
        return None
    return Finding(
        "busy_cores",
        "Threads wait for a core",
        float(waits.mean()),
        f"In {np.count_nonzero(waits)} of {len(waits)} runs the work was done, but a thread that "
        f"had lost its core kept the run waiting, for up to {duration(waits.max())}.",
        "Use no more threads than there are free cores: lower intra_op_num_threads, or --threads. "
        "Count the threads of other sessions and programs too.",
    )


def _control_flow(report: Report) -> Finding | None:
    indices, steps, us = _chosen(report, lambda step: step.op_name in CONTROL_OPS)
    if us < 2 * _NOTABLE * _run_us(report):
        return None
    return Finding(
        "control_flow",
        "Time goes to entering loops and branches",
        us,
        f"Beside the work of their bodies, ONNX Runtime spends this on {_by_operator(steps)}. The "
        f"longest is {steps[0].chief or steps[0].name}.",
        "Do more in each iteration, or replace the loop with one operator, such as CumSum or LSTM.",
        indices,
    )


def _host_overhead(report: Report) -> Finding | None:
    traffic = report.evidence.traffic
    has_fallen_back = report.fell_back()
    _, _, driven = _chosen(report, lambda s: has_fallen_back(s) or s.op_name in CONTROL_OPS)
    explained = driven + _typical_us(report, traffic.times.planning + traffic.times.launch_gaps)
    host_share = report.split_ms["host"] / (sum(report.split_ms.values()) or 1)
    us = host_share * _run_us(report) - explained
    if us < 2 * _NOTABLE * _run_us(report) or not report.steps:
        return None
    calls = round(sum(step.calls * step.runs for step in report.steps) / report.timed_runs)
    profiled_by_ort = any(model.is_profiled_by_ort for model in traffic.models)
    return Finding(
        "host_overhead",
        "Much of the run is in no step",
        us,
        f"The host spends {duration(us)} around {plural(calls, 'step')}."
        + (" ORT's profiler itself adds several us to each node." if profiled_by_ort else ""),
        "Give each Run more work, with a larger batch, and bind inputs and outputs so that none "
        "is allocated or converted.",
    )


def _unsteady(report: Report) -> Finding | None:
    traffic = report.evidence.traffic
    times = traffic.times
    us = (times.wall - times.planning - times.for_threads) / 1000
    grouped = traffic.by_workload(us)
    usual = np.repeat(grouped.quantile(0.5), grouped.count)
    if len(usual) < _RUNS_FOR_A_TAIL:
        return None
    tail = float(np.percentile(grouped.values / np.maximum(usual, 1e-3), 95))
    if tail < _UNSTEADY:
        return None
    return Finding(
        "unsteady",
        "Some runs take much longer than others of the same shapes",
        float(np.mean(grouped.values - usual)),
        f"One in twenty takes over {tail:.1f} times the median of its workload.",
        "Unless their values steer the work, the cores are busy with something else: stop it, or "
        "use fewer threads than there are free cores.",
    )


def _slow_replica(report: Report) -> Finding | None:
    slow = [
        (trace, found)
        for at, trace in enumerate(report.traces)
        if (trace.slowdown or 0) >= _SLOW_REPLICA
        and (found := find_slowdown(report.evidence.traffic, at))
        and found.certainty >= _BEYOND_CHANCE
    ]
    if not slow:
        return None
    (trace, worst), *others = sorted(slow, key=lambda each: -each[1].factor)
    evidence = (
        f"Its {worst.runs} runs take {duration(worst.mean_us)} on average, against "
        f"{duration(worst.mean_us / worst.factor)} for the same shapes in the other traces."
    )
    if trace.host and trace.pid:
        evidence += f" It is process {trace.pid} on {trace.host}."
    if others:
        names = [f"{each.path} ({found.factor:.1f} times)" for each, found in others]
        evidence += f" Also slow: {listed(names)}."
    return Finding(
        "slow_replica",
        f"{trace.path} is {worst.factor:.1f} times as slow as the others",
        worst.mean_us - worst.mean_us / worst.factor,
        evidence,
        "Look for other work on its machine, a limit on its cores, an older device or other "
        "options. strobe diff compares its trace with another, step by step.",
    )
