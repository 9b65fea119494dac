"""How much slower each trace's runs are than those of the other traces."""

import numpy as np

from ..traces.trace import Array
from .traffic import Traffic

_FEWEST_COMPARED = 5


def _expected_times(traffic: Traffic, trace: int) -> Array:
    """For each timed run of a trace, the nanoseconds that the other traces take for its workload.

    Batching gives each replica its own mix of shapes, so a workload that no other has is placed
    between its neighbours in size. The rest, and all if they are too few to judge by, are NaN.
    """
    own = traffic.runs_of(trace)
    others = traffic.chosen.copy()
    others[own] = False
    usual = np.full(len(traffic.workloads), np.nan)
    if others.sum() >= _FEWEST_COMPARED:
        grouped = traffic.by_workload(traffic.times.wall, others)
        usual[grouped.keys] = grouped.quantile(0.5)
    sizes = np.array([each.size for each in traffic.workloads], float)
    kinds = [(each.model, each.phase) for each in traffic.workloads]
    for kind in set(kinds):
        alike = np.array([each == kind for each in kinds])
        known, unknown = alike & ~np.isnan(usual), alike & np.isnan(usual)
        if known.any():
            knots, place = np.unique(sizes[known], return_inverse=True)
            means = np.bincount(place, usual[known]) / np.bincount(place)
            usual[unknown] = np.interp(sizes[unknown], knots, means, np.nan, np.nan)
    expected: Array = usual[traffic.workload[own]]
    expected[~traffic.chosen[own] | (expected <= 0)] = np.nan
    if np.isfinite(expected).sum() < _FEWEST_COMPARED:
        expected[:] = np.nan
    return expected


def compared_times(traffic: Traffic, trace: int) -> tuple[Array, Array]:
    """The nanoseconds of those of its runs that can be compared, and what the others take."""
    expected = _expected_times(traffic, trace)
    is_known = np.isfinite(expected)
    return traffic.times.wall[traffic.runs_of(trace)][is_known], expected[is_known]


def slowdown(traffic: Traffic, trace: int) -> float | None:
    if len(traffic.activities) < 2:
        return None
    took, expected = compared_times(traffic, trace)
    return float(np.median(took / expected)) if took.size else None
