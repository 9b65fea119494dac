"""Making a program's sessions as it asks, with the observer beside their providers."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from ..errors import StrobeError
from ..library import set_next_inputs
from ..providers import ORT_CPU
from ..registration import OBSERVER_PROVIDER, get_ep_names, import_onnxruntime
from ..sessions import borrowing_options, named
from .patches import Patches
from .request import Request

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, IOBinding

# The attribute in which a binding keeps the shapes of its inputs.
_BOUND = "_strobe_shapes"


class Observer:
    def patch(self, patches: Patches) -> None:
        """The observer is shown no input, so the calls that pass them tell it their shapes."""
        ort = import_onnxruntime()
        patches.wrap(ort.InferenceSession, "run", _run)
        patches.wrap(ort.InferenceSession, "run_with_ort_values", _run_with_ort_values)
        patches.wrap(ort.InferenceSession, "run_with_iobinding", _run_with_iobinding)
        for name in ("bind_cpu_input", "bind_ortvalue_input", "bind_input"):
            patches.wrap(ort.IOBinding, name, _bind)
        # A program may pass this list on.
        patches.wrap(ort, "get_available_providers", _without_strobes)

    def create(self, request: Request) -> None:
        given, session = request.options, request.session
        if given and given.has_providers() and not request.providers:
            raise StrobeError("its SessionOptions hold its providers; name them in providers=")
        providers = request.available or {ORT_CPU: {}}
        providers = providers | {OBSERVER_PROVIDER: {"record_provider": next(iter(providers))}}
        options = given or import_onnxruntime().SessionOptions()
        # ONNX Runtime reports nodes only while it profiles. Its own file is not wanted.
        with borrowing_options if given else nullcontext():
            before = options.enable_profiling, options.profile_file_prefix
            try:
                if not options.enable_profiling:
                    options.enable_profiling = True
                    options.profile_file_prefix = f"{os.devnull}/none"
                request.create(options, providers)
            finally:
                options.enable_profiling, options.profile_file_prefix = before
        with named(session, may_be_observed=True):
            session._providers = [each for each in session._providers if each != OBSERVER_PROVIDER]


def _without_strobes(original: Callable[[], list[str]]) -> list[str]:
    return [name for name in original() if name not in get_ep_names()]


def _shape(value: Any) -> list[int] | None:
    """Of an array or an OrtValue."""
    if hasattr(value, "is_tensor"):
        return list(value.shape()) if value.is_tensor() else None
    return list(value.shape) if hasattr(value, "shape") else None


def _announce(session: InferenceSession, shapes: Mapping[str, list[int] | None]) -> None:
    ordered = ((each.name, shapes.get(each.name)) for each in session.get_inputs())
    set_next_inputs({name: shape for name, shape in ordered if shape is not None})


def _run(
    run: Callable[..., Any],
    session: InferenceSession,
    output_names: Any,
    input_feed: Mapping[str, Any],
    run_options: Any = None,
) -> Any:
    _announce(session, {name: _shape(value) for name, value in input_feed.items()})
    return run(session, output_names, input_feed, run_options)


def _run_with_ort_values(
    run: Callable[..., Any],
    session: InferenceSession,
    output_names: Any,
    input_dict_ort_values: Mapping[str, Any],
    run_options: Any = None,
) -> Any:
    """Callers may name its arguments, which are not those of `run`."""
    return _run(run, session, output_names, input_dict_ort_values, run_options)


def _run_with_iobinding(
    run: Callable[..., None],
    session: InferenceSession,
    iobinding: IOBinding,
    run_options: Any = None,
) -> None:
    _announce(session, vars(iobinding).get(_BOUND, {}))
    run(session, iobinding, run_options)


def _bind(bind: Callable[..., None], binding: IOBinding, *arguments: Any, **keywords: Any) -> None:
    import inspect

    bind(binding, *arguments, **keywords)
    given = inspect.signature(bind).bind(binding, *arguments, **keywords).arguments
    _, name, value, *_ = given.values()
    shape = list(map(int, given["shape"])) if "shape" in given else _shape(value)
    vars(binding).setdefault(_BOUND, {})[name] = shape
