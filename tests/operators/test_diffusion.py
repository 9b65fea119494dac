"""What ORT's optimiser puts into diffusion models. Its CPU provider runs none of these, so each is
compared with the standard operators that it replaced."""

import numpy as np
import pytest

import onnxruntime_ep_strobe as strobe
from harness import assert_close, check, normal, on_ort, on_strobe, one_node, parse, step_nodes
from microsoft import microsoft_node

pytestmark = pytest.mark.both_devices

HALVES = 2e-3


def run(op, arrays, **keywords):
    model, feeds = microsoft_node(op, arrays, **keywords)
    return on_strobe(model).run(None, feeds)


def standard(op, arrays, **attributes):
    model, feeds = one_node(op, arrays, **attributes)
    return on_ort(model).run(None, feeds)[0]


def last(planes):
    return np.ascontiguousarray(np.moveaxis(planes, 1, -1))


@pytest.mark.parametrize(
    ("image", "filters", "attributes"),
    [
        ((2, 4, 5, 7), (6, 4, 3, 2), {"pads": [1, 0, 2, 1], "kernel_shape": [3, 2]}),
        ((1, 4, 9, 8), (6, 2, 3, 3), {"group": 2, "strides": [2, 1], "dilations": [1, 2]}),
        ((1, 3, 5, 6), (5, 3, 3, 3), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ((2, 4, 9), (6, 4, 3), {}),
    ],
)
def test_nhwc_conv_has_channels_last_in_its_filters_too(image, filters, attributes):
    x, w = normal(*image), normal(*filters)
    for bias in ([], [normal(len(w))]):
        got = run("NhwcConv", [last(x), last(w), *bias], constants=[1], **attributes)
        assert_close(got, [last(standard("Conv", [x, w, *bias], **attributes))])


def normalised(planes, gamma, beta, groups, silu, epsilon):
    rows = planes.astype(np.float64).reshape(len(planes), groups, -1)
    rows = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + epsilon)
    y = rows.reshape(planes.shape) * gamma[:, None, None] + beta[:, None, None]
    return (y / (1 + np.exp(-y)) if silu else y).astype(planes.dtype)


