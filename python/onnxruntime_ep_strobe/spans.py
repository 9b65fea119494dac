"""Stretches of the user's own program, on the timeline of the Runs."""

import json
import math
import numbers
from collections.abc import Iterator
from contextlib import contextmanager

from . import library
from .errors import StrobeError


@contextmanager
def span(name: str, /, **args: object) -> Iterator[None]:
    """Marks a `with` block, or each call of a function that it decorates, in every open recording.

    The keywords are kept with it: numbers, booleans and None as they are, and all else as text.
    """
    if not isinstance(name, str):
        raise StrobeError(f'a span needs a name, as in strobe.span("page"), not {name!r}')
    text = json.dumps({key: _plain(value) for key, value in args.items()}, ensure_ascii=False)
    start_ns = library.now_ns()
    try:
        yield
    finally:
        library.add_span(name, text.encode(errors="replace"), start_ns)


def _plain(value: object) -> object:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value) if int(value).bit_length() < 64 else str(value)
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return float(value)
    return str(value)
