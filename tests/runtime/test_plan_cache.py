"""One plan for each family of shapes, shared by concurrent Runs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import onnxruntime_ep_strobe as strobe
from harness import (
    assert_close,
    check,
    ints,
    latest_plan,
    normal,
    on_ort,
    on_strobe,
    one_node,
    parse,
    plans_built,
)
from onnxruntime_ep_strobe.demo import demo_model

pytestmark = pytest.mark.both_devices

ENCODER = demo_model(layers=1, width=32, heads=2)


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(0, 1000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


@pytest.mark.parametrize("second", [2, 16, 32, 64, 200])
def test_200_lengths_take_three_plans(second):
    """The first shape, the general one, and length 1; also if a length equals some other size."""
    lengths = [100, second, *range(1, 201)]
    assert plans_built(check(ENCODER, *(tokens(1, length) for length in lengths))) == 3


def test_batches_and_lengths_together():
    shapes = [(batch, length) for batch in range(1, 9) for length in (1, 2, 7, 8, 30)]
    assert plans_built(check(ENCODER, *(tokens(*shape) for shape in shapes))) <= 6


def test_the_first_plan_is_static_and_the_next_variable():
    model, _ = one_node("Relu", [normal(1)])
    session = check(model, {"x0": normal(5)}, keep_plan_text=True)
    assert "parallel [5]" in latest_plan(session)["text"]
    session.run(None, {"x0": normal(6)})
    assert "parallel [s" in latest_plan(session)["text"]


def test_six_convolutions_at_sixteen_sizes_take_two_plans():
    body = " ".join(
        f"v{i + 1} = Conv<pads=[1,1,1,1], strides=[{1 + i % 2},1]>(v{i}, w)" for i in range(6)
    )
    model = parse(f"(float[1, 4, h, w_] v0) => (v6) {{ {body} }}", w=normal(4, 4, 3, 3))
    feeds = ({"v0": normal(1, 4, 20 + i, 50 - 2 * i)} for i in range(16))
    assert plans_built(check(model, *feeds)) == 2


def test_a_shape_that_arrives_as_data_becomes_variable():
    model = parse("(float[n] x, int64[1] end) => (y) { y = Slice(x, start, end) }", start=ints(0))
    feeds = ({"x": normal(50), "end": ints(end)} for end in range(5, 40))
    assert plans_built(check(model, *feeds)) == 2


def test_ranks_may_change():
    model = parse("(float[] x) => (y) { y = Softmax(x) }")
    feeds = [{"x": normal(*shape)} for shape in [(4,), (4, 3), (4, 3, 2), (4,), (4, 3)]]
    assert plans_built(check(model, *feeds)) == 3


def test_the_cache_is_bounded_and_drops_the_least_recently_used():
    model = parse("(float[] x) => (y) { y = Relu(x) }")
    feeds = [{"x": normal(*[2] * rank)} for rank in (1, 2, 1, 3, 1, 2)]
    (partition,) = strobe.inspect(check(model, *feeds, max_plans=2))["partitions"]
    assert (partition["plans_built"], len(partition["plans"])) == (4, 2)


def test_a_packed_weight_is_restored_for_a_plan_that_needs_it_otherwise():
    model = parse(
        "(float[m, k] x, int64[1] end) => (y) { part = Slice(w, start, end) y = MatMul(x, part) }",
        w=normal(40, 70),
        start=ints(0),
    )
    feeds = ({"x": normal(3, depth), "end": ints(depth)} for depth in (40, 9, 40, 33))
    assert plans_built(check(model, *feeds)) == 2


def test_concurrent_runs_with_changing_shapes():
    ours, theirs = on_strobe(ENCODER, max_plans=2), on_ort(ENCODER)
    feeds = [tokens(1 + i % 3, 1 + i % 17) for i in range(51)]
    expected = [theirs.run(None, each) for each in feeds]
    with ThreadPoolExecutor(4) as pool:
        for i, outputs in enumerate(pool.map(lambda each: ours.run(None, each), feeds * 8)):
            assert_close(outputs, expected[i % len(feeds)])
    assert strobe.inspect(ours)["partitions"][0]["runs"] == len(feeds) * 8
