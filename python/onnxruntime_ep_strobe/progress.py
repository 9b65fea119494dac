"""Progress on standard error: a bar on a terminal, and an occasional line in a log."""

import sys
import time
from collections.abc import Iterator
from typing import Self

import rich.progress
from rich.console import Console

_SECONDS_BETWEEN_FRAMES = 0.1
_SECONDS_BETWEEN_LINES = 2.0


class Progress:
    """Draws only between runs. A drawing thread would take a core from the model being timed."""

    def __init__(self) -> None:
        self._bar = None
        if sys.stderr.isatty():
            self._bar = rich.progress.Progress(
                console=Console(stderr=True), auto_refresh=False, transient=True
            )
        self._shown_at = time.monotonic()

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
            self._bar.console.show_cursor()  # Ctrl-C may leave no time to bring it back.
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar:
            self._bar.stop()

    def stage(self, label: str) -> None:
        """Starts work of unknown length."""
        self._start(label, None)

    def count(self, label: str, total: int) -> Iterator[int]:
        """Yields 0 to `total` - 1, showing how far it has come."""
        self._start(label, total)
        for done in range(total):
            yield done
            if self._bar and self._is_due(_SECONDS_BETWEEN_FRAMES):
                self._bar.update(self._bar.task_ids[0], completed=done + 1, refresh=True)
            elif not self._bar and self._is_due(_SECONDS_BETWEEN_LINES):
                print(f"{label}: {done + 1} of {total}", file=sys.stderr)

    def _start(self, label: str, total: int | None) -> None:
        if self._bar:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
            self._bar.add_task(label, total=total)

    def _is_due(self, seconds: float) -> bool:
        now = time.monotonic()
        if now - self._shown_at < seconds:
            return False
        self._shown_at = now
        return True
