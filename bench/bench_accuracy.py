"""Real models wholly on Strobe, against ONNX Runtime's CPU provider: errors and processor time."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import argparse
import itertools
import time
from functools import partial
from pathlib import Path

import onnxruntime as ort

import onnxruntime_ep_strobe as strobe
from checked_models import CHECKS, Check, errors
from verdicts import check_each

ROUNDS = 3
MIN_SECONDS = 0.1


def options() -> ort.SessionOptions:
    result = ort.SessionOptions()
    result.intra_op_num_threads = 1
    result.log_severity_level = 3
    return result


def on_ort(model: Path, optimise: bool) -> ort.InferenceSession:
    settings = options()
    if not optimise:
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, settings, providers=["CPUExecutionProvider"])


def on_strobe(model: Path, device: str) -> ort.InferenceSession:
    settings = options()
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return strobe.session(model, device, sess_options=settings, strict=True, use_tf32=False)


def milliseconds(check: Check, *sessions: ort.InferenceSession) -> list[float]:
    """Each session's processor time for the first of the check's Runs, in its best round."""
    feeds = check.runs()[0]

    def turn(session: ort.InferenceSession) -> float:
        start, count = time.process_time(), 0
        while (spent := time.process_time() - start) < MIN_SECONDS:
            session.run(None, feeds)
            count += 1
        return spent / count * 1000

    rounds = [[turn(session) for session in sessions] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def report(name: str, device: str, runs: int | None) -> bool:
    """Prints the model's row, and says whether it is within its tolerance."""
    check = CHECKS[name]
    model = check.model()
    ours, plain, best = on_strobe(model, device), on_ort(model, False), on_ort(model, True)
    found, own = (list(itertools.islice(errors(check, s, plain), runs)) for s in (ours, best))
    passed = all(error <= check.tolerance for error in found)
    cells = [name, str(len(found)), f"{max(found):.0e}", f"{max(own):.0e}"]
    if device == "cpu":
        theirs, mine = milliseconds(check, best, ours)
        cells += [f"{theirs:.3g}", f"{mine:.3g}", f"{theirs / mine:.2f}"]
    print("|", " | ".join(cells), "|" if passed else f"| FAILED: {found}", flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench accuracy", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(CHECKS)}; default: all")
    parser.add_argument("--device", default="cpu", help="times are given only for cpu")
    parser.add_argument("--runs", type=int, help="at most this many inputs for each model")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(CHECKS):
        parser.error(f"unknown model {unknown.pop()}; choose from {', '.join(CHECKS)}")
    if arguments.runs is not None and arguments.runs < 1:
        parser.error("--runs must be at least 1")

    columns = ["Model", "Runs", "Error", "ORT's own"]
    if arguments.device == "cpu":
        columns += ["ORT ms", "Strobe ms", "Speed ratio"]
    print(f"ONNX Runtime {ort.__version__}, 1 thread\n")
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    agrees = partial(report, device=arguments.device, runs=arguments.runs)
    check_each(arguments.models or CHECKS, agrees, "ORT")


if __name__ == "__main__":
    main()
