"""Strobe beside others on the GPU: their streams and captures, and another provider."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import assert_close, check, normal, on_ort, on_strobe, one_node
from places import ROOT
from simulator import (
    bound,
    counter,
    counts,
    driver,
    in_new_process,
    launch_log,
    needs_simulator,
    on_device,
    own_stream,
)

pytestmark = [needs_simulator, pytest.mark.both_devices, pytest.mark.newest]

GLOBAL_MODE = 0
NEG, FEEDS = one_node("Neg", [normal(64)])


def queue_copy(source, target, stream):
    addresses = [ctypes.c_uint64(each.data_ptr()) for each in (target, source)]
    size = ctypes.c_size_t(source.tensor_size_in_bytes())
    assert driver().cuMemcpyDtoDAsync_v2(*addresses, size, stream) == 0


def test_synchronize_inputs_waits_for_the_stream_that_fills_them():
    session = on_strobe(NEG)
    binding, (output,) = bound(session, FEEDS)
    ready, x = on_device(FEEDS["x0"] + 1), on_device(FEEDS["x0"])
    binding.bind_ortvalue_input("x0", x)
    with own_stream() as stream:
        queue_copy(ready, x, stream)
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        assert_close([output.numpy()], [-(FEEDS["x0"] + 1)])


def test_it_does_so_where_freeing_memory_waits_for_nothing():
    code = """
import sys; sys.path.append("../gpu")
from test_gpu_neighbours import *
test_synchronize_inputs_waits_for_the_stream_that_fills_them()
result = counter("cuCtxSynchronize")
"""
    assert in_new_process(code, STROBE_SIM_FREE_WAITS="0") > 0


def test_it_spares_a_capture_on_another_thread():
    session, cuda, graph = on_strobe(NEG), driver(), ctypes.c_void_p()
    binding, _ = bound(session, FEEDS)
    a, b = on_device(normal(4)), on_device(normal(4))
    with own_stream() as stream, ThreadPoolExecutor(1) as other:
        assert cuda.cuStreamBeginCapture_v2(stream, GLOBAL_MODE) == 0
        queue_copy(a, b, stream)
        waits = counts(
            lambda: other.submit(binding.synchronize_inputs).result(), "cuCtxSynchronize"
        )
        assert cuda.cuStreamEndCapture(stream, ctypes.byref(graph)) == 0
        assert cuda.cuGraphDestroy(graph) == 0
    assert waits == {"cuCtxSynchronize": 0}


CONV, IMAGE = one_node("Conv", [normal(1, 8, 9, 9), normal(8, 8, 3, 3)], constants=[1])


def test_convolutions_in_flight_on_several_streams_have_a_cudnn_handle_each():
    """A handle has scratch memory of its own on the GPU, which a lock on the host cannot guard."""
    session, (expected,) = (
        check(CONV, IMAGE, enable_cuda_graph=False),
        on_ort(CONV).run(None, IMAGE),
    )
    together = threading.Barrier(4)

    def runs(_):
        together.wait()
        return [session.run(None, IMAGE)[0] for _ in range(10)]

    driver().sim_reset_counters()
    with launch_log() as log, ThreadPoolExecutor(4) as threads:
        outputs = [each for some in threads.map(runs, range(4)) for each in some]
    assert_close(outputs, [expected] * 40)
    streams = {entry["stream"] for entry in log if entry["kind"] == "kernel"}
    assert len(streams) > 1
    assert counter("cudnnCreate") >= len(streams) - 1


WITH_ANOTHER_PROVIDER = """
strobe.register()
ort.register_execution_provider_library("other", {library!r})
devices = {{each.ep_name: each for each in ort.get_ep_devices()}}
options = session_options()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
for name in {order}:
    own = {{"decline_islands": "0", "use_tf32": "0"}} if name == PROVIDER else {{}}
    options.add_provider_for_devices([devices[name]], own)
