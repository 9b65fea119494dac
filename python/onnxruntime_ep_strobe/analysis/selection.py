"""Narrowing a report to one model or to some of its workloads."""

import re

import numpy as np

from ..errors import StrobeError
from ..wording import listed
from .summaries import WorkloadSummary
from .traffic import Traffic


def select(
    traffic: Traffic,
    shown: list[WorkloadSummary],
    session: int | str | None,
    workload: int | str | None,
) -> str:
    """Says in words what is left. An integer is an index, and digits are a row's number from 1."""
    said = []
    if session is not None:
        names = [model.name for model in traffic.models]
        places = _find("session", session, names)
        traffic.chosen = traffic.chosen & np.isin(traffic.model, places)
        said.append(listed([names[at] for at in places]))
    if workload is not None:
        names = [each.name for each in shown]
        places = _find("workload", workload, names)
        traffic.chosen = traffic.chosen & np.isin(traffic.range, places)
        said.append(listed([names[at] for at in places], "; "))
    if not traffic.chosen.any():
        raise StrobeError(
            f"no timed run is of {' and '.join(said)}; choose another, or give a warm-up of 0"
        )
    return ", ".join(said)


def _find(noun: str, wanted: int | str, names: list[str]) -> list[int]:
    if isinstance(wanted, int) or re.fullmatch(r" *\d{1,9} *", wanted):
        at = wanted if isinstance(wanted, int) else int(wanted) - 1
        places = [at] if 0 <= at < len(names) else []
    else:
        text = re.sub(r"(?<=\d) *[,*\u00d7x] *(?=\d)", "x", wanted.strip(" []()").lower())
        # 1x8 is not in 1x80, nor in 11x8.
        pattern = re.compile(rf"(?<![\d-])(?<!\dx){re.escape(text)}(?![\d-]|x\d)")
        lower = [name.lower() for name in names]
        places = [at for at, name in enumerate(lower) if name == wanted.strip().lower()]
        places = places or [at for at, name in enumerate(lower) if text and pattern.search(name)]
    if not places:
        numbered = [f"{number}: {name}" for number, name in enumerate(names, 1)]
        raise StrobeError(
            f"there is no {noun} {wanted!r}; give a number or a part of a name: "
            + listed(numbered, "; ")
        )
    return places
