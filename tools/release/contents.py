"""What a wheel may hold."""

import re
import zipfile
from pathlib import Path

MAX_BYTES = 5_000_000

_ALLOWED = re.compile(
    r"onnxruntime_ep_strobe-[^/]+\.dist-info/.+"
    r"|onnxruntime_ep_strobe/(.+\.(py|typed|h|hpp|cmake|html|css|js)"
    r"|libonnxruntime_ep_strobe\.so|onnxruntime_ep_strobe\.(dll|lib))"
)


def faults(wheel: Path) -> list[str]:
    """Anything else, such as a library of NVIDIA's or the simulator, is a fault."""
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
    found = [f"it holds {name}" for name in names if not _ALLOWED.fullmatch(name)]
    if not any(name.endswith((".so", ".dll")) for name in names):
        found.append("it has no library")
    if (size := wheel.stat().st_size) >= MAX_BYTES:
        found.append(f"it has {size} bytes, and must stay under {MAX_BYTES}")
    return found
