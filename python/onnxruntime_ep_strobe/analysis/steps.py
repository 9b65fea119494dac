"""Steps with their times, taken within each workload and then weighted by its runs."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..graphs.costs import Tensors, cost_in_trace, tensors_in
from ..traces.trace import Array
from .activity import Activity, StepKey
from .declined import declined_times
from .grouped import Grouped, distinct
from .occupancy import describe_launch
from .traffic import Traffic

_KERNELS_LISTED = 8
# These update a decoder's cache.
_CACHE_OPS = ("GroupQueryAttention", "TensorScatter")


@dataclass
class Step:
    """A step of Strobe's, or a node that another provider ran. Figures are for one run."""

    name: str
    op_name: str
    nodes: list[str]
    provider: str
    median_us: float = 0.0
    p95_us: float = 0.0
    # The distance between the quartiles, as a share of the median.
    spread: float = 0.0
    # Over all the measured runs, and how many of those it was in.
    total_us: float = 0.0
    runs: int = 0
    # Its median, counted for the share of runs that it is in. Steps are ranked by this.
    per_run_us: float = 0.0
    share: float = 0.0
    calls: int = 1
    flops: int = 0
    bytes: int = 0
    shape: str = ""
    module: str = ""
    kernels: list[str] = field(default_factory=list)
    # Whether its nodes are inferred, and whether its time is a share of a longer one.
    guessed: bool = False
    estimated: bool = False
    # Its rate as a share of what the ceilings allow, and the ceiling that it is under.
    roofline_share: float | None = None
    bound: str = ""
    # An index into the report's sessions, and the type in which it computes.
    session: int = 0
    type: str = ""
    # For each of its kernels: `name`, `threads`, `registers`, `shared_bytes` and `occupancy`.
    launches: list[dict[str, Any]] = field(default_factory=list)
    # The largest of the report's workloads that has it, and its tensors there. Each has `kind`,
    # `name`, `type`, `shape` and `bytes`.
    workload: int | None = None
    reads: list[dict[str, Any]] = field(default_factory=list)
    writes: list[dict[str, Any]] = field(default_factory=list)
    workspace_bytes: int = 0

    @property
    def chief(self) -> str:
        """The node that it is named after, or else its first."""
        named = self.name.partition(" ")[2]
        return named if named in self.nodes else next(iter(self.nodes), "")


@dataclass
class Cells:
    """An entry for each step in each workload that it ran in."""

    # Its nanoseconds in each of those runs, and the runs in the same order.
    times: Grouped
    runs: Array
    step: Array
    workload: Array
    median_ns: Array
    # In the run with the median time, so that their ratio is a rate that occurred.
    calls: Array
    flops: Array
    bytes: Array
    shape: Array


@dataclass
class StepTable:
    """`steps` is in the order in which they first ran, and the other lists follow it."""

    steps: list[Step]
    # What each is in each of its plans.
    keys: list[list[StepKey]]
    # Of Strobe's: the step for a model, a name, and how many so named precede it in its plan.
    by_name: dict[tuple[int, str, int], int]
    cells: Cells
    # The cell of each in which it ran most, and what another provider's node read and wrote there.
    usual: Array
    inputs: list[Tensors]
    outputs: list[Tensors]
    # For each trace, the step of each event, or -1.
    step_of: list[Array]
    runs_with_work: int