@pytest.mark.parametrize("seed", range(12))
def test_group_norms_follow_their_formula(seed):
    random = np.random.default_rng(seed)
    batch, groups, members, height, width = map(int, random.integers(1, [3, 5, 21, 7, 12]))
    channels, kind = groups * members, (np.float32, np.float16)[seed // 4 == 1]
    is_last, silu = seed < 9, int(random.integers(2))
    declared = last if is_last else np.asarray
    x = normal(batch, channels, height, width, dtype=kind) + kind(3)
    gamma, beta = normal(channels, seed=1), normal(channels, seed=2)
    arrays, total = [declared(x), gamma, beta], x
    if form := seed % 4:
        skip = normal(batch, channels, *(x.shape[2:] if form == 1 else (1, 1)), seed=3, dtype=kind)
        arrays.append(skip[:, :, 0, 0] if form == 3 else declared(skip))
        total = x + skip
        if random.integers(2):
            arrays.append(normal(channels, seed=4, dtype=kind))
            total = total + arrays[4][:, None, None]
    expected = [normalised(total, gamma, beta, groups, silu, 0.01), total][: 2 if form else 1]
    got = run(
        "SkipGroupNorm" if form else "GroupNorm",
        arrays,
        constants=[1, 2],
        outputs=len(expected),
        groups=groups,
        activation=silu,
        epsilon=0.01,
        channels_last=int(is_last),
    )
    assert_close(got, [declared(each) for each in expected], HALVES if kind is np.float16 else 1e-5)


def test_a_group_norm_of_large_halves_does_not_overflow():
    x, ones = np.float16(normal(1, 8, 4, 4) * 9000), np.ones(8, np.float32)
    got = run("GroupNorm", [last(x), ones, ones], groups=2, activation=1)
    assert_close(got, [last(normalised(x, ones, ones, 2, True, 1e-5))], HALVES)


@pytest.mark.parametrize("kind", [np.float32, np.float16])
def test_bias_split_gelu_gates_the_first_half_by_the_second(kind):
    x, bias = normal(2, 3, 20, dtype=kind), normal(20, dtype=kind)
    values, gates = np.split(np.float32(x) + bias, 2, axis=2)
    model, feeds = microsoft_node("BiasSplitGelu", [x, bias])
    session = on_strobe(model)
    assert_close(session.run(None, feeds), [kind(values * standard("Gelu", [gates]))])
    assert step_nodes(session) == [["node"]]


def test_bias_add_is_part_of_the_matmul_before_it():
    weights = {"w": normal(32, 48), "bias": normal(48)}
    model = parse(
        """(float[2, 40, 32] x, float[2, 40, 48] skip) => (y) {
            product = MatMul(x, w)
            y = com.microsoft.BiasAdd(product, bias, skip)
        }""",
        **weights,
    )
    session, x, skip = on_strobe(model), normal(2, 40, 32), normal(2, 40, 48)
    got = session.run(None, {"x": x, "skip": skip})
    assert_close(got, [x @ weights["w"] + weights["bias"] + skip])
    assert step_nodes(session) == [["product", "y"]]


IMAGE, VECTOR = normal(2, 3, 5, 6), normal(6)
NORM = {"groups": 2, "activation": 0}


@pytest.mark.parametrize(
    ("op", "arrays", "attributes", "message"),
    [
        ("GroupNorm", [IMAGE, VECTOR, VECTOR], NORM | {"groups": 4}, "divide into 4 groups"),
        ("GroupNorm", [IMAGE, VECTOR, VECTOR], NORM | {"groups": 0}, "divide into 0 groups"),
        ("GroupNorm", [IMAGE, normal(3), VECTOR], NORM, "gamma has the shape"),
        ("GroupNorm", [IMAGE, VECTOR, VECTOR], NORM | {"activation": 2}, "1 for SiLU"),
        ("SkipGroupNorm", [IMAGE, VECTOR, VECTOR, normal(2, 3, 1, 6)], NORM, "skip has the shape"),
        ("SkipGroupNorm", [IMAGE, VECTOR, VECTOR, VECTOR], NORM, "2 or 4 axes"),
        ("SkipGroupNorm", [IMAGE, VECTOR, VECTOR, IMAGE, normal(5)], NORM, "bias has the shape"),
        ("BiasSplitGelu", [normal(1, 2, 5), normal(5)], {}, "must be even"),
        ("BiasAdd", [IMAGE[0], VECTOR, IMAGE[0, :1]], {}, "skip has the shape"),
        ("NhwcConv", [IMAGE, normal(4, 6, 3, 3)], {}, "NhwcConv"),
    ],
)
def test_what_does_not_fit_is_named(op, arrays, attributes, message):
    with pytest.raises(Exception, match=message):
        run(op, arrays, **attributes)


@pytest.mark.parametrize("kind", [np.float16, np.float32])
@pytest.mark.parametrize("is_fed", [False, True])
def test_a_cast_that_keeps_the_scales_of_a_resize_splits_no_partition(is_fed, kind):
    declared = f", {'float16' if kind is np.float16 else 'float'}[4] scales" * is_fed
    all_scales = [{"scales": kind([1, 1, 2, factor])} for factor in (1.5, 3)]
    model = parse(
        f"""(float[1, 2, 3, 4] x {declared}) => (y) {{
            same = Identity(scales)
            wide = Cast<to=1>(same)
            a = Exp(x)
            y = Resize<mode="nearest">(a, "", wide)
        }}""",
        **({} if is_fed else all_scales[0]),
    )
    feeds = [{"x": normal(1, 2, 3, 4)} | (scales if is_fed else {}) for scales in all_scales]
    assert len(strobe.inspect(check(model, *feeds))["partitions"]) == 1
