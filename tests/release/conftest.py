import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import pytest

pytest.register_assert_rewrite("released", "scenarios")


@pytest.fixture(scope="session")
def model(tmp_path_factory):

    made = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21]> test (float[n, 64] x) => (float[n, 48] y) {
        p = MatMul(x, w) g = Gelu(p) y = Softmax(g) }"""
    )
    for node in made.graph.node:
        node.name = node.output[0]
    weights = np.random.default_rng(0).standard_normal((64, 48), np.float32) / 4
    made.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    path = tmp_path_factory.mktemp("model") / "model.onnx"
    onnx.save(made, path)
    return path
