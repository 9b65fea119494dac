"""Extreme graphs run, and impossible sizes are refused by a session that then goes on working."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import onnxruntime_ep_strobe as strobe
from endurance import FULL_SIZE, resident_bytes, total_bytes
from harness import (
    ON_GPU,
    SANITIZER,
    assert_close,
    check,
    ints,
    normal,
    on_ort,
    on_strobe,
    one_node,
    parse,
    with_fallback,
)
from large_graphs import SHAPES, large_graph

pytestmark = pytest.mark.both_devices

# The simulated GPU compiles every kernel for real.
NODES = (1_000 if ON_GPU else 20_000) if FULL_SIZE else (70 if ON_GPU else 700)
X = normal(1, 1, 2, 2)
MEMORY, OVERFLOW = "out of (GPU )?memory", r"overflows 64 bits|more than 2\^56 elements"
WORK = rf"step '.*' would visit \d+ elements, and the limit is {2 ** (43 if ON_GPU else 38)}"


def on_a_small_stack(work):
    """Recursion for each node would overflow it. NVRTC and a sanitizer's padding need more."""
    needs_more = ON_GPU or SANITIZER
    before = threading.stack_size((2 << 20) if needs_more else (256 << 10))
    try:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(work).result()
    finally:
        threading.stack_size(before)


@pytest.mark.parametrize("shape", SHAPES)
def test_deep_and_wide_graphs_run(shape):
    # ORT itself takes time quadratic in the partitions, and in the inputs and outputs.
    nodes = min(NODES, 5_000) if shape in ("partitions", "ends") else NODES
    model, graph = large_graph(shape, nodes)
    ours, theirs = with_fallback(model), on_ort(model)
    for feeds in (graph.feeds(2), graph.feeds(3)):
        outputs = on_a_small_stack(lambda feeds=feeds: ours.run(None, feeds))
        assert_close(outputs, theirs.run(None, feeds), 1e-3)
    found = strobe.inspect(ours)
    assert {node["op"] for node in found["declined"]} <= {"Scaler"}
    assert {part["runs"] for part in found["partitions"]} == {2}


def test_steps_name_a_bounded_number_of_nodes_however_long_the_chain():
    """Otherwise each value of the chain would list all before it."""
    for shape in ("views", "epilogue"):
        model, graph = large_graph(shape, 400)
        (partition,) = strobe.inspect(check(model, graph.feeds()))["partitions"]
        assert max(len(step["nodes"]) for step in partition["plans"][0]["steps"]) <= 110


def test_a_size_may_be_squared_without_end():
    squares = " ".join(f"s{i + 1} = Mul(s{i}, s{i})" for i in range(80))
    model = parse(
        f"""(float[n] x) => (y) {{
            n = Shape(x) s0 = Div(n, hundred) {squares} shape = Mul(s80, n) y = Reshape(x, shape)
        }}""",
        hundred=ints(100),
    )
    check(model, {"x": normal(101)}, {"x": normal(102)}, {"x": normal(103)})


def test_nested_branches():
    """ORT's own time to load them doubles with each level."""
    body = "y0 = Neg(x)"
    for level in range(1, 11):
        body = f"""t{level} = If(go) <then_branch = then{level} () => (float[n] y{level - 1}) {{
            {body} }}, else_branch = else{level} () => (float[n] e{level}) {{ e{level} = Abs(x) }}>
            y{level} = Neg(t{level})"""
    model = parse(f"(float[n] x, bool go) => (y10) {{ {body} }}")
    feeds = {"x": normal(3), "go": np.array(True)}
    assert_close(on_strobe(model).run(None, feeds), [-feeds["x"]])


def assert_refused(model, good, bad, message):
    """Before the first good Run, and when the sizes have become variables of a plan."""
    session, expected = on_strobe(model), on_ort(model).run(None, good)
    before = resident_bytes()
    for _ in range(2):
        with pytest.raises(Fail, match=message):
            session.run(None, good | bad)
        assert_close(session.run(None, good), expected)
    assert resident_bytes() - before < 1 << 30


# Each makes `t`, of about s[0] * s[1] elements.
GROWERS = {
    "Expand": "t = Expand(first, s)",
    "ConstantOfShape": "c = ConstantOfShape(s) t = Add(c, first)",
    "Tile": "t = Tile(matrix, s)",
    "Pad": "pads = Concat<axis=0>(zeros, s) t = Pad(matrix, pads)",
    "Resize": 'sizes = Concat<axis=0>(ones, s) t = Resize<mode="linear">(x, , , sizes)',
    "Range": "n = ReduceProd<keepdims=0>(s) r = Range(zero, n, one) t = Cast<to=1>(r)",
    "OneHot": "a, b = Split<num_outputs=2>(s) i = Expand(zero, a) t = OneHot(i, b, pair)",
}


def growing(op, ending):
    return parse(
        f"""(float[1, 1, 2, 2] x, int64[2] s) => (y) {{
            matrix = Squeeze(x) first = ReduceMax<keepdims=0>(x) {GROWERS[op]} {ending}
        }}""",
        zeros=ints(0, 0),
        ones=ints(1, 1),
        zero=ints(0)[0],
        one=ints(1)[0],
        pair=np.float32([0, 1]),
    )


