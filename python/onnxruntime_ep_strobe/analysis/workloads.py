"""What a set of input shapes means: how many items, how large, and which phase of a decoder."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..names import CACHE, is_batch_axis

Shapes = dict[str, tuple[int, ...]]

# Beyond this many, a model's workloads are shown as ranges of sizes.
_MAX_LISTED = 16
_RANGES = 8
_INPUTS_NAMED = 3
# As exporters name the inputs of a decoder.
_TOKENS = re.compile(r"input_ids|inputs_embeds|^tokens?$")
_MASK = re.compile(r"^(decoder_)?attention_mask$")


@dataclass
class Workload:
    """The runs of one model with the same input shapes."""

    model: int
    inputs: Shapes
    # False if the trace has no inputs, so that these are the shapes of a node that stands for them.
    is_recorded: bool
    # Its batch, and what its latency is plotted against.
    items: int = 1
    size: float = 0
    size_unit: str = "elements"
    # Of a decoder: "prefill" or "decode", the tokens that are new, and those with the earlier ones.
    phase: str = ""
    tokens: int = 0
    context: int = 0
    # The share of its cache that is in use, if that has room to spare and so is updated in place.
    filled: float | None = None


def measure(workloads: list[Workload], axis_names: Mapping[str, Sequence[str]]) -> None:
    """Fills in the figures of all the workloads of one model."""
    varying = varying_inputs(workloads)
    for each in workloads:
        shapes = [each.inputs[name] for name in varying if name in each.inputs]
        each.size = each.size or max(map(math.prod, shapes or each.inputs.values()), default=0)
        if each.is_recorded:
            each.items = _items(each.inputs, axis_names)
            _find_phase(each)


def varying_inputs(workloads: Sequence[Workload]) -> list[str]:
    names = dict.fromkeys(name for each in workloads for name in each.inputs)
    return [name for name in names if len({each.inputs.get(name) for each in workloads}) > 1]


def _items(inputs: Shapes, axis_names: Mapping[str, Sequence[str]]) -> int:
    """An axis that is called the batch is surer than one that only comes first."""
    axes = [
        (label, axis, shape)
        for name, shape in inputs.items()
        for axis, label in zip(range(len(shape)), [*axis_names.get(name, ()), ""], strict=False)
    ]
    axes.sort(key=lambda each: "batch" not in each[0].lower())
    batches = (shape[axis] for label, axis, shape in axes if is_batch_axis(label, axis, len(shape)))
    return next(batches, 1)


def _find_phase(workload: Workload) -> None:
    def shapes(pattern: re.Pattern[str], least_rank: int) -> list[tuple[int, ...]]:
        found = workload.inputs.items()
        return [shape for name, shape in found if pattern.search(name) and len(shape) >= least_rank]

    tokens, caches, masks = shapes(_TOKENS, 2), shapes(CACHE, 3), shapes(_MASK, 2)
    if not tokens or not caches:
        return
    new, earlier = tokens[0][1], caches[0][-2]
    # A cache that is updated in place has its full size from the start, but the mask grows.
    workload.tokens, workload.context = new, masks[0][-1] if masks else earlier + new
    if earlier >= workload.context > 0:
        workload.filled = workload.context / earlier
    is_prompt = new > 1 or earlier == 0 or workload.context == new
    workload.phase = "prefill" if is_prompt else "decode"
    workload.size = new if is_prompt else workload.context
    workload.size_unit = "tokens of the prompt" if is_prompt else "tokens so far"


def into_ranges(workloads: list[Workload]) -> list[list[int]]:
    """The workloads that are shown as one, by model, phase and size."""
    kinds: dict[tuple[int, bool], list[int]] = {}
    for at in sorted(range(len(workloads)), key=lambda at: workloads[at].size):
        kinds.setdefault((workloads[at].model, workloads[at].phase == "decode"), []).append(at)
    ranges = []
    for (_, is_decode), members in sorted(kinds.items()):
        # A decoder has a new shape for every token, and they differ little.
        if len(members) <= (1 if is_decode else _MAX_LISTED):
            ranges += [[at] for at in members]
            continue
        low, high = (math.log1p(workloads[at].size) for at in (members[0], members[-1]))
        # Each range spans the same ratio of sizes. Those of a decoder are at most twofold.
        count = min(_RANGES, math.ceil((high - low) / math.log(2))) if is_decode else _RANGES
        parts: dict[int, list[int]] = {}
        for at in members:
            place = (math.log1p(workloads[at].size) - low) / (high - low or 1)
            parts.setdefault(min(int(place * count), count - 1), []).append(at)
        ranges += parts.values()
    return ranges


def bounds(members: Sequence[Workload]) -> tuple[Shapes, Shapes]:
    """The least and the greatest extent of each axis."""
    low, high = {}, {}
    for name, first in members[0].inputs.items():
        shapes = {each.inputs.get(name, first) for each in members}
        extents = list(zip(*(shape for shape in shapes if len(shape) == len(first)), strict=True))
        low[name], high[name] = tuple(map(min, extents)), tuple(map(max, extents))
    return low, high


def spelled(members: Sequence[Workload], telling: Sequence[str]) -> str:
    """Such as "input_ids 8x16-24". It names the inputs `telling`, but each shape only once."""
    low, high = bounds(members)
    texts: dict[str, str] = {}
    for name in [name for name in telling if name in low] or low:
        if members[0].phase and CACHE.search(name) and any(map(_MASK.search, low)):
            continue
        extents = zip(low[name], high[name], strict=True)
        shape = "x".join(str(a) if a == b else f"{a}-{b}" for a, b in extents)
        texts.setdefault(shape or "scalar", name)
    named = [f"{name} {shape}" for shape, name in texts.items()]
    text = ", ".join(named[:_INPUTS_NAMED] + ["..."] * (len(named) > _INPUTS_NAMED))
    return f"{members[0].phase}: {text}" if members[0].phase else text or "all runs"
