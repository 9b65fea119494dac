"""Who holds memory along a run, from the tensors of Strobe's plans."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..traces.trace import Array
from ..traces.untrusted import LONGEST_SHAPE, Untrusted
from .activity import Role
from .steps import Step, StepTable
from .traffic import Traffic


@dataclass
class Holder:
    # Those of the step that made it. A tensor that a declined node made has none.
    nodes: list[str]
    bytes: int
    # "activation", "output" of the model, or "workspace".
    kind: str
    type: str = ""
    shape: list[int] = field(default_factory=list)
    name: str = ""


@dataclass
class Memory:
    """Of the run that needs the most. `step` is an index into the report's steps, or None."""

    weights_bytes: int
    inputs_bytes: int
    # Activations and workspace together.
    peak_bytes: int
    at_peak: list[Holder]
    step: int | None
    workload: int
    # For each step in turn: `step`, `activation_bytes` and `workspace_bytes`.
    curve: list[dict[str, int | None]]


@dataclass
class _Life:
    holder: Holder
    first: int
    last: int


def weights_of(traffic: Traffic) -> list[int | None]:
    """For each model, the most that one of its sessions held."""
    found: list[int | None] = [None] * len(traffic.models)
    for activity, models in zip(traffic.activities, traffic.model_of_session, strict=True):
        for note in activity.trace.notes:
            model, args = models.get(note.text("id"), -1), note.child("args")
            if note.text("cat") == "Memory" and model >= 0 and "weights" in args:
                found[model] = max(found[model] or 0, args.count("weights"))
    return found


def follow_memory(traffic: Traffic, table: StepTable, rank: list[int]) -> list[Memory | None]:
    """For each range of workloads. The steps get their tensors. `rank` is as in Evidence."""
    plans = [
        {
            (args.text("session"), args.text("plan")): args
            for note in activity.trace.notes
            if note.text("cat") == "Plan" and "tensors" in (args := note.child("args"))
        }
        for activity in traffic.activities
    ]
    found: list[Memory | None] = [None] * len(traffic.ranges)
    if not any(plans):
        return found
    moved = _bytes_moved(traffic)
    shown, largest = traffic.range, []
    for at in range(len(traffic.ranges)):
        if (runs := np.flatnonzero((shown == at) & traffic.chosen)).size:
            largest.append((int(runs[np.argmax(moved[runs])]), at))
    for run, at in sorted(largest, key=lambda each: moved[each[0]]):
        trace = int(np.searchsorted(traffic.first_runs, run, "right")) - 1
        walk = _Walk(table, int(traffic.model[run]), traffic.models[traffic.model[run]].facts, at)
        activity = traffic.activities[trace]
        stages = np.flatnonzero(
            (activity.role == Role.STAGE) & (activity.run == run - traffic.first_runs[trace])
        )
        stages = stages[np.argsort(activity.trace.start[stages], kind="stable")]
        # The body of a loop needs the same memory each time round, unless its sizes change.
        latest: dict[str, Untrusted] = {}
        for detail in dict.fromkeys(activity.trace.detail[stages].tolist()):
            sizes = activity.trace.details[detail]
            known = latest.get(sizes.text("plan"), sizes)
            latest[sizes.text("plan")] = max(known, sizes, key=lambda s: sum(s.numbers("sizes")))
        session = list(activity.sessions)[activity.run_session[run - traffic.first_runs[trace]]]
        for number, sizes in latest.items():
            if plan := plans[trace].get((session, number)):
                walk.add_stage(plan, sizes)
        found[at] = walk.finish(rank)
    return found


def _bytes_moved(traffic: Traffic) -> Array:
    """By the steps of each run, which tells the largest of some."""
    parts = []
    for activity in traffic.activities:
        moved = np.array([each.number("bytes") for each in activity.trace.details])
        events = np.flatnonzero(activity.step >= 0)
        count = len(activity.run_start)
        parts.append(np.bincount(activity.run[events], moved[activity.detail[events]], count))
    return np.concatenate(parts)


