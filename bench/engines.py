"""The benchmark's contenders, each as a way to create a session with equal threads."""

import re
import time
from collections.abc import Callable
from pathlib import Path

import onnxruntime as ort

import onnxruntime_ep_strobe as strobe
import openvino_peer
from models import Feeds
from onnxruntime_ep_strobe.registration import CPU_PROVIDER


def _options(threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    return options


def _on_ort(model: Path, threads: int, _precision: str) -> ort.InferenceSession:
    return ort.InferenceSession(model, _options(threads), providers=["CPUExecutionProvider"])


def _on_openvino(model: Path, threads: int, precision: str) -> ort.InferenceSession:
    return openvino_peer.session(model, _options(threads), precision)


def _on_strobe(model: Path, threads: int, precision: str) -> ort.InferenceSession:
    options = _options(threads)
    return strobe.session(model, "cpu", sess_options=options, strict=True, precision=precision)


# Each takes a model, a number of threads, and a value of Strobe's `precision`.
ENGINES: dict[str, Callable[[Path, int, str], ort.InferenceSession]] = {
    "ort": _on_ort,
    "openvino": _on_openvino,
    "strobe": _on_strobe,
}
TITLES = {"ort": "ORT", "openvino": "OpenVINO", "strobe": "Strobe"}


def reference(model: Path, threads: int) -> ort.InferenceSession:
    """ORT with no optimisations, so that a quantised graph means just what it says."""
    options = _options(threads)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def cpu_compiler(model: Path | bytes, embeds: bool) -> ort.ModelCompiler:
    """For Strobe's CPU device, with no sizes."""
    strobe.register()
    options = _options(1)
    devices = [each for each in ort.get_ep_devices() if each.ep_name == CPU_PROVIDER]
    options.add_provider_for_devices(devices, {})
    return ort.ModelCompiler(options, model, embed_compiled_data_into_model=embeds)


def start_up(
    engine: str, model: Path, feeds: Feeds, threads: int, precision: str
) -> tuple[float, float]:
    """For a fresh process: the seconds to create a session and run it once, with the libraries
    already loaded, and the most megabytes that the process has held after some more Runs."""
    if engine == "strobe":
        strobe.register()
    elif engine == "openvino":
        openvino_peer.load()
    start = time.perf_counter()
    session = ENGINES[engine](model, threads, precision)
    session.run(None, feeds)
    seconds = time.perf_counter() - start
    for _ in range(3):
        session.run(None, feeds)
    kilobytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return seconds, int(kilobytes) / 1024
