"""The Windows wheel under Wine, loaded by the DLL of ORT's own wheel."""

import json
import os
import shutil
import tomllib
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from released import (
    ROOT,
    TARGETS,
    WINDOWS,
    instruction_sets,
    only,
    ort_headers,
    run,
    version,
    wheel_for,
)
from under_wine import NEEDS_WINE, booted, install, on_windows

from release.versions import oldest_onnxruntime

pytestmark = NEEDS_WINE

# ORT itself cannot use a plugin or a model whose path is outside the ANSI code page.
PACKAGES, AWKWARD = "Prögram Files", "Prögram 文件"


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    with booted(tmp_path_factory.mktemp("wine")) as variables:
        yield variables


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """Built with the headers of the C archive."""
    folder = tmp_path_factory.mktemp("host")
    shutil.unpack_archive(only(f"c/*-{WINDOWS}.zip"), folder)
    (headers,) = folder.glob("*/include")
    target = TARGETS[WINDOWS]
    flags = ["-target", target.triple, "-std=c++20", "-O2", "-g0", "-s", "-fPIC", "-municode", "-w"]
    flags += [f"-I{headers}", f"-I{ort_headers()}", "-o", folder / "host.exe"]
    run(target.environment()["STROBE_ZIG"], "c++", *flags, ROOT / "tests/release/windows/host.cpp")
    return folder / "host.exe"


@pytest.fixture
def use(wine, host, model, tmp_path):
    """Installs the wheel with these packages, and gives a function that runs the host."""
    packages, out = tmp_path / PACKAGES, tmp_path / AWKWARD
    out.mkdir()

    def start(*options, status=0):
        files = [packages / "onnxruntime/capi/onnxruntime.dll"]
        files += [
            packages / "onnxruntime_ep_strobe/onnxruntime_ep_strobe.dll",
            packages / "modèle.onnx",
            out,
        ]
        result = run("wine", host, *map(on_windows, files), *options, env=wine, status=status)
        return json.loads(result.stdout) if status == 0 else result.stderr

    def prepare(*requirements):
        runtime = f"onnxruntime=={oldest_onnxruntime()}.0"
        install(packages, "--no-deps", wheel_for(WINDOWS), runtime, *requirements)
        shutil.copy(model, packages / "modèle.onnx")
        return start, out

    yield prepare
    shutil.rmtree(packages)


def test_it_runs_a_model_on_each_instruction_set_and_profiles_it(use, model):
    start, out = use()
    x = np.sin(np.arange(37 * 64, dtype=np.float32)).reshape(37, 64)
    (expected,) = ort.InferenceSession(model, providers=["CPUExecutionProvider"]).run(
        None, {"x": x}
    )
    refusal = start("cpu_isa", "none", status=1)  # An exception within the library.
    sets = refusal.strip().partition("choose from auto, ")[2].split(", ")
    assert sets == instruction_sets(), refusal
    for name in sets:
        found = start("cpu_isa", name)
        assert found["session"]["device"] == f"cpu ({name})"
        np.testing.assert_allclose(found["y"], expected.ravel(), atol=1e-5)
    assert "nvcuda.dll" in found["libraries"][0]["problem"]

    for file in ("ström.json", "saved.json"):
        trace = json.loads((out / file).read_text())
        header = trace["metadata"]["strobe"]
        assert (header["version"], header["model"]["name"]) == (version(), "modèle.onnx")
        assert abs(header["start_unix_ns"] / 1e9 - (out / file).stat().st_mtime) < 300
        steps = [event for event in trace["traceEvents"] if event.get("cat") == "Kernel"]
        assert [step["args"]["nodes"] for step in steps] == [["p", "g"], ["y"]] * 2
        assert len({step["tid"] for step in steps}) == 2
        assert all(step["dur"] > 0 for step in steps)
    events = json.loads(max(out.glob("ort*.json"), key=os.path.getmtime).read_text())
    threads = [
        [e["tid"] for e in events if e["cat"] == category] for category in ("Kernel", "Node")
    ]
    assert threads[0] == [thread for thread in threads[1] for _ in range(2)]
    assert list(out.glob("*.part")) == []


@pytest.mark.parametrize("major", [12, 13])
def test_it_finds_the_libraries_of_each_extra_and_compiles_with_them(use, wine, major):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    start, out = use(*(each for each in extras[f"cuda{major}"] if each.startswith("nvidia")))
    cached = []
    for _ in range(2):
        found = start("plan_for_arch", "90")
        cached.append(
            {file: file.stat().st_ino for file in Path(wine["WINEPREFIX"]).rglob("*.strobe")}
        )
    for library in found["libraries"][1:]:
        assert library["problem"] == ""
        assert library["path"].startswith(on_windows(out.parent / PACKAGES / "nvidia"))
    plan = found["session"]["partitions"][0]["plans"][0]["gpu_plan"]
    assert plan["nvrtc"].startswith(f"{major}.")
    assert all(kernel["registers"] > 0 for kernel in plan["kernels"])
    assert cached[0] == cached[1] != {}
    assert all("AppData/Local/strobe/kernels" in str(file) for file in cached[0])
