"""Session creation plus the first Run, in CPU time, as graphs grow, beside ORT's CPU provider."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import argparse
import statistics
import sys
import time
from typing import Any, NamedTuple

import numpy as np
import onnxruntime as ort

import onnxruntime_ep_strobe as strobe
from engines import cpu_compiler
from large_graphs import SHAPES, large_graph


class Cost(NamedTuple):
    total: float
    # What the first Run takes beyond the second.
    planning: float


def start(engine: str, model: bytes, feeds: dict[str, Any]) -> tuple[Cost, list[Any]]:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    # ORT's search for buffers to reuse takes a minute over 10,000 views, and would hide the rest.
    options.enable_mem_reuse = False
    began = time.process_time()
    if engine == "ort":
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    else:
        session = strobe.session(model, "cpu", sess_options=options)
    created = time.process_time()
    outputs = session.run(None, feeds)
    ended = time.process_time()
    session.run(None, feeds)
    steady = time.process_time() - ended
    if engine == "strobe":
        ours = strobe.inspect(session)
        declined = {node["op"] for node in ours["declined"]} - {"Scaler"}
        if declined or not all(part["runs"] for part in ours["partitions"]):
            sys.exit(f"Strobe did not run the graph; it declined {declined}")
    return Cost(1000 * (ended - began), 1000 * (ended - created - steady)), outputs


def measure(shape: str, nodes: int, rounds: int, compiles: bool) -> list[Cost]:
    """For each engine the least total, and the median of planning, which is a difference."""
    model, graph = large_graph(shape, nodes)
    models = {
        "ort": model,
        "strobe": cpu_compiler(model, True).compile_to_bytes() if compiles else model,
    }
    turns = [[start(*each, graph.feeds()) for each in models.items()] for _ in range(rounds)]
    for theirs, ours in zip(turns[0][0][1], turns[0][1][1], strict=True):
        if not np.allclose(ours, theirs, rtol=0, atol=1e-3 * np.abs(theirs).max()):
            sys.exit(f"{shape} of {nodes} nodes: the outputs differ")
    return [
        Cost(min(c.total for c, _ in engine), statistics.median(c.planning for c, _ in engine))
        for engine in zip(*turns, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench planning", description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"any of {', '.join(SHAPES)}; default: all")
    parser.add_argument("--nodes", type=int, nargs=2, default=[1_000, 10_000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--compiled", action="store_true", help="Strobe loads a compiled model")
    arguments = parser.parse_args()
    if unknown := set(arguments.shapes) - set(SHAPES):
        parser.error(f"unknown shape {unknown.pop()}; choose from {', '.join(SHAPES)}")

    ort.set_default_logger_severity(3)
    few, many = arguments.nodes
    print(f"ONNX Runtime {ort.__version__}; CPU milliseconds for {few:,} and {many:,} nodes\n")
    print("| Graph | ORT | Strobe | Strobe / ORT | Strobe's planning | Its growth |")
    print("|---" * 6 + "|")
    for shape in arguments.shapes or SHAPES:
        (their_few, our_few), (their_many, our_many) = (
            measure(shape, nodes, arguments.rounds, arguments.compiled) for nodes in (few, many)
        )
        print(
            f"| {shape} | {their_few.total:.0f} / {their_many.total:.0f} "
            f"| {our_few.total:.0f} / {our_many.total:.0f} "
            f"| {our_few.total / their_few.total:.2f} / {our_many.total / their_many.total:.2f} "
            f"| {our_few.planning:.1f} / {our_many.planning:.0f} "
            f"| {our_many.planning / our_few.planning:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
