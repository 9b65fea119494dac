"""Ctrl-C for the commands. Python hears it only between native calls, and a Run may be long."""

import contextlib
import os
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

INTERRUPTED = 130

# What the command gets to unwind by itself, and then what tidying up for it gets.
_GRACE_SECONDS = 0.3

_pending: list[Callable[[], object]] = []
_is_watching = threading.Event()


def watch() -> None:
    """From now on Ctrl-C ends the process, whatever its main thread is doing."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return  # As in a shell's background job, which ignores it.
    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach())
    threading.Thread(target=_end_when_interrupted, args=(heard,), daemon=True).start()
    _is_watching.set()


def _end_when_interrupted(signals: socket.socket) -> None:
    while signals.recv(1) != bytes([signal.SIGINT]):
        pass
    time.sleep(_GRACE_SECONDS)
    threading.Timer(_GRACE_SECONDS, os._exit, [INTERRUPTED]).start()
    for tidy in _pending[::-1]:
        with contextlib.suppress(Exception):
            tidy()
    os._exit(INTERRUPTED)


@contextlib.contextmanager
def finally_call(tidy: Callable[[], object]) -> Iterator[None]:
    """Calls `tidy` when the block is left, or when Ctrl-C ends the process inside it, or both."""
    _pending.append(tidy)
    try:
        yield
    finally:
        try:
            tidy()
        finally:
            _pending.remove(tidy)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with finally_call(folder.cleanup):
        yield Path(folder.name)


@contextlib.contextmanager
def left_to_the_system() -> Iterator[None]:
    """For a native call that lets no other thread of Python's run. Nothing is tidied up."""
    if not _is_watching.is_set():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
