"""TopK, and the operators whose output shapes depend on their inputs' contents."""

import numpy as np
import pytest

from harness import (
    ON_GPU,
    check,
    choices,
    ints,
    normal,
    on_strobe,
    one_node,
    parse,
    plans_built,
    step_nodes,
)

pytestmark = pytest.mark.both_devices


def few_values(*shape, dtype=np.float32):
    return np.rint(2 * normal(*shape)).astype(dtype)


@pytest.mark.parametrize("largest", [0, 1])
def test_ties_go_to_the_lower_index_in_rows_of_any_length(largest):
    cases = [((5, 1), 1), ((40, 7), 3), ((2, 1025), 1025), ((1, 9000), 40), ((3, 4), 0)]
    all_feeds = [{"x0": few_values(*shape), "x1": ints(k)} for shape, k in cases]
    model, _ = one_node("TopK", list(all_feeds[0].values()), outputs=2, largest=largest)
    check(model, *all_feeds)


@pytest.mark.parametrize("dtype", [np.float16, np.int64])
def test_top_k_of_other_types_and_axes(dtype):
    x = few_values(6, 3, 2, dtype=dtype)
    check(*one_node("TopK", [x, ints(4)], outputs=2, constants=[1], axis=0))


def test_top_k_by_attribute_puts_nan_first_and_zeros_together():
    x = np.float32([[-0.0, -np.inf, np.nan, 0.0, np.inf, -0.0]])
    model, feeds = one_node("TopK", [x], 9, outputs=2, k=6)
    assert on_strobe(model).run(None, feeds)[1].tolist() == [[2, 4, 0, 3, 5, 1]]


def test_too_large_a_k_is_named():
    model, feeds = one_node("TopK", [normal(3), ints(4)], outputs=2)
    with pytest.raises(Exception, match=r"\(TopK\): k is 4 and must be from 0 to 3"):
        on_strobe(model).run(None, feeds)


def test_non_zero_of_nothing_of_all_and_of_many():
    inputs = [few_values(3, 4), np.zeros((3, 4), "f4"), normal(0, 4), few_values(100, 90)]
    model, _ = one_node("NonZero", inputs[:1])
    check(model, *({"x0": x} for x in inputs))


def test_non_zero_of_sparse_and_dense_masks():
    masks = [normal(3, 41, 83) > level for level in (3, 0, -3)]
    model, _ = one_node("NonZero", masks[:1])
    session = check(model, *({"x0": mask} for mask in masks))
    assert ("compaction" in choices(session)) != ON_GPU


def test_a_count_that_changes_is_one_variable_for_the_nodes_after_it():
    model = parse(
        """(float[50] x, float limit) => (y) {
            over = Greater(x, limit) found = NonZero(over) picked = Gather(x, found) y = Exp(picked)
        }"""
    )
    limits = np.linspace(-1, 1, 12, dtype=np.float32)
    session = check(model, *({"x": normal(50), "limit": np.array(limit)} for limit in limits))
    assert plans_built(session) <= 5  # One for the comparison, one to count, and the rest.


@pytest.mark.parametrize("attributes", [{}, {"axis": -1}])
def test_compress_with_conditions_of_any_length(attributes):
    conditions = [[1, 0, 1, 1], [0, 1], [0, 0, 0], [1] * 20]
    all_feeds = [{"x0": normal(3, 4), "x1": np.array(each, bool)} for each in conditions]
    check(one_node("Compress", list(all_feeds[0].values()), **attributes)[0], *all_feeds)


@pytest.mark.parametrize("attributes", [{}, {"sorted": 0}, {"axis": 1}, {"axis": 1, "sorted": 0}])
def test_unique(attributes):
    check(*one_node("Unique", [np.sign(normal(3, 30))], outputs=4, **attributes))


@pytest.mark.parametrize("by_centre", [0, 1])
def test_suppression(by_centre):
    def feeds(limit, overlap, least):
        arrays = [np.abs(normal(2, 60, 4)), few_values(2, 3, 60), ints(limit)]
        arrays += [np.float32([overlap]), np.float32([least])]
        return {f"x{i}": array for i, array in enumerate(arrays)}

    all_feeds = [feeds(1 << 40, 0.3, -1), feeds(3, 0.5, 0), feeds(0, 0.5, 0), feeds(9, 0, 99)]
    arrays = list(all_feeds[0].values())
    check(one_node("NonMaxSuppression", arrays, center_point_box=by_centre)[0], *all_feeds)


@pytest.mark.parametrize("width", [2, 33])
def test_a_reversed_running_sum_is_one_step(width):
    x = normal(3, 70, width)
    model, feeds = one_node("CumSum", [x, np.int64(1)], constants=(1,), reverse=1, exclusive=1)
    assert len(step_nodes(check(model, feeds))) == 1
