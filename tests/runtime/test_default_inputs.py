"""Initializers that are also inputs, which a Run may feed."""

import onnx
import pytest

import onnxruntime_ep_strobe as strobe
from harness import (
    assert_close,
    check,
    ints,
    latest_plan,
    normal,
    on_ort,
    on_strobe,
    parse,
    plans_built,
)

SIDE = 80
X = {"x": normal(8, SIDE)}


def two_layers():
    return parse(
        """(float[N, 80] x, float[80, 80] v, float[80, 80] w, float s) => (y) {
            p = MatMul(x, v) e = Exp(w) f = Mul(e, s) y = MatMul(p, f)
        }""",
        v=normal(SIDE, SIDE),
        w=normal(SIDE, SIDE, seed=1),
        s=normal(),
    )


def folded(session):
    return {each["node"] for each in latest_plan(session)["fates"] if each["fate"] == "folded"}


def weights_of_plan(session):
    return latest_plan(session)["text"].partition("== steps")[2].count("= weight ")


def test_they_are_constants_in_the_runs_that_do_not_feed_them():
    ours, theirs = on_strobe(two_layers(), keep_plan_text=True), on_ort(two_layers())

    def run(**fed):
        assert_close(ours.run(None, X | fed), theirs.run(None, X | fed))
        return plans_built(ours), weights_of_plan(ours), folded(ours)

    w = normal(SIDE, SIDE, seed=2)
    assert run(w=w) == (1, 1, set())
    assert run() == (2, 2, {"e", "f"})
    assert run(v=w) == (3, 1, {"e", "f"})
    packed = strobe.inspect(ours)["memory"]["weights"]
    for _ in range(2):
        w += 0.25
        assert run(w=w) == (3, 1, set())
        assert run() == (3, 2, {"e", "f"})
    assert strobe.inspect(ours)["memory"]["weights"] == packed


@pytest.mark.both_devices
def test_a_buffer_that_first_equals_the_initializer_may_change():
    model, v, s = two_layers(), normal(SIDE, SIDE), normal()
    ours, theirs = on_strobe(model), on_ort(model)
    for feeds in (X | {"v": v, "s": s}, X | {"v": v, "s": s}, X):
        assert_close(ours.run(None, feeds), theirs.run(None, feeds))
        v[-1, -1] += 1
        s += 1


def test_they_may_be_external(tmp_path):
    onnx.save(two_layers(), tmp_path / "m.onnx", save_as_external_data=True)
    check(tmp_path / "m.onnx", X, X | {"w": normal(SIDE, SIDE, seed=2)}, X)


def test_they_may_give_shapes_and_be_fed_in_other_shapes():
    model = parse(
        """(float[6, 4] x, int64[R] shape, float[N] b) => (y, z) {
            y = Reshape(x, shape) z = NonZero(b)
        }""",
        shape=ints(3, 8),
        b=normal(40).clip(0),
    )
    x = {"x": normal(6, 4)}
    check(model, x, x | {"shape": ints(2, 3, 4)}, x | {"b": normal(40).clip(0)[:20]}, x)
