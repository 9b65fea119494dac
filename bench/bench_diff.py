"""How often `strobe diff` calls a change between identical runs, and finds a real one."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort

import onnxruntime_ep_strobe as strobe
from onnxruntime_ep_strobe.demo import demo_model

WIDTH = 512
SLOWED = "/wide/MatMul"


def planted(columns: int) -> bytes:
    """Six small layers, and a product that takes nine tenths of the time."""
    random, nodes = np.random.default_rng(0), []
    for at in range(6):
        nodes += [
            onnx.helper.make_node("MatMul", [f"t{at}", "w"], [f"p{at}"], f"/layer.{at}/MatMul"),
            onnx.helper.make_node("Softmax", [f"p{at}"], [f"t{at + 1}"], f"/layer.{at}/Softmax"),
        ]
    nodes.append(onnx.helper.make_node("MatMul", ["x", "wide"], ["y"], SLOWED))
    weights = [
        onnx.numpy_helper.from_array(random.standard_normal(shape, np.float32), name)
        for name, shape in (("w", (128, 128)), ("wide", (WIDTH, columns)))
    ]
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in (("t0", (64, 128)), ("x", (128, WIDTH)))
    ]
    outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in ("t6", "y")]
    graph = onnx.helper.make_graph(nodes, "planted", inputs, outputs, weights)
    opsets = [onnx.helper.make_opsetid("", 17)]
    model: bytes = onnx.helper.make_model(
        graph, opset_imports=opsets, ir_version=8
    ).SerializeToString()
    return model


def profile(model: Path, threads: int, *flags: str) -> Path:
    """The trace of a new process, as a user's CI would make it."""
    command = [sys.executable, "-m", "onnxruntime_ep_strobe", "profile", str(model), "--device=cpu"]
    flags += (f"--threads={threads}", f"--out={model.parent}")
    before = set(model.parent.glob("*.json"))
    subprocess.run([*command, *flags], check=True, capture_output=True)
    return (set(model.parent.glob("*.json")) - before).pop()


def replay(trace: Path, slowed: bool) -> None:
    """Requests of 18 shapes to an encoder, the same each time. `slowed` gives it an 11th layer."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    model = demo_model(layers=11 if slowed else 10, width=128)
    session = strobe.session(model, "cpu", sess_options=options, strict=True)
    random = np.random.default_rng(0)
    with strobe.profile(session, trace):
        for _ in range(400):
            ones = np.ones(
                (random.choice([1, 1, 2, 4]), random.choice([8, 16, 24, 32, 48, 64])), np.int64
            )
            session.run(None, {"input_ids": ones, "attention_mask": ones})


def mixed_traffic(folder: Path, pairs: int) -> None:
    def recorded(name: str, slowed: bool) -> Path:
        process = multiprocessing.get_context("spawn").Process(
            target=replay, args=(folder / name, slowed)
        )
        process.start()
        process.join()
        return folder / name

    for title, slowed in (("identical", False), ("a tenth more work", True)):
        diffs = [
            strobe.diff(recorded("a.json", False), recorded("b.json", slowed)) for _ in range(pairs)
        ]
        print(
            f"Mixed traffic, {title}: {dict(Counter(each.verdict for each in diffs))}; the median "
            f"change is {np.median([each.change_percent for each in diffs]):+.1f}%, and noise "
            f"{np.median([each.noise_percent for each in diffs]):.1f}%"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench diff", description=__doc__)
    parser.add_argument("--pairs", type=int, default=40)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the traces there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        mixed_traffic(folder, arguments.pairs)
        # 22% more columns make the whole run about 20% slower.
        made = {"demo": demo_model(), "base": planted(1728), "slowed": planted(2112)}
        for name, model in made.items():
            (folder / f"{name}.onnx").write_bytes(model)

        def pairs(a: str, b: str, *flags: str) -> list[strobe.Diff]:
            return [
                strobe.diff(
                    *(profile(folder / f"{n}.onnx", arguments.threads, *flags) for n in (a, b))
                )
                for _ in range(arguments.pairs)
            ]

        same = pairs("demo", "demo", "--dim=sequence_length=128")
        print(f"Identical runs: {dict(Counter(each.verdict for each in same))}")
        slowed = pairs("base", "slowed")
    named = sum(SLOWED in d.changes[0].nodes and d.changes[0].verdict == "slower" for d in slowed)
    print(
        f"A planted slowdown of {np.median([d.change_percent for d in slowed]):.0f}%: "
        f"{dict(Counter(each.verdict for each in slowed))}; its node came first in {named}"
    )


if __name__ == "__main__":
    main()
