"""What docs/deployment.md has a reader run, with the installed wheel, outside the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import models
from fetching import fetch
from genai_models import write_model
from harness import ON_GPU, parse
from places import ROOT
from serving import free_port, serving
from simulator import needs_simulator

PAGE = (ROOT / "docs/deployment.md").read_text()
SECTIONS = dict(re.findall(r"^## (.+?)\n(.*?)(?=^## |\Z)", PAGE, re.M | re.S))
# What the output of each section's last command has.
ON_MINILM = {
    "Compiled models": r"^\d{8}$",
    "Warm starts": r"^$",
    "In a server": "the Run was stopped after",
    "Metrics": r'strobe_run_seconds_count\{.*model="minilm".* 1\.0',
}
OTHERS = {"Pinned memory", "Many machines, on Ray Serve", "onnxruntime-genai"}
needs_newest = pytest.mark.skipif(
    tuple(map(int, ort.__version__.split(".")[:2])) < (1, 32), reason="needs ONNX Runtime 1.32"
)


def commands(section):
    """Each as a list of arguments. What they install is there already."""
    found = []
    for language, text in re.findall(r"^```(sh|python)\n(.*?)^```", SECTIONS[section], re.M | re.S):
        if language == "python":
            found.append([sys.executable, "-c", text])
            continue
        for program, *rest in map(shlex.split, text.replace("\\\n", "").splitlines()):
            if program == "pip":
                require_installed(rest[1:])
            else:
                found.append(
                    [shutil.which(program, path=Path(sys.executable).parent) or program, *rest]
                )
    return found


def require_installed(requirements):
    for name, extras in (
        re.match(r"([\w-]+)(?:\[(.*)\])?", each).groups() for each in requirements
    ):
        offered = metadata.metadata(name).get_all("Provides-Extra", [])
        assert set(extras.split(",") if extras else []) <= set(offered)


def run(command, folder, environment=os.environ):
    hidden = {} if ON_GPU else {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        command, cwd=folder, env=environment | hidden, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_section_is_run():
    assert set(SECTIONS) == set(ON_MINILM) | OTHERS


@pytest.mark.parametrize("section", ON_MINILM)
def test_the_sections_on_minilm(tmp_path, section):
    fetch(models.minilm)
    *_, last = [run(command, tmp_path) for command in commands(section)]
    assert re.search(ON_MINILM[section], last, re.M), last


@pytest.mark.newest
@needs_newest
@needs_simulator
def test_pinned_memory(tmp_path):
    model = parse("(float[64, 32] x) => (float[64, 32] y) { y = Add(x, x) }")
    onnx.save(model, tmp_path / "model.onnx")
    (command,) = commands("Pinned memory")
    assert float(run(command, tmp_path)) == 2 * 64 * 32


@pytest.mark.newest
@needs_newest
def test_genai(tmp_path):
    """The builder needs PyTorch, so a small model in its form stands in for what it writes."""
    builder, program = commands("onnxruntime-genai")
    write_model(tmp_path / builder[builder.index("-o") + 1], q4=True)
    assert "MatMulNBits" in run(program, tmp_path)


@pytest.mark.pinned
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_ray_serve(tmp_path):
    fetch(models.minilm)
    fetch(lambda: models.from_hub("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    folder, port = shutil.copytree(ROOT / "examples/ray_serve", tmp_path / "copy"), str(free_port())
    compile_, start, *requests = (
        [word.replace("8000", port) for word in command]
        for command in commands("Many machines, on Ray Serve")
    )
    run(compile_, folder)
    with serving(start, folder, HF_HUB_OFFLINE="1") as sealed:
        vector, metrics, report = (run(request, folder, sealed) for request in requests)
    assert np.linalg.norm(json.loads(vector)) == pytest.approx(1)
    assert re.search(r'strobe_run_seconds_count\{.*model="minilm\.onnx".* 1\.0', metrics)
    assert "/encoder/layer." in report
