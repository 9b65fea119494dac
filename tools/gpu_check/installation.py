"""Unpacks the prepared wheels into a folder of their own, in front of the machine's packages."""

import os
import re
import sys
import zipfile
from importlib import metadata, util
from pathlib import Path

from .settings import ROOT

_OLDEST_ORT = (1, 26)
# Where preparing puts the wheels for the Python that prepares, if another was asked for.
_LEFT_BEHIND = ROOT / "build/gpu-check-wheels"


def install(prepared: Path, site: Path) -> dict[str, str]:
    """Returns the environment in which this Python sees the result."""
    strobe = sorted(prepared.glob("onnxruntime_ep_strobe-*.whl"))
    if not strobe:
        sys.exit(
            f"{prepared} has no wheel of Strobe. On a machine with a network, run "
            "./dev gpu-check --prepare, and bring dist/gpu-check here."
        )
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    found = (sorted(home.glob(f"python{version}/*.whl")) for home in (prepared, _LEFT_BEHIND))
    others = next(filter(None, found), [])
    if not others:
        print(
            "Using this Python's own onnxruntime, onnx, pytest and pytest-xdist. For the tested "
            f"versions, run ./dev gpu-check --prepare --python-version {version}",
            file=sys.stderr,
        )
    if _has_usable_onnxruntime_gpu():
        # It would hide the CUDA provider, which is wanted for comparison.
        others = [wheel for wheel in others if not wheel.name.startswith("onnxruntime-")]
    # These wheels need no more than unpacking, and not every Python has pip.
    for wheel in [strobe[-1], *others]:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    _link_nvidia_libraries(site)

    path = [
        str(site),
        str(ROOT / "tools"),
        str(ROOT / "tests/support"),
        os.environ.get("PYTHONPATH", ""),
    ]
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
        "ORT_DISABLE_TELEMETRY": "1",
    }


def _has_usable_onnxruntime_gpu() -> bool:
    try:
        version = metadata.version("onnxruntime-gpu")
    except metadata.PackageNotFoundError:
        return False
    return tuple(map(int, re.findall(r"\d+", version))) >= _OLDEST_ORT


def _link_nvidia_libraries(site: Path) -> None:
    """Strobe looks for pip's nvidia folder beside its own."""
    package = util.find_spec("nvidia")
    (site / "nvidia").mkdir()
    for folder in (package.submodule_search_locations or []) if package else []:
        for child in Path(folder).iterdir():
            link = site / "nvidia" / child.name
            if (child / "lib").is_dir() and not link.exists():
                link.symlink_to(child.resolve())
