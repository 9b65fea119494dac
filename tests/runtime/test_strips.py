"""Convolutions that the CPU device runs together, a few lines at a time."""

import os

import numpy as np
import pytest

from harness import (
    assert_close,
    check,
    choices,
    instruction_sets,
    normal,
    on_strobe,
    parse,
    session_options,
    step_nodes,
)

# Enough for a pass to be worth it, whatever the caches and however many the cores.
LINES = 40 * (os.cpu_count() or 1) + 161


def block(seed):
    """Pointwise, depthwise and pointwise, with a window of any kind in the middle."""
    random = np.random.default_rng(seed)
    taps, stride, dilation = (
        int(random.choice(each)) for each in ([1, 3, 3, 5], [1, 2], [1, 1, 2])
    )
    pads = [int(each) for each in random.integers(0, 2 + seed % 5, 4)]
    activation = random.choice(["Relu", "HardSwish", "Gelu", "Sigmoid"])
    text = f"""(float[n, 7, h, w] x) => (y) {{ a = Conv(x, expand, bias) b = {activation}(a)
        c = Conv<group = 44, strides = [{stride}, {stride}], dilations = [{dilation}, 1],
        pads = {pads}>(b, each) d = {activation}(c) y = Conv(d, project) }}"""
    shapes = {
        "expand": (44, 7, 1, 1),
        "bias": (44,),
        "each": (44, 1, taps, taps),
        "project": (9, 44, 1, 1),
    }
    return parse(text, **{name: normal(*shape) / 3 for name, shape in shapes.items()})


@pytest.mark.parametrize("seed", range(10))
def test_a_block_is_one_step_whatever_its_shapes(seed):
    sets = instruction_sets()
    shapes = [(2, 7, LINES, 67), (1, 7, LINES + 9, 120), (3, 7, 9, 5)]
    model, runs = block(seed), [{"x": normal(*shape)} for shape in shapes]
    session = check(model, runs[0], cpu_isa=sets[seed % len(sets)])
    assert list("abcdy") in step_nodes(session)
    assert "strips" in choices(session)
    alone = on_strobe(model, session_options(threads=1), cpu_isa=sets[seed % len(sets)])
    for feeds in runs:
        assert_close(session.run(None, feeds), alone.run(None, feeds), 0)
    check(model, *runs)


def test_a_tensor_that_is_needed_elsewhere_is_stored_whole():
    model = parse(
        f"""(float[1, 8, {LINES}, 130] x) => (y) {{ a = Conv(x, expand)
        b = Conv<group = 32, pads = [1, 1, 1, 1]>(a, each) c = Conv(b, mix) y = Add(c, a) }}""",
        expand=normal(32, 8, 1, 1),
        each=normal(32, 1, 3, 3),
        mix=normal(32, 32, 1, 1),
    )
    steps = step_nodes(check(model, {"x": normal(1, 8, LINES, 130)}))
    assert ["a"] in steps
    assert ["b", "c", "y"] in steps


def test_bytes_run_in_strips():
    random = np.random.default_rng(0)
    convolve = "QLinearConv<{}>({}, one, zero, {}, small, none, one, zero)".format
    model = parse(
        f"""(uint8[1, 3, {LINES}, 400] x) => (y) {{
        a = {convolve("pads = [1, 1, 1, 1]", "x", "stem")}
        b = {convolve("group = 30, strides = [2, 2], pads = [1, 1, 1, 1]", "a", "each")}
        y = {convolve("group = 1", "b", "mix")} }}""",
        **{
            name: random.integers(-60, 60, shape, np.int8)
            for name, shape in [
                ("stem", (30, 3, 3, 3)),
                ("each", (30, 1, 3, 3)),
                ("mix", (5, 30, 1, 1)),
            ]
        },
        one=np.float32(1),
        small=np.float32(2**-7),
        zero=np.uint8(120),
        none=np.int8(0),
    )
    assert "strips" in choices(
        check(model, {"x": random.integers(0, 256, (1, 3, LINES, 400), np.uint8)})
    )


@pytest.mark.parametrize(
    "shuffle",
    ["ConvTranspose<strides = [2, 2]>(x, up)", 'DepthToSpace<blocksize = 2, mode = "CRD">(c)'],
)
def test_maps_after_a_shuffle_join_its_convolution(shuffle):
    model = parse(
        f"""(float[2, 6, h, 5] x) => (y) {{ c = Conv(x, mix) s = {shuffle}
        a = Add(s, bias) y = Gelu(a) }}""",
        up=normal(6, 7, 2, 2),
        mix=normal(28, 6, 1, 1),
        bias=normal(7, 1, 1),
    )
    session = check(model, *({"x": normal(2, 6, lines, 5)} for lines in (4, 9)))
    assert "epilogue_pipeline" in choices(session)
