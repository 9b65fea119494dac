"""The metrics of several processes as those of one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .client import metric_type
from .labels import as_label

if TYPE_CHECKING:
    from prometheus_client import Metric


@dataclass(eq=False)
class MergedMetrics:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def merge_metrics(
    collected: Mapping[str, Iterable[Metric]], label: str = "replica"
) -> MergedMetrics:
    """One collector, as `generate_latest` takes, for what `collect()` gave in several processes.

    Each sample gets the name of its process as the label `label`.
    """
    new_metric = metric_type()
    merged: dict[str, Metric] = {}
    for source, metrics in collected.items():
        for each in metrics:
            if each.name not in merged:
                merged[each.name] = new_metric(each.name, each.documentation, each.type, each.unit)
            merged[each.name].samples += [
                sample._replace(labels=sample.labels | {label: as_label(source)})
                for sample in each.samples
            ]
    return MergedMetrics(list(merged.values()))
