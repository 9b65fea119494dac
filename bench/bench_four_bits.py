"""4-bit SmolLM2-135M with 8-bit activations: Strobe at precision=auto against ORT with
accuracy_level=4 and llama.cpp in Q4_0, on the same weights and tokens."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import argparse
import functools
import itertools
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

import llama_peer
from decoders import SMOLLM_PROMPT, smollm
from engines import ENGINES
from gguf_decoders import smollm_gguf
from model_variants import with_int8_activations
from models import error_of, rms_error_of
from tables import ERROR_LEGEND, error_cell, print_header, print_row, with_quartiles
from turns import ratios, take_turns

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from generate import Decoder

DECODED_TOKENS = 64
PROMPT_LENGTHS = {"prompt11": 11, "prompt512": 512}
WORKLOADS = ("decode", *PROMPT_LENGTHS)
# Whether to use flash attention, and the cache's type. Each row takes the fastest.
LLAMA_SETTINGS = {
    "flash, F16": (True, "F16"),
    "no flash, F16": (False, "F16"),
    "flash, F32": (True, "F32"),
    "no flash, F32": (False, "F32"),
}
TRIAL_ROUNDS = 2
# Of the logits' root mean square. Rounding activations to 8 bits costs several times less.
TOLERANCE = 0.25

# How many tokens of the cache to keep, and the tokens that follow them.
Step = tuple[int, list[int]]
# Takes a step, and gives the logits of its last token.
Engine = Callable[[int, list[int]], NDArray[Any]]


class OnnxDecoder:
    """An `Engine` whose cache is updated in place, with as little Python in a step as can be."""

    def __init__(self, session: ort.InferenceSession, capacity: int) -> None:
        self._decoder = decoder = Decoder(session, capacity)
        self._mask = np.ones((1, capacity), np.int64)
        self._logits = logits = np.empty((1, 1, decoder.vocabulary), np.float32)
        decoder.binding.bind_output(
            "logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data
        )

    def __call__(self, past: int, tokens: list[int]) -> NDArray[Any]:
        binding = self._decoder.binding
        ids, mask = np.array([tokens], np.int64), self._mask[:, : past + len(tokens)]
        binding.bind_cpu_input("input_ids", ids)
        binding.bind_cpu_input("attention_mask", mask)
        self._decoder.session.run_with_iobinding(binding)
        return self._logits.reshape(-1)


@functools.cache
def greedy_text(exact: Engine, length: int) -> list[int]:
    text = list(SMOLLM_PROMPT)
    past = 0
    while len(text) < length:
        token = int(exact(past, text[past:]).argmax())
        past = len(text)
        text.append(token)
    return text


def logits_of(engine: Engine, steps: list[Step]) -> NDArray[Any]:
    return np.array([engine(*step).copy() for step in steps])


def contenders(threads: int, capacity: int, last_only: bool) -> dict[str, Engine]:
    model = with_int8_activations(smollm(q4=True, last_only=last_only))
    engines: dict[str, Engine] = {
        name: OnnxDecoder(ENGINES[name](model, threads, "auto"), capacity)
        for name in ("ort", "strobe")
    }
    for name, (flash, cache) in LLAMA_SETTINGS.items():
        engines[name] = llama_peer.LlamaDecoder(smollm_gguf(), threads, capacity, flash, cache)
    return engines


def repeating(engine: Engine, steps: list[Step]) -> Callable[[], object]:
    upcoming = itertools.cycle(steps)
    return lambda: engine(*next(upcoming))


def compare(workload: str, threads: int, rounds: int, exact: Engine) -> bool:
    """Prints a row, and says whether every engine gave the right logits."""
    if decoding := workload == "decode":
        start = len(SMOLLM_PROMPT)
        text = greedy_text(exact, start + DECODED_TOKENS)
        steps = [(past, [text[past]]) for past in range(start, len(text))]
    else:
        text = greedy_text(exact, PROMPT_LENGTHS[workload])
        steps = [(0, text)]
    engines = contenders(threads, len(text), last_only=not decoding)
    if decoding:
        for engine in engines.values():
            for past, token in enumerate(SMOLLM_PROMPT):
                engine(past, [token])
    expected = [logits_of(exact, steps)]
    found = {name: [logits_of(engine, steps)] for name, engine in engines.items()}

    runs = {name: repeating(engine, steps) for name, engine in engines.items()}
    trial = take_turns({name: runs[name] for name in LLAMA_SETTINGS}, TRIAL_ROUNDS, len(steps))
    llama = min(trial, key=lambda name: min(trial[name]))
    shown = ("ort", llama, "strobe")
    turns = take_turns({name: runs[name] for name in shown}, rounds, len(steps))

    errors = [(error_of(found[n], expected), rms_error_of(found[n], expected)) for n in shown]
    print_row(
        workload,
        str(threads),
        *(f"{statistics.median(turns[name]):.3g}" for name in shown),
        *(with_quartiles(ratios(turns, peer)) for peer in shown[:-1]),
        *(error_cell(*error) for error in errors),
        llama,
    )
    return all(rms <= TOLERANCE for _, rms in errors)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench four_bits", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; default: all")
    parser.add_argument("--threads", type=int, action="append", help="repeatable; default: 1 and 2")
    parser.add_argument("--rounds", type=int, default=9, help="turns that each engine takes")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload {unknown.pop()}; choose from {', '.join(WORKLOADS)}")

    session = ENGINES["ort"](smollm(q4=True, last_only=True), 0, "exact")
    exact = OnnxDecoder(session, max(PROMPT_LENGTHS.values()))
    print(
        f"ONNX Runtime {ort.__version__}, {llama_peer.version()}. Decoding is for one token, of "
        f"{DECODED_TOKENS} after a prompt of {len(SMOLLM_PROMPT)}\n"
        f"Errors are of logits, against ORT with float activations: {ERROR_LEGEND}"
    )
    titles = ("ORT", "llama.cpp", "Strobe")
    print_header(
        "Work",
        "Threads",
        *(f"{title} ms" for title in titles),
        *(f"Against {title}" for title in titles[:-1]),
        *(f"{title}'s error" for title in titles),
        "llama.cpp's best",
    )
    rows = itertools.product(arguments.workloads or WORKLOADS, arguments.threads or (1, 2))
    agreed = [compare(work, threads, max(arguments.rounds, 2), exact) for work, threads in rows]
    if not all(agreed):
        sys.exit(f"An engine's logits are off by more than {TOLERANCE} of their root mean square")


if __name__ == "__main__":
    main()
