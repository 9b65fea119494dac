"""`strobe check`: a model's numbers on Strobe or another provider, against ORT's CPU provider."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from ..errors import StrobeError
from ..feeds import InputRequest, make_feeds
from ..graphs.fixed_noise import FIRST_OPSET, fix_noise, is_random
from ..graphs.model import ModelSource, every_node, load_structure
from ..model_source import locate
from ..providers import ORT_CPU, provider_named
from ..wording import plural
from .bisection import Culprit, Search
from .engines import Engines, outputs_of
from .non_finite import first_beyond_float16, first_non_finite
from .pieces import Pieces, reduced_accuracy
from .tensors import Difference, Values, compare, describe_non_finite, is_finite

# Ten times what rounding alone leaves at the end of a deep network. Halves and TF32 keep 10 bits.
_TOLERANCE_OF_FLOATS = 1e-3
_TOLERANCE_OF_HALVES = 2e-2
_TOLERANCE_OF_BFLOAT16 = 0.1  # It keeps 7.
# An activation that falls on the other side of a step moves by 1/255 of its range, and spreads.
_TOLERANCE_OF_QUANTISED = 0.1

# Beyond this, a difference is not put down to TF32 whatever the inputs are.
_MAX_FROM_TF32 = 0.1

_LEVEL_OF_INT8 = 4


@dataclass(repr=False)
class Check:
    """docs/comparing.md describes each field."""

    passed: bool
    model: str
    device: str
    inputs: dict[str, tuple[int, ...]]
    tolerance: float
    outputs: list[Difference]
    culprit: Culprit | None
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return asdict(self)

    def __repr__(self) -> str:
        from ..display.terminal import as_text
        from .text import print_check

        return as_text(lambda page: print_check(page, self))


def check(
    model: ModelSource,
    feeds: Mapping[str, ArrayLike] | None = None,
    *,
    device: str = "auto",
    provider: str | None = None,
    dims: Mapping[str, int] | None = None,
    tolerance: float | None = None,
    optimise: bool = False,
    **provider_options: str | int | bool,
) -> Check:
    """Compares `model` on Strobe, or on `provider`, with ONNX Runtime's CPU provider.

    If they differ, or a value is not finite, the result names the first node at fault. Inputs that
    `feeds` lacks are generated, with the sizes in `dims`. `tolerance` is the largest difference
    allowed, as a share of a tensor's largest value. `optimise` lets ONNX Runtime's optimiser go
    first on both sides, for a model that needs it.
    """
    arrays = {name: np.asarray(value) for name, value in (feeds or {}).items()}
    request = InputRequest(arrays=arrays, dims=dims or {})
    name = "the model" if isinstance(model, bytes) else str(model)
    source = locate(model)
    engines = Engines(
        source, device, provider and provider_named(provider), provider_options, optimise
    )
    return examine(source, name, request, engines, tolerance)


def examine(
    model: ModelSource,
    name: str,
    request: InputRequest,
    engines: Engines,
    tolerance: float | None,
    on_probe: Callable[[int], None] = lambda count: None,
) -> Check:
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise StrobeError(f"the tolerance cannot be {tolerance}; give a number such as 1e-3")
    proto = load_structure(model)
    reference = engines.reference(model)
    feeds, warnings = make_feeds(reference, request)
    expected = outputs_of(reference, feeds)
    if not expected:
        raise StrobeError(f"{name} has no output that is a tensor NumPy can hold; add a Cast")
    skipped = [each.name for each in reference.get_outputs() if each.name not in expected]
    del reference

    engines.settle_external_data(proto)
    if fixed := fix_noise(proto):
        model = proto.SerializeToString()
        expected = outputs_of(engines.reference(model), feeds)
        warnings.append(f"both sides read the same stored noise for {plural(fixed, 'random node')}")
    elif any(map(is_random, every_node(proto))):
        warnings.append(
            f"each side draws its own random numbers; convert the model to opset {FIRST_OPSET} or "
            "newer, and both get the same"
        )
    pieces = Pieces(proto)
    # Against itself, ORT's CPU provider rounds alike on both sides.
    levels = [] if engines.provider == ORT_CPU else reduced_accuracy(proto)
    everything: Values = {}
    if pieces.nodes:
        everything = outputs_of(engines.reference(pieces.with_every_tensor(bool(levels))), feeds)
    if levels:
        as_saved, expected = expected, {key: everything.get(key, expected[key]) for key in expected}
        warnings.append(_explain_accuracy(levels, as_saved, expected))

    def compared(side: Engines, given: float | None) -> tuple[Values, list[Difference], float]:
        allowed = _default_tolerance(pieces, everything, side) if given is None else given
        got = side.run(model, feeds).values
        return got, [compare(key, got[key], expected[key], allowed) for key in expected], allowed

    # Made-up floats, such as a decoder's cache, may magnify rounding as no real ones do.
    may_spare_tf32 = tolerance is None and any(
        array.dtype.kind == "f" and key not in request.arrays for key, array in feeds.items()
    )
    got, outputs, tolerance = compared(engines, tolerance)
    if may_spare_tf32 and (exact := engines.without_tf32()) and _differ_mildly(outputs):
        again = compared(exact, None)
        if all(each.agrees for each in again[1]):
            warnings.append(
                f"TF32 moves the outputs by {max(each.error or 0 for each in outputs):.2g} on "
                "these generated inputs, so the verdict is that of use_tf32=0; to judge TF32, give "
                "real ones with --inputs"
            )
            got, outputs, tolerance = again
    search = Search(pieces, feeds, everything, engines.run, tolerance, on_probe)
    culprit = None
    if engines.precision == "fp16" and pieces.nodes and not all(each.agrees for each in outputs):
        own = engines.run(pieces.with_every_tensor(), feeds).values
        culprit = first_beyond_float16(pieces.nodes, own, feeds | everything)
    culprit = culprit or _find_culprit(search, _sources(feeds, proto), got, outputs, warnings)
    for each in outputs:
        if each.agrees and not is_finite(got[each.tensor]):
            each.problem = f"has {describe_non_finite(got[each.tensor])}, as has the reference"

    agree = all(each.agrees for each in outputs)
    if culprit and agree:
        warnings.append("the outputs agree, so both providers overflow alike or both hide it")
    if not (culprit or agree):
        warnings.append("no node is to blame: the reference itself varies from session to session")
    if skipped:
        warnings.append(f"NumPy cannot hold {', '.join(skipped)}, so that is not compared")
    return Check(
        passed=agree and not culprit,
        model=name,
        device=engines.name,
        inputs={key: array.shape for key, array in feeds.items()},
        tolerance=tolerance,
        outputs=outputs,
        culprit=culprit,
        warnings=engines.notes + warnings,
    )


def _find_culprit(
    search: Search, sources: Values, got: Values, outputs: list[Difference], warnings: list[str]
) -> Culprit | None:
    """The first value that is not finite, on either side, comes before any mere difference."""
    pieces, reference = search.pieces, search.reference
    spoilt = [first_non_finite(pieces.nodes, sources | reference, pieces.outputs)]
    if any(not is_finite(got[key]) and is_finite(reference.get(key, got[key])) for key in got):
        own = search.run(pieces.with_every_tensor(), search.feeds).values
        if found := first_non_finite(pieces.nodes, sources | own, pieces.outputs):
            if is_finite(reference[found[1].tensor]):
                found[1].explanation += ". The reference is finite there"
        else:  # It takes a fusion, which making every tensor an output undoes.
            found = replace(search, tolerance=math.inf).first_divergence()
        spoilt.append(found)
    first = min(filter(None, spoilt), key=lambda each: each[0], default=None)
    differing = None if all(each.agrees for each in outputs) else search.first_divergence()
    if first and differing and differing[0] < first[0]:
        earlier = differing[1]
        warnings.append(
            f"before that, at node '{earlier.node}' ({earlier.op}), {earlier.explanation}"
        )
    return chosen[1] if (chosen := first or differing) else None


def _differ_mildly(outputs: list[Difference]) -> bool:
    errors = [each.error for each in outputs if not each.agrees]
    return bool(errors) and all(each is not None and each <= _MAX_FROM_TF32 for each in errors)


def _explain_accuracy(levels: list[onnx.AttributeProto], as_saved: Values, exact: Values) -> str:
    errors = [compare(key, as_saved[key], want, 0).error or 0 for key, want in exact.items()]
    level = max(each.i for each in levels)
    return (
        f"accuracy_level={level} on {plural(len(levels), 'MatMulNBits node')} lets ORT round "
        f"activations to {8 if level == _LEVEL_OF_INT8 else 16} bits, which makes it the less "
        f"exact side: that alone moves its outputs by {max(errors):.2g}. It is no fault, so the "
        "reference is ORT without that rounding"
    )


def _default_tolerance(pieces: Pieces, tensors: Values, side: Engines) -> float:
    if any(node.op.endswith("QuantizeLinear") for node in pieces.nodes):
        return _TOLERANCE_OF_QUANTISED
    if side.precision == "bf16":
        return _TOLERANCE_OF_BFLOAT16
    in_halves = side.precision == "fp16" or any(x.dtype == np.float16 for x in tensors.values())
    return _TOLERANCE_OF_HALVES if in_halves or side.uses_tf32 else _TOLERANCE_OF_FLOATS


def _sources(feeds: Values, model: onnx.ModelProto) -> Values:
    """The inputs and the scalar constants, which are what else may be infinite or zero."""
    stored = [(each.name, each) for each in model.graph.initializer]
    for node in model.graph.node:
        stored += [(node.output[0], a.t) for a in node.attribute if node.op_type == "Constant"]
    scalars = {
        name: onnx.numpy_helper.to_array(each)
        for name, each in stored
        if each.data_type and math.prod(each.dims) == 1 and not each.external_data
    }
    return scalars | feeds
