"""Models that a tool must make first: exported from PyTorch, optimised or quantised by ORT."""

import os
import subprocess
import sys
import venv
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace

import onnx
import onnxruntime as ort

from models import CACHE, Feeds, MissingModelError, cached
from onnxruntime_ep_strobe.graphs.fixed_noise import fix_noise

EXPORTERS = ("torch==2.8.0", "transformers==4.52.4", "onnx==1.22.0")
# An environment and what it holds, for the dynamo exporter and genai's builder.
NEW_EXPORTERS = (
    "new-export-env",
    (
        "torch==2.16.0",
        "transformers==5.27.1",
        "diffusers==0.44.0",
        "onnxruntime-genai==0.18.0",
        "onnxscript==0.7.2",
        "onnx-ir==1.2.0",
        "onnx==1.24.0",
    ),
)


def exported(name: str) -> Path:
    """One of the models in export_models.py."""

    def export(path: Path) -> None:
        run_exporter("export-env", EXPORTERS, "export_models.py", name, path)

    return cached(f"{name}.onnx", export)


def built_by_genai(name: str, *builds: str) -> Path:
    """The folder of one of the models in export_genai.py: all its small builds, or else these at
    the published width."""
    size = "published" if builds else "small"
    folder = CACHE / f"genai-{size}" / name
    # The source is removed last.
    if (folder / "source").exists() or not all((folder / b).exists() for b in builds or [""]):
        run_exporter(*NEW_EXPORTERS, "export_genai.py", folder.parent, size, name, *builds)
    return folder


def run_exporter(
    environment: str, packages: Iterable[str], script: str, *words: str | Path
) -> None:
    """Runs a script of this folder in an environment of its own, which has these packages."""
    python = _exporting_python(environment, packages)
    _run(python, "-W", "ignore", Path(__file__).with_name(script), *words)


def _exporting_python(environment: str, packages: Iterable[str]) -> Path:
    folder = CACHE.parent / environment
    python = folder / "bin" / "python"
    if not python.exists():
        print(f"Installing PyTorch, several gigabytes, into {folder}", file=sys.stderr)
        venv.create(folder, with_pip=True, symlinks=True)
    _run(python, "-m", "pip", "install", "--quiet", *packages)
    return python


def _run(*command: str | Path) -> None:
    # PyTorch cannot load beside the simulated GPU's libraries, and the caller's packages would hide
    # the exporter's.
    hidden = ("LD_PRELOAD", "LD_LIBRARY_PATH", "PYTHONPATH")
    variables = {k: v for k, v in os.environ.items() if k not in hidden}
    if status := subprocess.run(command, env=variables, check=False).returncode:
        raise MissingModelError(f"`{' '.join(map(str, command))}` failed with status {status}")


def optimised(model: Path, name: str) -> Path:
    """As ORT saves it at its extended level, the last whose operators suit every processor."""

    def optimise(path: Path) -> None:
        options = ort.SessionOptions()
        options.log_severity_level = 3
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(path)
        ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    return cached(f"{name}-optimised.onnx", optimise)


def fused_bert(model: Path, name: str) -> Path:
    """As onnxruntime.transformers leaves it."""

    def fuse(path: Path) -> None:
        from onnxruntime.transformers.optimizer import optimize_model

        optimize_model(str(model), "bert", opt_level=0).save_model_to_file(str(path))

    return cached(f"{name}-fused.onnx", fuse)


def quantised(model: Path, name: str, full_range: bool = False) -> Path:
    """With int8 weights, and activations that each Run quantises. `full_range` is the quantiser's
    default, but ORT's own sums of such products saturate on processors without VNNI."""

    def quantise(path: Path) -> None:
        from onnxruntime.quantization import quantize_dynamic

        floats = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantize_dynamic(model, path, reduce_range=not full_range, extra_options=floats)

    return cached(f"{name}-quantised{'-full-range' * full_range}.onnx", quantise)


def _ready_to_quantise(model: Path) -> onnx.ModelProto:
    """As an exporter would write it today: with constant weights, in an opset that has a scale for
    each channel, and with Add for Sum, which ORT would leave in float."""
    proto = onnx.load(model)
    graph = proto.graph
    weights = {tensor.name for tensor in graph.initializer}
    for value in [value for value in graph.input if value.name in weights]:
        graph.input.remove(value)
    unused = weights - {name for node in graph.node for name in node.input}
    for tensor in [tensor for tensor in graph.initializer if tensor.name in unused]:
        graph.initializer.remove(tensor)
    for node in graph.node:
        if node.op_type == "Sum" and len(node.input) == 2:
            node.op_type = "Add"
    proto.ir_version = max(proto.ir_version, 7)
    return onnx.version_converter.convert_version(proto, 13)


def with_qdq(model: Path, name: str, calibration: Iterable[Feeds]) -> Path:
    """Statically quantised, with int8 weights scaled by channel. Activations are uint8, which ORT
    runs fastest on x86."""

    def quantise(path: Path) -> None:
        from onnxruntime.quantization import QuantType, quant_pre_process, quantize_static

        onnx.save(_ready_to_quantise(model), path)
        quant_pre_process(path, path, auto_merge=True)
        samples = iter(calibration)
        reader = SimpleNamespace(get_next=lambda: next(samples, None))
        quantize_static(path, path, reader, per_channel=True, activation_type=QuantType.QUInt8)

    return cached(f"{name}-qdq.onnx", quantise)


def with_int8_activations(model: Path) -> Path:
    """With accuracy_level=4 on each MatMulNBits, which lets it round its input to 8 bits."""

    def allow(path: Path) -> None:
        proto = onnx.load(model)
        for node in proto.graph.node:
            if node.op_type == "MatMulNBits":
                node.attribute.append(onnx.helper.make_attribute("accuracy_level", 4))
        onnx.save(proto, path)

    return cached(f"{model.stem}-accuracy4.onnx", allow)


def with_fixed_noise(model: Path, name: str) -> Path:
    """As `strobe check` runs it, so that two providers can be compared."""

    def fix(path: Path) -> None:
        fix_noise(proto := onnx.load(model))
        onnx.save(proto, path)

    return cached(f"{name}-fixed-noise.onnx", fix)


def with_unsigned_weights(model: Path, name: str) -> Path:
    """With 128 added to each int8 weight and zero point. That changes no real number, but without
    VNNI, ORT's sums of uint8 times int8 saturate and so cannot be the reference."""

    def shift(path: Path) -> None:
        proto = onnx.load(model)
        for tensor in proto.graph.initializer:
            if tensor.data_type == onnx.TensorProto.INT8:
                unsigned = onnx.numpy_helper.to_array(tensor).view("uint8") ^ 128
                tensor.CopyFrom(onnx.numpy_helper.from_array(unsigned, tensor.name))
        del proto.graph.value_info[:]
        onnx.save(proto, path)

    return cached(f"{name}-unsigned.onnx", shift)
