"""Models from onnxruntime-genai's builder, two layers at the published width, against ORT's CPU
provider. The first use installs PyTorch, and needs 20 GB of memory and 10 GB of disk."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from engines import ENGINES
from genai_states import Generation
from model_variants import built_by_genai
from tables import print_header, print_row, with_quartiles
from turns import take_turns

# ORT's CPU provider cannot run most builds for CUDA, and the builder's float16 Qwen3.5 for the CPU
# is not a valid model. The two largest are left out in float16, which ORT widens.
BUILDS = {
    "llama": ("int4_cpu", "fp16_cpu", "int4_cuda", "fp16_cuda"),
    "qwen3": ("int4_cpu", "fp16_cpu", "int8_per_channel_cache_cpu", "int4_per_channel_cache_cpu"),
    "gemma3": ("int4_cpu", "fp16_cpu"),
    "phi3": ("int4_cpu", "fp16_cpu"),
    "gpt_oss": ("int4_cpu",),
    "lfm2_moe": ("int4_cpu", "fp16_cpu"),
    "qwen3_5": ("int4_cpu", "fp16_cuda"),
    "qwen3_5_moe": ("int4_cpu",),
}
PRECISIONS = ("exact", "auto")
PROMPT = 128
# A token follows at least this many others, which is beyond every sliding window.
CONTEXT = 640
CAPACITY = 1024
# What genai adds to a sliding window on the CPU.
SLACK = 16
# Of the median token's logits, against their root mean square. A tie may change a token's experts.
TOLERANCE = 0.01
TOKENS = np.random.default_rng(0).integers(1, 8000, CAPACITY)


def on_ort(model: Path, threads: int) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # With it, a token fails in these builds, whose declared shapes are wrong.
    options.enable_mem_reuse = model.parent.name != "fp16_cpu"
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def error_of(ours: Generation, model: Path) -> float:
    """Against ORT where it does not round activations either."""
    graph = onnx.load(model, load_external_data=False)
    for attribute in (each for node in graph.graph.node for each in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    onnx.save(graph, exact := model.with_name("exact.onnx"))
    theirs = Generation(on_ort(exact, 2), model.parent, CAPACITY, SLACK)
    got, expected = (each.step(TOKENS[:16]).astype(np.float32) for each in (ours, theirs))
    return float(np.median((got - expected).std(1)) / expected.std())


def decoding(start: Callable[[], Generation]) -> Callable[[], object]:
    generation = start()
    generation.step(TOKENS[:CONTEXT])

    def step() -> object:
        if generation.length == CAPACITY:
            generation.rewind(CONTEXT)
        return generation.step(TOKENS[generation.length :][:1])

    return step


def prompting(start: Callable[[], Generation]) -> Callable[[], object]:
    generation = start()

    def step() -> object:
        generation.rewind(0)
        return generation.step(TOKENS[:PROMPT])

    return step


def compare(folder: Path, threads: int, rounds: int) -> bool:
    """Prints a row, and says whether Strobe gave ORT's logits."""

    model = folder / "model.onnx"
    sessions = {"ort": on_ort(model, threads)}
    sessions |= {each: ENGINES["strobe"](model, threads, each) for each in PRECISIONS}
    starters = {
        name: partial(Generation, session, folder, CAPACITY, SLACK)
        for name, session in sessions.items()
    }
    error = error_of(starters["exact"](), model)
    # One thread's processor time is its wall time, less what a busy machine takes from it.
    clock = time.process_time if threads == 1 else time.perf_counter
    cells = []
    for work in (decoding, prompting):
        turns = take_turns(
            {name: work(start) for name, start in starters.items()}, rounds, clock=clock
        )
        cells.append(f"{statistics.median(turns['ort']):.3g}")
        for precision in PRECISIONS:
            ratios = [a / b for a, b in zip(turns["ort"], turns[precision], strict=True)]
            cells.append(with_quartiles(ratios))
    print_row(folder.parent.name, folder.name, *cells, f"{error:.0e}")
    return error < TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(BUILDS), help=", ".join(BUILDS))
    parser.add_argument("--builds", nargs="+", help="only these, such as int4_cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(BUILDS):
        parser.error(f"there is no model {min(unknown)}; choose from {', '.join(BUILDS)}")
    print_header(
        "Model", "Build", "Token: ORT ms", *PRECISIONS, "Prompt: ORT ms", *PRECISIONS, "Error"
    )
    agrees = True
    for name in arguments.models:
        folder = built_by_genai(name, *BUILDS[name])
        for build in BUILDS[name]:
            if build in (arguments.builds or BUILDS[name]):
                agrees &= compare(folder / build, arguments.threads, arguments.rounds)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
