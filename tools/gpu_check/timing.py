"""Times contenders in alternating turns, so that a drifting clock rate favours none of them."""

import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext

_ROUNDS = 7
_RUNS_PER_TURN = 10


def interleave(
    runs: dict[str, Callable[[], object]],
    clock: Callable[[], float] = time.perf_counter,
    during: Mapping[str, Callable[[], AbstractContextManager[object]]] | None = None,
) -> dict[str, list[float]]:
    """For each contender, the median milliseconds of each of its turns.

    `during` gives what a contender's turns take place within.
    """

    def once(run: Callable[[], object]) -> float:
        start = clock()
        run()
        return (clock() - start) * 1000

    turns: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(_ROUNDS):
        for name, run in runs.items():
            with (during or {}).get(name, nullcontext)():
                run()  # The previous contender has taken over the caches.
                turns[name].append(statistics.median(once(run) for _ in range(_RUNS_PER_TURN)))
    return turns


def compare(turns: list[float], baseline: list[float] | None) -> dict[str, float]:
    """Ratios are taken within a round. Above 1, the baseline is the faster."""
    figures = {"milliseconds": statistics.median(turns)}
    if baseline:
        ratios = [own / base for own, base in zip(turns, baseline, strict=True)]
        figures |= {"ratio": statistics.median(ratios), "least": min(ratios), "most": max(ratios)}
    return figures
