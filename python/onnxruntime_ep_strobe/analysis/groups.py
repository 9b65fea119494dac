"""Steps added up by operator, shape and module."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .steps import Step

NO_MODULE = "(no module)"


@dataclass
class Group:
    name: str
    steps: int = 0
    per_run_us: float = 0.0
    share: float = 0.0
    flops: int = 0
    bytes: int = 0
    session: int = 0


def _enclosing(module: str) -> list[str]:
    parts = module.split("/")
    return ["/".join(parts[:count]) for count in range(2, len(parts) + 1)] or [NO_MODULE]


def in_every_layer(module: str) -> str:
    """`/layer.3/attention` is `/layer.*/attention`."""
    return re.sub(r"(?<=[./_])\d+(?=[./]|$)", "*", module)


GROUPINGS: dict[str, Callable[[Step], Iterable[str]]] = {
    "operator": lambda step: [step.op_name],
    "shape": lambda step: [f"{step.op_name} {step.shape}".rstrip()],
    # A step counts in its module and in each that holds it.
    "module": lambda step: _enclosing(step.module),
    "block": lambda step: [in_every_layer(step.module) or NO_MODULE],
}


def add_up(steps: list[Step], grouping: str) -> list[Group]:
    """Each model has groups of its own."""
    groups: dict[tuple[int, str], Group] = {}
    for step in steps:
        # Its FLOPs and bytes count for the share of runs that it is in, as its time does.
        presence = step.per_run_us / step.median_us if step.median_us else 1
        for name in GROUPINGS[grouping](step):
            total = groups.setdefault((step.session, name), Group(name, session=step.session))
            total.steps += 1
            total.per_run_us += step.per_run_us
            total.share += step.share
            total.flops += round(step.flops * presence)
            total.bytes += round(step.bytes * presence)
    return sorted(groups.values(), key=lambda each: -each.per_run_us)
