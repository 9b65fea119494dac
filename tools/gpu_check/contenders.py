"""The ways to run a model that are timed against each other."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

import onnxruntime_ep_strobe as strobe
from models import Feeds

from . import machine
from .journal import Result, UnavailableError
from .workloads import on_strobe

ORT_CUDA = "CUDAExecutionProvider"


@dataclass(frozen=True)
class Contender:
    # Returns once the GPU has finished.
    run: Callable[[], object]
    # The result of one more run, on the host.
    output: Callable[[], NDArray[Any]]
    warnings: Callable[[], list[str]] = list


def require_pytorch(_: Result) -> None:
    if machine.is_simulated():
        raise UnavailableError("it cannot run on the simulated GPU")
    if find_spec("torch") is None:
        raise UnavailableError("it is not installed")
    try:
        from .pytorch import has_gpu
    except (ImportError, OSError) as error:
        raise UnavailableError(f"it cannot be imported: {error}") from error
    if not has_gpu():
        raise UnavailableError("it sees no GPU")


def in_turn(contenders: list[Contender]) -> Contender:
    """A run is one of each, and gives the output of the last."""
    return replace(contenders[-1], run=lambda: [each.run() for each in contenders])


def with_strobe(model: bytes, requests: list[Feeds], bound: bool, graph: bool) -> Contender:
    session = on_strobe(model, use_tf32=1, enable_cuda_graph=int(graph))
    plain = in_turn([_of_session(session, feeds, bound) for feeds in requests])
    return replace(plain, warnings=lambda: strobe.inspect(session)["warnings"])


def with_ort_cuda(model: bytes, requests: list[Feeds], bound: bool, graph: bool) -> Contender:
    ort.preload_dlls()
    options = {"use_tf32": "1", "enable_cuda_graph": str(int(graph))}
    session = ort.InferenceSession(model, providers=[(ORT_CUDA, options)], enable_fallback=0)
    # It settles for the CPU when one of its libraries is missing.
    if ORT_CUDA not in session.get_providers():
        raise RuntimeError(f"ONNX Runtime could not load its {ORT_CUDA}")
    return in_turn([_of_session(session, feeds, bound) for feeds in requests])


def _of_session(session: ort.InferenceSession, feeds: Feeds, bound: bool) -> Contender:
    if not bound:
        return Contender(lambda: session.run(None, feeds), lambda: session.run(None, feeds)[0])

    binding = session.io_binding()
    inputs = {name: ort.OrtValue.ortvalue_from_numpy(x, "cuda", 0) for name, x in feeds.items()}
    for name, value in inputs.items():
        binding.bind_ortvalue_input(name, value)
    # Not from a trial run, since ORT's CUDA provider keeps the addresses of the first one.
    (declared,) = session.get_outputs()
    sizes = {
        size: actual
        for given in session.get_inputs()
        for size, actual in zip(given.shape, feeds[given.name].shape, strict=True)
    }
    shape = [sizes.get(size, size) for size in declared.shape]
    dtype = "float16" if declared.type == "tensor(float16)" else "float32"
    result = ort.OrtValue.ortvalue_from_numpy(np.full(shape, np.nan, dtype), "cuda", 0)
    binding.bind_ortvalue_output(declared.name, result)

    def run() -> None:
        session.run_with_iobinding(binding)

    def output() -> NDArray[Any]:
        run()
        values: NDArray[Any] = result.numpy()
        return values

    return Contender(run, output)
