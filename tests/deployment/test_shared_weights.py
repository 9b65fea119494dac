"""Sessions of one process hold equal weights once."""

import copy
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from compiled import memory, stack
from harness import (
    ON_GPU,
    SANITIZER,
    assert_close,
    ints,
    normal,
    on_ort,
    on_strobe,
    parse,
    session_options,
)
from simulator import counter, in_new_process, needs_simulator

pytestmark = pytest.mark.both_devices

FEEDS = {"h0": normal(3, 192)}
LAYER_BYTES = 4 * 192 * 192


def checked(model, feeds=FEEDS, **options):
    session = on_strobe(model, **options)
    assert_close(session.run(None, feeds), on_ort(model).run(None, feeds))
    return session


def test_a_second_session_shares_all_and_outlives_the_first():
    first, second = checked(stack(192)), checked(stack(192))
    assert memory(first)["shared_weights"] == 0
    assert memory(second)["shared_weights"] == memory(second)["weights"] == 4 * LAYER_BYTES
    del first
    feeds = {"h0": normal(1, 192)}
    assert_close(second.run(None, feeds), on_ort(stack(192)).run(None, feeds))
    del second
    assert memory(checked(stack(192)))["shared_weights"] == 0


def test_a_weight_that_differs_in_one_element_is_not_shared():
    tuned = stack(192)
    changed = onnx.numpy_helper.to_array(tuned.graph.initializer[2]).copy()
    changed[5, 7] += 1
    tuned.graph.initializer[2].CopyFrom(onnx.numpy_helper.from_array(changed, "w2"))
    sessions = [checked(stack(192)), checked(tuned)]
    assert memory(sessions[1])["shared_weights"] == 3 * LAYER_BYTES


def test_equal_bytes_of_another_shape_or_with_another_scale_are_packed_apart():
    filters, feeds = normal(8, 8, 2, 3), {"x": normal(1, 8, 5, 5)}
    text = "(float[1, 8, 5, 5] x) => (y) { c = Conv(x, w) y = Mul(c, s) }"
    sessions = [
        checked(parse(text, w=filters.reshape(shape), s=normal(8, 1, 1, seed=seed)), feeds)
        for shape, seed in [((8, 8, 2, 3), 0), ((8, 8, 3, 2), 0), ((8, 8, 2, 3), 1)]
    ]
    assert all(memory(session)["weights"] for session in sessions)


def test_memory_that_the_host_program_lent_to_one_session_is_not_shared():
    table = normal(300, 64, seed=9)
    model = parse("(int64[n] i) => (y) { y = Gather(table, i) }", table=table)
    external = copy.deepcopy(model)
    onnx.external_data_helper.set_external_data(external.graph.initializer[0], "lent.bin")
    external.graph.initializer[0].ClearField("raw_data")
    lent, options, feeds = table.copy(), session_options(), {"i": ints(3, 299)}
    options.add_external_initializers(["table"], [value := ort.OrtValue.ortvalue_from_numpy(lent)])
    first = on_strobe(external, options)
    assert_close(first.run(None, feeds), [table[[3, 299]]])
    second = checked(model, feeds)
    assert memory(second)["shared_weights"] == table.nbytes
    del first, value
    lent[:] = 0
    assert_close(second.run(None, feeds), [table[[3, 299]]])


def test_sessions_that_come_and_go_on_many_threads_stay_right():
    model = stack(192)
    expected = on_ort(model).run(None, FEEDS)
    with ThreadPoolExecutor(4) as pool:
        for outputs in pool.map(lambda _: on_strobe(model).run(None, FEEDS), range(16)):
            assert_close(outputs, expected)


@pytest.mark.skipif(ON_GPU or SANITIZER is not None, reason="measures the host's memory")
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_four_more_sessions_take_less_memory_than_one_copy_of_the_weights(tmp_path, dtype):
    """The second's weights are folded from narrower ones, which stay in memory too."""
    weights = {name: normal(2048, 2048, seed=seed).astype(dtype) for seed, name in enumerate("ab")}
    text = """(int64[n] i) => (y) {
        c = Cast<to=1>(a) d = Cast<to=1>(b) e = Gather(c, i) y = MatMul(e, d) }"""
    onnx.save(parse(text, **weights), path := tmp_path / "m.onnx")
    code = f"""
from endurance import resident_bytes
sessions, result = [], []
for _ in range(5):
    sessions.append(on_strobe({str(path)!r}))
    sessions[-1].run(None, {{"i": ints(1, 2)}})
    result.append(resident_bytes())
"""
    resident = in_new_process(code)
    assert resident[-1] - resident[0] < sum(each.nbytes for each in weights.values())


@needs_simulator
def test_a_gpu_holds_them_once_and_frees_them_with_the_last_session():
    gc.collect()
    start = counter("device_bytes")
    first = checked(stack(192))
    with_one = counter("device_bytes")
    second = checked(stack(192))
    assert counter("device_bytes") - with_one < with_one - start - 3 * LAYER_BYTES
    assert memory(second)["used"] == memory(first)["used"]
    with pytest.raises(Exception, match="gpu_mem_limit"):
        checked(stack(192), gpu_mem_limit=3 * LAYER_BYTES)
    gc.collect()
    del first
    assert np.isfinite(second.run(None, FEEDS)[0]).all()
    del second
    assert counter("device_bytes") == start
