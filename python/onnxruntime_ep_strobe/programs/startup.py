"""What each process under `strobe run` does: it records itself, and the first one reports."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import json
import mmap
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NoReturn, TypedDict

from ..errors import StrobeError
from ..recording import Recording, profile
from ..wording import printable
from .installing import LOAD_SPAN, put_in_place

# site/sitecustomize.py knows this name too.
SETTINGS_VARIABLE = "STROBE_RUN"

_WORTH_KEEPING = re.compile(rf'"cat":"Run"|"cat":"Span","name":"(?!{LOAD_SPAN}")'.encode())


class Settings(TypedDict):
    device: str
    observe: bool
    options: dict[str, str]
    # The first process's. The others' have their process IDs before the ending.
    trace: str
    # The flags of `strobe report`. Only the first process gets them.
    report: list[str] | None


class _Process:
    def __init__(self) -> None:
        self.settings: Settings = json.loads(os.environ[SETTINGS_VARIABLE])
        os.environ[SETTINGS_VARIABLE] = json.dumps(self.settings | {"report": None})
        self._first = Path(self.settings["trace"])
        self._recording: Recording | None = None
        self._record()
        atexit.register(self._finish)
        self._exit, os._exit = os._exit, self._finish_and_exit  # As forked workers end.
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._after_fork)

    def _record(self) -> None:
        names = (f".{os.getpid()}{f'-{n}' if n else ''}.json" for n in itertools.count())
        own = (path for name in names if not (path := self._first.with_suffix(name)).exists())
        try:
            self._recording = profile(path=next(own) if self._is_child else self._first)
        except StrobeError as error:
            self._recording = None
            _say(f"process {os.getpid()} is not recorded: {error}")

    @property
    def _is_child(self) -> bool:
        return self.settings["report"] is None

    def _after_fork(self) -> None:
        self.settings["report"] = None
        self._record()

    def _finish_and_exit(self, status: int) -> NoReturn:
        try:
            self._finish()
        finally:
            self._exit(status)

    def _finish(self) -> None:
        recording, self._recording = self._recording, None
        if recording is None:
            return
        try:
            recording.stop()
        except StrobeError as error:
            _say(str(error))
        if (flags := self.settings["report"]) is not None:
            with contextlib.suppress(KeyboardInterrupt):
                _report(self._first, flags)


@cache
def start_recording() -> _Process:
    return _Process()


def take_sessions() -> None:
    if SETTINGS_VARIABLE in os.environ or start_recording.cache_info().currsize:
        settings = start_recording().settings
        put_in_place(settings["device"], settings["observe"], settings["options"])


def _say(message: str) -> None:
    """To the process's own standard error, whatever the program has made of `sys.stderr`."""
    with contextlib.suppress(OSError):
        os.write(2, f"strobe: {printable(message)}\n".encode())


def _holds(trace: Path, pattern: re.Pattern[bytes]) -> bool:
    with trace.open("rb") as file, contextlib.suppress(ValueError):  # It may be empty.
        return bool(pattern.search(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
    return False


def _is_running(process: int) -> bool:
    """Windows removes no file that is open, so there it need not be known."""
    with contextlib.suppress(OSError):
        if sys.platform != "win32":
            os.kill(process, 0)
            return True
    return False


def _report(first: Path, flags: list[str]) -> None:
    traces = []
    named = re.compile(rf"{re.escape(first.stem)}(?:\.(\d+)(?:-\d+)?)?\.json")
    with contextlib.suppress(OSError):  # The program may have removed the folder.
        for path in sorted(first.parent.iterdir(), key=lambda each: (each != first, each)):
            if not (name := named.fullmatch(path.name)):
                continue
            if _holds(path, _WORTH_KEEPING):
                traces.append(path)
            elif not (name[1] and _is_running(int(name[1]))):
                with contextlib.suppress(OSError):
                    path.unlink()
    if not any(_holds(path, re.compile(b'"cat":"Run"')) for path in traces):
        _say("no Run of a model was recorded, so there is no report")
        return
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # It may be closed, or the program's own object.
            stream.flush()
    # In a process of its own, since the program may have left this one in any state.
    subprocess.run(
        [sys.executable, "-P", "-m", "onnxruntime_ep_strobe", "report", *flags, "--", *traces],
        stdin=subprocess.DEVNULL,
        stdout=2,
        env={key: value for key, value in os.environ.items() if key != SETTINGS_VARIABLE},
        check=False,
    )
    if "--json" not in flags:
        others = f", and {len(traces) - 1} more beside it" if len(traces) > 1 else ""
        _say(f"the trace is {traces[0]}{others}")
