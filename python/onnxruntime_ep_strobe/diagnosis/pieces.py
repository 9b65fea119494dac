"""Parts of a model as models of their own."""

import heapq
from collections import defaultdict
from collections.abc import Iterable

import onnx

from ..graphs.model import Node, every_node, nodes_of
from .tensors import Values


def _in_dependency_order(nodes: list[Node]) -> list[Node]:
    """The file's order, unless that is not sorted, which ONNX Runtime tolerates."""
    maker = {name: at for at, node in enumerate(nodes) for name in node.outputs}
    waits_for = [{maker[name] for name in node.inputs if name in maker} for node in nodes]
    users: dict[int, list[int]] = defaultdict(list)
    for at, makers in enumerate(waits_for):
        for each in makers:
            users[each].append(at)
    ready, order = [at for at, makers in enumerate(waits_for) if not makers], []
    while ready:
        order.append(done := heapq.heappop(ready))
        for user in users[done]:
            waits_for[user].remove(done)
            if not waits_for[user]:
                heapq.heappush(ready, user)
    return [nodes[at] for at in order]


def reduced_accuracy(model: onnx.ModelProto) -> list[onnx.AttributeProto]:
    """Each `accuracy_level` that lets a MatMulNBits round its activations to 16 or 8 bits."""
    products = (node for node in every_node(model) if node.op_type == "MatMulNBits")
    levels = (each for node in products for each in node.attribute if each.name == "accuracy_level")
    return [level for level in levels if level.i > 1]


class Pieces:
    """`nodes` are those that some output needs, each after all that it reads."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self.outputs = [each.name for each in model.graph.output]
        self.nodes: list[Node] = []
        needed = set(self.outputs)
        for node in reversed(_in_dependency_order(nodes_of(model.graph))):
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                self.nodes.append(node)
        self.nodes.reverse()

    def live_after(self, count: int) -> list[str]:
        """What the first `count` nodes hand on to the rest, or to the caller."""
        later = {name for node in self.nodes[count:] for name in node.inputs}.union(self.outputs)
        return [name for node in self.nodes[:count] for name in node.outputs if name in later]

    def with_every_tensor(self, exact: bool = False) -> bytes:
        return self.extract(self.nodes, [t for node in self.nodes for t in node.outputs], {}, exact)

    def extract(
        self, nodes: list[Node], outputs: Iterable[str], given: Values, exact: bool = False
    ) -> bytes:
        """A model of `nodes` alone. What they read from others becomes an input like `given`.

        If `exact`, no node has leave to compute in a narrower type than its inputs'.
        """
        whole, piece = self._model.graph, onnx.ModelProto()
        piece.ir_version = self._model.ir_version
        piece.opset_import.extend(self._model.opset_import)
        piece.functions.extend(self._model.functions)
        graph, read = piece.graph, {name for node in nodes for name in node.inputs}
        graph.name = whole.name or "piece"
        graph.node.extend(n for n in whole.node if n.op_type == "Constant" and n.output[0] in read)
        for node in nodes:
            graph.node.append(node.proto)
            graph.node[-1].name = node.name  # A nameless one would be numbered anew.
        graph.initializer.extend(each for each in whole.initializer if each.name in read)
        graph.sparse_initializer.extend(whole.sparse_initializer)
        graph.input.extend(each for each in whole.input if each.name in read)
        for name, array in given.items():
            element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
        graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, outputs))
        for level in reduced_accuracy(piece) if exact else []:
            level.i = 0
        serialized: bytes = piece.SerializeToString()
        return serialized
