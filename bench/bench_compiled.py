"""Loading a compiled model and its first Run, beside ORT's CPU provider on the source model."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import argparse
import multiprocessing
import re
import statistics
import sys
import tempfile
from pathlib import Path

import onnxruntime as ort

import onnxruntime_ep_strobe as strobe
from benchmark_models import BENCHMARK
from decoders import smollm
from engines import ENGINES, cpu_compiler, start_up
from models import Case, Feeds, error_of
from tables import print_header, print_row, with_quartiles
from turns import take_turns

CASES = BENCHMARK | {"decoder_q4": Case(lambda: smollm(q4=True), BENCHMARK["decoder"].feeds)}
USUAL = ["vit", "decoder", "decoder_q4", "minilm", "resnet50"]
TOLERANCE = 5e-4


def private_megabytes(engine: str, model: Path, feeds: Feeds, threads: int) -> float:
    """What a session adds to its process that no other process can share."""

    def anonymous() -> int:
        return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    strobe.register()
    before = anonymous()
    session = ENGINES[engine](model, threads, "exact")
    session.run(None, feeds)
    return (anonymous() - before) / 1024


def measure(name: str, threads: int, starts: int, folder: Path) -> None:
    source, feeds, compiled = CASES[name].model(), CASES[name].feeds(), folder / f"{name}.onnx"
    cpu_compiler(source, False).compile_to_file(str(compiled))
    contenders = [("ort", source), ("strobe", compiled)]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        rounds = [
            [fresh.apply(start_up, (*each, feeds, threads, "exact"))[0] for each in contenders]
            for _ in range(starts)
        ]
        private = [fresh.apply(private_megabytes, (*each, feeds, threads)) for each in contenders]
    theirs, mapped = (ENGINES[engine](model, threads, "exact") for engine, model in contenders)
    if error_of(mapped.run(None, feeds), theirs.run(None, feeds)) > TOLERANCE:
        sys.exit(f"{name}: the compiled model's outputs differ from ORT's")
    del theirs
    plain = ENGINES["strobe"](source, threads, "exact")
    turns = take_turns(
        {"plain": lambda: plain.run(None, feeds), "mapped": lambda: mapped.run(None, feeds)}, 8
    )
    print_row(
        name,
        " / ".join(f"{1000 * statistics.median(each):.0f}" for each in zip(*rounds, strict=True)),
        with_quartiles([loaded / base for base, loaded in rounds]),
        " / ".join(f"{each:.0f}" for each in private),
        with_quartiles([a / b for a, b in zip(turns["mapped"], turns["plain"], strict=True)]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench compiled", description=__doc__)
    parser.add_argument("models", nargs="*", default=USUAL, help=f"any of {', '.join(CASES)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--starts", type=int, default=7)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(CASES):
        parser.error(f"unknown model {unknown.pop()}; choose from {', '.join(CASES)}")
    print(f"ONNX Runtime {ort.__version__}, {arguments.threads} threads")
    print_header(
        "Model",
        "Start-up ms: ORT / compiled",
        "Compiled over ORT",
        "Private MB: ORT / compiled",
        "Steady Run: compiled over not",
    )
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, arguments.threads, arguments.starts, Path(folder))


if __name__ == "__main__":
    main()
