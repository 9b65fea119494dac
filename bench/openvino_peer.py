"""OpenVINO as a peer: its plugin for ORT on Intel's processors, which alone it accepts, and
elsewhere the same release's runtime without ORT."""

import functools
import importlib
import json
import sys
from pathlib import Path
from typing import Any

import onnxruntime as ort
from numpy.typing import NDArray

from models import Feeds

INTEL = 0x8086
# For each value of Strobe's `precision`.
HINTS = {"exact": "f32", "bf16": "bf16"}


def _is_cpu(device: ort.OrtEpDevice) -> bool:
    return bool(device.device.type == ort.OrtHardwareDeviceType.CPU)


def uses_plugin() -> bool:
    return any(_is_cpu(each) and each.device.vendor_id == INTEL for each in ort.get_ep_devices())


@functools.cache
def _plugin_devices() -> list[ort.OrtEpDevice]:
    plugin = importlib.import_module("onnxruntime_ep_openvino")
    ort.register_execution_provider_library("openvino", plugin.get_library_path())
    return [d for d in ort.get_ep_devices() if _is_cpu(d) and d.ep_name == plugin.get_ep_name()][:1]


@functools.cache
def _runtime() -> Any:
    # Importing its converter would send telemetry. None makes that one import fail, harmlessly.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    core = importlib.import_module("openvino").Core()
    core.get_versions("CPU")  # Loads that device's library.
    return core


def load() -> None:
    """Loads the libraries, so that creating a session does not."""
    if uses_plugin():
        _plugin_devices()
    else:
        _runtime()


class RuntimeSession:
    """Compiles for the shapes of its first Run, which is OpenVINO at its best, and otherwise for
    the model's own. With fixed shapes it takes a key-value cache to be shared, and fails."""

    def __init__(self, model: Path, settings: dict[str, str]) -> None:
        self._model, self._settings = model, settings
        self._request: Any = None

    def _compile(self, shapes: dict[str, list[int]]) -> None:
        model = _runtime().read_model(self._model)
        model.reshape(shapes)
        compiled = _runtime().compile_model(model, "CPU", self._settings)
        self._request = compiled.create_infer_request()

    def run(self, _: None, feeds: Feeds) -> list[NDArray[Any]]:
        if self._request is None:
            try:
                self._compile({name: list(value.shape) for name, value in feeds.items()})
                return self.run(None, feeds)
            except RuntimeError:
                self._request = None
            self._compile({})
        return list(self._request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple())


def session(
    model: Path, options: ort.SessionOptions, precision: str
) -> ort.InferenceSession | RuntimeSession:
    settings = {
        "INFERENCE_NUM_THREADS": str(options.intra_op_num_threads),
        "INFERENCE_PRECISION_HINT": HINTS[precision],
        "PERFORMANCE_HINT": "LATENCY",
    }
    if not uses_plugin():
        return RuntimeSession(model, settings)
    if not _plugin_devices():
        raise RuntimeError("its plugin offers no device on this processor")
    # As its manual advises, since it optimises the graph itself.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    configuration = {"load_config": json.dumps({"CPU": settings})}
    options.add_provider_for_devices(_plugin_devices(), configuration)
    return ort.InferenceSession(model, options, enable_fallback=0)
