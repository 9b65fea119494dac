"""The FLOPs and bytes of nodes that another provider ran. Strobe's own steps bring theirs."""

import math
import re
from dataclasses import dataclass

from ..traces.untrusted import Untrusted

# More than any machine holds, so a larger tensor is damage.
_MAX_ELEMENTS = 2**50

# These only describe their input anew, or read nothing but its shape.
FREE_OPS = {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Shape", "Size", "Dropout"}
CONTROL_OPS = ("If", "Loop", "Scan")
# These read as much as they write, however large their input.
_PICKING_OPS = {"Gather", "GatherND", "GatherElements", "GatherBlockQuantized", "Slice"}
# These read a row of each of their tables for each token.
_EMBEDDING_OPS = {"EmbedLayerNormalization", "QEmbedLayerNormalization"}
# These read a row of a table of cosines, and of one of sines, for each position.
_ROTATING_OPS = {"RotaryEmbedding", "GroupQueryAttention", "SparseAttention", "PagedAttention"}
_TYPES = {"float": "f32", "float16": "f16", "bfloat16": "bf16", "double": "f64", "int8": "i8"}
MOVING_OPS = (
    FREE_OPS
    | _PICKING_OPS
    | {"Transpose", "Concat", "Split", "Expand", "Tile", "Pad", "Cast", "DepthToSpace"}
    | {"SpaceToDepth", "ReorderInput", "ReorderOutput", "ScatterND", "ScatterElements"}
    | {"MemcpyFromHost", "MemcpyToHost", "ConstantOfShape"}
)
# Scalar functions for each element of the larger of input and output, counted from the formula.
_OPS_BY_COST = {
    1: "Abs Add And ArgMax ArgMin Atan Ceil Cos CumSum Div Equal Erf Exp Floor Greater Less Log "
    "Max Min Mul Neg Not Or Pow Reciprocal Relu Round Sigmoid Sin Sqrt Sub Sum Tanh Where "
    "AveragePool GlobalAveragePool GlobalMaxPool MaxPool ReduceMax ReduceMean ReduceMin ReduceSum",
    2: "BatchNormalization Clip DequantizeLinear LeakyRelu PRelu",
    4: "HardSigmoid QuantizeLinear QuickGelu RMSNormalization SimplifiedLayerNormalization",
    5: "Gelu HardSwish LogSoftmax Softmax",
    6: "BiasGelu",
    7: "InstanceNormalization LayerNormalization",
    8: "SkipLayerNormalization",
    9: "FastGelu",
}
_PER_ELEMENT = {op: cost for cost, ops in _OPS_BY_COST.items() for op in ops.split()}


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    element_bytes: float
    # As Strobe's steps name theirs.
    type: str = ""

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return int(self.elements * self.element_bytes)


Tensors = list[Tensor]


def tensors_in(sizes: Untrusted, key: str) -> Tensors:
    """From ONNX Runtime's `[{"float": [1, 3]}, ...]`, which leaves out weights that it packed."""
    tensors = []
    for each in sizes.children(key):
        for element in each:
            bits = re.search(r"\d{1,2}", element)
            size = int(bits[0]) / 8 if bits else {"bool": 1, "double": 8}.get(element, 4)
            tensors.append(Tensor(each.shape(element), size, _TYPES.get(element, "")))
    return tensors if all(each.elements < _MAX_ELEMENTS for each in tensors) else []


def is_product(op: str) -> bool:
    return "MatMul" in op or "Gemm" in op


def count_flops(op: str, inputs: Tensors, outputs: Tensors) -> int:
    """A multiply-add is two operations and any other scalar function one. 0 if not known."""
    if not inputs or not outputs:
        return 0
    source, result = inputs[0], outputs[0]
    if is_product(op):
        return 2 * result.elements * _depth(op, source, result)
    if "Conv" in op:
        filters = [each for each in inputs[1:] if len(each.shape) == len(source.shape)]
        points = source.elements if "Transpose" in op else result.elements
        return 2 * points * math.prod(filters[0].shape[1:]) if filters else 0
    if op in ("RNN", "GRU", "LSTM") and [len(each.shape) for each in inputs[:3]] == [3, 3, 3]:
        return 2 * math.prod(source.shape[:2]) * (inputs[1].elements + inputs[2].elements)
    return _PER_ELEMENT.get(op, 0) * max(source.elements, result.elements)


def _depth(op: str, left: Tensor, result: Tensor) -> int:
    """The length of a product's sums. The left side may be transposed, which no trace says."""
    if not left.shape:
        return 0
    may_transpose = "Gemm" in op or op == "FusedMatMul"
    if may_transpose and len(left.shape) > 1 and left.shape[-2:-1] != result.shape[-2:-1]:
        return left.shape[-2]
    return left.shape[-1]


def elements_read(op: str, inputs: Tensors, outputs: Tensors) -> list[int]:
    """Of each input: all its elements, unless it is a table in which rows are looked up."""
    read = [each.elements for each in inputs]
    if not inputs or not outputs:
        return read
    if op in _PICKING_OPS:
        # Indices are read whole, and scales and zero points in step with the codes.
        share = min(1, outputs[0].elements / max(read[0], 1))
        return [count if at == 1 else round(count * share) for at, count in enumerate(read)]
    if op not in _EMBEDDING_OPS | _ROTATING_OPS:
        return read
    # Absent inputs shift the later ones in a trace, so tables are known by their rank. A matrix
    # of IDs or positions passes for one, but has no more rows than there are tokens.
    rows = inputs[0].elements if op in _EMBEDDING_OPS else _positions(inputs[0])
    return [
        min(count, rows * each.shape[1]) if len(each.shape) == 2 else count
        for count, each in zip(read, inputs, strict=True)
    ]


def _positions(tokens: Tensor) -> int:
    """It is batch by length by width, or batch by heads by length by width."""
    return math.prod(tokens.shape[:1]) * math.prod(tokens.shape[-2:-1])


def count_bytes(op: str, inputs: Tensors, outputs: Tensors) -> int:
    """Each element read or written, once."""
    written = sum(each.bytes for each in outputs)
    if op in FREE_OPS:
        return 0
    if op in _PICKING_OPS:
        return 2 * written
    read = zip(elements_read(op, inputs, outputs), inputs, strict=True)
    return written + sum(int(elements * each.element_bytes) for elements, each in read)


def cost_in_trace(op: str, sizes: Untrusted) -> tuple[int, int]:
    """FLOPs and bytes from what a node's event says. Before 2022 that is sizes, but no shapes."""
    inputs, outputs = tensors_in(sizes, "input_type_shape"), tensors_in(sizes, "output_type_shape")
    if op in (*CONTROL_OPS, "(partition)"):
        return 0, 0
    if not inputs or not outputs:
        written = sizes.count("output_size")
        read = sizes.count("activation_size") + sizes.count("parameter_size")
        return 0, 0 if op in FREE_OPS else written + (
            written if op in _PICKING_OPS | _EMBEDDING_OPS else read
        )
    moved = count_bytes(op, inputs, outputs)
    packed = all(len(each.shape) < 2 for each in inputs[1:])
    if op in ("MatMul", "FusedMatMul", "Gemm", "FusedGemm") and packed and outputs[0].shape:
        weights = (_depth(op, inputs[0], outputs[0]), outputs[0].shape[-1])
        moved += Tensor(weights, inputs[0].element_bytes).bytes
    return count_flops(op, inputs, outputs), moved
