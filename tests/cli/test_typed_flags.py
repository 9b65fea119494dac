"""Sizes and names as people type them."""

import numpy as np
import onnx
import pytest

from command import profile_json, strobe_command
from harness import on_ort, parse
from onnxruntime_ep_strobe import StrobeError
from onnxruntime_ep_strobe.commands import assignments
from onnxruntime_ep_strobe.feeds import InputRequest, make_feeds


def test_every_spelling_of_a_shape_means_the_same():
    random = np.random.default_rng(0)
    for _ in range(200):
        shape = tuple(random.integers(0, 3000, random.integers(1, 6)).tolist())
        separator = random.choice(["x", "X", ",", ", ", " x ", "*", " ", "\u00d7"])
        text = random.choice(["{}", "[{}]", "({})", " [ {} ] "]).format(
            separator.join(map(str, shape))
        )
        for each in (text, str(shape), str(list(shape))):
            assert assignments.shapes((f"in=put={each}",)) == {"in=put": shape}


@pytest.mark.parametrize("text", ["x=", "x=1,,3", "x=1,024", "x=[1,3", "x=1.5", "x=-1x3", "=1x3"])
def test_a_shape_that_is_unclear_is_refused(text):
    with pytest.raises(StrobeError, match="cannot understand --shape"):
        assignments.shapes((text,))


def test_any_letter_case_and_a_shape_with_no_name(tmp_path):
    onnx.save(parse("(float[n, m] x) => (y) { y = Neg(x) }"), tmp_path / "m.onnx")
    report = profile_json(tmp_path, "m.onnx", "--shape=2,3", "--device=CPU", "--by=Operator")
    assert (report["inputs"], report["device"][:3]) == ({"x": [2, 3]}, "cpu")
    report = profile_json(tmp_path, "m.onnx", "--shape=x=[2, 3]", "--provider=cpu")
    assert report["device"] == "CPUExecutionProvider"


def session_with(**inputs):
    model = parse(f"({', '.join(f'float {name}' for name in inputs)}) => (y) {{ y = Neg(a) }}")
    for at, (name, shape) in enumerate(inputs.items()):
        model.graph.input[at].CopyFrom(onnx.helper.make_tensor_value_info(name, 1, shape))
    return on_ort(model)


def test_all_missing_dimensions_are_named_at_once():
    session = session_with(a=["batch", "length"], b=["batch", "length", "past"], c=[2, None, None])
    with pytest.raises(StrobeError) as raised:
        make_feeds(session, InputRequest())
    assert str(raised.value).endswith(
        "have no size; set them with --dim length=N --dim past=N --shape c=2xNxN"
    )


@pytest.mark.parametrize("name", ["?", "-1", "None"])
def test_axes_that_share_a_placeholder_are_not_forced_equal(name):
    session = session_with(a=[name, 3, name], b=[name, 2])
    with pytest.raises(StrobeError, match="axis 2 of input 'a' has no size; set it with --shape"):
        make_feeds(session, InputRequest())
    feeds, _ = make_feeds(session, InputRequest(shapes={"a": (2, 3, 9)}))
    assert [each.shape for each in feeds.values()] == [(2, 3, 9), (1, 2)]
    feeds, _ = make_feeds(session, InputRequest(dims={name: 5}))
    assert [each.shape for each in feeds.values()] == [(5, 3, 5), (5, 2)]


def test_a_float_that_stands_alone_is_one():
    feeds, _ = make_feeds(session_with(a=[1], b=[]), InputRequest())
    assert [each.tolist() for each in feeds.values()] == [[1], 1]


def test_inputs_that_are_alike_are_counted(tmp_path):
    caches = ", ".join(f"float[2] c{at}" for at in range(9))
    onnx.save(parse(f"(float[3] x, {caches}) => (y) {{ y = Neg(x) }}"), tmp_path / "m.onnx")
    assert "x [3], c0 and 8 more [2]\n" in strobe_command(tmp_path, "check", "m.onnx").stdout
