"""What differs between two reports apart from their times, and so weakens a comparison."""

from dataclasses import dataclass

from ..wording import listed
from .noise import ENOUGH_RUNS
from .pairing import Pair, PairedRuns
from .results import Report

# Of a side's runs. Traffic that is not replayed has a few shapes of its own.
_MAX_UNPAIRED = 0.1


@dataclass
class Setting:
    name: str
    a: str
    b: str
    model: str


def _settings(side: Report, model: int) -> dict[str, str]:
    header = side.evidence.traffic.models[model].sessions[0].trace.header
    libraries = header.child("libraries")
    versions = {"strobe": header.text("version")} | {
        name: libraries.text(name) for name in libraries
    }
    known = {f"{name} version": version for name, version in versions.items() if version}
    return side.sessions[model].settings | known


def find_settings(before: Report, after: Report, models: list[tuple[int, int]]) -> list[Setting]:
    """Those that both sides state, with different values."""
    found = []
    for mine, theirs in models:
        a, b = _settings(before, mine), _settings(after, theirs)
        model = before.sessions[mine].model
        found += [
            Setting(name, a[name], b[name], model) for name in a if b.get(name, a[name]) != a[name]
        ]
    return found


def _different_shapes(before: Report, after: Report, pairs: list[Pair]) -> str | None:
    workloads = before.evidence.traffic.workloads, after.evidence.traffic.workloads
    for pair in pairs:
        mine, theirs = workloads[0][pair.a[0]], workloads[1][pair.b[0]]
        if pair.is_forced or pair.per_item:
            shapes = [(name, shape, theirs.inputs.get(name)) for name, shape in mine.inputs.items()]
            changed = [
                f"{name} is {list(a)} and {list(b)}" for name, a, b in shapes if b and a != b
            ]
            remedy = "; times are compared for each item" if pair.per_item else ""
            return (listed(changed) or "no workload is on both sides") + remedy
    if len(pairs) > 1 or (before.inputs and after.inputs):
        return None
    # Only steps that are the same on both sides are sure to write the same tensor.
    written = {(step.name, step.provider, *step.nodes): step.shape for step in before.steps}
    for step in after.steps:
        shape = written.get((step.name, step.provider, *step.nodes))
        if shape and step.shape and shape != step.shape:
            return f"{step.chief or step.name} gives {shape} and {step.shape}"
    return None


def weaknesses(
    before: Report,
    after: Report,
    models: list[tuple[int, int]],
    pairs: list[Pair],
    runs: tuple[PairedRuns, PairedRuns],
    settings: list[Setting],
) -> list[str]:
    warnings = []
    hosts = [listed(sorted({each.host for each in s.traces} - {""})) for s in (before, after)]
    for what, (a, b) in {
        "devices": (before.device, after.device),
        "hosts": hosts,
        "ways of timing steps": (before.timing, after.timing),
    }.items():
        if a and b and a != b:
            warnings.append(f"the {what} differ: {a} and {b}")
    if said := dict.fromkeys(f"{each.name} is {each.a} and {each.b}" for each in settings):
        warnings.append(f"the settings differ: {', '.join(said)}")
    if shapes := _different_shapes(before, after, pairs):
        warnings.append(f"the shapes differ: {shapes}")
    counts = [int((each.pair >= 0).sum()) for each in runs]
    for at, (name, side) in enumerate((("A", before), ("B", after))):
        timed = set(side.evidence.traffic.model[side.evidence.traffic.chosen].tolist())
        if alone := sorted(timed - {pair[at] for pair in models}):
            only = listed([side.sessions[each].model for each in alone])
            warnings.append(f"only {name} ran {only}, which the verdict leaves out")
        elif counts[at] < (1 - _MAX_UNPAIRED) * side.timed_runs:
            warnings.append(
                f"only {counts[at]} of {name}'s {side.timed_runs} runs have their shapes on the "
                "other side, and the verdict is of those; replay the same traffic"
            )
    if min(counts) < ENOUGH_RUNS:
        warnings.append(
            f"with {counts[0]} and {counts[1]} timed run(s) the spread is unknown, "
            f"so a wide one is assumed; record at least {ENOUGH_RUNS} on each side"
        )
    for name, side in (("A", before), ("B", after)):
        warnings += [f"{name}: {warning}" for warning in side.warnings]
    return warnings
