"""Two threads against one on the CPU device, where the second has no core to itself. Linux only."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort

import onnxruntime_ep_strobe as strobe
from onnxruntime_ep_strobe.demo import demo_model

SETTINGS = ("two free cores", "one core from the start", "narrowed to one core", "one core is busy")
ROUNDS = 3
# The width and the tokens of a transformer.
MODELS = {"small": (64, 32), "large": (384, 128)}


def mean_milliseconds(model: str, threads: int, narrows: bool, seconds: float) -> float:
    """A mean, since the Runs that are held up are few and long."""
    width, tokens = MODELS[model]
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    source = demo_model(layers=4, width=width, heads=4)
    session = strobe.session(source, "cpu", sess_options=options, strict=True)
    feeds = {each.name: np.ones((1, tokens), np.int64) for each in session.get_inputs()}
    session.run(None, feeds)
    if narrows:
        core = min(os.sched_getaffinity(0))
        for thread in Path("/proc/self/task").iterdir():
            os.sched_setaffinity(int(thread.name), {core})
    runs, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        session.run(None, feeds)
        runs += 1
    return elapsed / runs * 1000


def in_a_process(setting: str, model: str, threads: int, seconds: float) -> float:
    cores = sorted(os.sched_getaffinity(0))[:2]
    given = ",".join(map(str, cores[:1] if setting == SETTINGS[1] else cores))
    child = [sys.executable, __file__, f"--seconds={seconds}", "--child", setting, model]
    rival = None
    if setting == SETTINGS[3]:
        spin = [sys.executable, "-c", "while True: pass"]
        rival = subprocess.Popen(["taskset", "-c", str(cores[1]), *spin])
    try:
        return float(subprocess.check_output(["taskset", "-c", given, *child, str(threads)]))
    finally:
        if rival:
            rival.kill()
            rival.wait()


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench lost_cores", description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="of Runs, in each process")
    parser.add_argument("word", nargs="?", default="", help="run only the settings with this word")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        setting, model, threads = arguments.child
        print(mean_milliseconds(model, int(threads), setting == SETTINGS[2], arguments.seconds))
        return
    print(
        "| Cores | Model | One thread, ms | Two threads, ms | Two over one |\n" + "|---" * 5 + "|"
    )
    for setting in (each for each in SETTINGS if arguments.word in each):
        for model in MODELS:
            turns = [
                [in_a_process(setting, model, count, arguments.seconds) for count in (1, 2)]
                for _ in range(ROUNDS)
            ]
            one, two = np.min(turns, axis=0)  # A shared machine slows whole processes.
            print(f"| {setting} | {model} | {one:.3f} | {two:.3f} | {two / one:.2f} |", flush=True)


if __name__ == "__main__":
    main()