body = "a = {product}(x, w) b = {op}(a) c = Identity(b) y = {product}(c, w)"
model = parse("(float{shape} x) => (y) {{ %s }}" % body, w=normal(*{weight}))
session = ort.InferenceSession(model.SerializeToString(), options, enable_fallback=0)
"""
WHO_RAN_WHAT = """
for seed in range(5):
    feeds = {"x": normal(4, 8, seed=seed)}
    assert_close(session.run(None, feeds), on_ort(model).run(None, feeds))
report = strobe.inspect(session)
assert all(part["runs"] == 5 for part in report["partitions"])
ours = sorted(each["node"] for part in report["partitions"] for each in part["plans"][0]["fates"])
result = ours, [each["node"] for each in report["declined"]]
"""
STROBE, CUDA = "StrobeExecutionProvider", "CUDAExecutionProvider"
A_COPY = "ai.onnx.ml.Scaler<scale = [1.0], offset = [0.0]>"


def with_another_provider(code, order, op, product="MatMul", shape="[n, 8]", weight=(8, 8)):
    library = str(ROOT / "build/dev/tests/host/libother_gpu_ep.so")
    model = {"op": op, "product": product, "shape": shape, "weight": weight}
    return in_new_process(
        WITH_ANOTHER_PROVIDER.format(library=library, order=order, **model) + code
    )


@pytest.mark.parametrize(
    ("order", "op", "ours", "declined"),
    [
        ([STROBE, CUDA], "Neg", "abcy", ""),
        ([STROBE, CUDA], A_COPY, "acy", "b"),
        ([CUDA, STROBE], "Neg", "aby", ""),
        ([CUDA, STROBE], A_COPY, "ay", ""),
    ],
)
def test_a_session_with_the_cuda_provider_too(order, op, ours, declined):
    assert with_another_provider(WHO_RAN_WHAT, order, op) == [list(ours), list(declined)]


SERVER = """
import os, threading, time
from concurrent.futures import ThreadPoolExecutor
from simulator import counter, counts

feeds = {"x": normal(1, 8, 9, 9)}
expected = on_ort(model).run(None, feeds)

def serve(thread):
    assert_close(thread.submit(session.run, None, feeds).result(), expected)

def memory():
    return strobe.inspect(session)["memory"]
"""
CONVOLUTIONS = {"product": "Conv", "shape": "[1, 8, 9, 9]", "weight": (8, 8, 3, 3)}


def test_a_thread_for_each_request_strands_nothing_with_the_other_providers_streams():
    code = """
result = []
for _ in range(100):
    with ThreadPoolExecutor(1) as thread:
        serve(thread)
        task = f"/proc/self/task/{thread.submit(threading.get_native_id).result()}"
    while os.path.exists(task):  # Python's join returns before the thread has quite ended.
        time.sleep(0.001)
    handles = counter("cudnnCreate") - counter("cudnnDestroy")
    result.append([memory()["used"], memory()["held"], handles])
"""
    found = with_another_provider(SERVER + code, [STROBE, CUDA], A_COPY, **CONVOLUTIONS)
    used, held, handles = zip(*found, strict=True)
    assert set(used) == {used[0]}
    # What the other provider's streams held is given back once there have been 32 of them.
    assert max(held[66:]) <= max(held[:66])
    assert max(handles) <= 32 + 1  # A plan keeps the one that made it.


def test_threads_that_live_on_keep_their_frames():
    code = """
threads = [ThreadPoolExecutor(1) for _ in range(40)]
def each_in_turn():
    [serve(thread) for thread in threads]
each_in_turn()
result = counts(each_in_turn, "cudnnCreate", "cudnnDestroy", "cudnnBackendExecute")
"""
    found = with_another_provider(SERVER + code, [CUDA, STROBE], "Neg", **CONVOLUTIONS)
    assert found == {"cudnnCreate": 0, "cudnnDestroy": 0, "cudnnBackendExecute": 80}
