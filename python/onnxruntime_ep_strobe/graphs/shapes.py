"""The shapes of a model's tensors in a traced run, and from them the cost of a group of nodes."""

import contextlib
import math
from collections.abc import Mapping

import onnx

from .costs import MOVING_OPS, Tensor, count_bytes, count_flops, elements_read
from .model import Graph, Node, graphs_in

# Inference reads the values of small weights, such as a Reshape's shape, and of no others.
_LARGEST_VALUE_KEPT = 1024


def infer_tensors(graph: Graph, seen: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Every tensor whose shape follows from the model and from those `seen` in the trace."""
    model, main = onnx.ModelProto(), graph.proto.graph
    model.ir_version = max(graph.proto.ir_version, 4)
    model.opset_import.extend(graph.proto.opset_import)
    model.functions.extend(graph.proto.functions)
    model.graph.node.extend(main.node)
    for weight in main.initializer:
        if math.prod(weight.dims) <= _LARGEST_VALUE_KEPT and not weight.external_data:
            model.graph.initializer.append(weight)
        else:
            declared = onnx.helper.make_tensor_value_info(
                weight.name, weight.data_type, weight.dims
            )
            model.graph.input.append(declared)
    for value in main.input:
        if value.name in seen and value.name not in graph.weights:
            element = value.type.tensor_type.elem_type
            value = onnx.helper.make_tensor_value_info(value.name, element, seen[value.name].shape)
        if value.name not in graph.weights:
            model.graph.input.append(value)
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)

    tensors = {}
    for each in graphs_in(model.graph):
        for weight in each.initializer:
            tensors[weight.name] = Tensor(tuple(weight.dims), _element_bytes(weight.data_type))
        for value in [*each.input, *each.value_info, *each.output]:
            kind = value.type.tensor_type
            if kind.HasField("shape") and all(dim.HasField("dim_value") for dim in kind.shape.dim):
                shape = tuple(dim.dim_value for dim in kind.shape.dim)
                tensors[value.name] = Tensor(shape, _element_bytes(kind.elem_type))
    return {**seen, **tensors}


def _element_bytes(element: int) -> float:
    try:
        return onnx.helper.tensor_dtype_to_np_dtype(element).itemsize
    except KeyError:
        return 0


def cost_of(nodes: list[Node], graph: Graph, tensors: Mapping[str, Tensor]) -> tuple[int, int]:
    """FLOPs, and the bytes that enter and leave the group. Zeros if a shape is not known."""
    if not all(name in tensors for node in nodes for name in [*node.inputs, *node.outputs]):
        return 0, 0

    def find(names: list[str]) -> list[Tensor]:
        return [tensors[name] for name in dict.fromkeys(names)]

    flops = sum(count_flops(node.op, find(node.inputs), find(node.outputs)) for node in nodes)
    made = [name for node in nodes for name in node.outputs]
    # A table counts only for the rows that are looked up in it.
    read: dict[str, Tensor] = {}
    for node in nodes:
        inputs = [tensors[name] for name in node.inputs]
        counts = elements_read(node.op, inputs, find(node.outputs))
        for name, tensor, count in zip(node.inputs, inputs, counts, strict=True):
            if name not in made and (name not in read or count > read[name].elements):
                read[name] = Tensor((count,), tensor.element_bytes)
    written = [
        name for name in made if not set() < set(graph.consumers.get(name, ())) <= set(nodes)
    ]
    op = nodes[0].op if all(node.op in MOVING_OPS for node in nodes) else ""
    return flops, count_bytes(op, list(read.values()), find(written))
