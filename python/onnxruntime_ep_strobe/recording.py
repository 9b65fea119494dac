"""Strobe's own trace of some sessions, started and stopped at will."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from . import introductions, library
from .errors import StrobeError
from .sessions import named

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

    from .analysis.results import Report
    from .analysis.roofline import Ceilings


class Recording:
    """What `profile` returns. Leaving its `with` block stops it."""

    def __init__(self, handle: int) -> None:
        self._handle = handle
        # Also at exit, which completes the file of one that was never stopped.
        weakref.finalize(self, library.release_recording, handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __reduce__(self) -> str:
        raise StrobeError("a recording cannot be copied or pickled; save it and pass the path")

    def stop(self) -> None:
        """Runs that end after this are left out. Stopping again does nothing."""
        introductions.awaiting_sessions.discard(self)
        library.stop_recording(self._handle)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes all that has been recorded as a trace. The recording need not have stopped."""
        library.save_recording(self._handle, path)

    def to_bytes(self) -> bytes:
        """What `save` would write, for sending to another machine."""
        with self._saved() as path:
            return path.read_bytes()

    @contextmanager
    def _saved(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as scratch:
            self.save(path := Path(scratch, "trace.json"))
            yield path

    def statistics(self) -> dict[str, Any]:
        """How much has been recorded and lost so far, and how it is timed."""
        return library.describe_recording(self._handle)

    def summary(
        self,
        *,
        warmup: int | None = None,
        ceilings: Ceilings | Literal["measure"] | None = None,
        session: int | str | None = None,
        workload: int | str | None = None,
    ) -> Report:
        """What `strobe.report` says of all that has been recorded. Printing it gives the tables."""
        from .analysis.reporting import analyse
        from .traces.trace import read_trace

        with self._saved() as path:
            trace = read_trace(path)
        trace.path = Path("the recording")
        return analyse([trace], None, warmup, ceilings, session, workload)

    def _repr_html_(self) -> str | None:
        """A notebook shows the HTML report, or with nothing to report the plain `repr`."""
        try:
            return self.summary()._repr_html_()
        except StrobeError:
            return None


def profile(
    session: InferenceSession | Iterable[InferenceSession] | None = None,
    path: str | os.PathLike[str] | None = None,
    *,
    last_runs: int | None = None,
    max_bytes: int = 64 << 20,
    save_above_ms: float | None = None,
    out: str | os.PathLike[str] | None = None,
    steps: bool = True,
) -> Recording:
    """Records every Run of a session, or of several, from now on and on any thread.

    With no session it records all that the process has, and those that it makes later. With `path`,
    the trace is written there as it grows. With `last_runs`, only so many are kept, and those
    are saved into the folder `out` after a Run that takes over `save_above_ms`. `max_bytes` caps
    the memory that records take. Without `steps`, only Runs are timed, and a GPU is left alone.
    """
    for name, value in (("last_runs", last_runs), ("max_bytes", max_bytes)):
        if value is not None and not (isinstance(value, int) and 0 < value < 2**63):
            raise StrobeError(f"{name} must be a whole number from 1 up, not {value!r}")
    _check_saving(last_runs, save_above_ms, out)
    sessions = listed_sessions(session)
    with ExitStack() as naming:
        names = [naming.enter_context(named(each, may_be_observed=True)) for each in sessions]
        for each in sessions or introductions.known_sessions():
            introductions.introduce(each)
        recording = Recording(
            library.start_recording(names, path, last_runs or 0, max_bytes, steps)
        )
    if save_above_ms is not None and out is not None:
        try:
            library.save_slow_runs(recording._handle, float(save_above_ms), out)
        except StrobeError:
            recording.stop()
            raise
    if not sessions:
        introductions.awaiting_sessions.add(recording)
    return recording


def _check_saving(last_runs: int | None, above_ms: object, out: object) -> None:
    if above_ms is None and out is None:
        return
    if last_runs is None or above_ms is None or out is None:
        raise StrobeError(
            "saving after a slow Run needs last_runs, save_above_ms and out together, such as "
            'last_runs=50, save_above_ms=200, out="slow/"'
        )
    if isinstance(above_ms, bool) or not (isinstance(above_ms, Real) and float(above_ms) >= 0):
        raise StrobeError(f"save_above_ms must be a number from 0 up, not {above_ms!r}")
    if not isinstance(out, str | os.PathLike):
        raise StrobeError(f"out must be the path of a folder, not {out!r}")


def listed_sessions(
    given: InferenceSession | Iterable[InferenceSession] | None,
) -> list[InferenceSession]:
    if given is None:
        return []
    is_many = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    sessions = list(given) if is_many else [given]
    if not sessions:
        raise StrobeError("the list of sessions is empty; leave it out to record every session")
    for each in sessions:
        if not hasattr(each, "set_ep_dynamic_options"):
            raise StrobeError(
                f"cannot record a {type(each).__name__}; give an InferenceSession, a list of them, "
                "or none to record every session"
            )
    return list({id(each): each for each in sessions}.values())
