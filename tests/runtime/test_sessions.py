"""Registration, the ways to select Strobe, and its options."""

import ctypes
import subprocess
import sys

import onnxruntime as ort
import pytest
from packaging.version import Version

import onnxruntime_ep_strobe as strobe
from harness import CPU_PROVIDER, assert_close, normal, on_ort, parse, step_nodes
from onnxruntime_ep_strobe.library import describe_gpus

MODEL = parse(
    "(float[2, 3] x) => (y) { product = MatMul(x, w) y = Add(product, b) }",
    w=normal(3, 4),
    b=normal(4),
).SerializeToString()
FEEDS = {"x": normal(2, 3)}


without_gpu = pytest.mark.skipif(bool(describe_gpus()["gpus"]), reason="this machine has a GPU")


def assert_runs_on_strobe(session):
    assert_close(session.run(None, FEEDS), on_ort(MODEL).run(None, FEEDS))
    assert [part["runs"] for part in strobe.inspect(session)["partitions"]] == [1]


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_selection_by_name():
    strobe.register()
    assert_runs_on_strobe(ort.InferenceSession(MODEL, providers=[CPU_PROVIDER]))


def test_selection_by_device():
    (device,) = [each for each in ort.get_ep_devices() if each.ep_name == CPU_PROVIDER]
    assert Version(device.ep_metadata["version"]) == Version(strobe.__version__)
    options = ort.SessionOptions()
    options.add_provider_for_devices([device], {"cpu_isa": "auto"})
    assert_runs_on_strobe(ort.InferenceSession(MODEL, options))


def test_a_session_outlives_unregistering_under_another_name():
    result = python(f"""
import numpy as np, onnxruntime as ort, onnxruntime_ep_strobe as strobe
ort.register_execution_provider_library("mine", strobe.get_library_path())
session = strobe.session({MODEL!r}, "cpu")
ort.unregister_execution_provider_library("mine")
session.run(None, {{"x": np.ones((2, 3), "f")}})
print(strobe.inspect(session)["partitions"][0]["runs"])
""")
    assert (result.returncode, result.stdout) == (0, "1\n")


def test_without_onnxruntime_the_error_says_what_to_install():
    result = python(
        "import sys; sys.modules['onnxruntime'] = None\n"
        "import onnxruntime_ep_strobe as strobe; print(strobe.get_ep_name()); strobe.register()"
    )
    assert result.stdout == "StrobeExecutionProvider\n"
    assert 'pip install "onnxruntime-ep-strobe[cpu]"' in result.stderr


def test_an_older_runtime_is_refused_through_the_oldest_api():
    """A stand-in for ORT 1.25, whose table starts with CreateStatus as every version's does."""
    statuses = []
    pointer, function = ctypes.c_void_p, ctypes.CFUNCTYPE

    @function(pointer, ctypes.c_int, ctypes.c_char_p)
    def create_status(code, message):
        statuses.append((code, message.decode()))
        return 1234

    api = (pointer * 1)(ctypes.cast(create_status, pointer))
    version = ctypes.create_string_buffer(b"1.25.1")
    get_api = function(pointer, ctypes.c_uint32)(
        lambda n: ctypes.addressof(api) if n <= 25 else None
    )
    get_version = function(pointer)(lambda: ctypes.addressof(version))
    base = (pointer * 2)(ctypes.cast(get_api, pointer), ctypes.cast(get_version, pointer))
    entry = ctypes.CDLL(strobe.get_library_path()).CreateEpFactories
    assert entry(b"strobe", base, None, None, ctypes.c_size_t(0), None) == 1234
    assert statuses == [
        (1, "Strobe needs ONNX Runtime 1.26 or newer, and this is 1.25.1; upgrade ONNX Runtime")
    ]


def test_node_names_survive_and_the_callers_options_are_unchanged():
    options = ort.SessionOptions()
    for choice in ({"fusion": False}, {}):
        session = strobe.session(MODEL, "cpu", sess_options=options, **choice)
        assert_runs_on_strobe(session)
    assert step_nodes(session) == [["product", "y"]]
    assert options.graph_optimization_level == ort.GraphOptimizationLevel.ORT_ENABLE_ALL


@without_gpu
def test_auto_says_why_it_took_the_cpu(caplog):
    assert_runs_on_strobe(strobe.session(MODEL, use_tf32=False))
    assert "running on the CPU, because" in caplog.text


@without_gpu
@pytest.mark.parametrize("device", ["cuda", "cuda:1", "gpu"])
def test_another_device_never_falls_back(device):
    with pytest.raises(strobe.StrobeError, match=f"device '{device}'"):
        strobe.session(MODEL, device)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"use_tf23": 0}, "unknown option 'use_tf23'; the options are fusion, .*use_tf32"),
        ({"fusion": "maybe"}, "fusion must be 0 or 1, not 'maybe'"),
        ({"max_plans": 0}, "max_plans must be a whole number from 1 up, not '0'"),
        ({"gpu_mem_limit": "2GB"}, "gpu_mem_limit must be a whole number"),
        ({"cpu_isa": "mmx"}, "cpu_isa cannot be 'mmx' on this processor; choose from auto, "),
    ],
)
def test_bad_options_are_errors_and_never_a_quiet_fallback(option, message):
    with pytest.raises(strobe.StrobeError, match=message):
        strobe.session(MODEL, "cpu", **option)
    with pytest.raises(Exception, match=message):
        ort.InferenceSession(MODEL, providers=[(CPU_PROVIDER, option)])


def test_a_bad_option_is_an_error_even_if_no_node_is_claimed():
    model = parse("(float[2, 3] x) => (y) { y = ai.onnx.ml.Binarizer(x) }").SerializeToString()
    with pytest.raises(strobe.StrobeError, match="unknown option"):
        strobe.session(model, "cpu", colour="red")
    with pytest.raises(Exception, match="unknown option"):
        ort.InferenceSession(model, providers=[(CPU_PROVIDER, {"colour": "red"})]).run(None, FEEDS)


@without_gpu
def test_with_no_gpu_none_is_offered_and_ort_is_told_why():
    assert strobe.get_ep_name() not in [device.ep_name for device in ort.get_ep_devices()]
    api = ort.capi._pybind_state
    details = api.get_hardware_device_ep_incompatibility_details(
        strobe.get_ep_name(), api.get_hardware_devices()[0]
    )
    assert details["reasons_bitmask"] != 0
    assert "NVIDIA driver" in details["notes"]


def test_inspecting_someone_elses_session():
    with pytest.raises(strobe.StrobeError, match="does not use Strobe"):
        strobe.inspect(on_ort(MODEL))
