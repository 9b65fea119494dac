"""Labels whose number is bounded, whatever the model and its shapes."""

from collections import Counter
from typing import Any

from ..analysis.groups import NO_MODULE, in_every_layer
from ..analysis.modules import find_modules
from ..analysis.workloads import Workload, measure, spelled
from ..traces.outline import Outline
from ..traces.untrusted import Untrusted

OTHER_MODULES = "(other)"
_MAX_MODULES = 64
_LONGEST_LABEL = 200


def as_label(text: str) -> str:
    """A name from a file system may hold what UTF-8 cannot."""
    return text[:_LONGEST_LABEL].encode(errors="backslashreplace").decode()


def module_labels(session: Untrusted) -> dict[str, str]:
    """For each node, its module, cut to the depth that tells the most apart within the bound."""
    noted = session.child("modules")
    modules = find_modules(Outline(session.children("graphs")), {n: noted.text(n) for n in noted})
    paths = {module: module.split("/") for module in modules.values()}
    cuts = []
    for depth in range(1, max([2, *map(len, paths.values())])):
        cut = {module: "/".join(parts[: depth + 1]) for module, parts in paths.items()}
        cuts += [cut, {module: in_every_layer(name) for module, name in cut.items()}]

    def merit(cut: dict[str, str]) -> int:
        count = len(set(cut.values()))
        return count if count <= _MAX_MODULES else 0

    best = max(cuts, key=merit)
    nodes = Counter(best[module] for module in modules.values())
    kept = {name: as_label(name) or NO_MODULE for name, _ in nodes.most_common(_MAX_MODULES)}
    return {node: kept.get(best[module], OTHER_MODULES) for node, module in modules.items()}


def workload_label(counted: dict[str, Any]) -> str:
    """Of a workload of `strobe_describe_counts`, such as "input_ids 8x16" or "size 129-256"."""
    if "inputs" not in counted:
        most = 1 << counted["log2_size"]
        return f"size {most // 2 + 1}-{most}" if most > 2 else f"size {most}"
    workload = Workload(0, {name: tuple(s) for name, s in counted["inputs"].items()}, True)
    measure([workload], {})
    return as_label(spelled([workload], []))
