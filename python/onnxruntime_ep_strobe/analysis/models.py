"""Which sessions of some traces ran the same model."""

from collections import Counter
from dataclasses import dataclass
from pathlib import PureWindowsPath

from ..traces.trace import Trace
from ..traces.untrusted import Untrusted
from ..wording import listed
from .activity import Activity

# Of the nodes that either of two sessions ran. Branches and fusions make a few differ.
_MIN_IN_COMMON = 0.8


@dataclass
class Session:
    trace: Trace
    number: str
    facts: Untrusted
    nodes: frozenset[str]

    @property
    def name(self) -> str:
        return self.trace.note("strobe_profile").text("model") or self.of_model("name")

    def of_model(self, key: str) -> str:
        return self.facts.child("model").text(key)

    @property
    def device(self) -> str:
        if name := self.trace.note("strobe_profile").text("device"):
            return name
        device = self.facts.child("device")
        kind, name = device.text("kind"), device.text("name")
        if "provider" in device:
            return device.text("provider") + (f" ({name})" if name else "")
        if name.startswith(f"{kind} ("):  # The CPU's name starts with its kind.
            return name
        if kind:
            kind += f":{device.text('ordinal')}" if "ordinal" in device else ""
            return f"{kind} ({name})" if name else kind
        return " + ".join(sorted({label.provider for label in self.trace.labels} - {""}))

    def is_same_model(self, other: "Session") -> bool:
        names = self.of_model("name"), other.of_model("name")
        if all(names) and names[0] != names[1]:
            return False
        if all(hashes := (self.facts.text("model_hash"), other.facts.text("model_hash"))):
            return hashes[0] == hashes[1]
        if self.of_model("path") and self.of_model("path") == other.of_model("path"):
            return True
        return likeness(self.nodes, other.nodes) >= _MIN_IN_COMMON

    def is_alike(self, other: "Session") -> bool:
        """One model's times on a CPU and on a GPU, or on two providers, say nothing pooled."""
        devices = self.facts.child("device"), other.facts.child("device")
        mine, theirs = (each.text("provider", "kind") for each in devices)
        return (mine == theirs or not mine or not theirs) and self.is_same_model(other)


@dataclass
class Model:
    """Sessions whose runs are pooled."""

    name: str
    sessions: list[Session]

    @property
    def facts(self) -> Untrusted:
        """Those of the session that says the most."""
        return max((each.facts for each in self.sessions), key=lambda facts: "graphs" in facts)

    @property
    def settings(self) -> dict[str, str]:
        """Its threads, the cores that its process could use, and its provider's options."""
        facts = self.facts
        said = (
            self.sessions[0].trace.note("strobe_profile").child("settings"),
            facts.child("options"),
        )
        own = {key: facts.text(key) for key in ("threads", "cores") if key in facts}
        return own | {key: each.text(key) for each in said for key in each}

    @property
    def is_observed(self) -> bool:
        """Whether Strobe's recorder watched other providers run it."""
        return "provider" in self.facts.child("device")

    @property
    def is_profiled_by_ort(self) -> bool:
        """That adds microseconds to each node."""
        return self.is_observed or any("format" not in each.trace.header for each in self.sessions)

    @property
    def device(self) -> str:
        return listed(list(dict.fromkeys(filter(None, (each.device for each in self.sessions)))))


def likeness(a: frozenset[str], b: frozenset[str]) -> float:
    return len(a & b) / len(a | b) if a or b else 1.0


def find_models(activities: list[Activity]) -> tuple[list[Model], list[dict[str, int]]]:
    """The models in the order in which they first ran, and for each trace that of each session."""
    models: list[Model] = []
    places = []
    for activity in activities:
        nodes: dict[str, set[str]] = {number: set() for number in activity.sessions}
        for key in activity.keys:
            nodes[key.session].update(key.nodes)
        numbers, own = list(activity.sessions), [-1] * len(activity.sessions)
        for at in dict.fromkeys(activity.run_session.tolist()):
            facts = activity.sessions[numbers[at]]
            session = Session(activity.trace, numbers[at], facts, frozenset(nodes[numbers[at]]))
            alike = (n for n, model in enumerate(models) if model.sessions[0].is_alike(session))
            own[at] = next(alike, len(models))
            if own[at] == len(models):
                models.append(Model(session.name, []))
            models[own[at]].sessions.append(session)
        places.append(dict(zip(numbers, own, strict=True)))
    if len(models) > 1:
        _tell_apart(models)
    return models, places


def _tell_apart(models: list[Model]) -> None:
    """Many files are called model.onnx. Their folders, or else their devices, go in the names."""

    def with_folders(model: Model, count: int) -> str:
        folders = PureWindowsPath(model.sessions[0].of_model("path")).parts[1:-1]  # Either slash.
        return "/".join([*folders[-count:], model.name])

    for model in models:
        model.name = model.name or model.sessions[0].trace.path.stem
    for name, count in Counter(model.name for model in models).items():
        alike = [model for model in models if model.name == name]
        choices = [
            [name],
            *([with_folders(model, depth) for model in alike] for depth in range(1, 6)),
            [f"{name} on {model.device}" for model in alike],
            [f"{name} ({number})" for number in range(1, count + 1)],
        ]
        chosen = next(names for names in choices if len(set(names)) == count)
        for model, better in zip(alike, chosen, strict=True):
            model.name = better
