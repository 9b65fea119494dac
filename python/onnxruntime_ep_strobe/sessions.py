"""Creating sessions that run on Strobe, and asking what it made of them."""

from __future__ import annotations

import logging
import os
import re
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from .devices import Device, choose_device
from .errors import StrobeError, reason_of
from .graphs.ort_format import is_ort_format
from .introductions import note_new
from .library import (
    SESSION_NAME_KEY,
    can_record,
    describe_session,
    has_session,
    take_declined,
    trim_session,
)
from .model_source import locate
from .registration import GPU_PROVIDER, import_onnxruntime, load_session, register

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

Loaded = TypeVar("Loaded")

_MAX_NODES_LISTED = 10
# How ONNX Runtime fails to save such a model.
_BODY_HAS_WEIGHTS = re.compile("_MEM_ADDR_|in-memory address marker")
# How it says that it cannot or may not run a node that Strobe declined.
_NO_KERNEL = re.compile(
    "Could not find an implementation|Failed to find kernel|Provider type for .* is not set"
    "|fallback to CPU EP has been explicitly disabled"
)

_log = logging.getLogger(__package__)
borrowing_options = threading.Lock()
_naming = threading.RLock()


def session(
    model: str | os.PathLike[str] | bytes,
    device: str = "auto",
    *,
    sess_options: SessionOptions | None = None,
    strict: bool = False,
    **provider_options: str | int | bool,
) -> InferenceSession:
    """A plain `InferenceSession` that runs `model` on Strobe: a path, bytes or an hf:// address.

    `device` is "auto", "cpu", "cuda" or "cuda:N". With `strict`, a node that Strobe declines is an
    error; otherwise ONNX Runtime's CPU provider runs it. Other keywords are provider options.
    """
    chosen = choose_device(device, provider_options.get("device_id"))
    if chosen.note:
        _log.warning("Strobe: %s", chosen.note)
    return create(locate(model), chosen, sess_options, strict, provider_options)


def create(
    model: str | os.PathLike[str] | bytes,
    device: Device,
    sess_options: SessionOptions | None,
    strict: bool,
    provider_options: Mapping[str, object],
) -> InferenceSession:
    """`session`, once the device is settled."""
    register()
    label = label_of(model)
    texts = options_for(device, provider_options, strict)
    try:
        created = without_optimiser(
            sess_options, lambda options: load_session(model, options, [device.provider], [texts])
        )
    except Exception as error:  # ONNX Runtime's errors have no common base.
        raise StrobeError(_why_not_loaded(model, label, error)) from error

    with named(created):  # Raises what ONNX Runtime only logged.
        declined = inspect(created)["declined"] if strict else []
    if declined:
        raise StrobeError(
            f"{describe_declined(declined)}. "
            "Without strict, ONNX Runtime's CPU provider runs such nodes."
        )
    note_new(created)
    return created


def options_for(
    device: Device, given: Mapping[str, object], strict: bool = False
) -> dict[str, str]:
    texts = {key: str(value) for key, value in given.items()}
    if strict:
        texts.setdefault("decline_islands", "0")
    if device.provider == GPU_PROVIDER:
        texts["device_id"] = str(device.ordinal)
    elif texts.get("device_id", "").isdecimal():
        del texts["device_id"]  # ONNX Runtime would look for a CPU of that number.
    return texts


def inspect(session: InferenceSession) -> dict[str, Any]:
    """What Strobe has made of a session: declined nodes, partitions, plans, steps and fates."""
    with named(session) as name:
        report = describe_session(name)
    if report is None:
        raise StrobeError("there is too little memory to describe the session; free some")
    return report


def trim(session: InferenceSession) -> None:
    """Gives back the memory that a session keeps only for reuse, as after one large input."""
    with named(session) as name:
        if not trim_session(name):
            raise StrobeError("CUDA could not free the session's memory; restart the process")


@contextmanager
def named(session: InferenceSession, may_be_observed: bool = False) -> Iterator[str]:
    """A name by which the C API finds the session. A new one replaces it, hence the lock."""
    name = uuid.uuid4().hex
    with _naming:
        try:
            session.set_ep_dynamic_options({SESSION_NAME_KEY: name})
        except Exception as error:
            raise StrobeError(reason_of(error)) from error
        if may_be_observed and not can_record(name):
            raise StrobeError(
                "the session does not use Strobe; create it with strobe.session(), or, to record "
                "its own providers, after strobe.install(observe=True) or under "
                "strobe run --observe"
            )
        if not may_be_observed and not has_session(name):
            raise StrobeError("the session does not use Strobe; create it with strobe.session()")
        yield name


def describe_declined(declined: list[dict[str, str]]) -> str:
    listed = [f"{node['node']!r} ({node['reason']})" for node in declined[:_MAX_NODES_LISTED]]
    more = ["..."] if len(declined) > len(listed) else []
    return f"Strobe declined {len(declined)} node(s): {'; '.join(listed + more)}"


def label_of(model: str | os.PathLike[str] | bytes) -> str:
    """What messages call it. Raises if it is a file that cannot be read."""
    if isinstance(model, bytes):
        return "the model"
    try:
        Path(model).open("rb").close()
    except OSError as error:
        raise StrobeError(
            f"cannot read {os.fspath(model)}: {error.strerror}; give the path of an .onnx file"
        ) from error
    return os.fspath(model)


def _why_not_loaded(model: str | os.PathLike[str] | bytes, label: str, error: Exception) -> str:
    reason = reason_of(error)
    if re.search("protobuf parsing failed|does not have a graph|No graph was found", reason, re.I):
        if is_ort_format(model):
            return f"{label} is in ONNX Runtime's .ort format; give it a name that ends in .ort"
        return f"{label} is not an ONNX model, or is truncated; export or download it again"
    if _BODY_HAS_WEIGHTS.search(reason):
        return (
            f"ONNX Runtime cannot save {label}, since a body of its control flow has weights of "
            "its own; use the command strobe compile, which moves them to the main graph"
        )
    if _NO_KERNEL.search(reason) and (declined := take_declined()):
        return f"cannot load {label}: {reason.rstrip('.')}. {describe_declined(declined)}"
    return f"cannot load {label}: {reason}"


def without_optimiser(
    given: SessionOptions | None, load: Callable[[SessionOptions], Loaded]
) -> Loaded:
    """Loads with ONNX Runtime's optimiser off, unless a level was chosen or the model needs it.

    It would fold and rename nodes before Strobe sees them, and Strobe does the same work itself.
    SessionOptions cannot be copied, so the caller's are changed and then put back.
    """
    ort = import_onnxruntime()
    levels, options = ort.GraphOptimizationLevel, given or ort.SessionOptions()

    def load_at(level: object) -> Loaded:
        options.graph_optimization_level = level
        return load(options)

    with borrowing_options if given else nullcontext():
        chosen = options.graph_optimization_level
        if chosen != levels.ORT_ENABLE_ALL:
            return load_at(chosen)
        try:
            return load_at(levels.ORT_DISABLE_ALL)
        except Exception as error:
            reason = reason_of(error)
            optimised = load_at(levels.ORT_ENABLE_BASIC)
        finally:
            if given:
                given.graph_optimization_level = chosen
    _log.warning(
        "Strobe: ONNX Runtime's optimiser is on and may rename nodes, since the model does not "
        "load without it: %s",
        reason,
    )
    return optimised
