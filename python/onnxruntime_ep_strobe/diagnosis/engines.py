"""The two sides of `strobe check`: ONNX Runtime's CPU provider, and the provider on trial."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from .. import sessions
from ..command_sessions import quiet_options, run_once
from ..devices import choose_device
from ..feeds import NUMPY_TENSOR
from ..graphs.model import ModelSource, externals_of
from ..providers import ORT_CPU, session_on
from ..registration import GPU_PROVIDER, import_onnxruntime
from .bisection import Outcome
from .tensors import Values

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions


class Engines:
    """Makes and runs the sessions of both sides, for a model or a piece of it."""

    def __init__(
        self,
        model: ModelSource,
        device: str,
        provider: str | None,
        options: Mapping[str, object],
        optimise: bool = False,
    ) -> None:
        self._folder = None if isinstance(model, bytes) else Path(model).absolute().parent
        self.provider, self._options, self._optimise = provider, options, optimise
        self._device = choose_device("cpu" if provider else device, options.get("device_id"))
        self.notes = [self._device.note] if self._device.note else []
        self.name = provider or ""
        on_gpu = self._device.provider == GPU_PROVIDER or provider == "CUDAExecutionProvider"
        self.uses_tf32 = on_gpu and str(options.get("use_tf32")).lower() not in ("0", "false")
        # The 16-bit type that floats may be rounded to, or "exact".
        self.precision = "exact" if provider else str(options.get("precision", "exact")).lower()
        if self.precision == "auto":
            self.precision = "fp16" if on_gpu else "bf16"

    def without_tf32(self) -> Engines | None:
        """The same with TF32 off, if it is on only by default."""
        if not self.uses_tf32 or "use_tf32" in self._options or self.precision != "exact":
            return None
        other = copy.copy(self)
        other._options, other.uses_tf32 = {**self._options, "use_tf32": 0}, False
        return other

    def settle_external_data(self, model: onnx.ModelProto) -> None:
        """Changes `model` so that ONNX Runtime finds the external data of its pieces.

        It follows a link out of the folder, as the hub's cache has them, only for a model that it
        reads from a file. Call this once it has accepted that file and its links.
        """
        if not (self._folder and (externals := list(externals_of(model)))):
            return
        files = [(self._folder / each.location.value).resolve() for each in externals]
        self._folder = Path(os.path.commonpath([file.parent for file in files]))
        for each, file in zip(externals, files, strict=True):
            each.location.value = file.relative_to(self._folder).as_posix()
            if each.is_in_subgraph:
                data = onnx.numpy_helper.to_array(each.tensor, str(self._folder))
                each.tensor.CopyFrom(onnx.numpy_helper.from_array(data, each.tensor.name))

    def _session_options(self, model: ModelSource, optimise: bool) -> SessionOptions:
        options = quiet_options(optimise)
        if self._folder and isinstance(model, bytes):
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, str(self._folder))
        return options

    def reference(self, model: ModelSource) -> InferenceSession:
        options = self._session_options(model, self._optimise)
        if not self._optimise:
            levels = import_onnxruntime().GraphOptimizationLevel
            options.graph_optimization_level = levels.ORT_DISABLE_ALL
        return session_on(ORT_CPU, model, options, {})

    def run(self, model: ModelSource, feeds: Values, fusion: bool = True) -> Outcome:
        options = self._session_options(model, self._optimise and not self.provider)
        if self.provider:
            return Outcome(
                outputs_of(session_on(self.provider, model, options, self._options), feeds)
            )
        chosen = {**self._options} if fusion else {**self._options, "fusion": 0}
        session = sessions.create(model, self._device, options, False, chosen)
        values = outputs_of(session, feeds)
        made = sessions.inspect(session)
        if not self.name:
            self.name = made["device"]
            self.notes += made["warnings"]
            self.notes += [sessions.describe_declined(made["declined"])] if made["declined"] else []
        plans = [plan for part in made["partitions"] for plan in part["plans"]]
        return Outcome(values, [step["nodes"] for plan in plans for step in plan["steps"]])


def outputs_of(session: InferenceSession, feeds: Values) -> Values:
    """The outputs that are tensors of a type that NumPy has."""
    inputs = {
        each.name for each in [*session.get_inputs(), *session.get_overridable_initializers()]
    }
    names = [each.name for each in session.get_outputs() if NUMPY_TENSOR.fullmatch(each.type)]
    given = {name: array for name, array in feeds.items() if name in inputs}
    return dict(zip(names, run_once(session, given, names), strict=True)) if names else {}
