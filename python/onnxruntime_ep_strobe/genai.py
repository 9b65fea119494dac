"""Strobe as the provider of onnxruntime-genai, which loads an ONNX Runtime of its own."""

from __future__ import annotations

import json
import logging
import os
import threading
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from .devices import choose_device
from .errors import StrobeError, reason_of
from .library import check_library, check_option, get_library_path
from .registration import GPU_PROVIDER
from .sessions import options_for

if TYPE_CHECKING:
    from onnxruntime_genai import Config  # type: ignore[import-not-found]

# Only under a name that it knows does genai keep the cache in a provider's memory. The library
# offers its GPU under the name with which it is registered here, and genai's options use the other.
_GPU_REGISTRATION, _GPU_IN_CONFIG = "WebGpuExecutionProvider", "WebGPU"
_LEVEL = "graph_optimization_level"

_log = logging.getLogger(__package__)
_registering = threading.Lock()


def genai_config(
    folder: str | os.PathLike[str], device: str = "auto", **provider_options: str | int | bool
) -> Config:
    """The `Config` of the onnxruntime-genai model in `folder`, with Strobe as its provider.

    Give it to `onnxruntime_genai.Model`. `device` and the provider options are as for `session`.
    """
    genai = _import_genai()
    chosen = choose_device(device, provider_options.get("device_id"))
    if chosen.note:
        _log.warning("Strobe: %s", chosen.note)
    if chosen.ordinal != 0:
        raise StrobeError(
            f"onnxruntime-genai can use only the first GPU, not cuda:{chosen.ordinal}; "
            "choose the card with CUDA_VISIBLE_DEVICES"
        )
    options = options_for(chosen, provider_options)
    for key, value in options.items():
        check_option(key, value)
    config = _read(genai, Path(folder))
    is_gpu = chosen.provider == GPU_PROVIDER
    _register(genai, _GPU_REGISTRATION if is_gpu else "strobe")
    provider = _GPU_IN_CONFIG if is_gpu else chosen.provider
    config.clear_providers()
    config.append_provider(provider)
    for key, value in options.items():
        config.set_provider_option(provider, key, value)
    return config


def _import_genai() -> ModuleType:
    try:
        import onnxruntime_genai
    except ImportError as error:
        raise StrobeError(
            f"onnxruntime-genai cannot be imported ({error}); run: pip install onnxruntime-genai"
        ) from error
    module: ModuleType = onnxruntime_genai
    return module


def _read(genai: ModuleType, folder: Path) -> Config:
    """With ONNX Runtime's optimiser off, as in `session`, unless the file chooses a level."""
    file = folder / "genai_config.json"
    try:
        has_level = f'"{_LEVEL}"'.encode() in file.read_bytes()
        config = genai.Config(str(folder))
    except (OSError, RuntimeError) as error:
        reason = error.strerror if isinstance(error, OSError) else reason_of(error)
        raise StrobeError(
            f"cannot read {file}: {reason}; give a folder that onnxruntime-genai's builder wrote"
        ) from error
    if not has_level:
        decoder = {"session_options": {_LEVEL: "ORT_DISABLE_ALL"}}
        config.overlay(json.dumps({"model": {"decoder": decoder}}))
    return config


def _register(genai: ModuleType, name: str) -> None:
    with _registering:
        check_library()
        try:
            genai.register_execution_provider_library(name, get_library_path())
        except RuntimeError as error:
            if "already registered" not in str(error):
                raise StrobeError(reason_of(error)) from error
