"""Winograd's convolution on the CPU device."""

import numpy as np
import pytest

from harness import check, instruction_sets, normal, on_strobe, one_node, parse

SETS = instruction_sets()


def layer(channels, outputs, pads):
    """With every part of an epilogue."""
    return parse(
        f"""(float[n, {channels}, h, w] x, float[n, {outputs}, y, z] residual) => (out) {{
            c = Conv<pads = {pads}>(x, filters, bias) s = Mul(c, scale) a = Add(s, residual)
            out = Clip(a, low, high)
        }}""",
        filters=normal(outputs, channels, 3, 3) / channels**0.5,
        bias=normal(outputs),
        scale=normal(outputs, 1, 1),
        low=np.float32(-4),
        high=np.float32(5),
    )


def feeds(channels, outputs, pads, batch, height, width):
    sides = (height + pads[0] + pads[2] - 2, width + pads[1] + pads[3] - 2)
    return {"x": normal(batch, channels, height, width), "residual": normal(batch, outputs, *sides)}


@pytest.mark.parametrize("isa", SETS)
@pytest.mark.parametrize(
    ("channels", "outputs", "pads", "sizes"),
    [
        (32, 64, [1, 1, 1, 1], [(1, 32, 32), (2, 45, 38), (3, 2, 3), (1, 1, 1)]),
        (37, 83, [0, 2, 3, 0], [(2, 23, 30), (1, 9, 4)]),
        # Too few squares, and too many filters, for the larger transform.
        (130, 150, [1, 1, 1, 1], [(1, 9, 10)]),
        (260, 200, [0, 0, 0, 0], [(1, 17, 16)]),
    ],
)
def test_matches_the_direct_convolution(channels, outputs, pads, sizes, isa):
    model = layer(channels, outputs, pads)
    runs = [feeds(channels, outputs, pads, *size) for size in sizes]
    fast = check(model, *runs, cpu_isa=isa)
    direct = check(model, runs[0], cpu_isa=isa, cpu_winograd=False)
    assert not np.array_equal(fast.run(None, runs[0]), direct.run(None, runs[0]))


def test_without_it_an_infinity_reaches_only_its_own_windows():
    x = normal(1, 32, 32, 32)
    x[0, 0, 9, 9] = np.inf
    model, given = one_node("Conv", [x, normal(64, 32, 3, 3)], constants=(1,))
    (y,) = on_strobe(model, cpu_winograd=False).run(None, given)
    assert (~np.isfinite(y)).sum() == 64 * 9


def test_integer_convolutions_stay_exact():
    random = np.random.default_rng(0)
    x, w = (random.integers(0, 256, s, np.uint8) for s in [(1, 24, 32, 32), (64, 24, 3, 3)])
    check(*one_node("ConvInteger", [x, w], constants=(1,)))
