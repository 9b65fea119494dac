"""Resize, GridSample and the pools over regions."""

import itertools

import numpy as np
import onnx.reference
import pytest

from harness import (
    ON_GPU,
    assert_close,
    check,
    ints,
    normal,
    on_ort,
    on_strobe,
    one_node,
    plans_built,
)

pytestmark = pytest.mark.both_devices
on_cpu_only = pytest.mark.skipif(ON_GPU, reason="ONNX's own cases run these kernels on the GPU")

X = normal(1, 2, 7, 10)
TRANSFORMATIONS = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
FILTERS = [
    *({"nearest_mode": mode} for mode in ("round_prefer_floor", "round_prefer_ceil")),
    *({"nearest_mode": mode} for mode in ("floor", "ceil")),
    {"mode": "linear"},
    {"mode": "cubic"},
    {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
]


def floats(*values):
    return np.array(values, np.float32)


def resize(x, target, constant=True, **attributes):
    arrays = [x, None, target] if target.dtype == np.float32 else [x, None, None, target]
    return one_node("Resize", arrays, 19, [len(arrays) - 1] * constant, **attributes)


@on_cpu_only
@pytest.mark.parametrize("transformation", TRANSFORMATIONS.split())
@pytest.mark.parametrize("attributes", FILTERS, ids=str)
def test_resize(transformation, attributes):
    targets = [floats(1, 1, 2, 2), floats(1, 1, 1.7, 0.7), floats(1, 1, 0.5, 1)]
    for target in [*targets, ints(1, 2, 3, 25), ints(1, 2, 1, 4)]:
        check(*resize(X, target, coordinate_transformation_mode=transformation, **attributes))


@on_cpu_only
@pytest.mark.parametrize("exclude", [0, 1])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize_with_antialias(mode, exclude):
    for target in (floats(1, 1, 0.45, 1.5), ints(1, 2, 2, 3)):
        check(*resize(X, target, mode=mode, antialias=1, exclude_outside=exclude))


@on_cpu_only
def test_resize_of_any_axes():
    model, feeds = resize(X, ints(3, 5, 9), mode="cubic", axes=[0, 1, 3])
    expected = onnx.reference.ReferenceEvaluator(model).run(None, feeds)
    assert_close(on_strobe(model).run(None, feeds), expected)


@on_cpu_only
@pytest.mark.parametrize("scale", [0.7, 1.1, 1 / 3, 2.5])
def test_a_scaled_extent_is_rounded_as_ort_rounds_it(scale):
    model, _ = resize(X[0, 0], floats(1, scale))
    session = check(model, *({"x0": normal(1, length)} for length in range(6, 250)))
    assert plans_built(session) <= 9  # At most one more for each doubling.


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_of_bytes(mode):
    image = np.random.default_rng(0).integers(0, 256, (1, 3, 5, 6), np.uint8)
    check(*resize(image, floats(1, 1, 2, 2), mode=mode))


def test_resize_of_halves():
    halves = X.astype(np.float16)
    model, feeds = resize(halves, floats(1, 1, 2, 2), mode="linear")
    wide, given = resize(halves.astype(np.float32), floats(1, 1, 2, 2), mode="linear")
    expected = on_ort(wide).run(None, given)[0].astype(np.float16)
    assert_close(on_strobe(model).run(None, feeds), [expected])


def test_sizes_that_change_share_a_plan():
    model, _ = resize(X, ints(1, 2, 3, 4), constant=False, mode="linear")
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_value = 4
    feeds = [{"x0": normal(1, 2, n, n + 1), "x3": ints(1, 2, 3 * n, 4 * n)} for n in range(3, 8)]
    assert plans_built(check(model, *feeds)) == 2


def test_crops_that_change_share_a_plan():
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": "linear"}
    arrays = [X, floats(0, 0, 0, 0, 1, 1, 1, 1), None, ints(1, 2, 4, 5)]
    model, _ = one_node("Resize", arrays, 19, [3], extrapolation_value=9.0, **attributes)
    crops = [floats(0, 0, start, 0.1, 1, 1, 0.9, start + 0.8) for start in (0.1, 0.35, -0.2)]
    assert plans_built(check(model, *({"x0": X, "x1": crop} for crop in crops))) == 1


@on_cpu_only
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, padding):
    for space, aligned in itertools.product([(5, 6), (3, 4, 5)][: 2 - (mode == "cubic")], (0, 1)):
        arrays = [normal(2, 3, *space), 2 * normal(2, *[4] * len(space), len(space))]
        attributes = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
        check(*one_node("GridSample", arrays, 20, **attributes), tolerance=3e-5)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_a_wild_grid_stays_inside_the_input(padding):
    grid = floats(np.nan, 0, np.inf, -np.inf, 1e30, -1e30, 0, 0).reshape(1, 1, 4, 2)
    model, feeds = one_node("GridSample", [np.ones_like(X), grid], 20, padding_mode=padding)
    result = on_strobe(model).run(None, feeds)[0][0, 0, 0]
    assert result[3] == 1
    assert padding != "zeros" or not result[:3].any()


def boxes(count, size):
    """Some are partly outside the image, and the first is turned inside out."""
    corners = np.random.default_rng(count).uniform(-3, 12, (count, 2))
    sizes = np.random.default_rng(size).uniform(0, size, (count, 2))
    sizes[:1] = -2
    return np.concatenate([corners, corners + sizes], 1).astype(np.float32)


@on_cpu_only
@pytest.mark.parametrize("transformation", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(mode, ratio, transformation):
    attributes = {"mode": mode, "sampling_ratio": ratio, "spatial_scale": 0.75}
    attributes |= {"coordinate_transformation_mode": transformation, "output_width": 3}
    sizes = [(9, 8), (12, 25), (7, 3), (11, 40), (0, 1)]
    arrays = [[normal(2, 3, 7, 10), boxes(*size), np.arange(size[0]) % 2] for size in sizes]
    cases = [one_node("RoiAlign", each, 16, output_height=2, **attributes) for each in arrays]
    check(cases[0][0], *(feeds for _, feeds in cases))


def test_max_roi_pool():
    rois = [np.insert(boxes(9, size), 0, np.arange(9) % 2, 1) for size in (4, 30)]
    attributes = {"pooled_shape": [2, 3], "spatial_scale": 0.75}
    cases = [one_node("MaxRoiPool", [normal(2, 3, 7, 10), each], **attributes) for each in rois]
    check(cases[0][0], *(feeds for _, feeds in cases))
