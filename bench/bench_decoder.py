"""SmolLM2-135M on Strobe and on ORT's CPU provider: the same tokens, and how fast they come."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

import onnxruntime_ep_strobe as strobe
from decoders import SMOLLM_PROMPT, smollm
from model_variants import with_int8_activations

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from generate import Decoder

# Of the largest logit. Sums of floats in another order differ by far less.
TOLERANCE = 1e-4


def options(threads: int) -> Any:
    chosen = ort.SessionOptions()
    chosen.intra_op_num_threads = threads
    chosen.log_severity_level = 3
    # The sessions take turns, and one that waits must leave the cores to the other.
    chosen.add_session_config_entry("session.force_spinning_stop", "1")
    return chosen


def on_ort(model: Path, threads: int) -> Any:
    return ort.InferenceSession(model, options(threads), providers=["CPUExecutionProvider"])


def race(
    sessions: dict[str, Any], count: int, capacity: int | None, clock: Callable[[], float]
) -> dict[str, Any]:
    """Each session continues with its own likeliest token. They take turns token by token."""
    decoders = {name: Decoder(session, capacity) for name, session in sessions.items()}
    runs: dict[str, Any] = {
        name: {"next": SMOLLM_PROMPT, "logits": [], "seconds": []} for name in sessions
    }
    for _ in range(count):
        for name, run in runs.items():
            start = clock()
            logits = decoders[name].step(np.array([run["next"]], np.int64))[0, -1]
            run["seconds"].append(clock() - start)
            run["logits"].append(logits)
            run["next"] = [int(logits.argmax())]
    return runs


def report(title: str, runs: dict[str, Any], timed: bool) -> bool:
    expected = np.array(runs["ort"]["logits"])
    agrees = True
    for name, run in runs.items():
        logits = np.array(run["logits"])
        same = int((logits.argmax(-1) == expected.argmax(-1)).cumprod().sum())
        # After the first token that differs, the two are given different inputs.
        error = np.abs(logits - expected)[: same + 1].max() / np.abs(expected).max()
        line = (
            f"{title:14} {name:9} {same:3}/{len(logits)} tokens as ORT, logits within {error:.0e}"
        )
        if timed:
            rate = 1 / statistics.median(run["seconds"][1:])
            line += f", {rate:5.1f} tokens/s, prompt {1000 * run['seconds'][0]:4.0f} ms"
        print(line, flush=True)
        agrees &= name != "strobe" or (same == len(logits) and error < TOLERANCE)
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--weights", nargs="+", choices=["fp32", "q4"], default=["fp32", "q4"])
    parser.add_argument("--untimed", action="store_true", help="one pass, as for the simulator")
    arguments = parser.parse_args()
    # One thread's processor time is its wall time, less what a busy machine takes from it.
    clock = time.process_time if arguments.threads == 1 else time.perf_counter
    agrees = True
    for weights in arguments.weights:
        path = smollm(weights == "q4")
        ours = options(arguments.threads)
        sessions = {
            "ort": on_ort(path, arguments.threads),
            "strobe": strobe.session(
                path, arguments.device, sess_options=ours, strict=True, use_tf32=False
            ),
        }
        if weights == "q4" and not arguments.untimed:
            sessions["ort int8"] = on_ort(with_int8_activations(path), arguments.threads)
        for shared in [True] if arguments.untimed else [True, False]:
            capacity = len(SMOLLM_PROMPT) + arguments.tokens if shared else None
            if not arguments.untimed:
                race(sessions, 4, capacity, clock)
            runs = race(sessions, arguments.tokens, capacity, clock)
            title = f"{weights} {'shared' if shared else 'growing'}"
            agrees &= report(title, runs, not arguments.untimed)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
