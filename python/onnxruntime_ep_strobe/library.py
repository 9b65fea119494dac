"""The native library and its C API (include/strobe/strobe.h)."""

import ctypes
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from .errors import StrobeError

SESSION_NAME_KEY = "ep.dynamic.strobe.session_name"
SESSION_FACTS_KEY = "ep.dynamic.strobe.session_facts"

REINSTALL = "run: pip install --force-reinstall onnxruntime-ep-strobe"

_UNKNOWN = -1
_FILE = "onnxruntime_ep_strobe.dll" if sys.platform == "win32" else "libonnxruntime_ep_strobe.so"


def get_library_path() -> str:
    """The plugin library, for `onnxruntime.register_execution_provider_library`."""
    path = Path(__file__).resolve().with_name(_FILE)
    if not path.is_file():
        raise StrobeError(f"{path} is missing; {REINSTALL}")
    return str(path)


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(get_library_path())
    except OSError as error:
        raise StrobeError(f"Strobe's library does not load ({error}); {REINSTALL}") from error
    pointer, text, number = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64
    signatures: dict[str, tuple[Any, ...]] = {
        "describe_options": (pointer,),
        "describe_session": (pointer, text),
        "take_declined": (pointer,),
        "describe_gpus": (pointer,),
        "describe_libraries": (pointer,),
        "has_session": (ctypes.c_int, text),
        "trim_session": (ctypes.c_int, text),
        "free": (None, pointer),
        "check_option": (ctypes.c_int, text, text),
        "can_record": (ctypes.c_int, text),
        "start_recording_of": (pointer, pointer, number, text, number, number),
        "start_recording_without_steps": (pointer, pointer, number, text, number, number),
        "set_next_inputs": (ctypes.c_int, text),
        "add_span": (ctypes.c_int, text, text, number),
        "now_ns": (number,),
        "stop_recording": (ctypes.c_int, pointer),
        "save_recording": (ctypes.c_int, pointer, text),
        "describe_recording": (pointer, pointer),
        "save_slow_runs": (ctypes.c_int, pointer, ctypes.c_double, text),
        "start_counting": (pointer, pointer),
        "describe_counts": (pointer, pointer),
        "release_recording": (None, pointer),
        "set_other_tracing": (None, ctypes.c_int),
        "last_error": (text,),
    }
    for name, (result, *parameters) in signatures.items():
        function = getattr(library, f"strobe_{name}")
        function.restype, function.argtypes = result, parameters
    return library


def _take_json(text: int | None) -> Any:
    if text is None:
        return None
    try:
        return json.loads(ctypes.string_at(text))
    finally:
        _library().strobe_free(text)


def check_library() -> None:
    """Raises, with the remedy, if the library is missing or damaged."""
    _library()


def describe_options() -> list[dict[str, str]]:
    """Each provider option's key, default and meaning."""
    options: list[dict[str, str]] = _take_json(_library().strobe_describe_options())
    return options


def describe_session(name: str) -> dict[str, Any] | None:
    """What Strobe has made of the session of that name, if there is one."""
    report: dict[str, Any] | None = _take_json(_library().strobe_describe_session(name.encode()))
    return report


def take_declined() -> list[dict[str, str]]:
    """Those of the session that this thread last began to create, which are then forgotten."""
    return _take_json(_library().strobe_take_declined()) or []


def has_session(name: str) -> bool:
    return bool(_library().strobe_has_session(name.encode()))


def trim_session(name: str) -> bool:
    return bool(_library().strobe_trim_session(name.encode()))


def describe_gpus() -> dict[str, Any]:
    """The driver's `gpus`, and the `problem` that keeps them from being used, if there is one."""
    found: dict[str, Any] = _take_json(_library().strobe_describe_gpus())
    return found


def describe_libraries() -> list[dict[str, str]]:
    """The `name`, `path`, `version` and `problem` of each of NVIDIA's libraries. Loads them."""
    found: list[dict[str, str]] = _take_json(_library().strobe_describe_libraries())
    return found


def _checked(result: int | None) -> int:
    if not result:
        raise StrobeError(_library().strobe_last_error().decode(errors="replace"))
    return result


def _encoded(path: str | os.PathLike[str], wanted: str = "the trace to write") -> bytes:
    encoded = os.fsencode(path)
    if not encoded or b"\0" in encoded:
        raise StrobeError(f"{os.fspath(path)!r} is not a path; give that of {wanted}")
    return encoded


@contextmanager
def _telling_of_pytorch() -> Iterator[None]:
    """Whether torch.profiler is tracing, if the process has it: an older CUPTI cannot tell."""
    profiler = sys.modules.get("torch.autograd.profiler")
    _library().strobe_set_other_tracing(int(getattr(profiler, "_is_profiler_enabled", _UNKNOWN)))
    try:
        yield
    finally:
        _library().strobe_set_other_tracing(_UNKNOWN)


def check_option(key: str, value: str) -> None:
    """Raises what a provider would."""
    _checked(_library().strobe_check_option(os.fsencode(key), os.fsencode(value)))


def can_record(name: str) -> bool:
    return bool(_library().strobe_can_record(name.encode()))


def set_next_inputs(shapes: Mapping[str, Sequence[int]]) -> None:
    _library().strobe_set_next_inputs(json.dumps(shapes).encode())


def now_ns() -> int:
    return int(_library().strobe_now_ns())


def add_span(name: str, args: bytes, start_ns: int) -> None:
    text = name.encode(errors="backslashreplace").replace(b"\0", b"\\x00")
    _checked(_library().strobe_add_span(text, args, start_ns))


def start_recording(
    named: str | Sequence[str],
    path: str | os.PathLike[str] | None,
    last_runs: int,
    max_bytes: int,
    steps: bool = True,
) -> int:
    """With no names, of every session."""
    file = None if path is None else _encoded(path)
    names = [named] if isinstance(named, str) else named
    array = (ctypes.c_char_p * len(names))(*(name.encode() for name in names))
    c = _library()
    start = c.strobe_start_recording_of if steps else c.strobe_start_recording_without_steps
    with _telling_of_pytorch():
        return _checked(start(array, len(names), file, last_runs, max_bytes))


def stop_recording(handle: int) -> None:
    with _telling_of_pytorch():
        _checked(_library().strobe_stop_recording(handle))


def save_recording(handle: int, path: str | os.PathLike[str]) -> None:
    _checked(_library().strobe_save_recording(handle, _encoded(path)))


def describe_recording(handle: int) -> dict[str, Any]:
    found: dict[str, Any] = _take_json(_checked(_library().strobe_describe_recording(handle)))
    return found


def save_slow_runs(handle: int, above_ms: float, folder: str | os.PathLike[str]) -> None:
    _checked(_library().strobe_save_slow_runs(handle, above_ms, _encoded(folder, "a folder")))


def start_counting(handle: int) -> list[dict[str, Any]]:
    """Describes each session that is counted."""
    found: list[dict[str, Any]] = _take_json(_checked(_library().strobe_start_counting(handle)))
    return found


def describe_counts(handle: int) -> dict[str, Any]:
    found: dict[str, Any] = _take_json(_checked(_library().strobe_describe_counts(handle)))
    return found


def release_recording(handle: int) -> None:
    _library().strobe_release_recording(handle)
