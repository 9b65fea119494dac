"""`strobe plan`: what a GPU would launch for a model, compiled for real but run on the CPU."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import sessions
from .command_sessions import quiet_options, run_once
from .devices import choose_device
from .errors import StrobeError
from .feeds import InputRequest, make_feeds


@dataclass
class GpuPlan:
    model: str
    arch: str
    nvrtc: str | None
    inputs: dict[str, tuple[int, ...]]
    launches: int
    bytes: int
    syncs: int
    # Bytes of registers that the compiler had to put in memory, over all kernels.
    spills: int
    steps: list[dict[str, Any]]
    declined: list[dict[str, str]]
    warnings: list[str]


def plan_for_gpu(
    model: Path | bytes,
    name: str,
    arch: str,
    inputs: InputRequest,
    options: Mapping[str, str],
    optimise: bool,
) -> GpuPlan:
    """One run on the CPU device settles the shapes that depend on data, and the branches taken."""
    number = re.fullmatch(r"(?:sm_?)?([1-9]\d{1,2})", arch.lower())
    if number is None:
        raise StrobeError(f"cannot understand --arch {arch}; write it like --arch sm_90")
    options = {**options, "plan_for_arch": number[1]}
    session = sessions.create(model, choose_device("cpu"), quiet_options(optimise), False, options)
    feeds, warnings = make_feeds(session, inputs)
    run_once(session, feeds)

    report = sessions.inspect(session)
    ran = [part for part in report["partitions"] if part["plans"]]
    steps, spills = [], 0
    for part in ran:
        plan = part["plans"][0]["gpu_plan"]
        spills += sum(kernel["spill_bytes"] for kernel in plan["kernels"])
        for step in plan["steps"]:
            kernels = [plan["kernels"][each.pop("kernel")] | each for each in step["kernels"]]
            steps.append(step | {"kernels": kernels, "repeats": part["runs"]})
    # The host waits for each shape that it reads, before each stretch of declined nodes, and last.
    reads = sum(part["plans"][0]["read_inputs"] * part["runs"] for part in ran)
    ends = sum(part["runs"] for part in ran) if report["declined"] else 1
    return GpuPlan(
        model=name,
        arch=f"sm_{number[1]}",
        nvrtc=ran[0]["plans"][0]["gpu_plan"]["nvrtc"] if ran else None,
        inputs={key: array.shape for key, array in feeds.items()},
        launches=sum(step["launches"] * step["repeats"] for step in steps),
        bytes=sum(step["bytes"] * step["repeats"] for step in steps),
        syncs=reads + ends,
        spills=spills,
        steps=steps,
        declined=report["declined"],
        warnings=warnings + report["warnings"],
    )
