"""One-node models of ORT's own operators."""

import numpy as np
import onnx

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
