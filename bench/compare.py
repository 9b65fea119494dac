"""Strobe's CPU device against ORT's CPU provider and OpenVINO, as ratios."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import argparse
import functools
import multiprocessing
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import onnxruntime as ort

import onnxruntime_ep_strobe as strobe
import openvino_peer
from engines import ENGINES, TITLES, reference, start_up
from models import Feeds, MissingModelError, error_of, rms_error_of
from onnxruntime_ep_strobe.analysis.roofline import Ceilings, dot_width, measured
from suites import SUITES, Suite
from tables import ERROR_LEGEND, error_cell, print_header, print_row, with_quartiles
from turns import Turns, ratios, take_turns

# In float32, as a share of each output's range. ORT differs from itself by 1e-4 on one model.
TOLERANCE = 5e-4
# With fewer bits, as a share of each output's root mean square. It catches only a broken engine:
# on the quantised models, ORT differs from itself by up to 0.13.
LOSSY_TOLERANCE = 0.5
PEAK_TRIES = 20


@dataclass
class Result:
    name: str
    # Of each engine that gave the right answer.
    turns: Turns
    # For each of those engines, what `error_of` and `rms_error_of` give.
    errors: dict[str, tuple[float, float]]
    flops: int
    bytes: int
    # For each of those engines, the medians of what `start_up` gives.
    start_ups: dict[str, tuple[float, float]]


def count_work(session: ort.InferenceSession, feeds: Feeds) -> tuple[int, int]:
    """Operations, of which those in a dot product count as its share of one, and bytes."""
    with strobe.profile(session) as recording:
        session.run(None, feeds)
    steps = recording.summary(warmup=0).steps
    device = strobe.inspect(session)["device"]
    return sum(step.flops // dot_width(step, device) for step in steps), sum(
        step.bytes for step in steps
    )


def time_start_ups(
    models: dict[str, Path], starts: int, feeds: Feeds, threads: int, precision: str
) -> dict[str, tuple[float, float]]:
    if starts <= 0:
        return {}
    samples: dict[str, list[tuple[float, float]]] = {engine: [] for engine in models}
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        for engine in list(models) * starts:
            sample = fresh.apply(start_up, (engine, models[engine], feeds, threads, precision))
            samples[engine].append(sample)
    return {
        engine: (statistics.median(s for s, _ in each), statistics.median(m for _, m in each))
        for engine, each in samples.items()
    }


def compare(suite: Suite, name: str, threads: int, rounds: int, starts: int) -> Result:
    case = suite.cases[name]
    feeds, twin = case.feeds(), case.compared_as
    for_peers = suite.cases[suite.stand_ins.get(name, name)].model()
    models = dict.fromkeys(suite.peers, for_peers) | {"strobe": case.model()}
    compared, given = (twin.model(), twin.feeds()) if twin else (for_peers, feeds)
    exact = (
        reference(compared, threads) if suite.lossy else ENGINES["ort"](compared, threads, "exact")
    )
    expected = exact.run(None, given)
    del exact
    sessions, errors = {}, {}
    for engine, model in models.items():
        try:
            session = ENGINES[engine](compared if twin else model, threads, suite.precision)
            outputs = session.run(None, given)
            if twin:
                session = ENGINES[engine](model, threads, suite.precision)
            largest, rms = error_of(outputs, expected), rms_error_of(outputs, expected)
            if not (rms <= LOSSY_TOLERANCE if suite.lossy else largest <= TOLERANCE):
                raise ValueError(f"its outputs are off by {error_cell(largest, rms)}")
            sessions[engine], errors[engine] = session, (largest, rms)
        except Exception as failure:  # ONNX Runtime's errors have no common base.
            if engine != "openvino":
                sys.exit(f"{name}: {TITLES[engine]}: {failure}")
            print(f"{name}: without OpenVINO: {str(failure)[:200]}", file=sys.stderr)

    runs = {engine: functools.partial(each.run, None, feeds) for engine, each in sessions.items()}
    turns = take_turns(runs, rounds)
    flops, moved = count_work(sessions["strobe"], feeds)
    start_ups = time_start_ups(
        {engine: models[engine] for engine in sessions}, starts, feeds, threads, suite.precision
    )
    return Result(name, turns, errors, flops, moved, start_ups)


def best_peaks(threads: int) -> Ceilings:
    """One measurement is short enough for a neighbour to spoil."""
    tries = []
    for _ in range(PEAK_TRIES):
        measured.cache_clear()
        tries.append(measured(threads))
    return Ceilings(max(each.gflops for each in tries), max(each.gbytes_per_s for each in tries))


def for_each(engines: tuple[str, ...], cells: dict[str, str]) -> list[str]:
    return [cells.get(engine, "-") for engine in engines]


def speed_cells(result: Result, peers: tuple[str, ...], peaks: Ceilings) -> list[str]:
    engines, turns = (*peers, "strobe"), result.turns
    milliseconds = {engine: statistics.median(each) for engine, each in turns.items()}
    share, peak = max(
        (result.flops / peaks.gflops, "FMA"), (result.bytes / peaks.gbytes_per_s, "bandwidth")
    )
    errors = {engine: error_cell(*each) for engine, each in result.errors.items()}
    return [
        *for_each(engines, {engine: f"{each:.3g}" for engine, each in milliseconds.items()}),
        *for_each(peers, {engine: with_quartiles(ratios(turns, engine)) for engine in turns}),
        f"{share / milliseconds['strobe'] / 1e6:.0%} {peak}",
        *for_each(engines, errors),
    ]


def print_means(results: list[Result], peers: tuple[str, ...]) -> None:
    print()
    for peer in peers:
        if each := {
            r.name: statistics.median(ratios(r.turns, peer)) for r in results if peer in r.turns
        }:
            mean, worst = statistics.geometric_mean(each.values()), min(each, key=each.__getitem__)
            print(
                f"Against {peer}: geometric mean {mean:.2f} of {len(each)} models, "
                f"minimum {each[worst]:.2f} ({worst})"
            )
    for result in results:
        if result.name == "decoder":
            rates = (f"{e} {1000 / statistics.median(ms):.1f}" for e, ms in result.turns.items())
            print(f"The decoder's tokens a second: {', '.join(rates)}")


def print_start_ups(results: list[Result], peers: tuple[str, ...]) -> None:
    engines, base = (*peers, "strobe"), peers[0]
    over = f"Over {TITLES[base]}'s"
    times = (f"Start: {TITLES[engine]} ms" for engine in engines)
    print_header("Model", *times, over, *(f"{TITLES[engine]} MB" for engine in engines), over)
    for result in results:
        cells = []
        for part, scale in enumerate((1000, 1)):
            figures = {engine: pair[part] * scale for engine, pair in result.start_ups.items()}
            cells += for_each(engines, {e: f"{figure:.0f}" for e, figure in figures.items()})
            cells.append(f"{figures['strobe'] / figures[base]:.2f}" if base in figures else "-")
        print_row(result.name, *cells)


def parse_arguments() -> argparse.Namespace:
    listed = "\n".join(f"{name}: {' '.join(suite.cases)}" for name, suite in SUITES.items())
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog=listed,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("models", nargs="*", help="any of the suite's, as below; default: all")
    parser.add_argument("--suite", choices=SUITES, default="float32", help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=9, help="turns that each engine takes")
    parser.add_argument("--starts", type=int, default=7, help="fresh processes for each engine")
    arguments = parser.parse_intermixed_args()
    cases = SUITES[arguments.suite].cases
    if unknown := set(arguments.models) - set(cases):
        parser.error(f"unknown model {unknown.pop()}; choose from {', '.join(cases)}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    suite, threads, rounds = SUITES[arguments.suite], arguments.threads, max(arguments.rounds, 2)
    peaks = best_peaks(threads)
    form = "plugin" if openvino_peer.uses_plugin() else "runtime"
    openvino = f", OpenVINO's {form}" if "openvino" in suite.peers else ""
    print(
        f"{arguments.suite}: ONNX Runtime {ort.__version__}{openvino}, {threads} threads; "
        f"peaks of {peaks.gflops:.0f} GFLOP/s in float32 and {peaks.gbytes_per_s:.1f} GB/s\n"
        f"Errors are against ORT{' without optimisations' * suite.lossy}: {ERROR_LEGEND}"
    )
    titles = [TITLES[engine] for engine in (*suite.peers, "strobe")]
    print_header(
        "Model",
        *(f"{title} ms" for title in titles),
        *(f"Against {title}" for title in titles[:-1]),
        "Share of peak",
        *(f"{title}'s error" for title in titles),
    )
    results = []
    for name in arguments.models or suite.cases:
        try:
            results.append(compare(suite, name, threads, rounds, arguments.starts))
            print_row(name, *speed_cells(results[-1], suite.peers, peaks))
        except MissingModelError as error:
            print(f"skipped: {error}", file=sys.stderr)
    print_means(results, suite.peers)
    if arguments.starts > 0:
        print_start_ups(results, suite.peers)


if __name__ == "__main__":
    main()
