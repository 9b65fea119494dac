"""The optional prometheus_client, and what it does not offer."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from ..errors import StrobeError

if TYPE_CHECKING:
    from prometheus_client import Metric


def metric_type() -> type[Metric]:
    try:
        from prometheus_client import Metric
    except ImportError as error:
        raise StrobeError(
            "metrics need prometheus_client, from the extra `metrics`; "
            'run: pip install "onnxruntime-ep-strobe[metrics]"'
        ) from error
    return Metric


def collectors_beside_caller() -> list[object]:
    """Those of the registry that called the caller, oldest first. Empty if no registry did.

    A metric may appear only once in a scrape, so one collector must speak for all of its kind. But
    a registry neither merges metrics nor tells a collector who is asking.
    """
    asker = sys._getframe(2).f_locals.get("self")
    registry = getattr(asker, "_registry", asker)  # A scrape of chosen names wraps it.
    return list(getattr(registry, "_collector_to_names", {}).copy())
