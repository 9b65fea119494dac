"""Telling the recorder what ONNX Runtime tells no provider: a session's threads and modules."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakSet

from .errors import StrobeError
from .library import SESSION_FACTS_KEY

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

# In the metadata of a compiled model, whose nodes have none.
MODULES_KEY = "strobe.modules"

# A file starts with its nodes, and the exporter gives nearly every one of them this metadata.
_BYTES_SEARCHED = 4 << 20
_SIGNS_OF_MODULES = (b"pkg.torch.onnx.name_scopes", b"\n\tnamespace\x12")

# The open recordings of every session.
awaiting_sessions: WeakSet[object] = WeakSet()

_is_introduced: WeakKeyDictionary[InferenceSession, bool] = WeakKeyDictionary()


def known_sessions() -> list[InferenceSession]:
    # Unlike a loop over it, this copies in one step, while other threads may be adding.
    return [session for each in _is_introduced.keyrefs() if (session := each()) is not None]


def note_new(session: InferenceSession) -> None:
    """Reading a model's modules is slow, so it waits until the session is recorded."""
    _is_introduced[session] = False
    if awaiting_sessions:
        introduce(session)


def introduce(session: InferenceSession) -> None:
    if _is_introduced.get(session):
        return
    _is_introduced[session] = True
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    facts: dict[str, object] = {
        "threads": session.get_session_options().intra_op_num_threads,
        "cores": cores,
    }
    # The file may have gone since the session was made.
    with contextlib.suppress(OSError, StrobeError, ValueError):
        saved = session.get_modelmeta().custom_metadata_map.get(MODULES_KEY)
        model = session._model_bytes or Path(session._model_path)
        if modules := json.loads(saved) if saved else modules_of(model):
            facts["modules"] = modules
    session.set_ep_dynamic_options({SESSION_FACTS_KEY: json.dumps(facts)})


def modules_of(model: bytes | Path) -> dict[str, str]:
    if isinstance(model, Path):
        with model.open("rb") as file:
            start = file.read(_BYTES_SEARCHED)
    else:
        start = model[:_BYTES_SEARCHED]
    if not any(sign in start for sign in _SIGNS_OF_MODULES):
        return {}
    from .graphs.exported_modules import exported_modules
    from .graphs.model import Graph, load_structure

    return exported_modules(Graph(load_structure(model)))
