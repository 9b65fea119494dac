"""From one session's totals to the samples of each metric."""

from __future__ import annotations

import math
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from ..sessions import inspect
from ..traces.untrusted import Untrusted
from .labels import OTHER_MODULES, as_label, module_labels, workload_label

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

# The type and the help of each, by its name after "strobe_".
METRICS = {
    "run_seconds": ("histogram", "The latency of Runs."),
    "module_seconds": ("counter", "The time of the steps of each module."),
    "plans_built": ("counter", "The plans built since the session was made."),
    "planning_seconds": ("counter", "The time that Runs spent on building plans."),
    "memory_bytes": ("gauge", "The session's weights, and the memory that it uses and holds."),
    "declined_nodes": ("gauge", "The nodes that fall back to ONNX Runtime's CPU provider."),
    "fallbacks": ("gauge", "The slower ways that the device has warned of taking."),
    "lost_records": ("counter", "The records that the collector's recording has lost."),
}
# Inspecting a large model takes milliseconds, and what it finds changes only with a new plan. This
# bounds how late one is noticed that no Run built.
_LONGEST_UNINSPECTED_S = 60

# Its metric, the ending of its own name, its labels and its value.
Sample = tuple[str, str, dict[str, str], float]


class SessionSamples:
    """It does not keep the session alive."""

    def __init__(self, session: InferenceSession, name: str | None, facts: Untrusted) -> None:
        self.labels = {
            "model": as_label(name or facts.child("model").text("name")),
            "session": facts.text("session"),
        }
        self._session = weakref.ref(session)
        self._modules = module_labels(facts)
        self._inspected = _inspected(session)
        self._inspected_at = -math.inf
        self._inspected_with: object = None

    def of(self, counts: dict[str, Any], bounds_ns: list[int]) -> Iterator[Sample]:
        yield from _latencies(counts["workloads"], bounds_ns)
        modules: Counter[str] = Counter()
        for node, ns in counts["node_ns"]:
            modules[self._modules.get(node, OTHER_MODULES)] += ns
        for module, ns in modules.items():
            yield "module_seconds", "_total", {"module": module}, ns / 1e9
        yield "planning_seconds", "_total", {}, counts["planning_ns"] / 1e9
        for kind, size in counts["memory"].items():
            yield "memory_bytes", "", {"kind": kind}, size
        state, now = (counts["plannings"], counts["memory"]["weights"]), time.monotonic()
        is_stale = state != self._inspected_with
        is_stale |= now > self._inspected_at + _LONGEST_UNINSPECTED_S
        if is_stale and (session := self._session()) is not None:
            self._inspected = _inspected(session)
            self._inspected_at, self._inspected_with = now, state
        yield from self._inspected


def _inspected(session: InferenceSession) -> list[Sample]:
    found = inspect(session)
    return [
        ("plans_built", "_total", {}, sum(each["plans_built"] for each in found["partitions"])),
        ("declined_nodes", "", {}, len(found["declined"])),
        ("fallbacks", "", {}, len(found["warnings"])),
    ]


def _latencies(workloads: list[dict[str, Any]], bounds_ns: list[int]) -> Iterator[Sample]:
    # A label names only some of the inputs, so several workloads may share one.
    alike = defaultdict(list)
    for each in workloads:
        alike[workload_label(each)].append(each)
    bounds = [*(str(ns / 1e9) for ns in bounds_ns), "+Inf"]
    for name, members in alike.items():
        labels = {"workload": name}
        runs = list(accumulate(map(sum, zip(*(each["runs"] for each in members), strict=True))))
        for bound, count in zip(bounds, runs, strict=True):
            yield "run_seconds", "_bucket", labels | {"le": bound}, count
        yield "run_seconds", "_count", labels, runs[-1]
        yield "run_seconds", "_sum", labels, sum(each["total_ns"] for each in members) / 1e9