class _Rows:
    """Gives a step of Strobe's one row in all plans, though its place and nodes differ in them."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.keys: list[list[StepKey]] = []
        self.by_name: dict[tuple[int, str, int], int] = {}
        self._others: dict[tuple[int, StepKey], int] = {}

    def find(self, model: int, key: StepKey, namesakes_before: int = 0) -> int:
        key = replace(key, session="") if key.session else key
        if key.index.isdecimal():
            row = self.by_name.setdefault((model, key.name, namesakes_before), len(self.steps))
        else:
            row = self._others.setdefault((model, key), len(self.steps))
        if row == len(self.steps):
            step = Step(key.name, "", [], key.provider, session=model)
            step.estimated = key.index == "share"
            self.steps.append(step)
            self.keys.append([])
        if key not in self.keys[row]:
            step = self.steps[row]
            step.nodes = list(dict.fromkeys([*step.nodes, *key.nodes]))
            operators = filter(None, [*step.op_name.split("+"), *key.op_name.split("+")])
            step.op_name = "+".join(dict.fromkeys(operators)) if self.keys[row] else key.op_name
            self.keys[row].append(key)
        return row


def tabulate(traffic: Traffic) -> StepTable:
    """The figures of its steps are left to `weigh`."""
    rows, columns, step_of, sample_of, samples = _Rows(), [], [], [], 0
    for at, activity in enumerate(traffic.activities):
        chosen, first_run = traffic.chosen[traffic.runs_of(at)], traffic.first_runs[at]
        models = traffic.model_of_session[at]
        events = np.flatnonzero((activity.step >= 0) & np.append(chosen, False)[activity.run])
        # A sample is the time of one step in one run.
        pairs, sample = distinct(
            activity.step[events] * np.int64(len(chosen)) + activity.run[events]
        )
        key, run = np.divmod(pairs, len(chosen))
        ns = np.bincount(sample, activity.own_ns[events], len(pairs)).astype(float)
        step = _rows_of_samples(rows, activity, models, key, run, sample)
        of_key = np.full(len(activity.keys) + 1, -1, np.int32)
        of_key[key] = step
        step_of.append(of_key[activity.step])
        step_of[-1][events] = step[sample]
        sample_of.append((events, sample + samples))
        columns.append((step, run + first_run, ns))
        outside = traffic.times.outside_stages[traffic.runs_of(at)]
        for each, runs, share in declined_times(activity, chosen, outside, key, run, ns):
            row = rows.find(models[each.session], each)
            columns.append((np.full(len(runs), row), runs + first_run, share))
        samples = sum(len(each[0]) for each in columns)

    step, run, ns = map(np.concatenate, zip(*columns, strict=True))
    times = Grouped.of(step * len(traffic.workloads) + traffic.workload[run], ns)
    cell_step, cell_workload = np.divmod(times.keys, len(traffic.workloads))
    sizes = [*np.zeros((3, len(times.keys))), np.full(len(times.keys), "", object)]
    cells = Cells(times, run[times.places], cell_step, cell_workload, times.quantile(0.5), *sizes)
    by_count = np.lexsort((cells.median_ns, times.count, cell_step))
    usual = by_count[np.searchsorted(cell_step, np.arange(len(rows.steps)), "right") - 1]
    none: list[Tensors] = [[] for _ in rows.steps]
    working = int(np.count_nonzero(np.bincount(run)))
    table = StepTable(
        rows.steps, rows.keys, rows.by_name, cells, usual, none, list(none), step_of, working
    )
    cell_of_sample = np.full(samples, -1)
    cell_of_sample[times.middle()] = np.arange(len(times.keys))
    for activity, (events, sample) in zip(traffic.activities, sample_of, strict=True):
        cell = cell_of_sample[sample]
        _add_sizes(table, activity, events[cell >= 0], cell[cell >= 0])
    _discount_caches(table, traffic)
    return table


def _discount_caches(table: StepTable, traffic: Traffic) -> None:
    """Sizes count a whole cache, read and written. A step touches only the part in use, once."""
    cells = table.cells
    filled = np.array([each.filled or np.nan for each in traffic.workloads])[cells.workload]
    is_decode = np.array([each.phase == "decode" for each in traffic.workloads])[cells.workload]
    updates, attends = np.zeros((2, len(table.steps)), bool)
    for row, step in enumerate(table.steps):
        is_strobes = bool(table.keys[row][0].index)
        updates[row] = step.name.startswith("append ") if is_strobes else step.op_name in _CACHE_OPS
        # For one token, Strobe does both in one step.
        attends[row] = step.name.startswith("attention ") and _CACHE_OPS[0] in step.op_name
    chosen = (updates[cells.step] | (attends[cells.step] & is_decode)) & ~np.isnan(filled)
    cells.flops[chosen] *= filled[chosen]
    cells.bytes[chosen] *= filled[chosen] / 2


def _rows_of_samples(
    rows: _Rows, activity: Activity, models: dict[str, int], key: Array, run: Array, sample: Array
) -> Array:
    """`key` and `run` are those of each sample, and `sample` is that of each event in turn."""
    keys = activity.keys
    namesakes: dict[tuple[str, str], list[int]] = {}
    for at, each in enumerate(keys):
        if each.index.isdecimal():
            namesakes.setdefault((each.session, each.name), []).append(at)
    family, place = np.full(len(keys), -1), np.zeros(len(keys), np.int64)
    for number, members in enumerate(each for each in namesakes.values() if len(each) > 1):
        family[members] = number
        place[members] = [int(keys[at].index[:9]) for at in members]
    before = np.zeros(len(key), np.int64)
    if (shared := np.flatnonzero(family[key] >= 0)).size:
        group = family[key[shared]] * len(activity.run_start) + run[shared]
        ordered = Grouped.of(group, place[key[shared]])
        firsts = np.repeat(ordered.first, ordered.count)
        before[shared[ordered.places]] = np.arange(len(shared)) - firsts

    kinds, kind = distinct(before * len(keys) + key)
    first_event = np.zeros(len(kinds), np.int64)
    first_event[kind[sample][::-1]] = np.arange(len(sample))[::-1]
    found = np.zeros(len(kinds), np.int64)
    for at in np.argsort(first_event).tolist():
        count, each_key = divmod(int(kinds[at]), len(keys))
        found[at] = rows.find(models[keys[each_key].session], keys[each_key], count)
    steps: Array = found[kind]
    return steps


def _add_sizes(table: StepTable, activity: Activity, events: Array, cell: Array) -> None:
    """`events` are those of each cell's median run."""
    trace, cells = activity.trace, table.cells
    is_usual = table.usual[cells.step[cell]] == cell
    _add_kernels(table, activity, events[is_usual], cells.step[cell[is_usual]])

    # One event stands for each execution. A copy or a memset has its own bytes, and not its step's.
    is_copy = np.array([label.kind in ("memcpy", "memset") for label in trace.labels], bool)
    order = np.lexsort((is_copy[trace.label[events]], activity.execution[events], cell))
    events, cell = events[order], cell[order]
    is_first = np.append(True, (np.diff(cell) != 0) | (np.diff(activity.execution[events]) != 0))
    events, cell = events[is_first[: len(cell)]], cell[is_first[: len(cell)]]

    # The cost of a step of Strobe's is in the trace. That of a node depends on its operator too.
    step, detail = cells.step[cell], activity.detail[events]
    kinds = [keys[0].op_name if not keys[0].index else None for keys in table.keys]
    operators = list(dict.fromkeys(kinds))
    kind = np.array([operators.index(each) for each in kinds], np.int64)[step]
    pairs, pair = distinct(kind * len(trace.details) + detail)
    costs, shapes = np.zeros((len(pairs), 2)), np.full(len(pairs), "", object)
    for at, each in enumerate(pairs.tolist()):
        op, sizes = operators[each // len(trace.details)], trace.details[each % len(trace.details)]
        costs[at] = (
            (sizes.count("flops"), sizes.count("bytes")) if op is None else cost_in_trace(op, sizes)
        )
        first_output = [
            "x".join(map(str, e.shape)) for e in tensors_in(sizes, "output_type_shape")[:1]
        ]
        shapes[at] = sizes.text("shape") or "".join(first_output)
    cells.shape[cell] = shapes[pair]
    cells.calls += np.bincount(cell, minlength=len(cells.step))
    cells.flops += np.bincount(cell, costs[pair, 0], len(cells.step))
    cells.bytes += np.bincount(cell, costs[pair, 1], len(cells.step))

    is_usual = table.usual[step] == cell
    for row, at in dict(
        zip(step[is_usual].tolist(), detail[is_usual].tolist(), strict=True)
    ).items():
        sizes = trace.details[at]
        table.inputs[row] = tensors_in(sizes, "input_type_shape")
        table.outputs[row] = tensors_in(sizes, "output_type_shape")
        table.steps[row].shape = str(cells.shape[table.usual[row]])
        table.steps[row].type = sizes.text("type") or "".join(e.type for e in table.inputs[row][:1])


def _add_kernels(table: StepTable, activity: Activity, events: Array, steps: Array) -> None:
    trace, on_gpu = activity.trace, activity.on_gpu[events]
    for event, at in zip(events[on_gpu].tolist(), steps[on_gpu].tolist(), strict=True):
        label, step = trace.labels[trace.label[event]], table.steps[at]
        if label.kind == "step" or label.name in step.kernels:
            continue
        if len(step.kernels) < _KERNELS_LISTED:
            step.kernels.append(label.name)
            if (
                "registers" in (sizes := trace.details[trace.detail[event]])
                and label.kind == "kernel"
            ):
                device = activity.sessions[label.session].child("device")
                step.launches.append({"name": label.name} | describe_launch(sizes, device))


def weigh(table: StepTable) -> None:
    """Gives each step the mean of its figures in its workloads, each counted for its runs."""
    cells, times = table.cells, table.cells.times

    def total(figures: Array, weights: Array = times.count) -> Array:
        return np.bincount(cells.step, figures * weights, len(table.steps))

    runs = total(np.ones(len(cells.step)))
    median, p95 = total(cells.median_ns) / 1000, total(times.quantile(0.95)) / 1000
    repeated = times.count * (times.count > 1)
    between = total(times.quantile(0.75) - times.quantile(0.25), repeated)
    middle = total(cells.median_ns, repeated)
    columns = {
        "median_us": median / runs,
        "p95_us": p95 / runs,
        "spread": between / np.where(middle > 0, middle, np.inf),
        "total_us": np.bincount(np.repeat(cells.step, times.count), times.values) / 1000,
        "per_run_us": median / max(table.runs_with_work, 1),
        "share": median / (median.sum() or np.inf),
    }
    counts = {
        "runs": runs,
        "calls": np.maximum(total(cells.calls) / runs, 1),
        "flops": total(cells.flops) / runs,
        "bytes": total(cells.bytes) / runs,
    }
    for name, column in (columns | counts).items():
        for step, value in zip(table.steps, column.tolist(), strict=True):
            setattr(step, name, round(value) if name in counts else value)
