"""Which nodes share a step. Every case is also checked against ORT, fused and not."""

import numpy as np
import pytest

from harness import ON_GPU, check, ints, latest_plan, normal, parse, step_nodes
from onnxruntime_ep_strobe.demo import demo_model

pytestmark = pytest.mark.both_devices

WEIGHTS = {
    "last": ints(-1),
    "one": np.float32(1),
    "two": np.float32(2),
    "zero": np.float32(0),
    "six": np.float32(6),
    "vector": normal(32),
    "matrix": normal(32, 32),
    "filters": normal(8, 8, 3, 3),
    "grouped": normal(8, 4, 3, 3),
    "channels": np.abs(normal(8)) + 0.5,
    "rows": ints(5, 0, 7),
    "halves": ints(16, 16),
}
FEEDS = {"x": normal(2, 8, 6, 32), "z": normal(2, 8, 6, 32, seed=1)}


def steps(body, outputs="y"):
    model = parse(f"(float[2,8,6,32] x, float[2,8,6,32] z) => ({outputs}) {{ {body} }}", **WEIGHTS)
    check(model, FEEDS, fusion=False)
    return [" ".join(nodes) for nodes in step_nodes(check(model, FEEDS))]


NORM = """mean = ReduceMean(s, last) d = Sub(s, mean) square = Pow(d, two)
    var = ReduceMean(square, last) safe = Add(var, one) root = Sqrt(safe) y = Div(d, root)"""


@pytest.mark.parametrize(
    "body",
    [
        "a = Div(x, two) b = Erf(a) c = Add(b, one) y = Mul(x, c)",
        "a = Div(x, two) b = Add(a, z) y = Softmax(b)",
        "y = LogSoftmax<axis=1>(x)",
        "m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) y = Div(e, s)",
        f"s = Add(x, z) {NORM}",
        "g = Gather<axis=1>(x, rows) y = LayerNormalization(g, vector, vector)",
        "y = InstanceNormalization(x, channels, channels)",
        "a, b = Split<axis=-1>(x, halves) n = Neg(b) r = Concat<axis=-1>(n, a) y = Mul(r, z)",
        "y = Concat<axis=2>(x, z, x, z, x, z, x)",
        "t = Transpose<perm=[0,2,1,3]>(x) y = Tanh(t)",
        "t = Tanh(x) y = Transpose<perm=[0,2,1,3]>(t)",
        "p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x) y = Sigmoid(p)",
        "p = MatMul(x, matrix) b = Add(vector, p) r = Add(b, z) y = Relu(r)",
    ],
)
def test_one_step(body):
    assert len(steps(body)) == 1


def test_a_norm_also_stores_the_residual_that_it_adds():
    assert len(steps(f"s = Add(x, z) {NORM}", "y, s")) == 1


def test_costly_work_is_not_repeated_across_a_broadcast():
    assert steps(
        "r = Gather<axis=1>(x, rows) t = Tanh(r) u = Unsqueeze(t, last) y = Add(u, vector)"
    ) == [
        "r t",
        "u y",
    ]


def test_a_node_is_not_charged_for_the_step_that_reads_its_result():
    body = "r = ReduceMax<keepdims=0>(x, last) t = Transpose(r) y = Softmax(t) u = Neg(r)"
    assert sorted(steps(body, "y, u")) == ["r u", "t y"]


def test_reductions_over_different_rows_stay_apart():
    assert steps("a = Softmax<axis=1>(x) y = Softmax<axis=2>(a)") == ["a", "a y"]


def test_a_convolution_absorbs_its_norm_residual_and_clamp():
    found = steps(
        """a = Conv<pads=[1,1,1,1]>(x, filters)
        b = Conv<pads=[1,1,1,1]>(a, filters, channels)
        n = BatchNormalization(b, channels, channels, channels, channels)
        s = Add(n, a) c = Clip(s, zero, six) y = GlobalMaxPool(c)"""
    )
    assert found[:2] == ["a", "a"]  # The first is the input's change of layout.
    # cuDNN has no upper clamp, so there the pool does it.
    assert found[2:] == (["b c n s", "c y"] if ON_GPU else ["b c n s", "y"])


@pytest.mark.parametrize(
    "tail",
    [
        "y = Add(c, z)",
        "y = Add(c, vector)",
        "y = Mul(c, c)",
        "r = Relu(c) y = Add(r, z)",
        "s = Add(c, z) y = BatchNormalization(s, channels, channels, channels, channels)",
        "y = Clip(c, six, one)",
        "r = Relu(c) y = Sub(r, c)",
    ],
)
def test_what_follows_a_grouped_convolution_stays_right(tail):
    assert "c" in steps(f"c = Conv<group=2, pads=[1,1,1,1]>(x, grouped) {tail}")[0].split()


def test_an_encoder_layer_needs_no_copy():
    tokens = np.ones((3, 20), np.int64)
    session = check(demo_model(layers=1), {"input_ids": tokens, "attention_mask": tokens})
    kinds = [step["name"].split()[0] for step in latest_plan(session)["steps"]]
    # A GPU merges query, key and value, and fuses only attention of halves. The CPU has GELU in an
    # epilogue.
    others = {"map": 2, "reduce": 4} if ON_GPU else {"map": 1, "reduce": 3, "attention": 1}
    assert {kind: kinds.count(kind) for kind in kinds} == {"matmul": 6, **others}


def test_fusion_can_be_switched_off():
    model = parse("(float[4] x) => (y) { a = Neg(x) b = Exp(a) y = Abs(b) }")
    assert step_nodes(check(model, {"x": normal(4)}, fusion=False)) == [["a"], ["b"], ["y"]]


def test_a_long_chain_is_cut_into_bounded_kernels():
    body = " ".join(f"v{i + 1} = {'Neg' if i % 2 else 'Abs'}(v{i})" for i in range(2000))
    session = check(parse(f"(float[40] v0) => (v2000) {{ {body} }}"), {"v0": normal(40)})
    assert len(step_nodes(session)) == 13


def test_every_node_has_a_fate():
    model = parse(
        """(float[n, 32] x) => (y) {
            shape = Shape(x) scale = Sqrt(two) flipped = Transpose(matrix) same = Reshape(x, shape)
            p = MatMul(same, flipped) y = Div(p, scale) unused = Exp(x)
        }""",
        **WEIGHTS,
    )
    fates = latest_plan(check(model, {"x": normal(3, 32)}))["fates"]
    assert {each["node"]: each["fate"] for each in fates} == {
        **dict.fromkeys(["shape", "scale", "flipped"], "folded"),
        **dict.fromkeys(["p", "y"], "step"),
        "same": "view",
        "unused": "dead",
    }
