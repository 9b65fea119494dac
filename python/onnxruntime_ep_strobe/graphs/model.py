"""A model's nodes, under the names that ONNX Runtime gives them, and the tensors between them."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import onnx

from ..errors import StrobeError
from .ort_format import is_ort_format

ModelSource = str | os.PathLike[str] | bytes


@dataclass(eq=False)
class Node:
    name: str
    op: str
    # With the outer tensors that its subgraphs read.
    inputs: list[str]
    outputs: list[str]
    proto: onnx.NodeProto


def load_structure(model: ModelSource) -> onnx.ModelProto:
    """The model without its external data."""
    label = "the model" if isinstance(model, bytes) else os.fspath(model)
    try:
        proto = onnx.load_from_string(
            model if isinstance(model, bytes) else Path(model).read_bytes()
        )
    except OSError as error:
        raise StrobeError(
            f"cannot read {label}: {error.strerror}; give the path of an .onnx file"
        ) from error
    except Exception:  # The type depends on protobuf's back end.
        proto = onnx.ModelProto()
    if not proto.HasField("graph"):
        if is_ort_format(model):
            raise StrobeError(
                f"{label} is in ONNX Runtime's .ort format, whose graph Strobe cannot read; "
                "give the .onnx file that it was made from"
            )
        raise StrobeError(
            f"{label} is not an ONNX model, or is truncated; export or download it again"
        )
    return proto


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        yield from _subgraphs(node)


def _subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield from graphs_in(attribute.g)


def _outer_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [*model.graph.node, *(node for each in model.functions for node in each.node)]


def every_node(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """With those of subgraphs and functions."""
    for outer in _outer_nodes(model):
        yield outer
        for graph in _subgraphs(outer):
            yield from graph.node


@dataclass
class External:
    """A weight or an attribute whose data is in another file."""

    tensor: onnx.TensorProto
    location: onnx.StringStringEntryProto
    # ONNX Runtime finds that of a subgraph only beside a model's file, and through no link.
    is_in_subgraph: bool


def externals_of(model: onnx.ModelProto) -> Iterator[External]:
    outer = _outer_nodes(model)
    inner = [graph for node in outer for graph in _subgraphs(node)]
    inner_nodes = [node for graph in inner for node in graph.node]
    for graphs, nodes, is_inner in (([model.graph], outer, False), (inner, inner_nodes, True)):
        attributes = [attribute for node in nodes for attribute in node.attribute]
        sparse = [each.sparse_tensor for each in attributes]
        sparse += [each for graph in graphs for each in graph.sparse_initializer]
        tensors = chain(
            *(graph.initializer for graph in graphs),
            *((each.t, *each.tensors) for each in attributes),
            *((each.values, each.indices) for each in sparse),
        )
        for tensor in tensors:
            for entry in tensor.external_data:
                if entry.key == "location":
                    yield External(tensor, entry, is_inner)


def contexts_of(model: onnx.ModelProto) -> Iterator[str | None]:
    """For each context of a compiled model, the name of its file, or None if it is embedded."""
    for node in model.graph.node:
        given = {each.name: each for each in node.attribute} if node.op_type == "EPContext" else {}
        if context := given.get("ep_cache_context"):
            is_beside = "embed_mode" in given and not given["embed_mode"].i
            yield context.s.decode(errors="replace") if is_beside else None


def nodes_of(graph: onnx.GraphProto) -> list[Node]:
    """ONNX Runtime makes each Constant a weight, and numbers the nameless among the rest."""
    nodes = []
    for index, proto in enumerate(each for each in graph.node if each.op_type != "Constant"):
        inner = [node for subgraph in _subgraphs(proto) for node in subgraph.node]
        made_inside = {name for node in inner for name in node.output}
        outer = [name for node in inner for name in node.input if name not in made_inside]
        name = proto.name or f"{proto.op_type}_{index}"
        inputs = [name for name in [*proto.input, *outer] if name]
        nodes.append(Node(name, proto.op_type, inputs, list(filter(None, proto.output)), proto))
    return nodes


def outline_of(graph: onnx.GraphProto, parent: str = "") -> list[dict[str, object]]:
    """The graph and the bodies within it, in the form of a trace's `graphs`."""
    nodes, constants = nodes_of(graph), constants_of(graph)
    producer = {name: at for at, node in enumerate(nodes) for name in node.outputs}
    listed = [
        {
            "name": node.name,
            "op": node.op,
            "from": sorted({producer.get(name, -1) for name in set(node.inputs) - constants}),
        }
        for node in nodes
    ]
    bodies = [(a.g, node.name) for node in nodes for a in node.proto.attribute if a.HasField("g")]
    inner = [each for body in bodies for each in outline_of(*body)]
    return [{"parent": parent, "nodes": listed}, *inner]


def constants_of(graph: onnx.GraphProto) -> set[str]:
    names = {tensor.name for tensor in graph.initializer}
    return names | {name for n in graph.node if n.op_type == "Constant" for name in n.output}


class Graph:
    """All of a model's nodes, with those of its subgraphs."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        self.proto = proto
        self._functions = {(each.domain, each.name) for each in proto.functions}
        graphs = list(graphs_in(proto.graph))
        self.nodes = [node for graph in graphs for node in nodes_of(graph)]
        self.named = {node.name: node for node in reversed(self.nodes)}
        self.producer = {name: node for node in self.nodes for name in node.outputs}
        self.consumers: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.inputs):
                self.consumers[name].append(node)
        # The node that passes on each output of a body.
        self.owner = {
            output.name: node
            for node in self.nodes
            for attribute in node.proto.attribute
            for output in attribute.g.output
        }
        self.weights = {name for graph in graphs for name in constants_of(graph)}
        # Nodes that depend on weights and shapes alone, which an optimiser may fold away.
        self.static: set[Node] = set()
        for node in self.nodes:
            if node.op == "Shape" or all(map(self._is_static, node.inputs)):
                self.static.add(node)

    def is_call(self, node: Node) -> bool:
        """Whether it calls one of the model's own functions."""
        return (node.proto.domain, node.op) in self._functions

    def _is_static(self, tensor: str) -> bool:
        return tensor in self.weights or self.producer.get(tensor) in self.static

    def overridable_weights(self) -> set[str]:
        """From IR version 4, a weight that is also an input may be replaced in any Run."""
        inputs = {each.name for each in self.proto.graph.input}
        return inputs & self.weights if self.proto.ir_version >= 4 else set()
