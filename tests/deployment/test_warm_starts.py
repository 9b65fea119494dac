"""Sessions that are ready before their first Run."""

import numpy as np
import pytest

import onnxruntime_ep_strobe as strobe
from compiled import sampler, sampler_feeds, stack
from decoders import Shape, decoder, random_weights
from harness import assert_close, ints, normal, on_ort, on_strobe, parse, plans_built, with_fallback
from tracing import record

pytestmark = pytest.mark.both_devices


def assert_warm(session, model, *all_feeds):
    """The Runs are right, and plan, compile and tune nothing."""
    notes = {event["name"] for event in record(session, *all_feeds).events}
    assert not notes & {"strobe_plan", "strobe_compile", "strobe_tune"}
    for feeds in all_feeds:
        assert_close(session.run(None, feeds), on_ort(model).run(None, feeds), 1e-4)
    assert any(part["runs"] for part in strobe.inspect(session)["partitions"])


def test_a_model_with_static_shapes_is_ready_when_its_session_is():
    model, feeds = stack(64, rows=3), {"h0": normal(3, 64)}
    session = on_strobe(model, autotune=True, candidates="", kernel_cache_bytes=0)
    assert [(p["plans_built"], p["runs"]) for p in strobe.inspect(session)["partitions"]] == [
        (1, 0)
    ]
    assert_warm(session, model, feeds)
    cold = on_strobe(model, warm_up=False)
    assert plans_built(cold) == 0
    assert "strobe_plan" in {event["name"] for event in record(cold, feeds).events}


def test_shapes_and_what_is_computed_from_them_pass_a_declined_node():
    model = parse(
        """(float[2, 6] x) => (y) {
            shape = Shape(x) flipped = Gather(shape, order) a = Neg(x)
            b = ai.onnx.ml.Binarizer(a) y = Reshape(b, flipped)
        }""",
        order=ints(1, 0),
    )
    assert_warm(with_fallback(model), model, {"x": normal(2, 6)})


def test_both_branches_of_an_if_are_warmed_and_what_follows_them():
    model = parse(
        """(float[2, 6] x, bool flag) => (y) {
            a = Neg(x)
            b = If(flag) <then_branch = t () => (c) { c = Relu(a) },
                          else_branch = e () => (d) { d = Abs(a) }>
            y = Exp(b)
        }"""
    )
    both = [{"x": normal(2, 6), "flag": np.array(flag)} for flag in (True, False)]
    assert_warm(on_strobe(model), model, *both)


def test_a_static_model_that_cannot_run_still_fails_in_its_run():
    model = parse("(float[2, 6] x) => (y) { s = Shape(x) t = Add(s, s) y = Reshape(x, t) }")
    session = on_strobe(model)
    with pytest.raises(Exception, match=r"node 'y' \(Reshape\)"):
        session.run(None, {"x": normal(2, 6)})


@pytest.mark.parametrize(
    "text",
    [
        "batch=1,side=8;batch=3,side=6",
        " batch = 1 , side = 8 ;\r\n side=6, batch=3; ",
        "image=1x3x8x8;image=3X3X6X6",
    ],
)
def test_the_option_warms_each_set_of_sizes(text):
    session = with_fallback(sampler(), warm_up_shapes=text)
    assert_warm(session, sampler(), *sampler_feeds()[:2])
    assert strobe.inspect(session)["warnings"] == []


def test_an_axis_that_is_named_by_a_sum_follows_from_its_terms():
    model = parse(
        "(float[a] x, float[b] z) => (y) { both = Concat<axis=0>(x, one) y = Add(both, z) }",
        one=normal(1),
    )
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "a + 1"
    assert_warm(on_strobe(model, warm_up_shapes="a=4"), model, {"x": normal(4), "z": normal(5)})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("batch", "has 'batch' where NAME=SIZE should be"),
        ("batch=two,side=8", "gives 'batch' the size 'two'"),
        ("batch=-1,side=8", "gives 'batch' the size '-1'"),
        ("batch=,side=8", "gives 'batch' the size ''"),
        ("batch=1,batch=2", "two sizes; put a semicolon"),
        ("batch=1", "no size to axis 2 of input 'image'; add side=N"),
        ("Batch=1,side=8", "names 'Batch'.*dimensions are batch, side"),
        ("image=1x4x8x8", "the shape 1x4x8x8, but the model wants Nx3xNxN"),
        (f"batch={2**40},side={2**40}", "does not take the sizes"),
    ],
)
def test_bad_sizes_are_refused_with_their_cause(text, message):
    with pytest.raises(strobe.StrobeError, match=f"warm_up_shapes.*{message}|{message}"):
        with_fallback(sampler(), warm_up_shapes=text)


def test_the_option_is_checked_even_if_the_main_graph_has_no_partition():
    with pytest.raises(strobe.StrobeError, match=r"^the option warm_up_shapes names 'typo'"):
        with_fallback(
            parse("(float[n] x) => (y) { y = ai.onnx.ml.Binarizer(x) }"), warm_up_shapes="typo=3"
        )


def test_the_option_tells_of_what_it_cannot_warm():
    model = parse("(float[n] x) => (y) { a = Relu(x) at = NonZero(a) y = Neg(at) }")
    (warning,) = strobe.inspect(on_strobe(model, warm_up_shapes="n=4"))["warnings"]
    assert "leaves 1 partition(s) to the first Run" in warning
    with pytest.raises(strobe.StrobeError, match=r"keep_initializers.*strobe\.warm_up"):
        on_strobe(model, warm_up_shapes="n=4", keep_initializers=True)


def test_warm_up_takes_dimensions_shapes_and_arrays():
    first, second, third = sampler_feeds()
    session = with_fallback(sampler())
    strobe.warm_up(session, [{"side": np.int64(8)}, {"image": (3, 3, 6, 6)}, third])
    assert_warm(session, sampler(), first, second, third)


def test_two_lengths_of_each_kind_warm_a_decoder_for_all():
    shape = Shape()
    session = on_strobe(model := decoder(shape, random_weights(shape)))
    steps = [(4, 0), (6, 0), (1, 6), (1, 7)]
    strobe.warm_up(session, [{"length": n, "past": past, "all": n + past} for n, past in steps])

    def feeds(length, past):
        caches = {each.name: normal(1, 2, past, shape.head) for each in session.get_inputs()[2:]}
        mask = np.ones((1, past + length), np.int64)
        return {"input_ids": mask[:, :length], "attention_mask": mask, **caches}

    before = plans_built(session)
    for sizes in [(9, 0), (1, 9), (1, 10)]:
        assert_close(session.run(None, feeds(*sizes)), on_ort(model).run(None, feeds(*sizes)), 1e-4)
    assert plans_built(session) == before


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, r"dimension 'side' of input 'image' has no size; set it with \{'side': N\}"),
        ([{"sides": 4}], "no dimension 'sides'; its named dimensions are batch, side"),
        ([{"side": -1}], "size of 'side' must be a whole number"),
        ([{"side": 2.5}], "size of 'side' must be a whole number"),
        ([{"side": "8"}], "size of 'side' must be a whole number"),
        ("side=8", "give sizes like"),
        (8, "give sizes like"),
        ([{"image": (1, 4, 8, 8)}], "must have the shape"),
        ([{"image": np.zeros((1, 3, 8, 8))}], "must be float32, but the array has float64"),
    ],
)
def test_warm_up_refuses_bad_sizes_with_their_cause(shapes, message):
    with pytest.raises(strobe.StrobeError, match=message):
        strobe.warm_up(with_fallback(sampler()), shapes)
