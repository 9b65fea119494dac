"""Inputs that do not fit: an error that names the node and the values, and a session that lives."""

import sys

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

from harness import ON_GPU, assert_close, ints, normal, on_ort, on_strobe, one_node, parse

pytestmark = pytest.mark.both_devices

X = normal(4, 6)
IMAGE, GRID = normal(1, 2, 4, 6), normal(1, 3, 3, 2)
SCALES, LABELS = np.float32([1, 2]), ints(1, 5, 2, 1)
BOX = np.float32([[0, 0, 3, 2]])
LOSS = "NegativeLogLikelihoodLoss"


@pytest.mark.parametrize(
    ("op", "good", "bad", "message"),
    [
        ("Add", [X, X], [X, normal(4, 5)], r"\[4, 6\] and \[4, 5\] cannot be broadcast"),
        ("MatMul", [X, X.T], [X, X], r"\[4, 6\] and \[4, 6\] cannot be multiplied"),
        (
            "Reshape",
            [X, ints(3, -1)],
            [X, ints(5, -1)],
            r"\[4, 6\] cannot be reshaped to \[5, -1\]",
        ),
        ("Reshape", [X, ints(3, -1)], [X, ints(-4, -6)], "negative extent"),
        ("Reshape", [X, ints(3, 8)], [X, ints(2**62, 2**62)], "overflows 64 bits"),
        ("Gather", [X, ints(3, -4)], [X, ints(1, 4)], "index 4 is out of range; .* from -4 to 3"),
        ("Gather", [X, ints(3, -4)], [X, ints(-(2**63), 0)], "index -9223372036854775808 is out"),
        ("Gather", [X, ints(0)], [X[:0], ints(0)], "cannot gather from the empty shape"),
        ("GatherND", [X, ints([3, 5])], [X, ints([3, 6])], "index 6 is out of range"),
        ("Squeeze", [X[:1], ints(0)], [X, ints(0)], r"axis 0 of the shape \[4, 6\] is not 1"),
        ("ReduceSum", [X, ints(1)], [X, ints(2)], "axis 2 is out of range for rank 2"),
        ("Expand", [X, ints(4, 1)], [X, ints(3, 1)], "cannot be broadcast"),
        ("Tile", [X, ints(1, 2)], [X, ints(2)], r"repeats \[2\] does not match"),
        ("Conv", [X[None], normal(2, 4, 3)], [X[None], normal(2, 3, 3)], "channels of input"),
        ("Conv", [X[None], normal(2, 4, 3)], [X[None], normal(2, 4, 7)], "smaller than the window"),
        ("LayerNormalization", [X, X[0]], [X, X[0, :5]], r"\[5\] cannot be broadcast to \[4, 6\]"),
        ("ConvTranspose", [X[None], normal(4, 2, 3)], [X[None], normal(3, 2, 3)], "channels of"),
        ("Resize", [X, None, SCALES], [X, None, -SCALES], "a scale is -1 and must be positive"),
        ("Resize", [X, None, SCALES], [X, None, SCALES * np.nan], "a scale is nan"),
        ("Resize", [X, None, SCALES], [X, None, SCALES[:1]], "1 scales and 0 sizes, and needs 2"),
        ("GridSample", [IMAGE, GRID], [IMAGE, GRID[..., :1]], r"\[1, 3, 3, 1\] does not fit"),
        ("GridSample", [IMAGE, GRID], [IMAGE[:, :, :0], GRID], "cannot gather from the empty"),
        ("DFT", [IMAGE[..., :2]], [IMAGE], r"last axis of \[1, 2, 4, 6\] must be 1"),
        ("STFT", [X[..., None], ints(2)[0], X[0]], [X[..., None], ints(0)[0], X[0]], "steps of 0"),
        ("OneHot", [LABELS, ints(6)[0], SCALES], [LABELS, ints(-1)[0], SCALES], "depth is -1"),
        ("Range", list(X[0, :3]), [X[0, 0], X[0, 1], np.float32(0)], "there is no range from"),
        ("ReverseSequence", [X.T, LABELS], [X.T, LABELS + 2], "length 7 is out of range"),
        ("ReverseSequence", [X.T, LABELS], [X.T, LABELS - 2], "length -1 is out of range"),
        (LOSS, [X, LABELS], [X, LABELS + 1], "target 6 is out of range; it must be from 0 to 5"),
        (LOSS, [X, LABELS], [X, LABELS - 2], "target -1 is out of range"),
        ("RoiAlign", [IMAGE, BOX, ints(0)], [IMAGE, BOX, ints(1)], "batch index 1 is out of"),
        ("RoiAlign", [IMAGE, BOX, ints(0)], [IMAGE, BOX * 1e9, ints(0)], "check rois and spatial"),
        ("RoiAlign", [IMAGE, BOX, ints(0)], [IMAGE, BOX[:, :3], ints(0)], "must have rows of 4"),
        (LOSS, [X, LABELS], [X, LABELS[:3]], r"the target has the shape \[3\]"),
    ],
)
def test_the_error_names_the_node_and_the_session_lives_on(op, good, bad, message):
    model, feeds = one_node(op, good)
    session = on_strobe(model)
    for _ in range(2):
        with pytest.raises(Fail, match=rf"node 'node' \({op}\): .*{message}"):
            session.run(None, one_node(op, bad)[1])
        assert_close(session.run(None, feeds), on_ort(model).run(None, feeds))


def test_a_bad_index_met_on_a_pool_thread():
    indices = np.zeros(20_000, np.int64)
    indices[[9_000, 19_000]] = 77, 88
    model, feeds = one_node("Gather", [normal(10, 64), indices])
    with pytest.raises(
        Fail, match="index (77|88) is out of range" if ON_GPU else "index 77 is out"
    ):
        on_strobe(model).run(None, feeds)


def test_an_intermediate_too_large_for_memory():
    model = parse(
        """(float[n, 1] x) => (y) {
            t = Transpose(x) square = MatMul(x, t) y = ReduceMax(square)
        }"""
    )
    session = on_strobe(model)
    # Only Linux is asked for its free memory first. Elsewhere the limit on work refuses it.
    cause = r"out of (GPU )?memory" if sys.platform == "linux" else "would visit"
    with pytest.raises(Fail, match=cause):
        session.run(None, {"x": np.zeros((2**21, 1), np.float32)})
    assert session.run(None, {"x": np.full((3, 1), 2, np.float32)})[0].item() == 4
