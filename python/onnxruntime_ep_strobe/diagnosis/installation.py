"""`strobe doctor`: what is installed, what is wrong with it, and the command that mends it."""

import contextlib
import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from .. import library
from ..errors import StrobeError
from ..providers import plugin_wheels
from ..registration import import_onnxruntime, register
from ..wording import for_the_shell

Status = Literal["ok", "note", "fault"]

# Each one's name, and what its absence costs, where its own message does not say.
_LIBRARIES = {
    "nvrtc": ("NVRTC", ", so no kernel can be compiled"),
    "cublaslt": ("cuBLASLt", ""),
    "cudnn": ("cuDNN", ", so convolutions are slow"),
    "cupti": ("CUPTI", ", so profiles show no kernels"),
}
_DRIVER_INSTALLERS = {
    "ubuntu": "sudo ubuntu-drivers install",
    "debian": "sudo apt-get install nvidia-driver",
}


@dataclass
class Item:
    name: str
    # A note is something missing that this machine has no use for.
    status: Status
    version: str = ""
    path: str = ""
    detail: str = ""
    remedy: str = ""


@dataclass(repr=False)
class Health:
    """docs/guide.md describes each field."""

    healthy: bool
    items: list[Item]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return asdict(self)

    def __repr__(self) -> str:
        from ..display.terminal import as_text
        from .text import print_health

        return as_text(lambda page: print_health(page, self))


def doctor(self_test: bool = False) -> Health:
    """Examines the installation. With `self_test`, also runs a small model on each device."""
    items = [Item("Python", "ok", platform.python_version(), sys.executable), _onnxruntime()]
    items += [_strobe(can_register=items[-1].status == "ok"), *_plugins()]
    devices = ["cpu"]
    try:
        gpus = library.describe_gpus()
        items += _nvidia(gpus)
        devices += [f"cuda:{gpu['ordinal']}" for gpu in gpus["gpus"]]
    except (StrobeError, OSError):
        pass  # Strobe's own library does not load, which its item has said.
    items.append(_cache(is_used=len(devices) > 1))
    if self_test:
        items += map(_self_test, devices)
    return Health(all(item.status != "fault" for item in items), items)


def _pip(arguments: str) -> str:
    """The command for this interpreter, since a bare `pip` may belong to another."""
    return f"{for_the_shell(sys.executable)} -m pip {arguments}"


def _with_problem(item: Item, problem: str, status: Status = "fault") -> Item:
    """Strobe's messages are a cause, a semicolon and a remedy."""
    cause, _, remedy = problem.rpartition("; ") if "; " in problem else (problem, "", "")
    item.status, item.detail = status, cause
    item.remedy = _pip(remedy[9:]) if remedy.startswith("run: pip ") else remedy
    return item


def _ort_distributions() -> dict[str, str]:
    """Those that install the folder `onnxruntime`, and so overwrite each other."""
    return {
        each.name: each.version
        for each in metadata.distributions()
        if re.match("onnxruntime|ort[-_]nightly", each.name or "")
        and any(file.parts[:2] == ("onnxruntime", "capi") for file in each.files or ())
    }


def _oldest_onnxruntime() -> str:
    """What the extras ask for."""
    required = "\n".join(metadata.requires("onnxruntime-ep-strobe") or ())
    return str(re.findall(r"^onnxruntime>=([\d.]+)", required, re.M)[0])


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def _onnxruntime() -> Item:
    item, installed, oldest = (
        Item("ONNX Runtime", "ok"),
        _ort_distributions(),
        _oldest_onnxruntime(),
    )
    # Any other build has the CPU provider too, and was installed for a reason.
    wanted = max(installed, key=lambda name: name != "onnxruntime", default="onnxruntime")
    requirement = f'"{wanted}>={oldest}"'
    try:
        ort = import_onnxruntime()
        item.version, item.path = ort.__version__, str(Path(ort.__file__ or "").parent)
    except (
        StrobeError,
        AttributeError,
    ) as error:  # Uninstalling one of two leaves an empty folder.
        item.status, item.detail = "fault", f"cannot be imported ({error.__cause__ or error})"
        item.remedy = _pip(f"install {'--force-reinstall ' if installed else ''}{requirement}")
    if len(installed) > 1:
        names = " and ".join(f"{name} {version}" for name, version in sorted(installed.items()))
        item.status, item.detail = "fault", f"{names} overwrite each other's files"
        removal = _pip(f"uninstall -y {' '.join(sorted(installed))}")
        item.remedy = f"{removal} && {_pip(f'install {requirement}')}"
    elif item.version and _release(item.version) < _release(oldest):
        item.status, item.detail = "fault", "is too old to load Strobe"
        item.remedy = _pip(f"install --upgrade {requirement}")
    return item


