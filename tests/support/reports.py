"""What the tests of reports share."""

import pytest

from models import DATA
from synthetic import (
    step,
)

approx = pytest.approx
GPU = {
    "kind": "cuda",
    "name": "A100",
    "ordinal": 0,
    "architecture": 80,
    "multiprocessors": 108,
    "clock_khz": 1_410_000,
    "memory_clock_khz": 1_215_000,
    "memory_bus_bits": 5120,
}


def stakes(report):
    return {each.kind: approx(each.at_stake_us) for each in report.findings}


def public(name):
    if not (path := DATA / "traces" / name).exists():
        pytest.skip(f"{name} is not in {path.parent}; set STROBE_DATA")
    return path


def on_stream(name, nodes, ts, dur, index=0, **args):
    args = {"kind": "kernel", "launch": index, "stream": 13} | args
    return step(name, nodes, 5, ts, dur, index, tid=13, **args)
