"""MobileNetV2 (Sandler et al., 2018) with seeded weights, and its batch norms folded in."""

import math

import numpy as np
import onnx
from onnx import TensorProto, helper

# Of each stage: its expansion, channels, blocks, and the stride of its first block.
STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


def mobilenet_v2() -> onnx.ModelProto:
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights = {"zero": np.array(0, np.float32), "six": np.array(6, np.float32)}

    def node(op: str, *inputs: str, **attributes: int | list[int]) -> str:
        name = f"{op}_{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], name, None, None, None, **attributes))
        return name

    def weight(deviation: float, *shape: int) -> str:
        name = f"weight_{len(weights)}"
        weights[name] = random.normal(0, deviation, shape).astype(np.float32)
        return name

    def conv(x: str, before: int, after: int, side: int, stride: int = 1, group: int = 1) -> str:
        shape = (after, before // group, side, side)
        filters = weight(math.sqrt(1.5 / math.prod(shape[1:])), *shape)
        window = {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [side // 2] * 4}
        return node("Conv", x, filters, weight(0.1, after), group=group, **window)

    def relu6(x: str) -> str:
        return node("Clip", x, "zero", "six")

    x, channels = relu6(conv("image", 3, 32, 3, 2)), 32
    for expansion, after, blocks, first_stride in STAGES:
        for stride in [first_stride, *[1] * (blocks - 1)]:
            wide = channels * expansion
            y = relu6(conv(x, channels, wide, 1)) if expansion > 1 else x
            y = conv(relu6(conv(y, wide, wide, 3, stride, wide)), wide, after, 1)
            x, channels = node("Add", x, y) if stride == 1 and channels == after else y, after
    x = node("Flatten", node("GlobalAveragePool", relu6(conv(x, channels, 1280, 1))))
    logits = node("Gemm", x, weight(0.03, 1000, 1280), weight(0.1, 1000), transB=1)
    graph = helper.make_graph(
        nodes,
        "mobilenet_v2",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info(logits, TensorProto.FLOAT, ["batch", 1000])],
        [onnx.numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
