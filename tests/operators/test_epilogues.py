"""What follows a matmul or a convolution is in its step, as far as the device takes it."""

import numpy as np
import pytest

from harness import ON_GPU, check, choices, instruction_sets, normal, parse, step_nodes

pytestmark = pytest.mark.both_devices

# The CPU's candidate: the node that makes `c`, and the shapes of x, w and c.
CONTRACTIONS = {
    "dense_matmul": ("MatMul(x, w)", (2, 211, 40), (40, 150), (2, 211, 150)),
    "gemv": ("MatMul(x, w)", (3, 1, 40), (3, 40, 75), (3, 1, 75)),
    "dense_conv": ("Conv<group = 2>(x, w)", (2, 6, 9, 7), (38, 3, 1, 1), (2, 38, 9, 7)),
    "grouped_conv": ("Conv<group = 11>(x, w)", (1, 11, 9, 9), (22, 1, 3, 3), (1, 22, 7, 7)),
    "depthwise_conv": ("Conv<group = 21>(x, w)", (1, 21, 9, 9), (21, 1, 3, 3), (1, 21, 7, 7)),
    "winograd_conv": ("Conv(x, w)", (2, 64, 33, 29), (70, 64, 3, 3), (2, 70, 31, 27)),
}
# `v` is a vector over the channels, `r` has the shape of `c`, and `s` is a scalar input.
TAILS = {
    "gelu": "a = Add(c, v) y = Gelu(a)",
    "silu": "a = Sigmoid(c) y = Mul(c, a)",
    "hard swish, then a residual": "a = Mul(c, v) b = HardSwish(a) y = Add(b, r)",
    "leaky": "y = LeakyRelu(c)",
    "gate": "a = Tanh(c) y = Mul(r, a)",
    "scalar and vector after a clamp": "a = Relu(c) b = Sub(s, a) y = Mul(b, v)",
    "the sums used twice": "a = Add(c, v) y = Mul(a, c)",
}


def session_for(contraction, tail, **options):
    node, x, w, c = CONTRACTIONS[contraction]
    vector = (c[1], 1, 1) if "conv" in contraction else (c[-1],)
    before, outputs = "", "y"
    given = {"x": normal(*x), "r": normal(*c), "s": np.array(0.7, np.float32)}
    weights = {"w": normal(*w) / 8, "v": normal(*vector)}
    if "conv" in contraction:
        # An input does not lie as a convolution's result does. The second use has `r` stored.
        before, outputs = "r = Conv<pads = [1, 1, 1, 1]>(z, mix) top = ReduceMax(r)", "y, top"
        given["z"], weights["mix"] = given.pop("r")[:, :1], normal(c[1], 1, 3, 3) / 3
    if contraction == "gemv":
        given["w"] = weights.pop("w")
    inputs = ", ".join(f"float{list(a.shape) or ''} {name}" for name, a in given.items())
    return check(
        parse(f"({inputs}) => ({outputs}) {{ {before} c = {node} {tail} }}", **weights),
        given,
        **options,
    )


@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize("contraction", CONTRACTIONS)
def test_activations_and_gates(contraction, tail):
    for isa in instruction_sets():
        session = session_for(contraction, TAILS[tail], cpu_isa=isa)
        if not ON_GPU:
            assert {contraction, "epilogue_pipeline"} <= choices(session).keys()
            assert any({"c", "y"} <= set(nodes) for nodes in step_nodes(session))


def test_what_a_device_declines_is_the_next_kernel():
    tail = "a = Add(c, v) b = Relu(a) d = Tanh(b) e = Sin(d) y = Mul(e, s)"
    taken = ["a", "b", "c"] if ON_GPU else ["a", "b", "c", "d"]
    rest = sorted(set("abcdey") - set(taken))
    assert step_nodes(session_for("dense_matmul", tail)) == [taken, rest]


def test_an_epilogue_ends_at_a_value_that_is_needed_elsewhere():
    tail = "a = Relu(c) m = ReduceMax(a) b = Tanh(a) y = Mul(b, m)"
    assert step_nodes(session_for("dense_matmul", tail))[0] == ["a", "c"]


@pytest.mark.parametrize(
    "tail", ["g = Sigmoid(r) y = Mul(c, g)", "g = Exp(r) t = Tanh(c) y = Add(t, g)"]
)
def test_an_operand_is_not_stored_for_an_epilogues_sake(tail):
    assert any({"g", "y"} <= set(nodes) for nodes in step_nodes(session_for("dense_matmul", tail)))


def test_a_gated_layer_is_its_two_matmuls():
    model = parse(
        """(float[5, 9] x) => (y) {
        g = MatMul(x, a) u = MatMul(x, b) s = Sigmoid(g) t = Mul(g, s) y = Mul(t, u) }""",
        a=normal(9, 24),
        b=normal(9, 24, seed=1),
    )
    expected = [["g", "u"], ["s", "t", "y"]] if ON_GPU else [["g", "s", "t"], ["u", "y"]]
    assert step_nodes(check(model, {"x": normal(5, 9)})) == expected


@pytest.mark.parametrize("seed", range(40))
def test_random_maps(seed):
    random = np.random.default_rng(seed)
    made, lines = ["c"], []
    for index in range(random.integers(1, 8)):
        op = random.choice(["Add", "Add", "Mul", "Mul", "Sub", "Max", "Min", "Relu", "Tanh", "Cos"])
        operands = [made[-1]]
        if op in ("Add", "Mul", "Sub", "Max", "Min"):
            operands.insert(random.integers(2), random.choice(["v", "v", "r", "s", *made]))
        made.append(f"t{index}")
        lines.append(f"{made[-1]} = {op}({', '.join(operands)})")
    contraction = list(CONTRACTIONS)[seed % (len(CONTRACTIONS) - ON_GPU)]
    session_for(contraction, f"{' '.join(lines)} y = Identity({made[-1]})", tolerance=1e-4)
