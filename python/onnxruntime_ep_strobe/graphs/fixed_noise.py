"""Rewriting a model's random nodes to read stored numbers, so that providers can be compared."""

import contextlib
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from .model import every_node, graphs_in

_RANDOM_OPS = {
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Bernoulli",
    "Multinomial",
}
# The first with Range.
FIRST_OPSET = 11
# A prime, so that the noise repeats along no axis of a larger tensor.
_STORED = 65_521


def is_random(node: onnx.NodeProto) -> bool:
    return node.op_type in _RANDOM_OPS and node.domain in ("", "ai.onnx")


def fix_noise(model: onnx.ModelProto) -> int:
    """Gives each random node the same draw from its distribution in every Run, whatever its shape.

    Returns the number of nodes replaced, which is 0 for a model from before `FIRST_OPSET`.
    """
    opset = max((e.version for e in model.opset_import if e.domain in ("", "ai.onnx")), default=0)
    if opset < FIRST_OPSET or not any(map(is_random, every_node(model))):
        return 0
    types, seeds = _element_types(model), count()
    for body in list(_bodies(model)):
        for place in reversed(range(len(body.node))):
            if is_random(node := body.node[place]):
                fixed = _FixedDraw(node, np.random.default_rng(next(seeds)), opset, types).nodes
                del body.node[place]
                for each in reversed(fixed):
                    body.node.insert(place, each)
    return next(seeds)


def _bodies(model: onnx.ModelProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    yield from graphs_in(model.graph)
    for function in model.functions:
        yield function
        for attribute in (each for node in function.node for each in node.attribute):
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def _element_types(model: onnx.ModelProto) -> dict[str, int]:
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        model = onnx.shape_inference.infer_shapes(model)
    values = (
        value
        for graph in graphs_in(model.graph)
        for value in [*graph.input, *graph.value_info, *graph.output]
    )
    return {value.name: value.type.tensor_type.elem_type for value in values}


class _FixedDraw:
    """`nodes` stand for one random node."""

    def __init__(
        self, node: onnx.NodeProto, random: np.random.Generator, opset: int, types: dict[str, int]
    ) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._result, self._opset = node.output[0], opset
        given = {
            each.name: onnx.helper.get_attribute_value(each)
            for each in node.attribute
            if not each.ref_attr_name
        }
        if node.op_type == "Multinomial":
            drawn = self._classes(node.input[0], random, given.get("sample_size", 1))
            given.setdefault("dtype", onnx.TensorProto.INT32)
        else:
            if node.op_type.startswith("RandomNormal"):
                numbers = random.normal(given.get("mean", 0), abs(given.get("scale", 1)), _STORED)
            else:
                low = given.get("low", 0)
                numbers = low + random.random(_STORED) * (given.get("high", 1) - low)
            shape = self._add("Shape", node.input[0]) if node.input else self._ints(*given["shape"])
            drawn = self._filled(numbers, shape)
        if node.op_type == "Bernoulli":
            drawn = self._add("Less", drawn, self._floats(node.input[0]))
        if "dtype" in given or not node.input or opset < 15:
            to = given.get("dtype") or types.get(self._result) or onnx.TensorProto.FLOAT
            self._add("Cast", drawn, to=to)
        else:
            self._add("CastLike", drawn, node.input[0])
        self.nodes[-1].output[0], self.nodes[-1].name = self._result, node.name

    def _add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._result}/fixed_noise_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def _constant(self, array: NDArray[Any]) -> str:
        return self._add("Constant", value=onnx.numpy_helper.from_array(array))

    def _ints(self, *values: int) -> str:
        return self._constant(np.array(values, np.int64))

    def _floats(self, tensor: str) -> str:
        return self._add("Cast", tensor, to=onnx.TensorProto.FLOAT)

    def _filled(self, numbers: NDArray[Any], shape: str) -> str:
        zero, one, stored = (self._constant(np.array(each, np.int64)) for each in (0, 1, _STORED))
        blank = self._add("ConstantOfShape", shape)
        positions = self._add("Range", zero, self._add("Size", blank), one)
        table = self._constant(numbers.astype(np.float32))
        flat = self._add("Gather", table, self._add("Mod", positions, stored))
        # Unless it is told otherwise, Reshape takes an extent of 0 to mean "as it was".
        return self._add("Reshape", flat, shape, **({"allowzero": 1} if self._opset >= 14 else {}))

    def _classes(self, logits: str, random: np.random.Generator, samples: int) -> str:
        """The greatest logit, once Gumbel noise is added, is a draw from their softmax."""
        rows = self._add("Expand", self._floats(logits), self._ints(samples, 1, 1))
        noisy = self._add(
            "Add", rows, self._filled(random.gumbel(size=_STORED), self._add("Shape", rows))
        )
        return self._add("Transpose", self._add("ArgMax", noisy, axis=2, keepdims=0), perm=[1, 0])
