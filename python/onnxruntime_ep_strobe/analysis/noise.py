"""Telling a change from noise.

Runs of one session are not independent samples: the whole session has one memory layout, and one
spell of the machine's load. A standard error would shrink with more runs while the difference
between two identical sessions does not. So a change must exceed the spread of the runs themselves.
"""

import math
import statistics
import time
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ..traces.trace import Array
from .grouped import Grouped

Verdict = Literal["faster", "slower", "within noise"]

MIN_NOISE = 0.05
ENOUGH_RUNS = 10
# Two single runs of the same work often differ by this much.
_NOISE_OF_ONE_RUN = 0.25
_FAST_RUNS = 0.1
_RUNS_FOR_A_SPREAD = 3
# For normal noise: from the 10th percentile to the median, over the median gap between two samples.
_SPREAD_OF_A_DIFFERENCE = 1.34
STEPS_FOR_A_DRIFT = 5
# Too small for a BLAS library to use threads, or to push a model out of the cache.
_YARDSTICK = np.ones((48, 48), np.float32)
_YARDSTICK_REPEATS = 8


@dataclass(frozen=True)
class Shift:
    """The first three are logarithms of ratios, so that swapping the sides only changes signs."""

    median: float
    # Of the fastest runs, which other work on the machine disturbs least.
    fastest: float
    noise: float
    a_ns: float = 0
    b_ns: float = 0

    def without(self, other: "Shift") -> "Shift":
        return replace(
            self, median=self.median - other.median, fastest=self.fastest - other.fastest
        )

    @property
    def change_percent(self) -> float:
        return 100 * math.expm1(self.median)

    def verdict(self, drift: float = 0.0) -> Verdict:
        shifts = self.median - drift, self.fastest - drift
        if min(shifts) > self.noise:
            return "slower"
        return "faster" if max(shifts) < -self.noise else "within noise"


@dataclass
class Times:
    """Of one side: each time in nanoseconds, its pair of workloads, and its weight."""

    ns: Array
    pair: Array
    weight: Array

    @classmethod
    def alike(cls, ns: Array) -> "Times":
        return cls(ns, np.zeros(len(ns), np.int64), np.ones(len(ns)))


def shift(before: Times, after: Times, least_noise: float, resolution_ns: float) -> Shift | None:
    """Compares within each pair, and weighs the pairs by their time. None if there is no pair.

    `resolution_ns` is the clock's tick, below which no difference means anything.
    """
    common = np.intersect1d(before.pair[before.pair >= 0], after.pair)
    if not common.size:
        return None
    sides, weights = [], np.zeros(len(common))
    for times in (before, after):
        kept = np.isin(times.pair, common)
        sides.append(Grouped.of(times.pair[kept], np.maximum(times.ns, 1)[kept]))
        weights += np.bincount(times.pair[kept], times.weight[kept])[common]
    a, b = sides
    weights /= weights.sum()
    fast, medians = (np.array([side.quantile(at) for side in sides]) for at in (_FAST_RUNS, 0.5))
    median_a, median_b = np.log(medians @ weights)
    spread = math.hypot(*np.log((medians @ weights) / (fast @ weights)))
    is_sparse = np.minimum(a.count, b.count) < _RUNS_FOR_A_SPREAD
    if is_sparse.sum() >= ENOUGH_RUNS:
        stakes = weights * medians.sum(axis=0)
        fast[:, is_sparse], jitter = _from_neighbours(medians[:, is_sparse])
        spread = math.hypot(spread, jitter * stakes[is_sparse].sum() / stakes.sum())
    fast_a, fast_b = np.log(fast @ weights)
    runs = min(a.count.sum(), b.count.sum())
    noise = max(
        spread,
        math.log1p(least_noise),
        math.log1p(_NOISE_OF_ONE_RUN / math.sqrt(runs)) if runs < ENOUGH_RUNS else 0,
        math.log1p(2 * resolution_ns / math.exp(min(median_a, median_b))),
    )
    change, fastest = float(median_b - median_a), float(fast_b - fast_a)
    return Shift(change, fastest, noise, *(medians @ weights).tolist())


def _from_neighbours(times: Array) -> tuple[Array, float]:
    """For pairs that came once, in order of size: both sides' undisturbed times, and their spread.

    A real change is much the same at neighbouring sizes, and noise is not.
    """
    ratios = np.log(times[1] / times[0])
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(ratios, 2, "reflect"), 5)
    halves = np.exp(np.median(windows, axis=1) / 2) ** np.array([[-1], [1]])
    jitter = _SPREAD_OF_A_DIFFERENCE * float(np.median(np.abs(np.diff(ratios))))
    return (times / halves).min(axis=0) * halves, jitter


def yardstick_ns() -> int:
    """The time of some fixed work. A core that is shared or clocked down does it more slowly."""
    times = []
    for _ in range(_YARDSTICK_REPEATS):
        start = time.perf_counter_ns()
        _YARDSTICK @ _YARDSTICK
        times.append(time.perf_counter_ns() - start)
    return min(times)


def machines_part(yardstick: Shift, steps: list[Shift]) -> Shift:
    """How much of a change is the machine's.

    What moved most steps alike says so best, but may be a real change. So it counts only as far as
    the yardstick moved too: up to twice as far, since some work suffers more than other.
    """
    if len(steps) < STEPS_FOR_A_DRIFT:
        return yardstick

    def bounded(common: float, limit: float) -> float:
        return sorted((0.0, common, 2 * limit))[1]

    return Shift(
        bounded(statistics.median(each.median for each in steps), yardstick.median),
        bounded(statistics.median(each.fastest for each in steps), yardstick.fastest),
        yardstick.noise,
    )
