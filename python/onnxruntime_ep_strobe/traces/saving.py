"""The files of the traces that commands make."""

import itertools
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import StrobeError
from ..replacing import replacing
from .native import parse

_TAIL = 64


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StrobeError(
            f"cannot write to {folder}: {error.strerror}; choose another folder with --out"
        ) from error


def reserve_trace(folder: Path, stem: str) -> Path:
    """An empty file with a number that no trace of this name has, in any of its processes."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        taken = {each.name.removesuffix(".json").rpartition(".")[0] for each in folder.iterdir()}
        for number in itertools.count(1):
            path = folder / f"{stem}-{number}.json"
            with suppress(FileExistsError):
                if path.stem not in taken:
                    path.touch(exist_ok=False)
                    break
    return path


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
