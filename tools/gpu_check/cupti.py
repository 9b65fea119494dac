"""CUPTI's activity buffers as it fills them, for checking the stand-in and the parser against."""

import base64
import ctypes
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from .nvidia import call, create

# From cupti_activity.h.
_MEMCPY, _MEMSET, _DRIVER, _RUNTIME, _CONCURRENT_KERNEL, _EXTERNAL_CORRELATION = 1, 2, 4, 5, 10, 39
_KINDS = (_MEMCPY, _MEMSET, _DRIVER, _RUNTIME, _CONCURRENT_KERNEL, _EXTERNAL_CORRELATION)
_CUSTOM2 = 5
_FLUSH_FORCED = 1
_OFFSET_OF_KERNEL_NAME = 104

_BUFFER_BYTES = 256 << 10

# CUPTI keeps the callbacks for as long as the process lives.
_kept: list[object] = []


def record(library: ctypes.CDLL, runs: list[Callable[[], object]]) -> dict[str, Any]:
    """Traces the runs, each under its number from 1. Names are keyed by their pointers."""
    lent: dict[int, ctypes.Array[c_uint64]] = {}
    filled: list[tuple[int, int]] = []

    def request(buffer: Any, size: Any, most_records: Any) -> None:
        words = (c_uint64 * (_BUFFER_BYTES // 8))()
        lent[ctypes.addressof(words)] = words
        buffer[0], size[0], most_records[0] = ctypes.addressof(words), _BUFFER_BYTES, 0

    def complete(_context: int, _stream: int, buffer: int, _size: int, valid: int) -> None:
        if buffer in lent:
            filled.append((buffer, valid))

    ignore = CFUNCTYPE(None)(lambda: None)
    callbacks = (
        CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))(request),
        CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)(complete),
    )
    _kept.extend([ignore, callbacks, lent])
    subscriber = create(library.cuptiSubscribe, ignore, None)
    try:
        call(library.cuptiActivityRegisterCallbacks, *callbacks)
        for kind in _KINDS:
            call(library.cuptiActivityEnable, kind)
        for number, run in enumerate(runs, 1):
            call(library.cuptiActivityPushExternalCorrelationId, _CUSTOM2, c_uint64(number))
            run()
            call(library.cuptiActivityPopExternalCorrelationId, _CUSTOM2, None)
        call(library.cuptiActivityFlushAll, _FLUSH_FORCED)
    finally:
        for kind in _KINDS:
            library.cuptiActivityDisable(kind)
        library.cuptiUnsubscribe(subscriber)

    version = c_uint32()
    call(library.cuptiGetVersion, ctypes.byref(version))
    return {
        "cupti": version.value,
        "names": {key: name for each in filled for key, name in _names(library, *each).items()},
        "buffers": [base64.b64encode(ctypes.string_at(*each)).decode() for each in filled],
    }


def _names(library: ctypes.CDLL, buffer: int, valid: int) -> dict[str, str]:
    names, found = {}, c_void_p()
    arguments = (c_void_p(buffer), c_size_t(valid), ctypes.byref(found))
    while valid and library.cuptiActivityGetNextRecord(*arguments) == 0 and found.value:
        if c_uint32.from_address(found.value).value == _CONCURRENT_KERNEL:
            pointer = c_uint64.from_address(found.value + _OFFSET_OF_KERNEL_NAME).value
            names[hex(pointer)] = ctypes.string_at(pointer).decode() if pointer else ""
    return names
