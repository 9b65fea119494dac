"""`strobe doctor`, on installations that the test has broken."""

import json
import os
import shlex
import subprocess
import sys

import pytest

import onnxruntime_ep_strobe as strobe
from command import strobe_command
from harness import ON_GPU
from simulator import needs_simulator

pytestmark = pytest.mark.both_devices
once = pytest.mark.skipif(ON_GPU, reason="needs no device, so once is enough")

PIP = f"{shlex.quote(sys.executable)} -m pip"
# The loader asks this about every library, however it is looked for.
AUDITOR = """
#include <string.h>
extern "C" unsigned la_version(unsigned version) { return version; }
extern "C" const char* la_objsearch(const char* name, void*, unsigned) {
  return strstr(name, HIDDEN) ? nullptr : name;
}
"""


def doctor(folder, *arguments, **variables):
    result = strobe_command(folder, "doctor", "--json", *arguments, **variables)
    health = json.loads(result.stdout)
    assert result.returncode == (0 if health["healthy"] else 1)
    return {item["name"]: item for item in health["items"]}


def faults(items):
    return {name: item for name, item in items.items() if item["status"] == "fault"}


def hiding(folder, file):
    command = ["g++", "-shared", "-fPIC", f'-DHIDDEN="{file}"', "-xc++", "-", "-o", folder / "a.so"]
    subprocess.run(command, input=AUDITOR, text=True, check=True)
    preloaded = [each for each in os.environ["LD_PRELOAD"].split(":") if file not in each]
    return {"LD_AUDIT": str(folder / "a.so"), "LD_PRELOAD": ":".join(preloaded)}


def test_a_sound_installation_passes_its_self_test():
    health = strobe.doctor(self_test=True)
    items = {item.name: item for item in health.items}
    assert health.healthy, health
    assert items["ONNX Runtime"].version == sys.modules["onnxruntime"].__version__
    assert items["Strobe"].path == strobe.get_library_path()
    for device in ["cpu", "cuda:0"] if ON_GPU else ["cpu"]:
        assert items[f"Self-test on {device}"].detail.startswith("agrees with")
    for name in ["NVIDIA driver", "NVRTC", "cuBLASLt", "cuDNN", "CUPTI"] if ON_GPU else []:
        assert items[name].version
        assert ".so" in items[name].path
    assert str(health).endswith("No faults.")


@needs_simulator
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("NVRTC", "libnvrtc.so"),
        ("cuBLASLt", "libcublasLt.so"),
        ("cuDNN", "libcudnn.so"),
        ("CUPTI", "libcupti.so"),
    ],
)
def test_each_hidden_library_is_named_with_the_command_that_installs_it(tmp_path, name, file):
    found = faults(doctor(tmp_path, **hiding(tmp_path, file)))
    assert list(found) == [name]
    assert file in found[name]["detail"]
    assert found[name]["remedy"] == f'{PIP} install "onnxruntime-ep-strobe[cuda13]"'


@needs_simulator
def test_a_hidden_driver_is_named(tmp_path):
    variables = hiding(tmp_path, "libcuda.so") | {"LD_PRELOAD": "", "LD_LIBRARY_PATH": ""}
    driver = doctor(tmp_path, **variables)["NVIDIA driver"]
    assert driver["status"] != "ok"
    assert "libcuda.so.1" in driver["detail"]


@needs_simulator
def test_hidden_gpus_and_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    items = doctor(tmp_path, CUDA_VISIBLE_DEVICES="", XDG_CACHE_HOME=str(tmp_path / "file"))
    assert "CUDA_VISIBLE_DEVICES" in faults(items)["NVIDIA driver"]["remedy"]
    assert items["Kernel cache"]["remedy"].startswith("export XDG_CACHE_HOME=")


def in_front(folder):
    return {"PYTHONPATH": os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])}


@once
def test_two_builds_of_ort_clash(tmp_path):
    info = tmp_path / "onnxruntime_gpu-1.26.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.26.0\n")
    (info / "RECORD").write_text("onnxruntime/capi/__init__.py,,\n")
    assert faults(doctor(tmp_path, **in_front(tmp_path)))["ONNX Runtime"]["remedy"] == (
        f'{PIP} uninstall -y onnxruntime onnxruntime-gpu && {PIP} install "onnxruntime-gpu>=1.26"'
    )


@once
@pytest.mark.parametrize(
    ("module", "detail", "flag"),
    [
        ("__version__ = '1.19.2'", "is too old", "--upgrade"),
        ("raise ImportError('no pybind')", "cannot be imported (no pybind)", "--force-reinstall"),
    ],
)
def test_an_ort_that_cannot_load_strobe(tmp_path, module, detail, flag):
    (tmp_path / "onnxruntime.py").write_text(module)
    (found,) = faults(doctor(tmp_path, **in_front(tmp_path))).values()
    assert found["detail"].startswith(detail)
    assert found["remedy"] == f'{PIP} install {flag} "onnxruntime>=1.26"'
