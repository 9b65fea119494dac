"""A ResNet of bottleneck blocks with seeded weights, its batch norms folded as exporters do."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

_CLASSES = 1000


class _Network:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def weight_and_bias(self, *shape: int) -> list[str]:
        """Scaled so that activations stay well inside the range of float16."""
        weight = self.random.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:]))
        for array in (weight, self.random.standard_normal(shape[0], np.float32) / 10):
            self.weights.append(numpy_helper.from_array(array, f"weight_{len(self.weights)}"))
        return [tensor.name for tensor in self.weights[-2:]]

    def conv(self, x: str, inputs: int, outputs: int, size: int, stride: int = 1) -> str:
        weights = self.weight_and_bias(outputs, inputs, size, size)
        return self.node("Conv", x, *weights, strides=[stride] * 2, pads=[size // 2] * 4)

    def block(self, x: str, inputs: int, width: int, stride: int) -> str:
        y = self.node("Relu", self.conv(x, inputs, width, 1))
        y = self.node("Relu", self.conv(y, width, width, 3, stride))
        y = self.conv(y, width, 4 * width, 1)
        shortcut = x if inputs == 4 * width else self.conv(x, inputs, 4 * width, 1, stride)
        return self.node("Relu", self.node("Add", y, shortcut))


def resnet_model(blocks: Sequence[int], width: int, side: int) -> bytes:
    """`blocks` counts those of each stage. With (3, 4, 6, 3) and a width of 64 it is ResNet-50."""
    network = _Network()
    x = network.node("Relu", network.conv("image", 3, width, 7, stride=2))
    x = network.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    channels = width
    for stage, count in enumerate(blocks):
        for index in range(count):
            x = network.block(x, channels, width << stage, 2 if stage and not index else 1)
            channels = 4 * width << stage
    x = network.node("Flatten", network.node("GlobalAveragePool", x))
    x = network.node("Gemm", x, *network.weight_and_bias(_CLASSES, channels), transB=1)

    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, side, side])
    logits = helper.make_tensor_value_info(x, TensorProto.FLOAT, ["batch", _CLASSES])
    graph = helper.make_graph(network.nodes, "resnet", [image], [logits], network.weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    serialized: bytes = model.SerializeToString()
    return serialized
