"""Changing a trace that `strobe profile` has just made."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from ..replacing import replacing
from .native import parse

_TAIL = 64


def append_note(path: Path, name: str, args: Mapping[str, object]) -> None:
    """Adds an event at the end of a trace of either format that has at least one."""
    event = {"cat": "Api", "pid": 0, "tid": 0, "dur": 0, "ts": 0, "ph": "X", "name": name}
    with path.open("r+b") as file:
        start = file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL))
        events, bracket, rest = file.read().rpartition(b"]")
        file.seek(start + len(events.rstrip()))
        file.write(b",\n" + json.dumps(event | {"args": args}).encode() + b"\n" + bracket + rest)


def copy_repaired(source: Path, target: Path) -> None:
    """Copies a profile of ONNX Runtime's so that it is valid JSON, whatever its nodes' names."""
    with replacing(target) as draft, draft.open("wb") as file:
        parse(source, lambda event: file.write((b",\n" if file.tell() else b"[\n") + event))
        file.write(b"\n]\n")
