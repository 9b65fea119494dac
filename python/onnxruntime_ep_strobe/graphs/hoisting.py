"""Moving the weights of a model's bodies to its main graph, where ONNX Runtime can save them."""

import uuid

import onnx

from .model import graphs_in


def hoist_weights(model: onnx.ModelProto) -> None:
    """Each gets a new name, since bodies may use the same ones."""
    ending = uuid.uuid4().hex[:8]
    # From the inside, where a name may hide an outer one.
    for number, body in reversed(list(enumerate(graphs_in(model.graph)))[1:]):
        passed = {each.name for each in (*body.input, *body.output)}
        for node in [
            each for each in body.node if _is_weight(each) and each.output[0] not in passed
        ]:
            body.initializer.append(node.attribute[0].t)
            body.initializer[-1].name = node.output[0]
            body.node.remove(node)
        names = {}
        for place in reversed(range(len(body.initializer))):
            if (name := body.initializer[place].name) not in passed:
                model.graph.initializer.append(body.initializer.pop(place))
                names[name] = model.graph.initializer[-1].name = f"{name}_{number}_{ending}"
        for graph in graphs_in(body):
            for node in graph.node:
                node.input[:] = [names.get(name, name) for name in node.input]
    model.ir_version = max(model.ir_version, 4)  # Before that, each weight had to be an input.


def _is_weight(node: onnx.NodeProto) -> bool:
    return node.op_type == "Constant" and node.attribute[0].HasField("t")
