"""Transposed and deformable convolutions, and the pools' other forms."""

import itertools

import numpy as np
import onnx.reference
import pytest

from harness import (
    ON_GPU,
    assert_close,
    check,
    ints,
    latest_plan,
    normal,
    on_strobe,
    one_node,
    plans_built,
)

pytestmark = pytest.mark.both_devices

TRANSPOSED = [
    ((2, 6, 9), (6, 4, 16), {"strides": [8], "pads": [4, 4]}),
    ((1, 6, 9), (6, 4, 7), {"strides": [3], "pads": [2, 5], "output_padding": [2]}),
    ((1, 4, 5, 6), (4, 3, 3, 3), {"dilations": [2, 1], "pads": [3, 0, 1, 2], "group": 2}),
    ((2, 4, 5, 6), (4, 3, 4, 2), {"strides": [2, 2], "group": 2, "output_padding": [1, 0]}),
    ((2, 4, 5, 6), (4, 3, 3, 3), {"strides": [2, 1], "dilations": [3, 2], "group": 2}),
    ((1, 4, 5, 6), (4, 2, 4, 3), {"strides": [2, 2], "group": 4, "auto_pad": "SAME_UPPER"}),
    ((1, 2, 3, 4), (2, 3, 1, 2), {"strides": [3, 4]}),
    ((1, 2, 3, 4), (2, 3, 3, 3), {"strides": [2, 2], "output_shape": [6, 8]}),
    ((1, 2, 3, 4, 2), (2, 3, 2, 4, 3), {"strides": [2, 2, 1], "auto_pad": "SAME_LOWER"}),
    ((1, 2, 3, 4, 2), (2, 3, 3, 3, 3), {"strides": [2, 2, 2], "pads": [1] * 6}),
]


def transposed(x, w, attributes, constants=(1, 2)):
    bias = normal(w[1] * attributes.get("group", 1))
    return one_node("ConvTranspose", [normal(*x), normal(*w), bias], 21, constants, **attributes)


@pytest.mark.parametrize(("x", "w", "attributes"), TRANSPOSED)
def test_conv_transpose(x, w, attributes):
    check(*transposed(x, w, attributes))
    if not ON_GPU:  # ONNX's own cases give the GPU weights that are inputs.
        check(*transposed(x, w, attributes, constants=()))


@pytest.mark.skipif(ON_GPU, reason="the lowering is the same, and each case compiles kernels")
def test_conv_transpose_with_every_small_window():
    for taps, stride, dilation, pads, group in itertools.product(
        (1, 2, 3, 4), (1, 2, 3), (1, 2), ([0, 0], [3, 1]), (1, 2, 4)
    ):
        attributes = {"strides": [stride], "dilations": [dilation], "pads": pads, "group": group}
        check(*transposed((2, 4, 6), (4, 2, taps), attributes | {"output_padding": [stride - 1]}))


@pytest.mark.parametrize(("case", "kind"), [(0, "conv"), (1, "matmul")])
def test_a_vocoders_layer_is_a_library_call_with_one_plan_for_all_lengths(case, kind):
    x, w, attributes = TRANSPOSED[case]
    model, _ = transposed(x, w, attributes)
    session = check(model, *({"x0": normal(1, 6, length)} for length in (9, 12, 31, 64, 7)))
    assert plans_built(session) == 2
    assert [step["name"].split()[0] for step in latest_plan(session)["steps"]].count(kind) == 1


def test_col2im_with_strides_dilations_and_pads():
    attributes = {"strides": [2, 1], "dilations": [2, 3], "pads": [1, 0, 2, 1]}
    check(*one_node("Col2Im", [normal(2, 12, 16), ints(8, 6), ints(3, 2)], **attributes))


@pytest.mark.parametrize("space", [(7,), (6, 7), (4, 5, 6)])
@pytest.mark.parametrize("order", [0, 1])
def test_max_pool_gives_the_first_of_equal_elements(space, order):
    count = len(space)
    attributes = {"kernel_shape": [3] * count, "strides": [2] * count, "pads": [1] * 2 * count}
    x = np.round(normal(2, 3, *space))
    check(*one_node("MaxPool", [x], outputs=2, storage_order=order, ceil_mode=1, **attributes))


def test_deform_conv_with_groups_and_a_mask():
    arrays = [normal(2, 4, 6, 5), normal(6, 2, 3, 2), normal(2, 24, 3, 4), normal(6)]
    attributes = {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2]}
    model, feeds = one_node(
        "DeformConv", [*arrays, normal(2, 12, 3, 4)], 22, pads=[1, 1, 1, 0], **attributes
    )
    check(model, feeds)


def test_deform_conv_in_three_dimensions_with_no_offset_is_conv():
    x, w = normal(1, 2, 4, 5, 3), normal(3, 2, 2, 2, 2)
    model, feeds = one_node("DeformConv", [x, w, np.zeros((1, 24, 3, 4, 2), np.float32)])
    plain, given = one_node("Conv", [x, w])
    expected = onnx.reference.ReferenceEvaluator(plain).run(None, given)
    assert_close(on_strobe(model).run(None, feeds), expected)
