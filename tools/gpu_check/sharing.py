"""Strobe on a GPU that other streams and threads use at the same time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnx
import onnxruntime as ort

import onnxruntime_ep_strobe as strobe

from . import machine, workloads
from .accuracy import RUNS, checked_error
from .contenders import require_pytorch
from .journal import Cases, Result
from .producers import DriverProducer, Producer, on_gpu
from .settings import Settings
from .workloads import ResNet, on_strobe

_THREADS = 4
_NEGATION = onnx.parser.parse_model(
    '<ir_version: 10, opset_import: ["": 21]> negation (float[n] x) => (float[n] y) { y = Neg(x) }'
).SerializeToString()

Make = Callable[[], Producer]


def cases(settings: Settings) -> Cases:
    is_simulated = machine.is_simulated()
    cnn = next(w for w in workloads.choose(settings.quick, is_simulated) if isinstance(w, ResNet))
    runs = RUNS if settings.quick or is_simulated else 25 * RUNS
    found: Cases = {
        f"concurrent convolutions, enable_cuda_graph={graph}": partial(_convolve, cnn, graph, runs)
        for graph in (0, 1)
    }
    producers: dict[str, Make] = {"the driver's": DriverProducer, "PyTorch's": _torch_producer}
    for whose, make in producers.items():
        found[f"synchronize_inputs waits for {whose} stream"] = partial(_consume, make, False)
        found[f"{whose} stream as user_compute_stream"] = partial(_consume, make, True)
        found[f"synchronize_inputs spares {whose} capture"] = partial(_spare_capture, make)
    return found


def _convolve(cnn: ResNet, graph: int, runs: int, findings: Result) -> None:
    """Each thread has a stream of ORT's, and inputs of its own."""
    session = on_strobe(cnn.model("float32"), use_tf32=0, enable_cuda_graph=graph)
    expected = [cnn.expected(1, seed) for seed in range(_THREADS)]

    def worst_error(seed: int) -> float:
        feeds = cnn.feeds(1, "float32", seed)
        outputs = [session.run(None, feeds)[0] for _ in range(runs)]
        return max(checked_error(each, expected[seed], "float32", use_tf32=0) for each in outputs)

    with ThreadPoolExecutor(_THREADS) as threads:
        findings["errors"] = list(threads.map(worst_error, range(_THREADS)))
    findings["warnings"] = strobe.inspect(session)["warnings"]


def _torch_producer() -> Producer:
    require_pytorch({})
    from .pytorch import TorchProducer

    return TorchProducer()


def _bind(session: ort.InferenceSession, producer: Producer) -> ort.IOBinding:
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", producer.tensor)
    binding.bind_ortvalue_output("y", on_gpu(0))
    return binding


def _consume(make: Make, shares_stream: bool, _: Result) -> None:
    strobe.register()
    producer = make()
    session = on_strobe(_NEGATION, user_compute_stream=producer.stream if shares_stream else 0)
    binding = _bind(session, producer)
    for value in range(1, RUNS + 1):
        producer.fill_late(value)
        if not shares_stream:
            binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], -value)


def _spare_capture(make: Make, _: Result) -> None:
    session, producer = on_strobe(_NEGATION), make()
    binding = _bind(session, producer)
    with ThreadPoolExecutor(1) as other, producer.capturing():
        other.submit(binding.synchronize_inputs).result()
