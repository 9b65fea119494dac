"""PyTorch: the generated models as its users would write them, and a stream that feeds Strobe."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import onnxruntime as ort
import torch  # type: ignore[import-not-found]
from numpy.typing import NDArray
from torch.nn import functional  # type: ignore[import-not-found]

from models import Feeds

from .contenders import Contender
from .producers import COUNT
from .workloads import Encoder, ResNet, Workload

# PyTorch's manual asks for a few runs on a side stream before a capture.
_RUNS_BEFORE_CAPTURE = 3
_DELAY_CYCLES = 100_000_000


def has_gpu() -> bool:
    return bool(torch.cuda.is_available())


class TorchProducer:
    def __init__(self) -> None:
        self._tensor, self._stream = torch.zeros(COUNT, device="cuda"), torch.cuda.Stream()
        self.tensor = ort.OrtValue.from_dlpack(self._tensor)
        self.stream: int = self._stream.cuda_stream
        torch.cuda.synchronize()

    def fill_late(self, value: float) -> None:
        with torch.cuda.stream(self._stream):
            torch.cuda._sleep(_DELAY_CYCLES)
            self._tensor.fill_(value)

    @contextmanager
    def capturing(self) -> Iterator[None]:
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            self._tensor.fill_(0)
            yield


def with_pytorch(workload: Workload, dtype: str, feeds: Feeds, graph: bool) -> Contender:
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.backends.cudnn.allow_tf32 = True
    weights = _weights(workload.model(dtype))
    inputs = [_on_gpu(array) for array in feeds.values()]

    def eager() -> Any:
        if isinstance(workload, Encoder):
            return _encoder(workload, iter(weights), *inputs)
        assert isinstance(workload, ResNet)
        return _resnet(workload, iter(weights), *inputs)

    forward = _Captured(eager) if graph else eager

    def run() -> Any:
        result = forward()
        torch.cuda.synchronize()
        return result

    def output() -> NDArray[Any]:
        values: NDArray[Any] = run().cpu().numpy()
        return values

    return Contender(run, output)


def _on_gpu(array: NDArray[Any]) -> Any:
    tensor = torch.from_numpy(array.copy()).cuda()
    return tensor.contiguous(memory_format=torch.channels_last) if array.ndim == 4 else tensor


def _weights(model: bytes) -> list[Any]:
    """In the order in which the generator made them, without its scalars and shapes."""
    arrays = map(onnx.numpy_helper.to_array, onnx.load_model_from_string(model).graph.initializer)
    return [_on_gpu(array) for array in arrays if array.dtype.kind == "f" and array.ndim > 0]


class _Captured:
    def __init__(self, forward: Callable[[], Any]) -> None:
        # It owns the inputs and weights, of which the graph keeps only the addresses.
        self.forward = forward
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(_RUNS_BEFORE_CAPTURE):
                forward()
        torch.cuda.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.result = forward()

    def __call__(self) -> Any:
        self.graph.replay()
        return self.result


def _encoder(sizes: Encoder, weights: Iterator[Any], ids: Any, mask: Any) -> Any:
    def linear(x: Any) -> Any:
        return functional.linear(x, next(weights).T, next(weights))

    def norm(x: Any) -> Any:
        return functional.layer_norm(x, (sizes.width,), next(weights), next(weights))

    def heads(x: Any) -> Any:
        return linear(x).unflatten(2, (sizes.heads, -1)).transpose(1, 2)

    positions, words = next(weights), next(weights)
    x = norm(functional.embedding(ids, words) + positions[: sizes.length])
    bias = (1 - mask[:, None, None, :].to(x.dtype)) * -1e4
    for _ in range(sizes.layers):
        mixed = functional.scaled_dot_product_attention(heads(x), heads(x), heads(x), bias)
        x = norm(linear(mixed.transpose(1, 2).flatten(2)) + x)
        x = norm(linear(functional.gelu(linear(x))) + x)
    return x


def _resnet(sizes: ResNet, weights: Iterator[Any], image: Any) -> Any:
    def conv(x: Any, stride: int = 1) -> Any:
        weight = next(weights)
        return functional.conv2d(x, weight, next(weights), stride, weight.shape[2] // 2)

    x = functional.max_pool2d(conv(image, 2).relu_(), 3, 2, 1)
    for stage, count in enumerate(sizes.blocks):
        for index in range(count):
            stride = 2 if stage and not index else 1
            y = conv(conv(conv(x).relu_(), stride).relu_())
            x = y.add_(x if index else conv(x, stride)).relu_()
    return functional.linear(x.mean((2, 3)), next(weights), next(weights))
