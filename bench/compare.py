"""Strobe's CPU device against ORT's CPU provider and OpenVINO, as ratios."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import argparse
import multiprocessing
import statistics
import sys
import time
from dataclasses import dataclass

import onnxruntime as ort

import onnxruntime_ep_strobe as strobe
import openvino_peer
from benchmark_models import BENCHMARK
from engines import ENGINES, start_up
from models import Feeds, MissingModelError, error_of
from onnxruntime_ep_strobe.analysis.roofline import Ceilings, measured

PEERS = ("ort", "openvino")
# As a share of each output's range. ORT differs from itself by 1e-4 on one of the models.
TOLERANCE = 5e-4
SECONDS_PER_TURN = 0.25
MIN_RUNS_PER_TURN = 3
PEAK_TRIES = 20
# A session's threads spin for a while after a run, and would slow the next engine's first runs.
SECONDS_TO_SETTLE = 0.15


@dataclass
class Result:
    name: str
    # For each engine that gave the right answer, the milliseconds of each turn.
    turns: dict[str, list[float]]
    error: float
    flops: int
    bytes: int
    # For each of those engines, the medians of what `start_up` gives.
    start_ups: dict[str, tuple[float, float]]

    def ratios(self, peer: str) -> list[float]:
        return [a / b for a, b in zip(self.turns[peer], self.turns["strobe"], strict=True)]


def time_turn(session: ort.InferenceSession, feeds: Feeds) -> float:
    time.sleep(SECONDS_TO_SETTLE)
    session.run(None, feeds)
    milliseconds: list[float] = []
    end = time.perf_counter() + SECONDS_PER_TURN
    while (start := time.perf_counter()) < end or len(milliseconds) < MIN_RUNS_PER_TURN:
        session.run(None, feeds)
        milliseconds.append((time.perf_counter() - start) * 1000)
    return statistics.median(milliseconds)


def count_work(session: ort.InferenceSession, feeds: Feeds) -> tuple[int, int]:
    with strobe.profile(session) as recording:
        session.run(None, feeds)
    steps = recording.summary(warmup=0).steps
    return sum(step.flops for step in steps), sum(step.bytes for step in steps)


def compare(name: str, threads: int, rounds: int, starts: int) -> Result:
    model, feeds = BENCHMARK[name].model(), BENCHMARK[name].feeds()
    sessions = {engine: ENGINES[engine](model, threads) for engine in ("ort", "strobe")}
    expected = sessions["ort"].run(None, feeds)
    error = error_of(sessions["strobe"].run(None, feeds), expected)
    if not error <= TOLERANCE:
        sys.exit(f"{name}: the outputs differ by {error:.2g} of their range")
    try:
        peer = ENGINES["openvino"](model, threads)
        if not (theirs := error_of(peer.run(None, feeds), expected)) <= TOLERANCE:
            raise ValueError(f"its outputs differ by {theirs:.2g} of their range")
        sessions["openvino"] = peer
    except Exception as failure:  # ONNX Runtime's errors have no common base.
        print(f"{name}: without OpenVINO: {str(failure)[:200]}", file=sys.stderr)

    turns: dict[str, list[float]] = {engine: [] for engine in sessions}
    for _ in range(rounds):
        for engine, session in sessions.items():
            turns[engine].append(time_turn(session, feeds))
    flops, moved = count_work(sessions["strobe"], feeds)

    samples: dict[str, list[tuple[float, float]]] = {engine: [] for engine in sessions}
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        for engine in list(sessions) * starts:
            samples[engine].append(fresh.apply(start_up, (engine, model, feeds, threads)))
    start_ups = {
        engine: (statistics.median(s for s, _ in each), statistics.median(m for _, m in each))
        for engine, each in samples.items()
        if each
    }
    return Result(name, turns, error, flops, moved, start_ups)


def best_peaks(threads: int) -> Ceilings:
    """One measurement is short enough for a neighbour to spoil."""
    tries = []
    for _ in range(PEAK_TRIES):
        measured.cache_clear()
        tries.append(measured(threads))
    return Ceilings(max(each.gflops for each in tries), max(each.gbytes_per_s for each in tries))


def speed_cells(result: Result, peaks: Ceilings) -> list[str]:
    milliseconds = {engine: statistics.median(each) for engine, each in result.turns.items()}
    cells = [f"{milliseconds[e]:.3g}" if e in milliseconds else "-" for e in (*PEERS, "strobe")]
    for peer in PEERS:
        if peer not in milliseconds:
            cells.append("-")
            continue
        low, middle, high = statistics.quantiles(result.ratios(peer), method="inclusive")
        cells.append(f"{middle:.2f} ({low:.2f}-{high:.2f})")
    share, peak = max(
        (result.flops / peaks.gflops, "FMA"), (result.bytes / peaks.gbytes_per_s, "bandwidth")
    )
    return [*cells, f"{share / milliseconds['strobe'] / 1e6:.0%} {peak}", f"{result.error:.0e}"]


def start_up_cells(result: Result) -> list[str]:
    cells = []
    for part, scale in enumerate((1000, 1)):
        figures = {engine: pair[part] * scale for engine, pair in result.start_ups.items()}
        cells += [f"{figures[e]:.0f}" if e in figures else "-" for e in (*PEERS, "strobe")]
        cells.append(f"{figures['strobe'] / figures['ort']:.2f}")
    return cells


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row("Model", *titles)
    print("|---" * (len(titles) + 1) + "|")


def print_means(results: list[Result]) -> None:
    print()
    for peer in PEERS:
        if ratios := [statistics.median(r.ratios(peer)) for r in results if peer in r.turns]:
            mean = statistics.geometric_mean(ratios)
            print(f"Against {peer}: geometric mean {mean:.2f} of {len(ratios)} models")
    for result in results:
        if result.name == "decoder":
            rates = (f"{e} {1000 / statistics.median(ms):.1f}" for e, ms in result.turns.items())
            print(f"The decoder's tokens a second: {', '.join(rates)}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(BENCHMARK)}; default: all")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=9, help="turns that each engine takes")
    parser.add_argument("--starts", type=int, default=7, help="fresh processes for each engine")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(BENCHMARK):
        parser.error(f"unknown model {unknown.pop()}; choose from {', '.join(BENCHMARK)}")

    threads, rounds = arguments.threads, max(arguments.rounds, 2)
    peaks = best_peaks(threads)
    form = "plugin" if openvino_peer.uses_plugin() else "runtime"
    print(
        f"ONNX Runtime {ort.__version__}, OpenVINO's {form}, {threads} threads; "
        f"peaks of {peaks.gflops:.0f} GFLOP/s and {peaks.gbytes_per_s:.1f} GB/s"
    )
    times = ("ORT ms", "OpenVINO ms", "Strobe ms")
    print_header(*times, "Against ORT", "Against OpenVINO", "Share of peak", "Error")
    results = []
    for name in arguments.models or BENCHMARK:
        try:
            results.append(compare(name, threads, rounds, arguments.starts))
            print_row(name, *speed_cells(results[-1], peaks))
        except MissingModelError as error:
            print(f"skipped: {error}", file=sys.stderr)
    print_means(results)
    if arguments.starts > 0:
        sizes = ("ORT MB", "OpenVINO MB", "Strobe MB")
        print_header(*(f"Start: {t}" for t in times), "Over ORT's", *sizes, "Over ORT's")
        for result in results:
            print_row(result.name, *start_up_cells(result))


if __name__ == "__main__":
    main()
