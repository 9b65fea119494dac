"""Graphs of any number of nodes, each extreme in another way. Every input is a float [4, 16]."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

ROWS, WIDTH = 4, 16


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[str] = []
        self._weights: list[onnx.TensorProto] = []
        self._numbers = count()
        self._random = np.random.default_rng(0)

    def input(self) -> str:
        self.inputs.append(f"x{len(self.inputs)}")
        return self.inputs[-1]

    def constant(self, value: NDArray[Any]) -> str:
        self._weights.append(onnx.numpy_helper.from_array(value, f"w{next(self._numbers)}"))
        return self._weights[-1].name

    def ints(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def weight(self, *shape: int) -> str:
        return self.constant(self._random.standard_normal(shape, np.float32) / np.float32(WIDTH))

    def several(self, outputs: int, op: str, *inputs: str, **attributes: Any) -> list[str]:
        names = [f"v{next(self._numbers)}" for _ in range(outputs)]
        self.nodes.append(onnx.helper.make_node(op, inputs, names, names[0], **attributes))
        return names

    def __call__(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.several(1, op, *inputs, **attributes)[0]

    def model(self, outputs: Sequence[str]) -> bytes:
        declare = onnx.helper.make_tensor_value_info
        graph = onnx.helper.make_graph(
            self.nodes,
            "large",
            [declare(name, onnx.TensorProto.FLOAT, ["rows", WIDTH]) for name in self.inputs],
            [onnx.helper.make_empty_tensor_value_info(name) for name in outputs],
            self._weights,
        )
        opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("ai.onnx.ml", 1)]
        model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
        serialised: bytes = model.SerializeToString()
        return serialised

    def feeds(self, rows: int = ROWS) -> dict[str, NDArray[np.float32]]:
        values = np.random.default_rng(rows).standard_normal((len(self.inputs), rows, WIDTH))
        return dict(zip(self.inputs, values.astype(np.float32), strict=True))


def _repeated(g: Graph, nodes: int, layer: Callable[[str], str]) -> list[str]:
    x = g.input()
    while len(g.nodes) < nodes:
        x = layer(x)
    return [x]


def chain(g: Graph, nodes: int) -> list[str]:
    """Element-wise nodes, one after another."""
    bias = g.weight(WIDTH)
    return _repeated(g, nodes, lambda x: g("Neg", g("Tanh", g("Add", x, bias))))


def wide(g: Graph, nodes: int) -> list[str]:
    """Branches of two nodes, all joined by one Concat."""
    x = g.input()
    branches = [g("Tanh", g("Mul", x, g.weight(WIDTH))) for _ in range(nodes // 2)]
    return [g("Concat", *branches, axis=1)]


def transformer(g: Graph, nodes: int) -> list[str]:
    """Encoder layers with two heads."""
    heads, joined = g.ints(0, 2, WIDTH // 2), g.ints(0, WIDTH)

    def linear(x: str) -> str:
        return g("Add", g("MatMul", x, g.weight(WIDTH, WIDTH)), g.weight(WIDTH))

    def norm(x: str, residual: str) -> str:
        scale = g.constant(np.ones(WIDTH, np.float32))
        return g("LayerNormalization", g("Add", x, residual), scale, g.weight(WIDTH))

    def layer(x: str) -> str:
        q, k, v = (
            g("Transpose", g("Reshape", linear(x), heads), perm=order)
            for order in ([1, 0, 2], [1, 2, 0], [1, 0, 2])
        )
        attended = g("MatMul", g("Softmax", g("MatMul", q, k)), v)
        x = norm(linear(g("Reshape", g("Transpose", attended, perm=[1, 0, 2]), joined)), x)
        return norm(linear(g("Gelu", linear(x))), x)

    return _repeated(g, nodes, layer)


def partitions(g: Graph, nodes: int) -> list[str]:
    """A chain with a node that Strobe declines after every 20."""
    bias = g.weight(WIDTH)

    def layer(x: str) -> str:
        for _ in range(10):
            x = g("Tanh", g("Add", x, bias))
        return g("Add", x, g("Scaler", x, domain="ai.onnx.ml", offset=[0.0], scale=[1e-30]))

    return _repeated(g, nodes, layer)


def views(g: Graph, nodes: int) -> list[str]:
    """Views of views, which never come back to the tensor that they started from."""
    one, end = g.ints(1), g.ints(2**62)
    x = g("Tile", g.input(), g.ints(1, nodes // WIDTH + 1))
    while len(g.nodes) < nodes:
        x = g("Slice", x, one, end, one)
    return [x]


def epilogue(g: Graph, nodes: int) -> list[str]:
    """One product, and then only biases."""
    x = g("MatMul", g.input(), g.weight(WIDTH, WIDTH))
    while len(g.nodes) < nodes:
        x = g("Add", x, g.weight(WIDTH))
    return [x]


def constants(g: Graph, nodes: int) -> list[str]:
    """A chain of constants, each of which another chain uses."""
    x, constant = g.input(), g.weight(WIDTH)
    while len(g.nodes) < nodes:
        constant = g("Neg", constant)
        x = g("Add", x, constant)
    return [x]


def shapes(g: Graph, nodes: int) -> list[str]:
    """A chain of arithmetic on a shape."""
    x = g.input()
    shape, zeros = g("Shape", x), g.ints(0, 0)
    while len(g.nodes) < nodes:
        shape = g("Sub", g("Add", g("Add", shape, shape), zeros), shape)
    return [g("Reshape", x, shape)]


def ends(g: Graph, nodes: int) -> list[str]:
    """An input and an output for each node."""
    return [g("Neg", g.input()) for _ in range(nodes)]


def operands(g: Graph, nodes: int) -> list[str]:
    """One Split with that many outputs, and one Sum of them all."""
    tiled = g("Tile", g.input(), g.ints(1, nodes))
    return [g("Sum", *g.several(nodes, "Split", tiled, axis=1, num_outputs=nodes))]


SHAPES = {
    shape.__name__: shape
    for shape in (
        *(chain, wide, transformer, partitions),
        *(views, epilogue, constants, shapes, ends, operands),
    )
}


def large_graph(shape: str, nodes: int) -> tuple[bytes, Graph]:
    graph = Graph()
    return graph.model(SHAPES[shape](graph, nodes)), graph
