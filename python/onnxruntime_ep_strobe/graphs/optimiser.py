"""What ONNX Runtime's optimiser makes of a model, found by letting it do so again."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass

from ..command_sessions import quiet_options
from ..interrupts import scratch_folder
from ..registration import import_onnxruntime, load_session
from .model import Graph, ModelSource, Node, load_structure

_LEVELS = ("ORT_ENABLE_ALL", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_BASIC")


@dataclass
class Optimised:
    graph: Graph
    # For each node of the trace that could be paired, by its position, its like in `graph`.
    twins: dict[int, Node]
    # Whether every node of the trace has one, so that this is the graph that ran.
    complete: bool


def reoptimise(model: ModelSource, traced: list[tuple[str, str]]) -> Optimised | None:
    """The level that best explains the names and operators of a trace, given in running order."""
    best = None
    for level in _LEVELS:
        if (graph := _optimise(model, level)) is None:
            break
        twins = _pair(traced, graph)
        if best is None or len(twins) > len(best.twins):
            best = Optimised(graph, twins, complete=len(twins) == len(traced))
        if best.complete:
            break
    return best


def _optimise(model: ModelSource, level: str) -> Graph | None:
    with scratch_folder() as scratch:
        saved = scratch / "optimised.onnx"
        try:
            ort, options = import_onnxruntime(), quiet_options()
            options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
            options.intra_op_num_threads = 1
            options.optimized_model_filepath = str(saved)
            options.add_session_config_entry("session.disable_prepacking", "1")
            options.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "weights"
            )
            source = model if isinstance(model, bytes) else os.fspath(model)
            load_session(source, options, providers=["CPUExecutionProvider"])
            return Graph(load_structure(saved))
        except Exception:  # Without ONNX Runtime, or a CPU kernel, the names alone must do.
            return None


def _pair(traced: list[tuple[str, str]], graph: Graph) -> dict[int, Node]:
    """By name, and then by order among the nodes of an operator, if both sides have as many."""
    named = {(node.name, node.op): node for node in graph.nodes if node.proto.name}
    ran, made = Counter(op for _, op in traced), Counter(node.op for node in graph.nodes)
    # A counter in a name is the same only if the optimiser did all the same things.
    same_counters = all(each in named for each in traced if "_token_" in each[0])
    twins = {
        at: named[name, op]
        for at, (name, op) in enumerate(traced)
        if (name, op) in named and (same_counters or ("_token_" not in name and name != op))
    }
    taken = set(twins.values())
    left: dict[str, list[Node]] = defaultdict(list)
    for node in reversed(graph.nodes):
        if node not in taken:
            left[node.op].append(node)
    for at, (_, op) in enumerate(traced):
        if at not in twins and ran[op] == made[op] and left[op]:
            twins[at] = left[op].pop()
    return twins
