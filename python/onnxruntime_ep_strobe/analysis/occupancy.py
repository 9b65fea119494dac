"""How much of a multiprocessor a kernel's blocks can fill."""

import math

from ..traces.untrusted import Untrusted

# As cuda_occupancy.h has them from sm_80 on. Older GPUs give out shared memory in twice the unit.
_WARP = 32
_REGISTER_UNIT = 256
_REGISTER_FILES = 4
_SHARED_UNIT = 128


def describe_launch(kernel: Untrusted, device: Untrusted) -> dict[str, int | float | None]:
    """The occupancy is theoretical, and None if the trace lacks the limits of its GPU."""
    threads = math.prod(kernel.count(f"block_{axis}") for axis in "xyz")
    registers, shared = kernel.count("registers"), kernel.count("shared_bytes")
    return {
        "threads": threads,
        "registers": registers,
        "shared_bytes": shared,
        "occupancy": _occupancy(threads, registers, shared, device),
    }


def _rounded(amount: int, unit: int) -> int:
    return -(-amount // unit) * unit


def _occupancy(threads: int, registers: int, shared: int, device: Untrusted) -> float | None:
    warps, most_warps = -(-threads // _WARP), device.count("resident_threads") // _WARP
    if not warps or not most_warps:
        return None
    limits = [most_warps // warps, device.count("resident_blocks") or most_warps]
    if registers and (in_a_file := device.count("registers") // _REGISTER_FILES):
        fitting = in_a_file // _rounded(registers * _WARP, _REGISTER_UNIT) * _REGISTER_FILES
        limits.append(fitting // warps)
    unit = _SHARED_UNIT * (1 if device.count("architecture") >= 80 else 2)
    taken = _rounded(shared + device.count("reserved_shared_bytes"), unit)
    if taken and device.count("shared_bytes"):
        limits.append(device.count("shared_bytes") // taken)
    return min(limits) * warps / most_warps
