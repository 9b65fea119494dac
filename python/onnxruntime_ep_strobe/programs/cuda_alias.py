"""Strobe's GPU, for programs that know only the name of ONNX Runtime's CUDA provider."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ..registration import get_ep_names, import_onnxruntime
from .patches import Patches

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, IOBinding

CUDA = "CUDAExecutionProvider"
_NVIDIA = 0x10DE


def patch(patches: Patches, has_gpu: Callable[[], bool]) -> None:
    def available(original: Callable[[], list[str]]) -> list[str]:
        # Strobe's go last, so that a program which passes the list on has not chosen one.
        names = sorted(original(), key=lambda name: name in get_ep_names())
        return [CUDA, *names] if CUDA not in names and has_gpu() else names

    def bind_output(
        original: Callable[..., None],
        binding: IOBinding,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: object = None,
        shape: object = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """The CPU-only package of 1.26 names no vendor, and so finds no allocator."""
        if device_type != "cuda" or buffer_ptr is not None or not has_gpu():
            return original(binding, name, device_type, device_id, element_type, shape, buffer_ptr)
        device = ort.capi._pybind_state.OrtDevice
        place = device(device.cuda(), device.default_memory(), _NVIDIA, device_id)
        binding._iobinding.bind_output(name, place)
        return None

    ort = import_onnxruntime()
    patches.wrap(ort.IOBinding, "bind_output", bind_output)
    patches.wrap(ort, "get_available_providers", available)
    patches.wrap(ort, "get_device", lambda original: "GPU" if has_gpu() else original())


def list_first(session: InferenceSession, options: dict[str, str]) -> None:
    """Programs look at the first of `get_providers()` to see whether they have fallen back."""
    session._providers = list(dict.fromkeys([CUDA, *session._providers]))
    session._provider_options = {CUDA: options} | session._provider_options
