"""What users do first with an installed wheel, on any platform."""

import json
from pathlib import PureWindowsPath

from released import instruction_sets, version

# What every plugin wheel's users write, with nothing of Strobe's own.
CONVENTION = """
import json, sys
import numpy as np
import onnxruntime as ort
import onnxruntime_ep_strobe as plugin

ort.register_execution_provider_library("plugin", plugin.get_library_path())
devices = [device for device in ort.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
options = ort.SessionOptions()
options.add_provider_for_devices(devices, {"use_tf32": "0"})
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
session = ort.InferenceSession(sys.argv[1], sess_options=options)

feeds = {"x": np.random.default_rng(0).standard_normal((5, 64), np.float32)}
reference = ort.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
np.testing.assert_allclose(session.run(None, feeds), reference.run(None, feeds), atol=1e-5)
provider = session.get_providers()[0]
"""


def check_profile(environment, device, variables=None):
    report = environment.json(
        "strobe", "profile", "--json", "--runs=3", f"--device={device}", variables=variables
    )
    assert report["device"].startswith(
        f"cpu ({instruction_sets()[0]}" if device == "cpu" else device
    )
    assert len(report["steps"]) > 10
    assert report["unattributed_share"] < 0.01
    trace = environment.folder / "strobe-out" / PureWindowsPath(report["trace"]).name
    header = json.loads(trace.read_text())["metadata"]["strobe"]
    assert (header["version"], header["timing"]) == (
        version(),
        "cupti" if device == "cuda" else "host",
    )
