"""Other execution providers: ONNX Runtime's own, and those of installed plugin wheels."""

from __future__ import annotations

import importlib
import os
import pkgutil
from collections.abc import Mapping
from typing import TYPE_CHECKING

from .errors import StrobeError, reason_of
from .registration import (
    OBSERVER_PROVIDER,
    get_ep_names,
    import_onnxruntime,
    load_session,
    register,
)

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions


ORT_CPU = "CPUExecutionProvider"
_ENDING = "ExecutionProvider"
_PLUGIN_PREFIX = "onnxruntime_ep_"


def plugin_wheels() -> list[str]:
    """The modules of the other plugins that are installed. None of them is imported."""
    names = {each.name for each in pkgutil.iter_modules() if each.name.startswith(_PLUGIN_PREFIX)}
    return sorted(names - {__package__ or ""})


def provider_named(typed: str) -> str:
    """The name as ONNX Runtime spells it, for one in any letter case or without its ending."""
    wanted = typed.strip().lower().removesuffix(_ENDING.lower())
    known = [*import_onnxruntime().get_all_providers(), *get_ep_names()]
    return next((name for name in known if name.removesuffix(_ENDING).lower() == wanted), typed)


def _make_available(provider: str) -> None:
    ort = import_onnxruntime()
    offered = [name for name in ort.get_available_providers() if not name.startswith("Strobe")]
    if provider in offered:
        return
    problems = []
    for module_name in plugin_wheels():
        try:
            module = importlib.import_module(module_name)
            names = getattr(module, "get_ep_names", None) or (lambda m=module: [m.get_ep_name()])
            offered += names()
            if provider in offered:
                ort.register_execution_provider_library(module_name, module.get_library_path())
                break
        except Exception as error:  # Another project's code may raise anything.
            problems.append(f"; {module_name} does not load ({reason_of(error)})")
            if provider in offered:
                raise StrobeError(f"{problems[-1][2:]}; install it again") from error
    if provider not in offered:
        raise StrobeError(
            f"there is no provider '{provider}'; choose from {', '.join(dict.fromkeys(offered))}, "
            f"or install its onnxruntime-ep-* wheel{''.join(problems)}"
        )
    if provider not in ort.get_available_providers():
        raise StrobeError(f"{provider} is installed, but finds no device of its kind here")


def session_on(
    provider: str,
    model: str | os.PathLike[str] | bytes,
    options: SessionOptions,
    provider_options: Mapping[str, object],
    observed: bool = False,
) -> InferenceSession:
    """A session on a provider that is not Strobe's, which never falls back unnoticed."""
    if provider in get_ep_names():
        raise StrobeError(f"{provider} is Strobe's own; leave --provider out, and use --device")
    _make_available(provider)
    providers = {provider: {key: str(value) for key, value in provider_options.items()}}
    if observed:
        register()
        providers[OBSERVER_PROVIDER] = {}
    try:
        session = load_session(model, options, list(providers), list(providers.values()))
    except Exception as error:  # ONNX Runtime's errors have no common base.
        reason = reason_of(error)
        if "EPContext" in reason:
            reason = "it is compiled for another provider; give the model that it was made from"
        raise StrobeError(f"{provider} cannot load the model: {reason}") from error
    if provider not in session.get_providers():
        raise StrobeError(
            f"ONNX Runtime could not start {provider}; check its libraries with: strobe doctor"
        )
    return session
