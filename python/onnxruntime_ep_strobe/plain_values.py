"""Values for the generated inputs whose names say what they mean."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .names import CACHE

_COMMONEST_SAMPLE_RATE = 16_000
_MAX_SETTINGS = 8
_LENGTHS = re.compile(r"(?:(.*?)[_.]?)(?:seq_?)?(?:lens?|lengths?)")


def plain_values(name: str, feeds: Mapping[str, NDArray[Any]]) -> ArrayLike | None:
    """None if the name says nothing. Only the shapes of the `feeds` are read."""
    array, lower = feeds[name], name.lower()
    if array.dtype.kind == "f":
        # A voice's speed and noise: random ones would be negative, or stretch the audio.
        is_setting = array.ndim == 1 and array.size <= _MAX_SETTINGS
        return 1 if is_setting and re.search("scale|speed|temperature", lower) else None
    if array.dtype.kind not in "iu" or array.dtype.itemsize < 4:
        return None
    sequences = {key: each.shape for key, each in feeds.items() if each.ndim > 1 and key != name}
    caches = [shape[-2] for key, shape in sequences.items() if CACHE.search(key) and len(shape) > 2]
    earlier = caches[0] if caches else 0
    if re.fullmatch(r"(position|pos)_ids", lower) and array.ndim:
        return earlier + np.arange(array.shape[-1])
    if re.fullmatch(r"sr|sampl(e|ing)_rate", lower):
        return _COMMONEST_SAMPLE_RATE
    if array.ndim > 1 and array.shape[1:] != (1,):
        return None
    fresh = {key: shape for key, shape in sequences.items() if not CACHE.search(key)}
    if not (length := _LENGTHS.fullmatch(lower)) or re.search("max|min|past|pen", lower):
        return None
    owners = [
        shape for key, shape in fresh.items() if length[1] and key.lower().startswith(length[1])
    ]
    owners = owners or [shape for shape in fresh.values() if shape[:1] == array.shape[:1]]
    if not owners:
        return None
    # Features are batch, time, width or else batch, width, time, and the lesser suits both.
    shape: tuple[int, ...] = owners[0]
    is_plain = len(shape) == 2 or shape[1] == 1
    return (shape[-1] if is_plain else min(shape[1:])) + (earlier if "total" in lower else 0)
