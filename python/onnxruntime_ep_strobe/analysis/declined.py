"""The time of the nodes that Strobe declined, which its recorder sees only as gaps."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..providers import ORT_CPU
from ..traces.outline import Outline
from ..traces.trace import Array
from .activity import Activity, StepKey


def declined_times(
    activity: Activity, chosen: Array, outside: Array, key: Array, run: Array, ns: Array
) -> Iterator[tuple[StepKey, Array, Array]]:
    """Each row, with its runs and its time in them. `key`, `run` and `ns` are the other samples.

    Those of the main graph have the time `outside` Strobe's stages. One in a body is in the time of
    its If, Loop or Scan, from which `ns` then loses it. `strobe profile` also times them all with
    ONNX Runtime's profiler, which says how to share these times.
    """
    timed = activity.trace.note("strobe_profile").children("declined_times")
    for at, (number, facts) in enumerate(activity.sessions.items()):
        runs = np.flatnonzero(chosen & (activity.run_session == at))
        declined = {each.text("node"): each.text("op") for each in facts.children("declined")}
        if not runs.size or not (declined or timed):
            continue
        operators = {each.text("node"): each.text("op") for each in timed} or declined
        us = {each.text("node"): each.number("us") for each in timed}
        driven = {
            each.name: place
            for place, each in enumerate(activity.keys)
            if (each.index, each.session) == ("control", number)
        }
        parents = {node.name: node.parent for node in Outline(facts.children("graphs")).nodes}
        pools: dict[str, list[str]] = {}
        for node in operators:
            pools.setdefault(parents[node] if parents.get(node) in driven else "", []).append(node)
        for parent, nodes in pools.items():
            own = np.flatnonzero(key == driven[parent]) if parent else runs[:0]
            where, pool = (run[own], ns[own]) if parent else (runs, outside[runs])
            total = sum(us.get(node, 0) for node in nodes)
            if parent:
                pool = np.minimum(pool, total * 1000) if total else pool
                ns[own] -= pool
            if not where.size:
                continue
            blank = StepKey("", "", ORT_CPU, (), "share", number)
            for node in nodes if total else []:
                row = replace(blank, name=node, op_name=operators[node], nodes=(node,))
                yield row, where, pool * us[node] / total
            if not total:
                name = (
                    f"declined nodes in {parent}, with its own time" if parent else "declined nodes"
                )
                ops = "+".join(dict.fromkeys(operators[node] for node in nodes))
                yield replace(blank, name=name, op_name=ops, nodes=tuple(nodes)), where, pool
