"""Arithmetic on arrays of time intervals, with no loop over them."""

import numpy as np

from ..traces.trace import Array


def latest(group: Array, time: Array, asked_group: Array, asked_time: Array) -> Array:
    """For each question, the index of its group's last entry that is not later, or -1."""
    if not len(time):
        return np.full(len(asked_time), -1)
    # Ranks in place of times, so that a group and a time fit in one integer.
    times = np.sort(time)
    stride = len(times) + 1
    keys = group.astype(np.int64) * stride + np.searchsorted(times, time, "right")
    asked = asked_group.astype(np.int64) * stride + np.searchsorted(times, asked_time, "right")
    order = np.argsort(keys, kind="stable")
    place = np.searchsorted(keys[order], asked, "right") - 1
    found = order[place]
    return np.where((place >= 0) & (group[found] == asked_group), found, -1)


def in_outer_first_order(start: Array, duration: Array) -> Array:
    """Of two equal intervals the later is the outer, since an event is written when it ends."""
    if (start[1:] > start[:-1]).all():
        return np.arange(len(start))
    order: Array = np.lexsort((-np.arange(len(start)), -duration, start))
    return order


def depths(start: Array, end: Array) -> Array:
    """How many others are open where each starts. They are in outer-first order, none empty."""
    depth: Array = np.arange(len(start)) - np.searchsorted(np.sort(end), start, "right")
    return depth


def own_time(start: Array, duration: Array) -> Array:
    """Each duration less those of the intervals directly inside it. All are of one thread."""
    if (start[1:] >= start[:-1] + duration[:-1]).all():
        return duration
    order = in_outer_first_order(start, duration)
    order = order[duration[order] > 0]
    depth = depths(start[order], start[order] + duration[order])
    place, inner = np.arange(len(order)), depth > 0
    parent = latest(depth, place, depth[inner] - 1, place[inner])
    own = duration.copy()
    np.subtract.at(own, order[parent[parent >= 0]], duration[order[inner][parent >= 0]])
    return np.maximum(own, 0)


def covered(run: Array, start: Array, end: Array, run_start: Array, run_end: Array) -> Array:
    """For each run, how much of it lies in at least one of its own intervals."""
    # The runs are laid end to end, so that one pass serves all, even if they overlapped.
    length = run_end - run_start
    shift = (np.cumsum(length) - length - run_start)[run]
    low, high = run_start[run], run_end[run]
    start, end = np.clip(start, low, high) + shift, np.clip(end, low, high) + shift
    order = slice(None) if (start[1:] >= start[:-1]).all() else np.argsort(start, kind="stable")
    start, reach = start[order], np.maximum.accumulate(end[order])
    fresh = reach - np.maximum(start, np.append(0, reach[:-1])[: len(start)])
    return np.bincount(run[order], np.maximum(fresh, 0), len(length)).astype(float)
