"""Sessions as the commands use them, where each failure becomes one message."""

from __future__ import annotations

import re
import threading
import time
from typing import TYPE_CHECKING, Any

from .errors import StrobeError, reason_of
from .feeds import Feeds
from .registration import import_onnxruntime

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

MAX_THREADS = 1024
_FATAL_ONLY = 4
# As several releases of ONNX Runtime put it. Strobe's own message has the remedy already.
_STALE_SHAPE = re.compile(
    r"^(?!.*--optimise).*"
    r"(Shape mismatch attempting|shape verification failed|computed output shape)"
)

_owns_process = threading.Event()


def claim_process() -> None:
    """For the command. In anyone else's process, ONNX Runtime's own log level is left alone."""
    _owns_process.set()


def quiet_options(optimise: bool = False) -> SessionOptions:
    """Errors reach the user as exceptions, so ONNX Runtime need not log them too."""
    ort = import_onnxruntime()
    if _owns_process.is_set():
        ort.set_default_logger_severity(_FATAL_ONLY)
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    if optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    return options


def run_once(session: InferenceSession, feeds: Feeds, outputs: list[str] | None = None) -> Any:
    try:
        return session.run(outputs, feeds)
    except Exception as error:  # ONNX Runtime's errors have no common base.
        reason = reason_of(error).rstrip(".")
        if _STALE_SHAPE.search(reason):
            raise StrobeError(
                f"the model declares a shape that does not hold: {reason}; if a plain session runs "
                "it, ONNX Runtime's optimiser removes that shape, so give --optimise"
            ) from error
        # Strobe's errors that blame no node, such as a missing library, end in their own remedy.
        if "; " in reason and not reason.startswith("node "):
            raise StrobeError(reason) from error
        raise StrobeError(
            f"the model fails on these inputs: {reason}; "
            "change their sizes, or give real ones with --inputs"
        ) from error


def time_run(session: InferenceSession, feeds: Feeds) -> float:
    """In milliseconds."""
    start = time.perf_counter()
    run_once(session, feeds)
    return (time.perf_counter() - start) * 1000
