"""NVIDIA's libraries through ctypes. Reaching them needs no working session of Strobe's."""

import ctypes
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import onnxruntime_ep_strobe as strobe

NVRTC = ("libnvrtc.so.13", "libnvrtc.so.12")
CUBLASLT = ("libcublasLt.so.13", "libcublasLt.so.12")
CUDNN = ("libcudnn.so.9",)
CUPTI = ("libcupti.so.13", "libcupti.so.12")

Function = Callable[..., int]


@cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def find_loaded(names: tuple[str, ...]) -> ctypes.CDLL | None:
    for name in names:
        with suppress(OSError):
            return ctypes.CDLL(name, os.RTLD_NOLOAD)
    return None


def find(names: tuple[str, ...]) -> ctypes.CDLL | None:
    """Looks where Strobe does, in its order."""
    if loaded := find_loaded(names):
        return loaded

    def under(variable: str, folder: str) -> list[Path]:
        return [Path(os.environ[variable], folder)] if os.environ.get(variable) else []

    folders = [
        *sorted(Path(strobe.__file__).parents[1].glob("nvidia/*/lib")),
        *under("CONDA_PREFIX", "lib"),
        Path(),  # A bare name stands for the system's own search.
        *under("CUDA_HOME", "lib64"),
        *under("CUDA_PATH", "lib64"),
        Path("/usr/local/cuda/lib64"),
    ]
    for file in (folder / name for folder in folders for name in names):
        with suppress(OSError):
            return ctypes.CDLL(str(file))
    return None


def call(function: Function, *arguments: object) -> None:
    """Plain integers are passed as C's int, so wider ones must be given their ctypes type."""
    if status := function(*arguments):
        raise RuntimeError(f"{function.__name__} returned {status}")


def create(function: Function, *arguments: object) -> ctypes.c_void_p:
    """The object that a function returns through its first parameter."""
    result = ctypes.c_void_p()
    call(function, ctypes.byref(result), *arguments)
    return result


def enter_context() -> None:
    call(driver().cuInit, 0)
    device = ctypes.c_int()
    call(driver().cuDeviceGet, ctypes.byref(device), 0)
    call(driver().cuCtxPushCurrent_v2, create(driver().cuDevicePrimaryCtxRetain, device))


def context_is_broken() -> bool:
    """After an illegal address, for one, CUDA fails every call until the process ends."""
    try:
        enter_context()
        call(driver().cuCtxSynchronize)
        create(driver().cuCtxPopCurrent_v2)
    except RuntimeError:
        return True
    return False


def version_of(function: Function) -> str:
    """For cublasLtGetVersion and cudnnGetVersion, which give two digits to the later parts."""
    number = ctypes.cast(function, ctypes.CFUNCTYPE(ctypes.c_size_t))()  # type: ignore[arg-type]
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"
