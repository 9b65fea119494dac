"""Which models and workloads of two reports are like each other."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from ..traces.trace import Array
from .models import Model, likeness
from .noise import Times
from .traffic import Traffic
from .workloads import Workload

# Of their nodes. A model that has been edited and saved under a new name still has most.
_MIN_LIKENESS = 0.3


@dataclass
class Pair:
    """Workloads of each side whose runs are compared."""

    a: list[int]
    b: list[int]
    # Their batches differ, so each run's time is divided by its items.
    per_item: bool = False
    # They have nothing in common, but there is nothing better.
    is_forced: bool = False


def pair_models(before: Traffic, after: Traffic) -> list[tuple[int, int]]:
    left, right = (np.unique(side.model[side.chosen]).tolist() for side in (before, after))
    if len(left) == len(right) == 1:
        return [(left[0], right[0])]

    def kinship(a: Model, b: Model) -> tuple[bool, bool, float]:
        mine, theirs = a.sessions[0], b.sessions[0]
        return mine.is_same_model(theirs), a.name == b.name, likeness(mine.nodes, theirs.nodes)

    scored = [(kinship(before.models[a], after.models[b]), a, b) for a in left for b in right]
    pairs: dict[int, int] = {}
    for score, a, b in sorted(scored, key=lambda each: each[0], reverse=True):
        if score >= (False, False, _MIN_LIKENESS) and a not in pairs and b not in pairs.values():
            pairs[a] = b
    return sorted(pairs.items())


def pair_workloads(before: Traffic, after: Traffic, models: tuple[int, int]) -> list[Pair]:
    """In order of size."""
    left, right = (
        {
            at: side.workloads[at]
            for at in np.unique(side.workload[side.chosen & (side.model == m)]).tolist()
        }
        for side, m in zip((before, after), models, strict=True)
    )
    everyone = [*left.values(), *right.values()]
    if not all(each.is_recorded for each in everyone):
        return _by_size(left, right)
    # One side may have seen inputs that the other has not.
    names = set.intersection(
        *({n for w in side.values() for n in w.inputs} for side in (left, right))
    )

    def shapes(workload: Workload) -> Hashable:
        return tuple(sorted(each for each in workload.inputs.items() if each[0] in names))

    def shapes_of_an_item(workload: Workload) -> Hashable:
        return tuple(
            sorted(
                (name, shape[1:] if shape[:1] == (workload.items,) else shape)
                for name, shape in workload.inputs.items()
                if name in names
            )
        )

    if not names:
        return _by_size(left, right)
    everything = Pair(list(left), list(right), len({each.items for each in everyone}) > 1, True)
    order = {at: (each.phase, each.size) for at, each in left.items()}
    pairs = _take_alike(left, right, shapes, False)
    pairs += _take_alike(left, right, shapes_of_an_item, True)
    return sorted(pairs, key=lambda pair: order[pair.a[0]]) or [everything]


def _take_alike(
    left: dict[int, Workload],
    right: dict[int, Workload],
    key: Callable[[Workload], Hashable],
    per_item: bool,
) -> list[Pair]:
    alike: dict[Hashable, Pair] = defaultdict(lambda: Pair([], [], per_item))
    for at, workload in left.items():
        alike[key(workload)].a.append(at)
    for at, workload in right.items():
        alike[key(workload)].b.append(at)
    pairs = [pair for pair in alike.values() if pair.a and pair.b]
    for pair in pairs:
        for side, members in ((left, pair.a), (right, pair.b)):
            for at in members:
                del side[at]
    return pairs


def _by_size(left: dict[int, Workload], right: dict[int, Workload]) -> list[Pair]:
    """Without inputs, sizes are those of steps. Providers differ in them, but not in order."""
    a, b = sorted(left, key=lambda at: left[at].size), sorted(right, key=lambda at: right[at].size)
    if len(a) == len(b):
        return [Pair([mine], [theirs]) for mine, theirs in zip(a, b, strict=True)]
    return _take_alike(left, right, lambda each: each.size, False) or [Pair(a, b, is_forced=True)]


@dataclass
class PairedRuns:
    """For each run of one side: its pair or -1, the items by which its time is divided, and its
    weight. A model's paired runs stand for all its runs, so that it keeps its share of the time."""

    pair: Array
    items: Array
    weight: Array

    @classmethod
    def of(cls, traffic: Traffic, members: list[list[int]], pairs: list[Pair]) -> "PairedRuns":
        pair, items = np.full(len(traffic.workloads), -1), np.ones(len(traffic.workloads))
        for at, own in enumerate(members):
            pair[own] = at
            if pairs[at].per_item:
                items[own] = [max(traffic.workloads[each].items, 1) for each in own]
        pair, items = np.where(traffic.chosen, pair[traffic.workload], -1), items[traffic.workload]
        whole, paired = (
            np.bincount(traffic.model, np.maximum(traffic.times.wall, 1) * runs)
            for runs in (traffic.chosen, pair >= 0)
        )
        return cls(pair, items, items * (whole / np.maximum(paired, 1))[traffic.model])

    def times(self, ns: Array, runs: Array | slice = slice(None)) -> Times:
        """With a time for each of these runs."""
        return Times(ns / self.items[runs], self.pair[runs], self.weight[runs])
