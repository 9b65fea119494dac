"""The steps that only a GPU's plans have: chains, and what suits NVIDIA's libraries."""

from itertools import pairwise

import numpy as np
import pytest

from harness import (
    ON_GPU,
    assert_close,
    check,
    ints,
    latest_plan,
    normal,
    on_ort,
    one_node,
    parse,
    step_nodes,
)
from recurrent import network
from simulator import counts, needs_simulator

pytestmark = [pytest.mark.skipif(not ON_GPU, reason="plans for a GPU"), pytest.mark.both_devices]


def kinds(session):
    return [step["name"].split()[0] for step in latest_plan(session)["steps"]]


def launches(session, feeds):
    return counts(lambda: session.run(None, feeds), "launches")["launches"]


def ladder(rungs, last="y = Neg(t)"):
    """Two steps for each rung, from x to t."""
    names = ["x", *(f"t{rung}" for rung in range(rungs - 1)), "t"]
    nodes = [
        f"m{name} = MatMul({before}, w) {name} = Softmax(m{name})"
        for before, name in pairwise(names)
    ]
    return parse(
        f"(float[n, 8] x, int64[2] i) => (y) {{ {' '.join(nodes)} {last} }}",
        w=normal(8, 8),
        at=ints(1, 2)[:, None],
    )


def rows(count, *indices):
    return {"x": normal(count, 8), "i": ints(*(indices or (2, 0)))}


@needs_simulator
def test_small_steps_of_a_long_plan_are_one_launch_for_every_24():
    last = "u = Gather(x, i) y = ScatterND(t, at, u)"
    session = check(ladder(12, last=last), *[rows(3)] * 3)
    assert kinds(session) == ["chain", "chain"]
    assert launches(session, rows(3)) == 2
    assert {"mt0", "t0", "t", "u", "y"} <= {node for step in step_nodes(session) for node in step}
    with pytest.raises(Exception, match=r"index 3 is out of range"):
        session.run(None, rows(3, 3, 0))
    assert_close(session.run(None, rows(3)), on_ort(ladder(12, last=last)).run(None, rows(3)))


@pytest.mark.parametrize(
    ("rungs", "all_feeds", "options"),
    [
        (11, [rows(3)], {}),
        (12, [rows(1100)], {}),
        (12, [rows(1100), rows(3)], {}),
        (12, [rows(3)], {"fusion": False}),
    ],
    ids=["short", "large", "variable", "unfused"],
)
def test_other_steps_are_not_chained(rungs, all_feeds, options):
    assert "chain" not in kinds(check(ladder(rungs), *all_feeds, **options))


@needs_simulator
def test_a_small_recurrence_is_one_launch_whatever_its_length():
    def launches_by_length(hidden):
        model, _ = network("GRU", hidden=hidden, full=False)
        all_feeds = [network("GRU", steps, hidden=hidden, full=False)[1] for steps in (3, 5, 9)]
        session = check(model, *all_feeds, tolerance=1e-3)
        return [launches(session, feeds) for feeds in all_feeds[1:]]

    small, large = launches_by_length(4), launches_by_length(128)
    assert small[0] == small[1]
    assert large[0] < large[1]


@pytest.mark.parametrize(
    ("x", "taps", "attributes", "dtype"),
    [
        ((2, 24, 9, 11), (3, 3), {"pads": [1, 1, 1, 1]}, "f4"),
        ((1, 16, 13, 12), (5, 3), {"pads": [2, 0, 1, 1], "strides": [2, 2]}, "f2"),
        ((1, 3, 40), (7,), {"dilations": [2]}, "f4"),
    ],
)
def test_a_depthwise_convolution_is_one_kernel(x, taps, attributes, dtype):
    arrays = [normal(*shape, dtype=dtype) for shape in (x, (x[1], 1, *taps), x[1:2])]
    model, feeds = one_node("Conv", arrays, constants=(1, 2), group=x[1], **attributes)
    assert kinds(check(model, feeds)) == ["reduce"]


