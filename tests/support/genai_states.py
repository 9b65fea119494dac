"""Drives a model from onnxruntime-genai's builder as that package does, in any session."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray

import onnxruntime_ep_strobe as strobe


def _element_type(declared: Any) -> int:
    return int(onnx.TensorProto.DataType.Value(declared.type[len("tensor(") : -1].upper()))


class Generation:
    """One sequence. Each past and its present are one buffer, if the model's configuration lets
    them be. A sliding cache has room for its window and the `slack`."""

    def __init__(self, session: Any, folder: Path, capacity: int, slack: int = 0) -> None:
        config = json.loads((folder / "genai_config.json").read_text())
        decoder = config["model"]["decoder"]
        self.session, self.length = session, 0
        self.shares = config["search"]["past_present_share_buffer"]
        self._device = "cuda" if session.get_providers()[0] == strobe.get_ep_name() else "cpu"
        self._binding = session.io_binding()
        self._ranks = {each.name: len(each.shape) for each in session.get_inputs()}
        self._logits_type = onnx.helper.tensor_dtype_to_np_dtype(
            _element_type(session.get_outputs()[0])
        )
        self._logits = np.empty((1, 0, config["model"]["vocab_size"]), self._logits_type)
        window = decoder.get("sliding_window", {}).get("window_size", 0)
        extents = {
            "batch_size": 1,
            "past_sequence_length": capacity if self.shares else 0,
            "past_sliding_length": window + slack if self.shares else 0,
        }
        self._states = {}
        for each in session.get_inputs():
            if not each.name.startswith("past"):
                continue
            kind = _element_type(each)
            extents["kv_cache_dim"] = decoder["head_size"] // (2 if "uint8" in each.type else 1)
            shape = [extents.get(extent, extent) for extent in each.shape]
            self._states[each.name] = state = self._zeros(shape, kind)
            self._bind(each.name, state)

    def _zeros(self, shape: list[int], kind: int) -> Any:
        if kind == onnx.TensorProto.FLOAT8E4M3FN:  # NumPy lacks it, and a cache may hold anything.
            return ort.OrtValue.ortvalue_from_shape_and_type(shape, kind, self._device, 0)
        zeros = np.zeros(shape, onnx.helper.tensor_dtype_to_np_dtype(kind))
        return ort.OrtValue.ortvalue_from_numpy(zeros, self._device, 0)

    def _bind(self, name: str, present: Any) -> None:
        self._binding.bind_ortvalue_input(name, self._states[name])
        self._binding.bind_ortvalue_output("present." + name.partition(".")[2], present)
        self._states[name] = present

    def step(self, tokens: NDArray[np.int64]) -> NDArray[Any]:
        """Takes a vector of tokens, and gives the logits after each, until the next step."""
        total = self.length + len(tokens)
        for name, past in list(self._states.items()) if not self.shares else ():
            shape = past.shape()
            if name.startswith("past_key_values"):
                shape[2] = total
            self._bind(name, self._zeros(shape, past.element_type()))
        feeds = {"input_ids": tokens[None], "attention_mask": np.ones((1, total), np.int64)}
        if rank := self._ranks.get("position_ids"):
            feeds["position_ids"] = np.tile(np.arange(self.length, total), (3, 1, 1)[-rank:])
        for name, array in feeds.items():
            self._binding.bind_cpu_input(name, array)
        kept = len(tokens) if self.session.get_outputs()[0].shape[1] != 1 else 1
        if self._logits.shape[1] != kept:
            self._logits = logits = np.empty((1, kept, self._logits.shape[2]), self._logits_type)
            self._binding.bind_output(
                "logits", "cpu", 0, logits.dtype, logits.shape, logits.ctypes.data
            )
        self.session.run_with_iobinding(self._binding)
        self.length = total
        return np.asarray(self._logits[0])

    def rewind(self, length: int) -> None:
        """Only for timing: what the states hold is then wrong."""
        self.length = length
        for name, past in self._states.items() if not self.shares else ():
            if name.startswith("past_key_values"):
                batch, heads, _, size = past.shape()
                self._states[name] = self._zeros([batch, heads, length, size], past.element_type())
