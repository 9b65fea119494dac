"""`strobe.install`: every new InferenceSession gets Strobe, or its observer."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..devices import check_device
from ..errors import StrobeError, reason_of
from ..introductions import note_new
from ..library import check_option
from ..registration import CPU_PROVIDER, GPU_PROVIDER, import_onnxruntime, is_own_session, register
from ..spans import span
from .observing import Observer
from .patches import Patches
from .request import Request
from .substitution import Substitute

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

LOAD_SPAN = "strobe_load"

_log = logging.getLogger("onnxruntime_ep_strobe")
_patches = Patches()
_installing = threading.Lock()


def install(device: str = "auto", observe: bool = False, **options: str | int | bool) -> None:
    """From now on, every new `InferenceSession` uses Strobe first, whatever providers it names.

    `device` and the provider options are as for `session`. With `observe`, sessions keep their own
    providers, and `profile` can record them. A later call replaces this one.
    """
    check_settings(device, observe, options)
    put_in_place(device, observe, options)


def uninstall() -> None:
    """Later sessions are as ONNX Runtime makes them. Those that exist stay as they are."""
    with _installing:
        _patches.undo()


def check_settings(device: str, observe: bool, options: dict[str, Any]) -> None:
    if observe and (options or device.strip().lower() != "auto"):
        raise StrobeError(
            "observing leaves a program's providers as they are, so it takes no device and no "
            "provider option; leave those out"
        )
    for key, value in options.items():
        check_option(key, str(value))
    check_device(device, options.get("device_id"))


def put_in_place(device: str, observe: bool, options: dict[str, Any]) -> None:
    """It touches no GPU, since the program may yet fork or set CUDA_VISIBLE_DEVICES."""
    ort = import_onnxruntime()
    maker = Observer() if observe else Substitute(device, options)

    def create(
        original: Callable[..., None], session: InferenceSession, *arguments: Any, **keywords: Any
    ) -> None:
        if is_own_session.get():
            return original(session, *arguments, **keywords)
        request = Request(original, session, *arguments, **keywords)
        model = Path(session._model_path).name if session._model_path else "a model"
        with span(LOAD_SPAN, model=model):
            try:
                register()
                if next(iter(request.providers), None) in (GPU_PROVIDER, CPU_PROVIDER):
                    request.create_as_asked()
                else:
                    maker.create(request)
            except Exception as error:  # ONNX Runtime's errors have no common base.
                reason = reason_of(error)
            else:
                return note_new(session)
            request.create_as_asked()  # If the fault is the program's own, this raises it.
        _log.warning("Strobe: %s runs without Strobe, and is not recorded: %s", model, reason)
        return None

    with _installing:
        _patches.undo()
        # Both the constructor and set_providers end here.
        _patches.wrap(ort.InferenceSession, "_create_inference_session", create)
        maker.patch(_patches)
