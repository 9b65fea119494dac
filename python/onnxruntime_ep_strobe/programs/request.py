"""What a program asked of ONNX Runtime for one session."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

Providers = dict[str, dict[str, str]]


class Request:
    """The arguments are those of InferenceSession._create_inference_session."""

    def __init__(
        self,
        create: Callable[..., None],
        session: InferenceSession,
        providers: Any,
        provider_options: Any,
        *others: Any,
        **keywords: Any,
    ) -> None:
        from onnxruntime.capi import _pybind_state, onnxruntime_inference_collection

        self.session = session
        self.options: SessionOptions | None = session._sess_options
        self._as_asked = providers, provider_options
        self._create: Callable[..., None] = lambda target, *chosen: create(
            target, *chosen, *others, **keywords
        )
        known = _pybind_state.get_available_providers()
        names, options = onnxruntime_inference_collection.check_and_normalize_provider_args(
            providers, provider_options, _Everything()
        )
        self.providers: Providers = dict(zip(names, options, strict=True))
        # ONNX Runtime would only warn of the others.
        self.available: Providers = {n: o for n, o in self.providers.items() if n in known}

    def create(self, options: SessionOptions, providers: Mapping[str, dict[str, str]]) -> None:
        self.session._sess_options = options
        self._create(self.session, list(providers), list(providers.values()))

    def create_as_asked(self, target: InferenceSession | None = None) -> None:
        target = target or self.session
        target._sess_options = self.options
        self._create(target, *self._as_asked)


class _Everything:
    def __contains__(self, _: object) -> bool:
        return True
