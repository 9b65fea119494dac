"""What goes wrong with a GPU: each falls back or names the remedy, and the session lives on."""

import gc
import os
import subprocess

import numpy as np
import onnxruntime as ort
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import onnxruntime_ep_strobe as strobe
from convolutions import CONVOLUTIONS
from harness import assert_close, check, ints, normal, on_ort, on_strobe, one_node, parse
from simulator import bound, counter, counts, failing, in_new_process, needs_simulator, refusing

pytestmark = [needs_simulator, pytest.mark.both_devices]

NETWORK = parse(
    """(float[n, 4, 6, 6] x) => (y) {
        a = Conv<pads=[1,1,1,1]>(x, filters, bias) b = Relu(a) c = Softmax(b)
        d = MatMul(c, matrix) e = Add(d, vector) y = Relu(e)
    }""",
    filters=normal(8, 4, 3, 3),
    bias=normal(8),
    matrix=normal(6, 5),
    vector=normal(5),
)
FEEDS = {"x": normal(2, 4, 6, 6)}


def assert_works(session):
    assert_close(session.run(None, FEEDS), on_ort(NETWORK).run(None, FEEDS))


def warnings_of(session):
    return strobe.inspect(session)["warnings"]


@pytest.mark.parametrize("library", ["cublaslt", "cudnn"])
def test_a_refused_epilogue_becomes_a_kernel(library):
    with refusing(library, 1):
        session = check(NETWORK, FEEDS)
    assert counts(lambda: session.run(None, FEEDS), "launches") == {"launches": 5}
    assert warnings_of(session) == []


@pytest.mark.parametrize("library", ["cublaslt", "cudnn"])
def test_an_empty_heuristic_falls_back_to_our_kernel_and_says_so_once(library):
    with refusing(library, 2):
        session = check(NETWORK, FEEDS, {"x": normal(3, 4, 6, 6)})
    (warning,) = warnings_of(session)
    assert "a slower kernel" in warning


@pytest.mark.parametrize(("x", "w", "attributes"), CONVOLUTIONS)
def test_convolutions_without_cudnn(x, w, attributes):
    model, feeds = one_node(
        "Conv", [normal(*x), normal(*w), normal(w[0])], constants=[1], **attributes
    )
    found = counts(lambda: check(model, feeds, enable_cudnn=False), "cudnnBackendExecute")
    assert found == {"cudnnBackendExecute": 0}


def test_a_cudnn_that_does_not_start_is_told_once(capfd):
    with failing("cudnnCreate", times=100):
        session = strobe.session(NETWORK.SerializeToString(), "cuda", use_tf32=False)
        assert_works(session)
        session.run(None, {"x": normal(3, 4, 6, 6)})
    assert capfd.readouterr().err.count("slower kernel, because cuDNN failed to start") == 1


@pytest.mark.parametrize(
    "call", ["cuStreamBeginCapture", "cuStreamEndCapture", "cuGraphInstantiateWithFlags"]
)
def test_a_failed_capture_falls_back_to_plain_launches(call):
    with failing(call, times=100):
        session = check(NETWORK, *[FEEDS] * 8)
    (warning,) = warnings_of(session)
    assert "launched one by one" in warning


@pytest.mark.parametrize("rows", [40_000, 1_000], ids=["the input", "the arena"])
def test_the_memory_limit_holds(rows):
    session = on_strobe(NETWORK, gpu_mem_limit=2_500_000)
    with pytest.raises(Fail, match="would pass gpu_mem_limit, which is 2500000; raise it"):
        session.run(None, {"x": np.zeros((rows, 4, 6, 6), np.float32)})
    assert_works(session)
    assert strobe.inspect(session)["memory"]["peak"] <= 2_500_000


def test_out_of_memory():
    session = on_strobe(NETWORK)
    with failing("cuMemAlloc", times=100), pytest.raises(Fail, match=r"out of GPU memory.*smaller"):
        session.run(None, FEEDS)
    assert_works(session)


def test_a_bad_index_is_an_error_of_its_own_run_also_under_replay():
    model = parse(
        "(int64[2] i) => (y) { g = Gather(w, i) a = MatMul(g, w) y = MatMul(a, w) }", w=normal(4, 4)
    )
    session = on_strobe(model)
    binding, _ = bound(session, {"i": ints(0, 1)})
    for index in (1, 2, 3, 4, 0, -5, 1):
        binding.bind_cpu_input("i", ints(0, index))
        if -4 <= index < 4:
            session.run_with_iobinding(binding)
            continue
        with pytest.raises(Exception, match=rf"node 'g' \(Gather\): index {index} is out of range"):
            session.run_with_iobinding(binding)


def test_a_failure_of_any_call_never_gives_a_wrong_answer():
    """Three Runs cover planning, plain launches, capture and replay."""
    (expected,) = on_ort(NETWORK).run(None, FEEDS)
    failures = 0
    for nth in range(1, 700, 7):
        session = on_strobe(NETWORK)
        with failing("", nth):
            for _ in range(3):
                try:
                    assert_close(session.run(None, FEEDS), [expected])
                except Fail:
                    failures += 1
        assert_close(session.run(None, FEEDS), [expected])
    del session
    gc.collect()
    assert failures > 10
    assert counter("context_depth") == 0


