"""Models cut wherever the last bit of a float can change all that follows.

Whole, a deep quantised model is chaotic, and no tolerance tells a fault from a rounding. In
segments that each start from ORT's values, two providers must agree closely.
"""

from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime as ort

from models import Case, Feeds, cached

# What these read is rounded, or summed into a phase.
_MAGNIFIERS = ("QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeLSTM", "Round", "CumSum")
# What these give is magnified already: by rounding in each trip, and in the phase of an empty bin.
_MAGNIFIED = ("DynamicQuantizeLSTM", "STFT")
_FED = "/fed"


def _cuts(model: onnx.ModelProto) -> list[str]:
    nodes = model.graph.node
    made = {name for node in nodes for name in node.output}
    read = {node.input[0] for node in nodes if node.op_type in _MAGNIFIERS} & made
    return sorted(read | {node.output[0] for node in nodes if node.op_type in _MAGNIFIED})


def _write_segments(source: Path, path: Path) -> None:
    model = onnx.load(source)
    graph, cuts = model.graph, _cuts(model)
    types = {each.name: each.type.tensor_type.elem_type for each in graph.value_info}
    for node in graph.node:
        node.input[:] = [name + _FED * (name in cuts) for name in node.input]
    for name in cuts:
        element = types.get(name) or onnx.TensorProto.FLOAT
        graph.input.append(onnx.helper.make_tensor_value_info(name + _FED, element, None))
        graph.output.append(onnx.helper.make_empty_tensor_value_info(name))
    onnx.save(model, path)


def _with_values_at_cuts(source: Path, feeds: Feeds) -> Feeds:
    model = onnx.load(source)
    cuts = _cuts(model)
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, cuts))
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    values = session.run(cuts, feeds)
    return feeds | {name + _FED: value for name, value in zip(cuts, values, strict=True)}


def in_segments(name: str, model: Callable[[], Path], feeds: Callable[[], Feeds]) -> Case:
    """Each cut is an output, and also an input that is fed what ORT has there."""
    return Case(
        lambda: cached(f"{name}-segments.onnx", lambda path: _write_segments(model(), path)),
        lambda: _with_values_at_cuts(model(), feeds()),
    )