@pytest.mark.parametrize("op", GROWERS)
@pytest.mark.parametrize(
    ("side", "ending", "message"),
    [
        (2**31 - 1, "y = Neg(t)", OVERFLOW),
        (2**18 - 5, "y = Neg(t)", MEMORY),
        (2**22, "y = ReduceMax(t)", f"{WORK}|{MEMORY}"),
    ],
    ids=["overflow", "memory", "work"],
)
def test_a_tensor_that_is_too_large(op, side, ending, message):
    if message == MEMORY and total_bytes() > 4 * side**2:
        pytest.skip("this machine has room for it")
    assert_refused(growing(op, ending), {"x": X, "s": ints(3, 5)}, {"s": ints(side, side)}, message)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool", "Conv", "ConvTranspose"])
@pytest.mark.parametrize("size", [2**21, 2**31, 2**62])
def test_a_window_that_is_too_large(op, size):
    if op.endswith("Pool"):
        arrays, attributes = [X], {"kernel_shape": [size] * 2, "pads": [size - 1] * 4}
    else:
        arrays = [X, X]
        attributes = {"pads": [size] * 4} if op == "Conv" else {"strides": [size] * 2}
    model, feeds = one_node(op, arrays, **attributes)
    with pytest.raises(Fail, match=f"{OVERFLOW}|{MEMORY}|{WORK}"):
        on_strobe(model).run(None, feeds)


@pytest.mark.skipif(ON_GPU, reason="a GPU grants no memory that it lacks")
def test_outputs_that_fit_only_one_at_a_time():
    """Linux would grant each of them, and then kill the process."""
    names = [f"y{i}" for i in range(32)]
    nodes = " ".join(f"{name} = Expand(x, s)" for name in names)
    model = parse(f"(float[1] x, int64[1] s) => ({', '.join(names)}) {{ {nodes} }}")
    bad = {"s": ints(total_bytes() // 4 // 8)}
    assert_refused(model, {"x": normal(1), "s": ints(3)}, bad, r"\d+ bytes are needed on the host")


def test_a_batch_of_too_many_small_products():
    model = parse(
        """(float[2, 2] x, int64[4] s, int64[4] t) => (y) {
            a = Expand(x, s) b = Expand(x, t) p = MatMul(a, b) y = ReduceMax(p)
        }"""
    )
    good = {"x": normal(2, 2), "s": ints(3, 1, 2, 2), "t": ints(1, 5, 2, 2)}
    bad = {"s": ints(2**18, 1, 2, 2), "t": ints(1, 2**17, 2, 2)}
    assert_refused(model, good, bad, MEMORY)


def test_a_shape_from_too_many_integers():
    model = parse(
        """(float[n] x, int64[1] s) => (y) {
            ones = Expand(one, s) all = Neg(ones) shape = Slice(all, zero, one)
            y = Reshape(x, shape)
        }""",
        zero=ints(0),
        one=ints(1),
    )
    good = {"x": normal(3), "s": ints(4)}
    assert_refused(model, good, {"s": ints(2**33)}, "node 'y' .* more than 4194304 integers")


@pytest.mark.skipif(not FULL_SIZE, reason="builds two million operations")
def test_a_plan_of_too_many_operations():
    model = parse("(float[1] x, int64[2] s) => (y) { m = Expand(x, s) y = Det(m) }")
    session = on_strobe(model)
    with pytest.raises(Fail, match=r"node 'y' .* more than 2097152 operations"):
        session.run(None, {"x": normal(1), "s": ints(10**6, 10**6)})
    assert session.run(None, {"x": np.float32([3]), "s": ints(1, 1)})[0] == 3


def test_64_axes_run():
    shape = [2, 1, 1, 1, 1, 1, 1, 1] * 8
    order = np.random.default_rng(0).permutation(64).tolist()
    model = parse(
        f"""(float[256] x) => (y) {{
            a = Reshape(x, shape) b = Transpose<perm={order}>(a) c = Add(a, a) d = Tile(b, ones)
            e = Softmax<axis=0>(c) f = Reshape(d, flat) g = Reshape(e, flat) y = Add(f, g)
        }}""",
        shape=ints(*shape),
        ones=ints(*[1] * 64),
        flat=ints(-1),
    )
    check(model, {"x": normal(256)})


@pytest.mark.parametrize("rank", [65, 100_000])
@pytest.mark.parametrize("op", ["Reshape", "Expand", "Unsqueeze"])
def test_more_axes_are_refused(op, rank):
    model = parse(f"(float x, int64[n] s) => (y) {{ t = {op}(x, s) y = Flatten(t) }}")
    good, bad = (np.arange(n) if op == "Unsqueeze" else np.ones(n, np.int64) for n in (3, rank))
    message = rf"node 't' \({op}\): .*{rank} axes.* the limit is 64"
    assert_refused(model, {"x": normal(), "s": good}, {"s": bad}, message)


def test_a_node_that_is_known_to_have_more_axes_is_left_to_ort():
    model = parse("(float[1] x) => (y) { t = Reshape(x, s) y = Flatten(t) }", s=ints(*[1] * 65))
    session = with_fallback(model)
    assert session.run(None, {"x": np.float32([3])})[0].item() == 3
    reasons = {node["reason"] for node in strobe.inspect(session)["declined"]}
    assert reasons == {"'t' has 65 axes, and the limit is 64; merge some"}
