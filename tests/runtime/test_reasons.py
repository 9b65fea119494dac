"""The reason for a declined node says what to do about it."""

import numpy as np
import onnx
import pytest

import onnxruntime_ep_strobe as strobe
from harness import on_strobe, parse, with_fallback

pytestmark = pytest.mark.both_devices

INPUTS = """float[1, 2, 4, 4] x, float[1, 4, 8] t, float[2] v, float[4] s, float r, bool b,
    int64[4] n, int64[1, 2, 4, 4] i, string[4] text, uint8[8] bytes"""

CASES = {
    "y = ai.onnx.ml.Binarizer(x)": "leave classical models to ORT's CPU provider",
    "y = com.microsoft.Inverse(x)": "without the fusion or option that makes it",
    "y = com.microsoft.nchwc.GlobalMaxPool(x)": "save at ORT_ENABLE_EXTENDED",
    "y = StringConcat(text, text)": "tokenise before the model",
    "y = ImageDecoder(bytes)": "decode before the model",
    "y = Identity(text)": "export it as one of those",
    "y = Dropout(x, r, b)": "export the model in evaluation mode",
    "y, m, d = BatchNormalization<training_mode=1>(x, v, v, v, v)": "in evaluation mode",
    'y = Pad<mode="mirror">(s, two)': "use one of constant, edge, reflect, wrap",
    'y = Resize<coordinate_transformation_mode="align_corners">(x, , s)': "give sizes",
    "y = GridSample(i, grid)": "cast the input to float first",
    'y = GridSample<mode="a", padding_mode="b">(x, grid)': r"use one of linear, .*bicubic\)",
    "y = MaxUnpool<kernel_shape=[2, 2]>(x, i, n)": "leave it out, and Pad the result",
    'y = com.microsoft.FusedConv<activation="Mish">(x, x)': "make it a node of its own",
    "y = com.microsoft.RotaryEmbedding<scale=2.0>(t, n, s, s)": "put it into cos_cache",
}


@pytest.mark.parametrize("node", CASES)
def test_a_reason_ends_with_a_remedy(node):
    constants = {"two": [1, 1], "grid": np.zeros((1, 2, 2, 2), "f4")}
    model = parse(f"({INPUTS}) => (y) {{ {node} }}", **constants)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft.nchwc", 1))
    with pytest.raises(strobe.StrobeError, match=f"declined 1 node.*; .*{CASES[node]}"):
        on_strobe(model)


@pytest.mark.parametrize("strict", [False, True])
def test_a_node_that_ort_cannot_run_either_still_has_its_reason(strict):
    model = parse(
        """(float[1, 2, 2, 4] x, float[4] v) => (y) {
            a = Neg(x)
            y = com.microsoft.GroupNorm<groups=2, activation=7>(a, v, v)
        }"""
    )
    with pytest.raises(strobe.StrobeError, match=r"declined 1 node\(s\): 'y' .*1 for SiLU"):
        with_fallback(model, strict=strict)
