"""The most that a device can compute and move, and how near each step comes."""

import re
import time
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from ..command_sessions import quiet_options
from ..registration import import_onnxruntime, load_session
from ..traces.trace import Array
from ..traces.untrusted import Untrusted
from ..wording import plural
from .steps import Cells, Step

_PRODUCT_SIZE = 768
# In floats: 96 MiB, which exceeds the last-level cache of most processors.
_STREAM_LENGTH = 3 << 23
_TRIES = 4
# Dense multiply-adds of 16-bit floats on the tensor cores of one multiprocessor in a clock, worked
# out from NVIDIA's data sheets, by the first architecture that has the rate. TF32 has half of it,
# and 8 bits twice as much.
_TENSOR_RATES = {70: 512, 80: 1024, 86: 512, 90: 2048, 100: 4096, 120: 512}
# The same for float64, on tensor cores where they have it. Other GPUs do 2.
_DOUBLE_RATES = {60: 32, 70: 32, 80: 64, 90: 128, 100: 64}
# A processor's dot product takes so many of these types in the place of one float.
_DOT_WIDTHS = {"u8": 4, "i8": 4, "bf16": 2}


@dataclass(frozen=True)
class Ceilings:
    gflops: float
    gbytes_per_s: float
    # "measured", "queried", "given" or "observed", and what that means here.
    source: str = "given"
    how: str = "as given"
    # For steps of other types than float32, where those have ceilings of their own.
    gflops_by_type: dict[str, float] = field(default_factory=dict, hash=False)

    @staticmethod
    def from_note(note: Untrusted) -> "Ceilings | None":
        rates = note.number("gflops"), note.number("gbytes_per_s")
        return (
            Ceilings(*rates, note.text("source"), note.text("how")) if min(rates) > 1e-3 else None
        )


def queried(device: Untrusted) -> Ceilings | None:
    """From the properties of the GPU that a trace's header gives."""
    architecture = int("".join(filter(str.isdecimal, device.text("architecture")))[:4] or 0)
    # Float results for each clock and multiprocessor, as the CUDA programming guide lists them.
    lanes = 64 if architecture in (60, 70, 72, 75, 80) else 128
    per_lane = 2 * device.count("multiprocessors") * device.count("clock_khz") / 1e6
    gbytes = 2 * device.count("memory_clock_khz") * device.count("memory_bus_bits") / 8e6
    rates = {"f64": _DOUBLE_RATES.get(architecture, 2)}
    if known := [rate for first, rate in _TENSOR_RATES.items() if first <= architecture]:
        rates["f16"] = known[-1]
        if architecture >= 75:
            rates["i8"] = 2 * known[-1]
        if architecture >= 89:
            rates |= {"f8e4m3": 2 * known[-1], "f8e5m2": 2 * known[-1]}
        if architecture >= 80:
            rates |= {"bf16": known[-1], "tf32": known[-1] // 2}
    by_type = {name: rate * per_lane for name, rate in rates.items()}
    how = "from the GPU's clocks; a step is held to the rate of its own type"
    return (
        Ceilings(lanes * per_lane, gbytes, "queried", how, by_type) if per_lane and gbytes else None
    )


def observed(cells: Cells, chosen: Array, widths: Array, tick_ns: int) -> Ceilings | None:
    """From the `chosen` cells, each with its `dot_width`. A clock that rounds down to `tick_ns`
    would flatter a short step."""
    longest = np.maximum(cells.median_ns + tick_ns * cells.calls, 1)[chosen]
    gflops, gbytes = (
        float((amount[chosen] / longest).max(initial=0))
        for amount in (cells.flops / widths, cells.bytes)
    )
    how = "the best rates of this trace's own steps; the device may reach more"
    return Ceilings(gflops, gbytes, "observed", how) if gflops and gbytes else None


def at_least(ceilings: Ceilings, best: Ceilings | None) -> Ceilings:
    """A step that computed faster than the measurement shows that the machine was busy for that."""
    if best is None or best.gflops <= ceilings.gflops:
        return ceilings
    how = f"{ceilings.how}; the fastest step beat that MatMul, and sets the rate"
    return replace(ceilings, gflops=best.gflops, how=how)


def dot_width(step: Step, device: str) -> int:
    """Of the CPU device's instruction sets, those with dot products have a suffix."""
    has_dots = re.fullmatch(r"cpu \(\w+_\w+\)", device)
    return _DOT_WIDTHS.get(step.type, 1) if has_dots else 1


def with_dot_products(ceilings: Ceilings, steps: list[Step], device: str) -> Ceilings:
    """Given those of float32."""
    widths = {step.type: dot_width(step, device) for step in steps}
    rates = {name: width * ceilings.gflops for name, width in widths.items() if width > 1}
    return replace(ceilings, gflops_by_type=rates) if rates else ceilings


@cache
def measured(threads: int = 0) -> Ceilings:
    """This machine's CPU, by the best of a few large MatMuls and Negs on ORT's CPU provider."""
    product = _best_seconds("MatMul", (_PRODUCT_SIZE, _PRODUCT_SIZE), threads)
    stream = _best_seconds("Neg", (_STREAM_LENGTH,), threads)
    cores = plural(threads, "thread") if threads else "every core"
    return Ceilings(
        2 * _PRODUCT_SIZE**3 / product / 1e9,
        2 * 4 * _STREAM_LENGTH / stream / 1e9,
        "measured",
        f"a large float32 MatMul, and a pass over 96 MiB, on {cores}",
    )


def _best_seconds(op: str, shape: tuple[int, ...], threads: int) -> float:
    from onnx import TensorProto, helper

    ort, options = import_onnxruntime(), quiet_options()
    options.intra_op_num_threads = threads
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "xy")
    node = helper.make_node(op, ["x", "x"] if op == "MatMul" else ["x"], ["y"])
    graph = helper.make_graph([node], op, [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    session = load_session(model.SerializeToString(), options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    source = np.ones(shape, np.float32)
    # In place, so that no line of the cache is read only to be overwritten.
    target = source.copy() if op == "MatMul" else source
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(source))
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(target))
    seconds = []
    for _ in range(_TRIES):
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def place(step: Step, ceilings: Ceilings) -> None:
    computing = step.flops / ceilings.gflops_by_type.get(step.type, ceilings.gflops) / 1000
    moving = step.bytes / ceilings.gbytes_per_s / 1000
    if step.median_us and (computing or moving):
        step.roofline_share = max(computing, moving) / step.median_us
        step.bound = "compute" if computing > moving else "memory"