def _strobe(can_register: bool) -> Item:
    item = Item("Strobe", "ok", metadata.version("onnxruntime-ep-strobe"))
    try:
        item.path = library.get_library_path()
        library.describe_options()
        if can_register:
            register()
    except (StrobeError, OSError) as error:
        _with_problem(item, str(error))
        item.remedy = item.remedy or _pip("install --force-reinstall onnxruntime-ep-strobe")
    return item


def _plugins() -> Iterator[Item]:
    if names := plugin_wheels():
        yield Item("Other plugins", "ok", detail=", ".join(names))


def _driver(state: dict[str, str]) -> Item:
    item = Item("NVIDIA driver", "ok", state["version"], state["path"])
    if not state["problem"]:
        return item
    # The kernel's module is there even when its library is not, as in a container.
    has_module = Path("/proc/driver/nvidia").exists()
    _with_problem(item, state["problem"], "fault" if has_module or item.path else "note")
    if has_module and not item.path and Path("/.dockerenv").exists():
        item.remedy = "start the container with: docker run --gpus all"
    elif not item.path:
        with contextlib.suppress(OSError):
            command = _DRIVER_INSTALLERS.get(platform.freedesktop_os_release()["ID"])
            item.remedy += f": {command}" if command else ""
    return item


def _nvidia(gpus: dict[str, Any]) -> Iterator[Item]:
    found = {each["name"]: each for each in library.describe_libraries()}
    yield (driver := _driver(found["driver"]))
    for gpu in gpus["gpus"]:
        yield Item(f"cuda:{gpu['ordinal']}", "ok", f"sm_{gpu['architecture']}", detail=gpu["name"])
    if not gpus["gpus"] and driver.status == "ok":
        yield _with_problem(Item("GPUs", "ok"), gpus["problem"])
    first_with: dict[str, str] = {}
    for key, (name, loss) in _LIBRARIES.items():
        item = Item(name, "ok", found[key]["version"], found[key]["path"])
        # A compiler that loads may still be too old for the GPU.
        problem = found[key]["problem"] or (key == "nvrtc" and gpus["gpus"] and gpus["problem"])
        if problem and first_with.setdefault(problem, name) != name:
            item.status, item.detail = "note", f"cannot be tried without {first_with[problem]}"
        elif problem:
            _with_problem(item, problem, "note" if driver.status == "note" else "fault")
            item.detail += loss
        yield item


def _cache(is_used: bool) -> Item:
    on_windows = sys.platform == "win32"
    usual = os.environ.get("LOCALAPPDATA", "") if on_windows else os.path.expanduser("~/.cache")  # noqa: PTH111
    root = os.environ.get("XDG_CACHE_HOME") or usual
    folder = Path(root, "strobe", "kernels")
    item = Item("Kernel cache", "ok", path=str(folder))
    try:
        sizes = [file.stat().st_size for file in folder.glob("*.strobe")]
        item.detail = f"{len(sizes)} kernels, {sum(sizes) / 1e6:.1f} MB"
        nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        item.status = "fault" if is_used else "note"
        item.detail = f"cannot be written ({error.strerror}), so each process compiles anew"
        elsewhere = tempfile.gettempdir()
        item.remedy = (
            f'set "XDG_CACHE_HOME={elsewhere}"'
            if on_windows
            else f"export XDG_CACHE_HOME={for_the_shell(elsewhere)}"
        )
    return item


def _self_test(device: str) -> Item:
    from ..demo import self_test_model
    from .numerics import check

    item = Item(f"Self-test on {device}", "ok")
    try:
        result = check(self_test_model(), device=device, use_tf32=False)
    except (StrobeError, OSError) as error:
        return _with_problem(item, str(error))
    error_seen = max(each.error or 0 for each in result.outputs)
    item.detail = f"agrees with ONNX Runtime's CPU provider to {error_seen:.0e}"
    if result.culprit:
        item.detail = f"node '{result.culprit.node}': {result.culprit.explanation}"
        item.remedy = result.culprit.remedy
    elif result.warnings:
        item.status, item.detail = "note", f"{item.detail}, but {result.warnings[0]}"
    item.status = item.status if result.passed else "fault"
    return item