class _Walk:
    """Follows the stages of one run, and notes from which step to which each tensor lives."""

    def __init__(self, table: StepTable, model: int, facts: Untrusted, workload: int) -> None:
        self._table, self._model, self._workload = table, model, workload
        self._inputs, self._outputs = set(facts.child("inputs")), set(facts.texts("outputs"))
        self._rows: list[int | None] = []
        self._lives: list[_Life] = []
        # What stages hand to one another.
        self._named: dict[str, _Life] = {}
        self._input_bytes: dict[str, int] = {}

    def add_stage(self, plan: Untrusted, sizes: Untrusted) -> None:
        values = sizes.integers("sizes")
        tensors = [_tensor(each, values) for each in plan.children("tensors")]
        steps, first = plan.children("steps"), len(self._rows)
        if not steps:
            return
        lives: dict[int, _Life] = {}
        for tensor in tensors:
            if tensor["kind"] == "input" and tensor["name"] in self._inputs:
                self._input_bytes[tensor["name"]] = tensor["bytes"]
            elif tensor["kind"] == "input":
                life = self._named.get(tensor["name"]) or self._begin(tensor, [], first)
                life.last = first + len(steps) - 1
        namesakes: Counter[str] = Counter()
        for index, each in enumerate(steps):
            name, now = each.text("name"), first + index
            row = self._table.by_name.get((self._model, name, namesakes[name]))
            namesakes[name] += 1
            self._rows.append(row)
            step = self._table.steps[row] if row is not None else Step(name, "", [], "")
            reads, writes = (
                [at for at in each.integers(key) if 0 <= at < len(tensors)]
                for key in ("reads", "writes")
            )
            for at in writes:
                if at not in lives:
                    lives[at] = self._begin(tensors[at], step.nodes or [name], now)
                    tensors[at]["name"] = tensors[at]["name"] or step.chief or name
            for at in reads + writes:
                if at in lives:
                    is_handed_on = tensors[at]["kind"] == "output"
                    lives[at].last = first + len(steps) - 1 if is_handed_on else now
            step.workload = self._workload
            step.reads, step.writes = [tensors[at] for at in reads], [tensors[at] for at in writes]
            step.workspace_bytes = sizes.child("workspace").count(str(index))
            if step.workspace_bytes:
                holder = Holder(step.nodes or [name], step.workspace_bytes, "workspace")
                self._lives.append(_Life(holder, now, now))

    def _begin(self, tensor: dict[str, Any], nodes: list[str], now: int) -> _Life:
        name = tensor["name"]
        kind = "output" if name in self._outputs else "activation"
        life = _Life(
            Holder(nodes, tensor["bytes"], kind, tensor["type"], tensor["shape"], name), now, now
        )
        self._lives.append(life)
        if name:
            self._named[name] = life
        return life

    def finish(self, rank: list[int]) -> Memory | None:
        if not (count := len(self._rows)):
            return None
        changes = np.zeros((count + 1, 2), object)  # Python's integers cannot overflow.
        for life in self._lives:
            life.last = count - 1 if life.holder.kind == "output" else life.last
            column = int(life.holder.kind == "workspace")
            changes[life.first, column] += life.holder.bytes
            changes[life.last + 1, column] -= life.holder.bytes
        held = np.cumsum(changes, axis=0)[:-1]
        peak = int(np.argmax(held.sum(axis=1)))
        holders = [each.holder for each in self._lives if each.first <= peak <= each.last]
        ranks = [None if row is None else rank[row] for row in self._rows]
        return Memory(
            weights_bytes=0,
            inputs_bytes=sum(self._input_bytes.values()),
            peak_bytes=int(held[peak].sum()),
            at_peak=sorted((each for each in holders if each.bytes), key=lambda each: -each.bytes),
            step=ranks[peak],
            workload=self._workload,
            curve=[
                {"step": step, "activation_bytes": active, "workspace_bytes": scratch}
                for step, (active, scratch) in zip(ranks, held.tolist(), strict=True)
            ],
        )


def _tensor(label: Untrusted, values: list[int]) -> dict[str, Any]:
    """A negative extent refers to the stage's sizes, of which -1 is the first."""
    shape = [
        extent if extent >= 0 else max([0, *values[-1 - extent : -extent]])
        for extent in label.integers("shape")[:LONGEST_SHAPE]
    ]
    return {
        "kind": label.text("kind"),
        "name": label.text("name"),
        "type": label.text("type"),
        "shape": shape,
        "bytes": min(math.prod(shape) * label.count("element_bytes"), 2**63),
    }
