"""Timing for contenders that take turns in one process, so that noise falls on all alike."""

import statistics
import time
from collections.abc import Callable, Mapping

SECONDS_PER_TURN = 0.25
MIN_RUNS_PER_TURN = 3
# A session's threads spin for a while after a run, and would slow the next engine's first runs.
SECONDS_TO_SETTLE = 0.15

# For each contender, the milliseconds of the median run in each of its turns.
Turns = dict[str, list[float]]


def _time_turn(run: Callable[[], object], min_runs: int, clock: Callable[[], float]) -> float:
    time.sleep(SECONDS_TO_SETTLE)
    run()
    milliseconds: list[float] = []
    end = clock() + SECONDS_PER_TURN
    while (start := clock()) < end or len(milliseconds) < min_runs:
        run()
        milliseconds.append((clock() - start) * 1000)
    return statistics.median(milliseconds)


def take_turns(
    runs: Mapping[str, Callable[[], object]],
    rounds: int,
    min_runs: int = MIN_RUNS_PER_TURN,
    clock: Callable[[], float] = time.perf_counter,
) -> Turns:
    turns: Turns = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            turns[name].append(_time_turn(run, min_runs, clock))
    return turns


def ratios(turns: Turns, peer: str) -> list[float]:
    """In each round, the peer's time over Strobe's."""
    return [a / b for a, b in zip(turns[peer], turns["strobe"], strict=True)]
