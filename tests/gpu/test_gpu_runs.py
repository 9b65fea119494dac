"""Launches, replay, memory and streams on the GPU, as counts."""

import gc

import numpy as np
import onnxruntime as ort
import pytest

import onnxruntime_ep_strobe as strobe
from harness import (
    assert_close,
    check,
    normal,
    on_ort,
    on_strobe,
    one_node,
    parse,
    step_nodes,
    with_fallback,
)
from onnxruntime_ep_strobe.demo import demo_model
from simulator import (
    bound,
    counter,
    counts,
    driver,
    in_new_process,
    needs_simulator,
    on_device,
    own_stream,
)

pytestmark = [needs_simulator, pytest.mark.both_devices, pytest.mark.newest]

ENCODER = demo_model(layers=2, width=32, heads=2)
TOKENS = {"input_ids": np.arange(12)[None], "attention_mask": np.ones((1, 12), np.int64)}
CHAIN = parse(
    """(float[n, 8] x) => (y) {
        a = MatMul(x, w) b = MatMul(a, w) c = MatMul(b, w) d = MatMul(c, w) y = MatMul(d, w)
    }""",
    w=normal(8, 8),
)
STEADY = ("allocations", "cuModuleLoadData", "host_launches", "synchronisations")


def unsynchronised():
    options = ort.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    return options


def test_a_steady_run_with_bound_io_is_one_launch_and_one_wait():
    session = on_strobe(ENCODER)
    binding, outputs = bound(session, TOKENS)
    for _ in range(2):
        session.run_with_iobinding(binding)
    found = counts(lambda: session.run_with_iobinding(binding), *STEADY)
    assert found == dict(zip(STEADY, (0, 0, 1, 1), strict=True))
    assert_close([each.numpy() for each in outputs], on_ort(ENCODER).run(None, TOKENS))


