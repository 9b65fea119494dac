"""Rewriting a model into an equal one that ONNX Runtime can save as a compiled model."""

import uuid

import numpy as np
import onnx

from ..errors import StrobeError
from .model import Graph, constants_of, graphs_in, nodes_of

_NIBBLES = (onnx.TensorProto.INT4, onnx.TensorProto.UINT4)


def fix_overridable_weights(model: onnx.ModelProto) -> None:
    """ONNX Runtime saves those that are also inputs as constants, and beside the context."""
    weights = Graph(model).overridable_weights()
    for each in [each for each in model.graph.input if each.name in weights]:
        model.graph.input.remove(each)


def hoist_weights(model: onnx.ModelProto) -> None:
    """Moves those of bodies to the main graph, under new names since bodies may share theirs."""
    ending = uuid.uuid4().hex[:8]
    # From the inside, where a name may hide an outer one.
    for number, body in reversed(list(enumerate(graphs_in(model.graph)))[1:]):
        _constants_to_initializers(body)
        inputs, names = {each.name for each in body.input}, {}
        for place in reversed(range(len(body.initializer))):
            if (name := body.initializer[place].name) not in inputs:
                model.graph.initializer.append(body.initializer.pop(place))
                names[name] = model.graph.initializer[-1].name = f"{name}_{number}_{ending}"
        for graph in graphs_in(body):
            for node in graph.node:
                node.input[:] = [names.get(name, name) for name in node.input]
        for name in names.keys() & {each.name for each in body.output}:
            body.node.append(onnx.helper.make_node("Identity", [names[name]], [name]))
    # ONNX Runtime drops a weight that is no input of a node in the main graph.
    used = {name for node in nodes_of(model.graph) for name in node.inputs}
    listed = {name for node in model.graph.node for name in node.input}
    nibbles = {each.name for each in model.graph.initializer if each.data_type in _NIBBLES}
    for name in sorted((constants_of(model.graph) & used) - listed):
        if name in nibbles:
            raise StrobeError(
                f"ONNX Runtime cannot save the 4-bit weight '{name}', which only a body uses; "
                "quantise that body with MatMulNBits, or use the model without compiling it"
            )
        keeper = onnx.helper.make_node("Shape", [name], [f"{name}_kept_{ending}"])
        model.graph.node.insert(_place_after(model.graph, name), keeper)
    model.ir_version = max(model.ir_version, 4)  # Before that, each weight had to be an input.


def _place_after(graph: onnx.GraphProto, constant: str) -> int:
    return next((at + 1 for at, node in enumerate(graph.node) if constant in node.output), 0)


def _constants_to_initializers(body: onnx.GraphProto) -> None:
    for node in [each for each in body.node if each.op_type == "Constant"]:
        (value,) = node.attribute
        if value.HasField("t"):
            body.initializer.append(value.t)
        elif value.floats or value.ints:
            array = np.array(value.floats or value.ints, "float32" if value.floats else "int64")
            body.initializer.append(onnx.numpy_helper.from_array(array))
        else:
            continue
        body.initializer[-1].name = node.output[0]
        body.node.remove(node)
