"""The CPU device's own loops for pools and for interpolation, on each instruction set."""

import numpy as np
import pytest

from harness import (
    check,
    choices,
    instruction_sets,
    normal,
    on_strobe,
    one_node,
    parse,
)

pytestmark = [pytest.mark.pinned, pytest.mark.parametrize("isa", instruction_sets())]


def pool(op, x, taps, strides, pad=0, **attributes):
    rank = x.ndim - 2
    window = {"kernel_shape": taps, "strides": strides, "pads": [pad] * 2 * rank}
    return one_node(op, [x], **window, **attributes)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    ("shape", "taps", "strides", "pad", "path"),
    [
        ((1, 7, 23, 37), [3, 3], [1, 1], 1, "sliding_rows"),
        ((2, 9, 40, 67), [3, 3], [2, 2], 1, "sliding_rows"),
        ((1, 5, 36, 150), [4, 5], [3, 3], 2, "sliding_rows"),
        ((1, 6, 30, 32), [7, 7], [1, 1], 3, "sliding_rows"),
        ((1, 1, 300, 330), [3, 3], [2, 2], 1, "sliding_rows"),
        ((1, 1, 70001), [5], [2], 2, "sliding_rows"),
        ((1, 5, 6, 9, 33), [2, 3, 3], [2, 2, 1], 1, "sliding_rows"),
        ((1, 16, 5, 5), [3, 3], [1, 1], 1, "small_planes"),
        ((3, 117, 13, 9), [3, 3], [2, 2], 1, "small_planes"),
        ((1, 51, 14, 14), [5, 5], [3, 3], 0, "small_planes"),
        ((1, 70, 7, 7), [7, 7], [1, 1], 0, "small_planes"),
    ],
)
def test_pools(op, shape, taps, strides, pad, path, isa):
    assert path in choices(check(*pool(op, normal(*shape), taps, strides, pad), cpu_isa=isa))


def test_random_pools(isa):
    random = np.random.default_rng(0)
    taken = set()
    for _ in range(60):
        rank = int(random.integers(1, 4))
        taps, strides = random.integers(1, 5, (2, rank))
        dilations = random.integers(1, 3, rank)
        shape = taps * dilations + random.integers(0, [2, 5, random.choice([6, 70])][-rank:])
        model, _ = one_node(
            str(random.choice(["MaxPool", "AveragePool"])),
            [normal(1, 1, *shape)],
            kernel_shape=taps,
            strides=strides,
            dilations=dilations,
            pads=random.integers(0, np.tile(taps, 2)),
            ceil_mode=int(random.integers(2)),
        )
        feeds = [{"x0": normal(1, planes, *shape + more)} for planes, more in ((19, 0), (35, 1))]
        taken |= choices(check(model, *feeds, cpu_isa=isa)).keys()
    assert {"sliding_rows", "small_planes"} <= taken


@pytest.mark.parametrize(("side", "path"), [(5, "small_planes"), (41, "sliding_rows")])
def test_a_maximum_keeps_nan_and_minus_infinity(side, path, isa):
    x = normal(1, 20, side, side)
    x[x > 2], x[x < 0.5] = np.nan, -np.inf
    model, feeds = pool("MaxPool", x, [3, 3], [1, 1], 1)
    session = on_strobe(model, cpu_isa=isa)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    want = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3)).max((4, 5))
    np.testing.assert_array_equal(session.run(None, feeds)[0], want)
    assert path in choices(session)


@pytest.mark.parametrize(
    ("x", "places", "mode", "path"),
    [
        ((2, 1, 9, 8), (5, 7), "linear", "weighted_gather"),
        ((1, 3, 30, 31), (33, 35), "cubic", "weighted_gather"),
        ((2, 21, 20, 30), (3, 5), "linear", "weighted_gather"),
        ((1, 20, 5, 4), (1, 1), "linear", "weighted_gather"),
        ((2, 117, 9, 11), (13, 17), "linear", "transposed_weighted_gather"),
        ((1, 16, 3, 4, 5), (4, 5, 6), "linear", "transposed_weighted_gather"),
    ],
)
def test_grid_sample(x, places, mode, path, isa):
    arrays = [normal(*x), normal(x[0], *places, len(places))]
    assert path in choices(check(*one_node("GridSample", arrays, mode=mode), cpu_isa=isa))


@pytest.mark.parametrize("channels", [3, 24])
def test_an_element_without_weight_need_not_be_finite(channels, isa):
    x, grid = normal(1, channels, 4, 4), normal(1, 9, 9, 2) * 2
    x[:, :, 0], grid[..., 1] = np.inf, np.where(grid[..., 1] > 0, 0.5, -3)
    session = check(*one_node("GridSample", [x, grid]), cpu_isa=isa)
    assert any("weighted_gather" in name for name in choices(session))


def regions(count, size):
    corners = np.random.default_rng(0).uniform(-3, size + 3, (count, 2, 2))
    return np.sort(corners, 1).reshape(count, 4).astype(np.float32)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize(
    ("channels", "count", "ratio", "path"),
    [
        (3, 5, 0, "weighted_gather"),
        (20, 2, 2, "weighted_gather"),
        (20, 30, 0, "transposed_weighted_gather"),
    ],
)
def test_roi_align(channels, count, ratio, path, mode, isa):
    arrays = [normal(2, channels, 30, 30) - 1, regions(count, 30), np.arange(count) % 2]
    bins = {"output_height": 3, "output_width": 4, "sampling_ratio": ratio, "mode": mode}
    assert path in choices(check(*one_node("RoiAlign", arrays, **bins), cpu_isa=isa))


def test_interpolation_between_convolutions(isa):
    model = parse(
        """(float[] x, float[] grid) => (y) {
            c = Conv(x, w) s = GridSample(c, grid) y = Conv(s, w)
        }""",
        w=normal(20, 20, 1, 1),
    )
    feeds = {"x": normal(2, 20, 9, 7), "grid": normal(2, 8, 11, 2)}
    assert "weighted_gather" in choices(check(model, feeds, cpu_isa=isa))
