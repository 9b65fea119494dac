"""Tensors in pinned host memory: they are copied by DMA, unstaged and in order."""

import ctypes
import gc
import itertools

import numpy as np
import onnxruntime as ort
import pytest
from onnxruntime.capi._pybind_state import OrtDevice

import onnxruntime_ep_strobe as strobe
from harness import assert_close, normal, on_ort, on_strobe, one_node, parse, with_fallback
from simulator import bound, counter, counts, failing, needs_simulator, on_device

pytestmark = [needs_simulator, pytest.mark.both_devices, pytest.mark.newest]

HOST_ACCESSIBLE = ort.OrtDeviceMemoryType.HOST_ACCESSIBLE
PINNED = OrtDevice(OrtDevice.cuda(), int(HOST_ACCESSIBLE), 0x10DE, 0)
needs_shared_allocator = pytest.mark.skipif(
    "memory_info" not in ort.OrtValue.ortvalue_from_shape_and_type.__doc__,
    reason="this ONNX Runtime's Python cannot ask for it",
)

X = normal(64, 32)
MODEL = parse(
    """(float[64, 32] x) => (y) {
        a = MatMul(x, w) b = MatMul(a, w) c = Softmax(b) y = MatMul(c, w)
    }""",
    w=normal(32, 32),
)
SCALER = "ai.onnx.ml.Scaler<scale=[2.0], offset=[0.0]>"  # Only ORT's CPU provider has it.
MIXED = parse(
    f"(float[64, 32] x) => (y, z) {{ a = Tanh(x) b = {SCALER}(a) y = Neg(b) z = {SCALER}(x) }}"
)
COPIES = ("bytes_to_device", "bytes_to_host", "cuMemcpyDtoDAsync", "cuMemHostAlloc")


def memory_info():
    gpu = next(each for each in ort.get_ep_devices() if each.ep_name == strobe.get_ep_name())
    return gpu.memory_info(HOST_ACCESSIBLE)


def pinned(array):
    """From a session's allocator, which is how any release's Python can get such a tensor."""
    model, feeds = one_node("Neg", [-array])
    session = on_strobe(model)
    binding = session.io_binding()
    binding.bind_cpu_input("x0", feeds["x0"])
    binding._iobinding.bind_output("y0", PINNED)
    session.run_with_iobinding(binding)
    made = binding.get_outputs()[0]
    made.owner = binding, session
    return made


def view(value):
    """The tensor's own memory, which the simulator would not let the host touch on the GPU."""
    pointer = ctypes.cast(value.data_ptr(), ctypes.POINTER(ctypes.c_float))
    return np.ctypeslib.as_array(pointer, value.shape())


def bind(session, inputs, outputs):
    binding = session.io_binding()
    for name, value in inputs.items():
        binding.bind_ortvalue_input(name, value)
    for name, value in outputs.items():
        binding.bind_ortvalue_output(name, value)
    return binding


def run_bound(session, inputs, outputs):
    session.run_with_iobinding(bind(session, inputs, outputs))


def copies_with_nothing_cached(session, work):
    """A staging copy would have to pin new memory."""
    work()
    strobe.trim(session)
    return list(counts(work, *COPIES).values())


def test_the_gpu_device_offers_it():
    assert (memory_info().name, memory_info().device_id) == ("StrobePinned", 0)
    assert memory_info().device_mem_type == HOST_ACCESSIBLE


def test_bound_tensors_are_copied_once_and_not_staged():
    session, x, y = on_strobe(MODEL), pinned(X), pinned(X)
    found = copies_with_nothing_cached(session, lambda: run_bound(session, {"x": x}, {"y": y}))
    assert found == [X.nbytes, X.nbytes, 0, 0]
    assert_close([view(y)], on_ort(MODEL).run(None, {"x": X}))


def test_an_array_over_pinned_memory_is_not_staged_as_a_plain_one_is():
    session, x = on_strobe(MODEL), pinned(np.concatenate([X, X]))
    for array, stagings in ((view(x)[64:], 0), (X, 1)):
        found = copies_with_nothing_cached(session, lambda a=array: session.run(None, {"x": a}))
        assert found == [X.nbytes, X.nbytes, 0, stagings]


def test_the_tensors_may_be_reused_when_a_run_returns():
    session, reference, x, y = on_strobe(MODEL), on_ort(MODEL), pinned(X), pinned(X)
    on_gpu = on_device(X)
    for output in [y] * 5 + [on_gpu] * 5:
        view(x)[:] = given = normal(64, 32, seed=counter("bytes_to_device"))
        run_bound(session, {"x": x}, {"y": output})
        view(x)[:] = np.nan
        got = view(y) if output is y else on_gpu.numpy()
        assert_close([got], reference.run(None, {"x": given}))


