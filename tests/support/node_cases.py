"""The node tests of the installed onnx, which it generates from a fixed seed."""

import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx

# Bool, integers, and the floats that NumPy has.
_ORDINARY_TYPES = {*range(1, 8), *range(9, 14)}


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    feeds: dict
    expected: list


def _array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def _is_ordinary(model):
    values = [*model.graph.input, *model.graph.output]
    return all(value.type.tensor_type.elem_type in _ORDINARY_TYPES for value in values)


@cache
def all_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some overflow on purpose.
        return sorted(collect_testcases(None), key=lambda case: case.name)


@cache
def ordinary_cases():
    """Those whose inputs and outputs are all tensors of ordinary types."""
    cases = []
    for case in all_cases():
        if _is_ordinary(case.model):
            inputs, outputs = case.data_sets[0]
            names = [value.name for value in case.model.graph.input]
            feeds = dict(zip(names, map(_array, inputs), strict=True))
            cases.append(Case(case.name, case.model, feeds, list(map(_array, outputs))))
    return cases
