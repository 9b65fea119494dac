"""Operators that put elements at computed indices."""

import numpy as np
import pytest

from harness import assert_close, check, ints, normal, on_strobe, one_node, parse, with_fallback
from in_place import run_in_place

pytestmark = pytest.mark.both_devices

REDUCTIONS = {"none": None, "add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def indices(extent, *shape):
    return np.random.default_rng(extent).integers(-extent, extent, shape)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_repeated_indices_apply_in_order(reduction):
    """To the bit, also when the GPU sorts the indices in several runs."""
    data, where, updates = normal(7, 3), indices(7, 1500, 1), 1 + normal(1500, 3) / 8
    model, feeds = one_node("ScatterND", [data, where, updates], reduction=reduction)
    expected = data.copy()
    for (index,), update in zip(where, updates, strict=True):
        combine = REDUCTIONS[reduction]
        expected[index] = combine(expected[index], update) if combine else update
    np.testing.assert_array_equal(on_strobe(model).run(None, feeds)[0], expected)


@pytest.mark.parametrize(
    ("op", "opset", "dtype", "attributes"),
    [
        ("Scatter", 9, np.float32, {"axis": 1}),
        ("ScatterElements", 11, np.float16, {"axis": -1}),
        ("ScatterElements", 18, np.int8, {"reduction": "mul"}),
        ("ScatterElements", 18, np.bool_, {"reduction": "add", "axis": 1}),
    ],
)
def test_elements_at_changing_sizes(op, opset, dtype, attributes):
    def feeds(size):
        data, updates = (9 * normal(size, 4, 4)).astype(dtype), (9 * normal(2, 3, 3)).astype(dtype)
        return {"x0": data, "x1": indices(4, 2, 3, 3).astype(np.int32), "x2": updates}

    model, _ = one_node(op, list(feeds(4).values()), opset, **attributes)
    check(model, feeds(4), feeds(5), feeds(9))


@pytest.mark.parametrize("count", [0, 1, 6])
def test_tuples_of_indices_and_constant_ones(count):
    where = np.stack([np.arange(count) % 3, -1 - np.arange(count) // 3], -1)
    check(*one_node("ScatterND", [normal(3, 4, 2), where, normal(count, 2)], constants=[1]))


@pytest.mark.parametrize(("mode", "starts"), [("linear", (0, 3)), ("circular", (4, 12))])
def test_a_cache_is_written_alike_apart_and_in_place(mode, starts):
    cache, update = normal(2, 3, 5, 4), normal(2, 3, 2, 4)
    model, feeds = one_node("TensorScatter", [cache, update, ints(*starts)], 24, mode=mode)
    expected = cache.copy()
    for sequence, start in enumerate(starts):
        expected[sequence][:, (start + np.arange(2)) % 5] = update[sequence]
    session = on_strobe(model)
    assert_close(session.run(None, feeds), [expected])
    assert_close(run_in_place(session, feeds, {"y0": "x0"}), [expected])


def test_a_base_that_is_read_later_is_not_updated_under_its_reader():
    model = parse(
        "(float[4] x) => (y, z) { y = ScatterND(x, at, new) z = Sub(y, x) }",
        at=ints(2)[None],
        new=np.float32([9]),
    )
    outputs = run_in_place(on_strobe(model), {"x": np.float32([1, 2, 3, 4])}, {"y": "x"})
    assert [list(each) for each in outputs] == [[1, 2, 9, 4], [0, 0, 6, 0]]


def test_unpooling():
    arrays = [normal(1, 2, 2, 2), ints(5, 7, 13, 15, 16, 18, 28, 31).reshape(1, 2, 2, 2)]
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    check(*one_node("MaxUnpool", arrays, **window))
    with pytest.raises(Exception, match="disagree on the meaning of output_shape"):
        with_fallback(one_node("MaxUnpool", [*arrays, ints(1, 2, 5, 5)], **window)[0], strict=True)


@pytest.mark.parametrize(
    ("op", "good", "bad", "update", "message"),
    [
        ("ScatterND", [[1, 2]], [[1, 3]], (1,), "index 3 .* from -3 to 2"),
        ("ScatterElements", [[1]], [[-3]], (1, 1), "index -3 .* from -2 to 1"),
        ("TensorScatter", [0, 1], [0, 2], (2, 2), "write index 2 .* from 0 to 1"),
    ],
)
def test_a_bad_index_is_named_and_the_session_lives_on(op, good, bad, update, message):
    arrays = [normal(2, 3), np.array(good), normal(*update)]
    extra, index = {}, "x1"
    if op == "TensorScatter":
        arrays[1:], extra, index = arrays[:0:-1], {"axis": 1}, "x2"
    model, feeds = one_node(op, arrays, 24, **extra)
    session = on_strobe(model)
    before = session.run(None, feeds)
    with pytest.raises(Exception, match=rf"node 'node' \({op}\): {message}"):
        session.run(None, feeds | {index: np.array(bad)})
    assert_close(session.run(None, feeds), before)
