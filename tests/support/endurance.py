"""What the tests of endurance share. `./dev endurance` runs them at full size."""

import ctypes
import gc
import os
import resource
from pathlib import Path

from simulator import IS_SIMULATED, counter

FULL_SIZE = os.environ.get("STROBE_ENDURANCE") == "1"
GAUGES = ("device_bytes", "pinned_bytes", "live_handles", "context_depth")


class _MallocInfo(ctypes.Structure):
    _names = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in _names.split()]


def heap_bytes():
    """What malloc has given out and not got back. Under a sanitizer it is 0."""
    gc.collect()
    query = ctypes.CDLL(None).mallinfo2
    query.restype = _MallocInfo
    info = query()
    return info.uordblks + info.hblkhd


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def total_bytes():
    """The machine's memory and swap."""
    fields = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    return 1024 * (int(fields["MemTotal:"]) + int(fields["SwapTotal:"]))


def on_the_gpu():
    return {name: counter(name) for name in GAUGES} if IS_SIMULATED else {}


def threads_and_files():
    return {name: len(list(Path("/proc/self", name).iterdir())) for name in ("task", "fd")}
