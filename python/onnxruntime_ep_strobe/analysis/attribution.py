"""What the model adds to a trace's steps. `strobe profile` saves it in the trace."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from ..graphs.costs import CONTROL_OPS
from ..traces.untrusted import Untrusted
from .activity import StepKey
from .steps import StepTable

if TYPE_CHECKING:
    from ..graphs.costs import Tensor
    from ..graphs.model import Graph, ModelSource, Node


@dataclass
class Source:
    """A step's nodes in the user's model, and the cost of one call, or 0 where not known."""

    nodes: list[str]
    guessed: bool = False
    flops: int = 0
    bytes: int = 0


@dataclass
class Attribution:
    # Only for steps of which the model says more than the trace.
    sources: dict[str, Source] = field(default_factory=dict)
    # Steps that name no node of the model, though the trace gives them names.
    strangers: list[str] = field(default_factory=list)
    # Weights that are also inputs, and the nodes that would be folded away if they were not.
    overridable_weights: int = 0
    foldable: list[str] = field(default_factory=list)
    # As a trace has them of its sessions, if this one does not.
    graphs: list[dict[str, object]] = field(default_factory=list)
    modules: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def from_note(note: Untrusted) -> Attribution:
        sources = {name: note.child("sources").child(name) for name in note.child("sources")}
        return Attribution(
            {
                name: Source(
                    s.texts("nodes"), s.flag("guessed"), s.count("flops"), s.count("bytes")
                )
                for name, s in sources.items()
            },
            note.texts("strangers"),
            note.count("overridable_weights"),
            note.texts("foldable"),
            [each.members for each in note.children("graphs")],
            {name: note.child("modules").text(name) for name in note.child("modules")},
        )

    def apply(self, table: StepTable, rows: list[int]) -> None:
        """A cost is that in a step's usual workload. In the others it goes by the trace's sizes."""
        cells = table.cells
        for row in rows if self.sources else []:
            known = (self.sources.get(identity(key)) for key in table.keys[row])
            if not (source := next(filter(None, known), None)):
                continue
            step, usual = table.steps[row], table.usual[row]
            step.nodes, step.guessed = source.nodes, source.guessed
            own = slice(*np.searchsorted(cells.step, [row, row + 1]))
            sized = [each for each in (cells.flops, cells.bytes, cells.calls) if each[usual]]
            by_flops = sized[0][own] / sized[0][usual] if sized else 1
            by_bytes = cells.bytes[own] / cells.bytes[usual] if cells.bytes[usual] else by_flops
            calls = max(cells.calls[usual], 1)
            if source.flops:
                cells.flops[own] = source.flops * calls * by_flops
            if source.bytes:
                cells.bytes[own] = source.bytes * calls * by_bytes


def identity(key: StepKey) -> str:
    return f"{key.index}:{key.op_name}:{key.name}"


def attribute(table: StepTable, rows: list[int], model: ModelSource) -> Attribution:
    """`rows` are the steps of that model."""
    # The onnx package takes as long to import as a large trace does to read.
    from ..graphs.exported_modules import exported_modules
    from ..graphs.model import Graph, contexts_of, load_structure, outline_of

    graph = Graph(load_structure(model))
    if list(
        contexts_of(graph.proto)
    ):  # The trace knows a compiled model's nodes, and its file not.
        return Attribution()
    found = Attribution(graphs=outline_of(graph.proto.graph), modules=exported_modules(graph))
    if any(table.keys[row][0].index for row in rows):
        _rename_nodes(found, table, rows, graph)
    else:
        _trace_back(found, table, rows, graph, model)
    if weights := graph.overridable_weights():
        found.overridable_weights = len(weights)
        found.foldable = _foldable(graph, weights)
    return found


def _rename_nodes(found: Attribution, table: StepTable, rows: list[int], graph: Graph) -> None:
    """Strobe's steps list their nodes, which are the user's unless ORT's optimiser was on."""
    from ..graphs.origins import caller_of, named_after

    nameless = {node.op for node in graph.nodes if not node.proto.name}
    for row in rows:
        key, listed = table.keys[row][0], table.steps[row].nodes
        nodes = [named_after(name, graph) for name in listed]
        names = [node.name if node else name for node, name in zip(nodes, listed, strict=True)]
        if names != listed:
            found.sources[identity(key)] = Source(list(dict.fromkeys(names)), guessed=True)
        is_known = any(nodes) or any(caller_of(name, graph) for name in names)
        if names and not is_known and not {re.sub(r"_\d+$", "", n) for n in names} & nameless:
            found.strangers.append(identity(key))


def _trace_back(
    found: Attribution, table: StepTable, rows: list[int], graph: Graph, model: ModelSource
) -> None:
    from ..graphs.origins import caller_of, find_origins
    from ..graphs.shapes import cost_of, infer_tensors

    keys = [table.keys[row][0] for row in rows]
    origins = find_origins([(key.name, key.op_name) for key in keys], graph, model)
    seen: dict[str, Tensor] = {}
    for row, key, origin in zip(rows, keys, origins, strict=True):
        for node in origin.nodes[:1]:
            # Later inputs may be missing from the event, and a new operator has its own layout.
            if node.op in key.op_name and not key.op_name.startswith(("QLinear", "Nhwc")):
                seen |= zip(node.inputs[:1], table.inputs[row], strict=False)
            if (node.name, node.op, len(origin.nodes)) == (key.name, key.op_name, 1):
                seen |= zip(node.outputs, table.outputs[row], strict=False)
    tensors = infer_tensors(graph, seen)
    for key, origin in zip(keys, origins, strict=True):
        if caller_of(key.name, graph):  # The recorder has named it better.
            continue
        has_body = key.op_name in CONTROL_OPS or any(map(graph.is_call, origin.nodes))
        cost = cost_of(origin.nodes, graph, tensors) if origin.nodes and not has_body else (0, 0)
        names = [node.name for node in origin.nodes]
        found.sources[identity(key)] = Source(names, origin.guessed, *cost)


def _foldable(graph: Graph, weights: set[str]) -> list[str]:
    def follows_conv(node: Node) -> bool:
        before = graph.producer.get(node.inputs[0])
        return before is not None and before.op == "Conv"

    return [
        node.name
        for node in graph.nodes
        if weights.intersection(node.inputs)
        and (node in graph.static or (node.op == "BatchNormalization" and follows_conv(node)))
    ]
