"""`strobe plan`: launches and spills of real models, with the real compiler and no GPU."""

import json
import re
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import pytest

import models
from block_quantized import layer
from command import strobe_command
from fetching import fetch
from harness import ON_GPU, ints, latest_plan, normal, on_strobe, parse

pytestmark = pytest.mark.skipif(ON_GPU, reason="needs no device, so once is enough")

NVIDIA = Path(sysconfig.get_path("purelib"), "nvidia")
COMPILERS = {"12.9": "cuda_nvrtc/lib/libnvrtc.so.12", "13": "cu13/lib/libnvrtc.so.13"}
MAX_LAUNCHES = {"minilm": 70, "resnet50": 62}


def plan(folder, *arguments, **keywords):
    result = strobe_command(folder, "plan", "--json", *arguments, **keywords)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.pinned
@pytest.mark.parametrize(
    ("arch", "compiler"),
    [("sm_75", "12.9"), ("sm_80", "13"), ("sm_90", "12.9"), ("sm_90", "13"), ("sm_120", "13")],
)
@pytest.mark.parametrize("name", models.CASES)
def test_real_models_compile_without_spills(tmp_path, name, arch, compiler):
    shapes = [
        f"--shape={key}={'x'.join(map(str, value.shape))}"
        for key, value in models.CASES[name].feeds().items()
    ]
    # A compiler that is already loaded is the one that gets used.
    library = str(NVIDIA / COMPILERS[compiler])
    report = plan(
        tmp_path, fetch(models.CASES[name].model), "--arch", arch, *shapes, LD_PRELOAD=library
    )
    assert report["nvrtc"].startswith(compiler)
    assert (report["spills"], report["declined"], report["syncs"]) == (0, [], 1)
    assert 0 < report["launches"] <= MAX_LAUNCHES.get(name, 200)
    assert all(kernel["registers"] > 0 for step in report["steps"] for kernel in step["kernels"])


def test_the_table(tmp_path):
    table = strobe_command(tmp_path, "plan").stdout
    assert re.search(r"1 +\d+ +library +MatMul\+Add +/layer.0/attention/key/MatMul", table)
    assert re.search(r"Per run +18 launches, [\d.]+ MB moved at least, 1 synchronisation", table)


def test_declined_nodes_and_shapes_from_data_cost_waits(tmp_path):
    model = parse(
        """(float[9] x) => (y) { n = ArgMax(x) s = Slice(x, zero, n)
        a = ai.onnx.ml.Binarizer(s) y = ReduceSum(a) }""",
        zero=ints(0),
    )
    onnx.save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", x=np.arange(9, dtype=np.float32))
    report = plan(tmp_path, "m.onnx", "--inputs=in.npz")
    assert [(each["node"], each["reason"]) for each in report["declined"]] == [
        (
            "a",
            "the operator ai.onnx.ml.Binarizer is not supported; "
            "leave classical models to ORT's CPU provider",
        )
    ]
    assert (report["launches"], report["syncs"]) == (3, 4)


@pytest.mark.parametrize(
    ("arch", "message"),
    [("hopper", "write it like --arch sm_90"), ("sm_20", "cannot compile for sm_20; it knows")],
)
def test_a_bad_architecture(tmp_path, arch, message):
    result = strobe_command(tmp_path, "plan", "--arch", arch)
    assert result.returncode == 2
    assert message in result.stderr


@pytest.mark.parametrize(("arch", "told"), [("sm_75", ["sm_75"]), ("sm_80", [])])
def test_a_missing_precision_is_told_of_the_card_and_not_of_the_cpu(tmp_path, arch, told):
    model = parse("(float[2, 32] x) => (y) { y = MatMul(x, w) }", w=normal(32, 8))
    onnx.save(model, tmp_path / "m.onnx")
    report = plan(tmp_path, "m.onnx", "--arch", arch, "--precision=bf16")
    assert [each.partition(" cannot multiply in bf16")[0] for each in report["warnings"]] == told


def test_the_pieces_of_a_large_product_are_aligned_for_cublaslt():
    text, weights, _ = layer(576, 30_000, bias=True)
    session = on_strobe(
        parse(f"(float[m, 576] x) => (y) {{ y = {text} }}", **weights), plan_for_arch=90
    )
    session.run(None, {"x": normal(64, 576)})
    steps = latest_plan(session)["gpu_plan"]["steps"]
    products = [step for step in steps if step["name"].startswith("matmul")]
    widths = [step["flops"] // (2 * 64 * 576) for step in products]
    assert widths == [29_120, 880]  # Where the second starts, its bias and rows are aligned.
