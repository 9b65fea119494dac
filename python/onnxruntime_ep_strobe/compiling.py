"""Saving a compiled model, for `strobe compile`."""

from __future__ import annotations

import contextlib
import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx

from . import sessions
from .command_sessions import quiet_options
from .devices import Device, choose_device
from .errors import StrobeError, reason_of
from .feeds import InputRequest, settle_shapes
from .graphs.model import contexts_of, graphs_in, load_structure
from .graphs.savable import fix_overridable_weights, hoist_weights
from .interrupts import finally_call, left_to_the_system
from .introductions import MODULES_KEY, modules_of
from .registration import GPU_PROVIDER, import_onnxruntime, register

_SHAPES = "warm_up_shapes"
_CACHE = "kernel_cache_dir"
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


@dataclass
class File:
    path: str
    bytes: int


@dataclass
class Compiled:
    output: str
    # The model's own is the first. They must stay together.
    files: list[File]
    device: str
    warm_up_shapes: str
    partitions: int
    declined: list[dict[str, str]]
    warnings: list[str]


@dataclass
class Request:
    model: Path | bytes
    inputs: InputRequest
    options: Mapping[str, str]
    optimise: bool
    device: str
    output: Path
    embed: bool
    strict: bool


def compile_model(request: Request) -> Compiled:
    """The files take their places only once they have been loaded again."""
    device = choose_device(request.device, request.options.get("device_id"))
    sizes, notes = _sizes(request, device)
    options = {**request.options, _SHAPES: sizes}
    if options.get(_CACHE):  # ONNX Runtime is called from another folder.
        options[_CACHE] = str(Path(options[_CACHE]).absolute())
    output = request.output.resolve()
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".strobe-", dir=output.parent)
    except OSError as error:
        raise StrobeError(
            f"cannot write {request.output}: {error.strerror}; give another --output"
        ) from error
    with finally_call(scratch.cleanup):
        draft = Path(scratch.name, output.name)
        _save(request, device, options, draft)
        made = sessions.inspect(
            sessions.create(draft, device, quiet_options(), request.strict, options)
        )
        if not list(contexts_of(load_structure(draft))):
            notes.append("nothing was compiled, since the main graph has no node that Strobe plans")
        others = [file for file in sorted(draft.parent.iterdir()) if file != draft]
        files = [draft, *(file for file in others if file.stat().st_size)]
        for file in reversed(files):
            file.replace(output.with_name(file.name))
    saved = [output.with_name(file.name) for file in files]
    return Compiled(
        output=str(output),
        files=[File(str(file), file.stat().st_size) for file in saved],
        device=made["device"],
        warm_up_shapes=sizes,
        partitions=len(made["partitions"]),
        declined=made["declined"],
        warnings=[*filter(None, [device.note]), *notes, *made["warnings"]],
    )


def _sizes(request: Request, device: Device) -> tuple[str, list[str]]:
    """The option's sets and that of the flags, with notes on what had to be assumed."""
    inputs, given = request.inputs, request.options.get(_SHAPES, "")
    if not (inputs.shapes or inputs.dims or inputs.arrays):
        return given, []
    cold = {**request.options, "warm_up": "0", _SHAPES: ""}
    session = sessions.create(request.model, device, quiet_options(request.optimise), False, cold)
    shapes, notes = settle_shapes(session, inputs)
    # By dimension where it can be, since ONNX Runtime limits the length of an option.
    sizes: dict[str, str] = {}
    for each in session.get_inputs():
        shape = shapes[each.name]
        free = [axis for axis in zip(each.shape, shape, strict=False) if axis[0] != axis[1]]
        is_named = len(each.shape) == len(shape) and all(
            isinstance(name, str)
            and "=" not in name
            and sizes.setdefault(name, str(size)) == str(size)
            for name, size in free
        )
        if not is_named:
            sizes[each.name] = "x".join(map(str, shape))
    flags = ",".join(f"{name}={size}" for name, size in sizes.items())
    return ";".join(filter(None, [given, flags])), notes


def _save(request: Request, device: Device, options: Mapping[str, str], path: Path) -> None:
    register()
    ort = import_onnxruntime()
    model = request.model
    label = sessions.label_of(model)
    texts = sessions.options_for(device, options, request.strict)
    session_options = quiet_options()
    session_options.add_provider_for_devices(
        [
            each
            for each in ort.get_ep_devices()
            if each.ep_name == device.provider
            and (
                each.ep_name != GPU_PROVIDER or each.ep_metadata["device_id"] == texts["device_id"]
            )
        ],
        texts,
    )
    levels = ort.GraphOptimizationLevel

    if isinstance(model, Path):
        session_options.add_session_config_entry(_DATA_FOLDER, str(model.absolute().parent))

    # On Windows, ModelCompiler garbles a path that is not ASCII. So it is given no folder's name.
    def save() -> None:
        with contextlib.chdir(path.parent), left_to_the_system():
            ort.ModelCompiler(
                session_options,
                proto.SerializeToString(),
                embed_compiled_data_into_model=request.embed,
                # For what stays ONNX, which may be more than one file holds.
                external_initializers_file_path=None if request.embed else f"{path.name}.data",
                graph_optimization_level=(
                    levels.ORT_ENABLE_BASIC if request.optimise else levels.ORT_DISABLE_ALL
                ),
            ).compile_to_file(path.name)

    fix_overridable_weights(proto := load_structure(model))
    try:
        try:
            save()
        except Exception:
            if len(list(graphs_in(proto.graph))) == 1:
                raise
            hoist_weights(proto)
            save()
    except Exception as error:  # ONNX Runtime's errors have no common base.
        raise StrobeError(f"cannot compile {label}: {reason_of(error)}") from error
    if modules := modules_of(model):
        entry = onnx.StringStringEntryProto(key=MODULES_KEY, value=json.dumps(modules))
        with path.open("ab") as file:  # Protocol buffers merge what follows a message.
            file.write(onnx.ModelProto(metadata_props=[entry]).SerializeToString())
