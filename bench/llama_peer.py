"""llama.cpp as a peer. llama-cpp-python builds it for this processor, and only its bare C
functions are called, since its own classes copy logits and keep books in Python."""

import functools
import importlib
import logging
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


@functools.cache
def _library() -> Any:
    library = importlib.import_module("llama_cpp")
    logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
    library.llama_backend_init()
    return library


def version() -> str:
    return f"llama-cpp-python {_library().__version__}"


@functools.cache
def _model(path: Path) -> Any:
    llama = _library()
    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    if not model:
        raise RuntimeError(f"llama.cpp cannot load {path}")
    return model


class LlamaDecoder:
    """One sequence, with a cache for `capacity` tokens in the ggml type `cache`, such as F16."""

    def __init__(self, path: Path, threads: int, capacity: int, flash: bool, cache: str) -> None:
        self._llama = llama = _library()
        settings = llama.llama_context_default_params()
        settings.n_ctx = capacity
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash)
        settings.type_k = settings.type_v = getattr(llama, f"GGML_TYPE_{cache}")
        settings.no_perf = True
        self._context = llama.llama_init_from_model(_model(path), settings)
        if not self._context:
            raise RuntimeError("llama.cpp refuses these settings")
        weakref.finalize(self, llama.llama_free, self._context)
        self._memory = llama.llama_get_memory(self._context)
        self._vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(_model(path)))
        self._length = 0

    def __call__(self, past: int, tokens: list[int]) -> NDArray[Any]:
        """The logits after `tokens`, which follow the first `past`. Valid until the next call."""
        llama = self._llama
        if past < self._length:
            llama.llama_memory_seq_rm(self._memory, 0, past, -1)
        array = (llama.llama_token * len(tokens))(*tokens)
        if status := llama.llama_decode(
            self._context, llama.llama_batch_get_one(array, len(array))
        ):
            raise RuntimeError(f"llama_decode failed with status {status}")
        self._length = past + len(tokens)
        logits = llama.llama_get_logits_ith(self._context, -1)
        return np.ctypeslib.as_array(logits, (self._vocabulary,))
