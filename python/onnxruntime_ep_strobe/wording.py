"""Figures and lists as they appear in sentences."""

import shlex
import subprocess
import sys
from collections.abc import Sequence

_MAX_LISTED = 3


def duration(microseconds: float) -> str:
    """With three significant digits, in the unit that suits."""
    size = abs(microseconds)
    scale, unit = (1, "us") if size < 1e3 else (1e3, "ms") if size < 1e6 else (1e6, "s")
    decimals = 2 if size < 10 * scale else 1 if size < 100 * scale else 0
    return f"{microseconds / scale:.{decimals}f} {unit}"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], separator: str = ", ") -> str:
    more = f" and {len(items) - _MAX_LISTED} more" if len(items) > _MAX_LISTED else ""
    return separator.join(items[:_MAX_LISTED]) + more


def for_the_shell(argument: str) -> str:
    """Quoted if it has to be. cmd.exe knows only double quotes."""
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join([argument])


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that a name cannot steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def volume(count: float) -> str:
    """Bytes, with three significant digits in the decimal unit that suits."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"
