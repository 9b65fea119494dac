"""How much slower each trace's runs are than those of the other traces."""

from dataclasses import dataclass

import numpy as np

from ..traces.trace import Array
from .traffic import Traffic

_FEWEST_COMPARED = 10
# The slowest runs count only as much as this one, so that a stall or two make no replica slow.
_CAPPED_AT = 0.95


@dataclass
class Slowdown:
    factor: float
    # How many standard errors it is above 1.
    certainty: float
    runs: int
    mean_us: float


def find_slowdown(traffic: Traffic, trace: int) -> Slowdown | None:
    """It compares means: where other work takes the cores, the median run may escape it."""
    is_own = np.zeros(len(traffic.chosen), bool)
    is_own[traffic.runs_of(trace)] = True
    steady = traffic.chosen & (traffic.times.planning == 0)
    if (steady & ~is_own).sum() < _FEWEST_COMPARED:
        return None
    usual = _usual_times(traffic, steady & ~is_own)[traffic.workload]
    compared = steady & (usual > 0)
    own, others = compared & is_own, compared & ~is_own
    others &= np.isin(traffic.model, traffic.model[own])
    if min(own.sum(), others.sum()) < _FEWEST_COMPARED:
        return None
    wall = traffic.times.wall
    mine, theirs = (_capped(wall[runs] / usual[runs]) for runs in (own, others))
    # That of two groups dealt at random from these runs.
    error = np.sqrt(np.append(mine, theirs).var() * (1 / len(mine) + 1 / len(theirs)))
    return Slowdown(
        factor=float(mine.mean() / theirs.mean()),
        certainty=float((mine.mean() - theirs.mean()) / max(error, 1e-9)),
        runs=len(mine),
        mean_us=float(wall[own].mean()) / 1000,
    )


def _capped(ratios: Array) -> Array:
    capped: Array = np.minimum(ratios, np.quantile(ratios, _CAPPED_AT, method="lower"))
    return capped


def _usual_times(traffic: Traffic, runs: Array) -> Array:
    """The median of these runs for each workload, or 0 if that is unknown.

    Batching gives each replica its own mix of shapes, so a workload that they lack is placed
    between its neighbours in size.
    """
    usual = np.zeros(len(traffic.workloads))
    grouped = traffic.by_workload(traffic.times.wall, runs)
    usual[grouped.keys] = grouped.quantile(0.5)
    sizes = np.array([each.size for each in traffic.workloads], float)
    kinds = [(each.model, each.phase) for each in traffic.workloads]
    for kind in set(kinds):
        alike = np.array([each == kind for each in kinds])
        known, unknown = alike & (usual > 0), alike & (usual == 0)
        if known.any():
            knots, place = np.unique(sizes[known], return_inverse=True)
            means = np.bincount(place, usual[known]) / np.bincount(place)
            usual[unknown] = np.interp(sizes[unknown], knots, means, 0, 0)
    return usual
