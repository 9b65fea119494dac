"""Saves what NVIDIA's libraries say about this GPU, for checking the simulated ones against."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path

from . import cublaslt, cudnn, machine, nvidia
from .journal import Cases, Result, UnavailableError
from .report import CUBLASLT_FIXTURE, CUDNN_FIXTURE
from .settings import Settings


def cases(settings: Settings) -> Cases:
    return {
        "cuDNN's device properties": partial(_device, Path(settings.out, CUDNN_FIXTURE)),
        "cuBLASLt's heuristics": partial(_heuristics, Path(settings.out, CUBLASLT_FIXTURE)),
    }


def _device(file: Path, findings: Result) -> None:
    if machine.is_simulated():
        raise UnavailableError("cuDNN cannot query the simulated GPU")
    library = nvidia.find(nvidia.CUDNN)
    if library is None:
        raise UnavailableError("cuDNN 9 is not installed")
    version = nvidia.version_of(library.cudnnGetVersion)
    if tuple(map(int, version.split("."))) < cudnn.FIRST_WITH_DEVICE_PROPERTIES:
        raise UnavailableError(f"cuDNN {version} cannot describe a device")
    nvidia.enter_context()
    _save(file, findings, cudnn=version, properties=json.loads(cudnn.device_properties(library)))


def _heuristics(file: Path, findings: Result) -> None:
    library = nvidia.find(nvidia.CUBLASLT)
    if library is None:
        raise UnavailableError("cuBLASLt is not installed")
    nvidia.enter_context()
    handle = nvidia.create(library.cublasLtCreate)
    problems = cublaslt.problems()
    if not machine.is_simulated():
        problems += cublaslt.eight_bit_problems()
    answers = [
        {"problem": asdict(problem), **cublaslt.ask(library, handle, problem)}
        for problem in problems
    ]
    nvidia.call(library.cublasLtDestroy, handle)
    _save(file, findings, cublaslt=nvidia.version_of(library.cublasLtGetVersion), answers=answers)


def _save(file: Path, findings: Result, **content: object) -> None:
    file.write_text(json.dumps({"gpu": machine.gpu(), **content}, indent=1) + "\n")
    findings["file"] = file.name
