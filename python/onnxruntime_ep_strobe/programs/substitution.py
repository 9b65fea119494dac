"""Making a program's sessions on Strobe."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..devices import Device, choose_device
from ..errors import StrobeError, reason_of
from ..registration import CPU_PROVIDER, GPU_PROVIDER, get_ep_names, import_onnxruntime
from ..sessions import named, options_for, without_optimiser
from . import cuda_alias
from .patches import Patches
from .request import Request

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, OrtValue, SessionOptions

# The attribute in which a session keeps the way back, until that has been tried.
_WAY_BACK = "_strobe_create_as_asked"
_KEEPING = "ep.{}.keep_initializers"

_log = logging.getLogger("onnxruntime_ep_strobe")


class Substitute:
    def __init__(self, device: str, options: dict[str, Any]) -> None:
        self._device_name, self._options = device, options
        self._has_given_note = False

    @cached_property
    def _device(self) -> Device:
        return choose_device(self._device_name, self._options.get("device_id"))

    def patch(self, patches: Patches) -> None:
        ort = import_onnxruntime()
        patches.wrap(ort.InferenceSession, "run", _run_or_go_back)
        patches.wrap(ort.SessionOptions, "add_initializer", _add_initializer)
        cuda_alias.patch(patches, lambda: self._device.provider == GPU_PROVIDER)

    def create(self, request: Request) -> None:
        device, options = self._device, self._options
        if device.note and not self._has_given_note:
            self._has_given_note = True
            _log.warning("Strobe: %s", device.note)
        other = CPU_PROVIDER if device.provider == GPU_PROVIDER else GPU_PROVIDER
        if request.options and _keeps_initializers(request.options, other):
            raise StrobeError("ONNX Runtime would ignore its added initializers on another device")
        as_cuda = device.provider == GPU_PROVIDER and cuda_alias.CUDA in request.providers
        if as_cuda:
            options = request.providers[cuda_alias.CUDA] | options
            device = choose_device(self._device_name, options.get("device_id"))
        others = {n: o for n, o in request.available.items() if n not in get_ep_names()}
        providers = {device.provider: options_for(device, options)} | others
        session = request.session
        without_optimiser(request.options, lambda chosen: request.create(chosen, providers))
        with named(session):  # Raises what ONNX Runtime only logged.
            pass
        if as_cuda:
            cuda_alias.list_first(session, providers[GPU_PROVIDER])
        # A cycle would keep the session's memory until the next collection.
        request.session = None
        setattr(session, _WAY_BACK, request.create_as_asked)


def _add_initializer(
    original: Callable[..., None], options: SessionOptions, name: str, value: OrtValue
) -> None:
    """ONNX Runtime replaces such a weight only after a provider has had its chance to take it."""
    original(options, name, value)
    provider = CPU_PROVIDER if value.device_name() == "cpu" else GPU_PROVIDER
    if not _keeps_initializers(options, provider):
        options.add_session_config_entry(_KEEPING.format(provider.lower()), "1")


def _keeps_initializers(options: SessionOptions, provider: str) -> bool:
    try:
        return bool(options.get_session_config_entry(_KEEPING.format(provider.lower())))
    except RuntimeError:
        return False


def _run_or_go_back(
    run: Callable[..., Any], session: InferenceSession, *arguments: Any, **keywords: Any
) -> Any:
    """Strobe plans in a Run, so only a Run can show that it cannot take a model after all."""
    try:
        return run(session, *arguments, **keywords)
    except Exception as error:
        is_bad_call = type(error).__name__ in ("InvalidArgument", "ValueError", "TypeError")
        if is_bad_call or not (create_as_asked := vars(session).pop(_WAY_BACK, None)):
            raise
        reason = reason_of(error)
    plain = copy.copy(session)
    create_as_asked(plain)
    results = run(plain, *arguments, **keywords)  # If this fails too, the inputs are at fault.
    vars(session).update(vars(plain))
    _log.warning("Strobe: a session goes on without Strobe, and is no longer recorded: %s", reason)
    return results
