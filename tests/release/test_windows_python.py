"""The Windows wheel in conda-forge's Python for Windows, under Wine."""

import asyncio
import json
import re
import shutil
import subprocess
from importlib import metadata

import onnx
import pytest
import rattler
from released import ROOT, WINDOWS, run, wheel_for
from scenarios import CONVENTION, check_profile
from under_wine import NEEDS_WINE, booted, install, on_windows

pytestmark = NEEDS_WINE

PYTHON = "3.11"
# ORT crashes in Wine's own version of the C++ runtime.
MICROSOFTS_RUNTIME = "ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1=n,b"
# The tests that assume nothing of Linux.
PORTABLE = """attention attention_fusion block_quantized pipelines control_flow formulas
fused_operators fusion numerics onnx_suite opsets plan_cache contractions quantized random_graphs
recurrent resampling run_errors scatter selection tiles windows winograd"""


async def install_python(folder):
    wanted = [f"python={PYTHON}"]
    records = await rattler.solve(["conda-forge"], wanted, platforms=["win-64", "noarch"])
    await rattler.install(records, folder, platform=rattler.Subdir("win-64"), show_progress=False)


class WindowsPython:
    def __init__(self, folder, variables):
        self.folder = folder
        self.variables = variables | {
            "WINEDLLOVERRIDES": f"{variables['WINEDLLOVERRIDES']};{MICROSOFTS_RUNTIME}"
        }
        asyncio.run(install_python(folder))
        tested = [f"{name}=={metadata.version(name)}" for name in ("onnx", "onnxruntime")]
        # pip reads a dependency's markers for this machine, so it would leave colorama out.
        wanted = [wheel_for(WINDOWS), *tested, "colorama", "pytest", "sympy"]
        install(folder / "Lib/site-packages", f"--python-version={PYTHON}", *wanted)

    def run(self, program, *arguments, variables=None, status=0):
        module = {"python": [], "strobe": ["-m", "onnxruntime_ep_strobe"]}[program]
        command = ["wine", self.folder / "python.exe", *module, *arguments]
        variables = self.variables | (variables or {})
        return run(
            *command, cwd=self.folder, env=variables, stdin=subprocess.DEVNULL, status=status
        )

    def json(self, program, *arguments, variables=None):
        return json.loads(self.run(program, *arguments, variables=variables).stdout)


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python") / "Prögram Files"
    with booted(tmp_path_factory.mktemp("wine")) as variables:
        yield WindowsPython(folder, variables)
    shutil.rmtree(folder)


def test_the_convention_and_then_a_profile(windows, model):
    on_the_cpu = CONVENTION.replace("get_ep_name()", "get_ep_names()[1]")
    printed = windows.run("python", "-c", on_the_cpu + "print(provider)", on_windows(model)).stdout
    assert printed == "StrobeCpuExecutionProvider\n"
    check_profile(windows, "cpu")


def test_the_doctor_finds_it_healthy(windows):
    health = windows.json("strobe", "doctor", "--json", "--self-test")
    items = {item["name"]: item for item in health["items"]}
    assert health["healthy"]
    assert items["Strobe"]["path"].endswith("onnxruntime_ep_strobe.dll")
    assert items["NVRTC"]["remedy"].startswith(f'"{on_windows(windows.folder)}\\python.exe" -m pip')


def test_a_suggested_flag_is_quoted_for_cmd(windows):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> test (float[2, n] x) => (y) { y = Exp(x) }'
    )
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "past + 1"
    onnx.save(model, windows.folder / "m.onnx")
    assert '--dim "past + 1=N"' in windows.run("strobe", "profile", "m.onnx", status=2).stderr


PROGRAM = """
import subprocess, sys
import numpy as np, onnxruntime as ort

session = ort.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
for rows in (2, 2, 3):
    session.run(None, {"x": np.ones((rows, 64), np.float32)})
if not sys.argv[2:]:
    subprocess.run([sys.executable, *sys.argv, "child"], check=True)
    sys.exit(7)
"""


@pytest.mark.parametrize(
    ("flag", "provider"),
    [("--device=cpu", "StrobeCpuExecutionProvider"), ("--observe", "CPUExecutionProvider")],
)
def test_a_program_and_its_child_are_recorded(windows, model, flag, provider):
    (windows.folder / "app.py").write_text(PROGRAM)
    result = windows.run("strobe", "run", flag, "--json", "app.py", on_windows(model), status=7)
    report = json.loads(result.stderr[result.stderr.index("{") :])  # ORT first complains of Wine.
    assert [(each["model"], each["runs"]) for each in report["sessions"]] == [("model.onnx", 6)]
    assert [each["name"] for each in report["workloads"]] == ["x 2x64", "x 3x64"]
    assert {step["provider"] for step in report["steps"]} == {provider}
    assert not list(windows.folder.glob("*.json"))


def test_a_sweep(windows, model):
    flags = ("--json", "--device=cpu", "--runs=2", "--vary=n=1,8")
    rows = windows.json("strobe", "sweep", on_windows(model), *flags)["rows"]
    assert [row["peak_bytes"] for row in rows] == [384, 8 * 384]
    assert all(row["error"] < 1e-4 for row in rows)


def test_a_model_is_compiled_twice_and_mapped(windows, model):
    for _ in range(2):
        windows.run(
            "strobe", "compile", on_windows(model), "--device=cpu", "--output=fast.onnx", "--json"
        )
    result = windows.json("strobe", "profile", "fast.onnx", "--json", "--runs=2", "--strict")
    assert {node for step in result["steps"] for node in step["nodes"]} == {"p", "g", "y"}


def test_the_operators_tests_pass(windows):
    files = [on_windows(next(ROOT.glob(f"tests/*/test_{name}.py"))) for name in PORTABLE.split()]
    printed = windows.run("python", "-B", "-m", "pytest", "-q", "-pno:cacheprovider", *files).stdout
    assert int(re.search(r"(\d+) passed", printed)[1]) > 2500
