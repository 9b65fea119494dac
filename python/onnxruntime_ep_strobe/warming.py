"""Making a session ready before its traffic comes."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .errors import StrobeError, reason_of
from .feeds import InputRequest, Remedies, make_feeds
from .registration import GPU_PROVIDER
from .sessions import named

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

Sizes = Mapping[str, int | Sequence[int] | NDArray[Any]]

# A GPU captures a graph when the same launches come again.
_RUNS_ON_GPU = 2
_EXAMPLE = '[{"batch_size": 1, "sequence_length": 128}]'


def warm_up(session: InferenceSession, shapes: Iterable[Sizes] | Sizes | None = None) -> None:
    """Plans, packs, compiles and tunes, by running the session with each set of sizes.

    A set gives numbers to named dimensions, and shapes or arrays to inputs. A batch that it leaves
    out is 1, and the other inputs are generated.
    """
    with named(session):
        runs = _RUNS_ON_GPU if GPU_PROVIDER in session.get_providers() else 1
    is_one = isinstance(shapes, Mapping | str) or not isinstance(shapes, Iterable)
    sets: Any = [{} if shapes is None else shapes] if is_one else shapes
    for request in [_request(sizes) for sizes in sets]:
        feeds, _ = make_feeds(session, request)
        try:
            for _run in range(runs):
                session.run(None, feeds)
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise StrobeError(
                f"the model fails while it is warmed up: {reason_of(error).rstrip('.')}; "
                "change the sizes, or give arrays for the inputs whose values matter"
            ) from error


def _request(sizes: object) -> InputRequest:
    if not isinstance(sizes, Mapping):
        raise StrobeError(f"cannot warm up for {sizes!r}; give sizes like {_EXAMPLE}")
    arrays = {name: given for name, given in sizes.items() if isinstance(given, np.ndarray)}
    shapes, dims = {}, {}
    for name, given in sizes.items():
        if isinstance(given, Sequence):
            shapes[name] = tuple(_extent(name, each) for each in given)
        elif name not in arrays:
            dims[name] = _extent(name, given)
    return InputRequest(shapes, dims, arrays, remedies=Remedies.ARGUMENTS)


def _extent(name: str, given: Any) -> int:
    if not hasattr(given, "__index__") or given < 0:
        raise StrobeError(f"the size of '{name}' must be a whole number from 0 up, not {given!r}")
    return operator.index(given)
