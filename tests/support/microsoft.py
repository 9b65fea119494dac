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


def in_bfloat16(model):
    """One node of float16, cast to bfloat16 and back, since NumPy has no such type."""
    graph, kinds = model.graph, onnx.TensorProto
    halves = {each.name for each in graph.initializer if each.data_type == kinds.FLOAT16}
    halves |= {
        each.name for each in graph.input if each.type.tensor_type.elem_type == kinds.FLOAT16
    }
    node = graph.node.pop()
    make = onnx.helper.make_node
    before = [make("Cast", [name], [f"{name}_"], to=kinds.BFLOAT16) for name in sorted(halves)]
    after = [make("Cast", [f"{name}_"], [name], to=kinds.FLOAT16) for name in node.output]
    node.input[:] = [name + "_" * (name in halves) for name in node.input]
    node.output[:] = [f"{name}_" for name in node.output]
    graph.node.extend([*before, node, *after])
    return model


def needs(op, *names):
    """Skips the test unless this ONNX Runtime's operator has these attributes or inputs."""
    for schema in get_all_operator_schema():
        is_it = (schema.domain, schema.name) == (_MICROSOFT, op)
        if is_it and {*schema.attributes, *(each.name for each in schema.inputs)} >= set(names):
            return
    pytest.skip(f"this ONNX Runtime has no such {op}")