def test_a_steady_run_is_one_graph_and_one_wait():
    session = on_strobe(MODEL)
    binding = bind(session, {"x": pinned(X)}, {"y": pinned(X)})
    for _ in range(6):
        session.run_with_iobinding(binding)
    steady = {"allocations": 0, "cuGraphLaunch": 1, "synchronisations": 1}
    assert counts(lambda: session.run_with_iobinding(binding), *steady) == steady


def test_one_tensor_may_be_both_input_and_output():
    state = pinned(X)
    run_bound(on_strobe(MODEL), {"x": state}, {"y": state})
    assert_close([view(state)], on_ort(MODEL).run(None, {"x": X}))


def test_nodes_of_the_cpu_provider_read_and_write_them_too():
    session, outputs = with_fallback(MIXED), {name: pinned(X) for name in "yz"}
    assert len(strobe.inspect(session)["declined"]) == 2
    run_bound(session, {"x": pinned(X)}, outputs)
    assert_close([*map(view, outputs.values())], on_ort(MIXED).run(None, {"x": X}))


@pytest.mark.parametrize(
    "nodes",
    [
        "y = If(yes) <then_branch = t () => (float[4, 8] a) { a = Neg(x) },"
        " else_branch = e () => (float[4, 8] b) { b = Abs(x) }>",
        "y = Scan(x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],"
        " body = s (float[4] column) => (float[4] a) { a = Neg(column) }>",
        "y = Loop(four, yes) <body = l (int64 i, bool go) => (bool on, float[8] a)"
        " { on = Identity(go) row = Gather(x, i) a = Neg(row) }>",
    ],
    ids=["If", "Scan", "Loop"],
)
def test_control_flow(nodes):
    model = parse(f"(float[4, 8] x) => (y) {{ {nodes} }}", yes=True, four=np.int64(4))
    y = pinned(np.zeros((4, 8), "f"))
    run_bound(with_fallback(model), {"x": pinned(normal(4, 8))}, {"y": y})
    assert_close([view(y)], [-normal(4, 8)])


def test_ort_does_not_pin_what_passes_between_providers():
    """So it is staged, and ORT may reuse it at once."""
    model = parse(f"(float[64, 32] x) => (y) {{ a = Tanh(x) b = {SCALER}(a) y = Neg(b) }}")
    session = with_fallback(model)
    binding, _ = bound(session, {"x": X})
    found = copies_with_nothing_cached(session, lambda: session.run_with_iobinding(binding))
    assert found == [X.nbytes, X.nbytes, 0, 1]


def shared(shape):
    return ort.OrtValue.ortvalue_from_shape_and_type(shape, np.float32, memory_info=memory_info())


@needs_shared_allocator
def test_tensors_that_belong_to_no_session_are_copied_every_way():
    first, second, on_gpu = shared(X.shape), shared(X.shape), on_device(X * 0)
    plain = ort.OrtValue.ortvalue_from_numpy(X * 0)
    route = [ort.OrtValue.ortvalue_from_numpy(X), first, on_gpu, second, shared(X.shape), plain]

    def pass_along():
        for source, target in itertools.pairwise(route):
            ort.copy_tensors([source], [target])

    assert copies_with_nothing_cached(on_strobe(MODEL), pass_along) == [X.nbytes, X.nbytes, 0, 0]
    assert_close([plain.numpy()], [X])


@needs_shared_allocator
def test_a_tensor_that_is_freed_under_its_copy_is_not_given_out_again():
    session, x, y = on_strobe(MODEL), shared(X.shape), on_device(X)
    session.run(None, {"x": X})
    x.numpy()[:] = X
    binding, options = bind(session, {"x": x}, {"y": y}), ort.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    strobe.trim(session)
    session.run_with_iobinding(binding, options)
    del x, binding
    shared(X.shape).numpy()[:] = np.nan
    assert_close([y.numpy()], on_ort(MODEL).run(None, {"x": X}))


@needs_shared_allocator
def test_freed_memory_is_cached_until_a_trim():
    session = on_strobe(MODEL)
    gc.collect()
    strobe.trim(session)
    before = counter("pinned_bytes")
    assert counts(lambda: [shared(X.shape).shape() for _ in range(3)], "cuMemHostAlloc") == {
        "cuMemHostAlloc": 1
    }
    strobe.trim(session)
    assert counter("pinned_bytes") == before


def test_an_output_that_cannot_be_pinned_is_an_error():
    session = on_strobe(MODEL)
    binding, _ = bound(session, {"x": X})
    binding._iobinding.bind_output("y", PINNED)
    gc.collect()
    strobe.trim(session)
    with failing("cuMemHostAlloc", times=9), pytest.raises(RuntimeError, match="be allocated"):
        session.run_with_iobinding(binding)


@needs_shared_allocator
def test_so_is_an_input():
    session = on_strobe(MODEL)
    gc.collect()
    strobe.trim(session)
    with failing("cuMemHostAlloc", times=9):
        x = shared(X.shape)
    with pytest.raises(RuntimeError, match="could not be allocated"):
        run_bound(session, {"x": x}, {"y": on_device(X)})
