"""`strobe.Collector`."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from .. import library
from ..errors import StrobeError
from ..recording import listed_sessions, profile
from ..traces.untrusted import Untrusted
from .client import collectors_beside_caller, metric_type
from .samples import METRICS, Sample, SessionSamples

if TYPE_CHECKING:
    from onnxruntime import InferenceSession
    from prometheus_client import Metric


class Collector:
    """A collector for `prometheus_client`, which counts every Run of some sessions from now on.

    The keys of a mapping become the label `model`. The keywords are those of `profile`, for the
    flight recorder that feeds it, which is its `recording`.
    """

    def __init__(
        self,
        session: InferenceSession | Iterable[InferenceSession] | Mapping[str, InferenceSession],
        *,
        last_runs: int = 100,
        save_above_ms: float | None = None,
        out: str | os.PathLike[str] | None = None,
        steps: bool = True,
    ) -> None:
        metric_type()
        named = session if isinstance(session, Mapping) else {}
        names = {id(each): str(name) for name, each in named.items()}
        if not (sessions := listed_sessions(named.values() if named else session)):
            raise StrobeError("a collector needs a session; give one, or several")
        self.recording = profile(
            sessions, last_runs=last_runs, save_above_ms=save_above_ms, out=out, steps=steps
        )
        described = library.start_counting(self.recording._handle)
        self._sessions = [
            SessionSamples(each, names.get(id(each)), Untrusted(facts))
            for each, facts in zip(sessions, described, strict=True)
        ]
        self._scraping = threading.Lock()

    def describe(self) -> list[Metric]:
        """A registry refuses names that it has, so only its first collector claims them."""
        is_first = not any(isinstance(each, Collector) for each in collectors_beside_caller())
        return list(_empty_metrics().values()) if is_first else []

    def collect(self) -> list[Metric]:
        """In a registry, the first collector gives the samples of all."""
        peers = [each for each in collectors_beside_caller() if isinstance(each, Collector)]
        if self not in peers:
            peers = [self]
        if peers[0] is not self:
            return []
        metrics, seen = _empty_metrics(), set()
        for peer in peers:
            with peer._scraping:
                for labels, samples in peer._read():
                    if labels["session"] in seen:
                        continue
                    seen.add(labels["session"])
                    for name, ending, own, value in samples:
                        metrics[name].add_sample(f"strobe_{name}{ending}", labels | own, value)
        return list(metrics.values())

    def _read(self) -> Iterator[tuple[dict[str, str], list[Sample]]]:
        counts = library.describe_counts(self.recording._handle)
        lost: Sample = ("lost_records", "_total", {}, counts["lost_records"])
        for session, own in zip(self._sessions, counts["sessions"], strict=True):
            yield session.labels, [*session.of(own, counts["bounds_ns"]), lost]


def _empty_metrics() -> dict[str, Metric]:
    new_metric = metric_type()
    return {
        name: new_metric(f"strobe_{name}", meaning, kind)
        for name, (kind, meaning) in METRICS.items()
    }
