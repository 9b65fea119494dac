"""Finding ONNX Runtime, and registering the plugin with it."""

from __future__ import annotations

import threading
from contextlib import nullcontext
from contextvars import ContextVar
from types import ModuleType
from typing import TYPE_CHECKING

from .errors import StrobeError, reason_of
from .interrupts import left_to_the_system
from .library import check_library, get_library_path

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

GPU_PROVIDER = "StrobeExecutionProvider"
CPU_PROVIDER = "StrobeCpuExecutionProvider"
OBSERVER_PROVIDER = "StrobeObserverExecutionProvider"

_LOADS_WITHOUT_THE_GIL = (1, 32)

_registering = threading.Lock()
# While it is set, `install` leaves a new session as it is asked for.
is_own_session = ContextVar("is_own_session", default=False)


def get_ep_name() -> str:
    """The name of the GPU provider."""
    return GPU_PROVIDER


def get_ep_names() -> list[str]:
    """The names of Strobe's providers. One is listed by ONNX Runtime only if it has a device."""
    return [GPU_PROVIDER, CPU_PROVIDER, OBSERVER_PROVIDER]


def import_onnxruntime() -> ModuleType:
    try:
        import onnxruntime
    except ImportError as error:
        raise StrobeError(
            f"ONNX Runtime cannot be imported ({error}); "
            'run: pip install "onnxruntime-ep-strobe[cpu]"'
        ) from error
    module: ModuleType = onnxruntime
    return module


def register() -> None:
    """Makes Strobe's providers known to ONNX Runtime. Calling it again does nothing."""
    ort = import_onnxruntime()
    if not hasattr(ort, "register_execution_provider_library"):
        raise StrobeError(
            f"ONNX Runtime {ort.__version__} cannot load plugins; "
            'run: pip install --upgrade "onnxruntime-ep-strobe[cpu]"'
        )
    with _registering:
        if any(device.ep_name == CPU_PROVIDER for device in ort.get_ep_devices()):
            return
        check_library()
        path = get_library_path()
        try:
            ort.register_execution_provider_library("strobe", path)
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise StrobeError(reason_of(error)) from error


def load_session(*arguments: object, **keywords: object) -> InferenceSession:
    """An `InferenceSession` that never falls back to other providers than those it is given."""
    ort = import_onnxruntime()
    lets_threads_run = tuple(map(int, ort.__version__.split(".")[:2])) >= _LOADS_WITHOUT_THE_GIL
    before = is_own_session.set(True)
    try:
        with nullcontext() if lets_threads_run else left_to_the_system():
            return ort.InferenceSession(*arguments, **keywords, enable_fallback=0)
    finally:
        is_own_session.reset(before)
