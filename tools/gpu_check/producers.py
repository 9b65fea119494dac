"""Other software's streams, which fill a tensor for Strobe to read."""

import ctypes
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

import numpy as np
import onnxruntime as ort

from .nvidia import driver

COUNT = 1024

_NON_BLOCKING = 1
_GLOBAL_CAPTURE_MODE = 0
_DELAY_MICROSECONDS = 50_000


class Producer(Protocol):
    # COUNT floats on the GPU.
    tensor: ort.OrtValue
    # One that the default stream does not wait for.
    stream: int

    def fill_late(self, value: float) -> None:
        """Queues a long delay and then the fill, and does not wait."""

    def capturing(self) -> AbstractContextManager[None]:
        """Holds a capture open on this thread. Leaving raises if it has been ruined."""


def on_gpu(value: float) -> ort.OrtValue:
    return ort.OrtValue.ortvalue_from_numpy(np.full(COUNT, value, np.float32), "cuda", 0)


def _call(function: str, *arguments: object) -> None:
    if status := getattr(driver(), function)(*arguments):
        raise RuntimeError(f"{function} gave the error {status}")


class DriverProducer:
    """It needs only the driver, so the simulated GPU can rehearse what PyTorch's meets."""

    def __init__(self) -> None:
        self.tensor, self._sources = on_gpu(0), [on_gpu(0)]
        context, self._stream = ctypes.c_void_p(), ctypes.c_void_p()
        _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        _call("cuCtxSetCurrent", context)
        _call("cuStreamCreate", ctypes.byref(self._stream), _NON_BLOCKING)
        self.stream = self._stream.value or 0

    def fill_late(self, value: float) -> None:
        self._sources.append(on_gpu(value))
        delay = ctypes.c_void_p(_DELAY_MICROSECONDS)
        _call("cuLaunchHostFunc", self._stream, ctypes.CDLL(None).usleep, delay)
        self._queue_copy()

    @contextmanager
    def capturing(self) -> Iterator[None]:
        graph = ctypes.c_void_p()
        _call("cuStreamBeginCapture_v2", self._stream, _GLOBAL_CAPTURE_MODE)
        self._queue_copy()
        yield
        _call("cuStreamEndCapture", self._stream, ctypes.byref(graph))
        _call("cuGraphDestroy", graph)

    def _queue_copy(self) -> None:
        addresses = map(ctypes.c_uint64, (self.tensor.data_ptr(), self._sources[-1].data_ptr()))
        _call("cuMemcpyDtoDAsync_v2", *addresses, ctypes.c_size_t(4 * COUNT), self._stream)
