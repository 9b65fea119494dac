"""From the nodes that ONNX Runtime ran, renamed and fused, back to those of the user's model."""

import re
from dataclasses import dataclass

from .costs import MOVING_OPS
from .model import Graph, ModelSource, Node
from .optimiser import Optimised, reoptimise

# What the optimiser adds to the name of a node, or of its output, that it has replaced.
_DECORATION = re.compile(
    r"^fused |(_token_\d+|(_bn|_mul)?_nchwc|_nhwc|_quant|/\w+(Fusion|Transformer)/?|/duplicated)$"
)
# Operators that take over what follows them, and what they can take.
_ABSORBING = re.compile(r"Conv|Gemm|QLinear|Integer|NBits|LayerNormalization")
_ABSORBED = {"BatchNormalization", "Add", "Sum", "Mul", "Cast", "QuantizeLinear"}
_ACTIVATIONS = {"Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid"}


@dataclass
class Origin:
    # The one of its own operator, or that it is named after, comes first.
    # Empty if ONNX Runtime inserted it.
    nodes: list[Node]
    guessed: bool


def named_after(name: str, graph: Graph) -> Node | None:
    """The user's node that has this name, or whose name or output it was made from."""
    while name not in graph.named:
        if (bare := _DECORATION.sub("", name, count=1)) == name:
            return None
        if name.endswith("_nchwc") and bare in graph.producer:
            return graph.producer[bare]
        name = bare
    return graph.named[name]


def caller_of(name: str, graph: Graph) -> Node | None:
    """The user's node whose function holds what Strobe calls "caller/node"."""
    if name in graph.named:
        return None
    prefixes = (name[: slash.start()] for slash in re.finditer("/", name))
    callers = filter(None, map(graph.named.get, prefixes))
    return next((node for node in callers if not _DECORATION.search(name)), None)


def find_origins(traced: list[tuple[str, str]], graph: Graph, model: ModelSource) -> list[Origin]:
    """For each name and operator of a whole session's nodes, in the order in which they ran."""
    anchors = [named_after(name, graph) for name, _ in traced]
    unchanged = [
        node is not None and (node.name, node.op) == each
        for node, each in zip(anchors, traced, strict=True)
    ]
    if all(unchanged) and set(graph.nodes) <= {*anchors, *graph.static}:
        return [Origin([node] if node else [], False) for node in anchors]

    optimised = reoptimise(model, traced)
    ends = _ends(optimised, graph, anchors) if optimised else {}
    kept = set(optimised.graph.producer) | optimised.graph.weights if optimised else set()
    regions = [[node] if node else [] for node in anchors]
    taken = set(filter(None, anchors))
    for at, last in ends.items():
        regions[at] += [node for node in last if node not in taken]
        taken.update(last)
    # Where two branches meet in an Add, the one that ran last has taken it over.
    for at in reversed(range(len(traced))):
        if at not in ends and regions[at] and _ABSORBING.search(traced[at][1]):
            _absorb_following(regions[at], graph, taken)
    for at, region in enumerate(regions):
        if not unchanged[at] or len(region) > 1:
            _absorb_preceding(region, graph, taken, kept)

    place = {node: at for at, node in enumerate(graph.nodes)}
    certain = set(ends) if optimised and optimised.complete else set()
    origins = []
    for at, (region, (_, op)) in enumerate(zip(regions, traced, strict=True)):
        region.sort(key=place.__getitem__)
        alike = [node for node in region if op.endswith(node.op)]
        chief = anchors[at] if not alike or anchors[at] in alike else alike[0]
        is_plain = unchanged[at] and len(region) == 1
        nodes = sorted(region, key=lambda node: node is not chief)
        origins.append(Origin(nodes, guessed=bool(region) and at not in certain and not is_plain))
    for at, twin in optimised.twins.items() if optimised else ():
        if optimised and not origins[at].nodes and (caller := _call_around(twin, optimised, graph)):
            origins[at] = Origin([caller], guessed=not optimised.complete)
    return origins


def _call_around(node: Node, optimised: Optimised, graph: Graph) -> Node | None:
    """Of an inlined function, only the last nodes give tensors that the user's graph has."""
    while not (known := [graph.producer[name] for name in node.outputs if name in graph.producer]):
        after = [each for name in node.outputs for each in optimised.graph.consumers.get(name, ())]
        after += filter(None, map(optimised.graph.owner.get, node.outputs))
        if not after:
            return None
        node = after[0]
    return known[0] if graph.is_call(known[0]) else None


def _ends(optimised: Optimised, graph: Graph, anchors: list[Node | None]) -> dict[int, list[Node]]:
    """The user's nodes whose outputs each traced node gives. A fusion keeps those names."""
    position = {twin: at for at, twin in optimised.twins.items()}
    ends: dict[int, list[Node]] = {}
    for at, twin in optimised.twins.items():
        for last in filter(None, map(graph.producer.get, twin.outputs)):
            # A change of layout that was inserted only passes on the work of the node before it.
            doer: Node | None = twin
            while doer and doer.op in MOVING_OPS and doer.op != last.op and doer.inputs:
                if doer in position and anchors[position[doer]]:
                    break
                doer = optimised.graph.producer.get(doer.inputs[0])
            ends.setdefault(position.get(doer, at) if doer else at, []).append(last)
    return ends


def _absorb_following(region: list[Node], graph: Graph, taken: set[Node]) -> None:
    node = region[-1]
    while len(node.outputs) == 1 and len(after := graph.consumers.get(node.outputs[0], [])) == 1:
        # Nothing but rounding follows an activation.
        allowed = {"QuantizeLinear"} if node.op in _ACTIVATIONS else _ABSORBED | _ACTIVATIONS
        node = after[0]
        if node in taken or node.op not in allowed:
            return
        region.append(node)
        taken.add(node)


def _absorb_preceding(region: list[Node], graph: Graph, taken: set[Node], kept: set[str]) -> None:
    for node in region:  # It grows meanwhile.
        for tensor in node.inputs:
            before = graph.producer.get(tensor)
            if before and before not in taken and before not in graph.static and tensor not in kept:
                region.append(before)
                taken.add(before)
