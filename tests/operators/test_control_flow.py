"""If, Loop and Scan stay on the device: ORT drives them, and their bodies are partitions."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import onnxruntime_ep_strobe as strobe
from harness import assert_close, ints, normal, on_ort, on_strobe, parse, with_fallback

pytestmark = [pytest.mark.both_devices, pytest.mark.newest]

BRANCHES = """(float[3] x) => (float[3] y) {
    a = Neg(x) total = ReduceSum<keepdims=0>(x) c = Greater(total, zero)
    chosen = If(c) <
        then_branch = one () => (float[3] t) <float[3] w = {1, 2, 3}> { t = Mul(a, w) },
        else_branch = two () => (float[3] e) <float[3] w = {4, 5, 6}, float low = {-5}> {
            far = Less(total, low)
            e = If(far) <
                then_branch = three () => (float[3] p) { p = Mul(a, w) },
                else_branch = four () => (float[3] q) { q = Add(x, outer) }>
        }>
    y = Abs(chosen)
}"""
DOUBLING = """(int64 most, bool go, float[n] x) => (float[n] last, float[?, n] all) {
    last, all = Loop(most, go, x) <body = step (int64 i, bool c, float[n] v) =>
        (bool more, float[n] next, float[n] shown) <float limit = {100}> {
            next = Add(v, v) count = Cast<to=1>(i) shown = Add(next, count)
            peak = ReduceMax<keepdims=0>(next) more = Less(peak, limit)
        }>
}"""


def check_runs(model, *all_feeds):
    """Returns how often each partition ran."""
    ours, theirs = on_strobe(model), on_ort(model)
    for feeds in all_feeds:
        assert_close(ours.run(None, feeds), theirs.run(None, feeds))
    return {min(part["nodes"]): part["runs"] for part in strobe.inspect(ours)["partitions"]}


def loop_feeds(most, go=True, x=(1, 2)):
    return {"most": np.array(most), "go": np.array(go), "x": np.float32(x)}


@pytest.mark.parametrize("opset", [13, 16, 21, 25])
def test_nested_branches_run_only_when_taken(opset):
    model = parse(BRANCHES, opset, zero=np.float32(0), outer=normal(3))
    runs = check_runs(model, *({"x": np.full(3, value, np.float32)} for value in (1, -1, -4, -9)))
    assert runs == {"a": 4, "t": 1, "far": 3, "p": 2, "q": 1, "y": 4}


@pytest.mark.parametrize("opset", [11, 21])
def test_a_loop_ends_by_its_count_or_its_condition(opset):
    feeds = [loop_feeds(3), loop_feeds(50), loop_feeds(0), loop_feeds(9, False)]
    runs = check_runs(
        parse(DOUBLING, opset), *feeds, loop_feeds(2, x=[1] * 37), loop_feeds(2, x=[])
    )
    assert sum(runs.values()) == 3 + 6 + 2 + 2


def test_loops_run_concurrently():
    ours, theirs = on_strobe(parse(DOUBLING)), on_ort(parse(DOUBLING))
    feeds = [loop_feeds(5, x=normal(2 + i % 3, seed=i)) for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for given, got in zip(feeds, pool.map(lambda f: ours.run(None, f), feeds), strict=True):
            assert_close(got, theirs.run(None, given))


def test_a_state_that_grows_shares_a_plan():
    model = parse(
        """(int64 most, float[?] x) => (float[?] y) {
            y = Loop(most, , x) <body = step (int64 i, bool c, float[?] v) => (bool d, float[?] w) {
                d = Identity(c) w = Concat<axis=0>(v, x)
            }>
        }"""
    )
    session = on_strobe(model)
    assert_close(
        session.run(None, {"most": np.array(30), "x": normal(2)}), [np.tile(normal(2), 31)]
    )
    assert max(part["plans_built"] for part in strobe.inspect(session)["partitions"]) <= 3


def test_a_fault_in_a_body_names_its_node_and_the_session_lives_on():
    model = parse(
        """(int64 most, float[4] x, int64[1] grow) => (float[?] picks, float[?, ?] heads) {
            picks, heads = Loop(most, "") <body = step (int64 i, bool c) =>
                (bool d, float pick, float[?] head) {
                    d = Identity(c) pick = Gather(x, i)
                    more = Mul(i, grow) end = Add(more, one) head = Slice(x, zero, end)
                }>
        }""",
        zero=ints(0),
        one=ints(1),
    )
    session, good = on_strobe(model), {"most": np.array(4), "x": normal(4), "grow": ints(0)}
    for change, message in [
        ({"most": np.array(5)}, r"'pick' \(Gather\): index 4 is out of range"),
        ({"grow": ints(1)}, r"'picks' \(Loop\): .* \[1\] in iteration 0 but \[2\] in iteration 1"),
    ]:
        with pytest.raises(Fail, match=message):
            session.run(None, good | change)
        assert_close(session.run(None, good), on_ort(model).run(None, good))


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        ", scan_input_axes=[1], scan_output_axes=[1]",
        ", scan_input_axes=[1], scan_input_directions=[1], scan_output_directions=[1]",
    ],
)
def test_scan(attributes):
    model = parse(
        f"""(float[3] start, float[3, 3] x) => (float[3] last, float[3, 3] all) {{
            last, all = Scan(start, x) <num_scan_inputs=1 {attributes},
                body = step (float[3] state, float[3] row) => (float[3] next, float[3] shown) {{
                    mixed = MatMul(state, w) next = Add(mixed, row) shown = Tanh(next)
                }}>
        }}""",
        w=normal(3, 3, seed=1),
    )
    assert check_runs(model, *[{"start": normal(3), "x": normal(3, 3)}] * 3) == {"mixed": 9}


def test_a_declined_node_in_a_body_falls_back_alone():
    model = parse(DOUBLING.replace("Add(next, count)", "ai.onnx.ml.Binarizer(next)"))
    session, feeds = with_fallback(model), loop_feeds(3, x=(-1, 2))
    assert_close(session.run(None, feeds), on_ort(model).run(None, feeds))
    assert [node["op"] for node in strobe.inspect(session)["declined"]] == ["Binarizer"]


def test_a_body_uses_an_outer_weight_that_is_external_data(tmp_path):
    model = parse(
        """(float[n, 64] x, bool flag) => (y) { y = If(flag) <
            then_branch = a () => (p) { p = MatMul(x, w) },
            else_branch = b () => (q) { q = Add(x, v) }> }""",
        v=normal(64, 64),
        w=normal(64, 64, seed=1),
    )
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    ours, theirs = on_strobe(path), on_ort(path)
    for flag in (True, False):
        feeds = {"x": normal(64, 64), "flag": np.array(flag)}
        assert_close(ours.run(None, feeds), theirs.run(None, feeds))
    assert [part["runs"] for part in strobe.inspect(ours)["partitions"]] == [1, 1]


def test_the_body_of_a_sequence_map_is_claimed_once_ort_has_made_a_loop_of_it():
    model = parse(
        """(float[2, 3] x) => (y) {
            parts = SplitToSequence(x)
            mapped = SequenceMap(parts) <body = b (float[1, 3] p) => (float[1, 3] q) { q = Neg(p) }>
            y = ConcatFromSequence<axis=0>(mapped)
        }"""
    )
    session, x = with_fallback(model), normal(2, 3)
    assert_close(session.run(None, {"x": x}), [-x])
    assert any(part["runs"] == 2 for part in strobe.inspect(session)["partitions"])
