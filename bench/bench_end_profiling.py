"""How long ORT takes to end a profile of many events, alone and with Strobe in the session."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import onnxruntime as ort

import onnxruntime_ep_strobe as strobe
from bench_recorder import TINY_FEEDS, TINY_STEPS, options, tiny_model

CPU, OBSERVER = "CPUExecutionProvider", "StrobeObserverExecutionProvider"
Make = Callable[[ort.SessionOptions], ort.InferenceSession]

SESSIONS: dict[str, Make] = {
    "ORT alone": lambda chosen: ort.InferenceSession(tiny_model(), chosen, [CPU]),
    "ORT, observed": lambda chosen: ort.InferenceSession(tiny_model(), chosen, [CPU, OBSERVER]),
    "Strobe": lambda chosen: strobe.session(
        tiny_model(), "cpu", sess_options=chosen, strict=True, fusion=False
    ),
}


def end_profile(make: Make, runs: int) -> tuple[float, int]:
    """The seconds that it takes, and the events that it writes."""
    with tempfile.TemporaryDirectory() as scratch:
        chosen = options()
        chosen.enable_profiling, chosen.profile_file_prefix = True, f"{scratch}/profile"
        session = make(chosen)
        for _ in range(runs):
            session.run(None, TINY_FEEDS)
        start = time.perf_counter()
        path = session.end_profiling()
        seconds = time.perf_counter() - start
        with Path(path).open("rb") as file:
            return seconds, sum(line.startswith(b"{") for line in file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=500_000, help="nodes run, over all Runs")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    strobe.register()
    runs = max(1, arguments.events // TINY_STEPS)
    rounds = [
        {name: end_profile(make, runs) for name, make in SESSIONS.items()}
        for _ in range(arguments.rounds)
    ]
    print(f"ONNX Runtime {ort.__version__}, {runs} Runs of {TINY_STEPS} nodes\n")
    print("| Session | Events | Seconds | Against ORT alone | For each event |")
    print("|---|---|---|---|---|")
    for name in SESSIONS:
        seconds = statistics.median(each[name][0] for each in rounds)
        ratio = statistics.median(each[name][0] / each["ORT alone"][0] for each in rounds)
        events, own = rounds[0][name][1], rounds[0]["ORT alone"][1]
        print(f"| {name} | {events:,} | {seconds:.2f} | {ratio:.2f} | {ratio * own / events:.2f} |")


if __name__ == "__main__":
    main()
