"""Inputs for a model: read from a file, or generated to the sizes that the user gave."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .errors import StrobeError
from .wording import for_the_shell

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, NodeArg

Feeds = dict[str, NDArray[Any]]

NUMPY_TENSOR = re.compile(r"tensor\((bool|u?int(8|16|32|64)|float(16)?|double)\)")


@dataclass
class InputRequest:
    """What the user said about the inputs."""

    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    arrays: Feeds = field(default_factory=dict)
    default_dims: Mapping[str, int] = field(default_factory=dict)


def read_arrays(path: Path) -> Feeds:
    remedy = "save the inputs by name with numpy.savez"
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except OSError as error:
        raise StrobeError(f"cannot read {path}: {error.strerror or error}; {remedy}") from error
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise StrobeError(f"{path} is not an .npz file of plain arrays; {remedy}") from error


def make_feeds(session: InferenceSession, request: InputRequest) -> tuple[Feeds, list[str]]:
    """Every input of the session, and notes on the sizes that had to be assumed."""
    required = {each.name: each for each in session.get_inputs()}
    known = required | {each.name: each for each in session.get_overridable_initializers()}
    for name in [*request.shapes, *request.arrays]:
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

    shapes = dict(request.shapes)
    for name, array in request.arrays.items():
        _check_array(known[name], array, shapes.get(name))
        shapes[name] = array.shape
    dims = dict(request.default_dims)
    for name, shape in shapes.items():
        dims |= _sizes_given_by(known[name], shape, request.dims)
    dims |= request.dims

    notes: list[str] = []
    for name, each in required.items():
        if name not in shapes:
            shapes[name] = tuple(_size(each, axis, dims, notes) for axis in range(len(each.shape)))
    random = np.random.default_rng(0)
    return {
        name: request.arrays[name] if name in request.arrays else _fill(known[name], shape, random)
        for name, shape in shapes.items()
    }, notes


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


def _check_array(declared: NodeArg, array: NDArray[Any], shape: tuple[int, ...] | None) -> None:
    wanted = _dtype(declared)
    if array.dtype != wanted:
        raise StrobeError(
            f"input '{declared.name}' must be {wanted}, but the file has {array.dtype}; "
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
    return {dim: size for dim, size in zip(wanted, shape, strict=True) if isinstance(dim, str)}


def _is_batch_axis(declared: NodeArg, axis: int) -> bool:
    name = (declared.shape[axis] or "").lower()
    leads = axis == 0 and len(declared.shape) > 1
    return "batch" in name or (leads and not re.search("seq|len|time|frame|token", name))


def _size(declared: NodeArg, axis: int, dims: dict[str, int], notes: list[str]) -> int:
    dim: int | str | None = declared.shape[axis]
    if isinstance(dim, int):
        return dim
    if dim in dims:
        return dims[dim]
    if dim:
        which, flag = f"dimension '{dim}'", "--dim " + for_the_shell(f"{dim}=N")
    else:
        example = "x".join(str(size) if isinstance(size, int) else "N" for size in declared.shape)
        which, flag = (
            f"axis {axis}",
            "--shape " + for_the_shell(f"{declared.name}={example}"),
        )
    if not _is_batch_axis(declared, axis):
        raise StrobeError(f"{which} of input '{declared.name}' has no size; set it with {flag}")
    notes.append(f"batch {which} of input '{declared.name}' is taken as 1; set it with {flag}")
    if dim:
        dims[dim] = 1
    return 1


def _fill(declared: NodeArg, shape: tuple[int, ...], random: np.random.Generator) -> NDArray[Any]:
    """Normal floats; otherwise ones, which are valid as indices, masks, sizes and divisors."""
    dtype = _dtype(declared)
    try:
        if dtype.kind == "f":
            return random.standard_normal(shape, np.float32).astype(dtype, copy=False)
        return np.ones(shape, dtype)
    except (MemoryError, ValueError) as error:
        raise StrobeError(
            f"input '{declared.name}' of shape {_spelled(shape)} does not fit in memory; "
            "use smaller sizes"
        ) from error
