"""One-node models of ORT's own operators."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from harness import one_node

_MICROSOFT = "com.microsoft"


def microsoft_node(op, arrays, **keywords):
    """As `one_node`. ORT cannot infer the type of every optional output, so later ones that hold
    floats may be named in `float_outputs`."""
    floats = keywords.pop("float_outputs", ())
    model, feeds = one_node(op, arrays, domain=_MICROSOFT, **keywords)
    model.opset_import.append(onnx.helper.make_opsetid(_MICROSOFT, 1))
    for position in floats:
        model.graph.output[position].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model, feeds


def int32(values):
    return np.array(values, np.int32)


def needs(op, *names):
    """Skips the test unless this ONNX Runtime's operator has these attributes or inputs."""
    for schema in get_all_operator_schema():
        is_it = (schema.domain, schema.name) == (_MICROSOFT, op)
        if is_it and {*schema.attributes, *(each.name for each in schema.inputs)} >= set(names):
            return
    pytest.skip(f"this ONNX Runtime has no such {op}")
