"""The real models that the benchmark times and the tests check."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import onnx  # Imported only where needed, or the benchmark would count its memory.

Feeds = dict[str, NDArray[Any]]

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "strobe" / "models"
# A folder whose models/ holds public models that this repository does not.
DATA = Path(os.environ.get("STROBE_DATA") or Path(__file__).parents[3] / "shared" / "data")


class MissingModelError(Exception):
    """The model cannot be had on this machine."""


@dataclass(frozen=True)
class Case:
    model: Callable[[], Path]
    feeds: Callable[[], Feeds]
    # If no two providers can agree on the model's own outputs, the form of it that is compared.
    compared_as: "Case | None" = None


def from_hub(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:
        raise MissingModelError(f"{repository}/{file} cannot be downloaded: {error}") from error


def minilm() -> Path:
    return from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def minilm_feeds(batch: int, length: int) -> Feeds:
    """Random tokens. Every sequence but the first is padded."""
    random = np.random.default_rng(length)
    used = np.append(length, random.integers(1, length + 1, batch - 1))
    return {
        "input_ids": random.integers(0, 30522, (batch, length)),
        "attention_mask": (np.arange(length) < used[:, None]).astype(np.int64),
        "token_type_ids": random.integers(0, 2, (batch, length)),
    }


def _seeded_weight(name: str, shape: list[int], random: np.random.Generator) -> NDArray[Any]:
    """Scaled so that activations neither vanish nor saturate the final softmax."""
    if len(shape) > 1:
        return random.standard_normal(shape) / math.sqrt(math.prod(shape[1:]))
    is_factor = name.endswith(("_s_0", "_riv_0"))  # A batch norm's scale or variance.
    return random.uniform(0.7, 1.3, shape) if is_factor else random.normal(0, 0.1, shape)


def cached(name: str, write: Callable[[Path], object]) -> Path:
    """The file of this name in the cache, which `write` makes if it is not there yet."""
    path = CACHE / name
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}{path.suffix}")
        write(unfinished)
        unfinished.rename(path)
    return path


def _cached(name: str, make: Callable[[], "onnx.ModelProto"]) -> Path:
    return cached(name, lambda path: path.write_bytes(make().SerializeToString()))


def resnet50() -> Path:
    return _cached("resnet50-seed0.onnx", _seeded_resnet50)


def _seeded_resnet50() -> "onnx.ModelProto":
    """The graph in the onnx package, whose placeholders for weights are given seeded values."""
    import onnx

    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx")
    graph, random = model.graph, np.random.default_rng(0)
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = weights.pop(node.input[0]).tolist()
        weights[node.output[0]] = _seeded_weight(node.output[0], shape, random).astype(np.float32)
        graph.node.remove(node)
    used = {name for node in graph.node for name in node.input}
    tensors = [
        onnx.numpy_helper.from_array(weights[name], name) for name in weights if name in used
    ]
    seeded = onnx.helper.make_graph(graph.node, graph.name, inputs, graph.output, tensors)
    return onnx.helper.make_model(seeded, opset_imports=model.opset_import, ir_version=4)


def in_halves(model: Path) -> Path:
    """The model with float16 for every float inside it. Its inputs and outputs stay as they are."""
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    def convert() -> onnx.ModelProto:
        halves: onnx.ModelProto = convert_float_to_float16(
            onnx.load(model), keep_io_types=True, op_block_list=[]
        )
        return halves

    return _cached(f"{model.parent.parent.name[:8]}-{model.stem}-float16.onnx", convert)


def from_data(name: str) -> Path:
    path = DATA / "models" / name
    if not path.exists():
        raise MissingModelError(f"{name} is not in {path.parent}; set STROBE_DATA")
    return path


def image(name: str, *shape: int, seed: int = 0) -> Feeds:
    return {name: np.random.default_rng(seed).standard_normal(shape, np.float32)}


CASES = {
    "minilm": Case(minilm, lambda: minilm_feeds(1, 128)),
    "resnet50": Case(resnet50, lambda: image("gpu_0/data_0", 1, 3, 224, 224)),
    "super_resolution": Case(
        lambda: from_data("super_resolution.onnx"), lambda: image("input", 1, 1, 224, 224)
    ),
    "ultraface": Case(
        lambda: from_data("ultraface_rfb320.onnx"), lambda: image("input", 1, 3, 240, 320)
    ),
}


def error_of(outputs: list[NDArray[Any]], expected: list[NDArray[Any]]) -> float:
    """The largest difference, as a share of its output's range, or of its value if it has only
    one. NaN if any output has one."""
    if [each.shape for each in outputs] != [each.shape for each in expected]:
        return math.inf
    shares = [
        np.abs(got - want).max() / (np.ptp(want) or np.abs(want).max() or 1)
        for got, want in zip(outputs, expected, strict=True)
        if want.size
    ]
    return float(np.max(shares))


def rms_error_of(outputs: list[NDArray[Any]], expected: list[NDArray[Any]]) -> float:
    """The root mean square of the differences over that of the values, for the worst output. Where
    rounding flips a few values, it says more than the largest difference does."""
    if [each.shape for each in outputs] != [each.shape for each in expected]:
        return math.inf
    shares = [
        np.linalg.norm(got.astype(np.float64) - want)
        / (np.linalg.norm(want.astype(np.float64)) or 1)
        for got, want in zip(outputs, expected, strict=True)
    ]
    return float(np.max(shares))
