"""Generated inputs whose values, and not only their shapes, decide how much work a Run is."""

from collections.abc import Iterable

from ..feeds import Feeds, InputRequest
from ..wording import listed
from .model import Graph, ModelSource, Node, load_structure
from .ort_format import is_ort_format

# The operands that give a shape, a count of trips or a branch. Others that are not listed do not.
_STEERING = {
    **dict.fromkeys(("Range", "NonZero", "ConstantOfShape", "Unique"), (0, 1, 2)),
    **dict.fromkeys(("Reshape", "Expand", "Tile", "TopK", "Pad", "Compress", "OneHot"), (1,)),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), (4,)),
    "Slice": (1, 2, 4),
    "Resize": (2, 3),
    "If": (0,),
    "Loop": (0, 1),
    "NonMaxSuppression": (2,),
}
_VALUES_SHOWN = 4


def steering_notes(model: ModelSource, feeds: Feeds, request: InputRequest) -> list[str]:
    generated = [
        n for n, each in feeds.items() if each.dtype.kind in "iub" and n not in request.arrays
    ]
    if not generated or is_ort_format(model):
        return []
    graph, notes = Graph(load_structure(model)), []
    for name in generated:
        if node := _first_steered(graph, name):
            values = list(dict.fromkeys(map(str, feeds[name].flat[:_VALUES_SHOWN].tolist())))
            notes.append(
                f"input '{name}' was generated as {listed(values) or 'empty'}, and its values "
                f"steer the work from node '{node.name}' ({node.op}) on; "
                "give real ones with --inputs"
            )
    return notes


def _first_steered(graph: Graph, source: str) -> Node | None:
    reached = [source]
    seen = {source}
    for tensor in reached:  # It grows meanwhile.
        for node in graph.consumers.get(tensor, ()):
            operands = node.proto.input
            if any(
                operands[at] == tensor for at in _STEERING.get(node.op, ()) if at < len(operands)
            ):
                return node
            fresh: Iterable[str] = () if node.op in ("Shape", "Size") else node.outputs
            reached += [name for name in fresh if name not in seen]
            seen.update(fresh)
    return None
