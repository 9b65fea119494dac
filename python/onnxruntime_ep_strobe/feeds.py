"""Inputs for a model: read from a file, or generated to the sizes that the user gave."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from .errors import StrobeError
from .names import is_batch_axis
from .plain_values import plain_values
from .wording import for_the_shell

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, NodeArg

Feeds = dict[str, NDArray[Any]]

NUMPY_TENSOR = re.compile(r"tensor\((bool|u?int(8|16|32|64)|float(16)?|double)\)")

# The key of a shape that was given without a name.
ONLY_INPUT = ""

# What exporters call an axis that they have no name for. Two such axes need not be equal.
_PLACEHOLDER = re.compile(r"\W*|-1|none|unk|unknown", re.IGNORECASE)


class Remedies(Enum):
    """How the user sets a size."""

    FLAGS = auto()
    ARGUMENTS = auto()


@dataclass
class InputRequest:
    """What the user said about the inputs."""

    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    arrays: Feeds = field(default_factory=dict)
    default_dims: Mapping[str, int] = field(default_factory=dict)
    remedies: Remedies = Remedies.FLAGS


def read_arrays(path: Path) -> Feeds:
    remedy = "save the inputs by name with numpy.savez"
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except OSError as error:
        raise StrobeError(f"cannot read {path}: {error.strerror or error}; {remedy}") from error
    except MemoryError as error:
        raise StrobeError(f"the arrays in {path} do not fit in memory; use smaller ones") from error
    except Exception as error:  # Each decompressor has errors of its own, and so has the header.
        raise StrobeError(
            f"{path} is not an .npz file of plain arrays, or is damaged; {remedy}"
        ) from error


def make_feeds(session: InferenceSession, request: InputRequest) -> tuple[Feeds, list[str]]:
    """Every input of the session, and notes on the sizes that had to be assumed."""
    shapes, notes = settle_shapes(session, request)
    known = {e.name: e for e in [*session.get_inputs(), *session.get_overridable_initializers()]}
    random = np.random.default_rng(0)
    feeds = {
        name: request.arrays[name] if name in request.arrays else _fill(known[name], shape, random)
        for name, shape in shapes.items()
    }
    for name in feeds.keys() - request.arrays.keys():
        if (values := plain_values(name, feeds)) is not None:
            feeds[name][...] = values
    return feeds, notes


def settle_shapes(
    session: InferenceSession, request: InputRequest
) -> tuple[dict[str, tuple[int, ...]], list[str]]:
    required = {each.name: each for each in session.get_inputs()}
    known = required | {each.name: each for each in session.get_overridable_initializers()}
    shapes = _by_name(request.shapes, list(required))
    for name in [*shapes, *request.arrays]:
        if name not in known:
            raise StrobeError(
                f"the model has no input '{name}'; its inputs are {_listed(required)}"
            )
    named = {dim: None for each in required.values() for dim in each.shape if isinstance(dim, str)}
    for name in request.dims:
        if name not in named:
            raise StrobeError(
                f"the model has no dimension '{name}'; its named dimensions are {_listed(named)}"
            )

    for name, array in request.arrays.items():
        _check_array(known[name], array, shapes.get(name), request.remedies)
        shapes[name] = array.shape
    dims = dict(request.default_dims)
    for name, shape in shapes.items():
        dims |= _sizes_given_by(known[name], shape, request.dims)
    dims |= request.dims

    unshaped = [each for name, each in required.items() if name not in shapes]
    notes = _assume_batches(unshaped, dims)
    _require_sizes(unshaped, dims, request.remedies)
    for each in unshaped:
        sizes = [dims.get(dim, dim) for dim in each.shape]
        shapes[each.name] = tuple(size if isinstance(size, int) else 1 for size in sizes)
    return shapes, notes


def _by_name(given: Mapping[str, tuple[int, ...]], inputs: list[str]) -> dict[str, tuple[int, ...]]:
    shapes = dict(given)
    if (shape := shapes.pop(ONLY_INPUT, None)) is None:
        return shapes
    if len(inputs) != 1:
        raise StrobeError(
            f"--shape names no input, and the model's inputs are {_listed(inputs)}; "
            "write it like --shape input=1x3x224x224"
        )
    if shapes.setdefault(inputs[0], shape) != shape:
        raise StrobeError(f"--shape gives '{inputs[0]}' two values; leave one out")
    return shapes


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"


def _spelled(shape: Sequence[int | str | None]) -> str:
    return " x ".join("?" if dim is None else str(dim) for dim in shape) or "a scalar"


def _dtype(declared: NodeArg) -> np.dtype[Any]:
    element = NUMPY_TENSOR.fullmatch(declared.type)
    if element is None:
        raise StrobeError(
            f"input '{declared.name}' has the type {declared.type}, which this command cannot "
            "feed; run it from Python, inside strobe.profile(session)"
        )
    return np.dtype("float32" if element[1] == "float" else element[1])


def _check_array(
    declared: NodeArg, array: NDArray[Any], shape: tuple[int, ...] | None, remedies: Remedies
) -> None:
    wanted = _dtype(declared)
    holder = "file" if remedies is Remedies.FLAGS else "array"
    if array.dtype != wanted:
        raise StrobeError(
            f"input '{declared.name}' must be {wanted}, but the {holder} has {array.dtype}; "
            f"convert it with .astype('{wanted}')"
        )
    if shape not in (None, array.shape):
        raise StrobeError(
            f"input '{declared.name}' is {_spelled(array.shape)} in the file, which --shape "
            "contradicts; leave that flag out"
        )


def _sizes_given_by(
    declared: NodeArg, shape: tuple[int, ...], dims: Mapping[str, int]
) -> dict[str, int]:
    if not declared.shape:  # ONNX Runtime shows an unknown rank as it does a scalar.
        return {}
    wanted = [dims.get(dim, dim) for dim in declared.shape]
    if len(shape) != len(wanted) or any(
        isinstance(want, int) and want != size for want, size in zip(wanted, shape, strict=True)
    ):
        raise StrobeError(
            f"input '{declared.name}' must have the shape {_spelled(wanted)}, not {_spelled(shape)}"
        )
    return {dim: size for dim, size in zip(wanted, shape, strict=True) if _is_name(dim)}


def _is_batch_axis(declared: NodeArg, axis: int) -> bool:
    return is_batch_axis(declared.shape[axis] or "", axis, len(declared.shape))


def _is_name(dim: object) -> TypeGuard[str]:
    return isinstance(dim, str) and not _PLACEHOLDER.fullmatch(dim)


def _unsized(inputs: list[NodeArg], dims: Mapping[str, int]) -> Iterator[tuple[NodeArg, int]]:
    for each in inputs:
        for axis, dim in enumerate(each.shape):
            if not isinstance(dim, int) and dim not in dims:
                yield each, axis


def _described(
    declared: NodeArg, axis: int, remedies: Remedies = Remedies.FLAGS
) -> tuple[str, str]:
    """An axis in words, and what sets it."""
    if _is_name(dim := declared.shape[axis]):
        which, flag, name, sizes = f"dimension '{dim}'", "--dim", dim, ["N"]
    else:
        sizes = [str(size) if isinstance(size, int) else "N" for size in declared.shape]
        which, flag, name = f"axis {axis}", "--shape", declared.name
    if remedies is Remedies.FLAGS:
        remedy = f"{flag} " + for_the_shell(f"{name}={'x'.join(sizes)}")
    else:
        remedy = f"{name!r}: " + ("N" if _is_name(dim) else f"[{', '.join(sizes)}]")
    return f"{which} of input '{declared.name}'", remedy


def _assume_batches(inputs: list[NodeArg], dims: dict[str, int]) -> list[str]:
    notes = []
    for each, axis in _unsized(inputs, dims):
        if _is_batch_axis(each, axis):
            which, flag = _described(each, axis)
            notes.append(f"batch {which} is taken as 1; set it with {flag}")
            if _is_name(each.shape[axis]):
                dims[each.shape[axis]] = 1
    return notes


def _require_sizes(inputs: list[NodeArg], dims: Mapping[str, int], remedies: Remedies) -> None:
    missing: dict[object, tuple[str, str]] = {}
    for each, axis in _unsized(inputs, dims):
        if not _is_batch_axis(each, axis):
            key = each.shape[axis] if _is_name(each.shape[axis]) else (each.name, axis)
            missing.setdefault(key, _described(each, axis, remedies))
    if missing:
        *others, last = (which for which, _ in missing.values())
        settings = dict.fromkeys(remedy for _, remedy in missing.values())
        flags = " ".join(settings) if remedies is Remedies.FLAGS else f"{{{', '.join(settings)}}}"
        said = f"{', '.join(others)} and {last} have" if others else f"{last} has"
        raise StrobeError(f"{said} no size; set {'them' if others else 'it'} with {flags}")


def _fill(declared: NodeArg, shape: tuple[int, ...], random: np.random.Generator) -> NDArray[Any]:
    """Normal floats; otherwise ones, which are valid as indices, masks, sizes and divisors.

    A float that stands alone is one too, since it is a setting such as a speed or a scale.
    """
    dtype = _dtype(declared)
    try:
        if dtype.kind == "f" and shape not in ((), (1,)):
            return random.standard_normal(shape, np.float32).astype(dtype, copy=False)
        return np.ones(shape, dtype)
    except (MemoryError, ValueError) as error:
        raise StrobeError(
            f"input '{declared.name}' of shape {_spelled(shape)} does not fit in memory; "
            "use smaller sizes"
        ) from error
