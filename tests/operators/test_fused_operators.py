"""The norms, activations and products that ORT's optimisers fuse."""

import numpy as np
import pytest

import onnxruntime_ep_strobe as strobe
from harness import assert_close, check, normal, on_strobe, one_node, step_nodes, with_fallback
from microsoft import int32, microsoft_node

pytestmark = pytest.mark.both_devices

X, SKIP = normal(2, 3, 16), normal(2, 3, 16, seed=1)
GAMMA, BETA, BIAS = (normal(16, seed=seed) for seed in range(3))


def without_statistics(model):
    """ORT's CPU provider leaves a Skip norm's mean and deviation unwritten."""
    model.graph.node[0].output[1:3] = ["", ""]
    del model.graph.output[1:3]
    return model


SKIPS = {
    "plain": ("SkipLayerNormalization", [X, SKIP, GAMMA]),
    "all": ("SkipLayerNormalization", [X, SKIP, GAMMA, BETA, BIAS]),
    "one skip": ("SkipLayerNormalization", [X, SKIP[0], GAMMA, None, BIAS]),
    "simplified": ("SkipSimplifiedLayerNormalization", [X, SKIP, GAMMA]),
    "rows": ("SkipSimplifiedLayerNormalization", [X[0], SKIP[0], GAMMA, BIAS]),
    "large halves": (
        "SkipSimplifiedLayerNormalization",
        [np.float16(X * 5000), np.float16(SKIP), np.float16(GAMMA)],
    ),
}


@pytest.mark.parametrize("case", SKIPS)
def test_a_skip_norm_is_one_step(case):
    model, feeds = microsoft_node(*SKIPS[case], constants=[2], outputs=4, epsilon=0.1)
    assert step_nodes(check(without_statistics(model), feeds)) == [["node"]]


def test_a_skip_norm_gives_its_statistics():
    arrays = [X, SKIP, GAMMA]
    model, feeds = microsoft_node("SkipLayerNormalization", arrays, outputs=3, float_outputs=[1, 2])
    total = X + SKIP
    expected = [total.mean(2, keepdims=True), 1 / total.std(2, keepdims=True)]
    assert_close(on_strobe(model).run(None, feeds)[1:], expected)


@pytest.mark.parametrize(("axis", "scale"), [(-1, GAMMA), (1, SKIP[0])], ids=["last", "two axes"])
def test_simplified_layer_normalization(axis, scale):
    model, feeds = one_node("SimplifiedLayerNormalization", [X, scale], outputs=2, axis=axis)
    check(model, feeds)


IDS, SEGMENTS = int32([[4, 0, 2], [1, 1, 3]]), int32([[0, 0, 1], [0, 1, 1]])
WORDS, PLACES, KINDS = normal(5, 16), normal(4, 16), normal(2, 16)
EMBEDDINGS = {
    "plain": [IDS, None, WORDS, PLACES, None, GAMMA, BETA],
    "masked": [IDS, SEGMENTS, WORDS, PLACES, KINDS, GAMMA, BETA, 1 - SEGMENTS],
    "positions": [IDS, SEGMENTS, WORDS, PLACES, KINDS, GAMMA, BETA, None, int32([[3, 1, 0]])],
}


def embedding(arrays):
    constants = [i for i in range(2, 7) if arrays[i] is not None]
    return microsoft_node("EmbedLayerNormalization", arrays, constants=constants, outputs=3)


@pytest.mark.parametrize("case", EMBEDDINGS)
def test_embed_layer_normalization(case):
    check(*embedding(EMBEDDINGS[case]))


def test_a_word_outside_the_table_fails_only_its_run():
    model, feeds = embedding(EMBEDDINGS["plain"])
    session = on_strobe(model)
    expected = session.run(None, feeds)
    with pytest.raises(Exception, match=r"'node'.*index 5 is out of range"):
        session.run(None, {"x0": IDS + 1})
    assert_close(session.run(None, feeds), expected)


IMAGE, FILTERS, OFFSETS = normal(1, 4, 5, 5), normal(6, 2, 3, 3), normal(6)
CASES = [
    ("Gelu", [X], {}),
    ("BiasGelu", [X, BIAS], {}),
    ("FastGelu", [X], {}),
    ("FastGelu", [X, BIAS], {}),
    ("QuickGelu", [X * 30], {}),
    ("QuickGelu", [X], {"alpha": 1.0}),
    ("FusedMatMul", [X, SKIP], {"transB": 1, "alpha": 0.25}),
    ("FusedMatMul", [X, SKIP[0]], {"transA": 1}),
    ("FusedMatMul", [BIAS, X], {"transA": 1, "transB": 1}),
    ("FusedMatMul", [normal(5, 2, 3, 4), normal(2, 3, 4, 6)], {"transBatchA": 1}),
    (
        "FusedMatMul",
        [normal(4, 2, 3, 5), normal(6, 2, 3, 4)],
        {"transBatchA": 1, "transA": 1, "transBatchB": 1, "transB": 1},
    ),
    ("FusedConv", [IMAGE, FILTERS], {"group": 2, "strides": [2, 1], "auto_pad": "SAME_UPPER"}),
    (
        "FusedConv",
        [IMAGE, FILTERS, OFFSETS, normal(1, 6, 3, 3)],
        {"group": 2, "activation": "Relu"},
    ),
]
for name, values in {
    "Tanh": [],
    "Sigmoid": [],
    "LeakyRelu": [0.2],
    "Clip": [-1.0, 2.0],
    "HardSigmoid": [0.3, 0.4],
}.items():
    given = {"activation_params": values} if values else {}
    CASES.append(("FusedConv", [IMAGE, FILTERS, OFFSETS], {"group": 2, "activation": name} | given))
for name, given in {
    "Relu": {},
    "Softplus": {},
    "Softsign": {},
    "ThresholdedRelu": {"activation_alpha": 0.7},
    "Elu": {"activation_alpha": 0.7},
    "Selu": {"activation_alpha": 1.5, "activation_gamma": 1.2},
    "ScaledTanh": {"activation_alpha": 1.5, "activation_beta": 0.2},
    "ParametricSoftplus": {"activation_alpha": 1.5, "activation_beta": 0.2},
}.items():
    gemm = {"transB": 1, "alpha": 0.5, "beta": 2.0, "activation": name}
    CASES.append(("FusedGemm", [X[0], WORDS, normal(5)], gemm | given))


@pytest.mark.parametrize(
    ("op", "arrays", "attributes"),
    CASES,
    ids=[f"{op} {attributes.get('activation', '')}" for op, _, attributes in CASES],
)
def test_activations_and_products(op, arrays, attributes):
    check(*microsoft_node(op, arrays, **attributes))


def test_an_unknown_activation_is_left_to_ort_which_refuses_it():
    model, _ = microsoft_node("FusedConv", [IMAGE, FILTERS], group=2, activation="Mish")
    with pytest.raises(strobe.StrobeError, match="GetFusedActivationAttr"):
        with_fallback(model)


def test_a_bias_of_the_wrong_length_is_named():
    model, feeds = microsoft_node("BiasGelu", [X, normal(1)])
    with pytest.raises(Exception, match=r"'node'.*bias has the shape \[1\] and must have \[16\]"):
        on_strobe(model).run(None, feeds)
