"""Einsum and Fourier transforms against NumPy, and the small operators' corner cases."""

import numpy as np
import onnx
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
    parse,
    plans_built,
)

pytestmark = pytest.mark.both_devices


def run(op, arrays, opset=21, **attributes):
    model, feeds = one_node(op, arrays, opset, **attributes)
    return on_strobe(model).run(None, feeds)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("abcd, dcz -> zab", [(2, 3, 4, 5), (5, 4, 6)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("i...i->...", [(3, 2, 4, 3)]),
        ("bA", [(2, 3)]),
        ("ij,jk,kl,l->i", [(2, 3), (3, 4), (4, 5), (5,)]),
        ("bi,bi->b", [(2, 3), (2, 3)]),
        ("ix,jy->ji", [(2, 3), (4, 5)]),
        (",i->i", [(), (3,)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("ij,jk->ik", [(2, 0), (0, 4)]),
    ],
)
def test_einsum(equation, shapes):
    arrays = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert_close(run("Einsum", arrays, equation=equation), [np.einsum(equation, *arrays)])


def test_determinants_that_need_pivots():
    x = np.float32([[[0, 2], [3, 0]], [[0, 1], [0, 5]], [[1, 2], [2, 4]], [[np.nan, 1], [1, 1]]])
    np.testing.assert_array_equal(run("Det", [x])[0], [-6, 0, 0, np.nan])
    assert run("Det", [normal(2, 0, 0)])[0].tolist() == [1, 1]
    if not ON_GPU:
        x = normal(3, 40, 40, dtype=np.float64)
        assert_close(run("Det", [x]), [np.linalg.det(x)], 1e-12)


def as_parts(z, dtype=np.float32):
    return np.stack([z.real, z.imag], -1).astype(dtype)


# 131 is a prime too large to be one pass.
@pytest.mark.parametrize("length", [24, 131] if ON_GPU else [1, 2, 7, 24, 131, 400, 512, 1009])
def test_dft(length):
    x = normal(2, length, 3, 2)
    expected = as_parts(np.fft.fft(x[..., 0] + 1j * x[..., 1], axis=1))
    assert_close(run("DFT", [x, None, np.int64(1)]), [expected])


@pytest.mark.skipif(ON_GPU, reason="ONNX's own cases run these kernels on the GPU")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [5, 12, 15, 262])
def test_dft_of_each_kind_cut_or_padded(length, dtype):
    x = normal(3, 10, 2, dtype=dtype)
    z, n = x[..., 0] + 1j * x[..., 1], np.int64(length)
    for given, attributes, expected in [
        (x, {"inverse": 1}, as_parts(np.fft.ifft(z, length), dtype)),
        (x[..., :1], {"onesided": 1}, as_parts(np.fft.rfft(z.real, length), dtype)),
        (x, {"onesided": 1, "inverse": 1}, np.fft.irfft(z, length)[..., None].astype(dtype)),
    ]:
        assert_close(run("DFT", [given, n], **attributes), [expected], 100 * np.finfo(dtype).eps)


def test_stft_takes_a_pass_for_each_factor_and_one_plan_for_all_lengths():
    window = np.hanning(64).astype(np.float32)
    model, _ = one_node("STFT", [normal(1, 99, 1), np.int64(16), window], constants=[1, 2])
    session = check(model, *({"x0": normal(1, length, 1)} for length in (99, 200, 333)))
    assert plans_built(session) == 2
    assert len(latest_plan(session)["steps"]) <= 5


def test_a_range_of_whole_floats_shares_a_plan():
    model = parse(
        "(float end) => (y) { y = Range(start, end, delta) }",
        start=np.float32(0),
        delta=np.float32(1),
    )
    feeds = [{"end": np.array(end, np.float32)} for end in (*range(64, 128, 9), 70.5, 0, -3)]
    assert plans_built(check(model, *feeds)) == 2 + 3


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.uint64])
def test_a_shift_by_the_width_or_more_leaves_nothing(dtype):
    top = np.iinfo(dtype)
    arrays = [np.full(4, top.max, dtype), np.array([top.bits - 1, top.bits, 64, top.max], dtype)]
    for direction, first in (("LEFT", 1 << (top.bits - 1)), ("RIGHT", 1)):
        assert run("BitShift", arrays, direction=direction)[0].tolist() == [first, 0, 0, 0]


@pytest.mark.parametrize(
    ("source", "target"),
    [(np.float32, np.uint32), (np.uint64, np.float64), (np.float64, np.int64), (np.int8, np.uint8)],
)
def test_bit_cast(source, target):
    x = (normal(32) * 99).astype(np.float64).view(source)
    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(target))
    assert run("BitCast", [x], 26, to=to)[0].tobytes() == x.tobytes()


def test_one_hot_with_indices_outside_the_depth():
    result = run("OneHot", [ints(-1, 3, -4, 1), np.float32(3.5), ints(0, 7)])[0]
    assert result.tolist() == [[0, 0, 7], [0, 0, 0], [0, 0, 0], [0, 7, 0]]


def test_hardmax_takes_the_first_of_equal_elements():
    assert run("Hardmax", [np.float32([[1, 5, 5], [2, 2, 2]])])[0].tolist() == [
        [0, 1, 0],
        [1, 0, 0],
    ]