def test_clamps_that_cudnn_lacks_join_the_depthwise_kernel_between_two_convolutions():
    model = parse(
        """(float[1, 4, h, w] x) => (y) {
            a = Conv(x, widen) b = Clip(a, zero, six)
            c = Conv<group = 16, pads = [1, 1, 1, 1]>(b, taps) d = Clip(c, zero, six)
            y = Conv(d, narrow)
        }""",
        widen=normal(16, 4, 1, 1) * 3,
        taps=normal(16, 1, 3, 3),
        narrow=normal(1, 16, 1, 1),
        zero=np.float32(0),
        six=np.float32(6),
    )
    session = check(model, *({"x": normal(1, 4, *sides)} for sides in [(9, 10), (5, 17), (2, 3)]))
    assert kinds(session) == ["copy", "conv", "reduce", "conv"]


@needs_simulator
def test_many_batch_axes_that_cannot_be_joined_are_copied_for_one_product():
    model = parse(
        """(float[6, 3, 5, 4] x) => (y) { a = Transpose<perm = [0, 2, 1, 3]>(x)
        b = Transpose<perm = [0, 2, 3, 1]>(x) y = MatMul(a, b) }"""
    )
    feeds = {"x": normal(6, 3, 5, 4)}
    session = check(model, feeds)
    assert counts(lambda: session.run(None, feeds), "cublasLtMatmul") == {"cublasLtMatmul": 1}


def test_interleaved_parts_of_a_layer_need_no_copy():
    model = parse(
        """(float[2, n, 8] x) => (y) {
            p = MatMul(x, w) b = Add(p, bias) parts = Reshape(b, split)
            q = Gather<axis = 3>(parts, first) v = Gather<axis = 3>(parts, third)
            k = Slice(b, last, before, columns, back) t = Transpose<perm = [0, 2, 1]>(k)
            s = MatMul(q, t) y = MatMul(s, v)
        }""",
        w=normal(8, 12),
        bias=normal(12),
        split=ints(0, 0, 4, 3),
        first=np.int64(0),
        third=np.int64(2),
        last=ints(10),
        before=ints(0),
        columns=ints(2),
        back=ints(-3),
    )
    # The keys run backwards, which no product can read.
    assert kinds(check(model, {"x": normal(2, 5, 8)})) == ["matmul", "copy", "matmul", "matmul"]


def test_an_odd_layer_does_not_spoil_the_alignment_of_its_siblings():
    model = parse(
        """(float[n, 8] x) => (y) {
            a = MatMul(x, u) b = MatMul(x, v) c = MatMul(x, w) d = Mul(a, b) y = Mul(d, c)
        }""",
        u=normal(8, 16),
        v=normal(8, 16, seed=1),
        w=normal(8, 1),
    )
    assert step_nodes(check(model, {"x": normal(5, 8)}))[:2] == [["a", "b"], ["c"]]


def test_the_scales_of_queries_and_keys_are_part_of_the_softmax():
    model = parse(
        """(float[2, 5, 8] q, float[2, 8, 7] k, float[2, 7, 4] v) => (y) {
            a = Mul(q, half) b = Mul(k, half) s = MatMul(a, b) p = Softmax(s) y = MatMul(p, v)
        }""",
        half=np.float32(0.5),
    )
    session = check(model, {"q": normal(2, 5, 8), "k": normal(2, 8, 7), "v": normal(2, 7, 4)})
    assert step_nodes(session) == [["s"], ["a", "b", "p"], ["y"]]


@needs_simulator
@pytest.mark.parametrize(("start", "calls"), [(64, 1), (1, 2)])
def test_cublaslt_gets_only_a_bias_that_is_fully_aligned(start, calls):
    model = parse(
        """(float[32, 16] x, float[128] biases) => (y) {
            p = MatMul(x, w) bias = Slice(biases, start, end) y = Add(p, bias)
        }""",
        **{"w": normal(16, 24), "start": ints(start), "end": ints(start + 24)},
    )
    feeds = {"x": normal(32, 16), "biases": normal(128)}
    assert launches(check(model, feeds), feeds) == calls
