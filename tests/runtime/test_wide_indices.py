"""Indices beyond 32 bits, without the time or memory that bench/bench_large.py takes."""

import numpy as np
import pytest

from harness import ON_GPU, assert_close, ints, normal, on_strobe, parse

pytestmark = pytest.mark.both_devices

FAR = 1 << 32


def test_a_tensor_that_is_never_stored_may_have_any_size():
    """In 32 bits, every one of these indices would fall on x[1]."""
    model = parse(
        """(float[2] x) => (y) {
            long = Pad(x, pads) few = Slice(long, start, end, axis, step) y = Neg(few)
        }""",
        pads=ints(FAR, 2 * FAR),
        start=ints(1),
        end=ints(4 * FAR),
        axis=ints(0),
        step=ints(FAR),
    )
    x = normal(2)
    assert_close(on_strobe(model).run(None, {"x": x}), [np.float32([0, -x[1], 0, 0])])


@pytest.mark.skipif(ON_GPU, reason="the copy to the device would touch every page")
def test_the_far_end_of_an_input_is_read():
    model = parse(
        """(uint8[r, c] x, int64[2] rows) => (column, picked) {
            column = Slice(x, start, end, axis)
            whole = Gather(x, rows)
            picked = ReduceMax(whole, axis)
        }""",
        start=ints(-1),
        end=ints(FAR),
        axis=ints(1),
    )
    x = np.zeros((4097, 1 << 20), np.uint8)  # Pages that nothing touches take no memory.
    x[2048, -1], x[4096, -1], x[4096, 5] = 1, 2, 3
    outputs = on_strobe(model).run(None, {"x": x, "rows": ints(4096, 2048)})
    assert_close(outputs, [x[:, -1:], np.uint8([[3], [1]])])