def test_a_plain_run_replays_too_and_sees_new_inputs():
    feeds = [TOKENS | {"input_ids": TOKENS["input_ids"] + shift} for shift in range(6)]
    session = check(ENCODER, *feeds)
    found = counts(lambda: session.run(None, TOKENS), *STEADY, "cuGraphLaunch")
    # Two copies in, the graph, and one copy out.
    assert found == dict(zip(STEADY, (0, 0, 4, 1), strict=True)) | {"cuGraphLaunch": 1}


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(0, 1000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def test_shapes_that_come_back_are_one_launch_each():
    """They take two plans, and the later shapes move the arena."""
    all_feeds = [tokens(*shape) for shape in [(1, 5), (1, 9), (2, 7), (1, 30), (3, 40)]]
    session = check(ENCODER, *all_feeds)
    bindings = [bound(session, feeds) for feeds in all_feeds]

    def run_each():
        for binding, _ in bindings:
            session.run_with_iobinding(binding)

    run_each()
    run_each()
    found = counts(run_each, *STEADY, "cublasLtMatmulAlgoGetHeuristic")
    assert list(found.values()) == [0, 0, 5, 5, 0]
    for feeds, (_, outputs) in zip(all_feeds, bindings, strict=True):
        assert_close([each.numpy() for each in outputs], on_ort(ENCODER).run(None, feeds))


def test_a_graph_is_not_replayed_once_only_its_workspace_has_moved():
    model = parse(
        "(float[n, 256] x) => (a, b, c) { a = MatMul(x, w) b = MatMul(x, w) c = MatMul(x, w) }",
        w=normal(256, 8),
    )
    session = check(model, {"x": normal(2, 256)}, {"x": normal(3, 256)}, fusion=False)
    binding, _ = bound(session, {"x": normal(3, 256)})

    def replays():
        return counts(lambda: session.run_with_iobinding(binding), "cuGraphLaunch")["cuGraphLaunch"]

    assert [replays() for _ in range(2)] == [0, 1]
    session.run(None, {"x": normal(300, 256)})
    assert [replays() for _ in range(2)] == [0, 1]


def test_the_shapes_that_are_kept_are_bounded():
    session = on_strobe(CHAIN)

    def held_after(lengths):
        for length in lengths:
            for _ in range(2):
                session.run(None, {"x": np.zeros((length, 8), np.float32)})
        return counter("live_handles")

    full = held_after(range(800, 250, -1))
    assert held_after(range(250, 1, -1)) <= full


def test_with_ever_new_addresses_the_middle_is_replayed():
    session, x = on_strobe(CHAIN), normal(4, 8)
    inputs = [on_device(x) for _ in range(4)]
    for value in inputs:
        binding, output = session.io_binding(), on_device(x)
        binding.bind_ortvalue_input("x", value)
        binding.bind_ortvalue_output("y", output)
        found = counts(lambda b=binding: session.run_with_iobinding(b), "host_launches", "launches")
        assert_close([output.numpy()], on_ort(CHAIN).run(None, {"x": x}))
    assert found == {"host_launches": 3, "launches": 5}


def test_replay_can_be_switched_off():
    session = check(CHAIN, *[{"x": normal(4, 8)}] * 3, enable_cuda_graph=False)
    assert counts(lambda: session.run(None, {"x": normal(4, 8)}), "cuGraphLaunch") == {
        "cuGraphLaunch": 0
    }


def test_each_run_advances_state_in_place_exactly_once():
    model = parse(
        """(float[2, 2] s) => (y) {
            a = MatMul(s, i) b = MatMul(a, i) c = MatMul(b, i) y = Add(c, one)
        }""",
        i=np.eye(2, dtype=np.float32),
        one=np.float32(1),
    )
    session, state = on_strobe(model), on_device(np.zeros((2, 2), np.float32))
    binding = session.io_binding()
    binding.bind_ortvalue_input("s", state)
    binding.bind_ortvalue_output("y", state)
    replays = counts(
        lambda: [session.run_with_iobinding(binding) for _ in range(6)], "cuGraphLaunch"
    )
    assert (state.numpy() == 6).all()
    assert replays["cuGraphLaunch"] >= 4


def test_query_key_and_value_are_one_product():
    merged = [nodes for nodes in step_nodes(check(ENCODER, TOKENS)) if "query" in str(nodes)]
    assert len(merged) == 2
    assert all("key/MatMul" in str(nodes) and "value/Add" in str(nodes) for nodes in merged)


def test_dlpack_goes_out_and_in_without_a_copy():
    session, x = on_strobe(CHAIN), normal(4, 8)
    binding, (output,) = bound(session, {"x": x})
    original = on_device(x)
    imported = ort.OrtValue.from_dlpack(original)
    assert imported.data_ptr() == original.data_ptr()
    binding.bind_ortvalue_input("x", imported)
    copies = ("cuMemcpyDtoDAsync", "bytes_to_device", "bytes_to_host")
    assert counts(lambda: session.run_with_iobinding(binding), *copies) == dict.fromkeys(copies, 0)
    assert_close([output.numpy()], on_ort(CHAIN).run(None, {"x": x}))


def test_an_output_bound_by_its_address():
    model, feeds = one_node("Neg", [normal(64)])
    session, room = on_strobe(model), on_device(np.zeros(66, np.float32))
    binding = session.io_binding()
    binding.bind_cpu_input("x0", feeds["x0"])
    binding.bind_output("y0", "cuda", 0, np.float32, [64], room.data_ptr() + 4)
    session.run_with_iobinding(binding)
    assert room.numpy().tolist() == [0, *-feeds["x0"], 0]


def test_all_work_goes_to_the_users_stream_and_their_context_is_put_back():
    with own_stream() as stream:
        session, x = on_strobe(CHAIN, user_compute_stream=stream.value), normal(4, 8)
        binding, (output,) = bound(session, {"x": x})
        queued = counts(lambda: session.run_with_iobinding(binding, unsynchronised()), "launches")
        assert queued == {"launches": 0}
        assert counts(lambda: driver().cuStreamSynchronize(stream), "launches") == {"launches": 5}
        assert_close([output.numpy()], on_ort(CHAIN).run(None, {"x": x}))
        assert counter("context_depth") == 1


def test_memory_is_not_reused_under_work_that_is_still_queued():
    """Each Run stages a CPU node's result in pinned memory and frees it before the GPU has run."""
    session = with_fallback(
        parse(
            """(float[64] x) => (y) {
        a = ai.onnx.ml.Scaler<scale=[2.0], offset=[0.0]>(x) y = Neg(a) }"""
        )
    )
    inputs = [normal(64, seed=seed) for seed in range(4)]
    outputs = [on_device(x) for x in inputs]
    bindings = [session.io_binding() for _ in inputs]
    for binding, x, y in zip(bindings, inputs, outputs, strict=True):
        binding.bind_cpu_input("x", x)
        binding.bind_ortvalue_output("y", y)
    session.run(None, {"x": inputs[0]})
    queued = counts(
        lambda: [session.run_with_iobinding(each, unsynchronised()) for each in bindings],
        "launches",
    )
    assert queued == {"launches": 0}
    assert_close([y.numpy() for y in outputs], [-2 * x for x in inputs])


def test_trim_gives_back_what_one_large_input_left():
    session = check(CHAIN, {"x": normal(50_000, 8)}, {"x": normal(4, 8)})
    before, on_gpu = strobe.inspect(session)["memory"], counter("device_bytes")
    assert before["peak"] == before["held"] > 4 * 50_000 * 8 * 4
    strobe.trim(session)
    after = strobe.inspect(session)["memory"]
    assert after == before | {"used": 512, "held": 512, "graphs": 0, "weights": 256}
    assert on_gpu - counter("device_bytes") == before["held"] - 512
    assert_close(
        session.run(None, {"x": normal(4, 8)}), on_ort(CHAIN).run(None, {"x": normal(4, 8)})
    )


def test_sessions_leave_nothing_behind():
    def held_after_a_session():
        check(ENCODER, *[TOKENS] * 3)
        gc.collect()
        return [counter(name) for name in ("device_bytes", "pinned_bytes", "live_handles")]

    assert held_after_a_session() == held_after_a_session()
    assert counter("context_depth") == 0


def test_tf32_is_on_by_default_and_can_be_switched_off():
    model, feeds = one_node("MatMul", [np.full((8, 8), 1 + 2**-12, "f"), np.eye(8, dtype="f")])
    assert (strobe.session(model.SerializeToString(), "cuda").run(None, feeds)[0] == 1).all()
    assert (on_strobe(model, use_tf32=False).run(None, feeds)[0] == 1 + 2**-12).all()


COMPILE = """
model = parse("(float[9, 20] x) => (y) { a = Softmax(x) y = Softmax<axis=0>(a) }")
report = strobe.inspect(check(model, {"x": normal(9, 20)}, kernel_cache_dir=os.environ["CACHE"]))
result = report["compilations"]
"""


def test_a_second_process_compiles_nothing_but_what_was_damaged(tmp_path):
    assert [in_new_process(COMPILE, CACHE=str(tmp_path)) for _ in range(2)] == [2, 0]
    first, second = tmp_path.iterdir()
    first.write_bytes(first.read_bytes()[:-100])
    second.write_bytes(b"")
    assert [in_new_process(COMPILE, CACHE=str(tmp_path)) for _ in range(2)] == [2, 0]


@pytest.mark.parametrize(
    ("op", "arrays", "attributes"),
    [
        ("Relu", [normal(64, 256)], {}),
        ("Transpose", [normal(96, 128)], {}),
        ("Softmax", [normal(64, 256)], {}),
        ("Softmax", [normal(256, 128).astype(np.float16)], {}),
        ("LayerNormalization", [normal(64, 384), normal(384)], {}),
        ("ReduceMax", [normal(512, 128), np.array([0])], {}),
        ("ReduceMax", [normal(2, 131072), np.array([1])], {}),
    ],
)
def test_kernels_use_every_sector_that_they_touch(op, arrays, attributes):
    model, feeds = one_node(op, arrays, constants=range(1, len(arrays)), **attributes)
    session = check(model, feeds)
    found = counts(lambda: session.run(None, feeds), "bytes", "sectors")
    assert found["bytes"] >= 0.9 * 32 * found["sectors"]
    assert found["bytes"] <= 3.1 * arrays[0].nbytes
