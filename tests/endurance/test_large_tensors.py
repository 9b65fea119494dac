"""Tensors beyond 2^31 elements and weights beyond 4 GB. They need 10 GB, so set STROBE_LARGE=1."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

from harness import ON_GPU, assert_close, ints, normal, on_strobe, parse
from sparse_table import sparse_table

pytestmark = [
    pytest.mark.both_devices,
    pytest.mark.skipif(not os.environ.get("STROBE_LARGE"), reason="set STROBE_LARGE=1"),
]
whole_tensors = pytest.mark.skipif(
    ON_GPU and "libcuda" in os.environ.get("LD_PRELOAD", ""),
    reason="the simulated GPU would take hours",
)

ROWS, COLUMNS = 2**16 + 3, 2**15
PEAK = (ROWS - 2, 77)


def large_bytes():
    x = np.zeros((ROWS, COLUMNS), np.uint8)
    x[PEAK] = 200
    return x


def resident_bytes():
    """Not counting mapped files, which the system may drop. A simulated GPU's memory counts."""
    return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def test_elements_past_two_billion_can_be_picked():
    model = parse(
        """(uint8[?, ?] x, int64[2] rows, int64[1, 2] at) => (picked, one, tail) {
            picked = Gather(x, rows) one = GatherND(x, at) tail = Slice(x, start, end)
        }""",
        start=ints(*PEAK),
        end=ints(ROWS, PEAK[1] + 2),
    )
    x = large_bytes()
    outputs = on_strobe(model).run(None, {"x": x, "rows": ints(0, -2), "at": ints(PEAK)})
    assert_close(outputs, [x[[0, -2]], np.uint8([200]), np.uint8([[200, 0], [0, 0]])])


@whole_tensors
def test_maps_and_reductions_cover_every_element():
    model = parse(
        """(uint8[?, ?] x) => (y, position) {
            y = Add(x, one) flat = Reshape(y, all) position = ArgMax<keepdims=0>(flat)
        }""",
        one=np.uint8(1),
        all=ints(-1),
    )
    y, position = on_strobe(model).run(None, {"x": large_bytes()})
    assert (y.min(), y[PEAK], position) == (1, 201, PEAK[0] * COLUMNS + PEAK[1])


def test_an_external_weight_beyond_four_gigabytes_is_held_once(tmp_path):
    rows, width = 2**20 + 2**16, 1024
    size = rows * width * 4
    path = sparse_table(tmp_path, rows, width)

    before = resident_bytes()
    session = on_strobe(path)
    (y,) = session.run(None, {"ids": ints(5, rows - 1)})
    assert_close([y], [np.stack([np.zeros(width, np.float32), normal(width)])])
    assert resident_bytes() - before < 1.1 * size
