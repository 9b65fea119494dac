"""Sequences that stay inside a partition, and those that cannot."""

import numpy as np
import onnxruntime as ort
import pytest

import onnxruntime_ep_strobe as strobe
from compiled import compiled
from harness import (
    assert_close,
    check,
    ints,
    normal,
    on_ort,
    on_strobe,
    parse,
    plans_built,
    session_options,
    step_nodes,
    with_fallback,
)

pytestmark = [pytest.mark.both_devices, pytest.mark.newest]

NUMBERS = {"zero": np.int64(0), "two": np.int64(2), "last": np.int64(-1), "lengths": ints(1, 0, 4)}


def model_of(nodes, inputs="float[n, 5] x"):
    used = {name: value for name, value in NUMBERS.items() if name in nodes}
    return parse(f"({inputs}) => (y) {{ {nodes} }}", **used)


EDITED = """a = Neg(x) b = Exp(x) s = SequenceConstruct(x, a) t = SequenceInsert(s, b, last)
    u = SequenceInsert(t, x) v = SequenceErase(u, zero) w = SequenceErase(v)
    y = ConcatFromSequence<axis=-1, new_axis=1>(w)"""


@pytest.mark.parametrize(
    "nodes",
    [
        "s = SplitToSequence<axis=1, keepdims=0>(x) y = SequenceAt(s, two)",
        "one = Div(two, two) s = SplitToSequence<axis=1, keepdims=0>(x, one)"
        " y = SequenceAt(s, two)",
        "s = SplitToSequence<axis=-1>(x, two) y = SequenceAt(s, last)",
        "s = SplitToSequence<axis=1>(x, lengths) t = SequenceErase(s, zero)"
        " y = ConcatFromSequence<axis=1>(t)",
        "e = SequenceEmpty() s = SequenceInsert(e, x) y = ConcatFromSequence<axis=0>(s)",
        "s = SplitToSequence<axis=1>(x, two) k = SequenceLength(s) y = Range(zero, k, two)",
        EDITED,
    ],
)
def test_one_plan_serves_every_size_that_leaves_the_length_alone(nodes):
    session = check(model_of(nodes), *({"x": normal(rows, 5)} for rows in (2, 3, 7, 4)))
    assert len(strobe.inspect(session)["partitions"]) == 1
    assert plans_built(session) <= 2


def test_a_sequence_costs_no_step():
    model = model_of("s = SplitToSequence<axis=1>(x) a = SequenceAt(s, two) y = Exp(a)")
    assert len(step_nodes(check(model, {"x": normal(3, 5)}))) == 1


def test_a_length_and_a_position_may_change_between_runs():
    model = model_of(
        "s = SplitToSequence(x) t = SequenceErase(s, at) y = ConcatFromSequence<axis=1>(t)",
        "float[n, 5] x, int64 at",
    )
    cases = [(2, 0), (3, -1), (40, 17), (3, 1)]
    session = check(model, *({"x": normal(n, 5), "at": np.array(at)} for n, at in cases))
    for rows, at, message in [(3, 3, "position 3 is out of range"), (1, 0, "sequence is empty")]:
        with pytest.raises(Exception, match=message):
            session.run(None, {"x": normal(rows, 5), "at": np.array(at)})


@pytest.mark.parametrize("split", [ints(2, 2), ints(6, -1), np.array(0)])
def test_lengths_that_do_not_fit_fail_the_run(split):
    model = model_of(
        "s = SplitToSequence<axis=1>(x, k) y = SequenceAt(s, zero)",
        f"float[n, 5] x, int64{'[2]' * split.ndim} k",
    )
    with pytest.raises(Exception, match=r"cannot be split|must be positive"):
        on_strobe(model).run(None, {"x": normal(2, 5), "k": split})


def test_a_sequence_is_made_in_the_partition_that_completes_it():
    model = model_of(
        """s = SequenceConstruct(x) at = NonZero(x) k = Cast<to=1>(at) m = ReduceSum(k)
        b = Add(x, m) r = NonZero(b) c = Cast<to=1>(r) d = ReduceMax(c) e = Mul(x, d)
        t = SequenceInsert(s, e) y = ConcatFromSequence<axis=0>(t)"""
    )
    check(model, {"x": normal(2, 5)})


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Exp(x) s = SplitToSequence(a) t = Identity(s) y = SequenceAt(t, zero)",
        """s = SplitToSequence(x) a = SequenceAt(s, zero) m = ArgMax<axis=0, keepdims=0>(a)
        k = ReduceMin<keepdims=0>(m) y = SequenceAt(s, k)""",
        """a = Exp(x) s = SplitToSequence(a) m = ReduceMax<keepdims=0>(x) c = Cast<to=9>(m)
        y = If(c) <
            then_branch = p () => (u) { u = SequenceAt(s, zero) },
            else_branch = q () => (v) { v = SequenceAt(s, last) }>""",
    ],
)
def test_a_sequence_that_would_leave_its_partition_is_declined_with_all_its_nodes(nodes):
    model, feeds = model_of(nodes), {"x": normal(3, 5)}
    options = session_options()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = with_fallback(model, options)
    assert_close(session.run(None, feeds), on_ort(model).run(None, feeds))
    reasons = {each["node"]: each["reason"] for each in strobe.inspect(session)["declined"]}
    assert "would have to leave its partition" in reasons["s"]
    assert any(part["runs"] for part in strobe.inspect(session)["partitions"])


def test_a_compiled_model_keeps_its_sequences(tmp_path):
    model, feeds = model_of(EDITED), {"x": normal(3, 5)}
    outputs = on_strobe(compiled(model, tmp_path)).run(None, feeds)
    assert_close(outputs, on_ort(model).run(None, feeds))
