"""What the page needs to filter a report by itself, and to draw its graphs."""

import base64
import zlib
from dataclasses import asdict
from typing import Any

import numpy as np

from ...traces.trace import Array
from ..results import Report


def packed(*columns: Array) -> str:
    return base64.b64encode(zlib.compress(b"".join(e.tobytes() for e in columns), 1)).decode()


def traffic(report: Report) -> dict[str, Any]:
    """`runs` has a column for each figure. Their times are nanoseconds."""
    found, times = report.evidence.traffic, report.evidence.traffic.times
    starts = [
        activity.run_start + trace.offset_ms * 1e6
        for activity, trace in zip(found.activities, report.traces, strict=True)
    ]
    columns = {
        "start": np.concatenate(starts),
        "length": times.wall,
        "device": times.device,
        "copies": times.copies,
        "waiting": times.waiting,
        "workload": found.workload,
        "shown": found.range,
        "is_timed": found.chosen,
        "is_warmup": found.is_warmup,
    }
    return {
        "runs": {name: column.astype(np.int64).tolist() for name, column in columns.items()},
        "workloads": [(each.size, each.size_unit, each.items) for each in found.workloads],
        "memories": [each and asdict(each) for each in report.evidence.memories],
    }


def samples(report: Report) -> dict[str, Any]:
    """`columns` has five for the cells, and two for the samples of each cell in turn.

    Those are the step, the count of samples and an index into `shapes` as int32, and the FLOPs and
    the bytes as float32. Then come the run as int32, and the nanoseconds as float32.
    """
    cells = report.evidence.table.cells
    steps = np.array(report.evidence.rank, np.int64)[cells.step]
    shapes: dict[str, int] = {}
    shape = [shapes.setdefault(each, len(shapes)) for each in cells.shape]
    columns = packed(
        *(each.astype("<i4") for each in (steps, cells.times.count, np.array(shape))),
        *(each.astype("<f4") for each in (cells.flops, cells.bytes)),
        cells.runs.astype("<i4"),
        cells.times.values.astype("<f4"),
    )
    return {"cells": len(steps), "shapes": list(shapes), "columns": columns}


def graphs(report: Report) -> list[dict[str, Any]]:
    """For each session. A node is its name, operator, module and producers.

    The nodes that an outline lacks follow it, and without one they are chained as they first ran.
    """
    evidence, found = report.evidence, []
    for at, (outline, modules) in enumerate(zip(evidence.outlines, evidence.modules, strict=True)):
        nodes = [[each.name, each.op, modules[each.name], each.producers] for each in outline.nodes]
        known = {each.name for each in outline.nodes}
        for step in evidence.table.steps:
            if step.session == at and (name := step.chief or step.name) not in known:
                known.add(name)
                before = [len(nodes) - 1] if nodes and not outline.nodes else []
                nodes.append([name, step.op_name, step.module, before])
        found.append({"nodes": nodes, "has_edges": bool(outline.nodes)})
    return found