def test_an_unwritable_kernel_cache_costs_only_the_cache(tmp_path):
    (tmp_path / "file").touch()
    (warning,) = warnings_of(check(NETWORK, FEEDS, kernel_cache_dir=tmp_path / "file/cache"))
    assert "set the option kernel_cache_dir" in warning


WHY_NOT = """
model = parse("(float[4] x) => (y) { y = Neg(x) }").SerializeToString()
automatic = strobe.inspect(strobe.session(model))["device"]
try:
    strobe.session(model, "cuda")
except strobe.StrobeError as error:
    result = automatic[:3], str(error), [each.ep_name for each in ort.get_ep_devices()]
"""


@pytest.mark.parametrize(
    ("environment", "remedy"),
    [
        ({"STROBE_SIM_DRIVER": "11080"}, "supports only CUDA 11.8; upgrade it to 525 or newer"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"),
    ],
)
def test_with_no_usable_driver_no_gpu_is_offered(environment, remedy):
    automatic, error, offered = in_new_process(WHY_NOT, **environment)
    assert automatic == "cpu"
    assert remedy in error
    assert "StrobeExecutionProvider" not in offered


PRODUCT = """
model, feeds = one_node("MatMul", [normal(3, 3), normal(3, 3)])
check(*one_node("Exp", [normal(5)]))
try:
    result = strobe.inspect(check(model, feeds))["device"]
except Exception as error:
    result = str(error)
"""


def test_a_cuda_12_driver_gets_no_cuda_13_library():
    """NVRTC 12 is installed and runs the first model. The only cuBLASLt is for CUDA 13."""
    error = in_new_process(PRODUCT, STROBE_SIM_DRIVER="12090")
    assert "cannot find libcublasLt.so.12" in error
    assert 'pip install "onnxruntime-ep-strobe[cuda12]"' in error


@pytest.mark.parametrize("architecture", ["75", "120", "130"])
def test_other_architectures_and_one_not_yet_made(architecture):
    assert architecture in in_new_process(PRODUCT, STROBE_SIM_ARCH=architecture)


@pytest.mark.parametrize(
    ("version", "reason"),
    [(None, "lacks cudnnGetCudartVersion"), (12090, "is for CUDA 12, but the other libraries are")],
)
def test_a_cudnn_that_does_not_match_is_left_alone(tmp_path, version, reason):
    """A mock replaces the stand-in: an empty one, or one whose functions all give `version`."""
    preloaded = os.environ["LD_PRELOAD"].split(":")
    (stand_in,) = [path for path in preloaded if "cudnn" in path]
    source = "int unused;"
    if version:
        symbols = subprocess.check_output(
            ["nm", "-Dj", "--defined-only", stand_in], text=True
        ).split()
        source = "".join(
            f"long {s}() {{ return {version}; }}" for s in symbols if s.startswith("cudnn")
        )
    mock = tmp_path / "libcudnn.so.9"
    flags = ["-shared", "-fPIC", "-xc", "-", "-Wl,-soname,libcudnn.so.9", "-o", mock]
    subprocess.run(["g++", *flags], input=source, text=True, check=True)
    code = """
model, feeds = one_node("Conv", [normal(1, 2, 5), normal(3, 2, 2)])
result = strobe.inspect(check(model, feeds))["warnings"]
"""
    (warning,) = in_new_process(code, LD_PRELOAD=":".join(preloaded).replace(stand_in, str(mock)))
    assert reason in warning


def test_ort_is_told_why_a_gpu_is_too_old():
    code = """
strobe.register()
(gpu,) = [each.device for each in ort.get_ep_devices() if each.ep_name == PROVIDER]
api = ort.capi._pybind_state
result = api.get_hardware_device_ep_incompatibility_details(PROVIDER, gpu)["notes"]
"""
    assert "cannot compile for sm_35" in in_new_process(code, STROBE_SIM_ARCH="35")
    assert not in_new_process(code)


def test_choosing_a_gpu_logs_nothing(capfd):
    strobe.session(NETWORK.SerializeToString(), "cuda:0", sess_options=ort.SessionOptions())
    assert capfd.readouterr().err == ""


def test_several_gpus():
    code = """
model, feeds = one_node("Softmax", [normal(3, 3)])
ways = [strobe.session(model.SerializeToString(), "cuda:1"),
        ort.InferenceSession(model.SerializeToString(), providers=[(PROVIDER, {"device_id": 1})]),
        strobe.session(model.SerializeToString())]
for session in ways:
    assert_close(session.run(None, feeds), on_ort(model).run(None, feeds))
result = [strobe.inspect(session)["device"][:6] for session in ways]
result.append(sum(each.ep_name == PROVIDER for each in ort.get_ep_devices()))
"""
    found = in_new_process(code, STROBE_SIM_GPUS="3", CUDA_VISIBLE_DEVICES="2,0")
    assert found == ["cuda:1", "cuda:1", "cuda:0", 2]


def test_a_forked_child_gets_a_clear_error():
    code = """
model, feeds = one_node("Neg", [normal(3)])
session = on_strobe(model, session_options(threads=1))
session.run(None, feeds)
if os.fork() == 0:
    try:
        session.run(None, feeds)
    except Exception as error:
        os._exit(7 if "'spawn'" in str(error) else 1)
    os._exit(0)
result = os.waitstatus_to_exitcode(os.wait()[1])
"""
    assert in_new_process(code) == 7
